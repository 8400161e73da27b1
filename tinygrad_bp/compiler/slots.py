"""The places where state lives between calls, and generated code that reads and writes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..engine import lending
from ..engine.op import Array
from ..engine.value import Value


class Script:
    """Python source that is being put together, and the objects that it refers to.

    No text of a user's goes into it. Keys and objects are global variables with numbered names.
    """

    def __init__(self) -> None:
        self.globals: dict[str, Any] = dict(lending.SOURCE_NAMES)
        self.names: dict[int, str] = {}  # by id. An argument's is that of a local variable

    def name(self, thing: Any) -> str:
        if id(thing) not in self.names:
            name = self.names[id(thing)] = f"c{len(self.globals)}"
            self.globals[name] = thing
        return self.names[id(thing)]

    def function(self, parameters: str, body: Iterable[str]) -> Callable[..., Any]:
        lines = "".join(f"    {line}\n" for line in body) or "    pass"
        made: dict[str, Callable[..., Any]] = {}
        exec(compile(f"def call({parameters}):\n{lines}", "<compiled>", "exec"), self.globals, made)
        return made["call"]


class _OfValue:
    is_number = False

    def __init__(self, value: Value) -> None:
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Data(_OfValue):
    def get(self) -> Array:
        return lending.data_of(self.value)

    def reading(self, script: Script, lasting: bool = False) -> str:
        template = lending.LASTING_DATA_OF if lasting else lending.DATA_OF
        return template.format(script.name(self.value))

    def writing(self, script: Script, new: str) -> str:
        return lending.REBIND.format(script.name(self.value), new)


class Gradient(_OfValue):
    def get(self) -> Array:
        return lending.gradient_of(self.value)

    def reading(self, script: Script, lasting: bool = False) -> str:
        return lending.GRADIENT_OF.format(script.name(self.value))

    def writing(self, script: Script, new: str) -> str:
        return lending.REBIND_GRADIENT.format(script.name(self.value), new)


class Entry:
    """An array in a dict, such as a momentum, or a Python number there, such as a learning rate."""

    def __init__(self, holder: dict[Any, Any], key: Any) -> None:
        self.holder, self.key = holder, key
        # A count stays a whole number. A rate may be 1 now and 0.5 next.
        self.is_count = type(holder[key]) is int and key != "lr"
        self.is_number = type(holder[key]) in (int, float) and not self.is_count

    def __eq__(self, other: object) -> bool:
        return type(other) is Entry and other.holder is self.holder and other.key == self.key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def get(self) -> Array:
        return self._conversion()(self.holder[self.key])

    def _conversion(self) -> Callable[[Any], Array]:
        return float if self.is_number else np.int64 if self.is_count else _as_it_is

    def reading(self, script: Script, lasting: bool = False) -> str:
        entry, convert = f"{script.name(self.holder)}[{script.name(self.key)}]", self._conversion()
        return entry if lasting or convert is _as_it_is else f"{script.name(convert)}({entry})"

    def writing(self, script: Script, new: str) -> str:
        return f"{script.name(self.holder)}[{script.name(self.key)}] = {new}"


def _as_it_is(x: Any) -> Any:
    return x


Slot = Data | Gradient | Entry


def reader(slots: Sequence[Slot], lasting: bool = False) -> Callable[[], tuple[Array, ...]]:
    """A function that gives what the slots hold. With `lasting`, later writes leave that alone."""
    script = Script()
    contents = "".join(f"{slot.reading(script, lasting)}, " for slot in slots)
    return script.function("", [f"return ({contents})"])


def writer(
    slots: Sequence[Slot], cleared: Sequence[Slot] = ()
) -> Callable[[Sequence[Array]], None]:
    """A function that fills the slots. It makes no call, so Ctrl-C cannot stop it halfway."""
    script = Script()
    lines = [slot.writing(script, f"new[{i}]") for i, slot in enumerate(slots)]
    return script.function("new", lines + [slot.writing(script, "None") for slot in cleared])
