"""find_nan: follow a NaN or an infinity back to the operation where it began."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..engine.op import Array
from ..engine.operations.elementwise import divide, sigmoid, subtract, tanh
from ..engine.operations.softmax import softmax_op
from ..engine.sweep import unbroadcast
from ..engine.value import Value
from .nan_reports import (
    MADE_BY_ARITHMETIC,
    NanReport,
    backward_report,
    forward_report,
    is_elementwise,
    rounding_report,
)
from .record import Edge, Record, live_part, require_value


def find_nan(value: Value, model: Any = None, *, seed: Any = None) -> NanReport | None:
    """None if `value` and the gradients at its leaves are finite, and otherwise what spoiled them.

    >>> x = Value(0.0, "x")
    >>> report = find_nan(np.sqrt(x * x))
    >>> report.op, report.phase, report.found
    ('sqrt', 'backward', inf)
    """
    require_value(value, "find_nan")
    record = Record(value, model, seed=seed)
    # What np.where or an index leaves out does no harm, however it looks.
    live = {edge.node: live_part(edge.arriving) for edge in record.edges}
    for edge in record.edges:
        if edge.target.op is None:
            live[edge.target] = live.get(edge.target, False) | _live_in_leaf(edge)
    bad = {node: ~np.isfinite(record.data[node]) & live.get(node, True) for node in record.nodes}

    for node in record.nodes:  # a ReLU leaves a NaN out of the gradient, but passes it on
        if node.op and bad[node].any() and not any(bad[x].any() for x in node.inputs if x in bad):
            for x, at in _operands_of(record, node, bad[node]):
                bad[x] = at & ~np.isfinite(record.data[x])

    if bad[value].any():
        return _from_its_start(record, forward_report(record, bad, [value]))
    if (harmful := _first_harmful_edge(record)) is None:
        return None
    spoiled = [x for x in (harmful.node, *harmful.node.inputs) if x in bad and bad[x].any()]
    report = forward_report(record, bad, spoiled) if spoiled else backward_report(record, harmful)
    return _from_its_start(record, report)


def _from_its_start(record: Record, report: NanReport) -> NanReport:
    """log 0, 1 / 0 and 0 / 0 are not to blame if their 0 stands for a number that was lost."""
    node = report.node
    if node.op is None or not is_elementwise(record, node):
        return report
    place = np.zeros(node.shape, bool)
    place[report.element if len(report.element) == node.ndim else ...] = True
    if (start := _where_zeros_began(record, node, place)) is None:
        return report
    led_to = str(report).splitlines()[0]
    return start._replace(led_to=led_to)


def _where_zeros_began(record: Record, user: Value, place: Array) -> NanReport | None:
    """Follow the zeros among the operands of some elements back to an underflow or an infinity."""
    zeros = {x: at & (record.data[x] == 0) for x, at in _operands_of(record, user, place)}
    for node in record.nodes:  # newest first
        if node.op is None or not np.any(zeros.get(node, False)):
            continue
        operands = list(_operands_of(record, node, zeros[node]))
        for x, at in operands:
            if (infinite := at & np.isinf(record.data[x])).any():  # as in 1 / inf
                bad = {y: ~np.isfinite(record.data[y]) for y in record.nodes} | {x: infinite}
                report = forward_report(record, bad, [x])
                # An infinity that the user put there, as a mask's, makes a true 0.
                return report if report.cause in MADE_BY_ARITHMETIC else None
        if _underflows(record, node, zeros[node]):
            return rounding_report(record, node, zeros[node])
        for x, at in operands:  # as in 1 - sigmoid(40)
            if node.op is subtract and _never_reaches_one(x) and np.any(at & (record.data[x] == 1)):
                return rounding_report(record, x, at & (record.data[x] == 1))
        for x, at in operands:
            zeros[x] = zeros.get(x, False) | (at & (record.data[x] == 0))
    return None


def _never_reaches_one(node: Value) -> bool:
    is_a_reciprocal = node.op is divide and node.inputs[0] is None  # a sigmoid written out
    return node.op in (sigmoid, tanh, softmax_op) or is_a_reciprocal


def _operands_of(record: Record, node: Value, place: Array) -> Iterator[tuple[Value, Array]]:
    """Each tracked input, and which of its elements may enter into the elements in `place`."""
    assert node.op is not None
    saved, marks = record.saved[node], np.asarray(place, node.dtype)[()]
    for i, x in enumerate(record.inputs[node]):
        if x is not None and x in record.gradients:
            if node.op.linear:  # its rule takes a mark where it takes a gradient
                reached = node.op.pull_back(i, marks, record.data[node], saved, node.options)
            else:
                reached = marks if is_elementwise(record, node) else np.ones(x.shape)
            yield x, unbroadcast(abs(reached), saved[i]) != 0


def _underflows(record: Record, node: Value, place: Array) -> bool:
    assert node.op is not None
    inputs, heard = record.saved[node], []
    if is_elementwise(record, node):  # hear only of these elements
        inputs = tuple(np.broadcast_to(x, node.shape)[place] for x in inputs)
    with np.errstate(all="ignore", under="call", call=lambda kind, flags: heard.append(kind)):
        node.op.forward(*inputs, **node.options)
    return bool(heard)


def _live_in_leaf(edge: Edge) -> Array:
    return edge.contribution != 0 if isinstance(edge.leaving, tuple) else live_part(edge.leaving)


def _first_harmful_edge(record: Record) -> Edge | None:
    """The first contribution that is not finite and gets all the way to a leaf."""
    harmed = {x for x, g in record.gradients.items() if x.op is None and not np.isfinite(g).all()}
    first = None
    for edge in reversed(record.edges):
        if edge.target in harmed and not np.isfinite(edge.contribution).all():
            harmed.add(edge.node)
            first = edge
    # Failing that, finite contributions have overflowed as they were added up.
    return first or next((edge for edge in record.edges if edge.target in harmed), None)
