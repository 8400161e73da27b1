"""The step as a listing, and the backend that runs it as generated NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..compiler.capture import capture, is_transparent
from ..compiler.source import Source
from ..compiler.tracer import cannot_compile
from ..engine.lending import clear_gradients, gradient_of, rebind_gradient
from ..engine.op import Array
from .job import Epochs, Job, all_finite


class TracedStep:
    """One whole step on a batch of `rows` rows: forward, backward and update.

    Its inputs are x, y, the learning rates and the job's slots. Its outputs are the loss, the
    metric, the gradients of the slots in `reached` and the new contents of those in `updated`.
    """

    def __init__(self, job: Job, rows: int, things: list[tuple[str, Any]]) -> None:
        self.rows = rows
        self.reached: list[int] = []
        own_rates = job.rates()

        def step(x: Array, y: Array, *rates: Array) -> list[Array]:
            job.set_rates(rates)
            loss, metric = job.step(x, y)
            if any(now is not rate for now, rate in zip(job.rates(), rates, strict=True)):
                raise cannot_compile("the step changes the learning rate (fit has `schedule`)")
            job.set_rates(own_rates)
            gradients = [gradient_of(leaf) for leaf in job.leaves]
            self.reached = [i for i, gradient in enumerate(gradients) if gradient is not None]
            return [loss, metric, *[gradients[i] for i in self.reached]]

        examples = {"x": job.x[:rows], "y": job.y[:rows]}
        examples |= {f"lr{i}": np.float64(rate) for i, rate in enumerate(own_rates)}
        try:
            with np.errstate(all="ignore"):
                self.listing, _, self.updated = capture(step, examples, job.slots, things)
        except BaseException:
            job.set_rates(own_rates)
            raise
        self.state = self.listing.inputs[len(examples) :]
        self.gradients = self.listing.outputs[2 : 2 + len(self.reached)]
        self.updates = self.listing.outputs[2 + len(self.reached) :]

    @cached_property
    def program(self) -> str:
        """What the step does, without its numbers."""
        return f"{self.listing.text()}\n{self.reached} {self.updated}"


def program_of(steps: list[TracedStep]) -> tuple[str, ...]:
    return tuple(step.program for step in steps)


def trace_steps(job: Job, things: list[tuple[str, Any]]) -> list[TracedStep]:
    """The step on a full batch and, if the last batch is shorter, on that."""
    if is_transparent(things):
        # Another thread may be using these layers, and must not find tracers in them. Users' code
        # can refer to the originals from anywhere, so only the library's own runs on a copy.
        job, things = job.twin(things)
    sizes = [job.batch_size, len(job.x) % job.batch_size]
    return [TracedStep(job, rows, things) for rows in sizes if rows]


def leave_gradients(job: Job, step: TracedStep, gradients: Sequence[Array]) -> None:
    """Leave the last step's gradients in `.grad`, as the plain loop does."""
    clear_gradients(job.leaves)
    for i, gradient in zip(step.reached, gradients, strict=False):
        rebind_gradient(job.leaves[i], gradient)


class NumPyBackend:
    name = "numpy"

    def __init__(self, job: Job, steps: list[TracedStep]) -> None:
        self.job = job
        self.programs = {}
        for step in steps:
            listing = step.listing
            source = Source(listing, len(listing.inputs), lambda texts: ", ".join(texts), {})
            self.programs[step.rows] = step, source.load({x: x.value for x in listing.constants})
        self.updated = sorted({i for step in steps for i in step.updated})
        trained = set(job.trained)
        self.trained = [i for i, leaf in enumerate(job.leaves) if leaf in trained]

    def run(self, epochs: Epochs, start: int, stop: int) -> int:
        job = self.job
        rates, state = job.scheduled_rates(), job.checkpoint()
        last = None
        try:
            with np.errstate(all="ignore"):
                for number in range(start, stop):
                    epoch, x, y = job.batch(epochs, number)
                    step, program = self.programs[len(x)]
                    try:
                        loss, metric, *rest = program(x, y, *rates, *state)
                    except (IndexError, ValueError):
                        return number
                    new = state.copy()
                    for i, array in zip(step.updated, rest[len(step.reached) :], strict=True):
                        new[i] = array
                    if not (math.isfinite(loss) and all_finite([new[i] for i in self.trained])):
                        return number
                    state, last = new, (step, rest)
                    epochs.sums[epoch, 0] += float(loss) * len(x)
                    epochs.sums[epoch, 1] += float(metric) * len(x)
            return stop
        finally:
            if last is not None:
                job.restore(state, self.updated)
                leave_gradients(job, *last)
