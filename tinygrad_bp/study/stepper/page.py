"""The steps of both passes as data, and the page that shows them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np

from ...engine.op import Array
from ...engine.value import Value
from ..explain import Step
from ..picture import Picture
from ..record import summary
from ..view import View
from .arrays import Arrays
from .deriving import backward_recipe, forward_recipe
from .recipes import Recipe

MOST_BYTES = 10_000_000
Json = dict[str, Any]


class _Steps:
    """A step has the box that it fills in, the arrows that it follows, text, and grids."""

    def __init__(self, view: View) -> None:
        self.view, self.record, self.arrays = view, view.record, Arrays()

    def _grid(self, title: str, symbol: str, data: Array) -> Json:
        return {"title": title, "symbol": symbol, "array": self.arrays.add(data)}

    def _input(self, node: Value, position: int) -> Json | None:
        """None for a plain number, which the formula shows."""
        parent, data = self.record.inputs[node][position], self.record.saved[node][position]
        if parent is not None:
            return self._grid(self.record.shown(parent), self.record.in_formula(parent), data)
        if type(data) in (int, float):
            return None
        name = {"b": "mask", "i": "index", "u": "index"}.get(
            np.asarray(data).dtype.kind, "constant"
        )
        several = sum(x is None for x in self.record.inputs[node]) > 1
        name = f"{name}{position + 1}" if several else name
        return self._grid(name, name, data)

    def _output(self, node: Value) -> Json:
        record = self.record
        return self._grid(record.shown(node), record.in_formula(node), record.data[node])

    def forward(self) -> Iterator[Json]:
        view = self.view
        given = [name for value, name in view.ids.items() if value not in view.opened]
        text = "The inputs are known. Each operation comes next, in turn."
        yield {"box": given[0], "known": given, "lines": [text]}
        for node, name in view.ids.items():
            if node in view.opened:
                inputs = self.record.inputs[node]
                yield {
                    "box": name,
                    "known": [name],
                    "arrows": [f"{name}_{i}" for i, x in enumerate(inputs) if x is not None],
                    "from": [view.ids[x] for x in inputs if x is not None],
                    "lines": [view.title(node), f"value {summary(self.record.data[node])}"],
                    "grids": {i: self._input(node, i) for i in range(len(inputs))},
                    "result": self._output(node),
                    "recipe": forward_recipe(node, self.arrays).parts,
                }

    def backward(self) -> Iterator[Json]:
        view, record = self.view, self.record
        if not view.steps:
            return
        seed = summary(record.seed)
        yield {
            "box": view.ids[record.root],
            "gradient": f"grad {seed}",
            "lines": [f"The output starts with the gradient {seed}."],
            "result": self._grid(f"gradient of {record.shown(record.root)}", "g", record.seed),
        }
        in_view = Counter(step.target for step in view.steps.values())
        to_come = in_view.copy()
        for (node, position), step in view.steps.items():
            to_come[step.target] -= 1
            lines, gradient = step.lines(), f"{summary(step.total)} so far"
            if not to_come[step.target]:
                gradient = summary(record.gradients[step.target])
                if outside := step.use[1] - in_view[step.target]:
                    lines.append(
                        f"The other uses, {outside} of {step.use[1]}, lie outside the picture. "
                        f"With all of them the gradient is {gradient}."
                    )
            yield {
                "box": view.ids[step.target],
                "gradient": f"grad {gradient}",
                "arrows": [f"{view.ids[node]}_{position}"],
                "from": [view.ids[node]],
                "lines": lines,
                **self._numbers(step, position, backward_recipe(node, position, self.arrays)),
            }

    def _numbers(self, step: Step, position: int, recipe: Recipe) -> Json:
        """The upstream gradient, the operands that the rule reads, and what comes of them."""
        node, target = step.source, self.record.shown(step.target)
        title = f"g, the gradient of {self.record.shown(node)}"
        grids: dict[int, Json | None] = {0: self._grid(title, "g", step.upstream)}
        for i in {part["grid"] for part in recipe.parts if part["kind"] == "grid"} - {0}:
            grids[i] = self._output(node) if i == 1 else self._input(node, i - 2)
        result = self._grid(f"contribution to {target}", "contribution", step.contribution)
        numbers = {"grids": grids, "result": result, "recipe": recipe.parts}
        if step.use[0] > 1:
            numbers["total"] = self._grid(f"gradient of {target} so far", "total", step.total)
        return numbers


def _json(data: Any) -> str:
    """Without a <, no label can end the script that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", r"\u003c")


def _filled(template: str, parts: dict[str, str]) -> str:
    return re.sub(r"<!--([\w.]+)-->", lambda found: parts[found[1]], template)


def page(view: View) -> str:
    steps = _Steps(view)
    passes = {"forward": list(steps.forward()), "backward": list(steps.backward())}

    # Lay each box out for the longest gradient that it will show, and each arrow with two heads.
    values = {name: value for value, name in view.ids.items()}
    by_length = sorted(passes["backward"], key=lambda step: len(step["gradient"]))
    longest = {values[step["box"]]: step["gradient"] for step in by_length}
    graph = Picture(view.dot(longest, direction="both"))._repr_svg_()

    def source(name: str) -> str:
        return files(__package__).joinpath(name).read_text("utf-8")

    parts = {name: source(name) for name in ("elements.js", "grids.js", "steps.js")}
    parts |= {"graph": graph, "passes": _json(passes), "arrays": ""}
    parts["layout"] = "tall" if view.has_tensors else "wide"
    room = MOST_BYTES - len(_filled(source("page.html"), parts).encode())
    parts["arrays"] = _json(steps.arrays.packed(room))
    if len(parts["arrays"]) > room:
        raise ValueError(
            f"this graph has too many steps for a page of {MOST_BYTES // 10**6} MB. "
            "Draw a part of it, with depth= or wrt="
        )
    return _filled(source("page.html"), parts)
