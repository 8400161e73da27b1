"""Refusing a function that does something, besides its arithmetic, that a program would not."""

from __future__ import annotations

import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, NamedTuple

import numpy as np

from ..engine.tracing import current_trace
from .errors import ChangesState, cannot_compile
from .watch import Watch

_one_at_a_time = threading.RLock()  # so that the streams are put back in order


class _Stream(NamedTuple):
    name: str
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


def _random_streams(watch: Watch) -> Iterator[_Stream]:
    if watch.may_hide_state:  # else the code cannot get at them, though another thread may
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
            "result, or keep it in a Value and assign to its .data)",
            ChangesState,
        )


@contextmanager
def refusing_output() -> Iterator[None]:
    """A trace that prints or logs is refused. Other threads' output passes."""
    loggers = [sys.modules["logging"].root] if "logging" in sys.modules else []
    handler = _Refusing(None)
    with (
        _one_at_a_time,
        redirect_stdout(_Refusing(sys.stdout)),
        redirect_stderr(_Refusing(sys.stderr)),
    ):
        # Without a handler, logging falls back on sys.stderr.
        loggers = [logger for logger in loggers if logger.handlers]
        try:
            for logger in loggers:
                logger.handlers = [handler, *logger.handlers]
            yield
        finally:
            for logger in loggers:
                logger.handlers = [other for other in logger.handlers if other is not handler]


class _Refusing:
    """In the place of a stream, or first among the handlers of a logger."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.level = stream, 0

    def handle(self, record: Any = None) -> None:
        if trace := current_trace():
            trace.refuse("prints or logs, which a program would not do again")

    def write(self, text: str) -> Any:
        if not _is_warning():
            self.handle()
        return self._stream and self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_warning() -> bool:
    """Python shows a warning only once anyway."""
    return str(sys._getframe(2).f_globals.get("__name__")).endswith("warnings")
