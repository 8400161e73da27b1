"""NumPy's other products, each of which arranges its operands for a matmul or a multiplication."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..numpy_api import implements
from ..op import Array
from .products import matmul
from .shapes import as_array, moveaxis, ravel, stack


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    inner = [a.shape[i] for i in of_a]
    if inner != [b.shape[i] for i in of_b]:
        raise ValueError(
            f"np.tensordot cannot pair the axes {of_a} of {a.shape} with {of_b} of {b.shape}"
        )
    a, b = moveaxis(a, of_a, range(-len(inner), 0)), moveaxis(b, of_b, range(len(inner)))
    rows, columns = a.shape[: a.ndim - len(inner)], b.shape[len(inner) :]
    left = a.reshape(math.prod(rows), math.prod(inner))
    return matmul(left, b.reshape(math.prod(inner), math.prod(columns))).reshape(rows + columns)


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


implements(np.vdot)(lambda a, b: matmul(ravel(as_array(a)), ravel(as_array(b))))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, axis: int = -1) -> Array:
    rows, columns = (moveaxis(as_array(x), axis, -1) for x in (x1, x2))
    return matmul(rows[..., None, :], columns[..., None])[..., 0, 0]


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    """Each axis of a goes just before the same axis of b, and then the two run together."""
    a, b = as_array(a), as_array(b)
    ndim = max(a.ndim, b.ndim)
    of_a, of_b = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    left = a.reshape([n for length in of_a for n in (length, 1)])
    right = b.reshape([n for length in of_b for n in (1, length)])
    return (left * right).reshape([m * n for m, n in zip(of_a, of_b, strict=True)])


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(as_array(a), axisa, 0), moveaxis(as_array(b), axisb, 0)
    if not {len(a), len(b)} <= {2, 3}:
        raise ValueError(f"np.cross takes vectors of length 2 or 3, not {len(a)} and {len(b)}")
    (a0, a1, a2), (b0, b1, b2) = ([*x, 0][:3] for x in (a, b))
    third = a0 * b1 - a1 * b0
    return (
        third
        if len(a) == len(b) == 2
        else stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, third], axisc)
    )


implements(np.linalg.cross)(lambda x1, x2, axis=-1: cross(x1, x2, axis=axis))
implements(np.linalg.matmul)(matmul)
