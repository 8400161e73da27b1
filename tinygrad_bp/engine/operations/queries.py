"""Operations that ask something about an array and have no derivative."""

from __future__ import annotations

import operator

import numpy as np

from ..op import Array, Query
from ..randomness import generator

less = Query("less", operator.lt)
less_equal = Query("less_equal", operator.le)
greater = Query("greater", operator.gt)
greater_equal = Query("greater_equal", operator.ge)
equal = Query("equal", operator.eq)
not_equal = Query("not_equal", operator.ne)

bitwise_and = Query("bitwise_and", operator.and_)
bitwise_or = Query("bitwise_or", operator.or_)
bitwise_xor = Query("bitwise_xor", operator.xor)
invert = Query("invert", np.invert)

sign = Query("sign", np.sign)
argmax_op = Query("argmax", np.argmax)
argmin_op = Query("argmin", np.argmin)

# The data under a Value, for a quantity that a formula treats as fixed.
fixed = Query("fixed", lambda x: x)

# Uniform numbers in [0, 1) in the shape of x. A compiled step draws new ones each time.
random_like = Query("random_like", lambda x: generator().random(np.shape(x)))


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
checked = Query("checked", _checked)
