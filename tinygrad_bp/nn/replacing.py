"""Assignments to a module's attribute that would spoil training without a sign."""

from __future__ import annotations

from typing import Any

from ..engine.lending import gradient_of
from ..engine.recording import is_recording
from ..engine.value import Value

_NEARBY = 64  # nodes; a recurrent net assigns at each step, and must not search its whole past


def check_replacement(name: str, old: Any, new: Any) -> None:
    if not (isinstance(old, Value) and isinstance(new, Value) and old.requires_grad):
        return
    if old.op is None and not new.requires_grad and not is_recording():
        raise TypeError(
            f"this would replace the parameter {name} by a constant, which never trains. "
            "Write `p -= ...` or `p.data = ...` to change it, or set p.requires_grad = False"
        )
    if old.op is not None and new is not old and _depends_on(new, old) and _was_swept(old):
        raise TypeError(
            f"{name} is computed from its value in an earlier training step, so it would keep the "
            "graph of every step. For a parameter, write `p -= ...` under no_grad(). For a buffer, "
            "detach: `self.mean = 0.9 * self.mean + 0.1 * h.detach().mean()`"
        )


def _depends_on(new: Value, old: Value) -> bool:
    nodes, seen = [new], {new}
    for node in nodes:
        for parent in node.inputs:
            if parent is not None and parent not in seen and parent.order >= old.order:
                seen.add(parent)
                nodes.append(parent)
    return old in seen


def _was_swept(value: Value) -> bool:
    """Whether a backward pass went through this Value or through what it was just computed from."""
    nodes = [value]
    for node in nodes:
        if gradient_of(node) is not None:
            return True
        if len(nodes) < _NEARBY:
            nodes += [parent for parent in node.inputs if parent is not None and parent.op]
    return False
