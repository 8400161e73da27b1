"""What a traced function can reach: through attributes, containers and the variables of code."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ..engine.containers import CONTAINERS, entries, walk
from ..engine.guard import is_library_code, is_users_code
from ..engine.op import Op
from ..engine.value import Value
from ..nn.module import Module
from ..optim import Optimizer

_WITHOUT_ATTRIBUTES = (Value, type, FunctionType, MethodType)  # that need watching
ATOMS = (int, float, str, bytes, type(None), np.generic, ModuleType)


def reachable(roots: Mapping[str, Any], through_code: bool) -> list[tuple[str, Any]]:
    """Everything found by following attributes and containers from the roots, with its path.

    `through_code` also follows the variables that functions and methods refer to.
    """

    def inside(path: str, thing: Any) -> list[tuple[str, Any]]:
        if type(thing) is Value:
            return []
        parts = chain(_parts(path, thing), _variables(thing) if through_code else ())
        return [(name, part) for name, part in parts if not isinstance(part, ATOMS)]

    return walk([(name, x) for name, x in roots.items() if not isinstance(x, ATOMS)], inside)


def attributes_of(thing: Any) -> dict[str, Any] | None:
    """The attributes of a model, an optimizer or an object of the user's own."""
    if isinstance(thing, _WITHOUT_ATTRIBUTES) or not hasattr(thing, "__dict__"):
        return None
    plain = type(thing).__name__ in ("SimpleNamespace", "Namespace")
    is_model = hasattr(type(thing), "parameters")  # ours, or another library's, such as micrograd
    return vars(thing) if is_model or plain or is_users_code(type(thing)) else None


def _parts(path: str, thing: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(thing, (*CONTAINERS, deque)):
        return [
            (f"{path}[{key!r:.20}]", x) for key, x in entries(thing) if not isinstance(x, ATOMS)
        ]
    skipped = "state" if isinstance(thing, Optimizer) else None  # that is carried, not watched
    attributes = attributes_of(thing) or {}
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
        if is_users_code(thing):
            yield "default", (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
            names = _global_names(thing.__code__)
            globals_ = {
                name: thing.__globals__[name] for name in names if name in thing.__globals__
            }
            yield from _held(thing.__globals__, globals_)
            yield from _held(vars(thing), list(vars(thing)))
            cells = [cell.cell_contents for cell in thing.__closure__ or () if _is_filled(cell)]
            for module in [*globals_.values(), *cells]:  # such as config, in config.rate
                if isinstance(module, ModuleType) and is_users_code(module):
                    yield from _held(vars(module), [name for name in names if name in vars(module)])
    elif isinstance(thing, property | staticmethod | classmethod):
        yield "", thing.fget if isinstance(thing, property) else thing.__func__
    elif isinstance(thing, type):
        for cls in thing.__mro__:
            if is_users_code(cls) or (
                issubclass(cls, Module | Optimizer) and not is_library_code(cls)
            ):
                yield from _held(
                    vars(cls), [n for n in vars(cls) if not n.startswith("__") or n == "__call__"]
                )
    elif isinstance(thing, Module | Optimizer) or is_users_code(type(thing)):
        if not is_library_code(type(thing)):
            yield "", type(thing)
        for name in getattr(thing, "__slots__", ()) if not isinstance(thing, Value) else ():
            yield from [
                (name, Variable(partial(getattr, thing, name, None))),
                (name, getattr(thing, name, None)),
            ]


def _held(namespace: Mapping[str, Any], names: Iterable[str]) -> Iterator[tuple[str, Any]]:
    """Some variables, and what they hold."""
    for name in names:
        yield from [(name, Variable(partial(namespace.get, name))), (name, namespace[name])]


def _is_filled(cell: CellType) -> bool:
    try:
        return cell.cell_contents is cell.cell_contents
    except ValueError:
        return False


def _global_names(code: CodeType) -> list[str]:
    nested = [_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)]
    return [*code.co_names, *chain.from_iterable(nested)]


class Variable:
    """A variable of any kind, made to look like the cell of a closure."""

    def __init__(self, read: Callable[[], Any]) -> None:
        self._read = read

    @property
    def cell_contents(self) -> Any:
        return self._read()
