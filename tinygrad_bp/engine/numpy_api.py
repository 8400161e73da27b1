"""The NumPy functions that Values take. Each is entered here by the code that implements it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
OF_SCIPY: dict[str, Callable[..., Any]] = {}  # by the name of the ufunc in scipy.special
_BUILT_IN: set[Any] = set()

# NumPy hands a call over to its argument only for a ufunc, or for a function of this type.
_OVERRIDABLE = (np.ufunc, type(np.sum))


def implements(*functions: Any, is_built_in: bool = True) -> Callable[[F], F]:
    """A decorator: when one of these NumPy functions is given a Value, run this one instead."""
    for function in functions:
        if not isinstance(function, _OVERRIDABLE):
            raise TypeError(
                f"numpy= takes a NumPy function or a ufunc, such as np.i0 or scipy.special.j0, but "
                f"{function!r:.60} would never hand a Value over. Leave it out, and call the Op"
            )
        if function in _BUILT_IN:
            raise ValueError(
                f"Values take np.{function.__name__} already, and the library's rules count on it. "
                "Leave numpy= out, and call the Op"
            )

    def enter(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if is_built_in:
            _BUILT_IN.update(functions)
        return implementation

    return enter


def is_elementwise_ufunc(function: Any) -> bool:
    """np.sin is one. np.matmul is a ufunc too, but works on whole matrices."""
    return isinstance(function, np.ufunc) and function.nout == 1 and not function.signature


def implementation_of(function: Any) -> Callable[..., Any] | None:
    found = FUNCTIONS.get(function)
    if found is None and function.__name__ in OF_SCIPY:
        is_scipys = getattr(sys.modules.get("scipy.special"), function.__name__, None) is function
        return OF_SCIPY[function.__name__] if is_scipys else None
    return found
