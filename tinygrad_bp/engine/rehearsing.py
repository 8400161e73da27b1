"""Calling a function for a look at it, without moving its buffers or the random stream on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .lending import checkpoint, data_of, rebind, roll_back
from .randomness import generator
from .storage import snapshot
from .tracing import Trace, Use, run_traced, untraced
from .value import Value


class Rehearsal(Trace):
    """A trace that stands in for nothing. It notes each older constant Value at its first use."""

    def __init__(self) -> None:
        super().__init__()
        self.before: dict[Value, tuple[Any, ...]] = {}
        self.stream = generator().bit_generator.state

    def shadow(self, value: Value, use: Use) -> Value:
        if value.order < self.began and not value.requires_grad and value not in self.before:
            self.before[value] = checkpoint(value)
            with untraced():  # a user may hold its array, which must not be written into
                rebind(value, snapshot(data_of(value)))
        return value

    def mirror(self, name: str, original: Any, is_state: Callable[[Any], bool]) -> Any:
        return original

    def run(self, function: Callable[[], Any]) -> Any:
        """Every call starts alike: with the same dropout mask, and the same running means."""
        self.put_back()
        return run_traced(self, function)

    def put_back(self) -> None:
        generator().bit_generator.state = self.stream
        while self.before:
            roll_back(*self.before.popitem())
