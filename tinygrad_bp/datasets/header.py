"""Where the header of a table is, if it has one, and where its data begins.

The lower rows of a sample show how wide the table is and which columns hold numbers. A header is a
row that has words where the others have numbers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from .cells import MISSING, as_number, key_of, tidy
from .rows import Row

_SAMPLE = 60  # rows
_SAY_WHICH = "say which with header=True or False (--header, --no-header)"


def _is_number(cell: str) -> bool:
    return as_number(cell) is not None


def _is_counting(cells: Sequence[str]) -> bool:
    return all(cell.isdecimal() and int(cell) == int(cells[0]) + i for i, cell in enumerate(cells))


class Top:
    """The first rows of a file."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = [Row(line, list(map(tidy, cells))) for line, cells in rows[:_SAMPLE]]
        lower = self.rows[len(self.rows) // 2 :]
        self.length = sorted(len(row.cells) for row in lower)[len(lower) // 2]
        self.width = max(row.reach() for row in lower if row.reach() <= self.length)
        self.body = [row.cells for row in lower if self._fits(row)]
        columns = [
            [cells[i] for cells in self.body if cells[i] not in MISSING] for i in range(self.width)
        ]
        self.used = [i for i, column in enumerate(columns) if column]
        self.numeric = [
            i for i in self.used if 2 * sum(map(_is_number, columns[i][:9])) > len(columns[i][:9])
        ]

    def _fits(self, row: Row) -> bool:
        return len(row.cells) >= self.width and row.reach() <= self.length

    def names(self, position: int) -> list[str]:
        """A row as the names of the columns. R leaves out the one above its row numbers."""
        row = self.rows[position]
        below = [other.cells[0] for other in self.rows[position + 1 :]]
        is_from_r = 1 < len(row.cells) == self.length - 1 == self.width - 1 and _is_counting(below)
        return [""] * is_from_r + row.cells

    def _words(self, cells: list[str]) -> list[int]:
        return [i for i in self.numeric if cells[i] not in MISSING and not _is_number(cells[i])]

    def _numbers(self, cells: list[str]) -> list[int]:
        return [i for i in self.numeric if _is_number(cells[i])]

    def _below(self, position: int, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows[position + 1 :] if self._fits(row)]

    def _recurs(self, position: int) -> bool:
        """Whether the row has a label that comes up again in its column, as data would."""
        cells = self.names(position)
        labels = set(self.used) - set(self.numeric)
        return any(cells[i] and cells[i] in self._below(position, i) for i in labels)

    def header(self, wanted: bool | None, expected: Collection[str]) -> int | None:
        """The position of the header. A row with most of the `expected` names is one."""
        keys = set(map(key_of, expected))
        matches = (
            [len(keys.intersection(map(key_of, row.cells))) for row in self.rows] if keys else [0]
        )
        if 2 * max(matches) > len(keys):
            return matches.index(max(matches))

        # A header has a cell above every column, except that pandas leaves the first empty.
        named = [i for i in self.used if i or self.width == 1]
        full = [
            position
            for position, row in enumerate(self.rows)
            if self._fits(Row(row.line, cells := self.names(position)))
            and all(cells[i] for i in named)
        ]
        # Such a row is a title if it is set apart from another that has only words.
        for position, following in pairwise(full):
            cells = self.names(following)
            set_apart = self.rows[following].line > self.rows[position].line + 1
            if not (set_apart and self._words(cells) and not self._numbers(cells)) or self._recurs(
                following
            ):
                break
            if not self._words(self.names(position)):
                break
            full = full[1:]
        return full[0] if full and (wanted or self._reads_as_names(full[0])) else None

    def _reads_as_names(self, position: int) -> bool:
        cells, line = self.names(position), self.rows[position].line
        words, numbers = self._words(cells), self._numbers(cells)
        if not numbers and len(words) > 1:
            return True
        if self._recurs(position) or (self.numeric and not words and not numbers):
            return False
        if not numbers:
            return True
        counted = [cells[i] for i in numbers]  # pandas numbers columns that have no names
        are_whole = all(row[i].isdecimal() for row in self.body for i in numbers)
        if counted[:2] == ["0", "1"] and _is_counting(counted) and (words or not are_whole):
            return True
        if words:
            raise ValueError(
                f"line {line}, column {words[0] + 1}: {cells[words[0]]!r} is not a number, but "
                f"others in its row are. Mend it or, if this row is the header, {_SAY_WHICH}"
            )
        for i in set(self.used) - set(self.numeric):
            labels = Counter(map(key_of, self._below(position, i)))
            is_new = cells[i] not in MISSING and key_of(cells[i]) not in labels
            if is_new and labels.total() >= 20 and min(labels.values()) >= 3:
                raise ValueError(
                    f"line {line}, column {i + 1}: {cells[i]!r} could be the name of the "
                    f"column, or a label that occurs once; {_SAY_WHICH}"
                )
        return False

    def first_data_row(self, separator: str) -> int:
        """Without a header, only a line that can be neither data nor a header is passed over."""
        for position, (row, following) in enumerate(pairwise(self.rows)):
            first = row.cells[0]
            is_remark = not self._fits(row) and (
                first.startswith("#") or following.line > row.line + 1
            )
            is_alone = row.reach() == 1 < self.width and (len(row.cells) == 1 or 0 in self.numeric)
            if _is_number(first) or first in MISSING or not (is_remark or is_alone):
                return position
            if (separator, self.width) == (",", 2) and all(
                cells[1].isdecimal() for cells in self.body
            ):
                raise ValueError(
                    f"line {following.line}, column 1: this could be two columns, or one with "
                    "decimal commas. Remove the line above it, or for one column pass "
                    "separator=';' (--separator ';')"
                )
        return len(self.rows) - 1
