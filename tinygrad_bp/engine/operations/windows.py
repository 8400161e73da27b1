"""Sliding windows, from which convolution and pooling are built, and their mirror image.

An element lies in several windows, and uses add up. So the gradient of `windows` is `fold`, which
adds each window back where it came from, and the gradient of `fold` is `windows`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..numpy_api import implements
from ..op import Array, Op, Shape
from .shapes import blank

# For each axis that a window slides along: (axis, size, stride, dilation). Element k of window i
# is element i · stride + k · dilation of that axis.
Slides = tuple[tuple[int, int, int, int], ...]


def _windows(x: Array, slides: Slides) -> Array:
    shape, strides = list(x.shape), list(x.strides)
    for axis, size, stride, dilation in slides:
        shape[axis] = (shape[axis] - (size - 1) * dilation - 1) // stride + 1
        shape.append(size)
        strides[axis] *= stride
        strides.append(x.strides[axis] * dilation)
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _fold(x: Array, slides: Slides, shape: Shape) -> Array:
    total, place = np.zeros(shape, x.dtype), [slice(None)] * len(shape)
    for element in np.ndindex(x.shape[len(shape) :]):  # the same element of all windows at once
        for k, (axis, _, stride, dilation) in zip(element, slides, strict=True):
            place[axis] = slice(k * dilation, k * dilation + x.shape[axis] * stride, stride)
        part = total[tuple(place)]
        part += x[..., *element]
    return total


# Each axis that is slid along counts the windows, and a new one at the end goes through a window.
windows: Op = Op(
    "windows",
    _windows,
    lambda g, out, x, slides: fold(g, slides=slides, shape=x.shape),
    kind="view",
    linear=True,
)
fold: Op = Op(
    "fold",
    _fold,
    lambda g, out, x, slides, shape: windows(g, slides=slides),
    kind="kernel",
    linear=True,
)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    np.lib.stride_tricks.sliding_window_view(blank(x), window_shape, axis)
    sizes: list[int] = np.atleast_1d(window_shape).tolist()
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    slides = tuple((slid, size, 1, 1) for slid, size in zip(axes, sizes, strict=True))
    if len(set(axes)) == len(axes):
        return windows(x, slides=slides) if slides else x
    for slide in slides:  # windows of windows
        x = windows(x, slides=(slide,))
    return x
