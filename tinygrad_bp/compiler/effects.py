"""Refusing a function that does something, besides its arithmetic, that a program would not."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..engine.tracing import current_trace
from .errors import cannot_compile
from .watch import Watch


class _Stream(NamedTuple):
    name: str
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


def _random_streams(watch: Watch) -> Iterator[_Stream]:
    yield _Stream("np.random", np.random.get_state, np.random.set_state)
    yield _Stream("the random module", random.getstate, random.setstate)
    for path, thing in watch.things.values():
        if isinstance(thing, np.random.Generator):
            thing = thing.bit_generator
        if isinstance(thing, np.random.BitGenerator | np.random.RandomState):
            yield _Stream(path, thing.__getstate__, thing.__setstate__)  # type: ignore[union-attr]
        elif isinstance(thing, random.Random):
            yield _Stream(path, thing.getstate, thing.setstate)


@contextmanager
def refusing_side_effects(watch: Watch) -> Iterator[None]:
    """Whatever the code inside changes is put back, and is then an error."""
    states = [(stream, stream.get_state()) for stream in _random_streams(watch)]
    try:
        yield
    finally:
        changed = watch.undo()
        drawn_from = []
        for stream, state in states:
            if pickle.dumps(stream.get_state()) != pickle.dumps(state):
                drawn_from.append(stream.name)
                stream.set_state(state)
    if drawn_from:
        raise cannot_compile(
            f"the step draws from {drawn_from[0]}, and a program would repeat those numbers "
            "(ops.random_like and ops.normal_like draw new ones)"
        )
    if changed:
        raise cannot_compile(
            f"the step changes {changed[0]}, which a program would not do again (return the "
            "result, or keep it in a Value and assign to its .data)"
        )


class RefusingOutput:
    """In the place of sys.stdout: it refuses a trace that prints, and passes on all else."""

    def __init__(self) -> None:
        self._real = sys.stdout

    def write(self, text: str) -> int:
        if trace := current_trace():
            trace.refuse("prints, which a program would not do again")
        return self._real.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
