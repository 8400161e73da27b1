"""One batch through a model and a loss, as in training, but leaving no mark on either."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..compiler.watch import Watch
from ..engine.lending import data_of
from ..engine.op import Array
from ..engine.recording import recording
from ..engine.rehearsing import Rehearsal
from ..engine.storage import as_numbers
from ..engine.value import Value, new_node
from ..nn.module import Module
from ..train.rows import named_parts
from .record import Record

Loss = Callable[..., Any]


class Trial:
    """`x` and `y` are as for `fit`. Every node older than `boundary` was made by the model."""

    def __init__(
        self, tool: str, model: Module, loss: Loss, x: Any, y: Any, track_inputs: bool = False
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(
                f"{tool}(model, loss, x, y) takes an nn.Module first, not {model!r:.60}"
            )
        self.model, self._loss = model, loss
        self.inputs, targets = _arrays(x, "x"), _arrays(y, "y")
        for name, array in self.inputs.items():
            if not array.ndim or not len(array):
                raise ValueError(f"{name} has no rows: its shape is {array.shape}")
        self.parameters = {p: name for name, p in reversed(model._walk()) if isinstance(p, Value)}
        # Only tracked inputs put frozen layers on the graph.
        some_frozen = not all(p.requires_grad for p in self.parameters)
        self.given = _given(self.inputs, tracked=track_inputs or some_frozen)
        self._targets = _given(targets, tracked=False)

        with self._rehearsing() as run:
            if not model.training:  # otherwise a part may have been put in eval mode on purpose
                model.train()
            self.loss = run(self._forward)
        if not isinstance(self.loss, Value) or self.loss.size != 1:
            raise ValueError(f"the loss must be a Value with one element, not {self.loss!r:.60}")
        self.record = Record(self.loss, model)
        nodes = [node for node in reversed(self.record.nodes) if node.op is not None]
        self.model_nodes = [node for node in nodes if node.order < self.boundary]  # oldest first
        self.loss_nodes = nodes[len(self.model_nodes) :]

    def _forward(self) -> Any:
        self.prediction = self.model(*self.given)
        self.boundary = new_node(None).order
        return self._loss(self.prediction, *self._targets)

    def loss_of(self, prediction: Array) -> float:
        """The loss if the model had predicted something else."""
        with self._rehearsing() as run:
            given = Value(prediction, requires_grad=False)
            return float(data_of(run(lambda: self._loss(given, *self._targets))).item())

    @contextmanager
    def _rehearsing(self) -> Iterator[Callable[[Callable[[], Any]], Any]]:
        """Afterwards buffers, attributes, modes and the random stream are as they were."""
        watch, rehearsal = Watch([("model", self.model), ("loss", self._loss)]), Rehearsal()
        try:
            with recording(True), np.errstate(all="ignore"):
                yield rehearsal.run
        finally:
            rehearsal.put_back()
            watch.undo()


def _arrays(data: Any, name: str) -> dict[str, Array]:
    return {name: as_numbers(data_of(part)) for name, part in named_parts(data, name).items()}


def _given(arrays: dict[str, Array], tracked: bool) -> list[Array]:
    return [
        Value(array, name, requires_grad=tracked) if array.dtype.kind == "f" else array
        for name, array in arrays.items()
    ]
