"""Operations that ask something about an array and have no derivative."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..numpy_api import implements
from ..op import Array, Operand
from ..randomness import generator
from .selecting import as_mask
from .variants import Query

less = Query("less", operator.lt, numpy=np.less)
less_equal = Query("less_equal", operator.le, numpy=np.less_equal)
greater = Query("greater", operator.gt, numpy=np.greater)
greater_equal = Query("greater_equal", operator.ge, numpy=np.greater_equal)
equal = Query("equal", operator.eq, numpy=np.equal)
not_equal = Query("not_equal", operator.ne, numpy=np.not_equal)

bitwise_and = Query("bitwise_and", operator.and_, numpy=np.bitwise_and)
bitwise_or = Query("bitwise_or", operator.or_, numpy=np.bitwise_or)
bitwise_xor = Query("bitwise_xor", operator.xor, numpy=np.bitwise_xor)
invert = Query("invert", np.invert, numpy=np.invert)

sign = Query("sign", np.sign, numpy=np.sign)
argmax_op = Query("argmax", np.argmax, kind="reduction")
argmin_op = Query("argmin", np.argmin, kind="reduction")

# The data under a Value, for a quantity that a formula treats as fixed.
fixed = Query("fixed", lambda x: x)

implements(np.logical_and)(lambda a, b: as_mask(a) & as_mask(b))
implements(np.logical_or)(lambda a, b: as_mask(a) | as_mask(b))
implements(np.logical_not)(lambda x: ~as_mask(x))
implements(np.isnan)(lambda x: x != x)
implements(np.isinf)(lambda x: abs(fixed(x)) == np.inf)
implements(np.isfinite)(lambda x: abs(fixed(x)) < np.inf)

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])


@implements(np.full_like)
def full_like(a: Array, fill_value: Any, dtype: Any = None, shape: Any = None) -> Array:
    shape, dtype = a.shape if shape is None else shape, dtype or a.dtype
    if isinstance(fill_value, Operand):
        return np.broadcast_to(fill_value.astype(dtype), shape)  # type: ignore[attr-defined]
    return np.full(shape, fill_value, dtype)


implements(np.zeros_like)(lambda a, dtype=None, shape=None: full_like(a, 0, dtype, shape))
implements(np.ones_like)(lambda a, dtype=None, shape=None: full_like(a, 1, dtype, shape))

# Uniform numbers in [0, 1) in the shape of x. A compiled step draws new ones each time.
random_like = Query("random_like", lambda x: generator().random(np.shape(x)))


def normal_like(x: Array) -> Array:
    """Standard normal numbers in the shape of x, and in float32 if x is. They compile too.

    >>> normal_like(np.zeros((2, 3), np.float32)).dtype
    dtype('float32')
    """
    # Box and Muller: a uniform angle, and the radius that a pair of normal numbers has.
    radius = np.sqrt(-2 * np.log1p(-random_like(x)))
    noise = radius * np.cos(2 * np.pi * random_like(x))
    return noise.astype(np.float32) if getattr(x, "dtype", None) == np.float32 else noise


def _checked(x: Array, low: float, high: float, what: str, advice: str = "") -> Array:
    # For a few numbers, Python's min and max are quicker than calling NumPy's.
    some = x.ravel().tolist() if x.size <= 32 else [x.min(), x.max()]
    if some and (min(some) < low or max(some) > high):
        found = min(some) if min(some) < low else max(some)
        error = ValueError if x.dtype.kind == "f" else IndexError
        allowed = low if low == high else f"from {low} to {high}"
        raise error(f"{what} must be {allowed}, but one is {found}. {advice}".strip(". "))
    return x


# An `if` cannot be traced, so a range check is an operation too. Use what it returns.
checked = Query("checked", _checked, kind="effect")
