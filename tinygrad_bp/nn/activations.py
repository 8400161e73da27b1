"""The smooth and the leaky relatives of ReLU."""

from __future__ import annotations

import math

import numpy as np

from ..engine.op import Array
from ..engine.operations.normal import normal_cdf
from .layers import WithoutOptions, as_value
from .module import Module


class GELU(Module):
    """x · Φ(x), where Φ is the normal distribution function, or a tanh that comes close to it.

    >>> GELU()([-1.0, 0.0, 1.0]).data.round(4)
    array([-0.1587,  0.    ,  0.8413])
    """

    def __init__(self, approximate: str = "none") -> None:
        if not isinstance(approximate, str) or approximate not in ("none", "tanh"):
            raise ValueError(f"GELU's approximate is 'none' or 'tanh', not {approximate!r:.60}")
        self.approximate = approximate

    def forward(self, x: Array) -> Array:
        x = as_value(x)
        if self.approximate == "none":
            return x * normal_cdf(x)
        return x * (0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


class SiLU(WithoutOptions):
    """x · sigmoid(x), also called swish.

    >>> SiLU()([0.0, 1.0]).data.round(4)
    array([0.    , 0.7311])
    """

    def forward(self, x: Array) -> Array:
        x = as_value(x)
        return x * x.sigmoid()


class LeakyReLU(Module):
    """x above 0, and `negative_slope` times x elsewhere.

    >>> LeakyReLU(0.1)([-2.0, 3.0]).data
    array([-0.2,  3. ])
    """

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = float(negative_slope)

    def forward(self, x: Array) -> Array:
        x = as_value(x)
        is_positive = (x > 0).astype(x.dtype)
        return x * (is_positive + (1 - is_positive) * self.negative_slope)

    def _title(self) -> str:
        return f"{type(self).__name__}({self.negative_slope})"
