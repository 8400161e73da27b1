"""One training job: its checked arguments, and the step that every backend runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..compiler.slots import Data, Entry, Slot, reader, writer
from ..engine.containers import CONTAINERS, Named, entries, walk
from ..engine.guard import is_users_code
from ..engine.lending import clear_gradients, data_of
from ..engine.op import Array
from ..engine.recording import recording
from ..engine.storage import as_numbers, natural_dtype
from ..engine.sweep import ancestry
from ..engine.value import Value, new_node
from ..nn.losses import half_squared_error, half_squared_error_op
from ..nn.module import Module
from ..optim.base import Optimizer, check_setting

Loss = Callable[[Any, Any], Any]
_ROWS_PER_PLAN = 1 << 16  # epochs are shuffled ahead of time, about this many rows at once


class Plan(NamedTuple):
    """Room for some epochs. Their steps are numbered from 0, running on from one to the next."""

    orders: Array  # for each epoch, the rows in the order of training
    losses: Array  # for each step that has been taken
    metrics: Array


class Backend(Protocol):
    name: str
    most_steps: int  # in one call
    draws: bool  # whether steps that are taken back have used up random numbers

    def run(self, plan: Plan, start: int, stop: int) -> bool:
        """Take the steps from `start` up to `stop`. Compiled code gives False if a check fails."""


class Job:
    def __init__(
        self,
        model: Any,
        loss: Loss,
        optimizer: Any,
        x: Any,
        y: Any,
        epochs: int,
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
        self.batch_sizes = [
            rows for rows in (self.batch_size, len(self.x) % self.batch_size) if rows
        ]
        planned = max(min(_ROWS_PER_PLAN // len(self.x), epochs, 4096), 1)
        steps = planned * self.steps_per_epoch
        self.plan = Plan(
            np.empty((planned, len(self.x)), np.int64), np.empty(steps), np.empty(steps)
        )
        self._check_roles()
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
        groups = self.optimizer.param_groups
        self.trained = [p for group in groups for p in group["params"]]
        held = walk([*self.roots.items(), ("optimizer", self.trained)], _members)
        names = {x: name for name, x in held if isinstance(x, Value) and x.op is None}
        self.leaves = list(names)
        moved = {id(p) for p in self.trained if p.requires_grad}
        if isinstance(self.model, Module) and moved.isdisjoint(
            id(x) for _, x in self.model._walk()
        ):
            raise ValueError(
                "the optimizer holds none of the model's parameters that require a gradient; "
                "build it from this model's parameters()"
            )
        for p in self.trained:
            if not all_finite([data_of(p)]):
                name = names.get(p, "").removeprefix("model.")
                raise ValueError(f"the parameter {name} holds NaN or infinity")

        self.rates = [Entry(group, "lr") for group in groups]
        self.entries = list(self.rates)
        if isinstance(self.optimizer, Optimizer):
            self.optimizer.fill_state()
            self.entries += [
                Entry(state, key) for state in self.optimizer.state.values() for key in state
            ]
        slots: list[Slot] = [*self.entries, *map(Data, self.leaves)]
        self.checkpoint, self.restore = reader(slots, lasting=True), writer(slots)
        self.parameters = reader([Data(p) for p in self.trained])

    def forms(self) -> list[Any]:
        """The shape and the dtype of each part of the state, which a program counts on."""
        return [(np.shape(x), np.result_type(x)) for x in self.checkpoint()[len(self.rates) :]]

    def batch(self, plan: Plan, step: int) -> tuple[Array, Array]:
        epoch, number = divmod(step, self.steps_per_epoch)
        rows = plan.orders[epoch, number * self.batch_size : (number + 1) * self.batch_size]
        return self.x.take(rows, axis=0), self.y.take(rows, axis=0)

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


def _members(name: str, thing: Any) -> list[Named] | None:
    """What a model or an optimizer holds, as opposed to what its code refers to."""
    if isinstance(thing, Module):
        parts = thing._members()
    elif isinstance(thing, CONTAINERS):
        parts = entries(thing)
    elif isinstance(thing, Value | type | FunctionType):
        return None
    elif hasattr(type(thing), "parameters") or is_users_code(type(thing)):
        parts = getattr(thing, "__dict__", {}).items()
    else:
        return None
    return [(f"{name}.{key}" if type(key) in (str, int) else name, part) for key, part in parts]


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
