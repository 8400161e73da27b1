"""exp, log and their relatives as plain arithmetic, which works on a whole vector at once.

The C library's versions take one number at a time. These shrink the argument by a power of two and
sum a Taylor series. They are right at overflow, underflow and NaN, and exp is within 2 ulp.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .ir import Code, Register

# ln 2 in two parts. The first has so few bits that a whole multiple of it is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469057e-4


def _polynomial(code: Code, x: Register, coefficients: Sequence[Any]) -> Register:
    """Estrin's scheme: pair up terms, so that the products do not have to wait for each other."""
    terms = list(coefficients)
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [_fma(code, high, x, low) for low, high in pairs] + terms[len(terms) // 2 * 2 :]
        x = code.op("fmul", x, x) if len(terms) > 1 else x
    return terms[0]  # type: ignore[no-any-return]


def _fma(code: Code, a: Any, b: Any, c: Any) -> Register:
    return code.intrinsic("fmuladd", a, b, c)


def _clamp(code: Code, x: Register, low: float, high: float) -> Register:
    """A NaN fails both comparisons, and so passes through."""
    x = code.select(code.compare("ogt", low, x), low, x)
    return code.select(code.compare("olt", high, x), high, x)


def _bits(x: Register) -> np.dtype[Any]:
    return np.dtype(f"i{x.dtype.itemsize}")


def _power_of_two(code: Code, n: Register, dtype: np.dtype[Any]) -> Register:
    """2^n, by writing n into the exponent of a float."""
    info = np.finfo(dtype)
    return code.convert(
        "bitcast", code.op("shl", code.op("add", n, info.maxexp - 1), info.nmant), dtype
    )


def _split(code: Code, x: Register) -> tuple[Register, Register]:
    """(n, q) such that exp(x) = 2^n · (1 + q)."""
    # Adding this number pushes the fraction out of a float, which leaves n in its lowest bits.
    rounder = x.dtype.type(1.5 * 2.0 ** np.finfo(x.dtype).nmant)
    rounded = _fma(code, x, 1 / math.log(2), rounder)
    whole = code.op("fsub", rounded, rounder)
    n = code.op("sub", code.convert("bitcast", rounded, _bits(x)), rounder.view(_bits(x)))
    r = _fma(code, whole, -_LN2_LOW, _fma(code, whole, -_LN2_HIGH, x))  # at most ln 2 / 2
    degree = 13 if x.dtype.itemsize == 8 else 7
    tail = _polynomial(code, r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return n, _fma(code, code.op("fmul", r, r), tail, r)


def exp(code: Code, x: Register) -> Register:
    limit = (np.finfo(x.dtype).maxexp + 64) * math.log(2)  # past both overflow and underflow
    n, q = _split(code, _clamp(code, x, -limit, limit))
    # 2^n in two halves, since it may be out of range when the result is not.
    half = code.op("ashr", n, 1)
    first, second = (_power_of_two(code, k, x.dtype) for k in (half, code.op("sub", n, half)))
    return code.op("fmul", _fma(code, q, first, first), second)


def expm1(code: Code, x: Register) -> Register:
    n, q = _split(code, _clamp(code, x, -40, (np.finfo(x.dtype).maxexp + 0.25) * math.log(2)))
    half = _power_of_two(code, code.op("sub", n, 1), x.dtype)
    result = code.op("fmul", _fma(code, half, q, code.op("fsub", half, 0.5)), 2)
    return code.select(code.compare("eq", n, 0), q, result)


def tanh(code: Code, x: Register) -> Register:
    e = expm1(code, code.op("fmul", _clamp(code, code.intrinsic("fabs", x), 0, 20), 2))
    return code.intrinsic("copysign", code.op("fdiv", e, code.op("fadd", e, 2), cost=5), x)


def log(code: Code, x: Register) -> Register:
    info = np.finfo(x.dtype)
    subnormal = code.compare("olt", x, info.tiny)
    normal = code.select(subnormal, code.op("fmul", x, 2.0**info.nmant), x)
    # normal = 2^k · m, with m between √½ and √2.
    bits = code.convert("bitcast", normal, _bits(x))
    k = code.op("ashr", code.op("sub", bits, x.dtype.type(0.5**0.5).view(_bits(x))), info.nmant)
    m = code.convert("bitcast", code.op("sub", bits, code.op("shl", k, info.nmant)), x.dtype)
    k = code.convert("sitofp", code.select(subnormal, code.op("sub", k, info.nmant), k), x.dtype)
    # log m = 2 artanh s = 2s + 2s³/3 + 2s⁵/5 + ..., for s = f / (2 + f); and 2s = f - s·f.
    f = code.op("fsub", m, 1)
    s = code.op("fdiv", f, code.op("fadd", f, 2), cost=5)
    square = code.op("fmul", s, s)
    terms = [2 / (2 * i + 3) for i in range(10 if x.dtype.itemsize == 8 else 4)]
    log_m = _fma(
        code, s, code.op("fsub", code.op("fmul", square, _polynomial(code, square, terms)), f), f
    )
    result = _fma(code, k, _LN2_HIGH, _fma(code, k, _LN2_LOW, log_m))
    result = code.select(code.compare("ult", x, 0), math.nan, result)
    result = code.select(code.compare("oeq", x, 0), -math.inf, result)
    return code.select(code.compare("oeq", x, math.inf), x, result)


def log1p(code: Code, x: Register) -> Register:
    u = code.op("fadd", x, 1)
    lost = code.op(
        "fdiv", code.op("fsub", x, code.op("fsub", u, 1)), u, cost=5
    )  # in rounding 1 + x
    return code.op("fadd", log(code, u), code.select(code.compare("ord", lost, 0), lost, 0))
