"""What one cell means: missing, a number with a decimal point or comma, or a label."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

# Not every spelling: "Na" is sodium and "Nan" a name.
MISSING = {
    "",
    "?",
    "NA",
    "na",
    "N/A",
    "n/a",
    "N/a",
    "#N/A",
    "NaN",
    "nan",
    "NAN",
    "NULL",
    "null",
    "<NA>",
}

_INVISIBLE = "\x1b\\[[0-9;]*m|[\x00\u200b\u200e\u200f\ufeff]"  # colour codes, NUL, zero-width marks
_AMOUNT = (
    r"([-+]?)([$€£¥₹]?) ?([-+]?)"  # a currency, with the sign on either side
    r"([.,]?\d(?:[\d.,' ]*[\d.])?)([eE][-+]?\d+)?"  # digits and marks, and an exponent
    r" ?([^\d\s.,\-+:][^\d\s]{0,7}\d?)?"  # a unit, such as cm or m2
)
# For each decimal mark: digits, perhaps in threes with the other mark between, and a fraction.
_DIGITS = {
    mark: rf"(?:\d*|[1-9]\d{{0,2}}([{group}' ])\d{{3}}(?:\1\d{{3}})*)(?:[{mark}]\d*)?"
    for mark, group in (".,", ",.")
}


def tidy(cell: str) -> str:
    """The cell as it looks: without invisible characters, and with single spaces inside only."""
    if not (cell.isascii() and cell.isprintable()):
        cell = unicodedata.normalize("NFC", re.sub(_INVISIBLE, "", cell))
    return " ".join(cell.split())


def key_of(label: str, keep_case: bool = False) -> str:
    """What spellings of one name share that differ in case, spacing, width or a final full stop."""
    key = "".join(unicodedata.normalize("NFKC", label).split())
    key = key.removesuffix(".") if key[-2:-1].isalpha() else key
    return key if keep_case else key.casefold()


class Number(NamedTuple):
    """The readings of a cell. "1,234" has two, "1,5" has one, and "15" the same twice."""

    with_point: float | None
    with_comma: float | None
    unit: str

    def is_whole(self) -> bool:
        return all(x is None or x.is_integer() for x in (self.with_point, self.with_comma))


def as_number(cell: str) -> Number | None:
    """Read a tidy cell such as 1.5, 1 234,5, (12), $3 or 5 cm."""
    if len(cell) > 400:
        return None
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").replace("–", "-").replace("’", "'")
    if text[:1] + text[-1:] == "()":  # how accountants write a negative number
        text = "-" + text[1:-1]
    elif text.endswith("-") and text[:1].isdigit():
        text = "-" + text[:-1]
    if not (found := re.fullmatch(_AMOUNT, text)):
        return None
    sign, currency, inner_sign, digits, exponent, unit = found.groups("")
    if sign and inner_sign:
        return None
    with_point, with_comma = [
        float(sign + inner_sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        if re.fullmatch(pattern, digits)
        else None
        for mark, pattern in _DIGITS.items()
    ]
    if with_point is None and with_comma is None:
        return None
    return Number(with_point, with_comma, currency + unit.strip())


def is_plain_number(cell: str) -> bool:
    number = as_number(tidy(cell))
    return number is not None and not number.unit
