"""draw_neurons: a network of dense layers as the textbooks draw it, for one sample."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.operations.elementwise import add
from ..engine.operations.shapes import reshape_op
from ..engine.value import Value
from ..nn.module import Module
from .layers import Product, Structure
from .picture import GRADIENT_COLOUR, VALUE_COLOUR, Picture, markup
from .trial import Loss, Trial

MOST_NEURONS = 24  # of one layer
_ACROSS, _DOWN = 280, 42  # points from one neuron to the next
_ABOVE_ZERO, _BELOW_ZERO = "#e07b28", "#3d7fd1"


class Column(NamedTuple):
    """A layer of neurons. The inputs have only `activations`."""

    title: str
    activations: Array
    deltas: Array = None
    weights: Array = None


def _columns(structure: Structure) -> list[Column]:
    trial, products = structure.trial, list(structure.products.values())
    if not products or not isinstance(trial.prediction, Value):
        raise ValueError(
            f"draw_neurons takes dense layers, which {trial.model._title()} is not. Use draw"
        )
    # What each layer takes is what the one before it gives.
    passed = [(x.node.inputs[x.position], x.node.saved_inputs[x.position]) for x in products]
    passed.append((trial.prediction, trial.prediction.saved_output))
    columns = [Column("input", passed[0][1].ravel())]
    for product, (output, activations) in zip(products, passed[1:], strict=True):
        title, weights = structure.title(product.module), product.weights
        if weights.ndim != 2 or not _comes_only_from(product.node, output, structure):
            raise ValueError(
                f"draw_neurons takes a plain chain of dense layers, which ends at {title}. Use draw"
            )
        if (activations.size, columns[-1].activations.size) != weights.shape:
            raise ValueError(
                f"draw_neurons takes one sample, such as x[:1] and y[:1], and a neuron for each "
                f"number. But {title} gives an array of shape {activations.shape}"
            )
        gradient = trial.record.gradients[_weighted_sum(product, structure)]
        columns.append(Column(title, activations.ravel(), 0.0 - np.ravel(gradient), weights))
    return columns


def _weighted_sum(product: Product, structure: Structure) -> Value:
    """The product or, if the bias is added apart, that sum."""
    users = structure.users[product.node]
    return users[0] if len(users) == 1 and users[0].op is add else product.node


def _comes_only_from(start: Value, end: Value | None, structure: Structure) -> bool:
    """With no way round `start`, and no operation that moves the neurons about."""
    reached = [end]
    for node in reached:
        if node is start:
            continue
        if node is None or node.op is None or node.order < start.order:
            return False
        if node.op.kind in ("view", "join", "kernel") and node.op is not reshape_op:
            return False
        tracked = {x for x in node.inputs if x is not None and x.requires_grad}
        reached += tracked - structure.owners.keys() - set(reached)
    return start in set(reached)


def _statements(columns: list[Column]) -> Iterator[str]:
    """Graphviz's, with every place given."""
    shown = [min(len(column.activations), MOST_NEURONS) for column in columns]
    top = (max(shown) + 1) * _DOWN / 2

    def note(name: str, x: float, y: float, text: str, style: str = "shape=plain") -> str:
        return f'{name} [pos="{x},{y}!", {style}, label=<{text}>]'

    for c, (column, count) in enumerate(zip(columns, shown, strict=True)):
        x, more = c * _ACROSS, len(column.activations) - count
        yield note(f"title{c}", x, top, markup(column.title), "shape=plain, fontsize=12")
        if more:
            yield note(f"more{c}", x, -(count + 0.6) * _DOWN / 2, f"and {more} more")
        for j in range(count):
            y = ((count - 1) / 2 - j) * _DOWN
            activation = markup(f"{round(column.activations[j], 3) + 0:.3g}", VALUE_COLOUR)
            yield note(f"n{c}_{j}", x, y, activation, "shape=circle, fixedsize=shape, width=0.52")
            if c:
                delta = markup(f"δ {column.deltas[j]:.3g}", GRADIENT_COLOUR)
                style = "shape=box, color=white, margin=0.02, height=0.15, width=0"
                yield note(f"delta{c}_{j}", x + 50, y, delta, style)
        if c:
            yield from _lines(c, column.weights[:count, : shown[c - 1]])
    legend = (
        f"{markup('In a neuron: its activation.', VALUE_COLOUR)} "
        f"{markup('δ: minus the gradient at its weighted sum.', GRADIENT_COLOUR)}<BR/>"
        f"A line is a weight, {markup('above 0', _ABOVE_ZERO)} or {markup('below 0', _BELOW_ZERO)}"
        ", and thicker if it is larger."
    )
    yield note("legend", (len(columns) - 1) * _ACROSS / 2, -top - 16, legend, "shape=plain")


def _lines(c: int, weights: Array) -> Iterator[str]:
    sizes = abs(np.nan_to_num(weights))
    for (j, i), weight in np.ndenumerate(weights):
        share = sizes[j, i] / (sizes.max() or 1)
        colour = (_ABOVE_ZERO if weight > 0 else _BELOW_ZERO) + f"{int(70 + 150 * share):02x}"
        style = f'color="{colour}", penwidth={0.3 + 2 * share:.2f}'
        yield f'n{c - 1}_{i} -- n{c}_{j} [{style}, tooltip="weight[{j}, {i}] = {weight:.4g}"]'


def draw_neurons(model: Module, loss: Loss, x: Any, y: Any = None) -> Picture:
    """A chain of dense layers on one sample: neurons and weights, with each activation and δ.

    >>> from tinygrad_bp import nn
    >>> model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
    >>> draw_neurons(model, nn.mse_loss, [0.5, 1.0], [1.0])
    <Picture; see it in a notebook, or .save('picture.svg')>
    """
    columns = _columns(Structure(Trial("draw_neurons", model, loss, x, y, track_inputs=True)))
    lines = [
        "graph [inputscale=72, outputorder=edgesfirst, splines=line, pad=0.15]",
        'node [fontname=Helvetica, fontsize=10, color="#555555", style=filled, fillcolor=white]',
        *_statements(columns),
    ]
    return Picture("graph neurons {\n  layout=neato\n  " + "\n  ".join(lines) + "\n}\n", "neato")
