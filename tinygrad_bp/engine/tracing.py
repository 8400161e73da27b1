"""How a trace finds the state that a function uses, without changing it for anyone else.

While a thread traces, each Value that was there before gets a shadow at its first use. The shadow
holds stand-ins, and takes that thread's reads and writes. Other threads go on seeing the Value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, Literal, NoReturn

from . import value as core
from .op import Array

# The traces and the calls of vmap that are under way, in any thread. Testing it for emptiness is
# all that eager code pays.
TRACES: list[object] = []
_of_thread: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _of_thread.get
_is_mapping = ContextVar("is_mapping", default=False)

Use = Literal["data", "read gradient", "replace gradient"]


class Trace:
    """The engine's side of a trace. The compiler gives the three methods at the end."""

    def __init__(self) -> None:
        self.began = core.new_node(None)._order
        self.shadows: dict[core.Value, core.Value] = {}
        self.used_gradients: set[core.Value] = set()

    def shadow(self, value: core.Value, use: Use) -> core.Value:
        if value._order > self.began:
            return value
        shadow = self.shadows.get(value)
        if shadow is None:
            shadow = self.shadows[value] = core.new_node(self.stand_in(value, "data"))
            shadow._role = value._role
        if use != "data" and value not in self.used_gradients:
            self.used_gradients.add(value)
            if use == "read gradient":
                shadow._grad = self.stand_in(value, "gradient")
        return shadow

    def stand_in(self, value: core.Value, field: Literal["data", "gradient"]) -> Array:
        """What takes the place of a Value's data, or of its gradient if it has one."""
        raise NotImplementedError

    def mirror(self, name: str, original: Any, is_state: Callable[[Any], bool]) -> Any:
        """This trace's copy of some lists and dicts, with stand-ins for the keys that are state."""
        raise NotImplementedError

    def refuse(self, problem: str) -> NoReturn:
        raise NotImplementedError


def own(value: core.Value, use: Use = "data") -> core.Value:
    """Where this thread keeps a Value's numbers and gradient: in the Value, or in its shadow."""
    trace = current_trace()
    return value if trace is None else trace.shadow(value, use)


def is_transformed() -> bool:
    """Whether Values may hold stand-ins in this thread, which is so in a trace and under vmap."""
    return _is_mapping.get() or current_trace() is not None


@contextmanager
def mapping() -> Iterator[None]:
    token = _is_mapping.set(True)
    try:
        TRACES.append(token)
        yield
    finally:
        _is_mapping.reset(token)
        TRACES.remove(token)


@contextmanager
def untraced() -> Iterator[None]:
    """Reach the real state for a moment."""
    token = _of_thread.set(None)
    try:
        yield
    finally:
        _of_thread.reset(token)


def run_traced(trace: Trace, function: Callable[[], Any]) -> Any:
    """Call the function under this trace, in a context that ends with it whatever happens."""

    def run() -> Any:
        _of_thread.set(trace)
        return function()

    try:
        TRACES.append(trace)
        return copy_context().run(run)
    finally:
        if trace in TRACES:
            TRACES.remove(trace)
