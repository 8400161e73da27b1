"""How numbers get into and out of a Value, without spoiling a graph or silently dropping one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from .op import Array, Operand, Options
from .operations import elementwise
from .recording import is_recording
from .storage import as_floats, float_dtype, snapshot
from .sweep import Node, zeros_like

# What is known of a Value's use. A module has listed a parameter, or an optimizer holds it. A
# variable has been updated in place, or a derivative at it was asked for.
PARAMETER, VARIABLE = "parameter", "variable"


class Holder(Node):
    """The side of a Value that users read and write.

    Graphs share `_data` and `_grad` freely, because nothing writes into them. Users may write, so
    `.data` and `.grad` lend out a copy. While `_data` is lent, or a tracer, `_private` is False.
    """

    __slots__ = ("_grad", "_is_declared", "_lent_grad", "_private", "_role", "label")

    label: str | None
    _grad: Array
    _is_declared: bool  # made by `Value(...)`, and not by an operation
    _lent_grad: Array
    _private: bool
    _role: str | None

    @property
    def data(self) -> Array:
        """The numbers. Writing to them does not disturb a graph that is already built."""
        if self._private and type(self._data) is ndarray:
            self._rebind(self._data.copy())
            self._private = False
        elif isinstance(self._data, Operand):
            self._rebind(self._data._lend())
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if data is not self._data:  # it is, after `p.data -= step`
            self._rebind(self._conformed(data, "data"))

    @property
    def grad(self) -> Array:
        """The gradient: zeros until a backward pass reaches this Value."""
        if self._lent_grad is not None:
            return self._lent_grad
        if self._grad is None and not (self.requires_grad or self._is_declared or is_recording()):
            raise RuntimeError(
                "this Value is a computed constant, so it never gets a gradient. Did `p = p - ...` "
                "under no_grad() put it in a parameter's place? Write `p -= ...` instead"
            )
        gradient = zeros_like(self._data) if self._grad is None else self._grad
        if not gradient.ndim:  # a scalar cannot be written into
            return gradient[()]
        self._lent_grad = gradient.copy()
        return self._lent_grad

    @grad.setter
    def grad(self, gradient: Any) -> None:
        if gradient is None or (type(gradient) in (int, float) and gradient == 0):
            self._grad = self._lent_grad = None
        elif gradient is not self._lent_grad:
            self._grad, self._lent_grad = self._conformed(gradient, "grad"), None

    def _gradient(self) -> Array:
        """The gradient, or None if neither a backward pass nor the user has given one."""
        lent = self._lent_grad
        return lent if lent is not None and (self._grad is not None or lent.any()) else self._grad

    def _rebind(self, data: Array) -> None:
        """Take `data`, which nobody else may write to, as this Value's numbers."""
        self._data = data
        self._private = type(data) is ndarray or not isinstance(data, Operand)
        if self._op is None:
            self._out = data

    def _holds(self, data: Array) -> bool:
        """Whether `.data` still has these numbers, which it was given earlier."""
        if isinstance(self._data, Operand):
            return self._data._holds_same(data)
        return self._data is data or np.array_equal(self._data, data)

    def _conformed(self, data: Any, what: str) -> Array:
        data = as_floats(data._data if isinstance(data, Holder) else data, self.dtype)
        if data.shape == self.shape:
            return data
        if data.shape:
            raise ValueError(f"cannot set .{what} of shape {self.shape} to shape {data.shape}")
        return zeros_like(self._data) + data

    # ---- Leaving the graph ---------------------------------------------------------------------

    def numpy(self) -> Array:
        """A copy of the numbers, as an ndarray."""
        return snapshot(self._data) if isinstance(self._data, Operand) else np.array(self._data)

    def item(self) -> float:
        """The only element, as a Python float."""
        return self._data.item()  # type: ignore[no-any-return]

    def astype(self, dtype: Any) -> Array:
        return elementwise.astype(self, float_dtype(dtype))

    def _untracked(self, use: str, instead: str = "") -> Array:
        if self.requires_grad:
            raise TypeError(
                f"{use} would drop the graph of a tracked Value. {instead}"
                "If you want the numbers alone, use v.data, v.item() or v.detach()"
            )
        return self._data

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._untracked("np.asarray(v)", "To join Values, use np.stack. "), dtype)

    def __float__(self) -> float:
        return float(self._untracked("float(v)", "For math.exp(v), write np.exp(v). ").item())

    def __bool__(self) -> bool:
        return bool(self._data)

    def _unsupported(self, function: Any, name: str, args: Sequence[Any], kwargs: Options) -> Array:
        """Any NumPy function can run on constants, but none may drop a graph."""
        if "out" in kwargs:
            raise TypeError(
                f"{name} cannot write a Value into an array (out=, or `array += v`). "
                "Use the result instead, as in `array = array + v`"
            )

        def plain(arg: Any) -> Any:
            if isinstance(arg, list | tuple):
                return type(arg)(map(plain, arg))
            if not isinstance(arg, Holder):
                return arg
            call = f"{name}({', '.join(f'{key}=' for key in kwargs)})"
            arg._untracked(call, "Build it from supported functions, or declare an Op for it. ")
            return arg.numpy()

        return function(*plain(args), **{key: plain(arg) for key, arg in kwargs.items()})

    def __format__(self, spec: str) -> str:
        if not spec or isinstance(self._data, Operand):
            return repr(self)
        return np.array2string(self.numpy(), formatter={"all": lambda x: format(x, spec)})

    def __repr__(self) -> str:
        data = self._data
        if type(data) is ndarray:
            data = np.array2string(data, separator=", ", prefix="Value(")
        label = "" if self.label is None else f", label={self.label!r}"
        frozen = "" if self.requires_grad else ", requires_grad=False"
        dtype = ", dtype=float32" if self.dtype == np.float32 else ""
        return f"Value({data!s}{label}{frozen}{dtype})"
