"""The eager backend: the plain training loop."""

from __future__ import annotations

import math

import numpy as np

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
        factor = epochs.factors.item(epoch)
        before, rates = job.checkpoint(), job.rates() if factor != 1 else None
        try:
            if rates:
                job.set_rates([rate * factor for rate in rates])
            loss, metric = job.step(x, y)
            if not (math.isfinite(loss) and all_finite([p._data for p in job.trained])):
                what = "a parameter" if math.isfinite(loss) else "the loss"
                raise DivergenceError(
                    f"{what} stopped being finite in epoch {epochs.first + epoch}. The model keeps "
                    "its last finite parameters. Try a lower learning rate or scaled inputs; "
                    "find_nan(loss(model(x), y)) shows where a NaN or an infinity begins"
                )
        except BaseException:
            job.restore(before)
            raise
        finally:
            if rates:
                job.set_rates(rates)
        epochs.sums[epoch, 0] += float(loss) * len(x)
        if job.metric is not None:
            epochs.sums[epoch, 1] += float(metric) * len(x)
