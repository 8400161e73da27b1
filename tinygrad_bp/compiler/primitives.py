"""The primitives. Every other operation is traced through its forward until only these are left.

Which operations they are follows from their declarations: see the kinds in engine/declaring.py.
"""

from __future__ import annotations

from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from ..engine.numpy_api import is_elementwise_ufunc
from ..engine.op import Op
from ..engine.operations.elementwise import astype_op
from ..engine.operations.selecting import keep, where_op
from ..engine.operations.variants import Foreign, Query
from ..engine.randomness import generator

uniform = Query("uniform", lambda shape: generator().random(shape), kind="effect")

_NOT_UFUNCS = (where_op, keep, astype_op)  # the elementwise primitives that are no ufunc


def is_primitive(op: Op) -> bool:
    if op.kind == "elementwise":  # a forward in Python is made of other operations, as sigmoid's is
        return type(op.forward) is not FunctionType or op in _NOT_UFUNCS
    return op.kind not in ("composite", "batching")


def is_elementwise(op: Op | None) -> bool:
    """Whether it is an elementwise primitive."""
    return op is not None and op.kind == "elementwise" and is_primitive(op)


def is_view(op: Op | None) -> bool:
    return op is not None and op.kind == "view"


def is_effect(op: Op | None) -> bool:
    """Whether it stays in a program even if nothing uses its result."""
    return op is not None and op.kind == "effect"


def ufunc_name(op: Op) -> str | None:
    """The name in NumPy of the ufunc that an elementwise primitive computes, if there is one."""
    function: Any = op.numpy if op.is_built_in and op.numpy else op.forward
    if is_elementwise(op) and isinstance(function, np.ufunc):
        name: str = function.__name__
        if getattr(np, name, None) is function:
            return name
    return None


def is_called_as_it_is(op: Op) -> bool:
    """Whether a program knows nothing of it but its forward."""
    if is_elementwise(op):
        return op not in _NOT_UFUNCS and ufunc_name(op) is None
    return op.kind in ("opaque", "stacked")


@cache
def primitive_for(function: Any) -> Op:
    """A primitive for one of NumPy's other functions, which a forward may call."""
    if is_elementwise_ufunc(function):
        return Query(function.__name__, function, kind="elementwise")
    return Query(function.__name__, function, kind="opaque")


def foreign_function(op: Op) -> Foreign | None:
    """The function of NumPy's or SciPy's that one of our operations calls as it is, if any."""
    forward = getattr(op.forward, "__wrapped__", op.forward)
    return forward if isinstance(forward, Foreign) else None
