"""fit: the training loop, with its history and its callbacks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from time import perf_counter
from typing import Any, Literal

import numpy as np

from ..compiler.errors import BackendWarning
from ..compiler.watch import Watch
from ..engine.randomness import generator
from ..engine.recording import recording
from ..optim.base import Optimizer, check_setting
from .backends import choose, eager
from .history import History
from .job import Backend, Job, Loss
from .progress import Progress
from .rows import Rows, all_finite, whole_number
from .validation import Validation

_SECONDS_PER_CALL = 0.05  # how long a backend runs before Ctrl-C and the progress bar get a turn


class DivergenceError(FloatingPointError):
    """Training made something infinite or NaN."""


def fit(
    model: Callable[..., Any],
    loss: Loss,
    optimizer: Any,
    x: Any,
    y: Any = None,
    epochs: int = 1000,
    batch_size: int = 1,
    shuffle: bool = True,
    schedule: Callable[[int], float] | None = None,
    metric: Loss | None = None,
    until: Callable[[History], Any] | None = None,
    compile: bool | Literal["numpy", "native"] | None = None,
    progress: bool | None = None,
    *,
    validation: tuple[Any, ...] | None = None,
    patience: int | None = None,
    drop_last: bool = False,
) -> History:
    """Train as the plain loop would: zero_grad, forward, backward and step for each batch.

    x and y can be tuples of arrays, for `model(*x)` and `loss(prediction, *y)`. `validation=(x, y)`
    is scored after each epoch, and with `patience` the run ends on the weights that scored best.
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
    if patience is not None and validation is None:
        raise ValueError("patience goes by the validation loss, so it needs validation=(x, y)")
    job = Job(model, loss, optimizer, Rows(x, y, batch_size, epochs, drop_last), metric)
    held_back = None if validation is None else Validation(job, validation, batch_size, patience)
    with recording(True), closing(Progress(progress, epochs)) as bar:
        compile = compile if compile is None else compile or False
        run = _Run(job, epochs, compile, bar, schedule, until, held_back)
        try:
            for count in _plans(
                job.rows, epochs, shuffle, ahead=until is None and patience is None
            ):
                if run.follow(count):
                    break
        except Exception as error:
            # A row that is wrong shows in the first epoch, and should leave no trace.
            if run.at_start is not None and not isinstance(error, DivergenceError):
                run.at_start()
            raise
    if held_back is not None:
        held_back.restore_best()
    return run.history


def _plans(rows: Rows, epochs: int, shuffle: bool, ahead: bool) -> Iterator[int]:
    """Fill the plan again and again, and say with how many epochs."""
    # A stream of its own, so that shuffling ahead does not change what dropout draws.
    shuffler = np.random.default_rng(generator().integers(1 << 63)) if shuffle else None
    done = 0
    while done < epochs:
        orders = rows.plan.orders[: min(epochs - done, epochs if ahead else done + 8)]
        orders[:] = np.arange(rows.count)
        if shuffler is not None:
            shuffler.permuted(orders, axis=1, out=orders)
        yield len(orders)
        done += len(orders)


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
        validation: Validation | None,
    ) -> None:
        self.job, self.epochs, self.compile, self.bar = job, epochs, compile, bar
        self.schedule, self.until, self.validation = schedule, until, validation
        self.has_callbacks = schedule is not None or until is not None
        self.history = History()
        self.at_start: Callable[[], None] | None = partial(job.restore, job.checkpoint())
        self.factor = 1.0  # what the schedule multiplies the learning rates by in this epoch
        self.last_change = 0  # how many epochs were done when a callback last changed the step
        self._prepare(epochs)

    def _prepare(self, epochs: int) -> None:
        """Take the backend that suits a step which stays as it is for so many epochs."""
        job, done = self.job, len(self.history.loss)
        epochs_left = min(epochs, self.epochs - done)
        if self.validation is not None:
            self.validation.prepare(self.compile, epochs_left)
        is_watched = self.compile is not False or self.has_callbacks
        watch = Watch([*job.roots.items(), ("step", Job.step)] if is_watched else [])
        self._use(choose(job, self.compile, epochs_left * job.rows.steps_per_epoch, watch))
        self.forms = job.forms()
        is_final = self.compile is not None or self.backend.name == "native"
        self.choose_again_at = self.epochs if is_final else done + epochs
        if self.has_callbacks:
            if isinstance(job.optimizer, Optimizer):
                settings = [("groups", job.optimizer.param_groups), ("state", job.optimizer.state)]
                watch.add(settings, skipping=lambda key: isinstance(key, str))
            self.is_untouched = watch.test(set(job.entries))

    def _use(self, backend: Backend) -> None:
        self.backend, self.history.backend = backend, backend.name
        self.steps_per_call = min(16 if backend.name == "native" else 1, backend.most_steps)

    def follow(self, count: int) -> bool:
        """Run so many epochs of the plan, and say whether `until` or patience has ended the run."""
        per_epoch, history = self.job.rows.steps_per_epoch, self.history
        if not self.has_callbacks and self.validation is None:
            self._advance(0, count * per_epoch)
            return False
        for start in range(0, count * per_epoch, per_epoch):
            if self.schedule is not None:
                self.factor = _factor(self.schedule, len(history.loss) + 1)
            if self.has_callbacks:
                self._keep_up()
            self._advance(start, start + per_epoch)
            is_over = self.validation is not None and self.validation.score(history)
            self.at_start = None
            if (self.until is not None and self.until(history)) or is_over:
                return True
        return False

    def _keep_up(self) -> None:
        """Follow what the callbacks changed. A step is likely to last as long as it has so far."""
        done, is_untouched = len(self.history.loss), self.is_untouched()
        for rate in self.job.rates:
            if type(lr := rate.holder["lr"]) is not float or not 0 <= lr < math.inf:
                check_setting("lr", lr)
        if not is_untouched or done >= self.choose_again_at:
            lasted = max(done - self.last_change, 1)
            if not is_untouched:
                self.last_change = done
                self.job.find_state()
            self._prepare(lasted)

    @np.errstate(all="ignore")  # trouble that matters shows in the loss or the parameters
    def _advance(self, step: int, end: int) -> None:
        per_epoch, losses, began = self.job.rows.steps_per_epoch, self.history.loss, perf_counter()
        while step < end:
            count = self.steps_per_call if self.steps_per_call < end - step else end - step
            if not self._take(step, step + count):
                if self.job.forms() != self.forms:  # a callback has changed a dtype, say
                    self.job.find_state()
                    self._prepare(self.epochs)
                    continue
                if count > 1:  # halve the calls until the step that goes wrong is alone
                    self.steps_per_call = self.backend.most_steps = count // 2
                    continue
                self._retake(step)
            now = perf_counter()
            if count == self.steps_per_call and self.backend.most_steps > 1:
                pace = int(count * _SECONDS_PER_CALL / max(now - began, 1e-6))
                self.steps_per_call = min(max(pace, 1), 32 * count, self.backend.most_steps)
            if step % per_epoch + count >= per_epoch:
                self._record(step - step % per_epoch, (step + count) // per_epoch * per_epoch)
            step, began = step + count, now
            self.bar.update(now, len(losses) + step % per_epoch / per_epoch, losses)

    def _take(self, start: int, stop: int) -> bool:
        """Take all these steps, or else none: if a check fails, or anything stops being finite."""
        job = self.job
        before = job.checkpoint()
        stream = generator().bit_generator.state if self.backend.draws else None
        try:
            if self.factor != 1:
                for rate in job.rates:
                    rate.holder["lr"] *= self.factor
            has_passed = self.backend.run(start, stop)
            if has_passed and all_finite((job.rows.plan.losses[start:stop], *job.parameters())):
                if self.factor != 1:  # not in a `finally`, which Ctrl-C could cut short
                    for rate, own in zip(job.rates, before, strict=False):
                        rate.holder["lr"] = own
                return True
            job.restore(before)
        except BaseException:
            job.restore(before)
            raise
        if stream is not None:
            generator().bit_generator.state = stream
        return False

    def _retake(self, step: int) -> None:
        """This step went wrong. The eager code should raise, and so say why."""
        backend, history = self.backend, self.history
        if backend.name != "eager":
            self._use(eager(self.job))
            if self._take(step, step + 1):
                warnings.warn(
                    f"the {backend.name} backend gave up on a step that the eager code could "
                    "take, so training goes on eagerly. Unless it is about to diverge, this is a "
                    "bug in tinygrad_bp",
                    BackendWarning,
                    stacklevel=6,
                )
                self.compile, self.choose_again_at = False, self.epochs
                return
        what = "a parameter" if math.isfinite(self.job.rows.plan.losses[step]) else "the loss"
        raise DivergenceError(
            f"{what} stopped being finite in epoch {len(history.loss) + 1}. The model keeps "
            "its last finite parameters. Try a lower learning rate or scaled inputs; "
            "find_nan(loss(model(x), y)) shows where a NaN or an infinity begins"
        )

    def _record(self, start: int, stop: int) -> None:
        """Add the epochs of these steps to the history."""
        rows, plan, steps = self.job.rows, self.job.rows.plan, slice(start, stop)
        self.history.loss += rows.means(plan.losses, plan.loss_counts, steps)
        if self.job.metric is not None:
            self.history.metric += rows.means(plan.metrics, plan.metric_counts, steps)
        if self.validation is None:  # else its rows are yet to be tried
            self.at_start = None


def _factor(schedule: Callable[[int], float], epoch: int) -> float:
    factor = schedule(epoch)
    if not isinstance(factor, int | float | np.integer | np.floating) or not 0 <= factor < math.inf:
        raise ValueError(
            f"schedule({epoch}) gave {factor!r}; it multiplies the learning rate, so it must be "
            "a finite number from 0 up"
        )
    return float(factor)
