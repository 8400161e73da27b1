"""One instruction as a NumPy expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Op
from ..engine.operations import (
    elementary,
    elementwise,
    indexing,
    products,
    queries,
    reductions,
    selecting,
    shapes,
    windows,
)
from .listing import Instruction
from .primitives import foreign_function, ufunc_name, uniform

# How tightly each of Python's operators binds.
COMPARE, OR, XOR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(9)


class Expression(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        """The text, in brackets if it binds less tightly than its surroundings need."""
        return self.text if self.binding >= binding else f"({self.text})"


_INFIX: dict[Op | None, tuple[str, int]] = {
    elementwise.add: ("+", SUM),
    elementwise.subtract: ("-", SUM),
    elementwise.multiply: ("*", PRODUCT),
    elementwise.divide: ("/", PRODUCT),
    elementary.remainder: ("%", PRODUCT),
    elementary.floor_divide: ("//", PRODUCT),
    products.matmul: ("@", PRODUCT),
    elementwise.power: ("**", POWER),
    queries.less: ("<", COMPARE),
    queries.less_equal: ("<=", COMPARE),
    queries.greater: (">", COMPARE),
    queries.greater_equal: (">=", COMPARE),
    queries.equal: ("==", COMPARE),
    queries.not_equal: ("!=", COMPARE),
    queries.bitwise_and: ("&", AND),
    queries.bitwise_or: ("|", OR),
    queries.bitwise_xor: ("^", XOR),
}
_PREFIX: dict[Op | None, str] = {elementwise.negative: "-", queries.invert: "~"}


def number(x: Any, beside: Sequence[Instruction] = ()) -> Expression:
    """A literal. A NumPy scalar keeps its type only where a plain number would change a dtype."""
    plain = x.item() if isinstance(x, np.generic) else x
    text = repr(plain) if math.isfinite(plain) else repr(plain).replace("inf", "np.inf")
    text = text.replace("nan", "np.nan")
    if isinstance(x, np.generic):
        dtypes = [other.dtype for other in beside]
        if not dtypes or np.result_type(x, *dtypes) != np.result_type(plain, *dtypes):
            return Expression(f"np.{x.dtype.name}({text})")
    return Expression(text, UNARY if text.startswith("-") else ATOM)


def _subscript(pattern: indexing.Pattern, arrays: Sequence[Expression]) -> str:
    def entry_text(entry: Any) -> str:
        if isinstance(entry, Expression):
            return entry.text
        if isinstance(entry, slice):
            bounds = (entry.start, entry.stop, entry.step)
            text = ":".join("" if bound is None else str(bound) for bound in bounds)
            return text.removesuffix(":")
        return "..." if entry is ... else repr(entry)

    return ", ".join(map(entry_text, indexing.fill_in(pattern, arrays))) or "()"


def _option(option: Any) -> str:
    return number(option).text if isinstance(option, float) else repr(option)


def helper_for(instruction: Instruction) -> Op | None:
    """The operation, if the expression calls it by name and so needs a definition beside it."""
    op = instruction.op
    if op is selecting.keep:
        return op if instruction.size > 256 else None  # np.where reads better, but is slow
    named = (indexing.scatter_op, queries.checked, elementwise.sigmoid, elementwise.softplus)
    return op if op in (*named, reductions.mean_op, windows.windows, windows.fold) else None


def expression(instruction: Instruction, args: Sequence[Expression]) -> Expression:
    op, options = instruction.op, instruction.options
    assert op is not None
    if op in _INFIX:
        symbol, binding = _INFIX[op]
        left = args[0].within(binding + (binding in (POWER, COMPARE)))
        return Expression(f"{left} {symbol} {args[1].within(binding + 1)}", binding)
    if op in _PREFIX:
        return Expression(_PREFIX[op] + args[0].within(UNARY), UNARY)

    texts = [arg.text for arg in args]
    x = args[0].within(ATOM) if args else ""
    if name := ufunc_name(op):
        text = f"np.{name.replace('absolute', 'abs')}({', '.join(texts)})"
    elif function := foreign_function(op):
        keywords = [
            f"{key}={option!r}" for key, option in options.items() if key != "output_shapes"
        ]
        text = f"{function.path.replace('numpy', 'np')}({', '.join(texts + keywords)})"
        if "output_shapes" in options:  # the outputs of a TupleOp lie end to end
            text = f"np.concatenate({text}, axis=None)"
    elif op is selecting.where_op:
        text = f"np.where({', '.join(texts)})"
    elif op is selecting.keep and not helper_for(instruction):
        text = f"np.where({texts[1]}, {texts[0]}, 0)"
    elif op is elementwise.astype_op:
        text = f"{x}.astype(np.{instruction.dtype.name})"
    elif op is shapes.reshape_op:
        text = f"{x}.reshape({', '.join(map(str, instruction.shape)) or '()'})"
    elif op is shapes.transpose_op:
        text = f"{x}.T" if options["axes"] == (1, 0) else f"{x}.transpose{options['axes']}"
    elif op is shapes.broadcast_op:
        text = f"np.broadcast_to({texts[0]}, {instruction.shape})" if instruction.shape else x
    elif op is shapes.concatenate_op:
        text = f"np.concatenate([{', '.join(texts)}], axis={options['axis']})"
    elif op is indexing.index_op:
        text = f"{x}[{_subscript(options['pattern'], args[1:])}]"
    elif op is indexing.scatter_op:
        pieces = [
            f"(np.index_exp[{_subscript(piece.pattern, piece.arrays)}], {piece.values.text})"
            for piece in indexing.unpack(args, options["patterns"])
        ]
        text = f"scatter({instruction.shape}, {', '.join(pieces)})"
    elif op.kind == "reduction" or op is reductions.cumsum_op:
        axis, keepdims = options["axis"], options.get("keepdims")
        axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
        written = [f"axis={axis}"] if instruction.shape else []
        if keepdims:
            written.append("keepdims=True")
        text = f"{x}.{op.name}({', '.join(written)})"
    elif op is uniform:
        text = f"rng.random({instruction.shape})"
    else:
        keywords = [f"{name}={_option(option)}" for name, option in options.items()]
        text = f"{op.name}({', '.join(texts + keywords)})"
    return Expression(text)
