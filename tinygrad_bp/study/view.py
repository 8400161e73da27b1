"""The part of a graph that a drawing shows, as boxes and arrows in Graphviz's language."""

from __future__ import annotations

from collections.abc import Container, Mapping

import numpy as np

from ..engine.value import Value
from .explain import steps_of
from .formulas import forward_formula
from .picture import GRADIENT_COLOUR, VALUE_COLOUR, markup
from .record import Record, summary

MOST_VALUES = 300
_STYLE = 'fontname=Helvetica, color="#777777"'


def nearest(
    root: Value, depth: float, within: Container[Value] | None
) -> tuple[list[Value], set[Value]]:
    """The Values to show, and those of them whose inputs are shown. It stops at the limit."""
    distances, opened = {root: 0}, set()
    queue = [root]
    for node in queue:
        if (
            node.op is None
            or distances[node] >= depth
            or (within is not None and node not in within)
        ):
            continue
        opened.add(node)
        for parent in node.inputs:
            if parent is not None and parent not in distances:
                distances[parent] = distances[node] + 1
                queue.append(parent)
        if len(queue) > MOST_VALUES or len(node.inputs) > MOST_VALUES:
            advice = "wrt=w only what leads to w"
            if distances[node]:
                advice = (
                    f"draw(value, depth={distances[node]}) shows the last operations, and {advice}"
                )
            raise ValueError(
                f"this graph has more than {MOST_VALUES} Values, too many to read. Draw a part: "
                + advice
            )
    return sorted(queue, key=lambda value: value.order), opened


class View:
    """Each Value's box has an id such as n3, and the arrow from its input 0 has the id n3_0."""

    def __init__(self, record: Record, values: list[Value], opened: set[Value]) -> None:
        self.record, self.opened = record, opened
        self.ids = {value: f"n{i}" for i, value in enumerate(values)}
        self.has_tensors = any(value.size > 1 for value in values)
        edges = [edge for edge in record.edges if edge.node in opened]
        self.steps = {
            (edge.node, edge.position): step
            for edge, step in zip(edges, steps_of(record, edges), strict=True)
        }

    def title(self, value: Value) -> str:
        name = self.record.shown(value)
        if value not in self.opened:
            return name if value.op is None else f"{name} = ..."
        return f"{name} = {forward_formula(value, self.record.input_names(value))}"

    def dot(self, gradients: Mapping[Value, str] | None = None, direction: str = "forward") -> str:
        """`gradients` replaces the last line of some boxes."""
        lines = [
            f"graph [rankdir={'TB' if self.has_tensors else 'LR'}, nodesep=0.3, pad=0.15, "
            f"ranksep={0.45 if direction == 'both' else 0.3}]",
            f'node [{_STYLE}, fontsize=11, shape=box, style="rounded,filled", margin=0.06]',
            f'edge [{_STYLE}, fontsize=10, fontcolor="{GRADIENT_COLOUR}", arrowsize=0.7, '
            f"dir={direction}]",
        ]
        for value in self.ids:
            lines.append(self._box(value, (gradients or {}).get(value)))
            inputs = self.record.inputs[value] if value in self.opened else ()
            lines += [self._arrow(value, i, x) for i, x in enumerate(inputs) if x is not None]
        return "digraph computation {\n  " + "\n  ".join(lines) + "\n}\n"

    def _box(self, value: Value, gradient: str | None) -> str:
        record, fill = self.record, "#eeeeee"
        texts = [
            markup(self.title(value)),
            markup(f"value {summary(record.data[value])}", VALUE_COLOUR),
        ]
        if value in record.gradients:
            gradient = gradient or f"grad {summary(record.gradients[value])}"
            texts.append(markup(gradient, GRADIENT_COLOUR))
            fill = "#fff4d6" if value.op is None else "white"
        rows = "".join(f'<TR><TD ALIGN="LEFT">{text}</TD></TR>' for text in texts)
        table = f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{rows}</TABLE>'
        return f'{self.ids[value]} [id={self.ids[value]}, fillcolor="{fill}", label=<{table}>]'

    def _arrow(self, value: Value, position: int, parent: Value) -> str:
        step, label = self.steps.get((value, position)), ""
        if step is not None and step.local is not None and not np.ndim(step.local):
            label = f', label=" ×{summary(step.local)} "'
        return f"{self.ids[parent]} -> {self.ids[value]} [id={self.ids[value]}_{position}{label}]"
