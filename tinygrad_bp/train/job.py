"""One training job: its checked arguments, and the step that every backend runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from ..compiler.slots import Data, Entry, Slot, reader, writer
from ..engine.containers import CONTAINERS, Named, entries, walk
from ..engine.guard import is_users_code
from ..engine.lending import clear_gradients, data_of
from ..engine.op import Array
from ..engine.recording import is_recording, recording
from ..engine.storage import as_numbers
from ..engine.sweep import ancestry
from ..engine.value import Value, new_node
from ..nn.batch import UNDER_WAY, BatchUnderWay
from ..nn.layers import Sequential
from ..nn.losses import half_squared_error, half_squared_error_op
from ..nn.module import Module
from ..optim.base import Optimizer, check_setting
from .rows import Rows, all_finite

Loss = Callable[..., Any]
Results = tuple[Array, ...]  # of one step, in the order of a Plan's arrays


class Backend(Protocol):
    name: str
    most_steps: int  # in one call
    draws: bool  # whether steps that are taken back have used up random numbers

    def run(self, start: int, stop: int) -> bool:
        """Take the steps from `start` up to `stop`. Compiled code gives False if a check fails."""


class Job:
    def __init__(
        self, model: Any, loss: Loss, optimizer: Any, rows: Rows, metric: Loss | None
    ) -> None:
        self.model, self.loss, self.optimizer, self.metric = model, loss, optimizer, metric
        self.roots = {"model": model, "loss": loss, "optimizer": optimizer}
        self.roots |= {} if metric is None else {"metric": metric}
        self.rows = rows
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
        if not isinstance(self.model, Module):  # the buffers of the modules that a function uses
            used = walk([("model", Sequential(self.model)._modules_in_use())], _members)
            names |= {x: name for name, x in used if isinstance(x, Value) and not x.requires_grad}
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

    def forward(self, batch: Sequence[Array]) -> tuple[Any, Results]:
        """The loss, and the numbers for the history."""
        given = [new_node(array) if array.dtype.kind == "f" else array for array in batch]
        x, y = given[: self.rows.inputs], given[self.rows.inputs :]
        is_alone = self.rows.batch_size == 1 < self.rows.count and is_recording()
        under_way = BatchUnderWay(len(batch[0]), is_alone)
        token = UNDER_WAY.set(under_way)
        try:
            prediction, metric = self.model(*x), 0.0
            loss = self._judged(self.loss, prediction, y)
            if self._first_step and is_recording():
                self._check_loss(loss, y)
            if self.metric is not None:
                with recording(False):
                    metric = self._judged(self.metric, prediction, y)
        finally:
            UNDER_WAY.reset(token)
        self.rows.goes_by_counts |= bool(under_way.counts)
        number = 0.0 if self.metric is None else one_number(metric, "metric")
        counts = under_way.count_of(loss), under_way.count_of(metric)
        return loss, (one_number(loss, "loss"), number, *counts)

    @staticmethod
    def _judged(judge: Loss, prediction: Any, targets: Sequence[Array]) -> Any:
        try:
            return judge(prediction, *targets)
        except (TypeError, ValueError) as error:
            if isinstance(prediction, tuple):
                error.add_note("The model gave a tuple. A built-in loss takes one of its parts")
            if len(targets) > 1:
                error.add_note(
                    f"fit called loss(prediction, *y) with {len(targets)} arrays in y. A built-in "
                    "loss or metric takes one, so wrap it in a function of your own"
                )
            raise

    def step(self, *batch: Array) -> Results:
        """The body of the plain training loop, on arrays or on tracers."""
        self.optimizer.zero_grad()
        clear_gradients(self.leaves)
        loss, results = self.forward(batch)
        loss.backward()
        self.optimizer.step()
        return results

    def _check_loss(self, loss: Any, targets: Sequence[Array]) -> None:
        one_number(loss, "loss")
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
        y = targets[0] if targets else loss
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


def one_number(result: Any, role: str) -> Array:
    data: Array = data_of(result)
    data = data if type(data) is np.float64 else as_numbers(data)
    if not data.shape:
        return data
    if data.size != 1:
        raise ValueError(f"the {role} must be one number, not shape {data.shape}; take its mean")
    return data.reshape(())
