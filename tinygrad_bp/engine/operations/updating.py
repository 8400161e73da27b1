"""`v.at[index].set(x)` and `.add(x)`: a new array that differs from v at some places."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..op import Array
from .arranging import positions_in
from .elementwise import astype
from .indexing import SHAPED, Piece, index, index_op, scatter, split_key
from .ordering import argsort
from .selecting import keep, where
from .shapes import as_array, broadcast_to, concatenate, ravel


class At:
    """`v.at[index].set(x)` is v with x at that index, and `.add(x)` is v with x added there.

    v itself stays as it is. If an index is repeated, `add` counts each use, and `set` the last.

    >>> from tinygrad_bp import Value
    >>> Value([0.0, 0.0]).at[[1, 1]].add([2.0, 3.0]).data
    array([0., 5.])
    """

    def __init__(self, array: Array, key: Any = ...) -> None:
        self._array, self._key = array, key

    def __getitem__(self, key: Any) -> At:
        return At(self._array, key)

    def __setitem__(self, key: Any, values: Any) -> None:
        raise TypeError("write v = v.at[index].set(x), or .add(x): a Value does not change")

    def add(self, values: Array) -> Array:
        if self._is_mask_for(values):
            return where(self._mask(), self._array + self._cast(values), self._array)
        return self._array + scatter([self._piece(values)], self._array.shape)

    def set(self, values: Array) -> Array:
        if self._is_mask_for(values):
            return where(self._mask(), self._cast(values), self._array)
        piece, shape = self._piece(values), self._array.shape
        if piece.arrays and piece.values.size:
            places = index_op(positions_in(self._array), *piece.arrays, pattern=piece.pattern)
            piece = piece._replace(values=keep(piece.values, _is_last(places)))
        is_set = (
            scatter([piece._replace(values=np.ones(piece.values.shape, np.float32))], shape) > 0
        )
        return where(is_set, scatter([piece], shape), self._array)

    def _is_mask_for(self, values: Array) -> bool:
        """With one number for all of a mask, no shape depends on the mask, and so it compiles."""
        key = self._key
        is_mask = isinstance(key, SHAPED) and key.dtype == bool  # type: ignore[union-attr]
        return is_mask and not np.ndim(values) and key.shape == self._array.shape[: key.ndim]

    def _mask(self) -> Array:
        return self._key[(..., *[None for _ in range(self._array.ndim - self._key.ndim)])]

    def _cast(self, values: Array) -> Array:
        return astype(as_array(values), self._array.dtype)

    def _piece(self, values: Array) -> Piece:
        pattern, arrays = split_key(self._key, self._array.shape)
        nothing = np.broadcast_to(False, self._array.shape)
        shape, values = index_op(nothing, *arrays, pattern=pattern).shape, self._cast(values)
        while values.ndim > len(shape) and values.shape[0] == 1:
            values = values[0]
        return Piece(broadcast_to(values, shape), pattern, arrays)


def _is_last(places: Array) -> Array:
    """For each place, whether no later one is the same."""
    order = argsort(ravel(places))
    in_order = index(ravel(places), order)
    ends_a_run = concatenate([in_order[:-1] != in_order[1:], [True]])
    return index(ends_a_run, argsort(order)).reshape(places.shape)
