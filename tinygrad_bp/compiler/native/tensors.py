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
from .ir import BOOL, INT, Code, Register, type_of

_BYTE = np.dtype(np.uint8)


class Position(NamedTuple):
    """A place along one axis: offset + Σ factor · register, moving on by `stride` in each lane."""

    offset: int = 0
    terms: tuple[tuple[int, Register], ...] = ()
    stride: int = 0

    def plus(self, other: Position) -> Position:
        return Position(self.offset + other.offset, self.terms + other.terms, self.stride + other.stride)

    def times(self, factor: int) -> Position:
        terms = tuple([(factor * old, register) for old, register in self.terms])
        return Position(factor * self.offset, terms, factor * self.stride)


def weighted_sum(positions: Sequence[Position], weights: Sequence[int]) -> Position:
    total = Position()
    for position, weight in zip(positions, weights, strict=True):
        total = total.plus(position.times(weight))
    return total


Index = Sequence[Position]


class Reader:
    """Reads elements for one pass of a loop's body, `width` lanes at a time, and each only once."""

    def __init__(self, code: Code, width: int = 1) -> None:
        self.code, self.width = code, width
        self._known: dict[Any, Register] = {}

    def __call__(self, tensor: Tensor, index: Index) -> Register:
        """The element at `index`, which may be that of a larger shape that broadcasts the tensor."""
        own = index[len(index) - len(tensor.shape) :]
        key = tensor, tuple([Position() if n == 1 else i for i, n in zip(own, tensor.shape, strict=True)])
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


class Buffer(Tensor):
    """An array that starts `start` bytes after `pointer`. Its elements are adjacent along `inner`."""

    def __init__(
        self, shape: Shape, dtype: np.dtype[Any], pointer: str, start: int = 0, inner: int | None = None
    ) -> None:
        self.shape, self.dtype, self.pointer, self.start = shape, dtype, pointer, start
        self._stored = _BYTE if dtype == BOOL else dtype  # LLVM would pack booleans into bits
        self.lay_out(inner)

    def lay_out(self, inner: int | None) -> None:
        """Make `inner`, or else the longest axis, the one that vectors can be loaded along."""
        axes = range(len(self.shape))
        if inner is None:
            inner = max(reversed(axes), key=self.shape.__getitem__, default=0)
        order = sorted(axes, key=lambda axis: axis == inner)
        self.strides = [math.prod(self.shape[i] for i in order[order.index(a) + 1 :]) for a in axes]

    def view(self, memory: Any) -> Any:
        """The NumPy array at this buffer's place in `memory`."""
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, memory, self.start, strides)

    def element(self, read: Reader, index: Index) -> Register:
        addresses, width = self._addresses(read.code, index, read.width)
        return read.code.vector([self._load(read.code, address, width) for address in addresses])

    def store(
        self,
        read: Reader,
        index: Index,
        value: Register,
        combine: Callable[[Register, Register], Register] | None = None,
    ) -> None:
        """Write the value, or `combine(old, value)`. Lanes that may collide go one by one."""
        code = read.code
        addresses, width = self._addresses(code, index, read.width)
        for lane, address in enumerate(addresses):
            part = code.lanes(value, lane) if len(addresses) > 1 else code.widen(value, width)
            if combine is not None:
                part = combine(self._load(code, address, width), part)
            if self.dtype == BOOL:
                part = code.convert("zext", part, _BYTE)
            code.do(f"store {part}, ptr {address}, align 1", self._stored, width)

    def _load(self, code: Code, address: str, width: int) -> Register:
        text = f"load {type_of(self._stored, width)}, ptr {address}, align 1"
        value = code.let(text, self._stored, width, cost=1 if width > 1 else 0.5)
        return code.compare("ne", value, 0) if self.dtype == BOOL else value

    def _addresses(self, code: Code, index: Index, width: int) -> tuple[list[str], int]:
        """One address and the number of adjacent elements there, or else an address per lane."""
        size = self.dtype.itemsize
        place = weighted_sum(index, self.strides)

        def advanced(address: str, factor: int, by: Any) -> str:
            step = f"getelementptr [{abs(factor) * size} x i8], ptr {address}, "
            by = code.op("sub", 0, by, cost=0) if factor < 0 else by
            return code.let(f"{step}{by}", INT, cost=0.1).name

        def shifted(address: str, count: int) -> str:
            return code.let(f"getelementptr i8, ptr {address}, i64 {count}", INT, cost=0).name

        base = self.pointer
        for factor, register in place.terms:
            if register.width == 1:
                base = advanced(base, factor, register)
        start = self.start + place.offset * size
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


class Arena:
    """One block of memory, handed out piece by piece. The code knows it as %arena."""

    def __init__(self) -> None:
        self.size = 0

    def buffer(self, shape: Shape, dtype: np.dtype[Any], inner: int | None = None) -> Buffer:
        buffer = Buffer(shape, dtype, "%arena", self.size, inner)
        self.size += -(-math.prod(shape) * dtype.itemsize // 64) * 64
        return buffer

    def allocate(self) -> Any:
        memory = np.zeros(self.size + 64, np.uint8)
        return memory[-memory.ctypes.data % 64 :]  # on a cache line, as each buffer then is
