"""Batch normalisation, which is also the model for a layer with buffers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.op import Array
from ..engine.operations.reductions import centre_op
from ..engine.value import Value
from .layers import as_value, check_sizes
from .module import Module


class _BatchNorm(Module):
    takes: dict[int, str]  # for each number of axes, the shape in words

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = np.float64,
    ) -> None:
        check_sizes(type(self).__name__, num_features)
        if not (eps >= 0 and (momentum is None or 0 <= momentum <= 1)):
            raise ValueError(
                f"{type(self).__name__} takes an eps from 0 up and a momentum from 0 to 1, "
                f"not {eps} and {momentum}"
            )
        self.num_features, self.eps, self.momentum = num_features, float(eps), momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        zeros, ones = np.zeros(num_features), np.ones(num_features)
        if affine:
            self.weight, self.bias = Value(ones, dtype=dtype), Value(zeros, dtype=dtype)
        if track_running_stats:
            self.running_mean = Value(zeros, requires_grad=False, dtype=dtype)
            self.running_var = Value(ones, requires_grad=False, dtype=dtype)
            self.num_batches_tracked = Value(0, requires_grad=False)

    def forward(self, x: Array) -> Array:
        self._check(x := as_value(x))
        column = (self.num_features, *[1 for _ in x.shape[2:]])  # lines up with the channels
        if self.training or not self.track_running_stats:
            others = (0, *range(2, x.ndim))
            centred = centre_op(x, axis=others)
            variance = np.square(centred).mean(others)
            if self.track_running_stats:
                count = x.size // self.num_features
                self._remember(x.detach().mean(others), variance.detach() * (count / (count - 1)))
        else:
            centred, variance = x - self.running_mean.reshape(column), self.running_var
        scale = (self.weight if self.affine else 1) / np.sqrt(variance + self.eps)
        y = centred * scale.reshape(column)
        return y + self.bias.reshape(column) if self.affine else y

    def _remember(self, mean: Value, variance: Value) -> None:
        """Without a momentum, all batches so far count alike."""
        self.num_batches_tracked.data = self.num_batches_tracked + 1
        share = 1 / self.num_batches_tracked if self.momentum is None else float(self.momentum)
        self.running_mean.data = (1 - share) * self.running_mean + share * mean
        self.running_var.data = (1 - share) * self.running_var + share * variance

    def _check(self, x: Value) -> None:
        if x.ndim not in self.takes or x.shape[1] != self.num_features:
            shapes = " or ".join(self.takes.values()).format(self.num_features)
            raise ValueError(f"{self._title()} got an input of shape {x.shape}, but takes {shapes}")
        if x.size < 2 * self.num_features and (self.training or not self.track_running_stats):
            raise ValueError(
                f"{self._title()} got an input of shape {x.shape}, but a variance needs two "
                "numbers. To predict, call model.eval(). To train, give fit a batch_size above 1, "
                "and drop_last=True if the last batch has one row. With track_running_stats=False, "
                "every batch needs two rows, also in eval mode"
            )

    def _title(self) -> str:
        return f"{type(self).__name__}({self.num_features})"


class BatchNorm1d(_BatchNorm):
    """Standardise each feature over the batch or, in eval mode, by its running statistics.

    >>> BatchNorm1d(1, eps=0.0)([[10.0], [30.0]]).data
    array([[-1.],
           [ 1.]])
    """

    takes = {2: "(batch, {0})", 3: "(batch, {0}, length)"}  # noqa: RUF012


class BatchNorm2d(_BatchNorm):
    """The same for each channel of some images, over the batch and all pixels.

    >>> BatchNorm2d(3)(np.ones((2, 3, 8, 8))).shape
    (2, 3, 8, 8)
    """

    takes = {4: "(batch, {0}, height, width)"}  # noqa: RUF012
