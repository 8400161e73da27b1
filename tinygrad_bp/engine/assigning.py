"""`p -= step` and its relatives: whether they change p or make a new Value.

A Value is a node of a graph, so as a rule `total += loss` makes a new one. For something that is
being trained, that would only move a name and leave the model as it was.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .holder import PARAMETER, VARIABLE, Holder
from .op import Op
from .operations.elementwise import add
from .recording import is_recording


def augmented(op: Op, symbol: str) -> Callable[[Any, Any], Any]:
    def assign(self: Holder, other: Any) -> Any:
        has_gradient = self._gradient() is not None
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
        is_a_total = op is add and isinstance(other, Holder) and not (self.shape or self._role)
        if is_trained or (could_be_trained and not is_a_total):
            self.data, self._role = op(self, other), self._role or VARIABLE
            return self
        return self._binary(op, self, other)

    return assign
