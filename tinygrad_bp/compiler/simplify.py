"""Rewrites that make a program shorter and leave its results as they are."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import Any

import numpy as np

from ..engine.op import Array, Op, Operand, Options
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
from .primitives import is_elementwise

# (operation, position, number): with that number there, the result is the other operand.
_NEUTRAL = {
    (add, 0, 0), (add, 1, 0), (subtract, 1, 0),
    (multiply, 0, 1), (multiply, 1, 1), (divide, 1, 1), (power, 1, 1),
    (keep, 1, True), (bitwise_or, 0, 0), (bitwise_or, 1, 0),
}  # fmt: skip


def simplified(op: Op, args: Sequence[Any], options: Options, example: Array) -> Array:
    """Something simpler than `op(*args)`, whose result is like `example`; or None."""
    if is_elementwise(op):
        return _elementwise(op, args, options, example)
    x = args[0]
    same = getattr(x, "shape", None) == example.shape and x.dtype == example.dtype
    if op is reshape_op or op is broadcast_op:
        if same:
            return x
        return op(x.operands[0], **options) if _made_by(x, op) else None
    if op is transpose_op:
        axes = options["axes"]
        if _made_by(x, op):
            return op(x.operands[0], axes=tuple(x.instruction.options["axes"][i] for i in axes))
        return x if list(axes) == sorted(axes) else None
    if op is index_op and same and all(entry in (..., slice(None)) for entry in options["pattern"]):
        return x
    if op in (sum_op, max_op, min_op) and x.size == example.size and x.dtype == example.dtype:
        return reshape_op(x, shape=example.shape)
    return None


def _elementwise(op: Op, args: Sequence[Any], options: Options, example: Array) -> Array:
    # Work on what was broadcast, not on its copies. This is how `ones * x` becomes `1 * x`.
    cores = [_before_broadcast(arg) for arg in args]
    if not all(map(is_, cores, args)):
        return broadcast_op(op(*cores, **options), shape=example.shape)

    if op is negative and _made_by(args[0], negative):
        return args[0].operands[0]
    if op is astype_op and args[0].dtype == example.dtype:
        return args[0]
    for position, number in enumerate(args if len(args) == 2 else ()):
        other = args[1 - position]
        if isinstance(number, (Operand, np.ndarray)) or other.dtype != example.dtype:
            continue
        is_always_true = op is bitwise_and and number is np.True_ and other.dtype == bool
        if (op, position, number) in _NEUTRAL or is_always_true:
            return other
        if op is multiply and number == -1:
            return -other
    return None


def _made_by(x: Any, op: Op) -> bool:
    return isinstance(x, Operand) and x.instruction.op is op  # type: ignore[attr-defined]


def _before_broadcast(x: Any) -> Any:
    if _made_by(x, broadcast_op):
        return x.operands[0]
    return x.flat[0] if is_uniform(x) else x


def is_uniform(x: Any) -> bool:
    """Whether x is a plain array that holds one number throughout, bit for bit."""
    if not isinstance(x, np.ndarray) or x.size == 0:
        return False
    first = x.flat[0].tobytes()
    return bool(x.flat[-1].tobytes() == first and x.tobytes() == first * x.size)
