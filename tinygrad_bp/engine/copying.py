"""Copying and pickling a Value, with its graph."""

from __future__ import annotations

from typing import Any

from . import value as core
from .lending import rebind
from .storage import snapshot
from .tracing import current_trace

# What fields were called in a Value that was pickled at format version 1.
_RENAMED = {
    "_out": "_saved_output",
    "_saved": "_saved_inputs",
    "_is_parameter": "_role",
    "_private": None,
}


def restore(value: core.Value, state: tuple[Any, dict[str, Any]]) -> None:
    """A copy is a new node, so it comes after its inputs, which are restored first."""
    if trace := current_trace():
        trace.refuse("copies a Value (v.detach() and Value(v.data) can be traced)")
    attributes, fields = state
    for name, field in {**(attributes or {}), **fields}.items():
        if new_name := _RENAMED.get(name, name):
            setattr(value, new_name, field)
    value._order = core.new_node(None)._order
    if value._is_lent:
        rebind(value, snapshot(value._data))
    value._lent_grad = snapshot(value._lent_grad)
