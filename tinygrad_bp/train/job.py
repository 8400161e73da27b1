"""One training job: its checked arguments, and the step that every backend runs."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..compiler.capture import Slot, slots_among
from ..compiler.reach import reachable
from ..engine.copying import twin_of
from ..engine.lending import clear_gradients, data_of, is_lent
from ..engine.op import Array
from ..engine.recording import recording
from ..engine.storage import as_numbers, natural_dtype
from ..engine.sweep import ancestry
from ..engine.value import Value, new_node
from ..nn.losses import half_squared_error, half_squared_error_op
from ..nn.module import Module
from ..optim.base import Optimizer, check_setting

Loss = Callable[[Any, Any], Any]
Things = list[tuple[str, Any]]  # what `reachable` gives


class Epochs(NamedTuple):
    """Some epochs in a row. Their steps are numbered from 0, running on from one to the next."""

    first: int  # counting from 1
    orders: Array  # for each epoch, the rows in the order of training
    sums: Array  # for each epoch, the loss and the metric so far, added up over the rows


class Backend(Protocol):
    name: str

    def run(self, epochs: Epochs, start: int, stop: int) -> int:
        """Take the steps from `start` up to `stop`, and return the step that comes next.

        A compiled backend stops short of a step that goes wrong. Whatever happens, the model is
        left as it was after a whole step, with finite parameters.
        """


class Job:
    def __init__(
        self,
        model: Any,
        loss: Loss,
        optimizer: Any,
        x: Any,
        y: Any,
        batch_size: int,
        metric: Loss | None,
    ) -> None:
        self.model, self.loss, self.optimizer, self.metric = model, loss, optimizer, metric
        self.roots = {"model": model, "loss": loss, "optimizer": optimizer}
        self.roots |= {} if metric is None else {"metric": metric}
        self.x, self.y = _rows(x, "x"), _rows(y, "y")
        if len(self.x) != len(self.y):
            raise ValueError(f"x has {len(self.x)} rows, but y has {len(self.y)}")
        self.batch_size = min(whole_number(batch_size, "batch_size", 1), len(self.x))
        self.steps_per_epoch = math.ceil(len(self.x) / self.batch_size)
        self._check_roles()
        self.factor = 1.0  # what the schedule multiplies the learning rates by in this epoch
        self._first_step = True
        self._began = Value(0.0).order
        self.find_state()

    def _check_roles(self) -> None:
        for role, function in self.roots.items():
            if role != "optimizer" and (not callable(function) or isinstance(function, type)):
                raise TypeError(
                    f"fit(model, loss, optimizer, x, y): the {role} must be a function or a "
                    f"module, not {function!r:.60}"
                )
        if not all(hasattr(self.optimizer, name) for name in ("param_groups", "step", "zero_grad")):
            raise TypeError(
                "an optimizer needs param_groups, step and zero_grad, as a subclass of "
                f"optim.Optimizer has; got {self.optimizer!r:.60}"
            )

    def find_state(self) -> None:
        """Collect and check all that a step can change."""
        for group in self.optimizer.param_groups:
            check_setting("lr", group["lr"])
            if isinstance(self.optimizer, Optimizer):
                self.optimizer.check(group)
        self.trained = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.slots = slots_among(reachable(self.roots, through_code=False))
        self.leaves = [slot.value for slot in self.slots if not slot.key]
        moved = {id(p) for p in self.trained if p.requires_grad}
        if isinstance(self.model, Module) and moved.isdisjoint(
            id(x) for _, x in self.model._walk()
        ):
            raise ValueError(
                "the optimizer holds none of the model's parameters that require a gradient; "
                "build it from this model's parameters()"
            )
        trained = set(self.trained)
        for slot in self.slots:
            if slot.value in trained and not slot.key and not all_finite([slot.get()]):
                raise ValueError(f"the parameter {slot.name} holds NaN or infinity")

    def twin(self, things: Things) -> tuple[Job, Things]:
        """A job with modules, Values and an optimizer of its own, around the same arrays.

        `things` is all that this job can reach, and comes back as what the twin can.
        """
        copies = {id(array): array for array in [self.x, self.y, *map(Slot.get, self.slots)]}
        for _, thing in things:
            if isinstance(thing, Value):
                copies[id(thing)] = twin_of(thing) if thing.op is None else thing
        twin = copy.deepcopy(self, copies)
        return twin, [(path, copies.get(id(thing), thing)) for path, thing in things]

    def batch(self, epochs: Epochs, step: int) -> tuple[int, Array, Array]:
        """Which of the epochs a step is in, and its x and y."""
        epoch, number = divmod(step, self.steps_per_epoch)
        rows = epochs.orders[epoch, number * self.batch_size : (number + 1) * self.batch_size]
        return epoch, self.x.take(rows, axis=0), self.y.take(rows, axis=0)

    def step(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The body of the plain training loop, on arrays or on tracers."""
        x, y = (new_node(a) if a.dtype.kind == "f" else a for a in (x, y))
        self.optimizer.zero_grad()
        clear_gradients(self.leaves)
        prediction = self.model(x)
        loss = self.loss(prediction, y)
        if self._first_step:
            self._check_loss(loss, y)
        metric: Array = 0.0
        if self.metric is not None:
            with recording(False):
                metric = _one_number(self.metric(prediction, y), "metric")
        loss.backward()
        self.optimizer.step()
        return _one_number(loss, "loss"), metric

    def _check_loss(self, loss: Any, y: Array) -> None:
        _one_number(loss, "loss")
        graph = ancestry(loss) if isinstance(loss, Value) else []
        if set(self.trained).isdisjoint(graph):
            raise ValueError(
                "the loss is not a Value that depends on any of the optimizer's parameters. "
                "Does it go through .data, .item() or .detach()?"
            )
        if isinstance(self.model, Module):
            for name, value in self.model._walk(computed=True):
                if (
                    isinstance(value, Value)
                    and value.op
                    and value.order < self._began
                    and value in set(graph)
                ):
                    raise ValueError(
                        f"the loss uses {name}, which was computed once and so cannot be trained. "
                        "Compute it in forward, or do its arithmetic on arrays: Value(0.1 * a)"
                    )
        summed = [node.saved_inputs[0].shape for node in graph if node.op is half_squared_error_op]
        if y.ndim == 1 and (y.shape in summed or self.metric is half_squared_error):
            raise ValueError(
                f"half_squared_error sums over the last axis, and a batch of shape {y.shape} has "
                "only its rows. Give the prediction and y an output axis, as in y[:, None], or "
                "use mse_loss"
            )
        self._first_step = False

    def rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def scheduled_rates(self) -> list[float]:
        return [group["lr"] * self.factor for group in self.optimizer.param_groups]

    def set_rates(self, rates: Iterable[Array]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def checkpoint(self) -> list[Array]:
        """The state as it is now. Updates make new arrays, so only lent ones need copying."""
        return [
            slot.get() if slot.key or not is_lent(slot.value) else slot.get().copy()
            for slot in self.slots
        ]

    def restore(self, state: Sequence[Array], only: Sequence[int] | None = None) -> None:
        """Put a state into the slots, or `only` some: all of it, even if Ctrl-C arrives halfway."""
        try:
            for i in range(len(state)) if only is None else only:
                self.slots[i].set(state[i])
        except KeyboardInterrupt:
            self.restore(state, only)
            raise


def all_finite(arrays: Iterable[Array]) -> bool:
    for array in arrays:
        # The sum of squares is the quickest test, but it can overflow when the elements have not.
        if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            return False
    return True


def whole_number(number: Any, name: str, lowest: int) -> int:
    if not isinstance(number, int | np.integer) or number < lowest:
        raise ValueError(f"{name} must be a whole number from {lowest} up, not {number!r}")
    return int(number)


def _one_number(result: Any, role: str) -> Array:
    data: Array = data_of(result)
    data = data if type(data) is np.float64 else as_numbers(data)
    if not data.shape:
        return data
    if data.size != 1:
        raise ValueError(f"the {role} must be one number, not shape {data.shape}; take its mean")
    return data.reshape(())


def _rows(data: Any, name: str) -> Array:
    """The data as a plain, aligned array in C order, which is what native code counts on."""
    array = as_numbers(data_of(data))
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{name} has no rows: its shape is {array.shape}")
    dtype = natural_dtype(array) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    array = np.require(array, np.dtype(dtype.str), ["C", "A"])
    if array.dtype.kind == "f" and not all_finite([array]):
        at = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        raise ValueError(
            f"{name} holds {array[at]} in row {at[0]} (counting from 0); "
            "fill in or drop NaN and infinity before training"
        )
    return array
