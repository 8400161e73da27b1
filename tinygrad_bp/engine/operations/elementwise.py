"""Arithmetic and the elementary functions.

The forwards use `operator.mul` rather than `np.multiply`: on scalars it is ten times as fast.
An operation whose `numpy` is an elementwise function has that kind without saying so.
"""

from __future__ import annotations

import operator

import numpy as np

from ..numpy_api import implements
from ..op import Array, Op
from .selecting import keep, where

add = Op(
    "add", operator.add, lambda g, out, a, b: g, lambda g, out, a, b: g, numpy=np.add, linear=True
)
subtract = Op(
    "subtract",
    operator.sub,
    lambda g, out, a, b: g,
    lambda g, out, a, b: -g,
    numpy=np.subtract,
    linear=True,
)
multiply = Op(
    "multiply",
    operator.mul,
    lambda g, out, a, b: g * b,
    lambda g, out, a, b: g * a,
    numpy=np.multiply,
)
divide = Op(
    "divide",
    operator.truediv,
    lambda g, out, a, b: g / b,
    lambda g, out, a, b: -g * (out / b),  # -a / b², without squaring b
    numpy=np.divide,
)
negative = Op("negative", operator.neg, lambda g, out, x: -g, numpy=np.negative, linear=True)
identity = Op("identity", lambda x: x, lambda g, out, x: g, numpy=np.positive, linear=True)

# The sweep gives every gradient the dtype of its Value, so this rule has nothing left to do.
astype_op = Op(
    "astype",
    lambda x, dtype: np.asarray(x, dtype)[()],
    lambda g, out, x, dtype: g,
    kind="elementwise",
    linear=True,
)


implements(np.copy)(identity)
implements(np.astype)(lambda x, dtype: x.astype(dtype))


def astype(x: Array, dtype: Array) -> Array:
    return x if getattr(x, "dtype", None) is dtype else astype_op(x, dtype=np.dtype(dtype))


def _power_by_base(g: Array, out: Array, a: Array, b: Array) -> Array:
    """b · a^(b-1), except that a^0 is flat even at a = 0, where the formula gives 0 · inf."""
    if type(b) not in (int, float):
        return g * (b * a ** where((a == 0) & (b == 0), 1, astype(b, out.dtype) - 1))
    if b == 0:
        return keep(g, np.False_)
    return g * (2 * a) if b == 2 else g * (b * a ** (b - 1))


def _power_by_exponent(g: Array, out: Array, a: Array, b: Array) -> Array:
    """a^b · log a, except that 0^b is flat."""
    return g * (out * log(where((a == 0) | (out == 0), 1, astype(a, out.dtype))))


power = Op("power", operator.pow, _power_by_base, _power_by_exponent, numpy=np.power)
square = Op("square", np.square, lambda g, out, x: g * 2 * x, numpy=np.square)
sqrt = Op("sqrt", np.sqrt, lambda g, out, x: g / (2 * out), numpy=np.sqrt)
absolute = Op(
    "abs", operator.abs, lambda g, out, x: from_length(g, np.sign(x), x, out), numpy=np.absolute
)
hypot = Op(
    "hypot",
    np.hypot,
    lambda g, out, a, b: from_length(g, direction(a, out), a, out),
    lambda g, out, a, b: from_length(g, direction(b, out), b, out),
    numpy=np.hypot,
)


def direction(x: Array, length: Array) -> Array:
    """x / length, the slope of a Euclidean length. At the origin it is 0, as for abs."""
    return x / where(length == 0, np.inf, length)


def from_length(g: Array, slope: Array, x: Array, length: Array) -> Array:
    """g · slope, for a length that has a kink at 0, where we call its slope 0.

    If g is 0 there too, as in length², the kink may have been smoothed away. The true curvature is
    then a limit of 0 / 0 that no rule can see, so we make it NaN rather than a wrong 0.
    """
    if getattr(g, "requires_grad", False):  # else g does not move with x, or nobody will ask
        slope = slope + no_slope(x, (length == 0) & (g == 0))
    return g * slope


# 0, with a slope of NaN at some places.
no_slope = Op(
    "no_slope",
    lambda x, places: np.zeros(np.broadcast_shapes(x.shape, places.shape), x.dtype),
    lambda g, out, x, places: keep(g * np.nan, places),
)


exp = Op("exp", np.exp, lambda g, out, x: g * out, numpy=np.exp)
expm1: Op = Op(
    "expm1", np.expm1, lambda g, out, x: g * exp(x), numpy=np.expm1
)  # out + 1 would cancel
log = Op("log", np.log, lambda g, out, x: g / x, numpy=np.log)
log1p = Op("log1p", np.log1p, lambda g, out, x: g / (1 + x), numpy=np.log1p)

sin: Op = Op("sin", np.sin, lambda g, out, x: g * cos(x), numpy=np.sin)
cos: Op = Op("cos", np.cos, lambda g, out, x: -g * sin(x), numpy=np.cos)
tan = Op("tan", np.tan, lambda g, out, x: g * (1 + out * out), numpy=np.tan)
arctan = Op(
    "arctan", np.arctan, lambda g, out, x: g * (1 / hypot(1, x)) ** 2, numpy=np.arctan
)  # 1 / (1 + x²)
sinh = Op("sinh", np.sinh, lambda g, out, x: g * hypot(1, out), numpy=np.sinh)  # cosh² = 1 + sinh²
tanh = Op("tanh", np.tanh, lambda g, out, x: g * (1 - out * out), numpy=np.tanh)


def _sigmoid(x: Array) -> Array:
    e = np.exp(np.minimum(x, 40.0))  # from 40 on the result is exactly 1, so exp need not overflow
    return e / (1.0 + e)


def _softplus(x: Array) -> Array:
    above, below = np.maximum(x, 0.0), np.minimum(x, 0.0)
    return above + np.log1p(np.exp(below - above))


sigmoid = Op("sigmoid", _sigmoid, lambda g, out, x: g * out * (1.0 - out), kind="elementwise")
softplus = Op("softplus", _softplus, lambda g, out, x: g * sigmoid(x), kind="elementwise")


def _lead(a: Array, b: Array) -> Array:
    """a - b, where two equal infinities are level and a difference that overflows is infinite."""
    comparable = (a != b) | np.isfinite(a)
    with np.errstate(over="ignore", invalid="ignore"):
        return keep(a - b, comparable)


logaddexp = Op(
    "logaddexp",
    lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(_lead(a, b)))),
    lambda g, out, a, b: g * sigmoid(_lead(a, b)),
    lambda g, out, a, b: g * sigmoid(_lead(b, a)),
    numpy=np.logaddexp,
)
