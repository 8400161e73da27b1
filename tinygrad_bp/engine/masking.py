"""Keeping the elements that an operation left out from spoiling the gradient.

In `np.where(x > 0, np.sqrt(x), 0)` a negative x gets the upstream gradient 0, which the rule of
sqrt multiplies by NaN. So behind an operation that selects, the sweep hands the rules a gradient
that knows which of its elements are live, and in which the others stay 0 whatever multiplies them.
(Testing `upstream == 0` would not do: a zero can itself have a derivative.)

Rules are linear in the gradient, so only linear operations ever see it, and this file can follow it
through any rule, a user's too.

An index or `np.where` can leave out a row of NaN that a matrix product made, so their masks are
`lasting`: they go on through products. A ReLU or a maximum lets every NaN win. Its mask ends at the
next product, which spares ordinary networks the cost.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arraylike import ArrayLike
from .op import Array, Op, Operand, Options
from .operations.elementwise import add, astype_op, divide, identity, multiply, negative, subtract
from .operations.indexing import index_op
from .operations.products import affine, matmul
from .operations.selecting import keep, where_op
from .operations.shapes import broadcast_op

MIXING = {matmul, affine}

# `keep`, as a lasting mask applies it. Its own mask lasts too, for the sake of second derivatives.
leave_out: Op = Op(
    "leave_out",
    lambda x, live: keep(x, live),
    lambda g, out, x, live: leave_out(g, live),
    selects=True,
    linear=True,
)
CROSSING = {index_op, where_op, leave_out}  # their masks are lasting


class Masked(ArrayLike):
    """A gradient that is exactly 0 wherever `live` is False. `live` broadcasts against it."""

    __slots__ = ("_data", "lasting", "live")
    level = sys.float_info.max  # it exists only while rules run, around whatever they run on

    def __init__(self, gradient: Array, live: Array = np.True_, lasting: bool = False) -> None:
        self._data, self.live, self.lasting = gradient, live, lasting

    @property
    def requires_grad(self) -> bool:
        return self._data.requires_grad  # type: ignore[no-any-return]  # an array has none

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        lasting = self.lasting or any(type(arg) is Masked and arg.lasting for arg in args)
        if op is matmul and lasting:
            return _product(*args)
        if op.is_built_in and op.linear and _is_composed(op):
            return op.forward(*args, **options)  # such as a mean: follow the mask through its parts
        result = op(*map(unmasked, args), **options)
        if op is keep or op is leave_out:
            live = args[1] if self.live is np.True_ else self.live & args[1]
        elif op is multiply or (op is divide and self is args[0]):
            live = self.live
            if live is not np.True_:
                result = leave_out(result, live) if lasting else keep(result, live)
        elif op is negative or op is astype_op:
            live = self.live
        elif op is add or op is subtract:
            live = _live(args[0]) | _live(args[1])
        elif op is where_op:
            # A branch that is plain zeros is how a rule leaves elements out.
            lives = [_live(arg) & (isinstance(arg, Operand) or np.any(arg)) for arg in args[1:]]
            live = where_op(args[0], *lives)
        elif op.kind == "view" and self is args[0]:  # the mask moves as the elements do
            live = self.live
            if live is not np.True_:
                live = op(broadcast_op(live, shape=self.shape), *args[1:], **options)
                live = np.True_ if type(live) is np.bool_ and live else live
        elif op.is_built_in and op.linear:  # it moves elements about, or adds them up
            # Send a 1 along the way of each live element, and see where any arrives.
            live = op(*map(_ones_where_live, args), **options) != 0
        else:
            return result
        return Masked(result, live, lasting)

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError("a masked gradient is not an array")


def _is_composed(op: Op) -> bool:
    return op is identity or (op.kind == "composite" and op is not leave_out)


def _product(a: Array, b: Array) -> Masked:
    """a @ b, of which one is masked. Its rows and columns without a live element take no part."""
    if b.ndim == 1:
        return _product(a, b[:, None])[..., 0]  # type: ignore[no-any-return]
    if a.ndim == 1:
        return _product(a[None], b)[..., 0, :]  # type: ignore[no-any-return]
    if type(a) is not Masked:
        return _product(b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)  # type: ignore[no-any-return]
    live = broadcast_op(a.live, shape=a.shape)
    rows, columns = live.any(axis=-1), live.any(axis=-2)
    result = _only(a._data @ _only(unmasked(b), columns[..., None]), rows[..., None])
    return Masked(result, rows[..., None], lasting=True)


def _only(x: Array, live: Array) -> Array:
    return x if type(live) is np.ndarray and live.all() else leave_out(x, live)


def unmasked(gradient: Array) -> Array:
    return gradient._data if type(gradient) is Masked else gradient


def settled(gradient: Array) -> Array:
    """The gradient without its mask if every element is live, and None if none is."""
    if type(gradient) is not Masked or isinstance(gradient.live, Operand):
        return gradient
    live = np.count_nonzero(gradient.live) if gradient.live.ndim else int(gradient.live)
    if live == gradient.live.size:
        return gradient._data
    return gradient if live else None


def _live(gradient: Array) -> Array:
    return gradient.live if type(gradient) is Masked else np.True_


def _ones_where_live(arg: Array) -> Array:
    if arg.dtype.kind != "f":
        return arg  # an index
    return broadcast_op(astype_op(_live(arg), dtype=np.dtype(np.float32)), shape=arg.shape)
