"""The core, part 3 of 3: the chain rule, applied from a result back to all that it came from."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from numpy import float64

from .detour import PARTIAL, Detour, with_detour
from .op import Array
from .operations.elementwise import astype
from .operations.reductions import sum_op

if TYPE_CHECKING:
    from .value import Value

_by_order = attrgetter("_order")


def ancestry(root: Value) -> list[Value]:
    """The root and every tracked Value that it was computed from, newest first."""
    nodes, seen = [root], {None}  # None is where an input was a plain number
    for node in nodes:  # the list grows as we go, which spares us recursion
        for parent in node._inputs:
            if parent not in seen and parent.requires_grad:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=_by_order, reverse=True)
    return nodes


@with_detour  # supplies the last argument
def sweep(nodes: list[Value], seed: Array, detour: Detour) -> dict[Value, Array]:
    """The gradient at each of `nodes`, given the gradient `seed` at the first.

    A node that is used several times gets a contribution from each use, and they add up. It must
    not pass its gradient on before all are in. Every use of a node is newer than the node, so it
    is enough that `nodes` come newest first.
    """
    gradients: dict[Value, Array] = dict.fromkeys(nodes)  # None until a contribution arrives
    gradients[nodes[0]] = seed

    for node in nodes:
        op, upstream = node._op, gradients[node]
        # Skip the next two lines on a first reading. The detour runs the same rules, with care for
        # elements that a ReLU or an index left out, or on behalf of `grad` and `explain`.
        if detour.always or type(upstream) in PARTIAL or (op and op.selects):
            op, upstream = detour.take(node, gradients)
        if op is None:
            continue  # a leaf has nothing to pass its gradient on to

        out, inputs, options = node._saved_output, node._saved_inputs, node._options
        for position, parent in enumerate(node._inputs):
            if parent not in gradients:
                continue  # a constant
            contribution = op.pull_back(position, upstream, out, inputs, options)
            like = parent._saved_output
            if type(contribution) is type(like) is float64:
                pass  # two scalars, which is the quickest to see
            elif contribution.shape != like.shape or contribution.dtype is not like.dtype:
                contribution = unbroadcast(contribution, like)
            total = gradients[parent]
            gradients[parent] = contribution if total is None else total + contribution
    return gradients


def unbroadcast(contribution: Array, like: Array) -> Array:
    """Bring a contribution to the shape and the dtype of the input that it is meant for.

    Broadcasting uses one element many times, and uses add up. So we sum over each axis that NumPy
    put in front of the input, and over each that it stretched from length 1. No rule has to.
    `sum_op` is NumPy's sum as an Op, so that this works on any Operand too.

    >>> import numpy as np
    >>> unbroadcast(np.array([[1.0, 10.0], [2.0, 20.0], [3.0, 30.0]]), like=np.zeros(2))
    array([ 6., 60.])
    """
    if added := len(contribution.shape) - len(like.shape):
        contribution = sum_op(contribution, axis=tuple(range(added)), keepdims=False)
    if contribution.shape != like.shape:
        stretched = tuple(i for i, n in enumerate(like.shape) if n != contribution.shape[i])
        contribution = sum_op(contribution, axis=stretched, keepdims=True)
    return astype(contribution, like.dtype)
