"""A listing as a table of calls to kernels, with a place in memory for each array between them.

A short program is a single call. A long one calls a few kernels many times, on other addresses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...engine.op import Array
from ...engine.operations.indexing import along, scatter_op, unpack
from ..listing import Instruction, Listing
from . import kernels
from .entry import BASE_BITS, BETWEEN_KERNELS, CONSTANTS, FIRST_INPUT, Form, builtin
from .library import Writer, compiled, operand_pointers
from .lowering import Lowering, filled
from .pieces import Piece, Window, is_wide, pieces_of, views_in, window
from .tensors import Buffer, Frame, given_array


def native_function(listing: Listing, inputs: Sequence[Form], seconds: float) -> Callable[..., Any]:
    """The listing as a built-in function. It should take about so many seconds."""
    table = _Table(listing)
    found = compiled(table.writers)
    words: list[int] = []
    for key, operands in table.calls:
        words += (found[key].address, len(operands), *operands)
    own = max([kernel.memory for kernel in found.values()], default=0)
    outputs = [Form.of(x) for x in listing.outputs]
    return builtin(inputs, outputs, words, table.constants, own, table.size, seconds, found)


def packed(constants: Sequence[Instruction]) -> tuple[Array, list[int]]:
    """The numbers of the constants as one block of bytes, and where each starts."""
    block, starts = bytearray(), []
    for x in constants:
        starts.append(len(block))
        block += x.value.tobytes()
        block += bytes(-len(block) % 8)
    return np.frombuffer(bytes(block) + bytes(8), np.uint8), starts


def _bytes_of(x: Instruction) -> int:
    return x.size * x.dtype.itemsize if x.shape else 8


class _Table:
    def __init__(self, listing: Listing) -> None:
        self.calls: list[tuple[Any, list[int]]] = []  # the key of a kernel, and its operands
        self.writers: dict[Any, Writer] = {}
        self.size = 0  # of the memory between kernels
        self._free: dict[str, list[int]] = defaultdict(list)  # by form

        self.constants, starts = packed(listing.constants)
        self.places = {x: FIRST_INPUT + i for i, x in enumerate(listing.inputs)}
        for x, start in zip(listing.constants, starts, strict=True):
            self.places[x] = start << BASE_BITS | CONSTANTS
        # An output is computed straight into its array. If it is wanted twice, that is a copy.
        first_output, copies = FIRST_INPUT + len(listing.inputs), []
        for base, x in enumerate(listing.outputs, first_output):
            if self.places.setdefault(x, base) != base:
                copies.append((x, base))

        self.views = views_in(listing)
        self._add_pieces(pieces_of(listing, self.views))
        for x, base in copies:
            self._put(x, base, x, (...,), ())

    def _add_pieces(self, pieces: Sequence[Piece]) -> None:
        places, free = self.places, self._free
        for piece in pieces:
            operands = [self._place_of(part, x, places[x]) for _, x, part in piece.reads]
            for x in piece.writes:
                if x not in places:
                    places[x] = free[x.form].pop() if free[x.form] else self._allocate(x)
                operands.append(places[x])
            if is_wide(piece.instructions[0]):
                self._part_by_part(piece.instructions[0])
            else:
                self.calls.append((piece.key, operands))
                if piece.key not in self.writers:
                    self.writers[piece.key] = partial(_write_piece, piece)

            for x in piece.finishes:
                if x.op is not None and x in places:
                    free[x.form].append(places.pop(x))

    def _allocate(self, x: Instruction) -> int:
        size = _bytes_of(x)
        alignment = 64 if size > 32 else 8
        start = -(-self.size // alignment) * alignment
        self.size = start + size
        return start << BASE_BITS | BETWEEN_KERNELS

    @staticmethod
    def _place_of(part: Window | None, whole: Instruction, place: int) -> int:
        return place if part is None else place + (part.offset * whole.dtype.itemsize << BASE_BITS)

    def _part_by_part(self, x: Instruction) -> None:
        place = self.places[x]
        if x.op is scatter_op:
            self.calls.append((("zeros", x.form), [place]))
            self.writers["zeros", x.form] = partial(_write_zeros, x)
            for values, pattern, arrays in unpack(x.args, x.options["patterns"]):
                self._put(x, place, values, pattern, arrays, add=True)
        else:
            axis, starts = x.options["axis"], x.options["starts"]
            for part, start, stop in zip(x.args, starts, starts[1:], strict=False):
                self._put(x, place, part, along(axis, slice(start, stop)), ())

    def _put(
        self,
        target: Instruction,
        place: int,
        values: Instruction,
        pattern: tuple[Any, ...],
        arrays: Sequence[Instruction],
        add: bool = False,
    ) -> None:
        """A call that does `target[pattern] = values`, or `+=`."""
        part = window(target.shape, pattern)
        if part is not None:
            place, pattern = self._place_of(part, target, place), (...,)
        layout = target.shape if part is None else part[1:]
        operands, reads = [place], []
        for x in (values, *arrays):
            whole, own = self.views.get(x, (x, None))
            operands.append(self._place_of(own, whole, self.places[whole]))
            reads.append((x, own))
        forms = [(x.form, own and own.strides) for x, own in reads]
        key = ("put", target.dtype.str, layout, repr(pattern), add, *forms)
        self.calls.append((key, operands))
        self.writers.setdefault(key, partial(_write_put, target, part, reads, pattern, add))


def _buffer(x: Instruction, part: Window | None, pointer: str) -> Buffer:
    if part is None:
        return given_array(x.shape, x.dtype, pointer)
    return given_array(part.shape, x.dtype, pointer, part.strides)


def _write_piece(piece: Piece, code: Frame) -> None:
    pointers = operand_pointers(code)
    given = {x: _buffer(x, part, next(pointers)) for x, _, part in piece.reads}
    targets = {x: _buffer(x, None, next(pointers)) for x in piece.writes}
    Lowering(code, given).fill(piece.instructions, targets)


def _write_zeros(x: Instruction, code: Frame) -> None:
    kernels.copy(code, filled(0, x.dtype), _buffer(x, None, next(operand_pointers(code))))


def _write_put(
    target: Instruction,
    part: Window | None,
    reads: Sequence[tuple[Instruction, Window | None]],
    pattern: tuple[Any, ...],
    add: bool,
    code: Frame,
) -> None:
    pointers = operand_pointers(code)
    buffer = _buffer(target, part, next(pointers))
    source, *positions = [_buffer(x, own, next(pointers)) for x, own in reads]
    Lowering(code, {}).put(buffer, source, pattern, positions, add)
