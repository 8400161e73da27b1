"""Stand-ins that sit inside a Value, in the place of its array, and the order in which they nest.

A transformation, such as tracing, runs a function on stand-ins of its own. If it starts while
another is running, its stand-ins wrap that one's, so it takes a higher level. A Value has level 0.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, Self

import numpy as np

from .arraylike import ArrayLike
from .op import Array

_started = count(1)


def new_level(around_values: bool = False) -> float:
    """A level above that of every transformation that started earlier, on the same side of 0."""
    number = next(_started)
    return number if around_values else -1 / number


def _numpy_operator(ufunc: np.ufunc) -> tuple[Callable[..., Array], Callable[..., Array]]:
    return (lambda self, other: ufunc(self, other)), (lambda self, other: ufunc(other, self))


class StandIn(ArrayLike):
    """All that the engine asks of such a stand-in, beyond what an array can do."""

    __slots__ = ()

    def snapshot(self) -> Self:
        """A copy that later writes, such as `x += 1`, cannot reach."""
        return self

    def holds_same(self, other: Any) -> bool:
        """Whether `other` stands for the same numbers."""
        return self is other

    def check_kept_in(self, data: Array) -> None:
        """Raise if a Value that holds `data` must not take this as its numbers or its gradient."""

    def swept(self, gradients: dict[Any, Array]) -> None:
        """Hear of a backward sweep that started here. A tracer takes its names from it."""

    # Unlike a Value, it may hold booleans and integers.
    __and__, __rand__ = _numpy_operator(np.bitwise_and)
    __or__, __ror__ = _numpy_operator(np.bitwise_or)
    __xor__, __rxor__ = _numpy_operator(np.bitwise_xor)

    def __invert__(self) -> Array:
        return np.invert(self)
