"""draw: a graph as a picture, laid out by Graphviz, or as a page that steps through it."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Container
from typing import Any

import numpy as np

from ..engine.value import Value
from ..extras import optional
from ..files import Path, replacing
from .explain import Step, steps_of
from .formulas import forward_formula
from .record import Record, require_value, summary

MOST_VALUES = 300
_STYLE = 'fontname=Helvetica, color="#777777"'
_VALUE_COLOUR, _GRADIENT_COLOUR = "#1d4f91", "#b3261e"  # stepper.html finds text by these


def _part(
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


def _text(text: str, colour: str = "black") -> str:
    """A row of a box. Graphviz reads both markup and backslashes in it."""
    text = text if len(text) <= 64 else text[:61] + "..."
    escaped = html.escape(text).replace("\\", "\\\\")
    return f'<TR><TD ALIGN="LEFT"><FONT COLOR="{colour}">{escaped}</FONT></TD></TR>'


class Drawing:
    """A graph with its values and gradients. A notebook shows it, and `save` writes it."""

    def __init__(self, record: Record, values: list[Value], opened: set[Value]) -> None:
        self._record, self._opened = record, opened
        self._ids = {value: f"n{i}" for i, value in enumerate(values)}
        self._shown = {value: summary(record.data[value]) for value in values}
        edges = [edge for edge in record.edges if edge.node in opened]
        self._steps = {
            f"{self._ids[edge.node]}_{edge.position}": step
            for edge, step in zip(edges, steps_of(record, edges), strict=True)
        }

    def _title(self, value: Value) -> str:
        name = self._record.names[value]
        if value not in self._opened:
            return name if value.op is None else f"{name} = ..."
        return f"{name} = {forward_formula(value, self._record.input_names(value))}"

    @property
    def dot(self) -> str:
        """The graph in Graphviz's language."""
        gradients = self._record.gradients
        is_wide = any(value.size > 1 for value in self._ids)
        lines = [
            f"graph [rankdir={'TB' if is_wide else 'LR'}, ranksep=0.3, nodesep=0.3, pad=0.15]",
            f'node [{_STYLE}, fontsize=11, shape=box, style="rounded,filled", margin=0.06]',
            f'edge [{_STYLE}, fontsize=10, fontcolor="{_GRADIENT_COLOUR}", arrowsize=0.7]',
        ]
        for value, name in self._ids.items():
            rows = _text(self._title(value)) + _text(f"value {self._shown[value]}", _VALUE_COLOUR)
            if value in gradients:
                rows += _text(f"grad {summary(gradients[value])}", _GRADIENT_COLOUR)
            fill = (
                "#eeeeee" if value not in gradients else "#fff4d6" if value.op is None else "white"
            )
            table = f'<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="1">{rows}</TABLE>'
            lines.append(f'{name} [id={name}, fillcolor="{fill}", label=<{table}>]')
            for position, parent in enumerate(value.inputs if value in self._opened else ()):
                if parent is not None:
                    step = self._steps.get(f"{name}_{position}")
                    shows_local = (
                        step is not None and step.local is not None and not np.ndim(step.local)
                    )
                    label = f', label=" ×{summary(step.local)} "' if step and shows_local else ""
                    lines.append(f"{self._ids[parent]} -> {name} [id={name}_{position}{label}]")
        return "digraph computation {\n  " + "\n  ".join(lines) + "\n}\n"

    def _rendered(self, format: str) -> bytes:
        graph = optional("pygraphviz", "viz").AGraph(string=self.dot)
        if format == "png":
            graph.graph_attr["dpi"] = "144" if len(self._ids) < 60 else "72"
        return graph.draw(format=format, prog="dot")  # type: ignore[no-any-return]

    def _repr_svg_(self) -> str:
        svg = self._rendered("svg").decode()
        return svg[svg.index("<svg") :]

    def _page(self) -> str:
        def item(phase: str, lit: list[str], reveals: list[str], lines: list[str]) -> str:
            data = f'data-phase="{phase}" data-lit="{" ".join(lit)}"'
            data += f' data-reveals="{" ".join(reveals)}"'
            return f"<li {data}>{html.escape(chr(10).join(lines))}</li>"

        given = [name for value, name in self._ids.items() if value not in self._opened]
        items = [
            item(
                "forward", [], given, ["The inputs are known. Each operation comes next, in turn."]
            )
        ]
        for value, name in self._ids.items():
            if value in self._opened:
                edges = [
                    f"{name}_{i}" for i, parent in enumerate(value.inputs) if parent is not None
                ]
                lines = [self._title(value), f"value {self._shown[value]}"]
                items.append(item("forward", [name, *edges], [name], lines))
        root, seed = self._ids[self._record.root], summary(self._record.seed)
        if self._steps:
            items.append(
                item("backward", [root], [root], [f"The output starts with the gradient {seed}."])
            )
        last: dict[Value, Step] = {step.target: step for step in self._steps.values()}
        for edge, step in self._steps.items():
            target = self._ids[step.target]
            reveals = [edge, target] if last[step.target] is step else [edge]
            items.append(item("backward", [edge, target], reveals, step.lines()))

        with open(
            os.path.join(os.path.dirname(__file__), "stepper.html"), encoding="utf-8"
        ) as file:
            parts = {"GRAPH": self._repr_svg_(), "STEPS": "\n".join(items)}
            return re.sub("<!--(GRAPH|STEPS)-->", lambda found: parts[found[1]], file.read())

    def save(self, path: Path) -> None:
        """Write .svg, .png, .dot, or .html: one offline page that steps through both passes."""
        format = os.path.splitext(path)[1].lower().lstrip(".")
        if format in ("svg", "png"):
            content = self._rendered(format)
        elif format in ("dot", "html"):
            content = (self.dot if format == "dot" else self._page()).encode()
        else:
            raise ValueError(f"the name must end in .svg, .png, .dot or .html: {os.fspath(path)}")
        with replacing(path) as file:
            file.write(content)

    def __repr__(self) -> str:
        return f"<Drawing of {len(self._ids)} Values; see it in a notebook, or .save('graph.svg')>"


def draw(
    value: Value, model: Any = None, *, wrt: Any = None, depth: int | None = None, seed: Any = None
) -> Drawing:
    """The graph behind `value`, of at most 300 Values. The other arguments are as for `explain`.

    `depth` keeps only the last so many operations before `value`.

    >>> draw(Value(2.0, "x").tanh())
    <Drawing of 2 Values; see it in a notebook, or .save('graph.svg')>
    """
    require_value(value, "draw")
    if depth is not None and not (isinstance(depth, int) and depth >= 0):
        raise ValueError(f"depth must be a whole number from 0 up, not {depth!r}")
    farthest = np.inf if depth is None else depth
    if wrt is None:
        _part(value, farthest, None)  # refuse a large graph before spending time on it
    record = Record(value, model, wrt, seed)
    return Drawing(record, *_part(value, farthest, record.gradients))
