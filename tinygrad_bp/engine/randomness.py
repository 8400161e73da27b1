"""The library's own random generator, behind initialisation, shuffling and dropout."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_of_thread: ContextVar[np.random.Generator | None] = ContextVar("generator", default=None)
_of_process: np.random.Generator | None = None  # made on first use: np.random is slow to import
_made_in: int | None = None  # which process, if it was not seeded


def manual_seed(seed: int) -> None:
    """Seed initialisation, shuffling and dropout.

    A thread that calls this keeps its own stream; the others draw from the latest one seeded.

    >>> manual_seed(0); first = generator().random()
    >>> manual_seed(0); first == generator().random()
    True
    """
    global _of_process, _made_in
    _of_process = seeded = np.random.default_rng(seed)
    _made_in = None
    _of_thread.set(seeded)


def generator() -> np.random.Generator:
    """The generator that this thread draws from."""
    global _of_process, _made_in
    was_forked = _made_in is not None and _made_in != os.getpid()  # it would repeat its parent
    if _of_process is None or was_forked:
        _of_process, _made_in = np.random.default_rng(), os.getpid()
    return _of_thread.get() or _of_process


@contextmanager
def drawing_from(other: Any) -> Iterator[None]:
    """Put another generator in place of this thread's for a while."""
    token = _of_thread.set(other)
    try:
        yield
    finally:
        _of_thread.reset(token)
