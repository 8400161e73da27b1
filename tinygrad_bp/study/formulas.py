"""An operation and its rules as text. A rule is traced on symbols, so no table of them exists."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..compiler.expressions import ATOM, UNARY, Expression, expression, number
from ..compiler.listing import Instruction, kind_of
from ..compiler.primitives import is_elementwise
from ..compiler.tracer import Recorder
from ..engine.op import Array
from ..engine.operations.elementwise import identity
from ..engine.operations.indexing import index_op
from ..engine.operations.products import affine
from ..engine.operations.queries import fixed
from ..engine.operations.shapes import broadcast_op
from ..engine.operations.variants import VariadicOp
from ..engine.value import Value
from .labels import printable
from .record import constant_name

_LONGEST = 400  # characters; a part beyond that is left as "..."


class Rule(NamedTuple):
    """`template` has $0 for the output, and $1, $2 and so on for the inputs."""

    template: str
    is_product: bool  # whether it is upstream × local, element by element

    def text(self, name_of: Any) -> str:
        return re.sub(r"\$(\d+)", lambda found: name_of(int(found[1])), self.template)


def _written(instruction: Instruction, args: Sequence[Expression]) -> Expression:
    text, binding = expression(instruction, args)
    return (
        Expression(text.replace("np.", ""), binding) if len(text) < _LONGEST else Expression("...")
    )


def forward_formula(node: Value, names: Sequence[str]) -> str:
    """How the node was computed, as in `w * x`."""
    assert node.op is not None
    if node.op is identity:
        return names[0]
    if node.op is affine:
        return "{} @ {}.T + {}".format(*names)
    if isinstance(node.op, VariadicOp) and len(names) > 6:
        return f"{node.op.name}({', '.join(names[:3])}, ... {len(names) - 3} more)"
    args = [
        Expression(f"${i}", UNARY if name.startswith("-") else ATOM) for i, name in enumerate(names)
    ]
    template = _written(
        Instruction(kind_of(node.saved_output), node.op, (), node.options), args
    ).text
    return Rule(printable(template), False).text(dict(enumerate(names)).get)


def rule_of(node: Value, position: int, saved: Sequence[Array]) -> Rule:
    """`saved` is the node's `saved_inputs`, which for thousands of inputs are slow to ask for."""
    op = node.op
    assert op is not None
    if op.kind == "graph":
        return Rule("(a backward pass through the function, run again without jit)", False)
    recorder = Recorder(for_reading=True, whole=lambda op: op is not fixed and op is not identity)
    g, out = (
        recorder.input(np.ones_like(node.saved_output), "g"),
        recorder.input(node.saved_output, "$0"),
    )
    inputs = _Symbols(recorder, saved)
    try:
        if op is index_op:
            place = index_op(*inputs, **node.options)
            return Rule(f"g into {_inlined(recorder, place).text}, 0 elsewhere", False)
        with np.errstate(all="ignore"):
            result = op.pull_back(position, g, out, inputs, node.options)
        listing = recorder.listing([result])
    except Exception:  # it ran in the sweep, so it only uses something that cannot be traced
        return Rule(f"(the rule of {op.name} cannot be traced)", False)

    touched = {g.instruction}
    for instruction in listing.instructions:
        if touched.intersection(instruction.sources):
            touched.add(instruction)
    is_product = all(x.op in (None, broadcast_op) or is_elementwise(x.op) for x in touched)
    return Rule(_inlined(recorder, result).text, is_product and listing.outputs[0] in touched)


class _Symbols(Sequence[Array]):
    """A symbol for each saved input, made when a rule asks for it. Plain numbers stay numbers."""

    def __init__(self, recorder: Recorder, saved: Sequence[Array]) -> None:
        self.recorder, self.saved = recorder, saved

    def __len__(self) -> int:
        return len(self.saved)

    def __getitem__(self, i: Any) -> Array:
        if isinstance(i, slice):
            return [self[j] for j in range(len(self))[i]]
        data = self.saved[i]
        return data if type(data) in (int, float) else self.recorder.input(data, f"${i + 1}")


def _inlined(recorder: Recorder, result: Array) -> Expression:
    listing = recorder.listing([result])
    written = {x: Expression(x.name) for x in listing.inputs}
    written |= {x: Expression(constant_name(x.value)) for x in listing.constants}
    for x in listing.instructions:
        args = [written[a] if isinstance(a, Instruction) else plain_number(a) for a in x.args]
        written[x] = _written(x, args)
    return written[listing.outputs[0]]


def plain_number(x: Any) -> Expression:
    x = x.item() if isinstance(x, np.generic) else x
    return number(x)._replace(text=f"{x:.6g}" if isinstance(x, float) else str(x))


def local_derivative(node: Value, position: int) -> Array:
    """For a rule that is a product: what it gives for an upstream gradient of 1."""
    assert node.op is not None
    with np.errstate(all="ignore"):
        ones = np.ones_like(node.saved_output)[()]
        return node.op.pull_back(position, ones, node.saved_output, node.saved_inputs, node.options)
