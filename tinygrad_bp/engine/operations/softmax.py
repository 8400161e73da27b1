"""softmax and its logarithms. All three shift by the largest element before they take exp."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..op import Array, Op, Shape
from .reductions import axes_of, lined_up, max_op
from .selecting import keep
from .shapes import as_inexact


def _below(peak: Array, x: Array) -> Array:
    with np.errstate(over="ignore"):  # a distance too large for a float is -inf, and exp gives 0
        return x - peak


def _peak(x: Array, axis: Shape) -> Array:
    return max_op(x, axis=axis, keepdims=True) if x.size else x.sum(axis=axis, keepdims=True)


def _logsumexp(x: Array, axis: Shape, keepdims: bool) -> Array:
    peak = _peak(x, axis)
    peak = keep(peak, np.isfinite(peak))
    result = np.log(np.exp(_below(peak, x)).sum(axis=axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


def _softmax(x: Array, axis: Shape) -> Array:
    weights = np.exp(_below(_peak(x, axis), x))
    return weights / weights.sum(axis=axis, keepdims=True)


def _log_softmax(x: Array, axis: Shape) -> Array:
    shifted = _below(_peak(x, axis), x)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True)) if x.size else x


softmax_op = Op(
    "softmax",
    _softmax,
    lambda g, out, x, axis: out * (g - (g * out).sum(axis=axis, keepdims=True)),
)
log_softmax_op = Op(
    "log_softmax",
    _log_softmax,
    lambda g, out, x, axis: g - np.exp(out) * g.sum(axis=axis, keepdims=True),
)
logsumexp_op = Op(
    "logsumexp",
    _logsumexp,
    lambda g, out, x, axis, keepdims: lined_up(g, x, axis) * softmax_op(x, axis=axis),
)


def logsumexp(x: Array, axis: Any = None, *, keepdims: bool = False) -> Array:
    """log Σ exp(x), without overflow.

    >>> float(logsumexp([1000.0, -1000.0]))
    1000.0
    """
    x = as_inexact(x)
    return logsumexp_op(x, axis=axes_of(x, axis), keepdims=keepdims)


def softmax(x: Array, axis: Any = -1) -> Array:
    """exp(x), scaled to add up to 1 along an axis.

    >>> softmax([3.0, 3.0])
    array([0.5, 0.5])
    """
    x = as_inexact(x)
    return softmax_op(x, axis=axes_of(x, axis))


def log_softmax(x: Array, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, finite even where softmax rounds to 0.

    >>> log_softmax([0.0, -1000.0]).tolist()
    [0.0, -1000.0]
    """
    x = as_inexact(x)
    return log_softmax_op(x, axis=axes_of(x, axis))
