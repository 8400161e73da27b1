"""The data of a job, checked, and how it is dealt into batches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..engine.lending import data_of
from ..engine.op import Array
from ..engine.storage import as_numbers, natural_dtype

_ROWS_PER_PLAN = 1 << 16  # epochs are shuffled ahead of time, about this many rows at once


class Plan(NamedTuple):
    """Room for some epochs. Their steps are numbered from 0, running on from one to the next."""

    orders: Array  # for each epoch, the rows in the order of training
    losses: Array  # for each step that has been taken
    metrics: Array
    loss_counts: Array  # what each is a mean over: the batch's rows, or the labels that count
    metric_counts: Array


class Rows:
    """`arrays` holds the model's `inputs`, and then whatever else the loss takes."""

    def __init__(
        self, x: Any, y: Any, batch_size: int, epochs: int, drop_last: bool = False, whose: str = ""
    ) -> None:
        inputs = named_parts(x, f"{whose}x")
        parts = inputs | named_parts(y, f"{whose}y")
        named = {name: _plain(part, name) for name, part in parts.items()}
        self.columns = [list(getattr(part, "columns", ())) for part in parts.values()]  # of frames
        self.arrays, self.inputs = list(named.values()), len(inputs)
        first, self.count = next(iter(named)), len(self.arrays[0])
        for name, array in named.items():
            if len(array) != self.count:
                raise ValueError(f"{first} has {self.count} rows, but {name} has {len(array)}")

        self.batch_size = min(whole_number(batch_size, "batch_size", 1), self.count)
        used = self.count - self.count % self.batch_size if drop_last else self.count
        self.steps_per_epoch = math.ceil(used / self.batch_size)
        self.batch_sizes = [n for n in (self.batch_size, used % self.batch_size) if n]
        self._shares = np.full(self.steps_per_epoch, self.batch_size / used)
        self._shares[-1] = self.batch_sizes[-1] / used

        planned = max(min(_ROWS_PER_PLAN // self.count, epochs, 4096), 1)
        steps = planned * self.steps_per_epoch
        self.plan = Plan(np.empty((planned, self.count), np.int64), *np.empty((4, steps)))
        self.goes_by_counts = False  # whether some mean is not over rows

    def batch(self, step: int) -> list[Array]:
        epoch, number = divmod(step, self.steps_per_epoch)
        rows = self.plan.orders[epoch, number * self.batch_size : (number + 1) * self.batch_size]
        return [array.take(rows, axis=0) for array in self.arrays]

    def means(self, by_step: Array, counts: Array, steps: slice = slice(None)) -> list[float]:
        """For the steps of some whole epochs, each epoch's mean, as if it were one batch."""
        shares = self._shares
        if self.goes_by_counts:
            counts = counts[steps].reshape(-1, self.steps_per_epoch)
            totals = counts.sum(axis=1, keepdims=True)
            shares = counts / np.where(totals == 0, 1, totals)
        return np.vecdot(by_step[steps].reshape(-1, self.steps_per_epoch), shares).tolist()  # type: ignore[no-any-return]


def all_finite(arrays: Iterable[Array]) -> bool:
    for array in arrays:
        # The sum of squares is the quickest test, but it can overflow when the elements have not.
        if not math.isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
            return False
    return True


def whole_number(number: Any, name: str, lowest: int) -> int:
    if not isinstance(number, int | np.integer) or number < lowest:
        raise ValueError(f"{name} must be a whole number from {lowest} up, not {number!r}")
    return int(number)


def named_parts(data: Any, name: str) -> dict[str, Any]:
    """A tuple with an array in it is several arrays. One of plain numbers or lists is one array."""
    if isinstance(data, tuple) and any(getattr(part, "shape", ()) for part in data):
        return {f"{name}[{i}]": part for i, part in enumerate(data)}
    return {} if data is None and name.endswith("y") else {name: data}


def _plain(data: Any, name: str) -> Array:
    """The data as an aligned array in C order, which is what native code counts on."""
    try:
        array = as_numbers(data_of(data))
    except (TypeError, ValueError) as error:
        error.add_note(f"in {name}, given to fit. Several arrays go in a tuple")
        raise
    if array.ndim == 0 or len(array) == 0:
        raise ValueError(f"{name} has no rows: its shape is {array.shape}")
    dtype = natural_dtype(array) if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
    array = np.require(array, np.dtype(dtype.str), ["C", "A"])
    if array.dtype.kind == "f" and not all_finite([array]):
        at = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        has_names = hasattr(data, "columns") and array.ndim == 2
        column = f" of the column {data.columns[at[1]]!r}" if has_names else ""
        raise ValueError(
            f"{name} holds {array[at]} in row {at[0]} (counting from 0){column}; "
            "fill in or drop NaN and infinity before training"
        )
    return array
