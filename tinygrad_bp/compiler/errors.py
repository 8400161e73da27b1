"""What the compiler says when it cannot do something."""

from __future__ import annotations

import linecache
import os
import sys
from typing import Any

import numpy as np

_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__))


class CompileError(TypeError):
    """The code works eagerly, but a fixed program could not do what it does."""


class ChangesState(CompileError):
    """It changes a variable, an attribute or a container."""


class BackendWarning(UserWarning):
    """Two ways of running a program disagreed. In the tests this is an error."""


def cannot_compile(reason: str, kind: type[CompileError] = CompileError) -> CompileError:
    return kind(
        f"cannot compile: {reason}. Run it eagerly instead: without jit, or in fit by compile=False"
    )


def is_libraries_frame(frame: Any) -> bool:
    """Whether it runs code of this package or of NumPy."""
    return bool(frame.f_code.co_filename.startswith(_LIBRARIES))


def users_line() -> str:
    """The innermost traced line that is not the libraries'; the user's own if there is one."""
    frames = []
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "run_traced":
        if not is_libraries_frame(frame):
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return ""
    frame = min(frames, key=lambda frame: "-packages" in frame.f_code.co_filename)
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}{f' (`{line}`)' if line else ''} "
