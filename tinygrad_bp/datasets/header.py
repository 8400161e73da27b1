"""Where the header of a table is, if it has one, and where its data begins.

The lower rows of a sample show how wide the table is and which columns hold numbers. A header is a
row that has words where the others have numbers.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NoReturn

from .cells import MISSING, as_number, key_of, tidy
from .kinds import Contents
from .rows import Row

_SAMPLE, _LONG_SAMPLE = 60, 2000  # rows: for the layout, and for the labels of one column


def _step(cells: Sequence[str]) -> int | None:
    """The step by which whole numbers count, if they do."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return None
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return steps.pop() if len(steps) == 1 else None


def _amounts(cells: Sequence[str]) -> list[float]:
    return [float(n.with_point or n.with_comma or 0) for n in map(as_number, cells) if n]


def _is_far_from(number: float, others: list[float]) -> bool:
    low, high = min(others, default=number), max(others, default=number)
    return low < high and max(low - number, number - high) > 3 * (high - low)


class Top:
    """The first rows of a file. A row is referred to by its position among them."""

    def __init__(self, rows: list[Row], separator: str) -> None:
        self.rows = [Row(line, list(map(tidy, cells))) for line, cells in rows[:_SAMPLE]]
        self.separator, self.many_rows = separator, rows[:_LONG_SAMPLE]
        lower = self.rows[len(self.rows) // 2 :]
        self.length = sorted(len(row.cells) for row in lower)[len(lower) // 2]
        self.width = max(row.reach() for row in lower if row.reach() <= self.length)
        self.body = [row.cells for row in lower if self._fits(row.cells)]
        self.labelled: list[int] = []
        self.units: dict[int, set[str]] = {}  # for each column of numbers
        for i in range(self.width):
            numbers = [as_number(cells[i]) for cells in self.body[:12] if cells[i] not in MISSING]
            if 2 * sum(map(bool, numbers)) > len(numbers):
                self.units[i] = {"", *[number.unit for number in numbers if number]}
            elif numbers:
                self.labelled.append(i)

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not any(cells[self.length :])

    def names(self, position: int) -> list[str]:
        """A row as the names of the columns. R leaves out the one above its row names."""
        cells = self.rows[position].cells
        if not 1 < len(cells) == self.length - 1 == self.width - 1:
            return cells
        below = [row.cells[0] for row in self.rows[position + 1 :]]
        are_names = _step(below) == 1 or (self.separator != "," and len(set(below)) == len(below))
        return ["", *cells] if are_names and not self._numbers(["", *cells]) else cells

    def _numbers(self, cells: list[str]) -> list[int]:
        """The columns of numbers in which this row has a number too."""
        numbers = {i: as_number(cells[i]) for i in self.units}
        return [i for i, number in numbers.items() if number and number.unit in self.units[i]]

    def _words(self, cells: list[str]) -> list[int]:
        """The columns of numbers in which this row has something else."""
        numbers = set(self._numbers(cells))
        return [i for i in self.units if i not in numbers and cells[i] not in MISSING]

    def _below(self, position: int, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows[position + 1 :] if self._fits(row.cells)]

    def _counts(self, start: int, column: int) -> Counter[str]:
        rows = self.many_rows[start:]
        return Counter(tidy(row.cells[column]) for row in rows if len(row.cells) > column)

    def _recurs(self, position: int) -> bool:
        """Whether the row has a label that comes up again in its column, as data would."""
        cells = self.names(position)
        return any(cells[i] and cells[i] in self._below(position, i) for i in self.labelled)

    def _is_set_apart(self, position: int) -> bool:
        following = self.rows[position + 1 : position + 2]
        return any(row.line > self.rows[position].line + 1 for row in following)

    def header(self, wanted: bool | None, expected: Collection[str]) -> int | None:
        """The position of the header. A row with most of the `expected` names is one."""
        keys = set(map(key_of, expected))
        matches = [len(keys & set(map(key_of, row.cells))) if keys else 0 for row in self.rows]
        if 2 * max(matches) > len(keys):
            return matches.index(max(matches))
        position = self._likeliest_header()
        return position if position is not None and (wanted or self._is_header(position)) else None

    def _likeliest_header(self) -> int | None:
        """The first row that is over half full, unless that is a title to a row of words below."""
        used = [*self.units, *self.labelled]
        best, most = None, 0
        for position in range(len(self.rows)):
            cells = self.names(position)
            # pandas leaves the first name empty, which counts for a table of two columns.
            filled = sum(bool(cells[i]) or i == 0 for i in used) if self._fits(cells) else 0
            if 2 * filled <= len(used):
                continue
            if best is not None:
                only_words = self._words(cells) and not self._numbers(cells)
                is_title = filled > most or (filled == most and self._is_set_apart(best))
                gaps_above = most < len(used) and self._is_set_apart(best) and not self.units
                if not ((only_words and is_title) or gaps_above) or self._recurs(position):
                    break
                if most == len(used) and not self._words(self.names(best)):
                    break
            best, most = position, filled
        return best

    def _is_header(self, position: int) -> bool:
        cells = self.names(position)
        if self._numbers(cells) or len(self._words(cells)) == 1:
            for i in self._words(cells):  # this could be a label, among others such as 2bar or 3
                contents = Contents(self._counts(position, i))
                if contents.are_labels_all_the_same() or not contents.are_mostly_numbers():
                    del self.units[i]
                    self.labelled.append(i)
        words, numbers, recurs = self._words(cells), self._numbers(cells), self._recurs(position)
        if not numbers and (len(words) > 1 or (not recurs and (words or not self.units))):
            return True

        step = _step([cells[i] for i in numbers])
        have_fractions = [not all(row[i].isdecimal() for row in self.body) for i in numbers]
        if step == 1 and cells[numbers[0]] == "0" and (words or any(have_fractions)) and not recurs:
            return True  # pandas numbers columns that have no names
        if words:
            self._unclear(position, words[0], "is not a number, so mend it if this row is data")
        if (recurs and numbers) or len(self.rows) - position < 5:
            return False
        if len(numbers) == len(self.units) > 1 and self._stand_out(position, step, have_fractions):
            self._unclear(position, numbers[0], "and the numbers after it could be names")
        new, known = [], 0
        for i in self.labelled:
            labels = Counter(map(key_of, self._counts(position + 1, i).elements()))
            if cells[i] in MISSING or key_of(cells[i]) in labels:
                known += cells[i] not in MISSING
            elif labels.total() >= 20 and min(labels.values()) >= 3:
                new.append(i)
        if new and len(new) >= known:
            self._unclear(position, new[0], "could be a name, or a label that occurs once")
        return False

    def _stand_out(self, position: int, step: int | None, have_fractions: list[bool]) -> bool:
        """Whether a row's numbers, years or wavelengths perhaps, are unlike those below them."""
        cells = [self.names(position)[i] for i in self.units]
        names = _amounts(cells)
        are_rising = all(a < b for a, b in pairwise(names))
        if all(1800 < name < 2200 for name in names):  # years, perhaps with one left out
            return bool(step) or (are_rising and len(names) > 3)
        if step and len(names) > 2 and all(have_fractions):
            return True
        columns = (_amounts(self._below(position, i)) for i in self.units)
        return are_rising and all(map(_is_far_from, names, columns))

    def _unclear(self, position: int, column: int, doubt: str) -> NoReturn:
        raise ValueError(
            f"line {self.rows[position].line}, column {column + 1}: "
            f"{self.names(position)[column]!r:.60} {doubt}; say whether the row is the header with "
            "header=True or False (--header, --no-header)"
        )

    def first_data_row(self) -> int:
        """Without a header, only a line that can be neither data nor a header is passed over."""
        for position, row in enumerate(self.rows[:-1]):
            first = row.cells[0]
            is_remark = first.startswith("#") or self._is_set_apart(position)
            is_alone = row.reach() == 1 < self.width and (
                len(row.cells) == 1 or 0 in self.units or is_remark
            )
            is_title = is_alone or (is_remark and not self._fits(row.cells))
            if as_number(first) or first in MISSING or not is_title:
                return position
            halves = self.separator == "," and self.width == 2
            if halves and all(cells[1].isdecimal() for cells in self.body):
                raise ValueError(
                    f"line {self.rows[position + 1].line}, column 1: this could be two columns, or "
                    "one with decimal commas. Remove the line above it, or for one column pass "
                    "separator=';' (--separator ';')"
                )
        return len(self.rows) - 1
