"""Taking in users' numbers, and keeping them safe from later writes."""

from __future__ import annotations

from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy import float64, ndarray

from .frames import as_ndarray
from .op import Array, Operand
from .operations.shapes import as_array, holds
from .standins import StandIn
from .tracing import TRACES

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_ZERO = float64(0)
LARGE = 4096  # elements, from which it pays to avoid a copy


def as_numbers(data: Any) -> Array:
    """`data` as an array of real numbers, or an error that says what it holds instead."""
    if (type(data) is ndarray and data.dtype.kind in "fiub") or isinstance(data, Operand):
        return data
    if isinstance(data, ndarray) and hasattr(data, "mask"):
        raise TypeError("a masked array would lose its mask; pass array.filled(value)")
    if TRACES and isinstance(data, list | tuple) and holds(data, StandIn):
        return as_array(data)
    try:
        array = as_ndarray(data)
    except ValueError as error:
        raise ValueError(f"expected rows of equal length, but these are ragged: {error}") from None
    if array.dtype.kind not in "fiub":
        found = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind)
        raise TypeError(f"expected real numbers, but got {found or f'{data!r:.60}'}")
    return array


def float_dtype(dtype: Any) -> np.dtype[Any]:
    """The dtype that a user asked for, which must be one of the two that Values hold."""
    if np.dtype(dtype) not in FLOATS:
        raise TypeError(f"a Value holds float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)  # type: ignore[no-any-return]


def natural_dtype(array: Array) -> np.dtype[Any]:
    """float32 for floats of up to that size, and float64 for everything else."""
    small = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    return np.dtype(np.float32 if small else np.float64)


def as_floats(data: Any, dtype: Any = None) -> Array:
    """A private floating-point copy of `data`. A scalar is held as a NumPy scalar."""
    if dtype is None and type(data) in (float, int):
        return np.float64(data)
    array = as_numbers(data)
    array = array.astype(natural_dtype(array) if dtype is None else float_dtype(dtype))
    return array[()] if type(array) is ndarray and not array.ndim else array


def zeros_like(data: Array) -> Array:
    """Plain zeros, also for a stand-in. A scalar is a NumPy scalar."""
    if type(data) is float64:
        return _ZERO
    return np.zeros(data.shape, data.dtype) if data.shape else data.dtype.type(0)


_large_copies: WeakValueDictionary[int, Array] = WeakValueDictionary()


def snapshot(data: Any) -> Any:
    """A copy that later writes to `data` cannot reach.

    A large array that is used again unchanged, as in each step of a recurrent net, shares one copy.
    """
    if type(data) is not ndarray:
        if type(data) is list:
            return [snapshot(entry) for entry in data]
        return data.snapshot() if isinstance(data, StandIn) else data
    if data.size < LARGE:
        return data.copy()
    copy = _large_copies.get(id(data))
    if copy is None or not _unchanged(data, copy):
        copy = _large_copies[id(data)] = data.copy(order="K")
    return copy


def _unchanged(array: Array, copy: Array) -> bool:
    if array.shape != copy.shape or array.dtype != copy.dtype or array.itemsize > 8:
        return False
    new, old = array.view(f"i{array.itemsize}"), copy.view(f"i{array.itemsize}")  # bit for bit
    return bool((new.flat[:64] == old.flat[:64]).all() and (new == old).all())
