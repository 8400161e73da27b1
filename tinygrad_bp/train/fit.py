"""fit: the training loop, with its history and its callbacks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..compiler.reach import reachable
from ..compiler.watch import Watch
from ..engine.randomness import generator
from ..engine.recording import recording
from ..optim.base import check_setting
from .choice import choose
from .eager import DivergenceError, EagerBackend
from .job import Backend, Epochs, Job, Loss, whole_number
from .progress import Progress

_SECONDS_PER_CALL = 0.05  # how long a backend runs before Ctrl-C and the progress bar get a turn
_ROWS_PER_PLAN = 1 << 16  # epochs are shuffled ahead of time, about this many rows at once


class BackendWarning(UserWarning):
    """Compiled and eager code disagreed. In the tests this is an error."""


class History:
    """The mean loss and metric of each epoch, and the backend that ran."""

    def __init__(self) -> None:
        self.loss: list[float] = []
        self.metric: list[float] = []
        self.backend = "eager"

    def __repr__(self) -> str:
        last = f", last loss {self.loss[-1]:.4g}" if self.loss else ""
        return f"<History of {len(self.loss)} epochs, {self.backend}{last}>"


def fit(
    model: Callable[[Any], Any],
    loss: Loss,
    optimizer: Any,
    x: Any,
    y: Any,
    epochs: int = 1000,
    batch_size: int = 1,
    shuffle: bool = True,
    schedule: Callable[[int], float] | None = None,
    metric: Loss | None = None,
    until: Callable[[History], Any] | None = None,
    compile: bool | Literal["numpy", "native"] | None = None,
    progress: bool | None = None,
) -> History:
    """Train as the plain loop would: zero_grad, forward, backward and step for each batch.

    `schedule(epoch)` multiplies the learning rates, and `until(history)` can end the run after any
    epoch. `compile=True` traces the step and runs it as machine code or generated NumPy; the
    default does so for long runs of the library's own layers.

    >>> from tinygrad_bp import nn, optim
    >>> line = nn.Linear(1, 1)
    >>> x = np.array([[0.0], [1.0], [2.0]])
    >>> history = fit(line, nn.mse_loss, optim.SGD(line.parameters(), lr=0.1), x, 2 * x + 1, 200)
    >>> round(line.weight.item(), 3), len(history.loss)
    (2.0, 200)
    """
    epochs = whole_number(epochs, "epochs", 0)
    if compile not in (None, True, False, "numpy", "native"):
        raise ValueError(f"compile must be None, True, False, 'numpy' or 'native', not {compile!r}")
    for name, callback in (("schedule", schedule), ("until", until)):
        if callback is not None and not callable(callback):
            raise TypeError(f"{name} must be a function, not {callback!r:.60}")
    job = Job(model, loss, optimizer, x, y, batch_size, metric)
    with recording(True), closing(Progress(progress, epochs)) as bar:
        compile = compile if compile is None else compile or False
        run = _Run(job, epochs, compile, bar, schedule, until)
        try:
            for plan in _plans(len(job.x), epochs, shuffle, ahead=until is None):
                if run.follow(plan):
                    break
        except Exception as error:
            # A row that is wrong shows in the first epoch, and should leave no trace.
            if run.at_start is not None and not isinstance(error, DivergenceError):
                job.restore(run.at_start)
            raise
    return run.history


def _plans(rows: int, epochs: int, shuffle: bool, ahead: bool) -> Iterator[Epochs]:
    # A stream of its own, so that shuffling ahead does not change what dropout draws.
    shuffler = np.random.default_rng(generator().integers(1 << 63)) if shuffle else None
    most = min(max(_ROWS_PER_PLAN // rows, 1), 4096)
    done = 0
    while done < epochs:
        count = min(most, epochs - done, most if ahead else done + 8)
        orders = np.broadcast_to(np.arange(rows, dtype=np.int64), (count, rows))
        if shuffler is not None:
            orders = orders.copy()
            shuffler.permuted(orders, axis=1, out=orders)
        yield Epochs(done + 1, orders, np.zeros((count, 2)))
        done += count


class _Run:
    """Drives a backend through the epochs, in calls that are short enough to interrupt."""

    def __init__(
        self,
        job: Job,
        epochs: int,
        compile: Any,
        bar: Progress,
        schedule: Callable[[int], float] | None,
        until: Callable[[History], Any] | None,
    ) -> None:
        self.job, self.epochs, self.compile, self.bar = job, epochs, compile, bar
        self.schedule, self.until = schedule, until
        self.has_callbacks = schedule is not None or until is not None
        self.history = History()
        self.at_start: list[Any] | None = job.checkpoint()
        self.checked_rates = job.rates()
        self.last_change = 0  # how many epochs were done when a callback last changed the step
        self._prepare(epochs)

    def _prepare(self, epochs: int) -> None:
        """Take the backend that suits a step which stays as it is for so many epochs."""
        job, done = self.job, len(self.history.loss)
        things = [] if self.compile is False else reachable(job.roots, through_code=True)
        steps = min(epochs, self.epochs - done) * job.steps_per_epoch
        self._use(choose(job, self.compile, steps, things))
        is_final = self.compile is not None or self.backend.name == "native"
        self.choose_again_at = self.epochs if is_final else done + epochs
        if self.has_callbacks:
            self.watch = Watch(things or reachable(job.roots, False), carried=set(job.leaves))

    def _use(self, backend: Backend) -> None:
        self.backend, self.history.backend = backend, backend.name
        self.steps_per_call = 16 if backend.name == "native" else 1

    def follow(self, plan: Epochs) -> bool:
        """Run the plan's epochs, and say whether `until` has ended the run."""
        if not self.has_callbacks:
            self._advance(plan, 0, len(plan.orders))
            return False
        for epoch in range(len(plan.orders)):
            if self.schedule is not None:
                self.job.factor = _factor(self.schedule, plan.first + epoch)
            self._keep_up()
            self._advance(plan, epoch, epoch + 1)
            if self.until is not None and self.until(self.history):
                return True
        return False

    def _keep_up(self) -> None:
        """Follow what the callbacks changed. A step is likely to last as long as it has so far."""
        done = len(self.history.loss)
        lasted = max(done - self.last_change, 1)
        if (rates := self.job.rates()) != self.checked_rates:
            for rate in rates:
                check_setting("lr", rate)
            self.checked_rates = rates
        if not self.watch.is_untouched():
            self.last_change = done
            self.job.find_state()
            self._prepare(lasted)
        elif done >= self.choose_again_at:
            self._prepare(lasted)

    def _advance(self, plan: Epochs, first: int, last: int) -> None:
        job, history, per_epoch = self.job, self.history, self.job.steps_per_epoch
        step, end, rows = first * per_epoch, last * per_epoch, len(job.x)
        while step < end:
            began, stop = perf_counter(), min(end, step + self.steps_per_call)
            reached = self.backend.run(plan, step, stop)
            if reached < stop:
                reached = self._retake(plan, reached)
            now = perf_counter()
            pace = int((reached - step) * _SECONDS_PER_CALL / max(now - began, 1e-6))
            self.steps_per_call = max(1, min(pace, 32 * self.steps_per_call))

            if sums := plan.sums[step // per_epoch : reached // per_epoch].tolist():
                history.loss += [loss / rows for loss, _ in sums]
                if job.metric is not None:
                    history.metric += [metric / rows for _, metric in sums]
                self.at_start = None
            step = reached
            self.bar.update(now, plan.first - 1 + step / per_epoch, history.loss)

    def _retake(self, plan: Epochs, step: int) -> int:
        """Compiled code gave up on this step. The eager code should raise, and so say why."""
        eager = EagerBackend(self.job)
        eager.run(plan, step, step + 1)
        warnings.warn(
            f"the {self.backend.name} backend gave up on a step that the eager code could take, so "
            "training goes on eagerly. Unless it is about to diverge, this is a bug in tinygrad_bp",
            BackendWarning,
            stacklevel=5,
        )
        self.compile, self.choose_again_at = False, self.epochs
        self._use(eager)
        return step + 1


def _factor(schedule: Callable[[int], float], epoch: int) -> float:
    factor = schedule(epoch)
    if not isinstance(factor, int | float | np.integer | np.floating) or not 0 <= factor < math.inf:
        raise ValueError(
            f"schedule({epoch}) gave {factor!r}; it multiplies the learning rate, so it must be "
            "a finite number from 0 up"
        )
    return float(factor)
