"""Whether anything that a traced function can reach has changed.

A program is a snapshot of Python's state at the time of tracing. If that state moves on, in the
function itself or between calls, the program is stale.
"""

from __future__ import annotations

import keyword
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from itertools import islice
from operator import delitem, is_, setitem
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ..engine.containers import Named
from ..engine.frames import as_ndarray
from ..engine.value import Value
from .reach import ATOMS, MISSING, Reach, Variable
from .slots import Entry, Script

_MUTABLE = (dict, list, deque, set, MappingProxyType)
_LONG = 32  # entries, from which a container is compared in one call and not line by line


class Check(NamedTuple):
    """An expression that is true while `what` is as it was. It may raise if that is gone."""

    what: str
    source: str


class Watch(Reach):
    """Remembers the contents of all that it reaches, to tell later what changed."""

    def __init__(self, roots: Iterable[Named]) -> None:
        super().__init__()
        self.values: dict[Value, bool] = {}  # whether each requires a gradient
        self._containers: list[tuple[str, Any, Any]] = []
        self._arrays: list[tuple[str, Any, _Contents]] = []
        self._attributes_before: list[dict[str, Any]] = []
        self.add(roots)
        self.held_values = set(self.values)

    def add(self, roots: Iterable[Named], skipping: Callable[[Any], bool] | None = None) -> None:
        known = len(self.things)
        super().add(roots, skipping)
        newest = islice(reversed(self.things.values()), len(self.things) - known)
        for path, thing in reversed(list(newest)):
            if isinstance(thing, Value):
                self.values[thing] = thing.requires_grad
            elif isinstance(thing, _MUTABLE):
                self._containers.append((path, thing, _copy(thing)))
            elif hasattr(type(thing), "__array__") or _is_a_buffer(thing):
                with suppress(Exception):  # a tensor of another library may refuse
                    self._arrays.append((path, thing, _Contents(thing)))
        new_objects = self.objects[len(self._attributes_before) :]
        self._attributes_before += [dict(vars(thing)) for _, thing in new_objects]

    def path_of(self, thing: Any) -> str | None:
        return self.things[id(thing)][0] if id(thing) in self.things else None

    def has_array_like(self, array: Any) -> bool:
        return any(contents.are_in(array) for _, _, contents in self._arrays[:_LONG])

    def heaviest(self) -> tuple[float, str]:
        """Roughly the seconds that the checks take, and what takes most of them."""
        costs = [(len(x.bytes) * 5e-11, path) for path, _, x in self._arrays]
        costs += [(len(before) * 1e-8, path) for path, _, before in self._containers]
        overhead = (len(self._arrays) + len(self._containers)) * 1e-7
        return sum(cost for cost, _ in costs) + overhead, max(costs, default=(0, ""))[1]

    # ---- Right after a trace -------------------------------------------------------------------

    def undo(self) -> list[str]:
        """Put back whatever has changed, and give its paths."""
        changed = []
        for variable in self.variables:
            if not same(variable.now(), variable.content):
                changed.append(variable.path)
                _put_back(variable)
        for (path, thing), before in zip(self.objects, self._attributes_before, strict=True):
            for name in [name for name in vars(thing) if name not in before]:
                new = vars(thing)[name]
                delattr(thing, name) if isinstance(thing, type) else thing.__dict__.pop(name)
                # To set an attribute to its class's default, as train() may, changes nothing.
                if not (same(new, getattr(type(thing), name, MISSING)) or name.startswith("__")):
                    changed.append(f"{path}.{name}")
        for path, container, before in self._containers:
            if not _holds(container, before, same):
                changed.append(path)
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(
                    before
                )
        for path, array, contents in self._arrays:
            if not contents.are_in(array):
                changed.append(path)
                contents.put_into(array)
        for value, requires_grad in self.values.items():
            if value.requires_grad != requires_grad:
                changed.append(f"{self.path_of(value) or 'a Value'}.requires_grad")
                value.requires_grad = requires_grad
        return changed

    # ---- Before each later call ----------------------------------------------------------------

    def checks(self, script: Script, inputs: Container[Entry]) -> Iterator[Check]:
        """Source that tells whether all is as it was. Entries that are `inputs` may change."""
        name = script.name

        def holds(place: str, content: Any) -> str:
            if isinstance(content, (*ATOMS, tuple)) and content is not None:
                return f"({place} is {name(content)} or {name(same)}({place}, {name(content)}))"
            return f"{place} is {name(content)}"

        for variable in self.variables:
            path, holder, key, content, is_attribute = variable
            if content is MISSING:
                yield Check(path, f"{name(variable)}.now() is {name(MISSING)}")
            elif not is_attribute:
                yield Check(path, holds(f"{name(holder)}[{name(key)}]", content))
            elif _is_a_name(key) and not isinstance(holder, type):
                yield Check(path, holds(f"{name(holder)}.{key}", content))
            else:
                yield Check(path, holds(f"{name(holder)}.__dict__[{name(key)}]", content))
        for (path, thing), before in zip(self.objects, self._attributes_before, strict=True):
            yield Check(
                f"the attributes of {path}", f"len({name(thing)}.__dict__) == {len(before)}"
            )
        for path, container, before in self._containers:
            if (
                isinstance(before, dict)
                and 1 < len(before) <= _LONG
                and id(container) in self.held_directly
            ):
                yield Check(path, f"[*{name(container)}] == {name([*before])}")  # in that order
            else:
                yield Check(path, f"len({name(container)}) == {len(before)}")
            if isinstance(container, set) or (len(before) > _LONG and _has_only_atoms(before)):
                yield Check(path, f"{name(container)} == {name(before)}")
            elif len(before) > _LONG:
                yield Check(path, f"{name(_holds)}({name(container)}, {name(before)})")
            elif isinstance(before, dict):
                for key, content in before.items():
                    if Entry(container, key) not in inputs:
                        place = f"{name(container)}[{name(key)}]"
                        shown = f"{path}[{key!r:.20}]" if isinstance(key, ATOMS) else path
                        yield Check(shown, holds(place, content))
            else:
                for i, content in enumerate(before):
                    yield Check(f"{path}[{i}]", holds(f"{name(container)}[{i}]", content))
        for path, array, contents in self._arrays:
            yield Check(path, f"{name(contents)}.are_in({name(array)})")
        for value, requires_grad in self.values.items():
            path = f"{self.path_of(value) or 'a Value'}.requires_grad"
            yield Check(path, f"{'' if requires_grad else 'not '}{name(value)}.requires_grad")

    def test(self, inputs: Container[Entry]) -> Callable[[], bool]:
        """A quick function that tells whether all is as it was."""
        script = Script()
        return script.function(
            "", [*guard(self.checks(script, inputs), lambda *_: "False"), "return True"]
        )


def guard(checks: Iterable[Check], otherwise: Callable[[int, str], str]) -> list[str]:
    """Lines that return `otherwise(how many checks passed, what changed)` if one fails."""
    tests = [
        f"    if not ({source}): return {otherwise(passed, what)}"
        for passed, (what, source) in enumerate(checks)
    ]
    return [
        "try:",
        *tests,
        "    pass",
        "except Exception:",
        f"    return {otherwise(0, 'a variable')}",
    ]


class _Contents:
    """The elements of an array, bit for bit."""

    def __init__(self, thing: Any) -> None:
        array = _elements(thing)
        self.shape, self.dtype, self.bytes = array.shape, array.dtype, bytearray(array.tobytes())

    def are_in(self, thing: Any) -> bool:
        array = _elements(thing)
        if array.shape != self.shape or array.dtype != self.dtype:
            return False
        is_plain = array.size > 256 and array.flags.c_contiguous and array.dtype.kind in "fiub"
        now: Any = array.data if is_plain else array.tobytes()
        return bool(self.bytes == now)

    def put_into(self, thing: Any) -> None:
        if type(thing) is np.ndarray and thing.shape == self.shape and not thing.dtype.hasobject:
            thing[...] = np.frombuffer(self.bytes, self.dtype).reshape(self.shape)


def _elements(thing: Any) -> Any:
    try:
        return as_ndarray(thing)
    except TypeError:  # a frame with text, whose cells are new objects each time they are read
        return np.array(repr(np.asarray(thing).tolist()))


def is_frozen(x: Any) -> bool:
    """Whether it is a frozen dataclass of numbers and text, for which an equal one will do."""
    if not getattr(getattr(type(x), "__dataclass_params__", None), "frozen", False):
        return False
    return all(isinstance(getattr(x, field.name), ATOMS) for field in fields(x))


def same(a: Any, b: Any) -> bool:
    """The same object, or an equal number, text or tuple of the same type."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if is_frozen(a):
        return all(same(getattr(a, x.name), getattr(b, x.name)) for x in fields(a))
    return isinstance(a, ATOMS) and bool(a == b) and (a != 0 or repr(a) == repr(b))


def _is_a_buffer(thing: Any) -> bool:
    try:
        return memoryview(thing) is not None
    except (TypeError, ValueError):
        return False


def _copy(container: Any) -> Any:
    for kind in (set, list, deque):
        if isinstance(container, kind):
            return kind(container)
    return dict(container)


def _holds(container: Any, before: Any, equal: Callable[[Any, Any], bool] = is_) -> bool:
    if len(container) != len(before) or isinstance(before, set):
        return bool(isinstance(before, set) and container == before)
    if isinstance(before, dict) and not all(map(equal, container.values(), before.values())):
        return False
    return all(map(equal, container, before))


def _has_only_atoms(container: Any) -> bool:
    contents = container.values() if isinstance(container, dict) else container
    return all(issubclass(kind, ATOMS) for kind in set(map(type, contents)))


def _is_a_name(key: Any) -> bool:
    return type(key) is str and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)


def _put_back(variable: Variable) -> None:
    _, holder, key, content, is_attribute = variable
    if is_attribute and isinstance(getattr(holder, "__dict__", None), dict) and key in vars(holder):
        holder, is_attribute = vars(holder), False  # past any __setattr__, which may object
    if content is MISSING:
        (delattr if is_attribute else delitem)(holder, key)
    else:
        (setattr if is_attribute else setitem)(holder, key, content)
