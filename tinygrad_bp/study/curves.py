"""Activations, found by what they do: a run of elementwise operations that starts from one array.

Such a run is a function of one number, however it was written. We run it again on a range of
numbers, with the chain rule beside it, and so see where it is flat.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import nn
from ..engine.op import Array
from ..engine.value import Value
from .formulas import rule_of

FLAT = 0.01  # a slope below this share of the steepest counts as none
_PROBES = np.array([-100, *np.linspace(-3, 3, 13), 100])
_KNOWN = (nn.ReLU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Sigmoid, nn.Tanh)


class Curve(NamedTuple):
    """The `nodes` that lead from `source` to the last of them, oldest first."""

    source: Value
    nodes: tuple[Value, ...]

    def at(self, z: Array) -> tuple[Array, Array]:
        """The outputs and the slopes, if the source held `z`."""
        outputs, slopes = {self.source: z}, {self.source: np.ones_like(z)}
        for node in self.nodes:
            op, parents = node.op, node.inputs
            assert op is not None
            inputs = [
                outputs[x] if x in outputs else self._constant_at(z, data)
                for x, data in zip(parents, node.saved_inputs, strict=True)
            ]
            outputs[node] = op.forward(*inputs, **node.options)
            slopes[node] = sum(
                op.pull_back(i, slopes[x], outputs[node], inputs, node.options)
                for i, x in enumerate(parents)
                if x in slopes
            )
        return outputs[node], np.nan_to_num(slopes[node])  # NaN is 0 · inf, far out on a flat end

    def _constant_at(self, z: Array, data: Array) -> Array:
        """A mask such as `x > 0` is not on the graph, so we look up what it was near `z`."""
        if np.size(data) == 1:
            return data if not np.ndim(data) else data.flat[0]
        seen, places = np.unique(self.source.saved_output, return_index=True)
        return data.ravel()[places[np.searchsorted(seen, z).clip(max=len(seen) - 1)]]


def find_curves(nodes: Sequence[Value]) -> dict[Value, Curve]:
    """For each of the nodes that ends such a run, that run. They come oldest first."""
    curves: dict[Value, Curve] = {}
    for node in nodes:
        arrays = [(x, a) for x, a in zip(node.inputs, node.saved_inputs, strict=True) if np.ndim(a)]
        moving = [x for x, a in arrays if x is not None and x.requires_grad]
        sources = {curves[x].source if x in curves else x for x in moving}
        if len(sources) != 1 or any(x.shape != node.shape for x in moving):
            continue
        source, position = sources.pop(), [x is moving[0] for x in node.inputs].index(True)
        constants = [a for x, a in arrays if x is None or not x.requires_grad]
        if _is_elementwise(node, position) and all(_is_a_threshold(a, source) for a in constants):
            before = {earlier for x in moving if x in curves for earlier in curves[x].nodes}
            if len(before) < 100:  # no activation is longer, and a long loop would be slow
                curves[node] = Curve(source, (*sorted(before, key=lambda x: x.order), node))
    return curves


def _is_elementwise(node: Value, position: int) -> bool:
    assert node.op is not None
    return node.op.kind == "elementwise" or rule_of(node, position, node.saved_inputs).is_product


def _is_a_threshold(constant: Array, source: Value) -> bool:
    """Whether it goes by the size of the source, as `x > 0` does and dropout's mask does not."""
    if constant.shape != source.shape:
        return bool(constant.size == 1)
    if constant.dtype.kind == "f" and not constant.any():  # such as a recurrent layer's first state
        return False
    in_order = constant.ravel()[np.argsort(source.saved_output, axis=None)]
    return bool(np.count_nonzero(in_order[1:] != in_order[:-1]) <= 2)


class Activation(NamedTuple):
    source: Value
    node: Value
    name: str
    ends: tuple[float, float]  # its outputs far below and far above 0
    flat_ends: int  # 2 for a sigmoid, which saturates, and 1 for a ReLU, which switches off
    is_flat: Array  # for each element of this batch


def as_activation(curve: Curve) -> Activation | None:
    """None for a straight line, and for what is no activation, such as a square or a logarithm."""
    try:
        with np.errstate(all="ignore"):
            outputs, slopes = curve.at(_PROBES)
            slopes_here = curve.at(curve.source.saved_output.astype(float))[1]
    except ValueError:  # a user's operation that is made for this layer's shape only
        return None
    # A slope of 1 passes the gradient on whole, so nothing steeper sets the scale.
    least = FLAT * min(abs(slopes).max(), 1) or FLAT
    flat_ends = int(np.count_nonzero(abs(slopes[[0, -1]]) < least))
    known = [x.__name__ for x in _KNOWN if np.allclose(x()(_PROBES).data, outputs, 0, 1e-3)]
    if not np.isfinite(outputs).all() or not (flat_ends or known):
        return None
    node = curve.nodes[-1]
    assert node.op is not None
    name = known[0].lower() if known else node.op.name if len(curve.nodes) == 1 else "custom"
    ends = float(outputs[0]), float(outputs[-1])
    if not outputs[:7].any() and (slopes[-2] or not outputs.any()):
        flat_ends = 1  # a ReLU with a cap, or one whose mask lets nothing through in this batch
    return Activation(curve.source, node, name, ends, flat_ends, abs(slopes_here) < least)
