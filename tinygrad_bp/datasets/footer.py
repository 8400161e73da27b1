"""The rows that a spreadsheet has below its data: totals, means and a line about the source."""

from __future__ import annotations

import math

from .cells import as_number, key_of, tidy
from .rows import Row

_TOTALS = {"total", "totals", "grandtotal", "sum"}
_STATISTICS = {"mean", "average", "median", "sd", "std", "stdev", "min", "max", "count"}


def footer_length(data: list[Row], by_sums: bool) -> int:
    """How many of the last rows are no data. `by_sums` also finds totals under another name."""
    count = 0
    while count < 8 and len(data) - count > 3:
        above, row = data[: -count - 1], data[-count - 1]
        cells = list(map(tidy, row.cells))
        column, label = next(((i, cell) for i, cell in enumerate(cells) if cell), (0, ""))
        if as_number(cells[0]):
            break
        others = {tidy(other.cells[column]) for other in above[-500:] if len(other.cells) > column}
        word = key_of(label).rstrip(":")
        # "average" can be a rating, but not in a column of names or numbers.
        is_statistic = word in _STATISTICS and 2 * len(others) > len(above[-500:])
        is_remark = row.reach() == 1 < above[-1].reach() and ": " in label
        named = word in _TOTALS or is_statistic or is_remark
        if label in others or not (named or (by_sums and _adds_up(cells, above))):
            break
        count += 1
    return count


def _adds_up(cells: list[str], above: list[Row]) -> bool:
    numbers = [(i, number) for i, cell in enumerate(cells) if (number := as_number(cell))]
    for i, number in numbers:
        side = int(number.with_point is None)  # which decimal mark to read by
        parts = [as_number(tidy(row.cells[i])) for row in above if len(row.cells) > i]
        amounts = [float(part[side] or 0) for part in parts if part]
        if len(set(amounts) - {0}) < 3 or not math.isclose(sum(amounts), float(number[side] or 0)):
            return False
    return bool(numbers)
