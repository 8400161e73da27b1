"""The primitives. Every other operation is traced through its forward until only these are left."""

from __future__ import annotations

from functools import cache

import numpy as np

from ..engine.numpy_api import FUNCTIONS
from ..engine.op import Op, Query
from ..engine.operations import (
    elementwise,
    indexing,
    products,
    queries,
    reductions,
    selecting,
    shapes,
)
from ..engine.operations.prod import prod_op
from ..engine.randomness import generator

# Each elementwise operation whose forward is one NumPy call, and that call.
UFUNCS: dict[Op, np.ufunc] = {
    op: function
    for function, op in FUNCTIONS.items()
    if isinstance(function, np.ufunc)
    and isinstance(op, Op)
    and op not in (elementwise.identity, elementwise.logaddexp, products.matmul)
}

VIEWS = {shapes.reshape_op, shapes.transpose_op, shapes.broadcast_op, indexing.index_op}
REDUCTIONS = {
    reductions.sum_op,
    prod_op,
    reductions.max_op,
    reductions.min_op,
    queries.argmax_op,
    queries.argmin_op,
}

uniform = Query("uniform", lambda shape: generator().random(shape))

# These stay in a program even if nothing uses their result.
EFFECTS = {uniform, queries.checked}

_ELEMENTWISE = {selecting.keep, selecting.where_op, elementwise.astype_op}
_OTHERS = {
    *VIEWS,
    *REDUCTIONS,
    *EFFECTS,
    products.matmul,
    reductions.cumsum_op,
    shapes.concatenate_op,
    indexing.scatter_op,
}


def is_elementwise(op: Op | None) -> bool:
    return op in UFUNCS or op in _ELEMENTWISE


def is_primitive(op: Op) -> bool:
    return is_elementwise(op) or op in _OTHERS


@cache
def ufunc_primitive(ufunc: np.ufunc) -> Op:
    """A primitive for one of NumPy's other elementwise functions, which a forward may call."""
    op = Query(ufunc.__name__, ufunc)
    UFUNCS[op] = ufunc
    return op
