"""A pandas frame as a Table."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ..engine.frames import is_of_pandas
from ..engine.op import Array
from .cells import tidy
from .table import Table


def as_table(source: Any) -> Table:
    if isinstance(source, Table):
        return source
    if not (is_of_pandas(source) and source.ndim == 2):
        raise TypeError(
            f"expected a Table or a pandas frame, not {source!r:.60}. "
            "For a file, use datasets.read_table(path)"
        )
    counts = Counter(map(str, source.columns))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"the frame has two columns named {repeated[0]!r}")
    return Table({str(name): _cells(column) for name, column in source.items()})


def _cells(column: Any) -> Array:
    """Numbers stay numbers, and durations become seconds. All else is labels."""
    column = column.infer_objects()
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    is_missing = column.isna().to_numpy()
    if column.dtype.kind in "iuf" or is_missing.all():
        return column.astype(object).where(~is_missing, np.nan).to_numpy(float)
    cells = column.astype(object).where(~is_missing, "").tolist()
    if column.dtype == object and all(type(x) in (int, float) for x in column.dropna().tolist()):
        return np.array([np.nan if x == "" else x for x in cells], float)
    labels = {cell: tidy(cell) for cell in set(map(str, cells))}
    return np.array([labels[str(cell)] for cell in cells], object)
