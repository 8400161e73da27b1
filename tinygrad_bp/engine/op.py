"""The core, part 1 of 3: an operation, with its derivative. Then read value.py and sweep.py."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from . import declaring

# Whatever an operation can run on: a number, a NumPy array or an Operand.
Array: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Options: TypeAlias = Mapping[str, Any]


class Operand:
    """Stands in for an array, and takes over the operations that are applied to it.

    A Value does so to record a graph. Other kinds can wrap it or sit inside it, as the compiler's
    do to write down a program. When several meet, the outermost, of highest `level`, goes first.
    """

    __slots__ = ()
    level: float

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        raise NotImplementedError


class Op:
    """An operation: a `forward` that computes it, and a derivative rule for each input.

    A rule gets the upstream gradient `g`, which says how fast the final result moves with this
    operation's output. It returns how fast that result then moves with one input. That is one link
    of the chain rule. After `g` come the output and the inputs, and any options by keyword.

    >>> add = Op("add", lambda a, b: a + b, lambda g, out, a, b: g, lambda g, out, a, b: g)
    >>> multiply = Op(
    ...     "multiply", lambda a, b: a * b, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a
    ... )
    >>> multiply(2.0, 5.0)
    10.0
    >>> multiply.pull_back(0, upstream=1.0, out=10.0, inputs=(2.0, 5.0), options={})
    5.0

    The keywords change no derivative, and a first reading can pass over them. `numpy` is the NumPy
    function that runs this operation on a Value. `kind` says how to compile it (see declaring.py).
    `selects` says that its rules leave elements out, as a ReLU's does, and `linear` that they need
    no numbers but `g`, as a sum's do.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        *rules: Callable[..., Array] | None,
        numpy: Callable[..., Any] | None = None,
        kind: declaring.Kind = "composite",
        selects: bool = False,
        linear: bool = False,
    ) -> None:
        self.name, self.forward = name, forward
        self.rules: tuple[Any, ...] = rules
        self.numpy, self.kind, self.selects, self.linear = numpy, kind, selects, linear
        self.arity = len(rules) if all(rules) else None  # None if some input has no rule
        self.is_built_in = declaring.are_built_in(rules)
        declaring.register(self)

    def __call__(self, *args: Array, **options: Any) -> Array:
        """On numbers and arrays, compute. If there is an Operand among them, leave it to that."""
        outermost = None
        for arg in args:
            if isinstance(arg, Operand) and (outermost is None or arg.level > outermost.level):
                outermost = arg
        if outermost is None:
            return self.forward(*args, **options)
        return outermost._apply(self, args, options)

    def pull_back(
        self, position: int, upstream: Array, out: Array, inputs: Sequence[Array], options: Options
    ) -> Array:
        """What this operation contributes to the gradient of its input at `position`."""
        rule = self.rules[position]
        if len(inputs) == 2 and not options:  # the call below, which is faster without the stars
            return rule(upstream, out, inputs[0], inputs[1])
        return rule(upstream, out, *inputs, **options) if options else rule(upstream, out, *inputs)

    def __repr__(self) -> str:
        return f"Op({self.name!r})"

    __reduce_ex__ = declaring.pickle_by_name
    __deepcopy__ = declaring.never_copy
