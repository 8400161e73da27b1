"""Scoring the model on rows that it does not train on, and remembering its best weights."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..compiler.errors import BackendWarning
from ..compiler.watch import Watch
from ..engine.lending import data_of
from ..engine.op import Array
from ..engine.recording import recording
from ..engine.storage import snapshot
from ..nn.layers import Sequential
from ..nn.module import Module, evaluating
from .backends import choose, eager
from .history import History
from .job import Job, Results
from .rows import Rows, whole_number

_MOST_STEPS = 64  # in one call, after which Ctrl-C gets a turn


class Scoring(Job):
    """A job whose step learns nothing. It runs on the same backends as training does."""

    def find_state(self) -> None:
        super().find_state()
        self.rates = []

    def step(self, *batch: Array) -> Results:
        with recording(False):
            return self.forward(batch)[1]


@contextmanager
def _naming_validation() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note("in the validation of fit")
        raise


class Validation:
    def __init__(self, job: Job, data: Any, batch_size: int, patience: int | None) -> None:
        if not isinstance(data, tuple | list) or len(data) not in (1, 2):
            raise TypeError(f"validation is (x, y), or (x,) if there is no y; not {data!r:.60}")
        rows = Rows(
            data[0], data[1] if len(data) == 2 else None, batch_size, 1, whose="the validation "
        )
        if _counts(rows) != _counts(job.rows):
            raise ValueError(
                f"validation has {_counts(rows)}, but training has {_counts(job.rows)}. "
                "Several go in a tuple of their own, as in validation=((a, b), y)"
            )
        for ours, theirs in zip(rows.columns, job.rows.columns, strict=True):
            if ours != theirs and set(ours) == set(theirs):
                raise ValueError(
                    f"the validation frame has its columns in the order {ours!s:.200}, but the "
                    f"training frame in the order {theirs!s:.200}"
                )
        rows.plan.orders[:] = np.arange(rows.count)
        self.job, self.scoring = job, Scoring(job.model, job.loss, job.optimizer, rows, job.metric)
        # A Sequential reaches the modules that a plain function uses.
        self.model = job.model if isinstance(job.model, Module) else Sequential(job.model)
        self.patience = None if patience is None else whole_number(patience, "patience", 1)
        self.restore_best: Callable[[], None] = lambda: None

    @_naming_validation()
    def prepare(self, compile: Any, epochs: int) -> None:
        scoring = self.scoring
        scoring.find_state()
        with evaluating(self.model):
            watch = Watch(
                [] if compile is False else [*scoring.roots.items(), ("step", Scoring.step)]
            )
            self.backend = choose(scoring, compile, epochs * scoring.rows.steps_per_epoch, watch)

    @_naming_validation()
    @np.errstate(all="ignore")
    def score(self, history: History) -> bool:
        """Add to the history, and say whether patience has run out."""
        rows = self.scoring.rows
        if self.backend.name == "eager" or not self._run():
            compiled, self.backend = self.backend.name, eager(self.scoring)
            with evaluating(self.model):
                self._run()
            if compiled != "eager":
                message = f"the {compiled} backend gave up on validation: a bug in tinygrad_bp"
                warnings.warn(message, BackendWarning, stacklevel=5)
        losses = history.validation_loss
        losses += rows.means(rows.plan.losses, rows.plan.loss_counts)
        if self.job.metric is not None:
            history.validation_metric += rows.means(rows.plan.metrics, rows.plan.metric_counts)

        if losses[-1] < (losses[history.best_epoch - 1] if history.best_epoch else math.inf):
            history.best_epoch = len(losses)
            if self.patience is not None:
                self.restore_best = self._remembered(is_compiled=history.backend != "eager")
        return (
            self.patience is not None and len(losses) - (history.best_epoch or 0) >= self.patience
        )

    def _run(self) -> bool:
        steps, most = self.scoring.rows.steps_per_epoch, min(self.backend.most_steps, _MOST_STEPS)
        return all(self.backend.run(i, min(i + most, steps)) for i in range(0, steps, most))

    def _remembered(self, is_compiled: bool) -> Callable[[], None]:
        """A function that brings back the model and the optimizer's state, but not its rates."""
        state, restore, rates = self.job.checkpoint(), self.job.restore, self.job.rates
        # A step that compiles changes only the Values of a checkpoint. Another may replace buffers.
        members = {} if is_compiled else self.model._state()
        others = {name: snapshot(data_of(x)) for name, x in members.items()}

        def bring_back() -> None:
            restore((*[rate.holder["lr"] for rate in rates], *state[len(rates) :]))
            if others:
                now = {name: data_of(x) for name, x in self.model._state().items()}
                fitting = {k: x for k, x in others.items() if k in now and x.shape == now[k].shape}
                self.model.load_state_dict(now | fitting)

        return bring_back


def _counts(rows: Rows) -> str:
    return f"{rows.inputs} x and {len(rows.arrays) - rows.inputs} y"
