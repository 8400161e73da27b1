"""What a jitted call returns: the outputs of its program, and source that puts them together."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine import lending
from ..engine.containers import entries
from ..engine.op import Array
from ..engine.sweep import ancestry
from ..engine.value import Value, new_node
from .arguments import is_nested, nested_source
from .capture import Capture
from .reach import ATOMS
from .slots import Script
from .through import through_jit
from .tracer import Tracer


class Results:
    """`lines` and then `expression` rebuild a result, given `outputs` in o0, o1 and so on.

    A Value that is tracked needs a variable `call` as well: see through.py.
    """

    def __init__(self, result: Any, script: Script, trace: Capture) -> None:
        self.script, self.trace = script, trace
        self.outputs: list[Array] = []
        self.lines: list[str] = []
        self.needs_call = False
        self._known: dict[int, str] = {}
        self._values: dict[Value, int] = {}  # the new ones, numbered as they are returned
        self.expression = self._source(result)
        for value in sorted(self._values, key=lambda value: value.order):
            self._make(value)

    def _output(self, array: Array) -> str:
        self.outputs.append(array)
        return f"o{len(self.outputs) - 1}"

    def _source(self, x: Any) -> str:
        if id(x) in self._known:
            return self._known[id(x)]
        is_old = x.order < self.trace.began if isinstance(x, Value) else id(x) in self.script.names
        if type(x) is float or (isinstance(x, Tracer) and x.is_weak):
            return f"{self._output(x)}.item()"
        if is_old or id(x) in self.trace.watch.things or isinstance(x, ATOMS):
            return self.script.name(x)
        if is_nested(x):
            return nested_source(self.script, x, [self._source(part) for _, part in entries(x)])
        if isinstance(x, Value):
            self._known[id(x)] = f"v{len(self._values)}"
            self._values[x] = len(self._values)
        elif isinstance(x, Tracer) or (type(x) is np.ndarray and x.dtype.kind in "fiub"):
            self._known[id(x)] = self._output(x)
        else:
            self.trace.refuse(
                f"returns a new {type(x).__name__} (a result holds arrays, Values, numbers and "
                "text, in tuples, lists and dicts)"
            )
        return self._known[id(x)]

    def _make(self, value: Value) -> None:
        name, local = self.script.name, self._known[id(value)]
        parts = [self._output(lending.data_of(value))]
        if value.op is not None:
            self.needs_call = True
            graph = ancestry(value)[1:]
            older = [x for x in graph if x.order < self.trace.began]
            siblings = [x for x in graph if id(x) in self._known]
            inputs = [*map(name, older), *[self._known[id(x)] for x in siblings]]
            places = tuple(self._values[x] for x in (value, *siblings))
            parts += [
                name(through_jit),
                f"({''.join(f'{x}, ' for x in inputs)})",
                name(
                    tuple(np.broadcast_to(x.dtype.type(np.nan), x.shape) for x in older + siblings)
                ),
                f"{{'call': call, 'results': {places}}}",
            ]
        self.lines.append(f"{local} = {name(new_node)}({', '.join(parts)})")
        if value.op is None and value.requires_grad:
            self.lines.append(f"{local}.requires_grad = True")
        if value.label is not None:
            self.lines.append(f"{local}.label = {name(value.label)}")
        if (gradient := lending.gradient_of(value)) is not None:
            source = name(gradient) if isinstance(gradient, np.generic) else self._output(gradient)
            self.lines.append(lending.REBIND_GRADIENT.format(local, source))
