"""Frames and series of pandas, which we never import, as arrays."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_of_pandas(data: Any) -> bool:
    return hasattr(type(data), "isna") and hasattr(type(data), "to_numpy")


def as_ndarray(data: Any) -> Any:
    """np.asarray, which for boolean or nullable columns among others would give Python objects."""
    array = np.asarray(data)
    if array.dtype != object or not is_of_pandas(data):
        return array
    if array.ndim == 1:
        return _numbers(data)
    return np.column_stack([_numbers(column) for _, column in data.items()])


def _numbers(column: Any) -> Any:
    """A missing cell becomes NaN, and so makes floats of its column."""
    is_missing = np.asarray(column.isna())
    present = np.asarray(column[~is_missing])
    if present.dtype == object:
        present = np.array(present.tolist())
    if present.dtype.kind not in "fiub" or present.ndim != 1:
        name = getattr(column, "name", None)
        what = "series" if name is None else f"column {name!r}"
        raise TypeError(
            f"expected real numbers, but the {what} holds "
            f"{column.dtype}. Encode it first, as with pd.get_dummies or .factorize()"
        )
    if not is_missing.any():
        return present
    numbers = np.full(len(column), np.nan, present.dtype if present.dtype.kind == "f" else float)
    numbers[~is_missing] = present
    return numbers
