"""Reshaping and indexing as arithmetic on indices, so that they move no data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...engine.op import Shape
from ...engine.operations.indexing import ARRAY, Pattern, place_of_arrays, spelled_out
from ...engine.operations.windows import Slides
from .ir import Unsupported
from .tensors import Index, Position, Reader, Tensor, weighted_sum


def splitting(coarse: Shape, fine: Shape) -> Callable[[Index], Index] | None:
    """If `fine` only splits axes of `coarse`, the map from its indices to those of `coarse`."""
    if 0 in coarse:
        return lambda index: [Position()] * len(coarse)
    groups, axis = [], 0
    for length in coarse:
        first = axis
        while math.prod(fine[first:axis]) < length:
            axis += 1
        if math.prod(fine[first:axis]) != length:
            return None
        groups.append((first, axis, [math.prod(fine[i + 1 : axis]) for i in range(first, axis)]))
    return lambda index: [weighted_sum(index[i:j], weights) for i, j, weights in groups]


def sliding(slides: Slides) -> Callable[[Reader, Index], Index]:
    """The map from an index of some windows to one of the array that they slide over."""

    def source_index(read: Reader, index: Index) -> Index:
        result, within = list(index[: -len(slides)]), index[-len(slides) :]
        for k, (axis, _, stride, dilation) in zip(within, slides, strict=True):
            result[axis] = result[axis].times(stride).plus(k.times(dilation))
        return result

    return source_index


def _spelled_out(pattern: Pattern, ndim: int) -> list[object]:
    if any(isinstance(entry, bool) for entry in pattern):
        raise Unsupported("indexing with True or False")
    return spelled_out(pattern, ndim)


def indexed_axes(pattern: Pattern, ndim: int) -> list[int]:
    """The axis that each array of the pattern indexes."""
    entries = [entry for entry in _spelled_out(pattern, ndim) if entry not in (None, ...)]
    return [axis for axis, entry in enumerate(entries) if entry == ARRAY]


def indexing(
    shape: Shape, pattern: Pattern, arrays: Sequence[Tensor]
) -> Callable[[Reader, Index], Index]:
    """The map from an index of x[pattern] to one of x. The arrays must be in range already."""
    entries = _spelled_out(pattern, len(shape))
    count = len(np.broadcast_shapes(*[array.shape for array in arrays]))
    first = place_of_arrays(pattern, len(shape))

    def source_index(read: Reader, index: Index) -> Index:
        shared = index[first : first + count]
        plain, gathered = iter([*index[:first], *index[first + count :]]), iter(arrays)
        result: list[Position] = []
        for entry in entries:
            if entry is None:
                next(plain)
            elif entry == ARRAY:
                result.append(Position(terms=((1, read(next(gathered), shared)),)))
            elif isinstance(entry, slice):
                start, _, step = entry.indices(shape[len(result)])
                result.append(Position(start).plus(next(plain).times(step)))
            elif isinstance(entry, int):
                result.append(Position(entry % shape[len(result)]))
        return result

    return source_index
