"""diagnose: why a model may not be learning, read off one forward and backward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.operations.indexing import index_op
from ..engine.operations.reductions import norm
from ..engine.recording import recording
from ..engine.storage import as_numbers
from ..engine.value import Value
from ..nn.module import Module, evaluating
from .find_nan import find_nan
from .formulas import local_derivative, rule_of
from .record import Record

_FLAT = 0.01  # a slope below this share of the steepest counts as saturated
_MOSTLY_SATURATED, _MOSTLY_DEAD = 0.7, 0.5
_UNSCALED = 10.0  # an input whose typical size is beyond this
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


class LayerReport(NamedTuple):
    """A module with parameters, and the activation after it. Sizes are root mean squares."""

    name: str
    activation: str | None
    output_size: float
    gradient_size: float  # at its parameters
    saturated: float | None  # the share of its outputs that sit on a flat end of the activation
    dead: float | None  # the share of its units that are zero for every row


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


def diagnose(model: Module, loss: Callable[[Any, Any], Any], x: Any, y: Any) -> Diagnosis:
    """Look at a model on a batch, in eval mode, and say what to try. Print the result.

    >>> from tinygrad_bp import nn
    >>> model = nn.Sequential(nn.Linear(1, 8), nn.Sigmoid(), nn.Linear(8, 1))
    >>> model[0].weight.data = 0.5
    >>> diagnose(model, nn.mse_loss, [[900.0], [2000.0]], [[0.0], [1.0]]).layers[0].saturated
    1.0
    """
    if not isinstance(model, Module):
        raise TypeError(f"diagnose(model, loss, x, y) takes an nn.Module first, not {model!r:.60}")
    x, y = (as_numbers(a._data if isinstance(a, Value) else a) for a in (x, y))
    if not x.ndim or not len(x):
        raise ValueError(f"x has no rows: its shape is {x.shape}")
    leaves = {p: name for name, p in reversed(model._walk()) if isinstance(p, Value)}
    some_frozen = not all(
        p.requires_grad for p in leaves
    )  # only a tracked x puts those on the graph
    with evaluating(model), recording(True), np.errstate(all="ignore"):
        prediction = model(Value(x, "x", requires_grad=some_frozen) if x.dtype.kind == "f" else x)
        result = loss(prediction, Value(y, "y", requires_grad=False) if y.dtype.kind == "f" else y)
        if not isinstance(result, Value) or result.size != 1:
            raise ValueError(f"the loss must be a Value with one element, not {result!r:.60}")
        record = Record(result, model)
        found = list(_layers(model, leaves, record, prediction))

    findings = []
    if report := find_nan(result, model):
        findings.append(f"The loss or a gradient is not finite. {report}")
    looks_up = any(node._op is index_op and node._inputs[0] in leaves for node in record.nodes)
    if x.dtype.kind == "f" or not looks_up:
        findings += _about_inputs(x)
    findings += [finding for _, about_layer in found for finding in about_layer]
    layers = [layer for layer, _ in found]
    findings += _about_depth(layers)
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


def _size(array: Array) -> float:
    return float(norm(np.asarray(array, float).ravel())) / math.sqrt(max(np.size(array), 1))


def _layers(
    model: Module, leaves: dict[Value, str], record: Record, prediction: Any
) -> Iterator[tuple[LayerReport, list[str]]]:
    """Find the layers in the graph, so that any module will do, whatever its forward looks like."""
    modules = dict(model.named_modules())
    owner = {
        p: max((m for m in modules if name.startswith(f"{m}.")), key=len, default="")
        for p, name in leaves.items()
    }
    of_parameters = dict(owner)  # nodes made of one module's parameters alone, such as weight.T
    follows: dict[Value, str] = {}  # for the other nodes, the layer that came last before them
    outputs: dict[str, list[Value]] = {}
    for node in reversed(record.nodes):
        if node._op is None or node._order > getattr(prediction, "_order", np.inf):
            continue
        owners = [of_parameters[x] for x in node._inputs if x in of_parameters]
        data = [
            x
            for x, a in zip(node._inputs, node._saved, strict=True)
            if x not in of_parameters and np.ndim(a)
        ]
        if owners and not data:
            of_parameters[node] = owners[0]
        elif owners:
            follows[node] = owners[0]
            outputs[owners[0]] = [node, *outputs.get(owners[0], [node])[1:]]
        elif before := [x for x in data if x in follows]:
            name = follows[node] = follows[max(before, key=lambda x: x._order)]
            if _kind_of_activation(node):
                outputs[name].append(node)

    for name, (output, *activations) in outputs.items():
        title = f"{name}: {modules[name]._title()}".removeprefix(": ")
        own = [p for p in leaves if owner[p] == name and p in record.gradients]
        gradient = _size(
            np.concatenate([np.ravel(record.gradients[p]) for p in own] or [np.empty(0)])
        )
        findings = list(_about_symmetry(title, own))
        for node in activations[:1] if name else activations:
            layer, finding = _activated(title, gradient, node, record, node is prediction)
            yield layer, findings + finding
            findings = []
        if not activations:
            yield LayerReport(title, None, _size(output._out), gradient, None, None), findings


def _kind_of_activation(node: Value) -> tuple[str, float] | None:
    """Ask the operation's own rule if it is flat at both ends or off at one, and how steep."""
    op, (x, *numbers) = node._op, node._saved
    if op is None or op.linear or any(map(np.ndim, numbers)) or np.shape(x) != node.shape:
        return None
    if (
        node._inputs[0] is None
        or not op.has_rule(0)
        or node._options
        or not rule_of(node, 0).is_product
    ):
        return None
    z = np.array([-100, *np.linspace(-3, 3, 13), 100])
    try:
        slopes = abs(op.rules[0](np.ones_like(z), op.forward(z, *numbers), z, *numbers))
    except ValueError:  # it is made for this layer's shape only
        return None
    if max(slopes[0], slopes[-1]) < _FLAT * slopes.max() < np.inf:
        return "saturating", slopes.max()
    return ("rectifying", slopes.max()) if slopes[:7].max() == 0 < slopes[-1] else None


def _activated(
    title: str, gradient: float, node: Value, record: Record, is_output: bool
) -> tuple[LayerReport, list[str]]:
    kind, steepest = _kind_of_activation(node) or ("", 0)
    slopes = np.atleast_2d(abs(local_derivative(node, 0)))
    name = node._op.name if node._op else ""
    layer = LayerReport(title, name, _size(node._out), gradient, None, None)
    if kind == "rectifying":
        dead = float(np.mean(~slopes.reshape(-1, slopes.shape[-1]).any(axis=0)))
        finding = (
            f"{dead:.0%} of the units of layer {title} are dead: {name} gives 0 for every row, so "
            "they get no gradient. Try a lower learning rate, centred inputs, or tanh."
        )
        return layer._replace(dead=dead), [finding] * (dead > _MOSTLY_DEAD and len(slopes) >= 8)

    flat = slopes < _FLAT * steepest
    layer = layer._replace(saturated=float(flat.mean()))
    if is_output:  # an output should be sure of itself, unless it is wrong
        stuck = np.mean(flat & (abs(record.gradients[node]) * node.size > 0.5))
        finding = (
            f"The output layer {title} is saturated on the wrong side for {stuck:.0%} of its "
            "outputs, where little gradient passes. "
            "Try smaller starting weights, or a cross-entropy loss."
        )
        return layer, [finding] * bool(stuck > 0.1)
    finding = (
        f"The hidden layer {title} is saturated: {flat.mean():.0%} of its {name} outputs sit "
        "where the slope is nearly 0, so it hardly learns. Standardise its inputs, "
        "or start with smaller weights."
    )
    return layer, [finding] * bool(flat.mean() > _MOSTLY_SATURATED)


def _about_inputs(x: Array) -> list[str]:
    columns = x.reshape(len(x), -1).astype(float).T
    large = [i for i, column in enumerate(columns) if _UNSCALED < _size(column) < np.inf]
    remedy = "Standardise: (x - x.mean(axis=0)) / x.std(axis=0)."
    if len(large) > 3 or (large and x.ndim != 2):
        return [
            f"{len(large)} of the {len(columns)} inputs are unscaled, "
            f"with sizes above {_UNSCALED:g}. {remedy}"
        ]
    return [
        f"The {_ORDINALS[i] + ' ' if i < len(_ORDINALS) else ''}input, x[:, {i}], is unscaled: "
        f"its mean is {columns[i].mean():.3g} and its deviation {columns[i].std():.3g}. {remedy}"
        for i in large
    ]


def _about_symmetry(title: str, parameters: list[Value]) -> Iterator[str]:
    for p in parameters:
        if p.ndim == 2 and len(p) > 1 and (p._data == p._data[0]).all():
            yield f"The units of layer {title} all have the same weights. Start them at random."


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
