"""One column of cells as numbers or as labels. A stray word is an error, never a guess."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from typing import NoReturn

import numpy as np

from ..engine.op import Array
from .cells import MISSING, as_number, key_of, tidy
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
        self.is_numeric = self.plain is not None
        if self.is_numeric:
            return
        self.counts = Counter(self.cells)
        self.tidied = {cell: clean for cell in self.counts if (clean := tidy(cell)) not in MISSING}
        self.readings = (
            {} if kind is str else {c: n for c, t in self.tidied.items() if (n := as_number(t))}
        )
        self.units = Counter[str]()
        for cell, number in self.readings.items():
            self.units[number.unit] += self.counts[cell]
        self.is_numeric = kind is float or (kind is None and self._looks_numeric())
        if self.is_numeric:
            self._check(decimal)

    def _looks_numeric(self) -> bool:
        """Whether at least half of the cells are numbers, leaving aside dashes and the like."""
        telling = sum(
            self.counts[c] for c, clean in self.tidied.items() if any(map(str.isalnum, clean))
        )
        if len(self.units) > 1 and "" not in self.units:  # "1st" and "4 Oak St" only begin like one
            varied = max(self.units.values()) < 0.8 * self.units.total()
            whole = all(
                float(number.with_point or 0).is_integer() for number in self.readings.values()
            )
            if len(self.readings) <= 12 or (varied and whole):
                return False
        return 2 * self.units.total() >= telling and (telling > 0 or not self.tidied)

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

    def _fail(self, cell: str, cause: str) -> NoReturn:
        line = self.lines[self.cells.index(cell)]
        name = "" if self.name == f"column {self.position + 1}" else f" ({self.name!r:.60})"
        raise ValueError(
            f"line {line}, column {self.position + 1}{name}: {tidy(cell)!r:.60} {cause}"
        )

    def _check(self, decimal: str | None) -> None:
        unit = self.unit = max(self.units, key=self.units.__getitem__, default="")
        for cell in self.tidied:
            if cell not in self.readings or self.readings[cell].unit != unit:
                self._fail(
                    cell,
                    f"is not a number{f' in {unit}' * bool(unit)}, as the column needs. "
                    "Mend or empty the cell, or read the column as labels with text= (--text)",
                )
        marks = Counter[str]()
        for cell, number in self.readings.items():
            if number.with_point is None or number.with_comma is None:
                marks["," if number.with_point is None else "."] += self.counts[cell]
        self.mark = decimal or max(marks, key=marks.__getitem__, default=None)

    def numbers(self, decimal: str | None, notes: list[str]) -> Array:
        if self.plain is not None:
            return self.plain
        mark = self.mark or decimal or self._only_sensible_mark()
        values = {}
        for cell, number in self.readings.items():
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
        for cell, number in self.readings.items():
            if number.with_point != number.with_comma and ("." not in cell or self.commas_likely):
                self._fail(
                    cell,
                    "could have a decimal mark or a thousands separator; "
                    "give the decimal mark with decimal= (--decimal)",
                )
        return "."

    def labels(self, keep_case: bool, notes: list[str]) -> Array:
        """Each label in the commonest of its spellings."""
        spellings: dict[str, Counter[str]] = {}
        keys = {cell: key_of(clean, keep_case) for cell, clean in self.tidied.items()}
        for cell, clean in self.tidied.items():
            spellings.setdefault(keys[cell], Counter())[clean] += self.counts[cell]
        usual = {key: max(counts, key=counts.__getitem__) for key, counts in spellings.items()}
        merged = [(key, counts) for key, counts in spellings.items() if len(counts) > 1]
        notes += [
            f"in {self.name!r}, read {listed(counts)} all as {usual[key]!r}"
            for key, counts in merged[:5]
        ]
        chosen = {cell: usual[key] for cell, key in keys.items()}
        return np.array([chosen.get(cell, "") for cell in self.cells], object)
