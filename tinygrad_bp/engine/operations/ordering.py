"""Sorting, and what depends on the order of elements: medians, differences and interpolation.

To sort is to index by the result of argsort, so the gradient follows each element to its place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..numpy_api import implements
from ..op import Array, Operand
from .arranging import pad, take_along_axis
from .elementwise import astype
from .indexing import along, index
from .queries import fixed
from .reductions import axes_of, count_along
from .selecting import where
from .shapes import (
    as_array,
    as_inexact,
    broadcast_to,
    concatenate,
    flip,
    moveaxis,
    ravel,
)
from .variants import Foreign, Query
from .windows import sliding_window_view

# Both work along the last axis.
argsort_op = Query("argsort", Foreign("numpy.argsort"), kind="stacked")
partition_op = Query("partition", Foreign("numpy.partition"), kind="stacked")


@implements(np.argsort)
def argsort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    """Equal elements always keep their order, which every kind of sort allows."""
    if axis is None or not a.ndim:
        a, axis = ravel(a), 0
    return moveaxis(argsort_op(moveaxis(fixed(a), axis, -1), kind="stable"), -1, axis)


@implements(np.sort)
def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return take_along_axis(a, argsort(a, axis), axis)


@implements(np.partition)
def partition(a: Array, kth: Any, axis: int | None = -1) -> Array:
    """The sorted elements, put back in the order that NumPy's partition gives them."""
    if axis is None:
        a, axis = ravel(a), 0
    parted = partition_op(moveaxis(fixed(a), axis, -1), kth=np.asarray(kth).tolist())
    ranks = moveaxis(argsort(argsort(parted)), -1, axis)
    return take_along_axis(sort(a, axis), ranks, axis)


@implements(np.median)
def median(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    axes = axes_of(a, axis)
    count, kept = count_along(a, axes), [n for i, n in enumerate(a.shape) if i not in axes]
    rows = sort(moveaxis(as_inexact(a), axes, range(-len(axes), 0)).reshape(*kept, count))
    middle = rows[..., (count - 1) // 2 : count // 2 + 1].mean(axis=-1)
    if count:  # NaN is sorted last, and spoils the median
        middle = where(np.isnan(rows[..., -1]), rows[..., -1], middle)
    return np.expand_dims(middle, axes) if keepdims else middle


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)


@implements(np.average)
def average(
    a: Array,
    axis: Any = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    a = as_inexact(a)
    weights = np.ones(a.shape, a.dtype) if weights is None else as_array(weights)
    if weights.shape != a.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(
                f"np.average got weights of shape {weights.shape}, which is neither the shape "
                f"{a.shape} nor its part along axis={axis}"
            )
        leading = weights.reshape(*weights.shape, *[1 for _ in range(a.ndim - len(axes))])
        weights = broadcast_to(moveaxis(leading, range(len(axes)), axes), a.shape)
    total = as_inexact(weights).sum(axis, keepdims=keepdims)
    mean = (a * weights).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


@implements(np.cumprod)
def cumprod(a: Array, axis: int | None = None) -> Array:
    """By products alone, so that a zero does no harm. Each round doubles the span of a product."""
    if axis is None or not a.ndim:
        a, axis = ravel(a), axis or 0
    a, span = moveaxis(a, axis, 0), 1
    while span < len(a):
        a, span = concatenate([a[:span], a[span:] * a[:-span]]), 2 * span
    return moveaxis(a, 0, axis)


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
    if n < 0:
        raise ValueError(f"np.diff needs an order from 0 up, not {n}")
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [as_array(part) for part in (prepend, a, append) if part is not None]
        a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        a = a[along(axis, slice(1, None))] - a[along(axis, slice(-1))]
    return a


@implements(np.gradient)
def gradient(f: Array, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f = as_inexact(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient got {len(spacings)} spacings for {len(axes)} axes")
    slopes = [_slope(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Array, axis: int, spacing: Any, edge_order: Any) -> Array:
    """Each slope is a weighted sum of three neighbours, of which one is at a multiple of 3.

    So NumPy's slopes of a comb with a tooth at every third place are those neighbours' weights.
    """
    if not np.ndim(spacing) and isinstance(spacing, Operand):
        return _slope(f, axis, 1.0, edge_order) / spacing
    spacing = np.asarray(spacing)  # coordinates must be constant
    places, f = np.arange(f.shape[axis]), moveaxis(f, axis, -1)
    first = np.clip(places - 1, 0, max(len(places) - 3, 0))
    total: Array = 0
    for tooth in range(min(3, max(len(places), 1))):
        weights = np.gradient(1.0 * (places % 3 == tooth), spacing, edge_order=edge_order)
        neighbours = where(weights != 0, index(f, (..., first + (tooth - first) % 3)), 0)
        total = total + weights.astype(f.dtype) * neighbours
    return moveaxis(total, -1, axis)


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left") -> Array:
    """How many elements of the sorted `a` lie before each of v, by a binary search."""
    a, v = fixed(as_array(a)), fixed(as_array(v))
    if side not in ("left", "right") or a.ndim != 1:
        raise ValueError("np.searchsorted takes an array of one axis, and side='left' or 'right'")
    count = np.zeros(v.shape, np.intp)
    for bit in reversed(range(len(a).bit_length())):
        more = np.minimum(count + 2**bit, len(a))
        last = index(a, more - 1)
        is_before = (
            (last < v) | ((v != v) & (last == last)) if side == "left" else (last <= v) | (v != v)
        )
        count = where(is_before, more, count)
    return count


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, xp, fp = (astype(as_array(a), float) for a in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"np.interp needs xp and fp of one length, not {xp.shape} and {fp.shape}")
    if period is not None:
        order = argsort(xp := xp % abs(period))
        x, xp, fp = x % abs(period), index(xp, order), index(fp, order)
        xp = concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp, left, right = concatenate([fp[-1:], fp, fp[:1]]), None, None
    start = np.clip(searchsorted(xp, x, "right") - 1, 0, max(len(xp) - 2, 0))
    stop = np.minimum(start + 1, len(xp) - 1)
    x0, x1, y0, y1 = (index(a, i) for a in (xp, fp) for i in (start, stop))
    share = where(x0 == x1, 1, np.clip(x, x0, x1) - x0) / where(x0 == x1, 1, x1 - x0)
    inside = y0 + share * (y1 - y0)
    beyond = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, beyond)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    short, long = sorted((np.atleast_1d(as_array(x)) for x in (v, a)), key=len)
    if short.ndim != 1 or long.ndim != 1 or not short.size or mode not in ("full", "same", "valid"):
        raise ValueError("np.convolve takes two arrays of one axis, and mode full, same or valid")
    spare = len(short) - 1
    widths = {"full": spare, "same": (math.ceil(spare / 2), spare // 2), "valid": 0}[mode]
    return sliding_window_view(pad(long, widths), len(short)) @ flip(short)
