"""The core, part 2 of 3: a number that remembers how it was computed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from . import assigning, converting, copying, lending, shortcut
from .arraylike import ArrayLike
from .forward import run_forward
from .logits import keep_logits
from .op import Array, Op, Options
from .operations.elementwise import sigmoid
from .recording import is_recording
from .sweep import ancestry, sweep
from .tracing import TRACES

_next_order = count().__next__
_allocate = object.__new__
_NO_OPTIONS: Options = {}


class Value(ArrayLike):
    """A scalar or an array, and a node of the graph that leads to it.

    >>> a, b = Value(2.0), Value(5.0)
    >>> c = a * b + a
    >>> c.op, c.inputs[0].op, a.op
    (Op('add'), Op('multiply'), None)
    >>> c.backward()
    >>> float(a.grad), float(b.grad)
    (6.0, 2.0)

    ArrayLike is an Operand without fields, which passes operators and NumPy functions on:
    `a * b` is `Value._binary(multiply, a, b)`, and `np.exp(a)` is `exp(a)`, which calls `_apply`.
    """

    _data: Array  # the numbers
    _grad: Array  # the gradient, or None until a backward pass arrives
    requires_grad: bool  # whether it is tracked. If not it is a constant, and gets no gradient
    label: str | None

    # How it was computed. A node points to its inputs, never the other way, so there are no cycles.
    _op: Op | None  # None for a leaf
    _inputs: Sequence[Any]  # for each input its Value, or None if it was a plain number or array
    _options: Options
    _saved_inputs: Sequence[Array]  # the inputs' numbers in the forward pass, which the rules need
    _saved_output: Array  # likewise, even if `_data` is replaced later. For a leaf, it is `_data`
    _order: int  # counts up as nodes are made, so a node always comes after its inputs

    # For the files that a first reading skips.
    _is_lent: bool  # a user has `_data`, and may write into it: lending.py
    _lent_grad: Array  # lending.py
    _role: int  # assigning.py
    _logits: Any  # logits.py

    __slots__ = (*__annotations__, "__weakref__")
    level = 0

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return new_node(None, cls=cls)  # so that every field starts in one place

    def __init__(
        self, data: Any, label: str | None = None, *, requires_grad: bool = True, dtype: Any = None
    ) -> None:
        """A leaf, where a graph begins. Its numbers are an array of floats, or a NumPy scalar."""
        self._data = self._saved_output = converting.leaf_data(data, label, dtype)
        self.label, self.requires_grad, self._role = label, requires_grad, assigning.DECLARED

    # ---- Forward: each operation makes a node --------------------------------------------------

    @staticmethod
    def _binary(op: Op, a: Array, b: Array) -> Array:
        """The commonest case: + - * / ** or @, between Values and Python numbers.

        It is a shortcut, which takes a third off the time of scalar code. Any other operand, such
        as an array, takes the general way: `op(a, b)` ends in `_apply`.
        """
        if TRACES:  # the compiler is listening
            return op(a, b)
        if type(a) is Value and not a._is_lent:
            left, x, tracked = a, a._data, a.requires_grad
        elif type(a) is float or type(a) is int:
            left, x, tracked = None, a, False
        else:
            return op(a, b)
        if type(b) is Value and not b._is_lent:
            right, y, tracked = b, b._data, tracked or b.requires_grad
        elif type(b) is float or type(b) is int:
            right, y = None, b
        else:
            return op(a, b)
        if tracked and is_recording():
            return new_node(op.forward(x, y), op, (left, right), (x, y))
        return new_node(op.forward(x, y))

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        """The same for any operation: run it on the numbers, and remember how in a new node."""
        inputs: list[Value | None] = []
        tracked = False
        for arg in args:
            if isinstance(arg, Value):
                inputs.append(arg)
                tracked = tracked or arg.requires_grad
            else:
                inputs.append(None)
        tracked = tracked and is_recording()  # which is False under no_grad()

        # This is op.forward, on numbers that nobody can write into afterwards.
        out, saved, options = run_forward(op, args, options, tracked)
        if not op.rules:  # such as a < b, which has no derivative
            return out
        result = new_node(out, op, inputs, saved, options) if tracked else new_node(out)
        if op is sigmoid or self._logits is not None:  # a note for one loss: not part of autodiff
            keep_logits(result, op, inputs, saved, options)
        return result

    # ---- Backward ------------------------------------------------------------------------------

    def backward(self, seed: Any = None) -> None:
        """Compute the gradient of this Value at everything that it was computed from.

        A leaf adds it to its `.grad`, and any other node shows the latest. `seed` is the gradient
        at this Value itself. It is 1 by default, and must be given if there are several elements.
        """
        if not self.requires_grad:
            raise RuntimeError(
                "this Value has no graph to go back through: it was computed under no_grad(), "
                "or only from constants and Values with requires_grad=False"
            )
        gradients = sweep(ancestry(self), converting.seed_for(self, seed))
        lending.store_gradients(gradients)  # node._grad = gradient, or += for a leaf

    # ---- The graph, for anyone to read ---------------------------------------------------------

    @property
    def op(self) -> Op | None:
        """The operation that made this Value. None for a leaf, and for a constant."""
        return self._op

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        """For each input of `op` its Value, or None if it was a plain number or array."""
        return tuple(self._inputs)

    @property
    def options(self) -> Mapping[str, Any]:
        """The keywords that `op` was given, such as an axis."""
        return lending.read_only_options(self._options)

    @property
    def saved_inputs(self) -> tuple[Array, ...]:
        """The numbers that each input had in the forward pass."""
        return tuple(map(lending.read_only, self._saved_inputs))

    @property
    def saved_output(self) -> Array:
        """The numbers that `op` gave. For a leaf, its present ones."""
        return lending.read_only(self._saved_output)

    @property
    def order(self) -> int:
        """A number that is higher than that of every Value made earlier."""
        return self._order

    # ---- Access to the numbers, and conveniences: each has a file of its own -------------------

    data = property(lending.lend_data, lending.set_data)
    grad = property(lending.lend_grad, lending.set_grad)

    __iadd__, __isub__, __imul__ = assigning.iadd, assigning.isub, assigning.imul
    __itruediv__, __ipow__, __imatmul__ = assigning.itruediv, assigning.ipow, assigning.imatmul

    detach, numpy, item = converting.detach, converting.numpy, converting.item
    tolist = converting.tolist
    __array__, __float__, __bool__ = converting.to_array, converting.to_float, converting.to_bool
    __repr__, __format__ = converting.to_text, converting.to_formatted_text
    astype, _unsupported = converting.astype, converting.run_on_constants

    __setstate__ = copying.restore
    _unary = shortcut.unary


def new_node(
    data: Array,
    op: Op | None = None,
    inputs: Sequence[Value | None] = (),
    saved: Sequence[Array] = (),
    options: Options = _NO_OPTIONS,
    cls: type[Value] = Value,
) -> Value:
    """The Value for what `op` computed from `inputs`. Without an `op` it is a constant."""
    node = _allocate(cls)
    node._data = node._saved_output = data
    node.requires_grad = op is not None
    node._op = op
    node._inputs = inputs
    node._saved_inputs = saved
    node._options = options
    node._order = _next_order()
    node._grad = node.label = node._lent_grad = node._logits = None
    node._is_lent, node._role = False, 0
    return node
