"""What a traced function can reach, and whether any of it has changed.

A program is a snapshot of Python's state at the time of tracing. If that state moves on, in the
step itself or between epochs, the program is stale.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from operator import attrgetter, is_
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..engine.guard import is_library_code
from ..engine.op import Op
from ..engine.value import Value
from ..nn.module import Module
from ..optim import Optimizer

_ATOMS = (int, float, str, bytes, type(None), np.generic, ModuleType)
_requires_grad, _data, _cell_contents = map(attrgetter, ["requires_grad", "_data", "cell_contents"])


def _is_users_code(function_or_class: Any) -> bool:
    """Neither this package's, nor the standard library's, nor an installed package's."""
    module = str(getattr(function_or_class, "__module__", ""))
    if is_library_code(function_or_class) or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    return "-packages" not in str(getattr(sys.modules.get(module), "__file__", ""))


def reachable(roots: Mapping[str, Any], through_code: bool) -> list[tuple[str, Any]]:
    """Everything found by following attributes and containers from the roots, with its path.

    `through_code` also follows the variables that functions and methods refer to.
    """
    found: dict[int, tuple[str, Any]] = {}
    queue = deque(roots.items())
    while queue:
        path, thing = queue.popleft()
        if not isinstance(thing, _ATOMS) and id(thing) not in found:
            found[id(thing)] = path, thing
            queue.extend(_parts(path, thing))
            if through_code:
                queue.extend(_variables(thing))
    return list(found.values())


def _attributes(thing: Any) -> dict[str, Any] | None:
    """The attributes of a module, an optimizer or an object of the user's own."""
    if isinstance(thing, Value | type | FunctionType | MethodType) or not hasattr(
        thing, "__dict__"
    ):
        return None
    plain = type(thing).__name__ == "SimpleNamespace"
    ours = isinstance(thing, Module | Optimizer)
    return vars(thing) if ours or plain or _is_users_code(type(thing)) else None


def _parts(path: str, thing: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(thing, dict):
        return [(f"{path}[{key!r:.20}]", part) for key, part in thing.items()]
    if isinstance(thing, list | tuple | deque):
        return [(f"{path}[{i}]", x) for i, x in enumerate(thing) if not isinstance(x, _ATOMS)]
    skipped = "state" if isinstance(thing, Optimizer) else None  # that is carried, not watched
    attributes = _attributes(thing) or {}
    return [(f"{path}.{name}", part) for name, part in attributes.items() if name != skipped]


def _variables(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, MethodType):
        yield from [("self", thing.__self__), ("", thing.__func__)]
    elif isinstance(thing, partial):
        yield from [("", thing.func), ("argument", thing.args), *thing.keywords.items()]
    elif isinstance(thing, Op):
        yield thing.name, (thing.forward, *thing.rules)
    elif isinstance(thing, FunctionType):
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            if _is_filled(cell):
                yield from [(name, cell), (name, cell.cell_contents)]
        if _is_users_code(thing):
            yield "default", (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
            for name in _global_names(thing.__code__):
                if name in thing.__globals__:
                    yield from [
                        (name, _Global(thing.__globals__, name)),
                        (name, thing.__globals__[name]),
                    ]
    elif isinstance(thing, Module | Optimizer) or _is_users_code(type(thing)):
        for cls in type(thing).__mro__:
            if cls is not object and not is_library_code(cls):
                yield from vars(cls).items()


def _is_filled(cell: CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


def _global_names(code: CodeType) -> list[str]:
    nested = [_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)]
    return [*code.co_names, *chain.from_iterable(nested)]


class _Global:
    """A global variable, made to look like the cell of a closure."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self.namespace, self.name = namespace, name

    @property
    def cell_contents(self) -> Any:
        return self.namespace.get(self.name)


class Watch:
    """Remembers the contents of things, to tell later what changed and to put it back.

    The data of the `carried` Values is an input of the program, so it is free to change.
    """

    def __init__(self, things: list[tuple[str, Any]], carried: Container[Value]) -> None:
        self._values = [thing for _, thing in things if isinstance(thing, Value)]
        self._frozen = [value for value in self._values if value not in carried]
        things = things + [(repr(value.label), value._data) for value in self._frozen]
        self._containers: list[tuple[str, Any, Any, bool]] = []
        for path, thing in things:
            holder = thing if isinstance(thing, dict | list | deque | set) else _attributes(thing)
            if holder is not None:
                self._containers.append((path, holder, holder.copy(), holder is not thing))
        self._arrays = [(path, x, x.tobytes()) for path, x in things if isinstance(x, np.ndarray)]
        self._cells = [thing for _, thing in things if isinstance(thing, CellType | _Global)]
        self._views = [
            holder.values() if isinstance(holder, dict) else holder
            for _, holder, _, _ in self._containers
        ]
        self._contents = self._current()

    def _current(self) -> list[Any]:
        return [
            *chain.from_iterable(self._views),
            *map(_requires_grad, self._values),
            *map(_data, self._frozen),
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
    return a is b or (type(a) is type(b) and isinstance(a, _ATOMS) and bool(a == b))
