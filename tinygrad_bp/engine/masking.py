"""Keeping the elements that an operation left out from spoiling the gradient.

In `np.where(x > 0, np.sqrt(x), 0)` a negative x gets the upstream gradient 0, which the rule of
sqrt multiplies by NaN. So behind an operation that selects, the sweep hands the rules a gradient
that knows which of its elements are live, and in which the others stay 0 whatever multiplies them.
(Testing `upstream == 0` would not do: a zero can itself have a derivative.)

Rules are linear in the gradient, so only linear operations ever see it, and this file can follow it
through any rule, a user's too. A matrix product mixes all elements, so there the mask ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .arraylike import ArrayLike
from .op import Array, Op, Operand, Options
from .operations.elementwise import add, astype_op, divide, identity, multiply, negative, subtract
from .operations.indexing import index_op, scatter_op
from .operations.products import affine, matmul
from .operations.reductions import cumsum_op, mean_op, sum_op
from .operations.selecting import keep, where_op
from .operations.shapes import broadcast_op, concatenate_op, reshape_op, transpose_op

REARRANGING = {reshape_op, transpose_op, broadcast_op, index_op, concatenate_op, identity}
_ADDING_UP = {sum_op, mean_op, cumsum_op, scatter_op}
MIXING = {matmul, affine}


class Masked(ArrayLike):
    """A gradient that is exactly 0 wherever `live` is False. `live` broadcasts against it."""

    __slots__ = ("live",)
    _rank = 3

    def __init__(self, gradient: Array, live: Array = np.True_) -> None:
        self._data = gradient
        self.live = live

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        result = op(*map(unmasked, args), **options)
        if op is keep:
            return Masked(result, args[1] if self.live is np.True_ else self.live & args[1])
        if op is multiply or (op is divide and self is args[0]):
            return Masked(result if self.live is np.True_ else keep(result, self.live), self.live)
        if op is negative or op is astype_op:
            return Masked(result, self.live)
        if op is add or op is subtract:
            return Masked(result, _live(args[0]) | _live(args[1]))
        if op is where_op:
            # A branch that is plain zeros is how a rule leaves elements out.
            lives = [_live(arg) & (isinstance(arg, Operand) or np.any(arg)) for arg in args[1:]]
            return Masked(result, where_op(args[0], *lives))
        if op in REARRANGING or op in _ADDING_UP:
            # Send a 1 along the way of each live element, and see where any arrives.
            return Masked(result, op(*map(_ones_where_live, args), **options) != 0)
        return result

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("a masked gradient is not an array")


def unmasked(gradient: Array) -> Array:
    return gradient._data if type(gradient) is Masked else gradient


def settled(gradient: Array) -> Array:
    """The gradient without its mask if every element is live, and None if none is."""
    if type(gradient) is not Masked or isinstance(gradient.live, Operand):
        return gradient
    live = np.count_nonzero(gradient.live) if gradient.live.ndim else int(gradient.live)
    if live == gradient.live.size:
        return gradient._data
    return gradient if live else None


def _live(gradient: Array) -> Array:
    return gradient.live if type(gradient) is Masked else np.True_


def _ones_where_live(arg: Array) -> Array:
    if arg.dtype.kind != "f":
        return arg  # an index
    return broadcast_op(astype_op(_live(arg), dtype=np.dtype(np.float32)), shape=arg.shape)
