"""Operations that combine the elements along some axes.

Each `..._op` takes `axis` as a sorted tuple; the function beside it takes NumPy's arguments.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..numpy_api import implements
from ..op import Array, Op, Shape
from .elementwise import astype, direction, from_length
from .queries import argmax_op, argmin_op
from .selecting import as_mask, keep
from .shapes import as_inexact, broadcast_op, flip, ravel, reshape_op


def axes_of(x: Array, axis: Any) -> Shape:
    """NumPy's `axis` argument as a sorted tuple without negative numbers."""
    ndim = x.ndim
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if type(axis) is int:
        return (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def count_along(x: Array, axis: Shape) -> int:
    return math.prod([x.shape[i] for i in axis])


def lined_up(reduced: Array, x: Array, axis: Shape) -> Array:
    """Give a result its reduced axes back, with length 1, so that it broadcasts against x."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reshape_op(reduced, shape=tuple([1 if i in axis else n for i, n in enumerate(x.shape)]))


def _spread(g: Array, x: Array, axis: Shape) -> Array:
    """Every element of a sum gets the sum's gradient."""
    return broadcast_op(lined_up(g, x, axis), shape=x.shape)


def _mean(x: Array, axis: Shape, keepdims: bool) -> Array:
    count = 1
    for i in axis:
        count *= x.shape[i]
    shrink = 0.5 ** count.bit_length()  # a power of two: exact, and the sum cannot overflow
    return (x * shrink).sum(axis=axis, keepdims=keepdims) / (count * shrink)


def _extreme_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    """The elements that reach the extreme share its gradient equally."""
    hit = (x == lined_up(out, x, axis)) | (x != x)
    ties = astype(hit.sum(axis=axis, keepdims=True), g.dtype)
    return keep(lined_up(g, x, axis) / ties, hit)


sum_op = Op(
    "sum",
    lambda x, axis, keepdims: np.add.reduce(x, axis, keepdims=keepdims),
    lambda g, out, x, axis, keepdims: _spread(g, x, axis),
    kind="reduction",
    linear=True,
)
mean_op = Op(
    "mean",
    _mean,
    lambda g, out, x, axis, keepdims: _spread(g / max(count_along(x, axis), 1), x, axis),
    linear=True,
)
max_op = Op("max", np.maximum.reduce, _extreme_rule, kind="reduction", selects=True)
min_op = Op("min", np.minimum.reduce, _extreme_rule, kind="reduction", selects=True)

# Element i enters every running total from i on, so its gradient is a running total from the end.
cumsum_op: Op = Op(
    "cumsum",
    np.cumsum,
    lambda g, out, x, axis: flip(cumsum_op(flip(g, axis), axis=axis), axis),
    kind="kernel",
    linear=True,
)


def _norm(x: Array, axis: Shape, keepdims: bool, floor: float) -> Array:
    """sqrt(floor² + Σ x²), in units of the largest element so that the squares stay in range."""
    if x.size == 0:
        return x.sum(axis=axis, keepdims=keepdims) + floor
    limits = np.finfo(x.dtype)
    unit = abs(x).max(axis=axis, keepdims=True)
    unit = np.minimum(np.maximum(unit, max(floor, float(limits.tiny))), float(limits.max))
    squares = np.square(x / unit).sum(axis=axis, keepdims=True)
    length = unit * np.sqrt(squares + np.square(floor / unit) if floor else squares)
    return length if keepdims else length.squeeze(axis)


def _norm_rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool, floor: float) -> Array:
    g, length = lined_up(g, x, axis), lined_up(out, x, axis)
    return g * (x / length) if floor else from_length(g, direction(x, length), x, length)


norm_op = Op("norm", _norm, _norm_rule)


def _centre(x: Array, axis: Shape) -> Array:
    """x minus its mean. Taking off the first element before makes a constant exactly 0."""
    if x.size == 0:
        return x
    half = x * 0.5  # so that no difference overflows
    half = half - half[tuple([slice(1 if i in axis else None) for i in range(x.ndim)])]
    return (half - _mean(half, axis, keepdims=True)) * 2


centre_op = Op(
    "centre",
    _centre,
    lambda g, out, x, axis: g - mean_op(g, axis=axis, keepdims=True) if x.size else g,
    linear=True,
)


@implements(np.sum)
def sum_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_op(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements(np.mean)
def mean(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return mean_op(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements(np.max, np.amax)
def max_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return max_op(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements(np.min, np.amin)
def min_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return min_op(a, axis=axes_of(a, axis), keepdims=keepdims)


@implements(np.any)
def any_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return sum_(as_mask(a), axis, keepdims=keepdims) > 0


@implements(np.all)
def all_(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return ~any_(~as_mask(a), axis, keepdims=keepdims)


def _position_of(op: Op, a: Array, axis: int | None, keepdims: bool) -> Array:
    if axis is None or a.ndim == 0:
        position = op(ravel(a), axis=0, keepdims=False)
        return position.reshape((1,) * a.ndim) if keepdims else position
    return op(a, axis=normalize_axis_index(axis, a.ndim), keepdims=keepdims)


@implements(np.argmax)
def argmax(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position_of(argmax_op, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position_of(argmin_op, a, axis, keepdims)


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None) -> Array:
    if axis is None or a.ndim == 0:
        a, axis = ravel(a), axis or 0
    return cumsum_op(a, axis=normalize_axis_index(axis, a.ndim))


def euclidean_norm(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return norm_op(as_inexact(x), axis=axes_of(x, axis), keepdims=keepdims, floor=0.0)


@implements(np.var)
def var(
    a: Array, axis: Any = None, *, ddof: float = 0, correction: float = 0, keepdims: bool = False
) -> Array:
    ddof = ddof or correction  # two names for one thing
    axes = axes_of(a, axis)
    deviations, freedom = centre_op(as_inexact(a), axis=axes), max(count_along(a, axes) - ddof, 0)
    total = sum_(deviations * (deviations / freedom), axes, keepdims=keepdims)
    return total if freedom else total * np.nan


@implements(np.std)
def std(
    a: Array, axis: Any = None, *, ddof: float = 0, correction: float = 0, keepdims: bool = False
) -> Array:
    ddof = ddof or correction  # two names for one thing
    axes = axes_of(a, axis)
    freedom = max(count_along(a, axes) - ddof, 0)
    length = euclidean_norm(
        centre_op(as_inexact(a), axis=axes) / math.sqrt(freedom), axes, keepdims
    )
    return length if freedom else length * np.nan
