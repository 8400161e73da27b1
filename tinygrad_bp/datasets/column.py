"""One column of cells as numbers or as labels. A stray word is an error, never a guess."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import NoReturn

import numpy as np

from ..engine.op import Array
from .cells import key_of, tidy
from .kinds import Contents
from .layout import Grid, listed


class Column:
    """Each distinct cell is read once. `mark` is the decimal mark, if some cell gives it away."""

    def __init__(
        self, grid: Grid, position: int, kind: type | None, separator: str, decimal: str | None
    ) -> None:
        self.name, self.cells, self.lines = grid.names[position], grid.columns[position], grid.lines
        self.position, self.unit = position, ""
        self.commas_likely = separator == ";" and len(grid.names) > 1
        self.mark: str | None = None
        self.plain = None if kind is str or decimal == "," else self._read_quickly()
        self.is_numeric, self.is_mixed = self.plain is not None, False
        if self.is_numeric:
            return
        contents = self.contents = Contents(Counter(self.cells), read_numbers=kind is not str)
        if kind is None and contents.are_mostly_numbers():
            self.is_mixed = contents.are_labels_all_the_same()
            kind = str if self.is_mixed else float
        self.is_numeric = kind is float
        if self.is_numeric:
            self.unit, self.mark = contents.unit, decimal or self._commonest_mark()

    def _read_quickly(self) -> Array:
        """The everyday column: nothing but digits, signs and decimal points."""
        joined = "\n".join(self.cells) + "\n"
        if re.search(r"[^\d.eE+\- \n]", joined):
            return None
        if re.search(r"\.(?!\d{3}\s)|(?<!\d)0?\.|\d{4}\.", joined):
            self.mark = "."
        elif "." in joined:
            return None  # each point could separate thousands
        with suppress(ValueError):
            numbers = np.array([float(cell or "nan") for cell in self.cells])
            return None if np.isinf(numbers).any() else numbers
        self.mark = None
        return None

    def _about(self, cell: str, cause: str) -> str:
        line = self.lines[self.cells.index(cell)]
        name = "" if self.name == f"column {self.position + 1}" else f" ({self.name!r:.60})"
        return f"line {line}, column {self.position + 1}{name}: {tidy(cell)!r:.60} {cause}"

    def _fail(self, cell: str, cause: str) -> NoReturn:
        raise ValueError(self._about(cell, cause))

    def stray(self) -> str | None:
        """If this is a column of numbers, the first cell that is none."""
        if self.plain is not None or not self.is_numeric or not self.contents.odd:
            return None
        unit = f" in {self.unit}" if self.unit else ""
        others = sum(self.contents.counts[cell] for cell in self.contents.odd) - 1
        more = f" (nor are {others:,} more)" if others > 1 else ""
        return self._about(self.contents.odd[0], f"is not a number{unit}{more}")

    def _commonest_mark(self) -> str | None:
        marks = Counter[str]()
        for cell, number in self.contents.readings.items():
            if number.with_point is None or number.with_comma is None:
                marks["," if number.with_point is None else "."] += self.contents.counts[cell]
        return max(marks, key=marks.__getitem__, default=None)

    def numbers(self, decimal: str | None, notes: list[str]) -> Array:
        if self.plain is not None:
            return self.plain
        mark = self.mark or decimal or self._only_sensible_mark()
        values = {}
        for cell, number in self.contents.readings.items():
            value = values[cell] = number.with_comma if mark == "," else number.with_point
            if value is None:
                self._fail(cell, f"does not fit the column's decimal mark, which is {mark!r}")
            if np.isinf(value):
                self._fail(cell, "is too large for a float")
        if self.unit:
            notes.append(f"read {self.name!r} as numbers in {self.unit}")
        return np.array([values.get(cell, np.nan) for cell in self.cells], float)

    def _only_sensible_mark(self) -> str:
        """With no hint, 1.234 has a decimal point, unless semicolons suggest otherwise."""
        for cell, number in self.contents.readings.items():
            if number.with_point != number.with_comma and ("." not in cell or self.commas_likely):
                self._fail(
                    cell,
                    "could have a decimal mark or a thousands separator; "
                    "give the decimal mark with decimal= (--decimal)",
                )
        return "."

    def labels(self, keep_case: bool, notes: list[str]) -> Array:
        """Each label in the commonest of its spellings."""
        tidied = self.contents.tidied
        if self.is_mixed:
            example = tidied[self.contents.odd[0]]
            notes.append(
                f"read {self.name!r} as labels, since it has cells such as {example!r:.60}"
            )
        spellings: dict[str, Counter[str]] = {}
        keys = {cell: key_of(clean, keep_case) for cell, clean in tidied.items()}
        for cell, clean in tidied.items():
            spellings.setdefault(keys[cell], Counter())[clean] += self.contents.counts[cell]
        usual = {key: max(counts, key=counts.__getitem__) for key, counts in spellings.items()}
        merged = [(key, counts) for key, counts in spellings.items() if len(counts) > 1]
        notes += [
            f"in {self.name!r}, read {listed(counts)} all as {usual[key]!r}"
            for key, counts in merged[:5]
        ]
        chosen = {cell: usual[key] for cell, key in keys.items()}
        return np.array([chosen.get(cell, "") for cell in self.cells], object)
