"""Undoing broadcasting: an element that was used many times gets the sum of their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .op import SHAPED, Array, Op, Shape
from .operations.elementwise import astype
from .operations.reductions import sum_op
from .operations.shapes import reshape_op


def unbroadcast(
    contribution: Array, op: Op, position: int, out: Array, inputs: Sequence[Array]
) -> Array:
    """Bring what a rule returned to the shape and dtype of the input that it is meant for."""
    target = inputs[position]
    if not isinstance(contribution, SHAPED):
        if not isinstance(contribution, int | float):
            raise TypeError(
                f"the rule of {op.name} for input {position} returned "
                f"{type(contribution).__name__}; it must return that input's gradient"
            )
        contribution = np.full(() if contribution else target.shape, contribution)
    result: Array = contribution
    if hasattr(result, "requires_grad") and not hasattr(out, "requires_grad"):
        raise TypeError(
            f"the rule of {op.name} for input {position} uses a Value that is not among its "
            "arguments; make that an input of the operation, or use its .data"
        )
    shape, wanted = result.shape, target.shape
    if shape != wanted:
        involved = [shape] if shape == out.shape else map(np.shape, (out, *inputs))
        axes = _broadcast_axes(shape, wanted, *involved)
        if axes is None:
            raise ValueError(
                f"the rule of {op.name} for input {position} returned shape {shape}, but that "
                f"input has shape {wanted} and broadcasting does not explain the difference"
            )
        result = sum_op(result, axis=axes, keepdims=len(shape) == len(wanted))
        if result.shape != wanted:
            result = reshape_op(result, shape=wanted)
    return result if result.dtype is target.dtype else astype(result, target.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(shape: Shape, target: Shape, *involved: Shape) -> Shape | None:
    """The axes along which `target` was stretched to `shape`, or None if it cannot have been."""
    if len(shape) < len(target):
        return None
    stretched = (1,) * (len(shape) - len(target)) + target
    axes = tuple(axis for axis, length in enumerate(shape) if length != stretched[axis])
    for axis in axes:
        from_end = len(shape) - axis
        lengths = {other[-from_end] for other in involved if len(other) >= from_end}
        if stretched[axis] != 1 or shape[axis] not in lengths:
            return None
    return tuple(sorted({*axes, *range(len(shape) - len(target))}))
