"""Finding a model's layers in its graph, whatever its forward looks like."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..engine.masking import MIXING
from ..engine.op import Array
from ..engine.operations.products import affine
from ..engine.value import Value
from .curves import Activation, as_activation, find_curves
from .trial import Trial


class Layer(NamedTuple):
    title: str
    parameters: list[Value]
    output: Value  # the last node that uses them
    activations: list[Activation]  # those that come before the next layer


class Product(NamedTuple):
    """Data times a matrix of weights: the heart of a dense layer or a convolution."""

    node: Value
    module: str
    position: int  # of the data among the node's inputs
    weights: Array  # with a row for each output and a column for each input
    is_first: bool  # no other product leads to it

    @property
    def parameter(self) -> Value:
        return self.node.inputs[1 - self.position]  # type: ignore[return-value]


class Structure:
    """What the nodes of a trial have to do with the model's modules."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self._modules = trial, dict(trial.model.named_modules())
        self.curves = find_curves(trial.model_nodes)
        self.users: dict[Value | None, list[Value]] = defaultdict(list)
        self.products: dict[Value, Product] = {}
        # The module of each parameter, and of each node made of parameters alone, such as weight.T
        self.owners = {
            p: max((m for m in self._modules if name.startswith(f"{m}.")), key=len, default="")
            for p, name in trial.parameters.items()
        }
        self.outputs: dict[str, Value] = {}  # for each module, the last node that uses its own
        self._follows: dict[Value, str] = {}  # for the other nodes, the module last before them
        self._after_a_product: set[Value] = set()
        for node in trial.model_nodes:
            self._place(node)

    def data_inputs(self, node: Value) -> list[Value]:
        """The inputs that are tracked arrays, and not made of parameters alone."""
        tracked = [x for x in node.inputs if x is not None and x.requires_grad]
        return [x for x in tracked if x.ndim and x not in self.owners]

    def constants(self, node: Value) -> list[Array]:
        """The inputs that are arrays, but neither tracked nor parameters, such as masks."""
        pairs = zip(node.inputs, node.saved_inputs, strict=True)
        return [
            array
            for x, array in pairs
            if np.size(array) > 1 and (x is None or not (x.requires_grad or x in self.owners))
        ]

    def _place(self, node: Value) -> None:
        for x in node.inputs:
            self.users[x].append(node)
            if x in self.products or x in self._after_a_product:
                self._after_a_product.add(node)
        owners = [self.owners[x] for x in node.inputs if x in self.owners]
        inputs = enumerate(zip(node.inputs, node.saved_inputs, strict=True))
        data = [i for i, (x, array) in inputs if x not in self.owners and np.ndim(array)]
        if owners and not data:
            self.owners[node] = owners[0]
        elif owners:
            self._follows[node], self.outputs[owners[0]] = owners[0], node
            if node.op in MIXING and len(data) == 1 and data[0] < 2:
                weights = node.saved_inputs[1 - data[0]]
                if data[0] == 0 and node.op is not affine:  # x @ weights
                    weights = weights.swapaxes(-1, -2) if weights.ndim > 1 else weights
                weights, is_first = np.atleast_2d(weights), node not in self._after_a_product
                self.products[node] = Product(node, owners[0], data[0], weights, is_first)
        elif before := [x for x in node.inputs if x in self._follows]:
            self._follows[node] = self._follows[max(before, key=lambda x: x.order)]

    def title(self, module: str) -> str:
        return f"{module}: {self._modules[module]._title()}".removeprefix(": ")

    def layers(self) -> list[Layer]:
        """One for each module with parameters, in the order in which the graph uses them."""
        activations: dict[str, dict[Value, Activation]] = {name: {} for name in self.outputs}
        for node, curve in self.curves.items():
            name = self._follows.get(curve.source)
            # A module shows its first activation. The model's own parameters may be several layers.
            if name is None or curve.source in activations[name] or (name and activations[name]):
                continue
            if self._ends_its_curve(node) and (activation := as_activation(curve)):
                activations[name][curve.source] = activation
        trained = [p for p in self.trial.parameters if p in self.trial.record.gradients]
        return [
            Layer(
                self.title(name),
                [p for p in trained if self.owners[p] == name],
                output,
                list(activations[name].values()),
            )
            for name, output in self.outputs.items()
        ]

    def _ends_its_curve(self, node: Value) -> bool:
        """The tanh inside a GELU does not: all that use it are elementwise in the same source."""
        source, users = self.curves[node].source, self.users[node]
        return not users or any(
            x not in self.curves or self.curves[x].source is not source for x in users
        )
