"""NumPy's other ways to join, split and rearrange, all built from those in shapes.py.

For the less common ones, NumPy itself rearranges the elements' positions, and an index fetches
the elements. That gives NumPy's own arguments and errors, and the rule of indexing does the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..containers import mapped
from ..numpy_api import implements
from ..op import Array
from .elementwise import astype
from .indexing import along, index, index_op
from .selecting import where
from .shapes import (
    as_array,
    blank,
    broadcast_to,
    concatenate,
    flip,
    ravel,
    reshape_op,
    swapaxes,
    transpose,
)


def positions_in(a: Array, start: int = 0) -> Array:
    return np.arange(start, start + a.size).reshape(a.shape)


def fetch(a: Array, positions: Array) -> Array:
    """The elements at some positions, counted through the whole array."""
    return index(ravel(a), positions)


def _by_positions(function: Any) -> Callable[..., Array]:
    def rearrange(a: Array, *args: Any, **keywords: Any) -> Array:
        a = as_array(a)
        return fetch(a, function(positions_in(a), *args, **keywords))

    return implements(function)(rearrange)


repeat, diagonal, rot90, delete = map(_by_positions, (np.repeat, np.diagonal, np.rot90, np.delete))

# ---- Axes --------------------------------------------------------------------------------------


def _reshaping(function: Callable[..., Array]) -> Callable[..., Array]:
    def at_least(*arys: Array) -> Array:
        results = [reshape_op(a, shape=function(blank(a)).shape) for a in map(as_array, arys)]
        return results[0] if len(results) == 1 else tuple(results)

    return implements(function)(at_least)


atleast_1d, atleast_2d, atleast_3d = map(_reshaping, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


@implements(np.rollaxis)
def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return transpose(a, np.rollaxis(blank(np.empty(range(a.ndim), bool)), axis, start).shape)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


implements(np.fliplr)(lambda m: flip(m, 1))
implements(np.flipud)(lambda m: flip(m, 0))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Array) -> tuple[Array, ...]:
    arrays = [as_array(x) for x in args]
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    return tuple(broadcast_to(x, shape) for x in arrays)


@implements(np.meshgrid)
def meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    arrays = [as_array(x) for x in xi]
    grids = np.meshgrid(*map(positions_in, arrays), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    lines = [reshape_op(x, shape=grid.shape) for x, grid in zip(arrays, grids, strict=True)]
    return tuple(lines) if sparse else broadcast_arrays(*lines)


# ---- Joining and splitting ---------------------------------------------------------------------


@implements(np.hstack)
def hstack(tup: Iterable[Array]) -> Array:
    parts = [atleast_1d(part) for part in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


implements(np.vstack)(lambda tup: concatenate(map(atleast_2d, tup), 0))
implements(np.dstack)(lambda tup: concatenate(map(atleast_3d, tup), 2))


@implements(np.column_stack)
def column_stack(tup: Iterable[Array]) -> Array:
    return concatenate([x if x.ndim > 1 else ravel(x)[:, None] for x in map(as_array, tup)], 1)


@implements(np.append)
def append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.block)
def block(arrays: Any) -> Array:
    parts: list[Array] = []

    def numbered(part: Array) -> Array:
        start = sum(earlier.size for earlier in parts)
        parts.append(as_array(part))
        return positions_in(parts[-1], start)

    positions = np.block(mapped(numbered, arrays))
    return fetch(concatenate(parts, None), positions)


def _splitting(function: Callable[..., Any]) -> Callable[..., list[Array]]:
    def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
        axis = normalize_axis_index(axis, ary.ndim)
        spans = function(np.arange(ary.shape[axis]), indices_or_sections)
        ends = [(int(span[0]), int(span[-1]) + 1) if len(span) else (0, 0) for span in spans]
        return [index_op(ary, pattern=along(axis, slice(*pair))) for pair in ends]

    return split


split = implements(np.split)(_splitting(np.split))
implements(np.array_split)(_splitting(np.array_split))
implements(np.hsplit)(
    lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1))
)
implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))

if hasattr(np, "unstack"):  # from NumPy 2.1
    implements(np.unstack)(lambda x, axis=0: tuple(np.moveaxis(x, axis, 0)))

# ---- Repeating and shifting --------------------------------------------------------------------


@implements(np.tile)
def tile(A: Array, reps: Any) -> Array:
    """Put a new axis before each, broadcast along it, and run the two together."""
    counts = tuple(np.atleast_1d(reps).tolist())
    ndim = max(len(counts), A.ndim)
    pairs = list(
        zip((1,) * (ndim - len(counts)) + counts, (1,) * (ndim - A.ndim) + A.shape, strict=True)
    )
    spread = reshape_op(A, shape=tuple(n for _, length in pairs for n in (1, length)))
    copies = broadcast_to(spread, [n for pair in pairs for n in pair])
    return reshape_op(copies, shape=tuple(map(math.prod, pairs)))


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return reshape_op(roll(ravel(a), shift, 0), shape=a.shape)
    for places, which in np.broadcast(shift, axis):
        which = normalize_axis_index(which, a.ndim)
        cut = int(-places % max(a.shape[which], 1))
        a = concatenate([a[along(which, slice(cut, None))], a[along(which, slice(cut))]], which)
    return a


@implements(np.pad)
def pad(array: Array, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Array:
    if mode in ("edge", "wrap", "reflect", "symmetric"):
        return fetch(array, np.pad(positions_in(array), pad_width, mode))  # type: ignore[call-overload]
    if mode != "constant":
        raise TypeError(
            "np.pad of a Value takes the modes constant, edge, wrap, reflect and symmetric, "
            f"but not {mode!r}"
        )
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    fills = np.broadcast_to(as_array(constant_values), (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must be whole numbers from 0 up, not {pad_width!r}")

    def margin(axis: int, side: int) -> Array:
        shape = (*array.shape[:axis], widths[axis, side], *array.shape[axis + 1 :])
        return broadcast_to(astype(fills[axis, side], array.dtype), shape)

    for axis in range(array.ndim):
        if widths[axis].any():
            array = concatenate([margin(axis, 0), array, margin(axis, 1)], axis)
    return array


# ---- Diagonals and triangles -------------------------------------------------------------------


@implements(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    if v.ndim != 1:
        return fetch(v, np.diag(positions_in(v), k))
    columns = pad(v, (max(k, 0), max(-k, 0)))
    return _only(np.eye(len(columns), k=k, dtype=bool), columns)


@implements(np.trace)
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal(a, offset, axis1, axis2).sum(axis=-1)


implements(np.linalg.diagonal)(lambda x, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, offset=0: trace(x, offset, -2, -1))


@implements(np.tril)
def tril(m: Array, k: int = 0) -> Array:
    return _only(_triangle(m, k), m)


@implements(np.triu)
def triu(m: Array, k: int = 0) -> Array:
    return _only(~_triangle(m, k - 1), m)


def _triangle(m: Array, k: int) -> Array:
    return np.tri(m.shape[-2:][0], m.shape[-1], k, bool)


def _only(mask: Array, x: Array) -> Array:
    return where(mask, x, x.dtype.type(0))


# ---- Choosing ----------------------------------------------------------------------------------


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, indices = as_array(arr), as_array(indices)
    if axis is None:
        arr, axis = ravel(arr), 0
    if indices.ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(
            f"np.take_along_axis needs integer indices with {arr.ndim} axes, "
            f"not {indices.dtype} of shape {indices.shape}"
        )
    key = list(np.ix_(*map(np.arange, arr.shape)))
    key[normalize_axis_index(axis, arr.ndim)] = indices
    return index(arr, tuple(key))


@implements(np.select)
def select(condlist: Sequence[Array], choicelist: Sequence[Array], default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many conditions as choices, and at least one")
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = where(condition, choice, result)
    return result


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    *,
    axis: int = 0,
) -> Any:
    length = as_array(np.subtract(stop, start))
    shares, step = np.linspace(0, 1, num, endpoint, retstep=True, dtype=length.dtype)
    shares = shares.reshape(num, *[1 for _ in length.shape])
    points = np.moveaxis((1 - shares) * start + shares * stop, 0, axis)  # exact at both ends
    return (points, length * float(step)) if retstep else points
