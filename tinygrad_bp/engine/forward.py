"""Running an operation's forward for a graph: on numbers that will still be there for its rules.

The rules run later. By then a user may have written into an array that went in, so any such array
is copied first.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy import float64, ndarray

from . import value as core
from .op import Array, Op, Operand, Options
from .operations.indexing import index_op
from .operations.variants import Query, VariadicOp
from .standins import StandIn
from .storage import FLOATS, LARGE, as_floats, as_numbers, snapshot
from .tracing import TRACES, own

_IMMUTABLE = (float, int, np.floating, np.integer, np.bool_)
_HUGE = 15_000  # elements: about where glibc starts to hand memory back
_PLAIN_OPTIONS = {tuple, int, bool, float, str}


def run_forward(
    op: Op, args: Sequence[Array], options: Options, tracked: bool
) -> tuple[Array, list[Array], Options]:
    """The output, and the inputs and options to save beside it."""
    if tracked and len(args) != op.arity:
        _require_rules(op, args)
    saved: list[Array] = []
    exposed: tuple[Array, ...] = ()  # arrays that a user can write into, and that were not copied
    forward = op.forward
    data: Array
    for arg in args:
        if type(arg) is ndarray and arg.dtype.kind in "fiub":
            data = arg
        elif isinstance(arg, core.Value):
            arg = own(arg) if TRACES else arg
            data = arg._data
            if not arg._is_lent:
                if type(data) is not ndarray and isinstance(data, Operand):
                    forward = op
                saved.append(data)
                continue
        else:
            data = arg if isinstance(arg, _IMMUTABLE) else as_numbers(arg)

        if type(data) is not ndarray:
            if isinstance(data, Operand):
                data, forward = snapshot(data), op  # the stand-in has its turn next
        elif tracked and data.size < LARGE:
            data = data.copy()
        # To copy all of a large array for each row that is read would take quadratic time.
        elif tracked and op.rules and not (op is index_op and not saved):
            data = snapshot(data)
        else:
            exposed += (data,)
        saved.append(data)

    if type(saved[0]) is ndarray and saved[0].size > _HUGE:
        _reuse_freed_memory()
    if options:
        options = _kept(op, options)
        out = forward(*saved, **options)
    else:
        out = forward(*saved)
    if not op.rules:
        return out, saved, options
    if type(out) is ndarray and out.ndim and out.dtype in FLOATS:
        for array in exposed:
            if out is array or (out.base is not None and np.may_share_memory(out, array)):
                out = out.copy()
    elif type(out) is not float64:
        out = _as_output(op, out)
    return out, saved, options


@cache
def _reuse_freed_memory() -> None:
    """Make and free one large block, once, and only in a program that computes on large arrays.

    Each step frees arrays that the next allocates again. glibc hands such memory back to the
    system, and then faults it in page by page, unless it has seen a larger block freed.
    """
    np.empty(31 << 20, np.uint8)


def _require_rules(op: Op, args: Sequence[Array]) -> None:
    if isinstance(op, Query | VariadicOp):
        return
    for position, arg in enumerate(args):
        has_rule = position < len(op.rules) and op.rules[position] is not None
        if not has_rule and isinstance(arg, core.Value) and arg.requires_grad:
            raise TypeError(
                f"{op.name} has no derivative rule for input {position}, which is a tracked Value. "
                "Give that input a rule, or pass v.detach()"
            )


def _kept(op: Op, options: Options) -> Options:
    for name, option in options.items():
        if type(option) in _PLAIN_OPTIONS:
            continue
        if type(option) is ndarray or type(option) is list:
            options = {**options, name: snapshot(option)}
        elif isinstance(option, core.Value):
            raise TypeError(f"{op.name} got a Value as the option {name}=; pass it by position")
    return options


def _as_output(op: Op, out: Any) -> Array:
    if type(out) is np.float32 or (isinstance(out, StandIn) and out.dtype in FLOATS):
        return out
    if isinstance(out, core.Value | tuple) or out is None:
        raise TypeError(
            f"the forward of {op.name} returned {type(out).__name__}. It must return one plain "
            "array, and take every Value that it uses as an input. For several, declare a TupleOp"
        )
    return as_floats(out)
