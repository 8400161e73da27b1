"""Two shortcuts past the call of an Op, which on a tiny array takes as long as the arithmetic."""

from __future__ import annotations

from numpy import float32, float64, ndarray

from . import value as core
from .op import Array, Op
from .operations.elementwise import sigmoid
from .recording import is_recording
from .tracing import TRACES

_PLAIN = {float64, ndarray, float32}


def through(value: core.Value, op: Op, *args: Array) -> Array:
    """`op(*args)`, for a layer that knows which Value among them will take it."""
    return value._apply(op, args, {})


def unary(value: core.Value, op: Op) -> Array:
    """`-v` and `v.tanh()`: Value's `_apply`, cut down to one input as `_binary` is to two."""
    x = value._data
    if TRACES or value._is_lent or type(x) not in _PLAIN or value._logits is not None:
        return op(value)
    if value.requires_grad and is_recording():
        result = core.new_node(op.forward(x), op, (value,), (x,))
    else:
        result = core.new_node(op.forward(x))
    if op is sigmoid:  # see logits.py
        result._logits = value if result.requires_grad else None, x, result._data
    return result
