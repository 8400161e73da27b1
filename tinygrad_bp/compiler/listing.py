"""A flat program: arrays of fixed shape, each computed from earlier ones by one primitive."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..engine.op import Array, Op, Options, Shape
from .primitives import ufunc_name


class Instruction:
    """One array of a program. Without an `op` it is an input or, given a `value`, a constant."""

    def __init__(
        self,
        like: Array,
        op: Op | None = None,
        args: Sequence[Any] = (),
        options: Options | None = None,
    ) -> None:
        self.shape: Shape = like.shape
        self.dtype: np.dtype[Any] = like.dtype
        self.op = op
        self.args = tuple(args)  # instructions and plain numbers
        self.options = options or {}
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
        return [arg for arg in self.args if isinstance(arg, Instruction)]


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
        needed = {*outputs, *effects}
        for instruction in reversed(recorded):
            if instruction in needed:
                needed.update(instruction.sources)
        live = [instruction for instruction in recorded if instruction in needed]
        self.inputs = list(inputs)
        self.constants = [instruction for instruction in live if instruction.op is None]
        self.instructions = [instruction for instruction in live if instruction.op is not None]
        self.outputs = list(outputs)
        self.quiet = quiet  # some of it ran with NumPy's warnings off, and must do so again

    def text(self) -> str:
        """The program with its shapes and dtypes, and without the numbers in its constants."""
        everything = [*self.inputs, *self.constants, *self.instructions]
        number = {instruction: i for i, instruction in enumerate(everything)}

        def refer(arg: Any) -> str:
            return f"%{number[arg]}" if isinstance(arg, Instruction) else repr(arg)

        lines = [
            f"{refer(x)} {x.dtype.char}{x.shape} = "
            + (
                f"{ufunc_name(x.op) or x.op.name}({', '.join(map(refer, x.args))}) {x.options}"
                if x.op
                else "given"
            )
            for x in everything
        ]
        return "\n".join([*lines, f"return {', '.join(map(refer, self.outputs))}"])
