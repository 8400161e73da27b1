"""draw: a graph as a picture, laid out by Graphviz, or as a page that steps through it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.value import Value
from .picture import Picture
from .record import Record, require_value
from .stepper.page import page
from .view import View, nearest


class Drawing(Picture):
    """A graph with its values and gradients. As .html it is a page that steps through both."""

    formats = (*Picture.formats, "html")

    def __init__(self, view: View) -> None:
        super().__init__(view.dot(), dpi=144 if len(view.ids) < 60 else 72)
        self._view = view

    def _content(self, format: str) -> bytes:
        return page(self._view).encode() if format == "html" else super()._content(format)

    def __repr__(self) -> str:
        count = len(self._view.ids)
        return f"<Drawing of {count} Values; see it in a notebook, or .save('graph.svg')>"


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
        nearest(value, farthest, None)  # refuse a large graph before spending time on it
    record = Record(value, model, wrt, seed)
    return Drawing(View(record, *nearest(value, farthest, record.gradients)))
