"""Finding a model's layers and activations in its graph, whatever its forward looks like."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.value import Value
from ..nn.module import Module
from .formulas import local_derivative, rule_of
from .record import Record

FLAT = 0.01  # a slope below this share of the steepest counts as saturated


class Activation(NamedTuple):
    node: Value
    source: Value
    name: str
    middle: float  # of its outputs at the two ends
    saturates: bool  # it is flat at both ends; otherwise it is off at one, like a ReLU
    slopes: Array  # at each element, as a share of the steepest that it can be


class Layer(NamedTuple):
    title: str
    parameters: list[Value]
    output: Value  # the last node that uses them
    activations: list[Activation]  # those that come before the next layer


def find_layers(model: Module, record: Record, prediction: Value) -> list[Layer]:
    """One for each module with parameters, in the order in which the graph uses them."""
    modules = dict(model.named_modules())
    owner = {
        p: max((m for m in modules if name.startswith(f"{m}.")), key=len, default="")
        for name, p in reversed(model._walk())
        if isinstance(p, Value)
    }
    of_parameters = dict(owner)  # also nodes made of parameters alone, such as weight.T
    follows: dict[Value, str] = {}  # for the other nodes, the layer that came last before them
    outputs: dict[str, Value] = {}
    activations: dict[str, list[Activation]] = {name: [] for name in modules}
    for node in reversed(record.nodes):
        if node.op is None or node.order > prediction.order:
            continue
        owners = [of_parameters[x] for x in node.inputs if x in of_parameters]
        inputs = zip(node.inputs, node.saved_inputs, strict=True)
        data = [x for x, array in inputs if x not in of_parameters and np.ndim(array)]
        if owners and not data:
            of_parameters[node] = owners[0]
        elif owners:
            follows[node], outputs[owners[0]] = owners[0], node
        elif before := [x for x in data if x in follows]:
            follows[node] = follows[max(before, key=lambda x: x.order)]
            if len(data) == 1 and (activation := _as_activation(node, before[0])):
                activations[follows[node]].append(activation)
    return [
        Layer(
            f"{name}: {modules[name]._title()}".removeprefix(": "),
            [p for p in owner if owner[p] == name and p in record.gradients],
            output,
            activations[name][:1] if name else activations[name],  # the model's own may be several
        )
        for name, output in outputs.items()
    ]


def _as_activation(node: Value, x: Value) -> Activation | None:
    """Ask the operation's own rule whether it is flat at both ends, or off at one."""
    op, position = node.op, [parent is x for parent in node.inputs].index(True)
    if op is None or op.linear or node.options or x.shape != node.shape:
        return None
    if not rule_of(node, position, node.saved_inputs).is_product:
        return None
    z = np.array([-100, *np.linspace(-3, 3, 13), 100])
    inputs = [z if i == position else number for i, number in enumerate(node.saved_inputs)]
    try:
        outputs = op.forward(*inputs)
        slopes = abs(op.pull_back(position, np.ones_like(z), outputs, inputs, {}))
    except ValueError:  # it is made for this layer's shape only
        return None
    saturates = max(slopes[0], slopes[-1]) < FLAT * slopes.max() < np.inf
    if not saturates and not slopes[:7].max() == 0 < slopes[-1]:
        return None
    shares = abs(local_derivative(node, position)) / slopes.max()
    return Activation(node, x, op.name, (outputs[0] + outputs[-1]) / 2, saturates, shares)
