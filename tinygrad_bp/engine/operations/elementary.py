"""The rest of NumPy's elementwise functions: inverses, other bases, remainders and rounding."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..numpy_api import implements
from ..op import Array, Op
from .elementwise import absolute, astype, hypot, identity, logaddexp, sinh, sqrt
from .queries import fixed
from .selecting import keep, maximum, minimum, where
from .shapes import as_array, as_inexact
from .variants import Query

_LN2, _LN10 = math.log(2), math.log(10)


def _side(x: Array) -> Array:
    """√(1 - x²), in a form that does not cancel near ±1."""
    return sqrt((1 - x) * (1 + x))


arcsin = Op("arcsin", np.arcsin, lambda g, out, x: g / _side(x), numpy=np.arcsin)
arccos = Op("arccos", np.arccos, lambda g, out, x: -g / _side(x), numpy=np.arccos)
cosh = Op("cosh", np.cosh, lambda g, out, x: g * sinh(x), numpy=np.cosh)
arcsinh = Op("arcsinh", np.arcsinh, lambda g, out, x: g / hypot(1, x), numpy=np.arcsinh)
arccosh = Op(
    "arccosh", np.arccosh, lambda g, out, x: g / (sqrt(x - 1) * sqrt(x + 1)), numpy=np.arccosh
)
arctanh = Op("arctanh", np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)), numpy=np.arctanh)


def _over_squared_radius(side: Array, y: Array, x: Array) -> Array:
    radius = hypot(y, x)
    return side / radius / radius


arctan2 = Op(
    "arctan2",
    np.arctan2,
    lambda g, out, y, x: g * _over_squared_radius(x, y, x),
    lambda g, out, y, x: -g * _over_squared_radius(y, y, x),
    numpy=np.arctan2,
)


def _natural(bits: Array) -> Array:
    return (bits if isinstance(bits, int | float) else as_array(bits)) * _LN2


exp2 = Op("exp2", np.exp2, lambda g, out, x: g * out * _LN2, numpy=np.exp2)
log2 = Op("log2", np.log2, lambda g, out, x: g / x / _LN2, numpy=np.log2)
log10 = Op("log10", np.log10, lambda g, out, x: g / x / _LN10, numpy=np.log10)
cbrt = Op("cbrt", np.cbrt, lambda g, out, x: g / (3 * out * out), numpy=np.cbrt)

implements(np.logaddexp2)(lambda a, b: logaddexp(_natural(a), _natural(b)) / _LN2)
implements(np.reciprocal)(lambda x: astype(1 / x, x.dtype))
implements(np.float_power)(lambda a, b: astype(a, float) ** astype(b, float))
implements(np.fabs)(lambda x: absolute(as_inexact(x)))
implements(np.deg2rad, np.radians)(lambda x: x * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: x * (180 / math.pi))
implements(np.real, np.conjugate)(identity)
implements(np.imag)(lambda val: np.zeros(val.shape, val.dtype))


@implements(np.sinc)
def sinc(x: Array) -> Array:
    """sin(πx) / πx. Near 0 the quotient's derivatives would cancel, so there it is a series."""
    angle = math.pi * as_inexact(x)
    is_near = abs(fixed(angle)) < 1
    square, far = keep(angle, is_near) ** 2, where(is_near, 1, angle)
    series: Array = 1
    for k in range(22, 0, -2):  # 1 - a²/(2·3) · (1 - a²/(4·5) · (...))
        series = 1 - square / (k * (k + 1)) * series
    return where(is_near, series, np.sin(far) / far)


# Where one side is NaN, these take the other.
implements(np.fmax)(lambda a, b: maximum(where(a != a, b, a), where(b != b, a, b)))
implements(np.fmin)(lambda a, b: minimum(where(a != a, b, a), where(b != b, a, b)))


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if not copy:
        raise TypeError("np.nan_to_num cannot change a Value in place; leave out copy=False")
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    result = where(x == np.inf, largest if posinf is None else posinf, x)
    result = where(x == -np.inf, -largest if neginf is None else neginf, result)
    return astype(where(x != x, nan, result), x.dtype)


# A whole number does not move with its argument. As from np.sign, it comes as a plain array.
floor = Query("floor", np.floor, numpy=np.floor)
ceil = Query("ceil", np.ceil, numpy=np.ceil)
rint = Query("rint", np.rint, numpy=np.rint)
trunc = Query("trunc", np.trunc, numpy=np.trunc)
floor_divide = Query("floor_divide", operator.floordiv, numpy=np.floor_divide)
implements(np.fix)(trunc)


@implements(np.round, np.around)
def round_(a: Array, decimals: int = 0) -> Array:
    a, scale = fixed(as_array(a)), 10.0 ** abs(decimals)
    if decimals < 0:
        return astype(rint(a / scale) * scale, a.dtype)
    if a.dtype.kind != "f":
        return a
    return rint(a * scale) / scale if decimals else rint(a)


# a = n · b + remainder, for a whole n that is constant between the jumps.
remainder = Op(
    "remainder",
    operator.mod,
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g * floor_divide(a, b),
    numpy=np.remainder,
)
fmod = Op(
    "fmod",
    np.fmod,
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g * rint((a - out) / b),
    numpy=np.fmod,
)
implements(np.divmod)(lambda a, b: (floor_divide(a, b), remainder(a, b)))


@implements(np.isclose)
def isclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = fixed(as_array(a)), fixed(as_array(b))
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | ((a != a) & (b != b)) if equal_nan else close


implements(np.allclose)(lambda *args, **keywords: isclose(*args, **keywords).all())
