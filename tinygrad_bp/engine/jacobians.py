"""jacobian and hessian. A row is the gradient of one element, and vmap takes many in one sweep."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from .batching import NotBatchable
from .derivatives import Argnums, Evaluation, gradients_from, leading_to, like, pull_back
from .lending import data_of
from .masking import Masked
from .op import Array
from .operations.shapes import concatenate, stack
from .recording import recording
from .sweep import ancestry
from .tracing import is_transformed
from .value import Value, new_node
from .vmap import vmap

_ELEMENTS_AT_ONCE = 1 << 20  # of gradients in one sweep, or else as many as the result has


def jacobian(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives every derivative of f, in the shape `output.shape + input.shape`.

    >>> jacobian(np.cumsum)([5.0, 7.0]).data
    array([[1., 0.],
           [1., 1.]])
    """

    def derivative(*args: Any, **kwargs: Any) -> Any:
        call = Evaluation(f, argnums, args, kwargs, has_aux)
        with recording(True):
            found = call.for_each_output(partial(_blocks, call))
        return (found, call.aux) if has_aux else found

    return like(f, derivative)


def hessian(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives every second derivative of f.

    >>> hessian(np.prod)([5.0, 7.0]).data
    array([[0., 1.],
           [1., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def _blocks(call: Evaluation, output: Value) -> list[Value]:
    """The derivatives of one output, by each variable."""
    if output.size == 0:
        return [new_node(np.zeros(output.shape + x.shape, x.dtype)) for x in call.variables]
    if output.size == 1:
        rows = pull_back([output], [None], call.variables, call.differentiable)
    elif call.differentiable or is_transformed():
        rows = _rows(call, output, is_masked=True)
    else:
        # A row leaves the other elements out, even if their slope is infinite. To follow that
        # takes time, and only ever removes a NaN. So first see whether there is one.
        with np.errstate(all="ignore"):
            rows = _rows(call, output, is_masked=False)
        if not all(math.isfinite(np.vdot(x, x)) for x in map(data_of, rows)):
            rows = _rows(call, output, is_masked=True)
    return [
        row.reshape(output.shape + x.shape) for row, x in zip(rows, call.variables, strict=True)
    ]


def _rows(call: Evaluation, output: Value, is_masked: bool) -> list[Value]:
    nodes = leading_to(call.variables, ancestry(output))

    def row(is_chosen: Array) -> list[Value]:
        seed = is_chosen.astype(output.dtype)
        seed = Masked(seed, is_chosen, lasting=True) if is_masked else seed
        return gradients_from(nodes, seed, call.variables, call.differentiable)

    def some_rows(chosen: Array) -> list[Value]:
        with suppress(NotBatchable):
            return vmap(row)(chosen)  # type: ignore[no-any-return]
        # A user's rule needs its gradient as a real array.
        return [stack(parts) for parts in zip(*map(row, chosen), strict=True)]

    count, result_size = output.size, output.size * sum(x.size for x in call.variables)
    at_once = max(max(_ELEMENTS_AT_ONCE, result_size) // max(sum(x.size for x in nodes), 1), 1)
    parts = [
        some_rows(
            np.eye(min(at_once, count - first), count, first, bool).reshape(-1, *output.shape)
        )
        for first in range(0, count, at_once)
    ]
    return parts[0] if len(parts) == 1 else list(map(concatenate, zip(*parts, strict=True)))
