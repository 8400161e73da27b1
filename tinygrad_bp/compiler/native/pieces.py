"""Cutting a long program into pieces that repeat, so that each is compiled only once.

A Python loop leaves the same kinds of instruction over and over. We give each place a number that
depends on the kinds just before it, and cut wherever that number is the lowest for some way around.
Since a cut depends on its surroundings alone, every turn of the loop is cut alike.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine.op import Shape
from ...engine.operations.indexing import Pattern, index_op, scatter_op
from ...engine.operations.shapes import concatenate_op, reshape_op
from ..listing import Instruction, Listing
from ..primitives import is_view

LONGEST_KERNEL = 400  # instructions. LLVM is deaf to Ctrl-C, and takes about 0.3 s for so many
_MOST_PARTS = 16  # a join or a scatter of more takes a call for each part
_REACHES = (64, 32, 8, 0)  # how far a cut looks around. With 0, each instruction is a piece


class Window(NamedTuple):
    """Part of an array in C order, as slices and integers pick it out. It counts in elements."""

    offset: int
    shape: Shape
    strides: Shape


def _laid_out(shape: Shape) -> Any:
    """Bytes that are never read, laid out as the elements of an array in C order are."""
    strides = np.cumprod((1, *shape[:0:-1]))[::-1] if shape else ()
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)


def _window_of(part: Any, whole: Any) -> Window | None:
    if not part.size or min(part.strides, default=0) < 0:
        return None
    return Window(part.ctypes.data - whole.ctypes.data, part.shape, part.strides)


def window(shape: Shape, pattern: Pattern) -> Window | None:
    """The part that the pattern picks, unless it has arrays or goes backwards."""
    if 0 in shape or not _is_plain(pattern):
        return None
    whole = _laid_out(shape)
    return _window_of(whole[pattern if ... in pattern else (*pattern, ...)], whole)


def _is_plain(pattern: Pattern) -> bool:
    return not any(isinstance(entry, str | bool) for entry in pattern)


def _seen_through(view: Instruction, part: Window) -> Window | None:
    """The window of a view, given that of its source, if NumPy would make it without a copy."""
    assert view.op is not None
    source = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), part.shape, part.strides)
    if view.op is index_op:
        if not _is_plain(pattern := view.options["pattern"]):
            return None
        result = source[pattern if ... in pattern else (*pattern, ...)]
    elif view.op is reshape_op:
        try:
            result = source.reshape(view.shape, copy=False)
        except ValueError:
            return None
    else:
        result = view.op.forward(source, **view.options)
    found = _window_of(result, source)
    return found and found._replace(offset=part.offset + found.offset)


Views = Mapping[Instruction, tuple[Instruction, Window]]


def views_in(listing: Listing) -> Views:
    """The views that a kernel can read straight from another array: from which, and what part."""
    found: dict[Instruction, tuple[Instruction, Window]] = {}
    known: dict[Any, Window | None] = {}
    outputs = set(listing.outputs)
    for x in listing.instructions:
        if is_view(x.op) and len(x.args) == 1 and x.size and x not in outputs:
            whole, part = found.get(x.args[0], (x.args[0], None))
            if (key := (x.kind, part)) not in known:
                known[key] = _seen_through(x, part or window(whole.shape, (...,)))  # type: ignore[arg-type]
            if own := known[key]:
                found[x] = whole, own
    return found


class Piece(NamedTuple):
    """Some instructions in a row. Pieces with the same `key` are the same machine code."""

    instructions: Sequence[Instruction]
    key: tuple[Any, ...]
    reads: list[tuple[Instruction, Instruction, Window | None]]  # as what, from what, which part
    writes: list[Instruction]
    finishes: list[Instruction]  # what it is the last to need


def is_wide(x: Instruction) -> bool:
    return len(x.args) > _MOST_PARTS and x.op in (concatenate_op, scatter_op)


def pieces_of(listing: Listing, views: Views) -> list[Piece]:
    """The longest pieces that do not take much more compiling than single instructions would."""
    instructions = listing.instructions
    last_use = {x: i for i, user in enumerate(instructions) for x in user.args}
    last_use |= dict.fromkeys(listing.outputs, len(instructions))
    for view, (whole, _) in views.items():
        last_use[whole] = max(last_use[whole], last_use.get(view, 0))
    wide = [i for i, x in enumerate(instructions) if is_wide(x)]
    around_wide = {0, len(instructions), *wide, *[i + 1 for i in wide]}
    if len(instructions) <= LONGEST_KERNEL:
        return list(_cut(instructions, sorted(around_wide), last_use, views))

    # Which row an index reads changes from turn to turn, and makes no other kernel.
    kinds = [x.form if x.op is index_op else x.kind for x in instructions]
    numbers = {kind: zlib.crc32(kind.encode()) for kind in set(kinds)}
    if len(instructions) - len(views) <= 3 * len(numbers):
        # Little repeats, so short pieces would spare no compiling, and only keep loops from fusing.
        count = math.ceil(len(instructions) / LONGEST_KERNEL)
        even = [len(instructions) * i // count for i in range(count)]
        return list(_cut(instructions, sorted(around_wide.union(even)), last_use, views))
    own = np.array([numbers[kind] for kind in kinds], np.uint64)
    # To compile an instruction takes about as long as to trace sixty.
    budget = len(numbers) + min(
        max((len(instructions) - len(views)) // 60, 150), 2 * LONGEST_KERNEL
    )
    for reach in _REACHES:
        weights = np.arange(1, reach // 2 + 2, dtype=np.uint64) ** 3
        marks = np.convolve(own, weights)[: len(own)] % 1_000_003
        around = np.lib.stride_tricks.sliding_window_view(
            np.pad(marks, reach, "edge"), 2 * reach + 1
        )
        cuts = sorted(around_wide.union(np.flatnonzero(marks == around.min(axis=1)).tolist()))
        pieces, keys, to_compile = [], set(), 0
        for piece in _cut(instructions, cuts, last_use, views):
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
    instructions: Sequence[Instruction],
    cuts: list[int],
    last_use: Mapping[Instruction, int],
    views: Views,
) -> Iterator[Piece]:
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        own: dict[Instruction, None] = {}
        numbers: dict[Instruction, int] = {}
        key: list[Any] = []
        reads: list[tuple[Instruction, Instruction, Window | None]] = []
        writes = []
        for x in instructions[start:stop]:
            if x in views and x.args[0] not in own:
                continue  # whoever needs it is handed the part, and need not know where it lies
            key.append(x.kind)
            for arg in x.args:
                if type(arg) is Instruction:
                    if arg not in numbers:
                        numbers[arg] = len(numbers)
                        whole, part = views.get(arg, (arg, None))
                        reads.append((arg, whole, part))
                        key.append(part.strides if part else "whole")
                    key.append(numbers[arg])
            own[x], numbers[x] = None, len(numbers)
            if last_use.get(x, 0) >= stop and x not in views:
                writes.append(x)
                key.append(None)
        if own:
            finishes = [whole for _, whole, _ in reads if last_use[whole] < stop]
            yield Piece([*own], tuple(key), reads, writes, finishes)
