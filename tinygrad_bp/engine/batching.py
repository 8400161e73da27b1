"""Batch: a stand-in for one sample that holds all of them, and what each primitive does with it.

A Batch has the shape of one sample. Its `whole` has one more axis, in front. An operation on it
becomes the same operation on the whole, with its axes counted one further on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from .numpy_api import is_elementwise_ufunc
from .op import Array, Op, Options
from .operations.elementwise import astype
from .operations.indexing import (
    ARRAY,
    Pattern,
    Piece,
    index_op,
    place_of_arrays,
    scatter,
    scatter_op,
    unpack,
)
from .operations.products import matmul
from .operations.queries import random_like
from .operations.reductions import cumsum_op
from .operations.shapes import (
    as_array,
    broadcast_op,
    concatenate,
    moveaxis,
    reshape_op,
    stack,
    swapaxes,
    transpose_op,
)
from .operations.variants import TupleOp
from .operations.windows import Slides, fold, windows
from .standins import StandIn, new_level


class NotBatchable(TypeError):
    """The code needs the numbers of one sample."""


class Axis:
    """The axis that one call of vmap maps over. It is open until that call returns."""

    def __init__(self, size: int) -> None:
        self.size, self.level, self.is_open = size, new_level(), True

    def __repr__(self) -> str:
        return f"<{self.size} samples>"


def _enter(x: Array, axis: Axis) -> Array:
    if isinstance(x, Batch) and x.level > axis.level:  # a later vmap stays on the outside
        return Batch(_enter(swapaxes(x.whole, 0, 1), axis), x.axis)
    return Batch(x, axis)


def _leave(x: Array, axis: Axis) -> Array:
    if isinstance(x, Batch) and x.level > axis.level:
        return Batch(swapaxes(_leave(x.whole, axis), 0, 1), x.axis)
    if isinstance(x, Batch) and x.axis is axis:
        return x.whole
    return broadcast_op(x, shape=(axis.size, *x.shape))  # it is the same for every sample


def _back_out(g: Array, out: Array, x: Array, axis: Axis) -> Array:
    if axis.is_open:
        raise TypeError(
            "under vmap, a gradient cannot go back through a mapped argument to where it came "
            "from. Take it at the argument itself, or outside of vmap"
        )
    return leave(g, axis=axis)


# From an array with the samples along its first axis to a Batch, and back. Each undoes the other.
enter: Op = Op("vmap", _enter, _back_out, kind="batching", linear=True)
leave: Op = Op(
    "unvmap", _leave, lambda g, out, x, axis: enter(g, axis=axis), kind="batching", linear=True
)


def _refusal(problem: str) -> Callable[..., NoReturn]:
    def refuse(self: Batch, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotBatchable(
            f"under vmap this stands for {self.axis.size} samples at once, so {problem}"
        )

    return refuse


class Batch(StandIn):
    """One sample of many."""

    __slots__ = ("axis", "dtype", "level", "shape", "whole")

    def __init__(self, whole: Array, axis: Axis) -> None:
        self.whole, self.axis, self.level = whole, axis, axis.level
        self.shape, self.dtype = whole.shape[1:], whole.dtype  # type: ignore[misc]

    @property
    def _data(self) -> Batch:
        return self

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        args = [as_array(x) if type(x) in (list, tuple) else x for x in args]
        if op.kind == "batching":
            return op.forward(*args, **options)
        if op.kind in ("composite", "opaque") and op is not random_like:
            return self._through(op, args, options)
        rule = _RULES.get(op) or _RULES[op.kind]
        return Batch(rule(self.axis, op, *args, **options), self.axis)

    def _through(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        """A forward made of other operations is batched by those. Any other needs a loop."""
        if op.kind == "composite":
            try:
                result = op.forward(*args, **options)
            except Exception:  # if the forward is at fault, the loop will say so
                if op.is_built_in:
                    raise
            else:  # each sample has a gradient of its own there, even if all have the same result
                return Batch(_leave(result, self.axis), self.axis) if op.rules else result
        samples = [[_sample(self.axis, x, i) for x in args] for i in range(self.axis.size)]
        return Batch(stack([op(*sample, **options) for sample in samples]), self.axis)

    def _unsupported(self, function: Any, name: str, args: Sequence[Any], kwargs: Options) -> Array:
        if is_elementwise_ufunc(function) and not kwargs:
            return Batch(function(*_aligned(self.axis, args)), self.axis)
        if function is np.nonzero or function is np.where:
            raise NotBatchable(
                "under vmap a boolean mask would give each sample a shape of its own; "
                "np.where(mask, x, 0) keeps it fixed"
            )
        raise NotBatchable(
            f"vmap cannot batch {name}; an Op for it would run on each sample in turn"
        )

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        return astype(self, dtype)

    def check_kept_in(self, data: Array) -> None:
        if self.axis.is_open and self.axis not in axes_of(data):
            raise NotBatchable(
                "under vmap each sample has a result of its own, and one Value from outside cannot "
                "keep them all. Return it instead, and for backward() use gradients(). "
                "A batch norm keeps its statistics so, until model.eval()"
            )

    __bool__ = _refusal("it cannot be branched on (np.where chooses without branching)")
    __float__ = __int__ = __index__ = item = tolist = _refusal("it is not one Python number")
    __array__ = _refusal(
        "it is not a plain array (join with np.stack; wrap SciPy in an Op; to index an array "
        "with it, write Value(array, requires_grad=False)[i])"
    )

    def __repr__(self) -> str:
        return f"<one of {self.axis.size} {self.dtype} samples of shape {self.shape}>"


def axes_of(x: Array) -> list[Axis]:
    """Those of all the calls of vmap that x is a Batch of, latest first."""
    return [x.axis, *axes_of(x.whole)] if isinstance(x, Batch) else []


def whole_of(x: Array) -> Array:
    return whole_of(x.whole) if isinstance(x, Batch) else x


def first_sample(x: Array) -> Array:
    return first_sample(x.whole[0]) if isinstance(x, Batch) else x


def _is_along(axis: Axis, x: Array) -> bool:
    return isinstance(x, Batch) and x.axis is axis


def _sample(axis: Axis, x: Array, i: int) -> Array:
    return x.whole[i] if _is_along(axis, x) else x


def _raised(whole: Array, ndim: int) -> Array:
    """With axes of length 1 put in after the first, until a sample has so many."""
    missing = ndim + 1 - whole.ndim
    return (
        reshape_op(whole, shape=(len(whole), *(1,) * missing, *whole.shape[1:]))
        if missing
        else whole
    )


def _aligned(axis: Axis, args: Sequence[Array]) -> list[Array]:
    """The wholes, such that broadcasting pairs their samples. What is not batched needs nothing."""
    ndim = max(len(getattr(x, "shape", ())) for x in args)
    return [_raised(x.whole, ndim) if _is_along(axis, x) else x for x in args]


# ---- The rules: each gives the whole of the result ---------------------------------------------


def _broadcasting(axis: Axis, op: Op, /, *args: Array, **options: Any) -> Array:
    """For an operation that takes leading axes as they come: on elements, or on matrices."""
    if not isinstance(op, TupleOp):
        return op(*_aligned(axis, args), **options)
    layout = options.pop("output_shapes")
    outputs = op(*_aligned(axis, args), **options)
    layout.describe(outputs, [output.shape[1:] for output in outputs])
    return concatenate([x.reshape(axis.size, x.size // max(axis.size, 1)) for x in outputs], 1)


def _along_axes(batch: Axis, op: Op, x: Batch, /, axis: Any, **options: Any) -> Array:
    further = tuple(i + 1 for i in axis) if isinstance(axis, tuple) else axis + 1
    return op(x.whole, axis=further, **options)


def _join(batch: Axis, op: Op, /, *parts: Array, axis: int, starts: Any) -> Array:
    return op(*[_leave(part, batch) for part in parts], axis=axis + 1, starts=starts)


def _matmul(axis: Axis, op: Op, a: Array, b: Array) -> Array:
    if not (a.ndim and b.ndim):
        raise ValueError("matmul takes no scalars; use *")
    # Samples times one matrix are a single product, which is what BLAS is best at.
    if not _is_along(axis, b) and b.ndim <= 2:
        return matmul(a.whole, b)
    if not _is_along(axis, a) and a.ndim <= 2 and b.ndim == 1:
        return matmul(b.whole, a.T)
    product = matmul(
        *_aligned(axis, [a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]])
    )
    rows, columns = product.shape[-2:]
    own = ([rows] if a.ndim > 1 else []) + ([columns] if b.ndim > 1 else [])
    return reshape_op(product, shape=(*product.shape[:-2], *own))


def _with_samples(
    axis: Axis, pattern: Pattern, arrays: Sequence[Array], ndim: int
) -> tuple[Pattern, list[Array], range, range]:
    """An index that picks from each sample of a whole, and how to move its axes into NumPy's order.

    The samples' numbers become one more index array, and so the axes of all those come first.
    """
    if not arrays:
        return (slice(None), *pattern), [], range(0), range(0)
    count, first = max(x.ndim for x in arrays), place_of_arrays(pattern, ndim)
    numbers = Batch(np.arange(axis.size), axis)
    moved = range(1, 1 + count), range(1 + first, 1 + first + count)
    return (ARRAY, *pattern), _aligned(axis, [numbers, *arrays]), *moved


def _index(axis: Axis, op: Op, x: Array, *arrays: Array, pattern: Pattern) -> Array:
    if not _is_along(axis, x):
        picked = index_op(x, *_aligned(axis, arrays), pattern=pattern)
        return moveaxis(picked, place_of_arrays(pattern, x.ndim), 0)
    pattern, wholes, *move = _with_samples(axis, pattern, arrays, x.ndim)
    return moveaxis(index_op(x.whole, *wholes, pattern=pattern), *move)


def _scatter(axis: Axis, op: Op, *inputs: Array, patterns: Any, starts: Any, shape: Any) -> Array:
    pieces = []
    for values, pattern, arrays in unpack(inputs, patterns):
        pattern, wholes, *move = _with_samples(axis, pattern, arrays, len(shape))
        pieces.append(
            Piece(moveaxis(_leave(values, axis), *reversed(move)), pattern, tuple(wholes))
        )
    return scatter(pieces, (axis.size, *shape))


def _further(slides: Slides) -> Slides:
    return tuple((axis + 1, size, stride, dilation) for axis, size, stride, dilation in slides)


_RULES: dict[Any, Callable[..., Array]] = {
    "elementwise": _broadcasting,
    "stacked": _broadcasting,
    "effect": _broadcasting,
    random_like: _broadcasting,  # so each sample draws numbers of its own
    "reduction": _along_axes,
    cumsum_op: _along_axes,
    "join": _join,
    matmul: _matmul,
    index_op: _index,
    scatter_op: _scatter,
    reshape_op: lambda axis, op, x, shape: op(x.whole, shape=(axis.size, *shape)),
    broadcast_op: lambda axis, op, x, shape: op(
        _raised(x.whole, len(shape)), shape=(axis.size, *shape)
    ),
    windows: lambda axis, op, x, slides: op(x.whole, slides=_further(slides)),
    fold: lambda axis, op, x, slides, shape: op(
        x.whole, slides=_further(slides), shape=(axis.size, *shape)
    ),
    transpose_op: lambda axis, op, x, axes: op(x.whole, axes=(0, *[i + 1 for i in axes])),
}


def summed_over_samples(contribution: Array, numbers: Array, like: Array) -> Array:
    """Undo the vmap that a sweep is going back through, for an input that all its samples shared.

    This is `unbroadcast` again: a weight that was used for each sample gets the sum. A vmap that
    is still open has the sweep inside of it, and there each sample keeps a gradient of its own.
    """
    for axis in axes_of(numbers):
        if axis.is_open or axis in axes_of(like):
            continue
        if type(contribution) is not Piece:
            contribution = leave(contribution, axis=axis).sum(axis=0)
        else:  # the samples are just more places to add at
            values, pattern, arrays = contribution
            count, first = max(x.ndim for x in arrays), place_of_arrays(pattern, like.ndim)
            arrays = tuple(_raised(_leave(x, axis), count) for x in arrays)
            contribution = Piece(moveaxis(leave(values, axis=axis), 0, first), pattern, arrays)
    return contribution
