"""Reading and writing a Value's numbers and gradient, without spoiling a graph.

Graphs share `_data` and `_grad` freely, because nothing writes into them. Users may write, so
`.data` and `.grad` lend out a copy, which the Value then goes by. The rest of the library writes
into no array, and uses the functions at the end, which copy nothing.

Each function begins by asking whether a trace has the Value's numbers: see tracing.py.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from . import value as core
from .guard import read_only as read_only
from .op import Array, Options
from .recording import is_recording
from .standins import StandIn
from .storage import as_floats, snapshot, zeros_like
from .tracing import TRACES, own

# ---- For users ---------------------------------------------------------------------------------


def lend_data(value: core.Value) -> Array:
    """The numbers. Writing to them does not disturb a graph that is already built."""
    value = own(value) if TRACES else value
    if not value._is_lent and not isinstance(value._data, np.generic):  # a scalar is immutable
        rebind(value, _own_copy(value._data))
        value._is_lent = True
    return value._data


def set_data(value: core.Value, data: Any) -> None:
    value = own(value) if TRACES else value
    if data is not value._data:  # it is, after `p.data -= step`
        rebind(value, _conformed(value, data, "data"))


def lend_grad(value: core.Value) -> Array:
    """The gradient: zeros until a backward pass reaches this Value."""
    is_computed_constant = not (value.requires_grad or value._role)
    value = own(value, "read gradient") if TRACES else value
    if value._lent_grad is not None:
        return value._lent_grad
    if value._grad is None and is_computed_constant and not is_recording():
        raise RuntimeError(
            "this Value is a computed constant, so it never gets a gradient. Did `p = p - ...` "
            "under no_grad() put it in a parameter's place? Write `p -= ...` instead"
        )
    gradient = zeros_like(value._data) if value._grad is None else value._grad
    if not gradient.ndim:
        return gradient[()]
    value._lent_grad = _own_copy(gradient)
    return value._lent_grad


def set_grad(value: core.Value, gradient: Any) -> None:
    value = own(value, "replace gradient") if TRACES else value
    if gradient is None or (type(gradient) in (int, float) and gradient == 0):
        value._grad = value._lent_grad = None
    elif gradient is not value._lent_grad:
        rebind_gradient(value, _conformed(value, gradient, "grad"))


def read_only_options(options: Options) -> Mapping[str, Any]:
    return MappingProxyType({name: read_only(snapshot(x)) for name, x in options.items()})


def _own_copy(data: Array) -> Array:
    return data.snapshot() if isinstance(data, StandIn) else data.copy()


def _conformed(value: core.Value, data: Any, what: str) -> Array:
    data = as_floats(data_of(data), value.dtype)
    if isinstance(data, StandIn):
        data.check_kept_in(value._data)
    if data.shape == value.shape:
        return data
    if data.shape:
        raise ValueError(f"cannot set .{what} of shape {value.shape} to shape {data.shape}")
    return zeros_like(value._data) + data


# ---- For the library ---------------------------------------------------------------------------


def data_of(x: Any) -> Array:
    """The numbers of a Value, to read at once. Anything else comes back as it is."""
    if not isinstance(x, core.Value):
        return x
    return own(x)._data if TRACES else x._data


def lasting_data_of(value: core.Value) -> Array:
    """The numbers of a Value, to keep: no later write will reach them."""
    value = own(value) if TRACES else value
    return snapshot(value._data) if value._is_lent else value._data


def rebind(value: core.Value, data: Array) -> None:
    """Take `data`, which nobody else may write into, as the Value's numbers."""
    value = own(value) if TRACES else value
    value._data, value._is_lent = data, False
    if value._op is None:
        value._saved_output = data


def still_holds(value: core.Value, data: Array) -> bool:
    """Whether a Value's numbers are the ones that it was given earlier."""
    now = data_of(value)
    if isinstance(now, StandIn):
        return now.holds_same(data)
    return now is data or np.array_equal(now, data)


def gradient_of(value: core.Value) -> Array:
    """The gradient, or None if neither a backward pass nor the user has given one."""
    value = own(value, "read gradient") if TRACES else value
    lent = value._lent_grad
    return lent if lent is not None and (value._grad is not None or lent.any()) else value._grad


def to_be_moved(values: Iterable[core.Value]) -> list[tuple[core.Value, Array, Array]]:
    """Each tracked Value that has a gradient, with its numbers and that gradient."""
    found = []
    for value in values:
        if value.requires_grad:
            holder = own(value, "read gradient") if TRACES else value
            gradient = holder._grad if holder._lent_grad is None else gradient_of(holder)
            if gradient is not None:
                found.append((value, holder._data, gradient))
    return found


def rebind_gradient(value: core.Value, gradient: Array) -> None:
    value = own(value, "replace gradient") if TRACES else value
    value._grad, value._lent_grad = gradient, None


def clear_gradients(values: Iterable[core.Value]) -> None:
    for value in values:
        value = own(value, "replace gradient") if TRACES else value
        value._grad = value._lent_grad = None


def store_gradients(gradients: Mapping[core.Value, Array]) -> None:
    """Put the results of a sweep into `.grad`. A leaf adds to what it has."""
    for node, gradient in gradients.items() if TRACES else ():
        if isinstance(gradient, StandIn):
            gradient.check_kept_in(node._data)
    for node, gradient in gradients.items():
        if node._op is None:
            node = own(node, "read gradient") if TRACES else node
            earlier = node._grad if node._lent_grad is None else node._lent_grad
            if earlier is not None:
                gradient = earlier + gradient
        elif TRACES:
            node = own(node, "replace gradient")
        node._grad, node._lent_grad = gradient, None


def checkpoint(value: core.Value) -> tuple[Any, ...]:
    """A Value's numbers, for `roll_back`. A lent array will be the Value's own again."""
    return value._data, value._saved_output, value._is_lent


def roll_back(value: core.Value, fields: tuple[Any, ...]) -> None:
    value._data, value._saved_output, value._is_lent = fields


# ---- For generated code ------------------------------------------------------------------------

# Some of the above as source text, for a compiled step that has no time for calls. It runs outside
# of any trace, and with the names in SOURCE_NAMES. {0} is the Value, and {1} what it is given.
DATA_OF = "{0}._data"
LASTING_DATA_OF = "(snapshot({0}._data) if {0}._is_lent else {0}._data)"
REBIND = "{0}._data = {0}._saved_output = {1}; {0}._is_lent = False"
GRADIENT_OF = "({0}._grad if {0}._lent_grad is None else gradient_of({0}))"
REBIND_GRADIENT = "{0}._grad = {1}; {0}._lent_grad = None"
IS_LEAF = "{0}._op is None"
SOURCE_NAMES = {"snapshot": snapshot, "gradient_of": gradient_of}
