"""The gradient of an array that is read piece by piece, as in `x[i]` for every row.

Each piece's gradient is zero outside of its index. To write those zeros out for each would take
quadratic time, so adding only collects the pieces, and they are scattered all at once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .op import Array, Op, Operand, Options
from .operations.indexing import Piece, scatter


class Pieces(Operand):
    """A running total that only the sweep holds, so `+` can change it in place."""

    __slots__ = ("dtype", "pieces", "rest", "shape")
    level = math.inf  # what it holds may be of any other kind
    __array_ufunc__ = None  # makes `array + pieces` come here

    def __init__(self, piece: Piece, like: Array) -> None:
        self.shape, self.dtype = like.shape, like.dtype
        self.pieces = [piece]
        self.rest: Array = None  # the sum of the contributions that came whole

    def __add__(self, other: Array) -> Pieces:
        if type(other) is Pieces:
            self.pieces += other.pieces
        else:
            self.rest = other if self.rest is None else self.rest + other
        return self

    __radd__ = __add__

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        total, _ = args
        return self + total

    def whole(self) -> Array:
        scattered = scatter(self.pieces, self.shape)
        return scattered if self.rest is None else self.rest + scattered
