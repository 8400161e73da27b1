"""Operations that move elements about. The gradient takes the same way back.

Four are primitive; the rest are built from them and from indexing. To learn what shape NumPy would
give, and to let it refuse bad arguments, they try the call on a `blank` that takes no memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..frames import as_ndarray
from ..numpy_api import implements
from ..op import Array, Op, Operand, Shape
from .elementwise import astype
from .indexing import SHAPED, along, index
from .variants import VariadicOp

_NOTHING = np.dtype([])  # an element of zero bytes


def as_array(x: Any) -> Array:
    """Numbers and lists become arrays; what has a shape already is left alone."""
    if isinstance(x, SHAPED):
        return x
    return stack(x) if isinstance(x, list | tuple) and holds(x, Operand) else as_ndarray(x)


def holds(nested: Any, kind: type) -> bool:
    """Whether there is something of that kind in some lists or tuples."""
    if isinstance(nested, list | tuple):
        return any(holds(part, kind) for part in nested)
    return isinstance(nested, kind)


def as_inexact(x: Any) -> Array:
    """Likewise, and integers become floats."""
    x = as_array(x)
    return x if x.dtype.kind == "f" else astype(x, np.float64)


def blank(x: Array) -> Array:
    return np.empty(x.shape, _NOTHING)


reshape_op = Op(
    "reshape",
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    kind="view",
    linear=True,
)
transpose_op = Op(
    "transpose",
    lambda x, axes: x.transpose(axes),
    lambda g, out, x, axes: g.transpose([axes.index(axis) for axis in range(len(axes))]),
    kind="view",
    linear=True,
)


def _broadcast(x: Array, shape: Shape) -> Array:
    if isinstance(x, np.generic):  # the gradient of a sum, so worth sparing broadcast_to's checks
        return np.ndarray(shape, x.dtype, x.tobytes(), strides=(0,) * len(shape))
    return np.broadcast_to(x, shape)


# The sweep adds up the copies, so this rule has nothing left to do.
broadcast_op = Op("broadcast_to", _broadcast, lambda g, out, x, shape: g, kind="view", linear=True)
concatenate_op = VariadicOp(
    "concatenate",
    lambda *parts, axis, starts: np.concatenate(parts, axis),
    lambda g, parts, i, axis, starts: g[along(axis, slice(starts[i], starts[i + 1]))],
    kind="join",
    linear=True,
)


@implements(np.reshape)
def reshape(a: Array, shape: Any, order: str = "C") -> Array:
    shape = blank(a).reshape(shape).shape
    if order == "F":  # the first axis changes fastest
        return transpose(reshape_op(transpose(a), shape=shape[::-1]))
    if order != "C":
        raise TypeError(
            f"order is 'C' or 'F', not {order!r}. For PyTorch's flatten(1), write "
            "v.reshape(len(v), -1)"
        )
    return reshape_op(a, shape=shape)


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape_op(a, shape=(a.size,)) if order == "C" else reshape(a, -1, order)


@implements(np.squeeze)
def squeeze(a: Array, axis: Any = None) -> Array:
    return reshape_op(a, shape=blank(a).squeeze(axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Array, axis: Any) -> Array:
    return reshape_op(a, shape=np.expand_dims(blank(a), axis).shape)


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    return broadcast_op(array, shape=tuple(map(int, shape if np.iterable(shape) else [shape])))


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    if axes is None:
        return transpose_op(a, axes=tuple(reversed(range(a.ndim))))
    if a.ndim > 2 and isinstance(axes, tuple) and len(axes) == 2:
        raise ValueError(
            f"transpose takes the new order of all {a.ndim} axes, as in NumPy. To exchange two, "
            f"as PyTorch's does, write swapaxes{tuple(axes)}"
        )
    return transpose_op(a, axes=normalize_axis_tuple(axes, a.ndim))


@implements(np.swapaxes)
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[i], axes[j] = j, i
    return transpose_op(a, axes=tuple(axes))


@implements(np.moveaxis)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    numbered = np.empty(range(a.ndim), _NOTHING)  # each axis has its own number as its length
    return transpose_op(a, axes=np.moveaxis(numbered, source, destination).shape)


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return index(m, tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim)))


@implements(np.take)
def take(a: Array, indices: Array, axis: int | None = None) -> Array:
    a, indices = as_array(a), as_array(indices)
    if indices.dtype == bool:  # here they are the numbers 0 and 1, not a mask
        indices = indices.astype(np.intp)
    if axis is None:
        a, axis = ravel(a), 0
    return index(a, along(normalize_axis_index(axis, a.ndim), indices))


@implements(np.concatenate)
def concatenate(arrays: Iterable[Array], axis: int | None = 0) -> Array:
    parts = [as_array(part) for part in arrays]
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    if any(part.ndim != parts[0].ndim or not part.ndim for part in parts):
        raise ValueError(
            f"cannot concatenate shapes {sorted({part.shape for part in parts})}: they need the "
            "same number of axes, and at least one. np.stack joins scalars"
        )
    axis = normalize_axis_index(axis, parts[0].ndim)
    starts = tuple(accumulate((part.shape[axis] for part in parts), initial=0))
    return concatenate_op(*parts, axis=axis, starts=starts)


@implements(np.stack)
def stack(arrays: Iterable[Array], axis: int = 0) -> Array:
    parts = [as_array(part) for part in arrays]
    if len(shapes := {part.shape for part in parts}) != 1:
        raise ValueError(f"np.stack needs arrays of one shape, but got {sorted(shapes)}")
    shape = np.expand_dims(blank(parts[0]), axis).shape
    axis = normalize_axis_index(axis, len(shape))
    if axis == len(shape) - 1:
        return concatenate([reshape_op(part, shape=shape) for part in parts], axis)
    # Join along the axis after the new one and split that in two, which spares a node for each.
    return reshape_op(
        concatenate(parts, axis), shape=(*shape[:axis], len(parts), *shape[axis + 1 :])
    )
