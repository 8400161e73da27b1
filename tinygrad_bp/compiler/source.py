"""A listing as NumPy source, for people to read and for the NumPy backend to run."""

from __future__ import annotations

import ast
import inspect
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..engine.op import Array, Op
from ..engine.operations.indexing import add_into_zeros, scatter_op
from ..engine.randomness import generator
from .expressions import Expression, expression, helper_for, number
from .listing import Instruction, Listing, kind_of
from .naming import Namer, is_layer_output
from .primitives import (
    foreign_function,
    is_called_as_it_is,
    is_effect,
    is_elementwise,
    is_view,
    uniform,
)

_LONGEST_EXPRESSION = 56  # characters, beyond which a part is given a name
_RESERVED = (
    "np", "scipy", "rng", "program", "scatter", "checked", "keep", "sigmoid", "softplus", "mean",
    "windows", "fold", "abs", "any", "int", "isinstance", "len", "list", "min", "max", "slice",
    "tuple", "type", "zip", "ValueError", "IndexError",
)  # fmt: skip


class Source:
    """The function `program(*parameters)`. The listing's other inputs are global variables.

    `arrange` builds what is returned from the outputs, and `updates` says which output is the next
    value of which global.
    """

    def __init__(
        self,
        listing: Listing,
        parameters: int,
        arrange: Callable[[Sequence[str]], str],
        updates: Mapping[Instruction, Instruction],
    ) -> None:
        self.listing = listing
        self._uses = Counter(arg for x in listing.instructions for arg in x.sources)
        self._uses.update(listing.outputs)
        self._results = set(listing.outputs)
        named = [x for x in listing.instructions if self._deserves_name(x)]
        self._name = Namer(named, _RESERVED)
        given = [*listing.inputs, *[x for x in listing.constants if x.shape]]
        self._written = {x: Expression(self._name(x)) for x in given}
        self._written |= {x: number(x.value) for x in listing.outputs if _is_number(x)}
        self.globals = {
            x: self._name(x) for x in given[parameters:] if self._uses[x] or x in updates
        }

        names = [self._name(x) for x in listing.inputs[:parameters]]
        self._callees: dict[str, Callable[..., Array]] = {}  # forwards that are called as they are
        body = [f"global {', '.join(map(self._name, updates))}"] if updates else []
        for x, name in zip(listing.inputs, names, strict=False):
            if not x.shape and self._uses[x]:  # a Python number would raise at 1 / 0
                body.append(f"{name} = np.{x.dtype.name}({name})")
        for instruction in listing.instructions:
            body += self._lines(instruction)
        results = listing.outputs[: len(listing.outputs) - len(updates)]
        body += self._ending(results, arrange, updates)
        header = ['@np.errstate(all="ignore")'] if listing.quiet else []
        header.append(f"def program({', '.join(names)}):")
        self.function = "\n".join(header + [f"    {line}" for line in body])

    def _deserves_name(self, x: Instruction) -> bool:
        shared = self._uses[x] > 1 and not (is_view(x.op) and x.sources[:1] and not x.sources[0].op)
        return shared or x.prominent or is_effect(x.op) or is_layer_output(x)

    def _lines(self, instruction: Instruction) -> list[str]:
        """Write the instruction into the expressions that use it, or else on a line of its own."""
        operands = [arg.value if _is_number(arg) else arg for arg in instruction.args]
        arrays = [arg for arg in operands if isinstance(arg, Instruction)]
        beside = arrays if is_elementwise(instruction.op) else []
        args = [
            self._written[arg] if isinstance(arg, Instruction) else number(arg, beside)
            for arg in operands
        ]
        op = instruction.op
        if op is not None and is_called_as_it_is(op) and not foreign_function(op):
            written = Expression(f"{self._callee(instruction)}({', '.join(x.text for x in args)})")
        else:
            written = expression(instruction, args)
        self._written[instruction] = written
        if not self._uses[instruction]:
            return [written.text]
        too_long = len(written.text) > _LONGEST_EXPRESSION and instruction not in self._results
        return self._set_aside(instruction) if too_long or self._deserves_name(instruction) else []

    def _callee(self, instruction: Instruction) -> str:
        """The name of a global that holds the operation's forward, with its options."""
        op, function = instruction.op, Instruction(kind_of(instruction))
        assert op is not None
        function.name = f"{op.name}_forward"

        def call(*inputs: Array) -> Array:
            result = np.array(op.forward(*inputs, **instruction.options), instruction.dtype)
            if result.shape != instruction.shape:
                raise ValueError(
                    f"{op.name} gave shape {result.shape}, but {instruction.shape} when traced. "
                    "In a program, a shape cannot depend on the data"
                )
            return result[()]

        self._callees[self._name(function)] = call
        return self._name(function)

    def _set_aside(self, instruction: Instruction) -> list[str]:
        line = f"{self._name(instruction)} = {self._written[instruction].text}"
        self._written[instruction] = Expression(self._name(instruction))
        return [line]

    def _ending(
        self,
        results: Sequence[Instruction],
        arrange: Callable[[Sequence[str]], str],
        updates: Mapping[Instruction, Instruction],
    ) -> list[str]:
        """Assign the globals and return, first saving whatever reads an overwritten one."""
        before, assignments = [], []
        overwritten: set[str] = set()
        for target, output in [*updates.items(), *[(None, result) for result in results]]:
            text = self._written[output].text
            if overwritten.intersection(re.findall(r"\w+", text)):
                saved = Instruction(kind_of(output))
                saved.name = "result" if target is None else f"new_{self._name(target)}"
                before.append(f"{self._name(saved)} = {text}")
                self._written[output] = Expression(self._name(saved))
            if target is not None:
                assignments.append(f"{self._name(target)} = {self._written[output].text}")
                overwritten.add(self._name(target))
        returned = arrange([self._written[x].text for x in results])
        if returned == "None" and assignments:
            return before + assignments
        return [*before, *assignments, f"return {returned}"]

    def code(self) -> str:
        helpers = dict.fromkeys(filter(None, map(helper_for, self.listing.instructions)))
        calls = [foreign_function(x.op) for x in self.listing.instructions if x.op is not None]
        others = sorted(
            {f"\nimport {x.module}" for x in calls if x and x.module.startswith("scipy")}
        )
        return "\n\n\n".join(
            ["import numpy as np" + "".join(others), *map(_definition, helpers), self.function]
        )

    def standalone(self, values: Mapping[Instruction, Array]) -> str:
        """The code with the values of its globals, so that it runs with NumPy alone."""
        lines = [f"{name} = {_literal(values[x])}" for x, name in self.globals.items()]
        if any(instruction.op is uniform for instruction in self.listing.instructions):
            lines.append("rng = np.random.default_rng()")
        if self._callees:
            lines.append(f"# Not NumPy, so to be defined by you: {', '.join(self._callees)}")
        return "\n\n\n".join([self.code(), "\n".join(lines)] if lines else [self.code()]) + "\n"

    def load(self, values: Mapping[Instruction, Array]) -> Callable[..., Any]:
        """The function, drawing any random numbers from the library's generator."""
        namespace = {name: values[x] for x, name in self.globals.items()}
        namespace |= {"rng": _LibraryGenerator(), **self._callees}
        exec(compile(self.code(), "<traced program>", "exec"), namespace)
        return namespace["program"]  # type: ignore[no-any-return]


def _is_number(x: Any) -> bool:
    return isinstance(x, Instruction) and x.value is not None and not x.shape


class _LibraryGenerator:
    def random(self, shape: Any) -> Array:
        return generator().random(shape)


@cache
def _definition(op: Op) -> str:
    """The source of the function that the operation runs eagerly, without its annotations."""
    function = add_into_zeros if op is scatter_op else op.forward
    definition: Any = ast.parse(inspect.getsource(function)).body[0]
    definition.name, definition.returns = op.name, None
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(definition)


def _literal(array: Array) -> str:
    array = np.asarray(array)
    if not array.shape:
        return number(array[()]).text
    dtype = "" if array.dtype == np.float64 else f", np.{array.dtype.name}"
    if not array.any():
        return f"np.zeros({array.shape}{dtype})"
    entries = repr(array.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")
    return f"np.array({entries}{dtype})"
