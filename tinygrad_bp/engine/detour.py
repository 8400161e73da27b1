"""The sweep's unusual cases, which all leave it through `Detour.take`.

A gradient can be partial. It is None if nothing has arrived, `Masked` if an operation left some
elements out, and in `Pieces` if it comes from indexing. Under vmap it is a `Batch`. And a
caller can ask to run the rules on Values, or to hear of each one that runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy import float64

from .batching import Batch, leave, summed_over_samples
from .lending import data_of
from .masking import CROSSING, MIXING, Masked, settled, unmasked
from .op import Array, Op, Operand, Options
from .operations.indexing import Piece, index_op
from .pieces import Pieces
from .standins import StandIn
from .storage import zeros_like
from .tracing import TRACES

if TYPE_CHECKING:
    from .value import Value

    Gradients = dict[Value, Array]
    # Gives the output and the inputs that a node's rules run on, in place of the saved arrays.
    Recall = Callable[[Value], tuple[Array, Sequence[Array]]]
    # Is told of each use of the chain rule: (node, position of the input, upstream, contribution).
    Observer = Callable[[Value, int, Array, Array], None]

PARTIAL = {type(None), Masked, Pieces, Batch}
_op = attrgetter("_op")


class Detour:
    """Finishes a node's gradient, and then acts as the node's operation while its rules run."""

    __slots__ = (
        "always",
        "crossing",
        "is_batched",
        "masks",
        "node",
        "observe",
        "ready",
        "recall",
        "recalled",
    )

    def __init__(
        self,
        recall: Recall | None,
        observe: Observer | None,
        crossing: Collection[Op],
        masks: bool = True,
    ) -> None:
        self.recall, self.observe = recall, observe
        self.crossing = crossing  # the operations whose masks last through matrix products
        self.masks = masks  # False for a first try, which counts on there being no NaN
        self.always = recall is not None or observe is not None

    def take(self, node: Value, gradients: Gradients) -> tuple[Any, Array]:
        """What to call `pull_back` on, or None if there is nothing to pass on, and the upstream."""
        upstream = gradients[node]
        if type(upstream) is Pieces:
            upstream = gradients[node] = upstream.whole()
        if upstream is None:  # all of the node was left out, as by a ReLU
            gradients[node] = zeros_like(node._saved_output)
        elif type(upstream) is Masked:
            gradients[node], upstream = unmasked(upstream), settled(upstream)
        if upstream is None and self.observe is not None:
            upstream = Masked(gradients[node], np.False_)
        if node._op is None or upstream is None:
            return None, None
        self.node, self.recalled = node, self.recall and self.recall(node)
        self.is_batched = type(node._saved_output) is Batch or node._op is leave
        # An operation that stands for a whole graph gives all its contributions in one go.
        pull_back_all = node._op.kind == "graph" and node._op.pull_back_all  # type: ignore[attr-defined]
        self.ready = pull_back_all and pull_back_all(node, upstream, self.recall is not None)
        return self, upstream

    def pull_back(
        self, position: int, upstream: Array, out: Array, inputs: Sequence[Array], options: Options
    ) -> Array:
        op = self.node._op
        assert op is not None
        if self.recalled:
            out, inputs = self.recalled
        if self.ready:
            contribution = self.ready[position]
        elif self.masks and (op.selects or type(upstream) is Masked):
            contribution = self._with_mask(op, position, upstream, out, inputs, options)
        elif op is index_op:
            contribution = Piece(upstream, options["pattern"], tuple(inputs[1:]))
        else:
            contribution = op.pull_back(position, upstream, out, inputs, options)
        if self.is_batched:
            gradient = contribution.values if type(contribution) is Piece else contribution
            like = self.node._inputs[position]._saved_output
            contribution = summed_over_samples(contribution, data_of(unmasked(gradient)), like)
        if self.observe is not None:
            self.observe(self.node, position, upstream, contribution)
        if type(contribution) is Piece:
            return Pieces(contribution, like=self.node._saved_inputs[0])
        return contribution

    def _with_mask(
        self,
        op: Op,
        position: int,
        upstream: Array,
        out: Array,
        inputs: Sequence[Array],
        options: Options,
    ) -> Array:
        """Run a rule, keeping track of the elements that are left out (see masking.py)."""
        is_masked = type(upstream) is Masked
        lasting = op in self.crossing or (is_masked and upstream.lasting)
        # For a scalar, masking is quicker than looking ahead.
        matters = (
            self.observe is not None
            or type(out) is float64
            or _needs_mask([self.node._inputs[position]], lasting)
        )
        if is_masked or matters:
            upstream = Masked(unmasked(upstream), upstream.live if is_masked else np.True_, lasting)
        if op is index_op:  # its rule would scatter this one piece at once
            return Piece(upstream, options["pattern"], tuple(inputs[1:]))
        try:
            if not is_masked:
                return op.pull_back(position, upstream, out, inputs, options)
            with np.errstate(all="ignore"):  # 0 * inf may happen in elements that are thrown away
                contribution = op.pull_back(position, upstream, out, inputs, options)
            return contribution if matters else unmasked(contribution)
        except Exception:
            if op.is_built_in or type(upstream) is not Masked:
                raise
        # A user's rule may need a real array, for SciPy say. The mask then ends here.
        return op.pull_back(position, unmasked(upstream), out, inputs, options)


class Sweep(Protocol):
    def __call__(
        self,
        nodes: list[Value],
        seed: Array,
        recall: Recall | None = None,
        observe: Observer | None = None,
    ) -> Gradients: ...


def with_detour(sweep: Callable[[list[Value], Array, Detour], Gradients]) -> Sweep:
    """The sweep as its callers know it, with `recall` and `observe` in the place of a Detour."""

    def run(
        nodes: list[Value],
        seed: Array,
        recall: Recall | None = None,
        observe: Observer | None = None,
    ) -> Gradients:
        if observe is None and not CROSSING.isdisjoint(map(_op, nodes)) and _may_cross(nodes):
            # Following masks through matrix products is slow, and only ever removes a NaN.
            # So first see whether there is one. If the rules are recorded, a NaN may come later.
            with np.errstate(all="ignore"):
                gradients = sweep(
                    nodes, seed, Detour(recall, None, crossing=(), masks=recall is not None)
                )
            if _ends_are_finite(gradients):
                return gradients
        gradients = sweep(nodes, seed, Detour(recall, observe, CROSSING))
        if TRACES and isinstance(nodes[0]._saved_output, StandIn):
            nodes[0]._saved_output.swept(gradients)
        return gradients

    run.__doc__, run.__wrapped__ = sweep.__doc__, sweep  # type: ignore[attr-defined]
    return run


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


def _may_cross(nodes: list[Value]) -> bool:
    """Whether a mask may meet a product. A program cannot look for NaN, and always takes care."""
    if MIXING.isdisjoint(map(_op, nodes)) or isinstance(nodes[0]._saved_output, Operand):
        return False
    selected = [x for node in nodes if node._op in CROSSING for x in node._inputs]
    return any(x is not None and x._op is not None for x in selected)


def _ends_are_finite(gradients: Gradients) -> bool:
    """A NaN anywhere flows on until the sweep ends, or a ReLU or the like leaves it out."""
    for node, gradient in gradients.items():
        op = node._op
        if (
            op is None
            or (op.selects and op is not index_op)
            or gradients.keys().isdisjoint(node._inputs)
        ):
            numbers = data_of(gradient)
            if isinstance(numbers, Operand) or not math.isfinite(np.vdot(numbers, numbers)):
                return False
    return True
