"""A kernel that loops over batches, with a traced step inside it.

Like any compiled program, it takes arrays and makes new ones. In between, the state lives in the
kernel's own memory, where each step overwrites it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..capture import Captured
from ..listing import Instruction
from . import kernels
from .entry import CONSTANTS, FIRST_INPUT
from .ir import BOOL, INT, Register
from .library import base_pointer
from .lowering import Lowering
from .pieces import LONGEST_KERNEL
from .pointwise import cast
from .table import packed
from .tensors import Buffer, Formula, Frame, Index, Reader, Tensor, given_array

_FLOAT = np.dtype(np.float64)

# The loop's first inputs; then come the data and the state. `counts` holds the whole numbers below.
RESULTS = 4  # numbers that each step gives before its new state. Each has an array, by step
_ARRAYS = ("orders", *[f"results{i}" for i in range(RESULTS)], "draws", "counts")
_COUNTS = ("start", "stop", "row_count", "steps_per_epoch")

_BEFORE_A_STEP = """
  %start_epoch = udiv i64 %start, %steps_per_epoch
  %start_batch = urem i64 %start, %steps_per_epoch
  br label %entry
entry:
  br label %loop
loop:
  %step = phi i64 [%start, %entry], [%next_step, %advance]
  %epoch = phi i64 [%start_epoch, %entry], [%next_epoch, %advance]
  %batch = phi i64 [%start_batch, %entry], [%next_batch, %advance]
  %drawn = phi ptr [%draws, %entry], [%next_drawn, %advance]
  %first_of_epoch = mul i64 %epoch, %row_count
  %order = getelementptr i64, ptr %orders, i64 %first_of_epoch
  %rows = getelementptr [{batch_size} x i64], ptr %order, i64 %batch
  %next_step = add i64 %step, 1
  %following_batch = add i64 %batch, 1
  %is_last = icmp eq i64 %next_step, %stop
  %ends_epoch = icmp eq i64 %following_batch, %steps_per_epoch
  br i1 %ends_epoch, label %batch{final}, label %batch0
"""
_AFTER_A_STEP = """
advance:
  %draw_count = select i1 %ends_epoch, i64 {final_draws}, i64 {full_draws}
  %next_drawn = getelementptr double, ptr %drawn, i64 %draw_count
  %carry = zext i1 %ends_epoch to i64
  %next_epoch = add i64 %epoch, %carry
  %next_batch = select i1 %ends_epoch, i64 0, i64 %following_batch
  br i1 %is_last, label %finished, label %loop
finished:
"""


def fits_one_loop(traced: Mapping[int, Captured]) -> bool:
    """Whether the steps are short enough to compile whole, and use the same state."""
    full, *_, final = *traced.values(), *traced.values()
    size = sum(
        max(len(x.args) // 2, 1) for step in traced.values() for x in step.listing.instructions
    )
    is_alike = (full.reads, full.writes, full.clears) == (final.reads, final.writes, final.clears)
    return is_alike and size <= 2 * LONGEST_KERNEL


def program_of(traced: Mapping[int, Captured]) -> tuple[Any, ...]:
    """All that the loop's machine code depends on."""
    return tuple(
        ("\n".join(step.listing.lines()), step.arguments, len(step.draws), *_updates(step).items())
        for step in traced.values()
    )


def _updates(step: Captured) -> dict[int, int]:
    """For each slot that the step reads and then writes, its place in each of those lists."""
    places = {slot: i for i, slot in enumerate(step.writes)}
    return {i: places[slot] for i, slot in enumerate(step.reads) if slot in places}


def write_loop(steps: list[Captured], code: Frame) -> None:
    for i, name in enumerate(_ARRAYS):
        code.lines.append(f"%{name} = bitcast ptr {base_pointer(code, FIRST_INPUT + i)} to ptr")
    for i, name in enumerate(_COUNTS):
        at = code.let(f"getelementptr i64, ptr %counts, i64 {i}", INT)
        code.lines.append(f"%{name} = load i64, ptr {at.name}")

    full, updates = steps[0], _updates(steps[0])
    first = FIRST_INPUT + len(_ARRAYS)
    data = [base_pointer(code, first + i) for i in range(full.arguments)]
    arrays = [
        *full.listing.inputs[full.arguments :][: len(full.reads)],
        *full.listing.outputs[RESULTS:],
    ]
    buffers = [
        given_array(x.shape, x.dtype, base_pointer(code, base))
        for base, x in enumerate(arrays, first + len(data))
    ]
    state, outputs = buffers[: len(full.reads)], buffers[len(full.reads) :]
    for i in updates:
        given, state[i] = state[i], code.arena.buffer(state[i].shape, state[i].dtype)
        kernels.copy_rarely(code, given, state[i])
    constants = [x for step in steps for x in step.listing.constants]
    block = base_pointer(code, CONSTANTS)
    places = {
        x: given_array(x.shape, x.dtype, _after(code, block, start))
        for x, start in zip(constants, packed(constants)[1], strict=True)
    }

    batch_size = full.listing.inputs[0].shape[0]
    code.lines.append(_BEFORE_A_STEP.format(batch_size=batch_size, final=len(steps) - 1))
    for i, step in enumerate(steps):
        code.lines.append(f"batch{i}:")
        code.twins = {}
        _write_step(code, step, data, state, outputs, places)
        code.lines.append("br label %advance")
    code.lines.append(_AFTER_A_STEP.format(full_draws=full.drawn, final_draws=steps[-1].drawn))
    code.twins = {}
    for i, place in updates.items():
        kernels.copy_rarely(code, state[i], outputs[place])


def _write_step(
    code: Frame,
    step: Captured,
    data: list[str],
    state: list[Buffer],
    outputs: list[Buffer],
    constants: Mapping[Instruction, Buffer],
) -> None:
    listing, updates = step.listing, _updates(step)
    batches, rest = listing.inputs[: len(data)], listing.inputs[len(data) :]
    tensors: dict[Instruction, Tensor] = {**constants, **dict(zip(rest, state, strict=False))}
    drawn = 0
    for draw in rest[len(state) :]:
        tensors[draw] = given_array(draw.shape, _FLOAT, _after(code, "%drawn", 8 * drawn))
        drawn += draw.size
    rows = _checked_rows(code, batches[0].shape[0])
    for batch, pointer in zip(batches, data, strict=True):
        loaded = tensors[batch] = code.temporary(batch.shape, batch.dtype)
        kernels.copy(code, _batch_of(batch, pointer, rows), loaded, free=True)

    written, is_update = listing.outputs[RESULTS:], set(updates.values())
    results = Lowering(code, tensors).run(
        listing,
        results=listing.outputs[:RESULTS],
        updates={rest[i]: written[place] for i, place in updates.items()},
        # What no step reads, as a gradient, is needed from the last one only.
        extras=[(new, outputs[i]) for i, new in enumerate(written) if i not in is_update],
        wants_extras=Register("%is_last", BOOL),
    )
    for i, result in enumerate(results):
        pointer = code.let(f"getelementptr double, ptr %results{i}, i64 %step", INT, cost=0).name
        given_array((), _FLOAT, pointer).store(Reader(code), (), cast(code, result, _FLOAT))


def _after(code: Frame, pointer: str, count: int) -> str:
    return code.let(f"getelementptr i8, ptr {pointer}, i64 {count}", INT, cost=0).name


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
