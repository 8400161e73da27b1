"""Φ, the normal distribution function, which GELU needs and NumPy lacks.

The tail Φ(-a) is the bell exp(-a²/2) times a factor that falls smoothly, about as 1/a. In terms of
t = 4 / (4 + a) that factor is nearly a polynomial, which we fit to Python's own `math.erfc`.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ..op import Array, Op
from .elementwise import exp

# For the bytes of a float: the degree, and the distance from which the tail is as good as 0.
_FITS = {4: (7, 14.0), 8: (20, 37.0)}


@cache
def _coefficients(itemsize: int) -> list[float]:
    """Of the factor over t, in powers of t - ½, highest first."""
    degree, reach = _FITS[itemsize]

    def factor(u: float) -> float:
        a = 4 / (u + 0.5) - 4
        return math.erfc(a / math.sqrt(2)) / 2 * math.exp(a * a / 2) / (u + 0.5)

    domain = [4 / (4 + reach) - 0.5, 0.5]
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(factor), degree, domain)
    return fit.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist()  # type: ignore[no-any-return]


def _bell(x: Array) -> Array:
    return exp(-0.5 * np.square(np.minimum(abs(x), 40)))  # 0 from there on, with no overflow


def _normal_cdf(x: Array) -> Array:
    t = 4 / (4 + abs(x))
    highest, *others = _coefficients(x.dtype.itemsize)
    u, tail = t - 0.5, highest * (t - 0.5)
    for coefficient in others[:-1]:  # Horner's scheme
        tail += coefficient
        tail *= u
    tail = (tail + others[-1]) * t * _bell(x)
    return abs((x > 0) - tail)  # the tail itself, or 1 minus it


normal_cdf = Op(
    "normal_cdf",
    _normal_cdf,
    lambda g, out, x: g * (_bell(x) / math.sqrt(math.tau)),
    kind="elementwise",
)
