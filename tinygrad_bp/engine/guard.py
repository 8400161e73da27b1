"""Telling users' code from the library's, and keeping it from writing into shared arrays."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np

_PACKAGE = __name__.partition(".")[0]


def is_library_code(function_or_class: Any) -> bool:
    return str(getattr(function_or_class, "__module__", "")).partition(".")[0] == _PACKAGE


def is_users_code(code: Any) -> bool:
    """Neither this package's, nor the standard library's, nor an installed package's."""
    module = code.__name__ if isinstance(code, ModuleType) else str(getattr(code, "__module__", ""))
    if module == "__main__":
        return True
    package = module.partition(".")[0]
    if package == _PACKAGE or package in sys.stdlib_module_names:
        return False
    return "-packages" not in str(getattr(sys.modules.get(module), "__file__", ""))


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's Python function, made to get its arrays read-only and to give up its result.

    Several nodes may share an array, so a rule such as `g[x < 0] = 0` would spoil other gradients.
    """
    if is_library_code(function) or not hasattr(function, "__code__"):
        return function

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        try:
            result = function(*map(_read_only, args), **options)
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note("Make a new array instead: g * 2 for g *= 2, or np.where(c, 0, g).")
            raise
        return result.copy() if type(result) is np.ndarray else result  # it may be used again

    return call


def _read_only(arg: Any) -> Any:
    if type(arg) is np.ndarray:
        arg = arg.view()
        arg.flags.writeable = False
    return arg._snapshot() if hasattr(type(arg), "_snapshot") else arg
