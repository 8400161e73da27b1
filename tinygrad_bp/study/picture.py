"""A picture that Graphviz draws."""

from __future__ import annotations

import html
import os

from ..extras import optional
from ..files import Path, replacing

VALUE_COLOUR, GRADIENT_COLOUR = "#1d4f91", "#b3261e"  # the stepper's page finds text by these


def markup(text: str, colour: str = "black") -> str:
    """Text for a label. Graphviz reads both markup and backslashes in it."""
    text = text if len(text) <= 64 else text[:61] + "..."
    escaped = html.escape(text).replace("\\", "\\\\")
    return f'<FONT COLOR="{colour}">{escaped}</FONT>'


class Picture:
    """A notebook shows it, and `save` writes it. `dot` is its source, in Graphviz's language."""

    formats: tuple[str, ...] = ("svg", "png", "dot")

    def __init__(self, dot: str, layout: str = "dot", dpi: int = 144) -> None:
        self.dot, self._layout, self._dpi = dot, layout, dpi

    def _content(self, format: str) -> bytes:
        if format == "dot":
            return self.dot.encode()
        graph = optional("pygraphviz", "viz").AGraph(string=self.dot)
        if format == "png":
            graph.graph_attr["dpi"] = str(self._dpi)
        return graph.draw(format=format, prog=self._layout)  # type: ignore[no-any-return]

    def _repr_svg_(self) -> str:
        svg = self._content("svg").decode()
        return svg[svg.index("<svg") :]

    def save(self, path: Path) -> None:
        """Write it in the format that the name ends in."""
        format = os.path.splitext(path)[1].lower().lstrip(".")
        if format not in self.formats:
            *some, last = [f".{known}" for known in self.formats]
            raise ValueError(f"the name must end in {', '.join(some)} or {last}: {os.fspath(path)}")
        content = self._content(format)
        with replacing(path) as file:
            file.write(content)

    def __repr__(self) -> str:
        return "<Picture; see it in a notebook, or .save('picture.svg')>"
