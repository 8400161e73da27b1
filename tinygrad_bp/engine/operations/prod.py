"""prod. The slope at an element is the product of the others, which out / x gets wrong at 0."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..numpy_api import implements
from ..op import Array, Op, Shape
from .reductions import axes_of, count_along, lined_up
from .selecting import keep
from .shapes import concatenate, moveaxis, stack


def _absorbing(a: Array, b: Array) -> Array:
    """a · b, where 0 · inf = 0: a partial product may overflow when the whole does not."""
    absorbed = ((a == 0) & np.isinf(b)) | ((b == 0) & np.isinf(a))
    with np.errstate(over="ignore", invalid="ignore"):
        return keep(a * b, ~absorbed)


partial_product = Op(
    "partial_product", _absorbing, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a
)


def _others(x: Array) -> Array:
    """For each row, the product of all other rows: that of its neighbour and of the other pairs."""
    ones = np.ones((1, *x.shape[1:]), x.dtype)
    if len(x) == 1:
        return ones
    padded = concatenate([x, ones]) if len(x) % 2 else x
    even, odd = padded[::2], padded[1::2]
    rest = _others(partial_product(even, odd))
    pairs = stack([partial_product(rest, odd), partial_product(rest, even)], axis=1)
    return pairs.reshape(padded.shape)[: len(x)]


def others_along(x: Array, axis: int) -> Array:
    """For each element, the product of the others along an axis."""
    return moveaxis(_others(moveaxis(x, axis, 0)), 0, axis) if x.size else x


def _rule(g: Array, out: Array, x: Array, axis: Shape, keepdims: bool) -> Array:
    if x.size == 0:
        return np.zeros(x.shape, x.dtype)
    order = [*axis, *[i for i in range(x.ndim) if i not in axis]]
    moved = x.transpose(order)
    others = _others(moved.reshape(count_along(x, axis), -1)).reshape(moved.shape)
    return lined_up(g, x, axis) * others.transpose(np.argsort(order).tolist())


prod_op = Op("prod", np.multiply.reduce, _rule, kind="reduction")


@implements(np.prod)
def prod(a: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    return prod_op(a, axis=axes_of(a, axis), keepdims=keepdims)
