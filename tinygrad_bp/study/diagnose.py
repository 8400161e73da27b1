"""diagnose: why a model may not be learning, read off one forward and backward pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine.masking import MIXING
from ..engine.operations.elementwise import multiply
from ..engine.value import Value
from ..nn.module import Module
from .curves import Activation
from .find_nan import find_nan
from .layers import Layer, Structure
from .mistakes import mistakes
from .record import Record
from .scales import root_mean_square, unscaled_inputs
from .trial import Loss, Trial

_MOSTLY, _OFTEN = 0.7, 0.25  # shares that a healthy layer stays under, with room to spare


class LayerReport(NamedTuple):
    """A module with parameters, and the activation after it. Sizes are root mean squares."""

    name: str
    activation: str | None
    output_size: float
    gradient_size: float  # at its parameters
    saturated: float | None  # the share of its outputs that sit on a flat end of the activation
    dead: float | None  # the share of its units that are off for every row


class Diagnosis(NamedTuple):
    loss: float
    layers: list[LayerReport]
    unreached: list[str]  # parameters that the loss does not depend on
    findings: list[str]

    def __repr__(self) -> str:
        rows = [("layer", "activation", "outputs", "gradients", "")]
        for layer in self.layers:
            shares = {"saturated": layer.saturated, "dead": layer.dead}
            state = "".join(
                f"{share:.0%} {word}" for word, share in shares.items() if share is not None
            )
            sizes = f"{layer.output_size:.3g}", f"{layer.gradient_size:.3g}"
            rows.append((layer.name, layer.activation or "-", *sizes, state))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        advice = [f"- {finding}" for finding in self.findings] or ["Nothing looks wrong."]
        return "\n".join(
            [f"loss {self.loss:.4g}; sizes are root mean squares", *table, "", *advice]
        )


def diagnose(model: Module, loss: Loss, x: Any, y: Any = None) -> Diagnosis:
    """Look at a model on a batch, as it would train, and say what to try. Print the result.

    >>> from tinygrad_bp import nn
    >>> model = nn.Sequential(nn.Linear(1, 8), nn.Sigmoid(), nn.Linear(8, 1))
    >>> model[0].weight.data = 0.5
    >>> diagnose(model, nn.mse_loss, [[900.0], [2000.0]], [[0.0], [1.0]]).layers[0].saturated
    1.0
    """
    trial = Trial("diagnose", model, loss, x, y)
    structure, record, result, leaves = Structure(trial), trial.record, trial.loss, trial.parameters
    with np.errstate(all="ignore"):
        parts = structure.layers()
        found = [pair for part in parts for pair in _about_layer(part, record, part is parts[-1])]
        findings = list(mistakes(structure))
    if report := find_nan(result, model):
        findings.insert(0, f"The loss or a gradient is not finite. {report}")
    findings += unscaled_inputs(structure)
    findings += _about_symmetry(structure)
    findings += [finding for _, about_layer in found for finding in about_layer]
    layers = [layer for layer, _ in found]
    findings += _about_depth(layers)
    findings += _about_no_gradient(parts, structure)
    if not any(p.requires_grad for p in leaves):
        findings.append("The model has no parameter that requires a gradient.")
    unreached = [
        name
        for p, name in reversed(leaves.items())
        if p.requires_grad and p not in record.gradients
    ]
    if unreached:
        findings.append(
            f"The loss does not reach {', '.join(unreached)}, which will never train. Use them in "
            "forward, and not through .data, .item() or .detach()."
        )
    return Diagnosis(result.item(), layers, unreached, findings)


def _about_layer(
    layer: Layer, record: Record, is_last: bool
) -> Iterator[tuple[LayerReport, list[str]]]:
    gradients = [np.ravel(record.gradients[p]) for p in layer.parameters]
    gradient = root_mean_square(np.concatenate([np.empty(0), *gradients]))
    for activation in layer.activations:
        is_output = is_last and activation is layer.activations[-1]
        yield _activated(layer.title, gradient, activation, record, is_output)
    if not layer.activations:
        size = root_mean_square(layer.output.saved_output)
        yield LayerReport(layer.title, None, size, gradient, None, None), []


def _activated(
    title: str, gradient: float, activation: Activation, record: Record, is_output: bool
) -> tuple[LayerReport, list[str]]:
    node, name, flat = activation.node, activation.name, np.atleast_2d(activation.is_flat)
    layer = LayerReport(title, name, root_mean_square(node.saved_output), gradient, None, None)
    if activation.flat_ends == 0:
        return layer, []
    if activation.flat_ends == 1:
        # The units lie along one of the axes after the batch's: the last, or that of the channels.
        units = [np.moveaxis(flat, axis, 0) for axis in range(1, flat.ndim)]
        dead = max(float(np.mean(u.reshape(len(u), -1).all(axis=1))) for u in units)
        finding = (
            f"{dead:.0%} of the units of layer {title} are dead: their {name} activation is flat "
            "for every row, so they get no gradient. "
            "Try a lower learning rate, centred inputs, or tanh."
        )
        is_dead = dead > _MOSTLY and len(flat) >= 8
        return layer._replace(dead=dead), [finding] if is_dead else []

    layer = layer._replace(saturated=float(flat.mean()))
    if is_output:  # an output should be sure of itself, unless it is wrong
        side = np.sign(node.saved_output - np.mean(activation.ends))
        pull_inwards = record.gradients[node] * side * node.size
        passed_on = abs(record.gradients[activation.source]) * node.size
        stuck = np.mean(flat & (pull_inwards > 0.5) & (passed_on < 0.25))
        finding = (
            f"The output layer {title} is saturated on the wrong side for {stuck:.0%} of its "
            "outputs, where little gradient passes. "
            "Try smaller starting weights, or a cross-entropy loss."
        )
        return layer, [finding] if stuck > _OFTEN else []
    finding = (
        f"The hidden layer {title} is saturated: {flat.mean():.0%} of its {name} outputs sit "
        "where the slope is nearly 0, so it hardly learns. Standardise its inputs, "
        "or start with smaller weights."
    )
    return layer, [finding] if flat.mean() > _MOSTLY else []


def _starts_at_zero(weights: Value | None, structure: Structure) -> bool:
    """As a residual branch or a low-rank update may. It has a gradient, so it will move."""
    gradients = structure.trial.record.gradients
    if weights is None or weights not in structure.owners or weights not in gradients:
        return False
    return bool(not weights.saved_output.any() and gradients[weights].any())


def _about_symmetry(structure: Structure) -> list[str]:
    titles = {
        structure.title(x.module): None
        for x in structure.products.values()
        if x.weights.shape[-2] > 1
        and (x.weights == x.weights[..., :1, :]).all()
        and not _starts_at_zero(x.parameter, structure)
    }
    return [
        f"The units of layer {x} all have the same weights. Start them at random." for x in titles
    ]


def _about_no_gradient(layers: list[Layer], structure: Structure) -> Iterator[str]:
    trial = structure.trial
    # What comes before a factor that starts at 0 gets its gradient from the second step on.
    blocks = [
        node.order
        for node in trial.model_nodes
        if node.op in (*MIXING, multiply)
        and any(_starts_at_zero(x, structure) for x in node.inputs[:2])
    ]
    stalled = [
        layer.title
        for layer in layers
        if layer.parameters
        and layer.output.order > max(blocks, default=0)
        and not any(trial.record.gradients[p].any() for p in layer.parameters)
    ]
    if stalled and trial.loss.item():
        yield (
            f"The gradient of layer {', '.join(stalled)} is exactly 0, so it cannot learn. "
            "Look for units that are off for every row, a step function, "
            "or weights after it that are all 0."
        )


def _about_depth(layers: list[LayerReport]) -> Iterator[str]:
    trained = [layer for layer in layers if layer.gradient_size > 0]
    if len(trained) > 1:
        ratio = trained[0].gradient_size / trained[-1].gradient_size
        first, last = trained[0].name, trained[-1].name
        where = f"those of layer {first} are {ratio:.1g} times those of layer {last}"
        if ratio < 1e-4:
            yield f"Gradients vanish: {where}. Try fewer layers, ReLU, LayerNorm or Adam."
        elif ratio > 1e4:
            yield f"Gradients explode: {where}. Try smaller weights, LayerNorm or clip_grad_norm."
