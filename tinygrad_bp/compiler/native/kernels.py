"""The loop nest that fills one array, or reduces to one.

One axis of the nest runs across the lanes of a vector. Which is best depends on the shapes and on
how each operand lies in memory, so every axis is tried and the cheapest code is kept.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ...engine.op import Shape
from .ir import Register, literal, rounded, shuffled, type_of
from .pointwise import binary
from .tensors import Buffer, Frame, Index, Position, Reader, Tensor

Body = Callable[[Reader, Index], Register]

_REGISTERS_PER_VECTOR = 2
_SUMS_AT_ONCE = 4  # independent running sums, so that one addition need not wait for the last

# A running sum loses the last digits of each term as it grows. So it takes only so many terms, and
# a longer sum is a sum of such sums. NumPy does the same, and BLAS too, with longer chains.
CHAIN_IN_A_SUM, CHAIN_IN_A_PRODUCT = 32, 256


def _tiles(code: Frame, length: int, size: int) -> Iterator[tuple[Position, int]]:
    """The start and size of each tile: one loop over the whole tiles, and then what is left."""
    whole, rest = divmod(length, size)
    if whole > 1:
        with code.loop(whole) as counter:
            yield Position(terms=((size, counter),)), size
    elif whole:
        yield Position(), size
    if rest:
        yield Position(whole * size), rest


Tile = dict[int, tuple[Position, int]]  # a start and a size for each axis


def _whole(shape: Shape) -> Tile:
    return {axis: (Position(), length) for axis, length in enumerate(shape)}


def _nest(code: Frame, part: Tile, axes: Sequence[int], sizes: dict[int, int]) -> Iterator[Tile]:
    """Write nested loops that cut `part` along `axes`. What the caller writes is their body."""
    if not axes:
        yield part
        return
    axis, (corner, length) = axes[0], part[axes[0]]
    for start, size in _tiles(code, length, sizes.get(axis, 1)):
        yield from _nest(code, part | {axis: (corner.plus(start), size)}, axes[1:], sizes)


def _indices(tile: Tile, vector: int | None) -> list[Index]:
    """The indices in a tile: along the vector axis just one, which moves on from lane to lane."""
    choices = [
        [start._replace(stride=int(size > 1))] if axis == vector
        else [start.plus(Position(i)) for i in range(size)]
        for axis, (start, size) in sorted(tile.items())
    ]  # fmt: skip
    return list(product(*choices))


def _cheapest(code: Frame, shape: Shape, axes: Sequence[int], write: Callable[[Any], None]) -> None:
    """Try each axis as the vector's, without and with twins of the buffers that it goes across."""

    def attempt(axis: int | None, twins: Sequence[tuple[Buffer, int]]) -> None:
        for buffer, inner in twins:
            code.twins[buffer, inner] = _transposed(code, buffer, inner)
        write(axis)

    candidates = sorted((a for a in reversed(axes) if shape[a] > 1), key=lambda a: -shape[a])
    best: Callable[[], None] = partial(attempt, candidates[0] if candidates else None, ())
    lowest = math.inf
    for axis in candidates if len(candidates) > 1 else ():
        twins: Sequence[tuple[Buffer, int]] = ()
        for _ in range(2):
            option = partial(attempt, axis, twins)
            if (cost := code.cost_of(option, lowest)) < lowest:
                best, lowest = option, cost
            if not (twins := list(code.wanted_twins)):
                break
    best()


def _transposed(code: Frame, source: Buffer, inner: int) -> Buffer:
    """A copy with another axis adjacent, made of small squares that are turned in registers."""
    twin = code.temporary(source.shape, source.dtype)
    twin.lay_out(inner)
    side = min(code.vector_bytes // source.dtype.itemsize, 8)
    axes = sorted(range(len(source.shape)), key=lambda axis: axis in (inner, source.inner))
    for tile in _nest(code, _whole(source.shape), axes, {inner: side, source.inner: side}):
        reader, writer = Reader(code, tile[source.inner][1]), Reader(code, tile[inner][1])
        rows = [reader(source, index) for index in _indices(tile, source.inner)]
        width = rounded(max(len(rows), reader.width, 2))
        rows = [code.widen(code.lanes(row, 0, width), width) for row in rows]
        rows += [rows[0]._replace(name="zeroinitializer")] * (width - len(rows))
        # Riffling the first half of the rows with the second, log2(width) times, transposes them.
        riffle = [lane + shift for lane in range(width) for shift in (0, width)]
        for _ in range(width.bit_length() - 1):
            pairs = zip(rows, rows[width // 2 :], strict=False)
            halves = riffle[:width], riffle[width:]
            rows = [
                code.let(shuffled(a, b, half), a.dtype, width) for a, b in pairs for half in halves
            ]
        for index, column in zip(_indices(tile, inner), rows, strict=False):
            twin.store(writer, index, code.lanes(column, 0, writer.width))
    return twin


def _lanes(code: Frame, dtype: np.dtype[Any]) -> int:
    return _REGISTERS_PER_VECTOR * code.vector_bytes // max(dtype.itemsize, 4)


def each_element(
    code: Frame,
    shape: Shape,
    dtype: np.dtype[Any],
    body: Callable[[Reader, Index], None],
    free: Buffer | None = None,
    in_order: int | None = None,
) -> None:
    """Run `body` at every index of `shape`, one element at a time along the axis `in_order`.

    The buffer `free` has that shape too, and is laid out to suit the loop.
    """
    axes = range(len(shape))

    def write(vector: Any) -> None:
        if free is not None:
            free.lay_out(vector)
        order = sorted(axes, key=lambda axis: axis == vector)
        for tile in _nest(code, _whole(shape), order, {vector: _lanes(code, dtype)}):
            body(Reader(code, tile[vector][1] if vector in tile else 1), *_indices(tile, vector))

    if 0 not in shape:
        _cheapest(code, shape, [axis for axis in axes if axis != in_order], write)


def copy(code: Frame, source: Tensor, target: Buffer, free: bool = False) -> None:
    def body(read: Reader, index: Index) -> None:
        target.store(read, index, read(source, index))

    each_element(code, target.shape, target.dtype, body, target if free else None)


def copy_rarely(code: Frame, source: Buffer, target: Buffer) -> None:
    """A copy whose own speed hardly matters: unless it is large, it is the quickest to compile."""
    if math.prod(target.shape) > 2000:
        return copy(code, source, target)
    for tile in _nest(code, _whole(target.shape), range(len(target.shape)), {}):
        read, [index] = Reader(code), _indices(tile, None)
        target.store(read, index, source.load(read, index))


def reduce(
    code: Frame,
    name: str,
    shape: Shape,
    reduced: Shape,
    term: Body,
    target: Buffer,
    chain: int = CHAIN_IN_A_SUM,
) -> None:
    """Combine `term` along the `reduced` axes of `shape` by add, multiply, maximum or minimum."""
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    # In another order than NumPy's, a product could overflow before it meets a zero.
    reorderable = kept if name == "multiply" else list(range(len(shape)))
    keeps_dims = len(target.shape) == len(shape)
    start = literal(_neutral(name, target.dtype), target.dtype)
    rounds = name == "add" and target.dtype.kind == "f"

    def write(vector: Any) -> None:
        target.lay_out(None if vector not in kept else vector if keeps_dims else kept.index(vector))
        # Work on a few rows at once: they share loads, and their sums overlap in time.
        others = [axis for axis in reorderable if axis != vector and shape[axis] > 1]
        rows: Any = max(others, key=lambda axis: (axis in kept, shape[axis]), default=None)
        sizes = {rows: _SUMS_AT_ONCE, vector: _lanes(code, target.dtype)}
        inner_axes = sorted(reduced, key=lambda axis: axis == vector)

        def combined(part: Tile) -> _RunningSums:
            sums = _RunningSums(code, name, start)
            if rounds and (cut := _cut(part, inner_axes, sizes, chain)):
                for smaller in _nest(code, part, list(cut), cut):
                    sums.add_all(combined(smaller))
                return sums
            for tile in _nest(code, part, inner_axes, sizes):
                read = Reader(code, tile[vector][1] if vector in tile else 1)
                for row, index in enumerate(_indices(tile, vector)):
                    sums.add(row, code.widen(term(read, index), read.width))
            return sums

        outer_axes = sorted(kept, key=lambda axis: (axis == vector, axis == rows))
        for part in _nest(code, _whole(shape), outer_axes, sizes):
            sums = combined(part)
            place = {axis: part[axis] for axis in kept}
            if keeps_dims:
                place |= dict.fromkeys(reduced, (Position(), 1))
            write_to = Reader(code, place[vector][1] if vector in kept else 1)
            for row, index in enumerate(_indices(place, vector)):
                total = sums.total(row if rows in kept else None, across_lanes=vector in reduced)
                target.store(write_to, index, total)

    if 0 not in target.shape:
        _cheapest(code, shape, reorderable, write)


def _cut(part: Tile, axes: Sequence[int], sizes: dict[int, int], chain: int) -> dict[int, int]:
    """If going through `part` takes more than `chain` steps: an axis to cut, and into what size."""
    steps = {axis: math.ceil(part[axis][1] / sizes.get(axis, 1)) for axis in axes}
    if (total := math.prod(steps.values())) <= chain:
        return {}
    axis = next(axis for axis in axes if steps[axis] > 1)
    together = max(chain * steps[axis] // total, 1)
    while together * chain < steps[axis]:
        together *= chain
    return {axis: together * sizes.get(axis, 1)}


def _neutral(name: str, dtype: np.dtype[Any]) -> Any:
    if name in ("add", "multiply"):
        return int(name == "multiply")
    if dtype.kind == "f":
        return -np.inf if name == "maximum" else np.inf
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if name == "maximum" else high


class _RunningSums:
    """A stack variable for each row and vector width, set to `start` where this is created."""

    def __init__(self, code: Frame, name: str, start: Register) -> None:
        self.code, self.name, self.start = code, name, start
        self.variables: dict[tuple[int, int], str] = {}
        self.setup = len(code.lines)
        code.lines.append("")

    def _combine(self, a: Register, b: Register) -> Register:
        return binary(self.code, self.name, a, b, fused=True)

    def _load(self, key: tuple[int, int]) -> Register:
        dtype, width = self.start.dtype, key[1]
        return self.code.let(
            f"load {type_of(dtype, width)}, ptr {self.variables[key]}", dtype, width, 0
        )

    def add(self, row: int, term: Register) -> None:
        key, code = (row, term.width), self.code
        if key not in self.variables:
            variable = self.variables[key] = code.variable(term.type)
            code.lines[self.setup] += (
                f"store {code.widen(self.start, term.width)}, ptr {variable}\n"
            )
        code.lines.append(
            f"store {self._combine(self._load(key), term)}, ptr {self.variables[key]}"
        )

    def add_all(self, other: _RunningSums) -> None:
        for row, width in other.variables:
            self.add(row, other._load((row, width)))

    def total(self, row: int | None, across_lanes: bool) -> Register:
        """The sum of one row, or of all."""
        parts = [self._load(key) for key in self.variables if row in (None, key[0])]
        while len(parts) > 1 or (parts and across_lanes and parts[0].width > 1):
            parts.sort(key=lambda part: -part.width)
            widest = parts.pop(0)
            if parts and parts[0].width == widest.width:
                parts.append(self._combine(widest, parts.pop(0)))
            else:  # fold it in two; what is over a power of two waits for a partner of its size
                half = rounded(widest.width) // 2
                parts += [
                    self.code.lanes(widest, 0, half),
                    self.code.lanes(widest, half, widest.width - half),
                ]
        return parts[0] if parts else self.start
