"""Rows as named columns of equal length, without the title and the totals around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .cells import key_of, tidy
from .footer import footer_length
from .header import Top
from .rows import Row


class Grid(NamedTuple):
    """A table whose cells are still text."""

    names: list[str]
    columns: list[Sequence[str]]
    lines: list[int]
    has_header: bool
    notes: list[str]


def find_column(names: list[str], name: str | int) -> int:
    """The position of a column, given its name in any case or its number counting from 1."""
    wanted = tidy(str(name))
    if wanted in names:
        return names.index(wanted)
    if key_of(wanted) in (keys := list(map(key_of, names))):
        return keys.index(key_of(wanted))
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise ValueError(f"there is no column {wanted!r}; the columns are {listed(names)}")


def listed(names: Collection[str], most: int = 12) -> str:
    text = ", ".join([f"{name!r:.60}" for name in names][:most])
    return f"{text}, ..." if len(names) > most else text


def lay_out(
    rows: list[Row], separator: str, header: bool | None, expected: Collection[str] = ()
) -> Grid:
    """Set the data apart from what stands around it. A model `expected` these names, if any."""
    top = Top(rows, separator)
    at = None if header is False else top.header(header, expected)
    start = top.first_data_row() if at is None else at + 1
    names = [] if at is None else top.names(at)
    notes = [
        f"skipped line {row.line}, above the table" for row in rows[: start if at is None else at]
    ]
    data = rows[start:]
    if at is not None and len(names) > 1 and any(map(str.isalpha, "".join(names))):
        again = {row.line for row in data if row.cells == rows[at].cells}  # files were joined
        data = [row for row in data if row.line not in again]
        notes += [f"skipped line {line}, which repeats the header" for line in sorted(again)[:5]]
    if not data:
        raise ValueError("there are no rows below the header")
    for _ in range(footer_length(data, by_sums=not expected)):
        notes.append(f"skipped line {data.pop().line}, which is about the rows above it")

    named = Row(0, names).reach()
    if names:
        width = min(len(names), max(top.width, named))
    else:  # the last columns may be empty all through the sample
        width = min(top.length, max(row.reach() for row in data))
    _check_lengths(data, width, named or top.width)
    columns = list(zip(*[row.cells for row in data], strict=False))
    names = names or [""] * len(columns)
    kept = [i for i in range(width) if names[i] or any(map(str.strip, columns[i]))]
    if at is None:  # then a column is known by its place, so an empty one counts too
        kept = list(range(len(columns)) if expected else range(kept[0], width))
    names = [names[i] or f"column {number}" for number, i in enumerate(kept, 1)]
    if at is not None and (repeated := [n for n, count in Counter(names).items() if count > 1]):
        raise ValueError(f"line {rows[at].line}: two columns are named {repeated[0]!r}")
    return Grid(
        names, [columns[i] for i in kept], [row.line for row in data], at is not None, notes
    )


def _check_lengths(data: list[Row], width: int, certain: int) -> None:
    """Every row has `width` cells. Past the `certain` ones, a mostly empty column is a slip."""
    beyond = [row for row in data if len(row.cells) > certain and row.reach() > certain]
    expected = certain if len(beyond) < len(data) / 2 else width
    for row in data:
        found = len(row.cells) if len(row.cells) <= expected else max(row.reach(), expected)
        if found != expected:
            cause = (
                "is a cell missing?"
                if found < expected
                else "does a cell hold the separator, without quotes?"
            )
            raise ValueError(
                f"line {row.line}, column {min(found, expected) + 1}: the row has {found} cells, "
                f"and the table {expected}; {cause}"
            )
