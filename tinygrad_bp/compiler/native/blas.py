"""Large matrix products, which machine code hands to NumPy's own loop for matmul, and so to BLAS.

BLAS works in blocks that fit the cache, and on several threads. Our loops win only while a product
is too small to repay a call.
"""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from ...engine.op import Shape
from ...engine.operations.products import matmul
from ..listing import Instruction
from .ir import INT
from .tensors import Buffer, Frame

SMALLEST = 1 << 19  # multiplications, in one product of two matrices
_THINNEST = 8  # rows or columns. Below that, the time goes into reading the numbers


class _Ufunc(ctypes.Structure):
    """How the PyUFuncObject of NumPy's C API begins."""

    _fields_ = (
        ("header", ctypes.c_byte * object.__basicsize__),
        ("nin", ctypes.c_int),
        ("nout", ctypes.c_int),
        ("nargs", ctypes.c_int),
        ("identity", ctypes.c_int),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),  # one for each of its `types`
    )


def is_for_blas(x: Instruction) -> bool:
    if x.op is not matmul or x.dtype.char not in "fd" or not x.size:
        return False
    a, b = x.args
    if min(len(a.shape), len(b.shape)) < 2 or not a.dtype == b.dtype == x.dtype:
        return False
    lengths = (*a.shape[-2:], b.shape[-1])
    return min(lengths) >= _THINNEST and math.prod(lengths) >= SMALLEST


class Matrices(NamedTuple):
    """A stack of matrices in a buffer, perhaps with its axes in another order."""

    buffer: Buffer
    axes: Shape

    @property
    def shape(self) -> Shape:
        return tuple(self.buffer.shape[axis] for axis in self.axes)

    @property
    def strides(self) -> Shape:
        return tuple(self.buffer.strides[axis] for axis in self.axes)

    def suit_blas(self) -> bool:
        """Whether they lie row by row or column by column, with no overlap."""
        (rows, columns), (down, across) = self.shape[-2:], self.strides[-2:]
        return (across == 1 and down >= columns) or (down == 1 and across >= rows)


def multiply(code: Frame, a: Matrices, b: Matrices, result: Buffer) -> None:
    """result = a @ b, where all three suit BLAS."""
    size, batch = result.dtype.itemsize, result.shape[:-2]
    operands = (a, b, Matrices(result, tuple(range(len(result.shape)))))
    lengths = _words(code, [1, *a.shape[-2:], b.shape[-1]])
    steps = _words(code, [0, 0, 0, *[size * n for x in operands for n in x.strides[-2:]]])
    types = "ff->f" if result.dtype == np.float32 else "dd->d"
    loop = _Ufunc.from_address(id(np.matmul)).functions[np.matmul.types.index(types)]

    def call(counters: list[Any]) -> None:
        if len(counters) < len(batch):
            with code.loop(batch[len(counters)]) as counter:
                return call([*counters, counter])
        addresses = []
        for x in operands:
            offset: Any = x.buffer.block.start
            own = zip(counters[::-1], x.shape[-3::-1], x.strides[-3::-1], strict=False)
            for counter, length, stride in own:
                offset = code.op(
                    "add", code.op("mul", counter, size * stride * (length > 1)), offset
                )
            start = code.let(f"ptrtoint ptr {x.buffer.block.pointer} to i64", INT)
            addresses.append(code.op("add", start, offset).name)
        function = code.let(f"inttoptr i64 {loop} to ptr", INT).name
        arguments = f"ptr {_words(code, addresses)}, ptr {lengths}, ptr {steps}, ptr null"
        code.do(f"call void {function}({arguments})")

    call([])


def _words(code: Frame, numbers: list[Any]) -> str:
    """The address of an array of these 64-bit integers."""
    array = code.variable(f"[{len(numbers)} x i64]")
    for i, number in enumerate(numbers):
        place = code.let(f"getelementptr i64, ptr {array}, i64 {i}", INT)
        code.do(f"store i64 {number}, ptr {place.name}")
    return array
