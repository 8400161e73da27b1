"""Operations with no derivative, with any number of inputs, and with several outputs."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from typing import Any

import numpy as np

from ..declaring import check_signatures
from ..guard import guarded
from ..op import Array, Op, Options, Shape


class Query(Op):
    """An operation without a derivative, such as a comparison. Its result is a plain array."""

    is_a_query = True


class VariadicOp(Op):
    """An operation on any number of inputs. Its one rule is told which input is meant."""

    def pull_back(
        self, position: int, upstream: Array, out: Array, inputs: Sequence[Array], options: Options
    ) -> Array:
        return self.rules[0](upstream, inputs, position, **options)


class TupleOp(Op):
    """An operation whose forward returns a tuple of arrays. In its rules `g` and `out` are tuples.

    It is a single node, which holds the outputs end to end in one vector, and each output is a
    slice of that. So the forward runs once and each rule once, and no other code knows of tuples.

    >>> from tinygrad_bp import Value
    >>> both = TupleOp("both", lambda x: (np.sin(x), np.cos(x)),
    ...                lambda g, out, x: g[0] * out[1] - g[1] * out[0])
    >>> x = Value(0.0)
    >>> sine, cosine = both(x)
    >>> (2 * sine + cosine).backward()
    >>> float(x.grad)
    2.0
    """

    def __init__(
        self, name: str, forward: Callable[..., Any], *rules: Any, **declaration: Any
    ) -> None:
        if declaration.get("kind") == "elementwise":
            raise ValueError(f"TupleOp {name!r} is of the kind 'composite' or 'opaque'")
        if isinstance(name, str):
            check_signatures(name, forward, rules)
        packing = _packing(name, forward) if callable(forward) else forward
        unpacking = [_unpacking(rule) if callable(rule) else rule for rule in rules]
        super().__init__(name, packing, *unpacking, **declaration)

    def __call__(self, *args: Array, **options: Any) -> Array:
        if isinstance(options.get("output_shapes"), Layout):  # a Value is handing the call on
            return super().__call__(*args, **options)
        layout = Layout()
        return layout.split(super().__call__(*args, output_shapes=layout, **options))


class Layout:
    """The shapes of the outputs of one call. The forward fills them in."""

    def __init__(self) -> None:
        self.shapes: list[Shape] = []
        self.make: Callable[[list[Array]], tuple[Array, ...]] = tuple  # or a named tuple

    def describe(self, outputs: tuple[Array, ...], shapes: list[Shape]) -> None:
        self.shapes, self.make = shapes, getattr(outputs, "_make", tuple)

    def split(self, packed: Array) -> tuple[Array, ...]:
        parts, start = [], 0
        for shape in self.shapes:
            stop = start + math.prod(shape)
            parts.append(packed[start:stop].reshape(shape) if shape else packed[start])
            start = stop
        return self.make(parts)

    def __repr__(self) -> str:
        return repr(self.shapes)


def _packing(name: str, forward: Callable[..., Any]) -> Callable[..., Array]:
    run = guarded(forward)

    @wraps(forward)
    def packing(*inputs: Array, output_shapes: Layout, **options: Any) -> Array:
        outputs, layout = run(*inputs, **options), output_shapes
        if not isinstance(outputs, tuple) or not outputs:
            raise TypeError(f"the forward of {name} must return a tuple, not {outputs!r:.60}")
        shapes = [np.shape(output) for output in outputs]
        if layout.shapes and layout.shapes != shapes:
            raise ValueError(f"{name} gave the shapes {shapes}, where it first gave {layout}")
        layout.describe(outputs, shapes)
        # An output of whole numbers, such as a rank, must not turn float32 into float64.
        flat = [np.ravel(output) for output in outputs]
        dtype = np.result_type(*[x.dtype for x in flat if x.dtype.kind == "f"] or [np.dtype(float)])
        return np.concatenate([x.astype(dtype) if x.dtype.kind in "biu" else x for x in flat])

    return packing


def _unpacking(rule: Callable[..., Array]) -> Callable[..., Array]:
    @wraps(rule)
    def unpacking(
        g: Array, out: Array, *inputs: Array, output_shapes: Layout, **options: Any
    ) -> Array:
        return rule(output_shapes.split(g), output_shapes.split(out), *inputs, **options)

    return unpacking


class Foreign:
    """A function of NumPy's or SciPy's, by its full name. Printed source calls it by that too.

    One of SciPy's is first called after a user has, so it is loaded by then.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.module, _, self.name = path.rpartition(".")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(sys.modules.get(self.module) or import_module(self.module), self.name)(
            *args, **kwargs
        )
