"""A file as rows of cells, split by whichever separator fits it."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ..files import Path
from .cells import as_number, is_plain_number

LARGEST_FILE = 200_000_000  # bytes
MOST_COLUMNS = 10_000
_SEPARATORS = "\t;|, "  # where two fit equally well, the earlier is the less likely to be text
_BLANKS = " \t"  # runs of either, as in columns that were lined up by eye


class Row(NamedTuple):
    line: int  # where it starts in the file, counting from 1
    cells: list[str]

    def reach(self) -> int:
        """The number of cells up to the last that holds something."""
        reach = len(self.cells)
        while reach and not self.cells[reach - 1].strip():
            reach -= 1
        return reach


def read_rows(path: Path, encoding: str | None, separator: str | None) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator."""
    text = _text(path, encoding)
    if told := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text):  # a line that tells Excel
        text, separator = text[told.end() :], separator or told[1]
    if separator is not None and len(separator) != 1:
        raise ValueError(f"the separator must be one character, not {separator!r}")
    separator = separator or _likeliest_separator(text[:200_000])
    rows = list(_split(text, separator))
    if not rows:
        raise ValueError("there are no rows")
    if len(rows[len(rows) // 2].cells) > MOST_COLUMNS:
        raise ValueError(f"there are more than {MOST_COLUMNS:,} columns, which is the limit")
    return rows, separator


def _text(path: Path, encoding: str | None) -> str:
    if os.path.isdir(path):  # Windows would say "Permission denied"
        raise ValueError("this is a directory; give the name of a file in it")
    with open(path, "rb") as file:  # a pipe has no size until it is read
        size = os.fstat(file.fileno()).st_size
        data = b"" if size > LARGEST_FILE else file.read(size + 1 if size else LARGEST_FILE + 1)
    if max(size, len(data)) > LARGEST_FILE:
        raise ValueError(f"the file is larger than {LARGEST_FILE // 10**6} MB, which is the limit")
    encoding = encoding or json.detect_encoding(data)  # by the byte-order mark
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"there is no encoding named {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise ValueError(
            f"line {line} is not {encoding.removesuffix('-sig')} text. Save the table as CSV in "
            "UTF-8, or name its encoding, such as cp1252, with encoding= (--encoding)"
        ) from None


def _split(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    if separator in (" ", _BLANKS):
        lines = [line.replace(separator[-1], " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator[0], skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            joined = "".join(cells)
            if "\n" in joined:
                _check_quotes(Row(line, cells), lines[line - 1 : reader.line_num], separator[0])
            if joined.strip() and not joined.startswith("```"):  # the fence of a pasted block
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; is a quote left open?") from None


def _check_quotes(row: Row, lines: list[str], separator: str) -> None:
    """A quoted cell may hold line breaks. One whose quote was left open swallows whole rows."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        for column, cell in enumerate(row.cells, 1):
            if separator in cell.partition("\n")[2] or cell.endswith("\n"):
                raise ValueError(
                    f"line {row.line}, column {column}: a quote is opened and not closed"
                ) from None


class _Trial(NamedTuple):
    """How well a separator fits. Of two trials, the larger is the better."""

    cleanliness: int  # of the cells of a typical row
    agreeing: int  # how many rows have that row's length
    has_header: bool  # one of those has no numbers, though the typical row has


def _likeliest_separator(text: str) -> str:
    """Of those that give most rows one length, the one that leaves the cleanest cells."""
    trials: dict[str, _Trial] = {}
    for separator in (*_SEPARATORS, _BLANKS):
        rows: list[Row] = []
        with suppress(ValueError):  # if this is the separator, reading it all will say so again
            rows.extend(islice(_split(text, separator), 40) if separator[-1] in text else ())
        if rows and (trial := _trial(rows, separator)):
            trials[separator] = trial
    if "\t" in trials and _BLANKS in trials:
        # Tabs that come in equal numbers separate cells, and two in a row mean a missing one.
        tabs = {line.rstrip().count("\t") for line in text.splitlines()[:40]} - {0}
        are_regular = len(tabs) == 1 or trials["\t"].agreeing >= trials[_BLANKS].agreeing
        if are_regular and not re.search(r"\d  +[-\d]", text):
            del trials[_BLANKS]
    if "\t" in trials:
        trials.pop(" ", None)
    # Spaces do not count if another separator splits the header too, and they do not.
    most = max((trial.agreeing for trial in trials.values()), default=0)
    if " " in trials and trials[" "].agreeing < most and not trials[" "].has_header:
        del trials[" "]
    return max(trials, key=trials.__getitem__, default=";" if '"' not in text else ",")


def _trial(rows: list[Row], separator: str) -> _Trial | None:
    body = rows[len(rows) // 2 :][:8]  # past any title
    if sum(len(row.cells) > 1 for row in body) <= len(body) / 2:
        return None
    lengths = Counter(length for row in rows for length in {row.reach(), len(row.cells)} - {1})
    [(length, agreeing)] = lengths.most_common(1)
    has_numbers = any(map(_has_numbers, body))
    has_header = has_numbers and any(r.reach() == length and not _has_numbers(r) for r in rows[:5])
    if separator[0] == " ":  # spaces are common in text, and before a unit
        amounts = [as_number(" ".join(row.cells)) for row in rows[1:]]
        have_units = len(rows[0].cells) == 1 and all(amount and amount.unit for amount in amounts)
        if have_units or agreeing < len(rows) / (2 if has_numbers else 1):
            return None
    cells = [cell.strip() for row in body for cell in row.cells[:50]]
    cleanliness = sum(_cleanliness(cell, separator) for cell in cells) / len(body)
    return _Trial(round(cleanliness), agreeing, has_header)


def _has_numbers(row: Row) -> bool:
    return any(map(is_plain_number, row.cells[:50]))


def _cleanliness(cell: str, separator: str) -> int:
    """A number speaks for the separator, and a cell that looks like several speaks against it."""
    if "\t" in cell:
        return -3
    if separator == "," and re.search(r"^\d+ | [-+]?\d+$", cell):
        return -1  # what the commas of "1,5 2,5" would leave
    if is_plain_number(cell):
        return 2
    others = re.escape("".join(set(_SEPARATORS) - {" ", *separator}))
    return -3 if re.search(f"[{others}](?! )|[{others}]$", cell) else 0
