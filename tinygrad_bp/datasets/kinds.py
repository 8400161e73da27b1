"""Whether a column holds measurements or labels, when its cells do not all look alike."""

from __future__ import annotations

import re
from collections import Counter

from .cells import MISSING, as_number, tidy

_MOST_LEVELS = 12


class Contents:
    """The distinct cells of a column that are not missing, each read once."""

    def __init__(self, counts: Counter[str], read_numbers: bool = True) -> None:
        self.counts = counts
        self.tidied = {cell: clean for cell in counts if (clean := tidy(cell)) not in MISSING}
        cells = self.tidied.items() if read_numbers else ()
        self.readings = {cell: number for cell, clean in cells if (number := as_number(clean))}
        self.units = Counter[str]()
        for cell, number in self.readings.items():
            self.units[number.unit] += counts[cell]
        self.unit = max(self.units, key=self.units.__getitem__, default="")
        self.odd = [  # what is no number in that unit
            cell
            for cell in self.tidied
            if cell not in self.readings or self.readings[cell].unit != self.unit
        ]

    def are_mostly_numbers(self) -> bool:
        """At least half, leaving aside dashes and the like."""
        telling = sum(self.counts[c] for c, text in self.tidied.items() if re.search(r"\w", text))
        return 2 * self.units.total() >= telling and (telling > 0 or not self.tidied)

    def are_labels_all_the_same(self) -> bool:
        """Whole numbers with other cells among them can be levels or codes. If they are neither,
        they are measurements, and the other cells are mistakes.
        """
        odd = [cell for cell in self.odd if re.search(r"\w", self.tidied[cell])]
        are_whole = all(number.is_whole() for number in self.readings.values())
        return bool(odd) and are_whole and (self._are_levels(odd) or self._are_codes(odd))

    def _are_levels(self, odd: list[str]) -> bool:
        """A few values that come up again and again: 0, 1, 2, 3+."""
        rows = sum(self.counts[cell] for cell in self.tidied)
        is_no_slip = "" not in self.units or any(self.counts[cell] > 1 for cell in odd)
        return len(self.tidied) <= min(_MOST_LEVELS, rows / 2) and is_no_slip

    def _are_codes(self, odd: list[str]) -> bool:
        """A tenth of the values mix digits with changing letters: QX 913, or 2 RK and 4 Rooms."""
        one_unit = len(self.units.keys() - {""}) == 1  # as in 70 and 72 kg
        codes = [
            cell
            for cell in odd
            if re.search(r"\d", cell)
            and re.search(r"[^\W\d_]", cell)
            and not (one_unit and cell in self.readings)
        ]
        return 10 * len(codes) >= len(self.tidied) and (len(codes) > 1 or "" not in self.units)
