"""vmap: a function that is written for one sample, run on many at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .batching import Axis, axes_of, enter, leave
from .containers import mapped
from .lending import data_of
from .op import Array
from .operations.shapes import as_array, moveaxis
from .storage import as_numbers, snapshot
from .tracing import mapping
from .trees import filled, leaves_of, matched
from .value import Value


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """The function that applies f to each slice of its arguments, and stacks the results.

    `in_axes` says which axis of each argument to go along, or None to pass it whole. f runs once,
    on stand-ins for all the slices together.

    >>> import numpy as np
    >>> vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
    array([21., 43.])
    """

    def batched(*args: Any, **kwargs: Any) -> Any:
        if isinstance(in_axes, tuple | list) and len(in_axes) != len(args):
            raise ValueError(
                f"in_axes has {len(in_axes)} entries for {len(args)} positional arguments"
            )
        per_argument = in_axes if isinstance(in_axes, tuple | list) else [in_axes for _ in args]
        pairs = [*zip(args, per_argument, strict=True), *[(x, 0) for x in kwargs.values()]]
        wholes = [_samples_first(x, places) for x, places in pairs]
        sizes = {len(x) for leaves in wholes for x in leaves if x is not None}
        if len(sizes) != 1:
            found = f"they have {sorted(sizes)}" if sizes else "in_axes maps none"
            raise ValueError(f"vmap needs mapped arguments with one number of samples, but {found}")

        axis = Axis(sizes.pop())
        try:
            arguments = [
                _as_batches(x, own, axis) for (x, _), own in zip(pairs, wholes, strict=True)
            ]
            with mapping():
                result = f(
                    *arguments[: len(args)],
                    **dict(zip(kwargs, arguments[len(args) :], strict=True)),
                )
        finally:
            axis.is_open = False
        if isinstance(result, tuple | list):  # its parts are results of their own, numbers too
            result = mapped(lambda x: x if x is None else as_array(x), result)
        places = matched(out_axes, result, "out_axes", spreads=True)
        return filled(
            result, [_stacked(x, i, axis) for x, i in zip(leaves_of(result), places, strict=True)]
        )

    batched.__wrapped__ = f  # type: ignore[attr-defined]  # so that it has f's signature
    return batched


def _samples_first(tree: Any, in_axes: Any) -> list[Array]:
    """Each leaf with its mapped axis in front, as a copy if it can be written into; or None."""
    found: list[Array] = []
    for x, place in zip(
        leaves_of(tree), matched(in_axes, tree, "in_axes", spreads=True), strict=True
    ):
        if place is not None:
            x = +x if isinstance(x, Value) else snapshot(as_numbers(x))
            if type(place) is not int or not -x.ndim <= place < x.ndim:
                raise ValueError(
                    f"vmap cannot map axis {place!r} of an argument of shape {x.shape}. "
                    "To pass it whole, give None for it in in_axes"
                )
        found.append(None if place is None else moveaxis(x, place, 0) if place else x)
    return found


def _as_batches(tree: Any, wholes: list[Array], axis: Axis) -> Any:
    if all(whole is None for whole in wholes):
        return tree
    pairs = zip(leaves_of(tree), wholes, strict=True)
    return filled(tree, [x if whole is None else enter(whole, axis=axis) for x, whole in pairs])


def _stacked(x: Array, place: int | None, axis: Axis) -> Array:
    if place is None:
        if axis in axes_of(data_of(x)):
            raise ValueError("out_axes is None for a result that differs from sample to sample")
        return x
    whole = leave(as_numbers(x), axis=axis)
    whole = moveaxis(whole, 0, place) if place else whole
    return whole if isinstance(whole, Value) else whole.copy()  # it may be a read-only view
