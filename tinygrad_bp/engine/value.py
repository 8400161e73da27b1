"""Value: a scalar or an array that remembers how it was computed."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy import float64, ndarray

from .assigning import augmented
from .holder import Holder
from .logits import keep_logits
from .op import Array, Op, Operand, Options
from .operations import elementwise, products
from .operations.elementwise import sigmoid
from .recording import is_recording
from .storage import FLOATS, as_floats, as_numbers, natural_dtype, snapshot
from .sweep import ancestry, sweep, zeros_like

_next_order = count().__next__
_NO_OPTIONS: Options = {}
_ONE = float64(1)


class Value(Holder):
    """A scalar or an array of any rank, with a gradient.

    >>> x = Value(3.0)
    >>> y = x * x + 2 * x
    >>> y.backward()
    >>> float(x.grad)
    8.0
    """

    __slots__ = ("_logits",)
    _rank = 2
    _logits: tuple[Value | None, Array, Array] | None  # see logits.py

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return _make(None, None, (), (), _NO_OPTIONS, cls)

    def __init__(
        self, data: Any, label: str | None = None, *, requires_grad: bool = True, dtype: Any = None
    ) -> None:
        if isinstance(data, Value):
            data = data._untracked("Value(v)")
        if label is not None and not isinstance(label, str):
            raise TypeError(f"the label must be text, not {label!r:.60}; a dtype goes in dtype=")
        self._rebind(as_floats(data, dtype))
        self.label = label
        self.requires_grad = requires_grad
        self._is_declared = True

    def backward(self, seed: Any = None) -> None:
        """Compute the gradient of this Value at everything that it was computed from.

        Leaves add it to their `.grad`. `seed` is the gradient at this Value itself, and is needed
        unless there is one element.
        """
        if not self.requires_grad:
            raise RuntimeError(
                "this Value has no graph to go back through: it was computed under no_grad(), "
                "or only from constants and Values with requires_grad=False"
            )
        for node, gradient in sweep(ancestry(self), self._seed(seed)).items():
            earlier = node._grad if node._lent_grad is None else node._lent_grad
            node._grad = gradient if earlier is None or node._op is not None else earlier + gradient
            node._lent_grad = None

    def _seed(self, seed: Any) -> Array:
        if seed is None:
            if type(self._data) is float64:
                return _ONE
            if self.size != 1:
                raise ValueError(
                    f"a gradient needs one number to start from, but the shape is {self.shape}. "
                    "Take .sum() or .mean() first, or pass a seed of that shape"
                )
            return zeros_like(self._data) + 1
        seed = as_floats(seed._data if isinstance(seed, Value) else seed, self.dtype)
        if seed.shape != self.shape and not seed.size == self.size == 1:
            raise ValueError(f"the seed has shape {seed.shape}, but the Value has {self.shape}")
        return seed.reshape(self.shape)

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        """Run the operation on the numbers, and remember what its rules will need."""
        inputs: list[Value | None] = []
        saved: list[Array] = []
        shared: list[int] = []  # the inputs that a user can still write to, and any tracers
        tracked = False
        for arg in args:
            if isinstance(arg, Value):
                if arg.requires_grad:
                    tracked = True
                if not arg._private:
                    shared.append(len(saved))
                inputs.append(arg)
                saved.append(arg._data)
            else:
                if type(arg) is ndarray or not isinstance(arg, _IMMUTABLE):
                    shared.append(len(saved))
                    arg = as_numbers(arg)
                inputs.append(None)
                saved.append(arg)
        if not op.rules:  # a comparison or the like
            return op(*saved, **options)
        if tracked and len(args) != op.arity:
            _require_rules(op, inputs)

        # Keep what the rules will read safe from later writes.
        tracked = tracked and is_recording()
        forward = op.forward
        for i in shared:
            if type(saved[i]) is not ndarray:
                forward, saved[i] = op, snapshot(saved[i])  # let the tracer have its turn
            elif tracked and not (op.linear and saved[i].dtype.kind == "f"):
                saved[i] = snapshot(saved[i])
        if options:
            options = _kept(op, options)
        out = forward(*saved, **options) if options else forward(*saved)

        if type(out) is ndarray and out.ndim and out.dtype in FLOATS:
            for i in shared:
                if out is saved[i] or (out.base is not None and np.may_share_memory(out, saved[i])):
                    out = out.copy()  # it is a view of what a user can write to
        elif type(out) is not float64:
            out = _as_output(op, out)
        result = _make(out, op, inputs, saved, options) if tracked else _make(out)
        if forward is op:
            result._rebind(out)
        if op is sigmoid or self._logits is not None:
            keep_logits(result, op, inputs, saved, options)
        return result

    @staticmethod
    def _binary(op: Op, a: Array, b: Array) -> Array:
        """`_apply`, cut down to the everyday case of an operator on private data and numbers."""
        if type(a) is Value and a._private:
            x, tracked = a._data, a.requires_grad
        elif type(a) is float or type(a) is int:
            x, a, tracked = a, None, False
        else:
            return op(a, b)
        if type(b) is Value and b._private:
            y, tracked = b._data, tracked or b.requires_grad
        elif type(b) is float or type(b) is int:
            y, b = b, None
        else:
            return op(x if a is None else a, b)
        if tracked and is_recording():
            return _make(op.forward(x, y), op, (a, b), (x, y))
        return _make(op.forward(x, y))

    def _unary(self, op: Op) -> Array:
        if not self._private or self._logits is not None:
            return op(self)
        data = self._data
        if self.requires_grad and is_recording():
            result = _make(op.forward(data), op, (self,), (data,))
        else:
            result = _make(op.forward(data))
        if op is sigmoid:
            result._logits = self if result.requires_grad else None, data, result._data
        return result

    __iadd__ = augmented(elementwise.add, "+")
    __isub__ = augmented(elementwise.subtract, "-")
    __imul__ = augmented(elementwise.multiply, "*")
    __itruediv__ = augmented(elementwise.divide, "/")
    __ipow__ = augmented(elementwise.power, "**")
    __imatmul__ = augmented(products.matmul, "@")

    def detach(self) -> Value:
        """The same numbers as a constant."""
        result = constant(self._data if self._private else snapshot(self._data))
        if self._logits is not None:
            result._logits = None, *self._logits[1:]
        return result

    @staticmethod
    def _recalled(value: Value | None, data: Array) -> Value:
        """`value` with the `data` that it once had; without one, that data as a constant."""
        found = as_it_was(value, data)
        return found if isinstance(found, Value) else constant(found)

    def _twin(self) -> Value:
        """Another leaf with the numbers and the settings of this one."""
        twin = self.detach()
        twin.label, twin.requires_grad, twin._role = self.label, self.requires_grad, self._role
        return twin

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        """A copy is a new node, so it comes after its inputs, which are restored first."""
        for name, field in {**(state[0] or {}), **state[1], "_order": _next_order()}.items():
            setattr(self, name, field)
        if not self._private:
            self._rebind(snapshot(self._data))
        self._lent_grad = snapshot(self._lent_grad)


_PLAIN_OPTIONS = {tuple, int, bool, float, str}
_IMMUTABLE = (float, int, np.floating, np.integer, np.bool_)


def _make(
    data: Array,
    op: Op | None = None,
    inputs: Sequence[Any] = (),
    saved: Sequence[Array] = (),
    options: Options = _NO_OPTIONS,
    cls: type[Value] = Value,
) -> Value:
    """A new node. Without an `op` it is a constant."""
    value = _allocate(cls)
    value._data = value._out = data
    value._op = op
    value._inputs = inputs
    value._saved = saved
    value._options = options
    value._order = _next_order()
    value._grad = value._lent_grad = value.label = value._role = value._logits = None
    value._private, value._is_declared = True, False
    value.requires_grad = op is not None
    return value


_allocate = object.__new__


def constant(data: Array) -> Value:
    """A constant Value around floats that nobody else will write to, without a copy."""
    value = _make(data)
    value._rebind(data)
    return value


def stand_in(value: Value | None, data: Array) -> Value:
    """A new tracked node that holds `data` and passes its gradient on to `value`, if any."""
    node = _make(data, elementwise.identity, (value,), (data,))
    node._rebind(data)
    return node


def as_it_was(value: Value | None, data: Array) -> Array:
    """A Value with the `data` that a graph saved, though its own may have been changed since."""
    if value is None or not value.requires_grad:
        return data
    return value if value._data is data else stand_in(value, data)


def recall(node: Value) -> tuple[Array, list[Array]]:
    """A node's output and inputs as Values, with the numbers that they had in the forward pass."""
    return as_it_was(node, node._out), list(map(as_it_was, node._inputs, node._saved))


def _require_rules(op: Op, inputs: list[Value | None]) -> None:
    for position, value in enumerate(inputs):
        if value is not None and value.requires_grad and not op.has_rule(position):
            raise TypeError(
                f"{op.name} has no derivative rule for input {position}, which is a tracked Value. "
                "Declare one rule for each input, or pass v.detach()"
            )


def _kept(op: Op, options: Options) -> Options:
    for name, option in options.items():
        if type(option) in _PLAIN_OPTIONS:
            continue
        if type(option) is ndarray or type(option) is list:
            options = {**options, name: snapshot(option)}
        elif isinstance(option, Value):
            raise TypeError(f"{op.name} got a Value as the option {name}=; pass it by position")
    return options


def _as_output(op: Op, out: Any) -> Array:
    if type(out) is np.float32:
        return out
    if isinstance(out, Value | tuple) or out is None:
        raise TypeError(
            f"the forward of {op.name} returned {type(out).__name__}. It must return one plain "
            "array, and take every Value that it uses as an input"
        )
    return out.astype(natural_dtype(out)) if isinstance(out, Operand) else as_floats(out)  # type: ignore[attr-defined]
