"""What find_nan says of the operation that it blames: the element, the cause and a remedy."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.operations.elementwise import add
from ..engine.operations.selecting import where_op
from ..engine.value import Value
from .formulas import forward_formula, rule_of
from .record import Edge, Record, summary

# NumPy's name for what went wrong: the cause in the forward pass, and in the backward pass.
_CAUSES = {
    "divide by zero": ("a division by zero, or a pole", "the slope is infinite at this point"),
    "overflow": ("the result is too large for a float", "the gradient is too large for a float"),
    "invalid value": ("an operand is outside the domain", "the slope is not defined at this point"),
    "unheard": ("a pole, or a result too large", "a pole, or a gradient too large"),
}
MADE_BY_ARITHMETIC = (_CAUSES["overflow"][0], _CAUSES["divide by zero"][0])
_REMEDIES = {
    "log": "keep the argument above 0, as in np.log(x + 1e-12); for probabilities, use log_softmax",
    "log1p": "keep the argument above -1",
    "sqrt": "keep the argument above 0, as in np.sqrt(x + 1e-12), or use abs or np.linalg.norm",
    "power": "keep the base above 0 if the exponent is negative, fractional or a Value",
    "divide": "keep the denominator away from 0, as in a / (b + 1e-12)",
    "exp": "subtract the largest element first, as softmax, logsumexp, sigmoid and softplus do",
    "softmax": "leave at least one finite element in each row",
}
_USE_LOGARITHMS = "stay with logarithms: log_softmax, logsumexp, or -softplus(-x) for log sigmoid"
_TOO_SMALL = "scale the inputs up, or use float64"
_TOO_LARGE = "scale the inputs down, lower the learning rate, or use clip_grad_norm"
_OUTSIDE = "keep the operands inside the domain, with np.clip or np.where"


class NanReport(NamedTuple):
    """Where the first NaN or infinity was made."""

    op: str | None  # None if a leaf held it from the start
    phase: str  # "forward" or "backward"
    node: Value
    formula: str
    element: tuple[int, ...]
    found: float
    operands: dict[str, str]
    cause: str
    remedy: str
    led_to: str = ""  # if it began as a zero or an infinity that did no harm until later

    def __repr__(self) -> str:
        who = (
            f"{self.op} made {self.found:g} in the {self.phase} pass"
            if self.op
            else f"found {self.found}"
        )
        lines = [f"{who}: {self.formula}"]
        if self.element:
            lines.append(f"element:  {list(self.element)}")
        if self.operands:
            lines.append(f"operands: {', '.join(map(' = '.join, self.operands.items()))}")
        lines.append(f"cause:    {self.cause}")
        if self.led_to:
            lines.append(f"led to:   {self.led_to}")
        return "\n  ".join([*lines, f"remedy:   {self.remedy}"])


def rounding_report(record: Record, node: Value, place: Array) -> NanReport:
    """For a result that became exactly 0 or 1, where the true one is only close to that."""
    assert node.op is not None
    element, name = _first(place), node.op.name
    found, operands = float(record.data[node][element]), _operands(record, node, element)
    formula = f"{record.shown(node)} = {forward_formula(node, record.input_names(node))}"
    cause = f"the result is so close to {found:g} that a float cannot tell them apart"
    remedy = (
        _USE_LOGARITHMS if found or name in ("exp", "softmax", "sigmoid", "prod") else _TOO_SMALL
    )
    return NanReport(name, "forward", node, formula, element, found, operands, cause, remedy)


def forward_report(record: Record, bad: dict[Value, Array], spoiled: list[Value]) -> NanReport:
    """Blame the oldest node from which an unbroken chain of bad ones leads to those spoiled."""
    chain = set(spoiled)
    for node in record.nodes:
        if node in chain:
            chain.update(x for x in node.inputs if x in bad and bad[x].any())
    node = min(chain, key=lambda x: (_is_a_mask(x), x.order))
    nans = bad[node] & np.isnan(record.data[node])  # an infinity beside one may yet be harmless
    element, name = _first(nans if nans.any() else bad[node]), record.shown(node)
    found, op = float(record.data[node][element]), node.op
    if op is None:
        cause = "it was there before any recorded operation"
        remedy = "check the data, or the update or the untracked computation that made this Value"
        return NanReport(None, "forward", node, name, element, found, {}, cause, remedy)

    operands = _operands(record, node, element)
    trouble = _trouble(lambda: op.forward(*node.saved_inputs, **node.options), found)
    cause, remedy = _CAUSES[trouble][0], _remedy(op.name, trouble)
    given = [
        np.asarray(x)
        for x, parent in zip(node.saved_inputs, node.inputs, strict=True)
        if parent not in bad
    ]
    if any(not np.isfinite(x).all() for x in given):
        cause, remedy = "a constant operand is not finite", "look for NaN and infinity in the data"
    formula = f"{name} = {forward_formula(node, record.input_names(node))}"
    return NanReport(op.name, "forward", node, formula, element, found, operands, cause, remedy)


def _is_a_mask(node: Value) -> bool:
    """The -inf of an attention mask is put there on purpose."""
    pairs = zip(node.inputs, node.saved_inputs, strict=True)
    constants = [data for x, data in pairs if x is None or not x.requires_grad]
    adds_one = node.op is add and any(np.isneginf(data).any() for data in constants)
    return (node.op is where_op or adds_one) and not np.isnan(node.saved_output).any()


def backward_report(record: Record, edge: Edge) -> NanReport:
    node, op, contribution = edge.node, edge.node.op, edge.contribution
    assert op is not None
    if np.isfinite(contribution).all():
        contribution = record.gradients[edge.target]
    element = _first(~np.isfinite(contribution))
    found = float(contribution[element])
    operands = _operands(record, node, element if contribution.shape == node.shape else None)
    operands["upstream"] = summary(_at(edge.upstream, element, contribution.shape))
    trouble = _trouble(
        lambda: op.pull_back(
            edge.position, edge.upstream, node.saved_output, node.saved_inputs, node.options
        ),
        found,
    )
    formula = (
        f"from {record.shown(node)} = {forward_formula(node, record.input_names(node))} "
        f"back to {record.shown(edge.target)}"
    )
    cause, remedy = _CAUSES[trouble][1], _remedy(op.name, trouble)
    return NanReport(op.name, "backward", node, formula, element, found, operands, cause, remedy)


def is_elementwise(record: Record, node: Value) -> bool:
    tracked = next(i for i, parent in enumerate(node.inputs) if parent in record.gradients)
    return rule_of(node, tracked, record.saved[node]).is_product and all(
        np.ndim(x) <= node.ndim and np.size(x) <= node.size for x in record.saved[node]
    )


def _first(mask: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mask), np.shape(mask))))


def _at(data: Array, element: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    with suppress(ValueError):
        return np.broadcast_to(data, shape)[element]
    return data


def _operands(record: Record, node: Value, element: tuple[int, ...] | None) -> dict[str, str]:
    """For an elementwise operation the operands of that element, and otherwise all of them."""
    shape = node.shape
    if element is None or not is_elementwise(record, node):
        element, shape = (), ()
    return {
        record.input_name(node, i): summary(_at(data, element, shape))
        for i, data in enumerate(node.saved_inputs[:6])
        if node.inputs[i] is not None or np.ndim(data)
    }


def _trouble(compute: Callable[[], Any], found: float) -> str:
    """Run the computation again, and hear from NumPy what goes wrong in it."""
    heard: list[str] = []
    with np.errstate(all="call", under="ignore", call=lambda kind, flags: heard.append(kind)):
        compute()
    if np.isnan(found):
        return "overflow" if "overflow" in heard else "invalid value"
    return "divide by zero" if "divide by zero" in heard else "overflow" if heard else "unheard"


def _remedy(name: str, trouble: str) -> str:
    if trouble == "overflow":
        return _REMEDIES[name] if name in ("exp", "divide") else _TOO_LARGE
    return _REMEDIES.get(name, _OUTSIDE)
