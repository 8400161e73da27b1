"""A graph's saved numbers as Values again, so that a rule which runs on them is recorded."""

from __future__ import annotations

from . import value as core
from .op import Array
from .operations.elementwise import identity


def alias(value: core.Value | None, data: Array) -> core.Value:
    """A new tracked node that holds `data` and passes its gradient on to `value`, if any."""
    return core.new_node(data, identity, (value,), (data,))


def as_it_was(value: core.Value | None, data: Array) -> Array:
    """A Value with the `data` that a graph saved, though its own may have been changed since."""
    if value is None or not value.requires_grad:
        return data
    return value if value._data is data else alias(value, data)


def recall(node: core.Value) -> tuple[Array, list[Array]]:
    """A node's output and inputs as Values, with the numbers that they had in the forward pass."""
    inputs = list(map(as_it_was, node._inputs, node._saved_inputs))
    return as_it_was(node, node._saved_output), inputs


def graft(node: core.Value, onto: core.Value) -> None:
    """Make a node that nobody else holds an alias of an older one with the same numbers."""
    node._op, node._inputs, node._options = identity, (onto,), {}
    node._saved_inputs, node.requires_grad = (node._saved_output,), True
