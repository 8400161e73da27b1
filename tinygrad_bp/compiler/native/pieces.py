"""Cutting a long program into pieces that repeat, so that each is compiled only once.

A Python loop leaves the same kinds of instruction over and over. We give each place a number that
depends on the kinds just before it, and cut wherever that number is the lowest for some way around.
Since a cut depends on its surroundings alone, every turn of the loop is cut alike.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine.op import Shape
from ...engine.operations.indexing import Pattern, index_op, scatter_op
from ...engine.operations.shapes import concatenate_op
from ..listing import Instruction, Listing

LONGEST_KERNEL = 400  # instructions. LLVM is deaf to Ctrl-C, and takes about 0.3 s for so many
_MOST_PARTS = 16  # a join or a scatter of more takes a call for each part
_REACHES = (64, 32, 8, 0)  # how far a cut looks around. With 0, each instruction is a piece


class Window(NamedTuple):
    """Part of an array in C order, as slices and integers pick it out. It counts in elements."""

    offset: int
    shape: Shape
    strides: Shape


def window(shape: Shape, pattern: Pattern) -> Window | None:
    """The part that the pattern picks, unless it has arrays or goes backwards."""
    for entry in pattern:
        if isinstance(entry, str | bool) or (isinstance(entry, slice) and (entry.step or 1) < 0):
            return None
    if 0 in shape:
        return None
    # Bytes that are never read, laid out as the elements are.
    strides = np.cumprod((1, *shape[:0:-1]))[::-1] if shape else ()
    whole = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)
    part = whole[pattern if ... in pattern else (*pattern, ...)]
    return (
        Window(part.ctypes.data - whole.ctypes.data, part.shape, part.strides)
        if part.size
        else None
    )


class Piece(NamedTuple):
    """Some instructions in a row. Pieces with the same `key` are the same machine code."""

    instructions: Sequence[Instruction]
    key: tuple[Any, ...]
    reads: list[tuple[Instruction, Instruction, Window | None]]  # as what, from what, which part
    writes: list[Instruction]


def is_wide(x: Instruction) -> bool:
    return len(x.args) > _MOST_PARTS and x.op in (concatenate_op, scatter_op)


def pieces_of(listing: Listing, last_use: Mapping[Instruction, int]) -> list[Piece]:
    """The longest pieces that do not take much more compiling than single instructions would."""
    instructions = listing.instructions
    wide = [i for i, x in enumerate(instructions) if is_wide(x)]
    around_wide = {0, len(instructions), *wide, *[i + 1 for i in wide]}
    if len(instructions) <= LONGEST_KERNEL:
        return list(_cut(instructions, sorted(around_wide), last_use))

    # Which row an index reads changes from turn to turn, and makes no other kernel.
    kinds = [x.form if x.op is index_op else x.kind for x in instructions]
    numbers = {kind: zlib.crc32(kind.encode()) for kind in set(kinds)}
    own = np.array([numbers[kind] for kind in kinds], np.uint64)
    # To compile an instruction takes about as long as to trace sixty.
    budget = len(numbers) + min(max(len(instructions) // 60, 150), 2 * LONGEST_KERNEL)
    for reach in _REACHES:
        weights = np.arange(1, reach // 2 + 2, dtype=np.uint64) ** 3
        marks = np.convolve(own, weights)[: len(own)] % 1_000_003
        around = np.lib.stride_tricks.sliding_window_view(
            np.pad(marks, reach, "edge"), 2 * reach + 1
        )
        cuts = sorted(around_wide.union(np.flatnonzero(marks == around.min(axis=1)).tolist()))
        pieces, keys, to_compile = [], set(), 0
        for piece in _cut(instructions, cuts, last_use):
            pieces.append(piece)
            if piece.key not in keys:
                keys.add(piece.key)
                to_compile += len(piece.instructions)
                if reach and (to_compile > budget or len(piece.instructions) > LONGEST_KERNEL):
                    break
        else:
            break
    return pieces


def _cut(
    instructions: Sequence[Instruction], cuts: list[int], last_use: Mapping[Instruction, int]
) -> Iterator[Piece]:
    windows: dict[str, Window | None] = {}
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        own = instructions[start:stop]
        numbers: dict[Instruction, int] = {}
        key: list[Any] = []
        reads: list[tuple[Instruction, Instruction, Window | None]] = []
        writes = []
        for x in own:
            part = None
            if x.op is index_op and len(x.args) == 1 and x.args[0] not in numbers:
                if x.kind not in windows:
                    windows[x.kind] = window(x.args[0].shape, x.options["pattern"])
                part = windows[x.kind]
            if part is not None:  # the kernel is handed the part, and need not know where it lies
                reads.append((x, x.args[0], part))
                key.append((x.form, part.strides))
            else:
                key.append(x.kind)
                for arg in x.args:
                    if type(arg) is Instruction:
                        if arg not in numbers:
                            numbers[arg] = len(numbers)
                            reads.append((arg, arg, None))
                        key.append(numbers[arg])
            numbers[x] = len(numbers)
            if last_use.get(x, 0) >= stop:
                writes.append(x)
                key.append(None)
        yield Piece(own, tuple(key), reads, writes)
