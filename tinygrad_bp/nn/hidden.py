"""What a module uses without holding it by name: in a function's variables, or inside an object."""

from __future__ import annotations

import dis
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..engine.containers import CONTAINERS, entries, walk
from ..engine.guard import is_library_code, is_users_code
from ..engine.value import Value

INERT = (int, float, str, bytes, type(None), np.generic, ModuleType, type)


def hidden_in(member: Any, owner: Any, module_class: type) -> list[tuple[str, Any]]:
    """The modules and Values behind a member of `owner`, each with the nearest variable's name.

    Whatever holds the owner itself, as `self` does for a lambda in a larger model, is passed over:
    it has its own parameters to look after.
    """

    def inside(name: str, thing: Any) -> list[tuple[str, Any]]:
        if isinstance(thing, (Value, module_class, *INERT)) or thing is owner:
            return []
        if isinstance(thing, FunctionType | MethodType | partial):
            return list(_variables(thing))
        parts = [(key or name, part) for key, part in _parts(thing) if not isinstance(part, INERT)]
        return [] if any(part is owner for _, part in parts) else parts

    def is_other_module(thing: Any) -> bool:
        if thing is owner or not isinstance(thing, module_class):
            return False
        return all(inner is not owner for _, inner in thing._walk())  # type: ignore[attr-defined]

    found = walk([("", member)], inside)
    return [(name, x) for name, x in found if isinstance(x, Value) or is_other_module(x)]


def _parts(thing: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(thing, (*CONTAINERS, set, frozenset, deque)):
        yield from (("", part) for _, part in entries(thing))
    elif isinstance(thing, np.ndarray):
        yield from (("", part) for part in (thing.flat if thing.dtype == object else ()))
    elif is_library_code(type(thing)) and "__wrapped__" in getattr(
        thing, "__dict__", ()
    ):  # a jitted function
        yield "", thing.__wrapped__
    elif isinstance(thing, SimpleNamespace) or is_users_code(type(thing)):
        yield from getattr(thing, "__dict__", {}).items()
        for name in getattr(thing, "__slots__", ()):
            yield name, getattr(thing, name, None)


def _variables(function: Any) -> Iterator[tuple[str, Any]]:
    """What a function takes from outside of itself."""
    if isinstance(function, MethodType):
        yield "self", function.__self__
    elif isinstance(function, partial):
        yield from [("func", function.func), ("args", function.args), *function.keywords.items()]
    else:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                yield name, cell.cell_contents
        yield "a default argument", (function.__defaults__, function.__kwdefaults__)
        for name in _globals_read(code) if is_users_code(function) else ():
            yield name, function.__globals__.get(name)


@lru_cache(maxsize=256)
def _globals_read(code: CodeType) -> list[str]:
    names = [x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names += _globals_read(inner)
    return names
