"""fit: the training loop, with its history and its callbacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..compiler.reach import reachable
from ..compiler.watch import Watch
from ..engine.randomness import generator
from ..engine.recording import recording
from .choice import choose
from .eager import DivergenceError, EagerBackend
from .job import Epochs, Job, Loss, whole_number
from .progress import Progress

_SECONDS_PER_CALL = 0.05  # how long a backend runs before Ctrl-C and the progress bar get a turn
_ROWS_PER_PLAN = 1 << 16  # epochs are shuffled ahead of time, about this many rows at once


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
        run = _Run(job, epochs, compile if compile is None else compile or False, bar, until)
        try:
            for plan in _plans(len(job.x), epochs, shuffle, ahead=until is None):
                if run.follow(plan, schedule):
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
        yield Epochs(done + 1, orders, np.ones(count), np.zeros((count, 2)))
        done += count


class _Run:
    """Drives a backend through the epochs, in calls that are short enough to interrupt."""

    def __init__(
        self,
        job: Job,
        epochs: int,
        compile: Any,
        bar: Progress,
        until: Callable[[History], Any] | None,
    ) -> None:
        self.job, self.epochs, self.compile, self.bar, self.until = job, epochs, compile, bar, until
        self.history = History()
        self.at_start: list[Any] | None = job.checkpoint()
        self._prepare()

    def _prepare(self) -> None:
        job = self.job
        things = [] if self.compile is False else reachable(job.roots, through_code=True)
        steps = (self.epochs - len(self.history.loss)) * job.steps_per_epoch
        self.backend = choose(job, self.compile, steps, things)
        self.history.backend = self.backend.name
        self.steps_per_call = 16 if self.backend.name == "native" else 1
        if self.until is not None:
            self.watch = Watch(things or reachable(job.roots, False), carried=set(job.leaves))

    def follow(self, plan: Epochs, schedule: Callable[[int], float] | None) -> bool:
        """Run the plan's epochs, and say whether `until` has ended the run."""
        count = len(plan.orders)
        together = count if self.until is None else 1
        for first in range(0, count, together):
            if schedule is not None:
                numbers = range(plan.first + first, plan.first + first + together)
                plan.factors[first : first + together] = [_factor(schedule, n) for n in numbers]
            self._advance(plan, first, first + together)
            if self.until is not None:
                if self.until(self.history):
                    return True
                more_to_come = len(self.history.loss) < self.epochs
                if more_to_come and not self.watch.is_untouched():  # the trace may be stale
                    self.job.find_state()
                    self._prepare()
        return False

    def _advance(self, plan: Epochs, first: int, last: int) -> None:
        job, history, per_epoch = self.job, self.history, self.job.steps_per_epoch
        step, end, rows = first * per_epoch, last * per_epoch, len(job.x)
        while step < end:
            began, stop = perf_counter(), min(end, step + self.steps_per_call)
            reached = self.backend.run(plan, step, stop)
            if reached < stop:  # that step may go wrong, and the eager code can say how
                reached = EagerBackend(job).run(plan, reached, reached + 1)
            now = perf_counter()
            pace = int((reached - step) * _SECONDS_PER_CALL / max(now - began, 1e-6))
            self.steps_per_call = max(1, min(pace, 32 * self.steps_per_call))

            for loss, metric in plan.sums[step // per_epoch : reached // per_epoch].tolist():
                history.loss.append(loss / rows)
                if job.metric is not None:
                    history.metric.append(metric / rows)
                self.at_start = None
            step = reached
            self.bar.update(now, plan.first - 1 + step / per_epoch, history.loss)


def _factor(schedule: Callable[[int], float], epoch: int) -> float:
    factor = schedule(epoch)
    if not isinstance(factor, int | float | np.integer | np.floating) or not 0 <= factor < math.inf:
        raise ValueError(
            f"schedule({epoch}) gave {factor!r}; it multiplies the learning rate, so it must be "
            "a finite number from 0 up"
        )
    return factor
