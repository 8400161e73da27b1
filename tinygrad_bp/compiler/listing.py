"""A flat program: arrays of fixed shape, each computed from earlier ones by one primitive."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array, Op, Options, Shape
from ..engine.operations.queries import checked
from .primitives import is_effect


class Kind(NamedTuple):
    """What an instruction is, apart from its operands' numbers. Most programs have few kinds."""

    shape: Shape
    dtype: np.dtype[Any]
    form: str  # the shape and the dtype as text
    text: str  # the operation, its options and the forms of its operands and its result


def kind_of(like: Array, how: str = "given") -> Kind:
    form = f"{like.dtype.str}{like.shape}"
    return Kind(like.shape, like.dtype, form, f"{form} = {how}")


class Instruction:
    """One array of a program. Without an `op` it is an input or, given a `value`, a constant."""

    __slots__ = (
        "args", "dtype", "form", "gradient_of", "kind", "name", "op", "options", "prominent",
        "shape", "value",
    )  # fmt: skip

    def __init__(
        self,
        kind: Kind,
        op: Op | None = None,
        args: Sequence[Any] = (),
        options: Options | None = None,
    ) -> None:
        self.shape, self.dtype, self.form, self.kind = kind
        self.op = op
        self.args = args  # instructions and plain numbers
        self.options = options or _NO_OPTIONS
        self.value: Array = None
        # Hints for printed source: what to call it, and whether it deserves a line of its own.
        self.name = ""
        self.gradient_of: Instruction | None = None
        self.prominent = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sources(self) -> list[Instruction]:
        return [arg for arg in self.args if type(arg) is Instruction]


_NO_OPTIONS: Options = {}


class Listing:
    """The instructions that lead to `outputs` or are among `effects`, in order."""

    def __init__(
        self,
        inputs: Sequence[Instruction],
        recorded: Sequence[Instruction],
        outputs: Sequence[Instruction],
        effects: Iterable[Instruction] = (),
        quiet: bool = False,
    ) -> None:
        self.needed: set[Any] = {*outputs, *effects}
        live = []
        for instruction in reversed(recorded):
            if instruction in self.needed:
                self.needed.update(instruction.args)
                live.append(instruction)
        live.reverse()
        self.inputs = list(inputs)
        self.constants = [instruction for instruction in live if instruction.op is None]
        self.instructions = [instruction for instruction in live if instruction.op is not None]
        self.outputs = list(outputs)
        self.quiet = quiet  # some of it ran with NumPy's warnings off, and must do so again

    def drop_checks(self, is_needless: Callable[[Options], bool]) -> None:
        """Take out some range checks whose results nothing reads."""
        read = {arg for x in self.instructions for arg in x.args}
        self.instructions = [
            x
            for x in self.instructions
            if x.op is not checked or x in read or not is_needless(x.options)
        ]

    def with_outputs(self, outputs: Sequence[Instruction]) -> Listing:
        """The part of this program that some of its instructions need, with the same inputs."""
        effects = [x for x in self.instructions if is_effect(x.op)]
        recorded = [*self.constants, *self.instructions]
        return Listing(self.inputs, recorded, outputs, effects, self.quiet)

    def lines(self) -> list[str]:
        """The program with its shapes and dtypes, and without the numbers in its constants."""
        everything = [*self.inputs, *self.constants, *self.instructions]
        number = {instruction: i for i, instruction in enumerate(everything)}
        lines = [f"{x.kind} of {[number[arg] for arg in x.sources]}" for x in everything]
        return [*lines, f"return {[number[x] for x in self.outputs]}"]
