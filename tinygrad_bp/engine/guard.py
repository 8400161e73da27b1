"""Telling users' code from the library's, and catching its mistakes before they spread."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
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


def read_only(data: Any) -> Any:
    """The same numbers, in a form through which the original cannot be changed."""
    if type(data) is np.ndarray:
        data = data.view()
        data.flags.writeable = False
    return data.snapshot() if hasattr(type(data), "snapshot") else data


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's Python function, made to get its arrays read-only and to give up its result.

    Several nodes may share an array, so a rule such as `g[x < 0] = 0` would spoil other gradients.
    """
    if is_library_code(function) or not hasattr(function, "__code__"):
        return function

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        try:
            result = function(*map(read_only, args), **options)
        except ValueError as error:
            if "read-only" in str(error):
                error.add_note("Make a new array instead: g * 2 for g *= 2, or np.where(c, 0, g).")
            raise
        return result.copy() if type(result) is np.ndarray else result  # it may be used again

    return call


def guarded_rule(rule: Callable[..., Any], name: str, position: int) -> Callable[..., Any]:
    """A user's rule, guarded, and made to return a gradient that fits its input."""
    run, who = guarded(rule), f"the rule of {name} for input {position}"

    @wraps(rule)
    def checked(upstream: Any, out: Any, *inputs: Any, **options: Any) -> Any:
        result, wanted = run(upstream, out, *inputs, **options), np.shape(inputs[position])
        if isinstance(result, int | float) and not isinstance(result, np.generic):
            result = np.full(() if result else wanted, result)
        if not (hasattr(result, "shape") and hasattr(result, "dtype")):
            raise TypeError(
                f"{who} returned {type(result).__name__}; it must return that input's gradient"
            )
        if hasattr(result, "requires_grad") and not hasattr(out, "requires_grad"):
            raise TypeError(
                f"{who} uses a Value that is not among its arguments; "
                "make that an input of the operation, or use its .data"
            )
        if result.shape != wanted and not _is_broadcast(wanted, result.shape, (out, *inputs)):
            raise ValueError(
                f"{who} returned shape {result.shape}, but that input has shape {wanted} "
                "and broadcasting does not explain the difference"
            )
        return result

    return checked


def _is_broadcast(shape: Sequence[int], larger: Sequence[int], involved: Sequence[Any]) -> bool:
    """Whether `shape` could have been stretched to `larger` by one of the arrays involved."""
    if len(larger) < len(shape):
        return False
    padded = (1,) * (len(larger) - len(shape)) + tuple(shape)
    others = [np.shape(x) for x in involved]
    for from_end in range(1, len(larger) + 1):
        own, stretched = padded[-from_end], larger[-from_end]
        lengths = {other[-from_end] for other in others if len(other) >= from_end}
        if own != stretched and (own != 1 or stretched not in lengths):
            return False
    return True
