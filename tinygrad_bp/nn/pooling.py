"""Pooling: one number for each window of an image, channel by channel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..engine.op import Array, Op
from ..engine.operations.selecting import keep
from .layers import as_value
from .sliding import Sliding

Size = int | tuple[int, int]


def _to_the_first(g: Array, out: Array, patches: Array) -> Array:
    """Of equal elements the first takes all, as in PyTorch. `np.max` would share it out."""
    count = len(patches)
    precedence = np.arange(count, 0, -1, dtype=np.min_scalar_type(count))
    claims = precedence.reshape(-1, *[1] * out.ndim) * ((patches == out) | (patches != patches))
    return keep(g, claims == claims.max(axis=0))


# The first axis goes through a window.
max_pool = Op("max_pool", lambda patches: patches.max(axis=0), _to_the_first)


class _Pooling(Sliding):
    space = ("height", "width")

    def __init__(
        self, kernel_size: Size, stride: Size | None, padding: Any, dilation: Size
    ) -> None:
        super().__init__(kernel_size, kernel_size if stride is None else stride, padding, dilation)
        if any(2 * m > k for (m, _), k in zip(self._margins(), self.kernel_size, strict=True)):
            raise ValueError(f"the padding of {self._title()} can be at most half of its window")

    def _title(self) -> str:
        return f"{type(self).__name__}({'×'.join(map(str, self.kernel_size))})"


class MaxPool2d(_Pooling):
    """The largest element of each window. By default the windows lie side by side.

    >>> MaxPool2d(2)([[[1.0, 2.0, 0.0, 0.0], [3.0, 0.0, 0.0, 5.0]]]).data
    array([[[3., 5.]]])
    """

    def __init__(
        self, kernel_size: Size, stride: Size | None = None, padding: Size = 0, dilation: Size = 1
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation)

    def forward(self, x: Array) -> Array:
        self._check(x := as_value(x))
        patches = np.moveaxis(self._patches(x, constant_values=-np.inf), (-2, -1), (0, 1))
        count = math.prod(self.kernel_size)
        return self._arranged_like(x, max_pool(patches.reshape(count, *patches.shape[2:])))


class AvgPool2d(_Pooling):
    """The mean of each window, in which padding counts as zeros.

    >>> AvgPool2d(2)([[[1.0, 2.0], [3.0, 6.0]]]).data
    array([[[3.]]])
    """

    def __init__(self, kernel_size: Size, stride: Size | None = None, padding: Size = 0) -> None:
        super().__init__(kernel_size, stride, padding, dilation=1)

    def forward(self, x: Array) -> Array:
        self._check(x := as_value(x))
        return self._arranged_like(x, self._patches(x).mean(axis=(-2, -1)))
