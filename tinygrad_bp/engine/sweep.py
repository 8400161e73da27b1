"""The backward sweep: the chain rule, applied from an output back to everything it came from."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy import float64, ndarray

from .arraylike import ArrayLike
from .broadcasting import unbroadcast
from .masking import CROSSING, MIXING, Masked, settled, unmasked
from .op import Array, Op, Operand, Options
from .operations.indexing import Piece, scatter


class Node(ArrayLike):
    """A place in a graph. It points to its inputs only, so graphs hold no reference cycles."""

    __slots__ = ("_inputs", "_op", "_options", "_order", "_out", "_saved", "requires_grad")

    requires_grad: bool
    _op: Op | None  # None for a leaf
    _inputs: Sequence[Any]  # a node for each input, or None where that was a plain number or array
    _options: Options
    _saved: Sequence[Array]  # the inputs' data as it was in the forward pass
    _out: Array  # the output, likewise
    _order: int  # counts up as nodes are made, so a node always comes after its inputs


N = TypeVar("N", bound=Node)
_order, _op = attrgetter("_order"), attrgetter("_op")
_ZERO = float64(0)

# Told of each use of the chain rule: (node, position of the input, upstream, contribution).
Observer = Callable[[Any, int, Array, Array], None]


def ancestry(root: N) -> list[N]:
    """The root and every tracked node that it was computed from, newest first."""
    nodes, seen = [root], {None}
    for node in nodes:  # the list grows as we go, which spares us recursion
        for parent in node._inputs:
            if parent not in seen and parent.requires_grad:
                seen.add(parent)
                nodes.append(parent)
    nodes.sort(key=_order, reverse=True)
    return nodes


def leading_to(targets: Iterable[N], nodes: list[N]) -> list[N]:
    """Those of `nodes` through which a gradient flows to one of the targets."""
    reached = set(targets)
    for node in reversed(nodes):
        if not reached.isdisjoint(node._inputs):
            reached.add(node)
    return [node for node in nodes if node in reached]


def sweep(
    nodes: list[N],
    seed: Array,
    recall: Callable[[N], tuple[Array, Sequence[Array]]] | None = None,
    observe: Observer | None = None,
) -> dict[N, Array]:
    """The gradient at each of `nodes` (newest first), given the gradient `seed` at the first.

    Newest first, every use of a node has contributed to its gradient before we pass that on.
    `recall` can give the rules Values in place of the saved arrays. The sweep is then recorded like
    any other computation, and its results can be differentiated again.
    """
    if observe is None and not CROSSING.isdisjoint(map(_op, nodes)) and _may_cross(nodes):
        # Following masks through matrix products is slow, and only ever removes a NaN.
        # So first see whether there is one.
        with np.errstate(all="ignore"):
            gradients = _sweep(nodes, seed, recall, None, crossing=())
        if _ends_are_finite(gradients):
            return gradients
    return _sweep(nodes, seed, recall, observe, CROSSING)


def _sweep(
    nodes: list[N],
    seed: Array,
    recall: Callable[[N], tuple[Array, Sequence[Array]]] | None,
    observe: Observer | None,
    crossing: Collection[Op],
) -> dict[N, Array]:
    gradients: dict[N, Array] = dict.fromkeys(nodes)  # None until something arrives
    gradients[nodes[0]] = seed
    pieces: dict[N, list[Piece]] = {}

    for node in nodes:
        upstream = gradients[node]
        if upstream is None and observe is None and node not in pieces:
            gradients[node] = zeros_like(node._out)  # all of it was left out, as by a ReLU
            continue
        if pieces or upstream is None or type(upstream) is Masked:
            upstream = _complete(node, gradients, pieces, keep_zeros=observe is not None)
        op = node._op
        if op is None or upstream is None:
            continue

        out, inputs = (node._out, node._saved) if recall is None else recall(node)
        arguments = (upstream, out, *inputs)
        is_plain = not (node._options or op.selects or type(upstream) is Masked)
        for position, parent in enumerate(node._inputs):
            if parent not in gradients:
                continue
            if is_plain:
                contribution = op.rules[position](*arguments)
            else:
                contribution = _pull_back(
                    node, position, upstream, out, inputs, observe is not None, op in crossing
                )

            kind, like = type(contribution), parent._out
            if kind is Piece:
                pieces.setdefault(parent, []).append(contribution)
            else:
                if kind is ndarray:
                    fits = contribution.shape == like.shape and contribution.dtype is like.dtype
                else:
                    fits = kind is float64 is type(like)
                if not fits:
                    contribution = unbroadcast(contribution, op, position, out, inputs)
                total = gradients[parent]
                gradients[parent] = contribution if total is None else total + contribution
            if observe is not None:
                observe(node, position, upstream, contribution)
    if isinstance(nodes[0]._out, Operand):
        nodes[0]._out._swept(gradients)
    return gradients


def zeros_like(data: Array) -> Array:
    if type(data) is float64:
        return _ZERO
    return np.zeros(data.shape, data.dtype) if data.shape else data.dtype.type(0)


def _complete(
    node: N, gradients: dict[N, Array], pieces: dict[N, list[Piece]], keep_zeros: bool
) -> Array:
    """Finish a gradient that came in pieces or masked. None if all of the node was left out."""
    upstream = gradients[node]
    if node in pieces:
        whole = scatter(pieces.pop(node), node._out.shape)
        upstream = whole if upstream is None else upstream + whole
    gradients[node] = zeros_like(node._out) if upstream is None else unmasked(upstream)
    upstream = settled(upstream)
    return Masked(gradients[node], np.False_) if upstream is None and keep_zeros else upstream


def _pull_back(
    node: Node,
    position: int,
    upstream: Array,
    out: Array,
    inputs: Sequence[Array],
    always_mask: bool,
    lasting: bool,
) -> Array:
    """Run a rule, keeping track of any elements that are left out (see masking.py)."""
    op, masked = node._op, type(upstream) is Masked
    assert op is not None
    always_mask = always_mask or type(out) is float64  # for a scalar, quicker than looking ahead
    if masked and lasting:
        upstream = Masked(upstream._data, upstream.live, lasting)
    lasting = upstream.lasting if masked else lasting
    parent = node._inputs[position]
    matters = (masked or op.selects) and (always_mask or _needs_mask([parent], lasting))
    try:
        if not masked:
            gradient = Masked(upstream, np.True_, lasting) if matters else upstream
            return op.pull_back(position, gradient, out, inputs, node._options)
        with np.errstate(all="ignore"):  # 0 * inf may happen now, in elements that are thrown away
            contribution = op.pull_back(position, upstream, out, inputs, node._options)
        return contribution if matters else unmasked(contribution)
    except Exception:
        if op.is_built_in or not (masked or matters):
            raise
    # A user's rule may need a real array, for SciPy say. The mask then ends here.
    return op.pull_back(position, unmasked(upstream), out, inputs, node._options)


def _needs_mask(nodes: Collection[Any], lasting: bool, depth: int = 3) -> bool:
    """False if a short look ahead shows that no rule will multiply by what is left out."""
    for node in nodes:
        if node is None or node._op is None or (node._op in MIXING and not lasting):
            continue
        if not node._op.linear or depth == 0 or len(node._inputs) > 3:
            return True
        if _needs_mask(node._inputs, lasting, depth - 1):
            return True
    return False


def _may_cross(nodes: list[N]) -> bool:
    """Whether a mask may meet a product. A program cannot look for NaN, and always takes care."""
    if MIXING.isdisjoint(map(_op, nodes)) or isinstance(nodes[0]._out, Operand):
        return False
    selected = [x for node in nodes if node._op in CROSSING for x in node._inputs]
    return any(x is not None and x._op is not None for x in selected)


def _ends_are_finite(gradients: dict[N, Array]) -> bool:
    """A NaN anywhere flows on into one of the nodes at which the sweep ended."""
    for node, gradient in gradients.items():
        if node._op is None or gradients.keys().isdisjoint(node._inputs):
            numbers = gradient._data if isinstance(gradient, Node) else gradient
            if isinstance(numbers, Operand) or not math.isfinite(np.vdot(numbers, numbers)):
                return False
    return True
