"""Whether a column holds measurements or labels, when its cells do not all look alike."""

from __future__ import annotations

import re
from collections import Counter

from .cells import MISSING, as_number, tidy

_MOST_LEVELS, _MOST_LEVELS_WITH_WORDS = 12, 40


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
        odd = [cell for cell in self.odd if re.match(r"[^#]*?\w", self.tidied[cell])]  # no #REF!
        are_whole = all(number.is_whole() for number in self.readings.values())
        return bool(odd) and are_whole and (self._are_levels(odd) or self._are_codes(odd))

    def _are_levels(self, odd: list[str]) -> bool:
        """A few values that come up again: 0, 1, 2, 3+. With a word on each, there can be more."""
        rows, values = sum(self.counts[cell] for cell in self.tidied), len(self.tidied)
        odd_rows, all_have_words = sum(self.counts[cell] for cell in odd), "" not in self.units
        if all_have_words and values <= _MOST_LEVELS:
            return len(self.units) > 1 or 2 * values <= rows  # 1st and 2nd, or inj and 2bar
        is_no_slip = odd_rows > len(odd) and 50 * odd_rows >= rows
        most = _MOST_LEVELS_WITH_WORDS if all_have_words else _MOST_LEVELS
        return is_no_slip and values <= min(most, rows / 2)

    def _are_codes(self, odd: list[str]) -> bool:
        """A tenth of the values mix letters and digits, and are no amounts: QX 913, or seat 12C."""
        if "" not in self.units and len(self.units) > 2:  # too many to be kg and lb
            codes = odd
        else:
            mixed = r"(?=.*\d).*[^\W\d_]"
            codes = [cell for cell in odd if cell not in self.readings and re.match(mixed, cell)]
        return len(codes) > 1 and 10 * len(codes) >= len(self.tidied)
