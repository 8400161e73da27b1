"""Elementwise operations that choose between their inputs."""

from __future__ import annotations

import numpy as np

from ..frames import as_ndarray
from ..numpy_api import implements
from ..op import Array, Op, Operand


def _keep(x: Array, mask: Array) -> Array:
    if type(x) is np.ndarray:
        # Bit patterns times 0 or 1: as exact as np.where, and with no branch to mispredict.
        return (x.view(np.int64 if x.itemsize == 8 else f"i{x.itemsize}") * mask).view(x.dtype)
    if type(mask) is np.bool_ and isinstance(x, np.generic):
        return x if mask else type(x)(0)
    return np.where(mask, x, 0)


# x where the mask holds and exactly 0 elsewhere. `x * mask` would turn an infinity into NaN.
keep: Op = Op(
    "keep",
    _keep,
    lambda g, out, x, mask: keep(g, mask),
    kind="elementwise",
    selects=True,
    linear=True,
)

where_op = Op(
    "where",
    np.where,
    None,
    lambda g, out, condition, a, b: keep(g, condition),
    lambda g, out, condition, a, b: keep(g, ~condition),
    kind="elementwise",
    selects=True,
    linear=True,
)


def as_mask(x: Array) -> Array:
    """True where x is not zero."""
    if not isinstance(x, np.ndarray | np.generic | Operand):
        x = as_ndarray(x)
    return x if x.dtype == bool else x != 0


@implements(np.where)
def where(condition: Array, x: Array, y: Array) -> Array:
    return where_op(as_mask(condition), x, y)


relu = Op(
    "relu",
    lambda x: np.maximum(x, 0),
    lambda g, out, x: keep(g, x > 0),
    kind="elementwise",
    selects=True,
)


def _share(g: Array, wins: Array, ties: Array) -> Array:
    """The winner takes the whole gradient, and a tie gives each side half."""
    return where_op(ties, g / 2, keep(g, wins))


maximum = Op(
    "maximum",
    np.maximum,
    lambda g, out, a, b: _share(g, a > b, a == b),
    lambda g, out, a, b: _share(g, b > a, a == b),
    numpy=np.maximum,
    selects=True,
)
minimum = Op(
    "minimum",
    np.minimum,
    lambda g, out, a, b: _share(g, a < b, a == b),
    lambda g, out, a, b: _share(g, b < a, a == b),
    numpy=np.minimum,
    selects=True,
)

# Not maximum then minimum: on a bound, x keeps the whole gradient.
clip_op = Op(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, out, x, low, high: keep(g, out == x),
    lambda g, out, x, low, high: keep(g, (out != x) & (out == low) & ((low != high) | (x < low))),
    lambda g, out, x, low, high: keep(g, (out != x) & ((x > high) | (low > high))),
    selects=True,
)


@implements(np.clip)
def clip(a: Array, a_min: Array = None, a_max: Array = None, **bounds: Array) -> Array:
    low, high = bounds.pop("min", a_min), bounds.pop("max", a_max)
    if bounds:
        raise TypeError(f"clip() got an unexpected keyword argument {next(iter(bounds))!r}")
    whole = np.dtype(getattr(a, "dtype", float)).kind in "iu"
    lowest, highest = (np.iinfo(a.dtype).min, np.iinfo(a.dtype).max) if whole else (-np.inf, np.inf)
    return clip_op(a, lowest if low is None else low, highest if high is None else high)
