"""The machine code of a training run: a loop over steps, around the lowered step itself."""

from __future__ import annotations

import math
import threading
from collections import OrderedDict
from typing import Any

import numpy as np

from ..compiler.listing import Instruction
from ..compiler.native import kernels
from ..compiler.native.ir import BOOL, INT, Register
from ..compiler.native.jit import MachineCode, vector_bytes
from ..compiler.native.lowering import Lowering
from ..compiler.native.pointwise import cast
from ..compiler.native.tensors import (
    Arena,
    Buffer,
    Formula,
    Frame,
    Index,
    Position,
    Reader,
    Tensor,
    given_array,
)
from .traced import TracedStep, program_of

_FLOAT = np.dtype(np.float64)

# What the loop reads from its array of arguments: addresses, and then whole numbers.
POINTERS = ("arena", "x", "y", "orders", "sums", "stream", "draw")
INTEGERS = ("row_count", "order_stride", "steps_per_epoch")

_STEP = (
    "@step{}(ptr noalias %arena, ptr noalias %x, ptr noalias %y, ptr noalias %rows, "
    "ptr noalias %sums, i64 %row_count, i1 %is_last, ptr %stream, ptr %draw) noinline"
)
_CALL = (
    "call i1 @step{}(ptr %arena, ptr %x, ptr %y, ptr %rows, ptr %epoch_sums, i64 %row_count, "
    "i1 %is_last, ptr %stream, ptr %draw)"
)
_LOOP = """
define i64 @run(ptr %arguments, i64 %start, i64 %stop) nounwind {{
entry:
  {load_arguments}
  %start_epoch = udiv i64 %start, %steps_per_epoch
  %start_batch = urem i64 %start, %steps_per_epoch
  br label %loop
loop:
  %step = phi i64 [%start, %entry], [%next_step, %advance]
  %epoch = phi i64 [%start_epoch, %entry], [%next_epoch, %advance]
  %batch = phi i64 [%start_batch, %entry], [%next_batch, %advance]
  %order_offset = mul i64 %epoch, %order_stride
  %order = getelementptr i8, ptr %orders, i64 %order_offset
  %rows = getelementptr [{batch_size} x i64], ptr %order, i64 %batch
  %epoch_sums = getelementptr [2 x double], ptr %sums, i64 %epoch
  %next_step = add i64 %step, 1
  %following_batch = add i64 %batch, 1
  %is_last = icmp eq i64 %next_step, %stop
  %ends_epoch = icmp eq i64 %following_batch, %steps_per_epoch
  br i1 %ends_epoch, label %final_batch, label %full_batch
full_batch:
  %full_ok = {call_full}
  br i1 %full_ok, label %advance, label %failed
final_batch:
  %final_ok = {call_final}
  br i1 %final_ok, label %advance, label %failed
advance:
  %carry = zext i1 %ends_epoch to i64
  %next_epoch = add i64 %epoch, %carry
  %next_batch = select i1 %ends_epoch, i64 0, i64 %following_batch
  br i1 %is_last, label %finished, label %loop
finished:
  ret i64 %stop
failed:
  ret i64 %step
}}
"""


class NativeLoop:
    """The code for some traced steps, and where in its arena it expects each array.

    It holds no numbers: parameters, learning rates and constants are put in at run time.
    """

    def __init__(self, steps: list[TracedStep]) -> None:
        self.arena = arena = Arena()
        first = steps[0]
        self.state = [arena.buffer(x.shape, x.dtype) for x in first.state]
        self.rates = arena.buffer((len(first.listing.inputs) - len(first.state) - 2,), _FLOAT)
        self.constants = [
            [arena.buffer(x.shape, x.dtype) for x in s.listing.constants] for s in steps
        ]
        self.gradients = {
            i: arena.buffer(self.state[i].shape, self.state[i].dtype)
            for i in sorted({i for step in steps for i in step.reached})
        }
        codes = [self._step(*pair) for pair in zip(steps, self.constants, strict=True)]
        loads = [
            f"%{name}.at = getelementptr i64, ptr %arguments, i64 {i}\n"
            f"  %{name} = load {'ptr' if name in POINTERS else 'i64'}, ptr %{name}.at"
            for i, name in enumerate(POINTERS + INTEGERS)
        ]
        loop = _LOOP.format(
            load_arguments="\n  ".join(loads),
            batch_size=first.rows,
            call_full=_CALL.format(0),
            call_final=_CALL.format(len(steps) - 1),
        )
        declarations = sorted({line for code in codes for line in code.declarations})
        functions = [code.function(_STEP.format(i)) for i, code in enumerate(codes)]
        self.machine = MachineCode("\n".join([*declarations, *functions, loop]))

    def _step(self, step: TracedStep, constants: list[Buffer]) -> Frame:
        code, listing = Frame(vector_bytes(), self.arena), step.listing
        x, y, *rates = listing.inputs[: -len(step.state)]
        given = zip([*step.state, *listing.constants], [*self.state, *constants], strict=True)
        lowering = Lowering(code, dict(given))
        rows = _checked_rows(code, step.rows)
        for batch, pointer in ((x, "%x"), (y, "%y")):
            loaded = lowering.tensors[batch] = code.temporary(batch.shape, batch.dtype)
            kernels.copy(code, _batch_of(batch, pointer, rows), loaded, free=True)
        for i, rate in enumerate(rates):
            lowering.tensors[rate] = _scalar(Reader(code)(self.rates, [Position(i)]))

        results = lowering.run(
            listing,
            results=listing.outputs[:2],
            updates={step.state[i]: new for i, new in zip(step.updated, step.updates, strict=True)},
            extras=[
                (g, self.gradients[i]) for i, g in zip(step.reached, step.gradients, strict=True)
            ],
            wants_extras=Register("%is_last", BOOL),
        )
        loss, metric = (cast(code, result, _FLOAT) for result in results)
        code.fail_if(code.compare("ueq", code.intrinsic("fabs", loss), np.inf))
        for i, mean in enumerate((loss, metric)):
            total = code.op("fmul", mean, step.rows)
            given_array((2,), _FLOAT, "%sums").store(
                Reader(code), [Position(i)], total, lambda old, new: code.op("fadd", old, new)
            )
        return code


def _scalar(register: Register) -> Tensor:
    return Formula((), register.dtype, lambda read, index: register)


def _checked_rows(code: Frame, count: int) -> Buffer:
    """The numbers of a batch's rows. How many the data has is known only when the code runs."""
    rows = given_array((count,), INT, "%rows")

    def check(read: Reader, index: Index) -> None:
        code.fail_if(code.compare("uge", read(rows, index), Register("%row_count", INT)))

    kernels.each_element(code, rows.shape, INT, check, in_order=0)
    return rows


def _batch_of(batch: Instruction, pointer: str, rows: Buffer) -> Tensor:
    """data[rows], for the data in C order at `pointer`. Each row is an array of its own."""
    shape, dtype = batch.shape[1:], batch.dtype
    row_type = f"[{math.prod(shape) * dtype.itemsize} x i8]"

    def in_row(read: Reader, index: Index) -> Register:
        address = f"getelementptr {row_type}, ptr {pointer}, {read(rows, index[:1])}"
        row = given_array(shape, dtype, read.code.let(address, INT, cost=0.1).name)
        return row.load(read, index[1:])

    def element(read: Reader, index: Index) -> Register:
        first, *rest = index
        if not first.stride:
            return in_row(read, index)
        lanes = [first._replace(offset=first.offset + i, stride=0) for i in range(read.width)]
        return read.code.vector([in_row(Reader(read.code), [lane, *rest]) for lane in lanes])

    return Formula(batch.shape, dtype, element)


_CACHE_SIZE = 64
_cache: OrderedDict[Any, NativeLoop] = OrderedDict()
_cache_lock = threading.Lock()


def is_compiled(steps: list[TracedStep]) -> bool:
    return program_of(steps) in _cache


def compiled(steps: list[TracedStep]) -> NativeLoop:
    """The loop for these steps, compiled only if no recent run had the same program."""
    key = program_of(steps)
    with _cache_lock:
        _cache[key] = _cache.pop(key) if key in _cache else NativeLoop(steps)
        if len(_cache) > _CACHE_SIZE:
            _cache.popitem(last=False)
        return _cache[key]
