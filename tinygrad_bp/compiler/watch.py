"""Whether anything that a traced function can reach has changed.

A program is a snapshot of Python's state at the time of tracing. If that state moves on, in the
step itself or between epochs, the program is stale.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container
from itertools import chain
from operator import attrgetter, is_
from types import CellType
from typing import Any

import numpy as np

from ..engine.lending import data_of
from ..engine.value import Value
from ..optim import Optimizer
from .reach import ATOMS, Variable, attributes_of

_requires_grad, _cell_contents = attrgetter("requires_grad"), attrgetter("cell_contents")


class Watch:
    """Remembers the contents of things, to tell later what changed and to put it back.

    Learning rates and the data of the `carried` Values are inputs, and so are free to change.
    """

    def __init__(self, things: list[tuple[str, Any]], carried: Container[Value]) -> None:
        self._values = [thing for _, thing in things if isinstance(thing, Value)]
        self._frozen = [value for value in self._values if value not in carried]
        things = things + [(repr(value.label), data_of(value)) for value in self._frozen]
        things += [("state", x.state) for _, x in things if isinstance(x, Optimizer)]
        self._containers: list[tuple[str, Any, Any, bool]] = []
        for path, thing in things:
            holder = thing if isinstance(thing, dict | list | deque | set) else attributes_of(thing)
            if holder is not None:
                self._containers.append((path, holder, holder.copy(), holder is not thing))
        self._arrays = [(path, x, x.tobytes()) for path, x in things if isinstance(x, np.ndarray)]
        self._cells = [thing for _, thing in things if isinstance(thing, CellType | Variable)]
        groups = {id(g) for _, x in things if isinstance(x, Optimizer) for g in x.param_groups}
        self._groups = [holder for _, holder, _, _ in self._containers if id(holder) in groups]
        self._views = [
            holder.values() if isinstance(holder, dict) else holder
            for _, holder, _, _ in self._containers
            if id(holder) not in groups
        ]
        self._contents = self._current()

    def _current(self) -> list[Any]:
        return [
            *chain.from_iterable(self._views),
            *[setting for group in self._groups for name, setting in group.items() if name != "lr"],
            *map(_requires_grad, self._values),
            *map(data_of, self._frozen),
            *map(_cell_contents, self._cells),
        ]

    def is_untouched(self) -> bool:
        """A quick test: every container, variable and array holds just what it held."""
        current = self._current()
        if len(current) != len(self._contents) or not all(map(is_, current, self._contents)):
            return False
        return not self._arrays or all(x.tobytes() == old for _, x, old in self._arrays)

    def changes(self) -> list[str]:
        """The path of each attribute, entry or array that is no longer equal to what it was."""
        changed = [path for path, array, old in self._arrays if array.tobytes() != old]
        for path, now, before, are_attributes in self._containers:
            if isinstance(now, dict):
                keys = [k for k in {**before, **now} if not _equal(now.get(k, now), before.get(k))]
                changed += [f"{path}.{k}" if are_attributes else f"{path}[{k!r}]" for k in keys]
            elif len(now) != len(before) or not all(map(_equal, now, before)):
                changed.append(path)
        return changed

    def restore(self) -> None:
        for _, now, before, _ in self._containers:
            now.clear()
            (now.update if isinstance(now, dict | set) else now.extend)(before)
        for _, array, old in self._arrays:
            if array.tobytes() != old:
                array[...] = np.frombuffer(old, array.dtype).reshape(array.shape)


def _equal(a: Any, b: Any) -> bool:
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(_equal, a, b))
    return a is b or (type(a) is type(b) and isinstance(a, ATOMS) and bool(a == b))
