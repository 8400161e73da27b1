"""The eager backend: the plain training loop."""

from __future__ import annotations

import math

import numpy as np

from ..engine.lending import data_of
from .job import Epochs, Job, all_finite


class DivergenceError(FloatingPointError):
    """Training made something infinite or NaN."""


class EagerBackend:
    name = "eager"

    def __init__(self, job: Job) -> None:
        self.job = job

    def run(self, epochs: Epochs, start: int, stop: int) -> int:
        with np.errstate(all="ignore"):  # trouble that matters shows in the loss or the parameters
            for step in range(start, stop):
                self._step(epochs, step)
        return stop

    def _step(self, epochs: Epochs, step: int) -> None:
        job = self.job
        epoch, x, y = job.batch(epochs, step)
        before, rates = job.checkpoint(), job.rates()
        try:
            if job.factor != 1:
                job.set_rates(job.scheduled_rates())
            loss, metric = job.step(x, y)
            if not (math.isfinite(loss) and all_finite(map(data_of, job.trained))):
                what = "a parameter" if math.isfinite(loss) else "the loss"
                raise DivergenceError(
                    f"{what} stopped being finite in epoch {epochs.first + epoch}. The model keeps "
                    "its last finite parameters. Try a lower learning rate or scaled inputs; "
                    "find_nan(loss(model(x), y)) shows where a NaN or an infinity begins"
                )
            if job.factor != 1:
                job.set_rates(rates)  # not in a `finally`, which Ctrl-C could cut short
        except BaseException:
            job.set_rates(rates)
            job.restore(before)
            raise
        epochs.sums[epoch, 0] += float(loss) * len(x)
        if job.metric is not None:
            epochs.sums[epoch, 1] += float(metric) * len(x)
