"""The arrays of a page. Each is stored once, and the largest are thinned until all fit."""

from __future__ import annotations

import base64
import hashlib
import math
from typing import Any

import numpy as np

from ...engine.op import Array

_BYTES_PER_NUMBER = 8 * 4 / 3  # a float64 in base64
_BYTES_PER_ARRAY = 120  # for all but its numbers


class Arrays:
    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self._known: dict[Any, int] = {}

    def add(self, data: Array) -> int:
        """The number by which the page knows this array."""
        array = np.asarray(data, order="C")
        key = array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
        if key not in self._known:
            self._known[key] = len(self._arrays)
            self._arrays.append(array)
        return self._known[key]

    def packed(self, room: int) -> list[dict[str, Any]]:
        """For JSON of at most `room` bytes, if one number of each array fits in that."""
        sizes = np.array([array.size for array in self._arrays])
        numbers = (room - _BYTES_PER_ARRAY * len(sizes)) / _BYTES_PER_NUMBER
        most = int(sizes.max(initial=1))
        while most > 1 and np.minimum(sizes, most).sum() > numbers:
            most = most * 7 // 8
        return [_packed(array, most) for array in self._arrays]


def _packed(array: Array, most: int) -> dict[str, Any]:
    """As a matrix, of which we keep every `down`-th row and every `across`-th column."""
    matrix = array.reshape(-1, array.shape[-1] if array.ndim > 1 and array.size else 1)
    kept, down, across = matrix, 1, 1
    while kept.size > most:
        if len(kept) >= kept.shape[1]:
            down = math.ceil(down * 1.1)
        else:
            across = math.ceil(across * 1.1)
        kept = matrix[::down, ::across]
    data = base64.b64encode(kept.astype("<f8").tobytes()).decode()
    return {"shape": array.shape, "down": down, "across": across, "data": data}
