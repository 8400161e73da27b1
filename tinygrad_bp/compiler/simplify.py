"""Rewrites that make a program shorter and leave its results as they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import is_
from typing import Any

import numpy as np

from ..engine.op import Array, Op, Options
from ..engine.operations.elementwise import (
    add,
    astype_op,
    divide,
    multiply,
    negative,
    power,
    subtract,
)
from ..engine.operations.indexing import index_op
from ..engine.operations.queries import bitwise_and, bitwise_or
from ..engine.operations.reductions import max_op, min_op, sum_op
from ..engine.operations.selecting import keep
from ..engine.operations.shapes import broadcast_op, reshape_op, transpose_op
from .listing import Instruction, Kind
from .primitives import is_elementwise

# Records an operation on instructions, numbers and plain arrays, and gives one of those.
Emit = Callable[[Op, Sequence[Any], Options], Any]

# (operation, position, number): with that number there, the result is the other operand.
_NEUTRAL = {
    (add, 0, 0), (add, 1, 0), (subtract, 1, 0),
    (multiply, 0, 1), (multiply, 1, 1), (divide, 1, 1), (power, 1, 1),
    (keep, 1, True), (bitwise_or, 0, 0), (bitwise_or, 1, 0),
}  # fmt: skip


def simplified(
    emit: Emit, op: Op, args: Sequence[Any], options: Options, result: Kind, floats_vary: bool
) -> Any:
    """Something simpler than `op(*args)`, or None.

    With `floats_vary`, a Python float may be a setting that is 1.0 only for now, and so stays.
    """
    if is_elementwise(op):
        return _elementwise(emit, op, args, options, result, floats_vary)
    x = args[0]
    same = getattr(x, "shape", None) == result.shape and x.dtype == result.dtype
    if op is reshape_op or op is broadcast_op:
        if same:
            return x
        return emit(op, x.args, options) if _made_by(x, op) else None
    if op is transpose_op:
        axes = options["axes"]
        if _made_by(x, op):
            return emit(op, x.args, {"axes": tuple(x.options["axes"][i] for i in axes)})
        return x if list(axes) == sorted(axes) else None
    if op is index_op and same and all(entry in (..., slice(None)) for entry in options["pattern"]):
        return x
    if op in (sum_op, max_op, min_op) and x.dtype == result.dtype:
        combines_nothing = all(x.shape[axis] == 1 for axis in options["axis"])
        return emit(reshape_op, [x], {"shape": result.shape}) if combines_nothing else None
    return None


def _elementwise(
    emit: Emit, op: Op, args: Sequence[Any], options: Options, result: Kind, floats_vary: bool
) -> Any:
    # Work on what was broadcast, not on its copies. This is how `ones * x` becomes `1 * x`.
    if result.shape and not all(map(is_, cores := list(map(_before_broadcast, args)), args)):
        return emit(broadcast_op, [emit(op, cores, options)], {"shape": result.shape})

    if len(args) == 1:
        if op is negative and _made_by(args[0], negative):
            return args[0].args[0]
        return args[0] if op is astype_op and args[0].dtype == result.dtype else None
    for position, number in enumerate(args if len(args) == 2 else ()):
        if type(number) in (Instruction, np.ndarray) or (floats_vary and type(number) is float):
            continue
        other = args[1 - position]
        if other.dtype != result.dtype:
            continue
        is_always_true = op is bitwise_and and number is np.True_ and other.dtype == bool
        if (op, position, number) in _NEUTRAL or is_always_true:
            return other
        if op is multiply and number == -1:
            return emit(negative, [other], {})
    return None


def _made_by(x: Any, op: Op) -> bool:
    return type(x) is Instruction and x.op is op


def _before_broadcast(x: Any) -> Any:
    if _made_by(x, broadcast_op):
        core = x.args[0]
        is_a_number = type(core) is Instruction and core.value is not None and not core.shape
        return core.value if is_a_number else core
    return x.flat[0] if is_uniform(x) else x


def is_uniform(x: Array) -> bool:
    """Whether x is a plain array that holds one number throughout, bit for bit."""
    if type(x) is not np.ndarray or x.size == 0:
        return False
    first = x.flat[0].tobytes()
    return bool(x.flat[-1].tobytes() == first and x.tobytes() == first * x.size)
