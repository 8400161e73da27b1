"""Which columns of a table to learn from, and how each becomes numbers for a network."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..datasets.cells import key_of
from ..datasets.frames import as_table
from ..datasets.layout import listed
from ..engine.op import Array
from ..engine.operations import reductions

MOST_CATEGORIES = 100  # of a column that get an input of their own
MOST_CLASSES = 1000
MOST_INPUT_CELLS = 500_000_000  # rows times inputs

_IDENTIFIER = (
    r"(?i:(.*[\W_])?(id|uuid|key)|id[\W_].*"  # order_id, ID number
    r"|(user|customer|client|patient|student|subject|sample|case|record|order|item|product)"
    r"[\W_]?(id|n[or]\.?|num|number)"
    r"|index|row.?(no|number|names?)?|n[or]\.?|#|unnamed.*)"
    r"|.*[a-z]I[dD]"  # PassengerId
)
_DATE = (
    r"(\d{1,4}[-/. ](\d\d?|[^\W\d]{3,9}\.?)[-/. ]\d{2,4}"  # 2024-01-31, 31 Jan 2024
    r"|[^\W\d]{3,9} \d\d?,? \d{4})"  # January 31, 2024
    r"([T ,]+\d\d?:.*)?"  # and a time
)


def is_text(column: Array) -> bool:
    return bool(column.dtype == object)


def is_missing(column: Array) -> Array:
    return column == "" if is_text(column) else np.isnan(column)


class Numbers(NamedTuple):
    """A column of numbers: standardised, with the mean for a missing cell."""

    name: str
    mean: float
    deviation: float
    unit: str = ""

    @property
    def width(self) -> int:
        return 1

    def encode(self, column: Array, out: Array) -> None:
        with np.errstate(over="ignore"):  # halves, so that the difference cannot overflow
            out[:, 0] = np.where(
                np.isnan(column), 0, (column / 2 - self.mean / 2) / self.deviation * 2
            )

    def describe(self, missing: int) -> str:
        filled = f"; {missing} missing, filled with the mean" if missing else ""
        return (
            f"numbers, standardised (mean {self.mean:.4g}, deviation {self.deviation:.4g}){filled}"
        )


class Categories(NamedTuple):
    """A column of text: one-hot, with the commonest label for a missing cell."""

    name: str
    labels: list[str]  # commonest first; past MOST_CATEGORIES, a label is known but has no input
    keep_case: bool

    @property
    def width(self) -> int:
        return min(len(self.labels), MOST_CATEGORIES)

    def positions(self, column: Array) -> Array:
        """Each cell's place among the labels, or -1."""
        known = {"": 0} | {key_of(label, self.keep_case): i for i, label in enumerate(self.labels)}
        known = {f"{key}.0": i for key, i in known.items() if key.isdecimal()} | known  # 2.0 is 2
        found = {cell: known.get(key_of(cell, self.keep_case), -1) for cell in set(column)}
        return np.array([found[cell] for cell in column], int)

    def encode(self, column: Array, out: Array) -> None:
        out[:] = self.positions(column)[:, None] == np.arange(self.width)

    def describe(self, missing: int) -> str:
        some = f"the {self.width} commonest of " if self.width < len(self.labels) else ""
        filling = "a label of their own" if "" in self.labels else f"filled with {self.labels[0]!r}"
        filled = f"; {missing} missing, {filling}" if missing else ""
        return f"text, one-hot ({some}{len(self.labels)}: {listed(self.labels, 4)}){filled}"


Encoder = Numbers | Categories


def fit_numbers(name: str, column: Array) -> Numbers:
    present = column[~np.isnan(column)]
    if not len(present):
        return Numbers(name, 0.0, 1.0)
    return Numbers(name, float(reductions.mean(present)), float(reductions.std(present)) or 1.0)


def fit_encoder(name: str, column: Array, unit: str) -> Encoder:
    if not is_text(column):
        return fit_numbers(name, column)._replace(unit=unit)
    labels = [label for label, _ in Counter[str](column).most_common()]
    # Where most cells are empty, or the rest say only "yes", being empty is a label of its own.
    if labels[0] != "" and len(labels) > 2:
        labels = [label for label in labels if label]
    return Categories(name, labels, keep_case=len(set(map(key_of, labels))) < len(labels))


def encode(encoders: Sequence[Encoder], columns: Sequence[Array]) -> Array:
    rows, width = len(columns[0]), sum(encoder.width for encoder in encoders)
    if rows * width > MOST_INPUT_CELLS:
        raise ValueError(
            f"{rows:,} rows of {width:,} inputs are past the limit of {MOST_INPUT_CELLS:,} "
            "numbers; leave out some rows or columns of text"
        )
    x, start = np.empty((rows, width)), 0
    for encoder, column in zip(encoders, columns, strict=True):
        encoder.encode(column, x[:, start : start + encoder.width])
        start += encoder.width
    return x


def reason_to_leave_out(name: str, column: Array) -> str | None:
    """Why a network could only learn this column by heart, or nothing from it at all."""
    present = column[~is_missing(column)]
    distinct = len(set(present.tolist()))
    is_tick_box = is_text(column) and 0 < len(present) < len(column)
    if distinct <= 1 and not is_tick_box:
        return "it has one value throughout" if distinct else "it is empty"
    if is_text(column):
        if all(re.fullmatch(_DATE, cell) for cell in present[:50]):
            return "it holds dates"
        return "it is an identifier" if distinct >= max(0.8 * len(present), 8) else None
    if (present != present.round()).any():
        return None
    in_order = (np.diff(present) > 0).all() or (np.diff(present) < 0).all()
    span = present.max() - present.min() + 1
    named_so = re.fullmatch(_IDENTIFIER, name)
    are_years = present.min() > 1800 and present.max() < 2200
    counts = distinct == len(present) and span <= distinct * (1.5 if in_order else 1)
    if counts and (
        named_so or (distinct >= (4 if name.startswith("column ") else 10) and not are_years)
    ):
        return "it holds row numbers"
    return "it is an identifier" if named_so and distinct >= 0.8 * len(present) else None


def choose_inputs(
    columns: dict[str, Array], target: str, keep: Collection[str] = ()
) -> tuple[list[str], dict[str, str]]:
    """The columns to learn from, and for each of the others, why not."""
    others = [name for name in columns if name != target]
    reasons = {
        name: reason_to_leave_out(name, columns[name]) for name in others if name not in keep
    }
    if len(others) == 1 and reasons.get(others[0]) == "it holds row numbers":
        return others, {}  # y against x = 1, 2, 3
    left_out = {name: reason for name, reason in reasons.items() if reason}
    if len(left_out) == len(others):
        why = "".join(f"; {name!r}: {reason}" for name, reason in list(left_out.items())[:5])
        raise ValueError(f"there is no column to learn {target!r} from{why}")
    return [name for name in others if name not in left_out], left_out


def looks_like_classes(column: Array) -> bool:
    """Text, or a few distinct whole numbers that each come up again."""
    if is_text(column):
        return True
    values, counts = np.unique(column, return_counts=True)
    few = len(values) <= min(10, max(len(column) / 2, 2))
    # More classes than that are numbered from 0 or 1. Marks and counts thin out at their ends.
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1 < 20
    common = counts.min() >= 10 and counts.mean() >= 20
    return bool((few or (numbered and common)) and (values == values.round()).all())


def as_classes(name: str, column: Array) -> tuple[Array, list[str]]:
    """Each row's class, counting from 0, and the names of the classes."""
    values = sorted(set(column.tolist()))
    names = [
        str(value) if is_text(column) else repr(float(value) + 0).removesuffix(".0")
        for value in values
    ]
    if len(names) < 2:
        raise ValueError(
            f"the target {name!r} has only one class, {names[0]!r}; it needs at least two"
        )
    if len(names) > MOST_CLASSES or len(names) == len(column) > 2:
        raise ValueError(
            f"the target {name!r} has {len(names):,} different values in {len(column):,} rows, "
            f"too many for classes (the limit is {MOST_CLASSES:,}); is it the right column?"
        )
    number = {value: i for i, value in enumerate(values)}
    return np.array([number[value] for value in column.tolist()]), names


def as_arrays(table: Any) -> tuple[Array, Array, list[str], list[str]]:
    """For a complete table of numbers with the class last: x as it is, y, and their names.

    Row numbers and identifiers are left out.

    >>> from tinygrad_bp.datasets import Table
    >>> x, y, columns, classes = as_arrays(Table({"a": [0.5, 2], "b": [7, 3]}))
    >>> x.tolist(), y.tolist(), columns, classes
    ([[0.5], [2.0]], [1, 0], ['a'], ['3', '7'])
    """
    table = as_table(table)
    target = table.names[-1]
    inputs, _ = choose_inputs(table.columns, target)
    for name in (*inputs, target):
        column = table.columns[name]
        if name != target and is_text(column):
            raise ValueError(f"the column {name!r} holds text, and these inputs must be numbers")
        if (missing := is_missing(column)).any():
            raise ValueError(f"line {table.lines[missing.argmax()]} has no value for {name!r}")
    if not looks_like_classes(table.columns[target]):
        raise ValueError(
            f"the last column, {target!r}, must hold classes: text or a few whole numbers"
        )
    y, classes = as_classes(target, table.columns[target])
    return np.column_stack([table.columns[name] for name in inputs]), y, inputs, classes
