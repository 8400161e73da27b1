"""Reading parts of an array, and its mirror image: adding parts into an array of zeros.

An index such as `[:, rows, 0]` is split into its arrays, which are inputs of the operation like any
other, and a fixed pattern with the placeholder ARRAY where they go.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from ..op import Array, Op, Operand, Shape
from .variants import VariadicOp

SHAPED = (np.ndarray, Operand, np.generic)  # what has a shape and a dtype
ARRAY = "array"
_ALL = slice(None)
Pattern = tuple[Any, ...]


class Piece(NamedTuple):
    """A gradient that is `values` at one index and zero elsewhere."""

    values: Array
    pattern: Pattern
    arrays: tuple[Array, ...]


def fill_in(pattern: Pattern, arrays: Sequence[Array]) -> tuple[Any, ...]:
    """The index that a pattern and its arrays stand for."""
    if not arrays:
        return pattern
    remaining = iter(arrays)
    return tuple([next(remaining) if entry == ARRAY else entry for entry in pattern])


index_op: Op = Op(
    "index",
    lambda x, *arrays, pattern: x[fill_in(pattern, arrays)],
    lambda g, out, x, *arrays, pattern: scatter([Piece(g, pattern, arrays)], x.shape),
    kind="view",
    selects=True,
    linear=True,
)


def index(x: Array, key: Any) -> Array:
    """x[key], for every kind of key that NumPy takes."""
    pattern, arrays = split_key(key, x.shape)
    return index_op(x, *arrays, pattern=pattern)


def split_key(key: Any, shape: Shape) -> tuple[Pattern, tuple[Array, ...]]:
    pattern: list[Any] = []
    arrays: list[Array] = []
    for entry in key if type(key) is tuple else (key,):
        if type(entry) is slice:
            pattern.append(entry if entry == _ALL else _plain_slice(entry))
        elif entry is None or entry is ... or isinstance(entry, int):
            pattern.append(entry)
        elif (
            isinstance(entry, (np.generic, np.ndarray))
            and not entry.ndim
            and entry.dtype.kind in "iub"
        ):
            pattern.append(entry.item())
        else:
            positions = _positions(entry, shape, key)
            pattern += [ARRAY] * len(positions)
            arrays += positions
    return tuple(pattern), tuple(arrays)


def _plain_slice(entry: slice) -> slice:
    bounds = (entry.start, entry.stop, entry.step)
    return slice(*[None if bound is None else operator.index(bound) for bound in bounds])


def _positions(entry: Any, shape: Shape, key: Any) -> Sequence[Array]:
    """One integer array for an integer index, and one for each axis of a mask."""
    if not isinstance(entry, SHAPED):
        entry = np.asarray(entry, dtype=None if np.size(entry) else np.intp)
    kind = entry.dtype.kind
    if kind in "iu":
        return [entry]
    if kind != "b":
        raise IndexError("an index must hold integers or booleans; a Value holds floats")
    positions = np.nonzero(entry)
    np.broadcast_to(False, shape)[key]  # NumPy refuses a mask of the wrong shape
    return positions


def add_into_zeros(shape: Shape, *pieces: tuple[Any, Array]) -> Array:
    total = np.zeros(shape, pieces[0][1].dtype)
    for at, values in pieces:
        if np.ndarray not in map(type, at):
            total[at] += values
        elif len(at) == 1 and total.ndim > 1:
            # Whole rows, as in an embedding: add one use of each at once, and only repeats singly.
            rows = at[0].astype(np.intp).ravel()
            values, numbers = values.reshape(len(rows), *shape[1:]), np.arange(len(rows))
            chosen = np.empty(len(total), np.intp)
            chosen[rows] = numbers
            repeats, width = chosen[rows] != numbers, total[:1].size
            total[rows] += values.take(chosen[rows], axis=0)
            flat = rows[repeats, None] * width + np.arange(width)  # add.at is fastest on one axis
            np.add.at(total.reshape(-1), flat.ravel(), values[repeats].ravel())
        else:
            np.add.at(total, at, values)  # += would count a repeated position once
    return total


def unpack(inputs: Sequence[Array], patterns: Sequence[Pattern]) -> list[Piece]:
    """The inputs of a scatter are all the pieces' values, and then all their index arrays."""
    arrays = iter(inputs[len(patterns) :])
    return [
        Piece(values, pattern, tuple(islice(arrays, pattern.count(ARRAY))))
        for values, pattern in zip(inputs, patterns, strict=False)
    ]


scatter_op = VariadicOp(
    "scatter",
    lambda *inputs, patterns, starts, shape: add_into_zeros(
        shape, *[(fill_in(p.pattern, p.arrays), p.values) for p in unpack(inputs, patterns)]
    ),
    lambda g, inputs, i, patterns, starts, shape: index_op(
        g, *inputs[starts[i] : starts[i + 1]], pattern=patterns[i]
    ),
    kind="kernel",
    linear=True,
)


def scatter(pieces: Sequence[Piece], shape: Shape) -> Array:
    """The sum of the pieces, as one array."""
    return scatter_op(
        *[piece.values for piece in pieces],
        *[array for piece in pieces for array in piece.arrays],
        patterns=tuple(piece.pattern for piece in pieces),
        starts=tuple(accumulate((len(piece.arrays) for piece in pieces), initial=len(pieces))),
        shape=shape,
    )


def along(axis: int, entry: Any) -> Pattern:
    """The pattern that applies `entry` to one axis, counted from the front."""
    return (_ALL,) * axis + (entry,)


def spelled_out(pattern: Pattern, ndim: int) -> list[Any]:
    """The pattern with a slice for each axis that it passes over. Any `...` stays as a marker."""
    entries = [*pattern] if ... in pattern else [*pattern, ...]
    missing = ndim - sum(not (x is None or x is ... or type(x) is bool) for x in entries)
    at = entries.index(...)
    return [*entries[:at], *[_ALL] * missing, *entries[at:]]


def place_of_arrays(pattern: Pattern, ndim: int) -> int:
    """Where the axes of the index arrays go in the result.

    NumPy's rule: where the arrays stood if they (and any integers) stood together, else in front.
    """
    entries = spelled_out(pattern, ndim)
    together = [i for i, entry in enumerate(entries) if entry == ARRAY or isinstance(entry, int)]
    if together and together[-1] - together[0] < len(together):
        return sum(entry is not ... for entry in entries[: together[0]])
    return 0
