"""Each elementwise primitive on registers, with NumPy's rules for types and for NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..listing import Instruction
from ..primitives import ufunc_name
from . import elementary
from .ir import BOOL, Code, Register, Unsupported, literal, suffix, type_of

# LLVM's name of the operation for floats, for integers and for booleans.
_ARITHMETIC = {
    "add": ("fadd", "add", "or"),
    "subtract": ("fsub", "sub", None),
    "multiply": ("fmul", "mul", "and"),
    "divide": ("fdiv", None, None),
    "bitwise_and": (None, "and", "and"),
    "bitwise_or": (None, "or", "or"),
    "bitwise_xor": (None, "xor", "xor"),
}
_COMPARISONS = {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
_COMPARISONS |= {"equal": "eq", "not_equal": "ne"}
_INTRINSICS = {"absolute": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint"}
_INTRINSICS |= {"trunc": "trunc"}
_VECTORISED = ("exp", "expm1", "log", "log1p", "tanh")
# The ufuncs that mean the same as a function of the C library, and its name there.
_C_LIBRARY = {
    "sin": "sin", "cos": "cos", "tan": "tan", "sinh": "sinh", "cosh": "cosh",
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "log2": "log2", "log10": "log10", "hypot": "hypot", "power": "pow",
    "arcsinh": "asinh", "arccosh": "acosh", "arctanh": "atanh", "exp2": "exp2", "cbrt": "cbrt",
    "fmod": "fmod", "erf": "erf", "erfc": "erfc", "gammaln": "lgamma",
}  # fmt: skip


def cast(code: Code, x: Any, dtype: np.dtype[Any]) -> Register:
    if not isinstance(x, Register):
        return literal(x, dtype)
    source = x.dtype
    if type_of(source) == type_of(dtype):
        return x._replace(dtype=dtype)
    if dtype == BOOL:
        return compare(code, "not_equal", x, literal(0, source))
    if source.kind == "f" and dtype.kind != "f":  # saturating, since otherwise NaN is undefined
        name = "fptosi" if dtype.kind == "i" else "fptoui"
        return code.call(f"llvm.{name}.sat.{suffix(x._replace(dtype=dtype))}.{suffix(x)}", dtype, x)
    narrower = dtype.itemsize < source.itemsize
    if source.kind == "f":
        return code.convert("fptrunc" if narrower else "fpext", x, dtype)
    if dtype.kind == "f":
        return code.convert("sitofp" if source.kind == "i" else "uitofp", x, dtype)
    return code.convert("trunc" if narrower else "sext" if source.kind == "i" else "zext", x, dtype)


def compare(code: Code, name: str, a: Register, b: Register) -> Register:
    predicate = _COMPARISONS[name]
    if a.dtype.kind == "f":
        return code.compare(("u" if predicate == "ne" else "o") + predicate, a, b)
    signedness = "" if predicate in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
    return code.compare(signedness + predicate, a, b)


def binary(code: Code, name: str, a: Register, b: Register, fused: bool = False) -> Register:
    """Arithmetic, maximum or minimum. `fused` lets a product and a sum share one rounding."""
    if name in ("maximum", "minimum"):
        a, b = (b, a) if a.is_literal else (a, b)
        wins = compare(code, "greater" if name == "maximum" else "less", b, a)
        if a.dtype.kind == "f" and (
            not b.is_literal or b.name.lower().startswith(("0x7ff8", "0xfff8"))
        ):
            wins = code.op("or", wins, code.compare("uno", b, b))  # a NaN on either side wins
        return code.select(wins, b, a)
    instruction = _ARITHMETIC[name][{"f": 0, "b": 2}.get(a.dtype.kind, 1)]
    if instruction is None:
        raise Unsupported(f"{name} of {a.dtype}")
    flags = " contract" if fused and a.dtype.kind == "f" else ""
    return code.op(instruction + flags, a, b, cost=5 if name == "divide" else 0.5 if flags else 1)


def apply(code: Code, instruction: Instruction, operands: Sequence[Any]) -> Register:
    """The instruction on its operands, which are registers and plain numbers."""
    assert instruction.op is not None
    name, dtype = ufunc_name(instruction.op) or instruction.op.name, instruction.dtype
    if name in _COMPARISONS:
        common = np.result_type(*[x.dtype if isinstance(x, Register) else x for x in operands])
        if common.kind in "iu" and any(isinstance(x, int) for x in operands):
            common = np.result_type(common, np.int64)  # the number may not fit a narrow integer
        return compare(code, name, *[cast(code, x, common) for x in operands])
    if name == "where":
        chosen = [cast(code, x, dtype) for x in operands[1:]]
        return code.select(cast(code, operands[0], BOOL), *chosen)
    if name == "keep":
        return code.select(cast(code, operands[1], BOOL), cast(code, operands[0], dtype), 0)

    args = [cast(code, x, dtype) for x in operands]
    x, zero = args[0], literal(0, dtype)
    if name == "astype":
        return x
    if name in _ARITHMETIC or name in ("maximum", "minimum"):
        return binary(code, name, x, args[1])
    if name == "square":
        return binary(code, "multiply", x, x)
    if name == "invert":
        return code.op("xor", x, -1)
    if name == "sign":
        positive = code.select(compare(code, "greater", x, zero), 1, x)
        return code.select(compare(code, "less", x, zero), -1, positive)
    if name == "power" and not isinstance(operands[1], Register) and operands[1] in (1, 2, 3, 4):
        result = x
        for _ in range(int(operands[1]) - 1):
            result = binary(code, "multiply", result, x)
        return result
    if name in ("remainder", "floor_divide") and dtype.kind in "fi":
        return _divmod(code, x, args[1])[name == "remainder"]
    if dtype.kind == "f":
        return _of_floats(code, name, args, operands)
    if name == "negative":
        return code.op("sub", zero, x)
    if name == "absolute":
        return code.select(compare(code, "less", x, zero), code.op("sub", zero, x), x)
    raise Unsupported(f"{name} of {dtype}")


def _divmod(code: Code, a: Register, b: Register) -> tuple[Register, Register]:
    """As in NumPy, the quotient is rounded down, and so the remainder has the sign of b."""
    zero, one = literal(0, a.dtype), literal(1, a.dtype)
    by_zero = compare(code, "equal", b, zero)
    if a.dtype.kind == "f":
        rest = _of_floats(code, "fmod", code.alike(a, b), ())
        exact = code.intrinsic("rint", binary(code, "divide", binary(code, "subtract", a, rest), b))
        quotient = code.select(by_zero, binary(code, "divide", a, b), exact)
    else:  # the processor would trap on a division by 0, and on one by -1 that overflows
        by_minus_one = code.compare("eq", b, -1)
        safe = code.select(code.op("or", by_zero, by_minus_one), one, b)
        rest, quotient = code.op("srem", a, safe, cost=20), code.op("sdiv", a, safe, cost=20)
        quotient = code.select(by_minus_one, code.op("sub", zero, a), quotient)
        quotient = code.select(by_zero, zero, quotient)
    signs_differ = code.op("xor", compare(code, "less", rest, zero), compare(code, "less", b, zero))
    is_high = code.op("and", signs_differ, compare(code, "not_equal", rest, zero))
    return (
        code.select(is_high, binary(code, "subtract", quotient, one), quotient),
        code.select(is_high, binary(code, "add", rest, b), rest),
    )


def _of_floats(code: Code, name: str, args: list[Register], operands: Sequence[Any]) -> Register:
    x = args[0]
    if name == "power" and not isinstance(operands[1], Register) and operands[1] == 0.5:
        name, args = "sqrt", [x]
    if name == "negative":
        return code.let(f"fneg {x}", x.dtype, x.width)
    if name in _INTRINSICS:
        return code.intrinsic(_INTRINSICS[name], x, cost=8 if name == "sqrt" else 1)
    if name in _VECTORISED:
        return getattr(elementary, name)(code, x)  # type: ignore[no-any-return]
    if name not in _C_LIBRARY:
        raise Unsupported(name)
    function = _C_LIBRARY[name] + ("f" if x.dtype == np.float32 else "")
    return code.vector([
        code.call(function, x.dtype, *[code.lanes(arg, lane) for arg in args], cost=80)
        for lane in range(max(arg.width for arg in args))
    ])  # fmt: skip
