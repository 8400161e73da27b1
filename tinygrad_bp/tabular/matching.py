"""Finding a model's columns in a new table: by name or, without a header, by position."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from ..datasets.cells import MISSING, as_number, key_of, tidy
from ..datasets.layout import Grid, lay_out, listed
from ..datasets.rows import Row, read_rows
from ..datasets.table import Table, interpret, naming
from ..files import Path
from .columns import Categories, Encoder, Numbers


def by_name(names: Sequence[str], found: list[str]) -> list[int]:
    """Where each of the names is among those found, in any case."""
    keys = list(map(key_of, found))
    if missing := [name for name in names if key_of(name) not in keys]:
        hint = ". If the table has no header, pass header=False (--no-header)"
        raise ValueError(
            f"missing the column {listed(missing)}; found {listed(found)}"
            + (hint if len(missing) == len(names) else "")
        )
    for name in names:
        if name not in found and keys.count(key_of(name)) > 1:
            raise ValueError(f"two columns could be {name!r}")
    return [found.index(name) if name in found else keys.index(key_of(name)) for name in names]


def _by_position(names: list[str], layout: list[str], target: str, grid: Grid) -> list[int]:
    """The columns are those of training, with or without the target, or else the inputs alone."""
    filled = [i for i, column in enumerate(grid.columns) if any(map(str.strip, column))]
    least, most = (
        max(filled, default=0) + 1,
        len(grid.columns),
    )  # empty ones may be stray separators
    fitting = [
        [columns.index(name) for name in names]
        for columns in (layout, [name for name in layout if name != target], names)
        if least <= len(columns) <= most and (columns is not names or len(columns) == most)
    ]
    if not fitting or any(positions != fitting[0] for positions in fitting):
        raise ValueError(
            f"without a header, the {most} columns cannot be matched to those of training, "
            f"{listed(layout)}; add a header, or write NA in an empty last cell"
        )
    return fitting[0]


def _starts_with_data(
    rows: list[Row],
    separator: str,
    inputs: list[Encoder],
    target: str,
    layout: list[str],
    had_header: bool,
) -> bool:
    """Whether the first row holds what the model takes. The reader alone could not tell `School`
    above `11th` from a name above a number, but the model knows that both are labels.
    """
    names = [encoder.name for encoder in inputs]
    try:
        grid = lay_out(rows[:100], separator, False, expected=names)
        cells = [tidy(grid.columns[i][0]) for i in _by_position(names, layout, target, grid)]
    except ValueError:  # there is a title, or other columns: that takes a header
        return False
    numbers = [cell for e, cell in zip(inputs, cells, strict=True) if isinstance(e, Numbers)]
    labels = [(e, cell) for e, cell in zip(inputs, cells, strict=True) if isinstance(e, Categories)]
    first_row = {key_of(column[0]) for column in grid.columns}
    if not labels or 2 * len(first_row & set(map(key_of, names))) > len(names):
        return False
    is_known = any(cell and encoder.positions([cell])[0] >= 0 for encoder, cell in labels)
    if not numbers:
        return is_known or (len(labels) == 1 and not had_header)
    are_numbers = all(cell in MISSING or as_number(cell) for cell in numbers)
    # pandas numbers the columns that have no names.
    return are_numbers and (is_known or not all(cell.isdecimal() for _, cell in labels))


def read_inputs(
    path: Path,
    inputs: list[Encoder],
    target: str,
    layout: list[str],
    had_header: bool,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
) -> Table:
    """Only a model's own columns, each as the kind that it was in training."""
    names = [encoder.name for encoder in inputs]
    kinds = [float if isinstance(encoder, Numbers) else str for encoder in inputs]
    with naming(path):
        rows, separator = read_rows(path, encoding, separator)
        if header is None and _starts_with_data(
            rows, separator, inputs, target, layout, had_header
        ):
            header = False
        grid = lay_out(rows, separator, header, expected=names)
        if grid.has_header and (had_header or set(names) <= set(grid.names)):
            positions = by_name(names, grid.names)
        else:
            positions = _by_position(names, layout, target, grid)
        table = interpret(grid, dict(zip(positions, kinds, strict=True)), separator, decimal, True)

    notes = list(table.notes)
    if grid.has_header != had_header:
        notes.append("matched the columns by position")
    for row, following in pairwise(rows):
        after = row.line + 1
        if row.line >= grid.lines[0] and following.line > after + "".join(row.cells).count("\n"):
            notes.append(f"empty rows get no prediction; the first is after line {row.line}")
            break
    result = Table(dict(zip(names, table.columns.values(), strict=True)), grid.lines, True, notes)
    result.units = {
        name: table.units.get(own, "") for name, own in zip(names, table.names, strict=True)
    }
    return result
