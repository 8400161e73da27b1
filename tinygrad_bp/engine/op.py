"""An operation: a NumPy forward, and beside it one derivative rule per input."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .guard import guarded, is_library_code

# Whatever a forward or a rule can run on: a number, an ndarray or an Operand.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Options: TypeAlias = dict[str, Any]


class Operand:
    """Stands in for an array and takes over the operations applied to it.

    A Value does so to record a graph, and a tracer to write down a program. One kind can wrap
    another, so the outermost, which has the highest rank, goes first.
    """

    __slots__ = ()
    _rank = 0

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        raise NotImplementedError

    # A tracer answers these three as an array would, so that code which writes into one compiles.

    def _snapshot(self) -> Operand:
        """A copy that later writes cannot reach."""
        return self

    def _lend(self) -> Operand:
        """A copy for users to write into, or this very operand if it is one already."""
        return self

    def _holds_same(self, other: Operand) -> bool:
        return self is other

    def _swept(self, gradients: dict[Any, Array]) -> None:
        """Hear of a backward sweep that started here. A tracer takes its names from it."""


SHAPED = (np.ndarray, Operand, np.generic)  # what has a shape and a dtype


class Op:
    """A differentiable operation, callable on Values and on plain arrays.

    A rule takes `(upstream gradient, output, *inputs, **options)` and returns what the operation
    contributes to the gradient of one input. Written with operators and other operations only, the
    same rule serves the backward pass, higher derivatives, `explain` and the compiler.

    `selects=True` says that the rules leave elements out with `np.where`, so that a NaN made
    earlier in such an element stays out of the gradient. `linear=True` promises that the rules
    read no more than the shape of a floating-point input, which then need not be copied.

    >>> from tinygrad_bp import Value
    >>> softsign = Op("softsign", lambda x: x / (1 + abs(x)),
    ...               lambda g, out, x: g / (1 + abs(x)) ** 2)
    >>> x = Value(3.0)
    >>> softsign(x).backward()
    >>> float(x.grad)
    0.0625
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        *rules: Callable[..., Array] | None,
        selects: bool = False,
        linear: bool = False,
    ) -> None:
        if not isinstance(name, str) or not callable(forward):
            raise TypeError("an Op is declared as Op(name, forward, rule for each input)")
        if not isinstance(self, Query) and not any(map(callable, rules)):
            raise TypeError(f"Op {name!r} needs a derivative rule: lambda g, out, *inputs: ...")
        self.name = name
        self.forward = guarded(forward)
        self.rules: tuple[Any, ...] = tuple(rule and guarded(rule) for rule in rules)
        self.is_built_in = all(map(is_library_code, filter(None, rules)))
        self.arity = len(rules) if all(rules) else -1  # with so many inputs, each has a rule
        self.selects = selects
        self.linear = linear

    def __call__(self, *args: Array, **options: Any) -> Array:
        """The one point that every operation passes: plain arrays compute, an Operand decides."""
        outermost = None
        for arg in args:
            if isinstance(arg, Operand) and (outermost is None or arg._rank > outermost._rank):
                outermost = arg
        if outermost is None:
            return self.forward(*args, **options)
        return outermost._apply(self, args, options)

    def has_rule(self, position: int) -> bool:
        return position < len(self.rules) and self.rules[position] is not None

    def pull_back(
        self, position: int, upstream: Array, out: Array, inputs: Sequence[Array], options: Options
    ) -> Array:
        """Run the rule of the input at `position`."""
        return self.rules[position](upstream, out, *inputs, **options)

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Op:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle by reference, as functions are, since rules are usually lambdas."""
        for function in (*self.rules, self.forward):
            module = sys.modules.get(getattr(function, "__module__", None) or "")
            for name, found in vars(module).items() if module else ():
                if module and found is self:
                    return _declared_in, (module.__name__, name)
        raise TypeError(f"to be pickled, {self} must be a global variable of its rules' module")


class VariadicOp(Op):
    """An operation on any number of inputs. Its one rule is told which input is meant."""

    def has_rule(self, position: int) -> bool:
        return True

    def pull_back(
        self, position: int, upstream: Array, out: Array, inputs: Sequence[Array], options: Options
    ) -> Array:
        return self.rules[0](upstream, inputs, position, **options)


class Query(Op):
    """An operation without a derivative, such as a comparison. Its result is a plain array."""


def _declared_in(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)
