"""The switch that turns the recording of graphs off and on, for each thread on its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_recording = ContextVar("recording", default=True)
is_recording = _recording.get


@contextmanager
def recording(enabled: bool) -> Iterator[None]:
    token = _recording.set(enabled)
    try:
        yield
    finally:
        _recording.reset(token)


def no_grad(function: Any = None, /) -> Any:
    """Compute without recording a graph: a context manager and a decorator, per thread.

    >>> from tinygrad_bp import Value
    >>> with no_grad():
    ...     (Value(2.0) * 3).requires_grad
    False
    """
    return recording(False) if function is None else recording(False)(function)
