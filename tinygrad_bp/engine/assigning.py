"""`p -= step` and its relatives: whether they change p or make a new Value.

A Value is a node of a graph, so as a rule `total += loss` makes a new one. For something that is
being trained, that would only move a name and leave the model as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import value as core
from .lending import gradient_of
from .op import Op
from .operations.elementwise import add, divide, multiply, power, subtract
from .operations.products import matmul
from .recording import is_recording

# What is known of a Value's use. Each role says more than the one before, and 0 says nothing.
DECLARED = 1  # it was made by `Value(...)`, and not by an operation
VARIABLE = 2  # it has been updated in place, or a derivative at it was asked for
PARAMETER = 3  # a module has listed it, or an optimizer holds it


def give_role(value: core.Value, role: int) -> None:
    value._role = max(value._role, role)


def is_parameter(value: core.Value) -> bool:
    return value._role == PARAMETER


def _augmented(op: Op, symbol: str) -> Callable[[Any, Any], Any]:
    def assign(self: core.Value, other: Any) -> Any:
        has_gradient = gradient_of(self) is not None
        is_trained = self._role == PARAMETER or (self._op is None and has_gradient)
        if is_recording():
            if is_trained:
                raise TypeError(
                    f"`p {symbol}= ...` would make a new Value and leave the parameter as it was. "
                    f"In a forward pass, write `q = p {symbol} ...`. To update the parameter, "
                    f"do it under no_grad() or write `p.data {symbol}= ...`"
                )
            return self._binary(op, self, other)

        could_be_trained = self.requires_grad and (self._op is None or has_gradient)
        adds_a_value = op is add and isinstance(other, core.Value)
        is_a_total = adds_a_value and not self.shape and self._role < VARIABLE
        if is_trained or (could_be_trained and not is_a_total):
            self.data = op(self, other)
            give_role(self, VARIABLE)
            return self
        return self._binary(op, self, other)

    return assign


iadd, isub, imul = _augmented(add, "+"), _augmented(subtract, "-"), _augmented(multiply, "*")
itruediv, ipow, imatmul = _augmented(divide, "/"), _augmented(power, "**"), _augmented(matmul, "@")
