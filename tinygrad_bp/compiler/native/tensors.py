"""Arrays as the generated code sees them: something that yields an element, given its index.

A Buffer loads the element from memory. A Formula computes it from other tensors on the spot, which
is all that loop fusion is: a chain of formulas becomes the body of a single loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...engine.op import Shape
from .ir import BOOL, INT, Code, OutOfBounds, OverBudget, Register, rounded, shuffled, type_of

_BYTE = np.dtype(np.uint8)
_STACK_BYTES, _LARGEST_ON_STACK = 32_768, 512  # small arrays there can live in registers
_LARGEST_VECTOR = 64  # bytes, and also a cache line


class Position(NamedTuple):
    """A place along one axis: offset + Σ factor · register, moving on by `stride` in each lane."""

    offset: int = 0
    terms: tuple[tuple[int, Register], ...] = ()
    stride: int = 0

    def plus(self, other: Position) -> Position:
        return Position(
            self.offset + other.offset, self.terms + other.terms, self.stride + other.stride
        )

    def times(self, factor: int) -> Position:
        terms = tuple([(factor * old, register) for old, register in self.terms])
        return Position(factor * self.offset, terms, factor * self.stride)

    def span(self, width: int) -> tuple[int, int]:
        """The lowest and the highest that this can be, in any of `width` lanes."""
        moves = [self.stride * (width - 1)]
        for factor, register in self.terms:
            if register.limit is None:
                raise OutOfBounds(f"the range of the index {register.name} is not known")
            moves.append(factor * (register.limit - 1))
        backwards = sum(move for move in moves if move < 0)
        return self.offset + backwards, self.offset + sum(moves) - backwards


def weighted_sum(positions: Sequence[Position], weights: Sequence[int]) -> Position:
    total = Position()
    for position, weight in zip(positions, weights, strict=True):
        total = total.plus(position.times(weight))
    return total


Index = Sequence[Position]


class Reader:
    """Reads elements for one pass of a loop's body, `width` lanes at a time, and each only once."""

    def __init__(self, code: Frame, width: int = 1) -> None:
        self.code, self.width = code, width
        self._known: dict[Any, Register] = {}

    def __call__(self, tensor: Tensor, index: Index) -> Register:
        """The element at `index`, which may be that of a shape that the tensor broadcasts to."""
        own = index[len(index) - len(tensor.shape) :]
        key = (
            tensor,
            tuple([Position() if n == 1 else i for i, n in zip(own, tensor.shape, strict=True)]),
        )
        if key not in self._known:
            self._known[key] = tensor.element(self, key[1])
        return self._known[key]


class Tensor:
    shape: Shape
    dtype: np.dtype[Any]

    def element(self, read: Reader, index: Index) -> Register:
        raise NotImplementedError


class Formula(Tensor):
    def __init__(
        self, shape: Shape, dtype: np.dtype[Any], formula: Callable[[Reader, Index], Register]
    ) -> None:
        self.shape, self.dtype, self._formula = shape, dtype, formula

    def element(self, read: Reader, index: Index) -> Register:
        return self._formula(read, index)


def _padded(length: int, dtype: np.dtype[Any]) -> int:
    """The next power of two or, for a longer row, the next multiple of the largest vector."""
    lanes = _LARGEST_VECTOR // max(dtype.itemsize, 4)
    if length <= lanes:
        return rounded(length)
    vectors = -(-length // lanes)
    return (vectors + (vectors % 8 == 0)) * lanes  # else a column would crowd a few cache sets


def room_for(shape: Shape, dtype: np.dtype[Any]) -> int:
    """The bytes that a buffer takes however it is laid out."""
    size = math.prod(shape)
    return dtype.itemsize * max([size // n * _padded(n, dtype) for n in shape if n], default=size)


class Block(NamedTuple):
    """Memory that was set aside: `size` bytes, from `start` bytes after `pointer`."""

    pointer: str
    start: int
    size: int


class Buffer(Tensor):
    """An array in a block of memory. Code that could load or store outside of either is refused.

    Its rows are padded, so that the odd elements at the end of one still move as a whole vector.
    With `dense=True` it is a plain array in C order instead.
    """

    def __init__(
        self, shape: Shape, dtype: np.dtype[Any], block: Block, dense: bool = False
    ) -> None:
        self.shape, self.dtype, self.block, self.dense = shape, dtype, block, dense
        self._stored = _BYTE if dtype == BOOL else dtype  # LLVM would pack booleans into bits
        self.lay_out(len(shape) - 1 if dense else None)

    def lay_out(self, inner: int | None) -> None:
        """Make `inner`, or else the longest axis, the one whose elements are adjacent."""
        axes = range(len(self.shape))
        self.inner = (
            max(reversed(axes), key=self.shape.__getitem__, default=0) if inner is None else inner
        )
        order = sorted(axes, key=lambda axis: axis == self.inner)
        lengths = [
            n if self.dense or axis != self.inner else _padded(n, self.dtype)
            for axis, n in enumerate(self.shape)
        ]
        self.strides = [
            math.prod(lengths[i] for i in order[order.index(axis) + 1 :]) for axis in axes
        ]

    def element(self, read: Reader, index: Index) -> Register:
        moving = [axis for axis, position in enumerate(index) if position.stride]
        if len(moving) == 1 and moving[0] != self.inner:
            if twin := read.code.twins.get((self, moving[0])):
                return twin.load(read, index)
            read.code.wanted_twins[self, moving[0]] = None
        return self.load(read, index)

    def load(self, read: Reader, index: Index) -> Register:
        """The element from this very buffer, as a loop that also writes to it needs."""
        addresses, width, whole = self._locate(read, index)
        return read.code.vector(
            [self._load(read.code, address, width, whole) for address in addresses]
        )

    def store(
        self,
        read: Reader,
        index: Index,
        value: Register,
        combine: Callable[[Register, Register], Register] | None = None,
    ) -> None:
        """Write the value, or `combine(old, value)`. Lanes that may collide go one by one."""
        code = read.code
        for axis in range(len(self.shape)):
            code.twins.pop((self, axis), None)
        addresses, width, whole = self._locate(read, index)
        for lane, address in enumerate(addresses):
            part = code.lanes(value, lane) if len(addresses) > 1 else code.widen(value, width)
            if combine is not None:
                part = combine(self._load(code, address, width, whole), part)
            if self.dtype == BOOL:
                part = code.convert("zext", part, _BYTE)
            text = str(part)
            if not whole:
                trimmed = code.let(shuffled(part, part, range(width)), self._stored)
                text = f"{self._exactly(width)} {trimmed.name}"
            code.do(f"store {text}, ptr {address}, align 1", self._stored, width)

    def _locate(self, read: Reader, index: Index) -> tuple[list[str], int, bool]:
        """Where the lanes are, how many lie at each address, and whether spare ones move too.

        Every load and store comes through here. Shapes and trip counts are constants, so the check
        holds for each run of the code, and costs nothing then.
        """
        for position, length in zip(index, self.shape, strict=True):
            low, high = position.span(read.width)
            if low < 0 or high >= length:
                raise OutOfBounds(f"an index of {self.shape} runs from {low} to {high}")
        place = weighted_sum(index, self.strides)
        addresses, width = self._addresses(read.code, place, read.width)
        whole = self._has_room(index, width)
        low, high = place.span(rounded(width) if whole and width > 1 else read.width)
        if low < 0 or (high + 1) * self.dtype.itemsize > self.block.size:
            raise OutOfBounds(f"elements {low} to {high} are not within {self.block}")
        return addresses, width, whole

    def _has_room(self, index: Index, width: int) -> bool:
        """Whether a vector has no spare lanes, or they fall into the padding of a row."""
        if width == rounded(width):
            return True
        (offset, terms, stride), length = index[self.inner], self.shape[self.inner]
        ends_row = not self.dense and stride == 1 and not terms and offset + width == length
        return ends_row and offset + rounded(width) <= _padded(length, self.dtype)

    def _exactly(self, width: int) -> str:
        return f"<{width} x {type_of(self._stored)}>"

    def _load(self, code: Code, address: str, width: int, whole: bool) -> Register:
        kind = type_of(self._stored, width) if whole else self._exactly(width)
        value = code.let(
            f"load {kind}, ptr {address}, align 1", self._stored, width, 1 if width > 1 else 0.5
        )
        if not whole:
            spread = shuffled(
                f"{kind} {value.name}", f"{kind} zeroinitializer", range(rounded(width))
            )
            value = code.let(spread, self._stored, width)
        return code.compare("ne", value, 0) if self.dtype == BOOL else value

    def _addresses(self, code: Code, place: Position, width: int) -> tuple[list[str], int]:
        """One address and the number of adjacent elements there, or else an address per lane."""
        size = self.dtype.itemsize

        def advanced(address: str, factor: int, by: Any) -> str:
            step = f"getelementptr [{abs(factor) * size} x i8], ptr {address}, "
            by = code.op("sub", 0, by, cost=0) if factor < 0 else by
            return code.let(f"{step}{by}", INT, cost=0.1).name

        def shifted(address: str, count: int) -> str:
            return code.let(f"getelementptr i8, ptr {address}, i64 {count}", INT, cost=0).name

        base = self.block.pointer
        for factor, register in place.terms:
            if register.width == 1:
                base = advanced(base, factor, register)
        start = self.block.start + place.offset * size
        gathered = [(factor, register) for factor, register in place.terms if register.width > 1]
        if not gathered and place.stride in (0, 1):
            return [shifted(base, start)], width if place.stride else 1
        addresses = []
        for lane in range(width):
            address = shifted(base, start + lane * place.stride * size)
            for factor, register in gathered:
                address = advanced(address, factor, code.lanes(register, lane))
            addresses.append(address)
        return addresses, 1


def given_array(
    shape: Shape, dtype: np.dtype[Any], pointer: str, strides: Shape | None = None
) -> Buffer:
    """An array that the code is handed, with not a byte to spare. By default it is in C order."""
    if strides is None:
        return Buffer(
            shape, dtype, Block(pointer, 0, math.prod(shape) * dtype.itemsize), dense=True
        )
    last = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    buffer = Buffer(shape, dtype, Block(pointer, 0, (last + 1) * dtype.itemsize), dense=True)
    buffer.strides = list(strides)
    adjacent = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis] == 1]
    buffer.inner = adjacent[0] if adjacent else buffer.inner
    return buffer


class Arena:
    """One block of memory, handed out piece by piece. The code knows it as %arena."""

    def __init__(self) -> None:
        self.size = 0

    def buffer(self, shape: Shape, dtype: np.dtype[Any]) -> Buffer:
        block = Block("%arena", self.size, room_for(shape, dtype))
        self.size += -(-block.size // 64) * 64
        return Buffer(shape, dtype, block)


class Frame(Code):
    """A function's code, with the memory that it works in.

    A twin is a copy of a buffer with another axis adjacent, for loops that go across its rows.
    """

    def __init__(self, vector_bytes: int, arena: Arena) -> None:
        super().__init__(vector_bytes)
        self.arena = arena
        self.stack_left = _STACK_BYTES
        self.twins: dict[tuple[Buffer, int], Buffer] = {}
        self.wanted_twins: dict[tuple[Buffer, int], None] = {}

    def temporary(self, shape: Shape, dtype: np.dtype[Any]) -> Buffer:
        size = room_for(shape, dtype)
        if size > min(_LARGEST_ON_STACK, self.stack_left):
            return self.arena.buffer(shape, dtype)
        self.stack_left -= max(size, 64)
        return Buffer(shape, dtype, Block(self.variable(f"[{size} x i8]"), 0, size))

    def cost_of(self, write: Callable[[], None], limit: float) -> float:
        """What some code would cost, or infinity if more than `limit`. It is taken back again."""
        lines, variables, arena = len(self.lines), len(self.variables), self.arena.size
        before = self.cost, self.trips, self.stack_left, self.twins
        self.cost, self.limit, self.twins, self.wanted_twins = 0, limit, self.twins.copy(), {}
        try:
            write()
            return self.cost
        except OverBudget:
            return math.inf
        finally:
            del self.lines[lines:], self.variables[variables:]
            self.cost, self.trips, self.stack_left, self.twins = before
            self.arena.size, self.limit = arena, math.inf
