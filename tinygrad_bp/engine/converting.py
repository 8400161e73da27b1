"""How numbers enter a graph and leave it. No way out drops a gradient without being asked to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float64, ndarray

from . import value as core
from .containers import mapped
from .lending import data_of, lasting_data_of
from .numpy_api import FUNCTIONS
from .op import Array, Options
from .operations import elementwise
from .operations.shapes import holds
from .standins import StandIn
from .storage import as_floats, float_dtype, zeros_like

_ONE = float64(1)


def leaf_data(data: Any, label: Any, dtype: Any) -> Array:
    """The numbers for `Value(data, label, dtype=dtype)`: a copy, as floats."""
    if isinstance(data, core.Value):
        data = _untracked(data, "Value(v)")
    if label is not None and not isinstance(label, str):
        raise TypeError(f"the label must be text, not {label!r:.60}; a dtype goes in dtype=")
    return as_floats(data, dtype)


def seed_for(value: core.Value, seed: Any) -> Array:
    """The gradient that a sweep starts from, in the shape and the dtype of the Value."""
    if seed is None:
        if type(value._data) is float64:
            return _ONE
        if value.size != 1:
            raise ValueError(
                f"a gradient needs one number to start from, but the shape is {value.shape}. "
                "Take .sum() or .mean() first, or pass a seed of that shape"
            )
        return zeros_like(value._data) + 1
    seed = as_floats(data_of(seed), value.dtype)
    if seed.shape != value.shape and not seed.size == value.size == 1:
        raise ValueError(f"the seed has shape {seed.shape}, but the Value has {value.shape}")
    return seed.reshape(value.shape)


def astype(value: core.Value, dtype: Any) -> Array:
    """The same Value in float32 or float64, still on the graph."""
    return elementwise.astype(value, float_dtype(dtype))


def detach(value: core.Value) -> core.Value:
    """The same numbers as a constant."""
    result = core.new_node(lasting_data_of(value))
    if value._logits is not None:
        result._logits = None, *value._logits[1:]
    return result


def numpy(value: core.Value) -> Array:
    """A copy of the numbers, as an ndarray."""
    data = data_of(value)
    return data.snapshot() if isinstance(data, StandIn) else np.array(data)


def item(value: core.Value) -> float:
    """The only element, as a Python float."""
    return data_of(value).item()  # type: ignore[no-any-return]


def tolist(value: core.Value) -> Any:
    """The numbers, as nested lists of Python floats."""
    return data_of(value).tolist()


def to_array(value: core.Value, dtype: Any = None, copy: bool | None = None) -> Array:
    advice = "To join Values, use np.stack. For a function of SciPy's, declare an Op. "
    return np.array(_untracked(value, "np.asarray(v)", advice), dtype)


def to_float(value: core.Value) -> float:
    return float(_untracked(value, "float(v)", "For math.exp(v), write np.exp(v). ").item())


def to_bool(value: core.Value) -> bool:
    return bool(data_of(value))


def run_on_constants(
    value: core.Value, function: Any, name: str, args: Sequence[Any], kwargs: Options
) -> Array:
    """A NumPy function that has no operation can still run on constants."""
    if holds(kwargs.get("out"), core.Value):
        raise TypeError(f"{name} cannot write into a Value with out=. Use its result instead")
    call = f"{name}({', '.join(f'{key}=' for key in kwargs)})"
    if "out" in kwargs:
        problem = "A tracked Value cannot be written into an array: write `array = array + v`. "
    elif function in FUNCTIONS:
        problem = f"Values take {name}, but not with these arguments. "
    else:
        problem = f"Values do not take {name}: build it from those that they do, or declare an Op. "

    def plain(arg: Any) -> Any:
        if not isinstance(arg, core.Value):
            return arg
        _untracked(arg, call, problem)
        return arg.numpy()

    return function(*mapped(plain, args), **mapped(plain, kwargs))


def _untracked(value: core.Value, use: str, instead: str = "") -> Array:
    if value.requires_grad:
        raise TypeError(
            f"{use} would drop the graph of a tracked Value. {instead}"
            "If you want the numbers alone, use v.data, v.item() or v.detach()"
        )
    return data_of(value)


def to_formatted_text(value: core.Value, spec: str) -> str:
    if not spec or isinstance(data_of(value), StandIn):
        return repr(value)
    return np.array2string(value.numpy(), formatter={"all": lambda x: format(x, spec)})


def to_text(value: core.Value) -> str:
    data = data_of(value)
    if type(data) is ndarray:
        data = np.array2string(data, separator=", ", prefix="Value(")
    label = "" if value.label is None else f", label={value.label!r}"
    frozen = "" if value.requires_grad else ", requires_grad=False"
    dtype = ", dtype=float32" if value.dtype == np.float32 else ""
    return f"Value({data!s}{label}{frozen}{dtype})"
