"""Convolutions: lay each window out as a column, and multiply by the filters as a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..engine.op import Array
from .layers import as_value, check_sizes, uniform
from .sliding import Sliding

_PADDING_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
}


class _Convolution(Sliding):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, ...],
        stride: int | tuple[int, ...] = 1,
        padding: int | tuple[int, ...] | str = 0,
        dilation: int | tuple[int, ...] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = np.float64,
    ) -> None:
        name = type(self).__name__
        check_sizes(name, in_channels, out_channels, groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name} cannot split {in_channels} and {out_channels} channels in {groups} groups"
            )
        if padding_mode not in _PADDING_MODES:
            raise ValueError(
                f"the padding_mode of {name} is one of {[*_PADDING_MODES]}, not {padding_mode!r}"
            )
        super().__init__(kernel_size, stride, padding, dilation)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.groups, self.padding_mode = groups, padding_mode
        one_filter = (in_channels // groups, *self.kernel_size)
        bound = 1 / math.sqrt(math.prod(one_filter))
        self.weight = uniform(bound, (out_channels, *one_filter), dtype)
        self.bias = uniform(bound, out_channels, dtype) if bias else None

    def forward(self, x: Array) -> Array:
        x = as_value(x)
        self._check(x, self.in_channels)
        patches = self._patches(x, mode=_PADDING_MODES[self.padding_mode])
        first = patches.ndim - len(self.space)  # of the kernel's axes
        places = patches.shape[1:first]  # and the batch

        filters = self.weight.reshape(self.groups, self.out_channels // self.groups, -1)
        columns = patches.transpose(0, *range(first, patches.ndim), *range(1, first))
        y = filters @ columns.reshape(self.groups, filters.shape[2], math.prod(places))
        if self.bias is not None:
            y = y + self.bias.reshape(self.groups, -1, 1)
        return self._arranged_like(x, y.reshape(self.out_channels, *places))

    def _title(self) -> str:
        kernel = "×".join(map(str, self.kernel_size))
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, {kernel})"


class Conv1d(_Convolution):
    """Filters that slide along (batch, channels, length).

    >>> Conv1d(2, 8, 3, stride=2)(np.ones((10, 2, 21))).shape
    (10, 8, 10)
    """

    space = ("length",)


class Conv2d(_Convolution):
    """Filters that slide over (batch, channels, height, width).

    >>> Conv2d(1, 16, 3, padding=1)(np.ones((10, 1, 8, 8))).shape
    (10, 16, 8, 8)
    """

    space = ("height", "width")
