"""One backward pass, written down, with a name for each Value in it."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..compiler.naming import LETTERS
from ..engine.converting import seed_for
from ..engine.derivatives import leading_to
from ..engine.masking import Masked, unmasked
from ..engine.op import Array
from ..engine.operations.indexing import Piece, scatter
from ..engine.sweep import ancestry, sweep, unbroadcast
from ..engine.value import Value
from .labels import isolated, printable


class Edge(NamedTuple):
    """One use of the chain rule: from a node to its input at `position`."""

    node: Value
    position: int
    target: Value
    arriving: Array  # both as the sweep had them: perhaps masked, or a piece
    leaving: Array

    @property
    def upstream(self) -> Array:
        return unmasked(self.arriving)

    @property
    def contribution(self) -> Array:
        if type(self.leaving) is Piece:
            return unmasked(scatter([self.leaving], self.target.saved_output.shape))
        return unmasked(self.leaving)


def live_part(gradient: Array) -> Array:
    """Which elements have not been left out."""
    return gradient.live if type(gradient) is Masked else np.True_


def require_value(value: Any, tool: str) -> None:
    if not isinstance(value, Value):
        raise TypeError(f"{tool} takes a Value, such as a loss, not {value!r:.60}")


class Record:
    """The pass from `root`, or only its part that leads to `wrt`. A tensor stands for its sum."""

    def __init__(self, root: Value, model: Any = None, wrt: Any = None, seed: Any = None) -> None:
        self.root, self.nodes = root, ancestry(root)
        if any(node.op is not None and node.op.kind == "batching" for node in self.nodes):
            raise ValueError(
                "this graph goes through vmap; to look into it, call the function on one sample"
            )
        self.names = _names(self.nodes, model)
        # The numbers of the forward pass: an optimizer may have moved the leaves since.
        self.data: dict[Any, Array] = {root: root.saved_output}
        self.inputs = {node: node.inputs for node in self.nodes}
        self.saved = {node: node.saved_inputs for node in self.nodes}
        for node in self.nodes:
            self.data.update(zip(self.inputs[node], self.saved[node], strict=True))
        if wrt is not None:
            targets: list[Any] = [wrt] if isinstance(wrt, Value | str) else list(wrt)
            by_name = {name: value for value, name in self.names.items()}
            targets = [
                by_name.get(target) if isinstance(target, str) else target for target in targets
            ]
            if not targets or not set(self.nodes).issuperset(targets):
                raise ValueError(f"wrt must be tracked Values that {self.names[root]} depends on")
            self.nodes = leading_to(targets, self.nodes)
        self.seed = seed_for(root, np.ones(root.shape) if seed is None else seed)
        self.edges: list[Edge] = []
        with np.errstate(all="ignore"):
            self.gradients = sweep(self.nodes, self.seed, observe=self._note)

    def _note(self, node: Value, position: int, upstream: Array, contribution: Array) -> None:
        target = self.inputs[node][position]
        assert target is not None
        if type(contribution) is not Piece:
            contribution = unbroadcast(contribution, target.saved_output)
        self.edges.append(Edge(node, position, target, upstream, contribution))

    def shown(self, value: Value) -> str:
        """Its name, for use in a line of text."""
        return isolated(self.names[value])

    def input_names(self, node: Value) -> list[str]:
        return [self.input_name(node, position) for position in range(len(node.inputs))]

    def input_name(self, node: Value, position: int) -> str:
        parent, data = self.inputs[node][position], self.saved[node][position]
        if parent is not None:
            return self.in_formula(parent)
        return constant_name(data)

    def in_formula(self, value: Value) -> str:
        """A name in quotes if it would read as a formula itself, or as the upstream gradient."""
        name, shown = self.names[value], self.shown(value)
        return shown if name != "g" and re.fullmatch(r"[\w.#]+", name) else f"'{shown}'"


def constant_name(data: Array) -> str:
    if np.size(data) <= 4:
        return summary(data)
    return f"<array of {'×'.join(map(str, data.shape))}>"


def _names(nodes: list[Value], model: Any) -> dict[Value, str]:
    """A Value's label or its name in the model. The rest are numbered in order of creation."""
    if model is not None and not hasattr(model, "_walk"):
        raise TypeError(f"model must be an nn.Module, not {model!r:.60}")
    given = {
        p: name
        for name, p in reversed(model._walk() if model is not None else [])
        if isinstance(p, Value)
    }
    everything = {parent for node in nodes for parent in node.inputs if parent is not None}
    values = sorted(everything.union(nodes), key=lambda value: value.order)
    names = {
        value: printable(name) for value in values if (name := value.label or given.get(value))
    }
    shared, numbers = Counter(names.values()), Counter[str]()
    for value, name in names.items():
        if shared[name] > 1:
            numbers[f"{name}#"] += 1
            names[value] = f"{name}#{numbers[f'{name}#']}"
    taken = set(names.values())
    for value in values:
        letter = LETTERS.get(value.op.name, "v") if value.op else "v"
        while value not in names:
            numbers[letter] += 1
            if f"{letter}{numbers[letter]}" not in taken:
                names[value] = f"{letter}{numbers[letter]}"
    return names


def summary(data: Array) -> str:
    """A number, a few numbers, or a shape and a range."""
    array = np.asarray(data, float) + 0.0  # the sum turns -0 into 0
    if array.ndim == 0:
        return f"{array:.4g}"
    if array.size <= 4:
        text = np.array2string(array, separator=", ", formatter={"all": "{:.4g}".format})
        return " ".join(text.split())
    finite = array[np.isfinite(array)]
    parts = [f"{finite.min():.3g} to {finite.max():.3g}"] if finite.size else []
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    size = f"{array.size} values" if array.ndim == 1 else "×".join(map(str, array.shape))
    return f"<{size}: {', '.join(parts)}>"
