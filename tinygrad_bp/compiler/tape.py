"""The tape: where a trace writes down its primitives, each only once.

It computes no numbers. To learn the shape and the dtype of a result, and to find mistakes, it tries
the primitive in NumPy on zeros, the first time that it meets those shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..engine.op import Array, Op, Options
from ..engine.operations.elementwise import power
from ..engine.operations.shapes import broadcast_op
from ..engine.operations.variants import TupleOp
from ..engine.storage import as_numbers
from .listing import Instruction, Kind, Listing, kind_of
from .primitives import is_called_as_it_is, is_elementwise, is_primitive, ufunc_name, uniform
from .simplify import is_uniform, simplified

_QUICK_EXPONENTS = (0.5, 1, 2, 3, 4)  # machine code has a shorter way for each

# What NumPy has said so far, for tapes that are for reading and for the others.
_kinds: dict[bool, dict[Any, tuple[Kind, Any]]] = {True: {}, False: {}}
_MOST_KINDS = 10_000


def _can_be_remembered(op: Op) -> bool:
    """A user's options may differ where their text does not, and a TupleOp fills in its own."""
    return op.is_built_in and not isinstance(op, TupleOp)


class Tape:
    """A program as it is recorded. If it is `for_reading`, numbers stay in it as literals.

    Otherwise each is a constant of its own, so that other numbers give the same machine code, and
    random numbers are inputs.
    """

    def __init__(self, for_reading: bool) -> None:
        self.for_reading = for_reading
        self.inputs: list[Instruction] = []
        self.draws: list[Instruction] = []
        self.recorded: list[Instruction] = []
        self.effects: list[Instruction] = []
        self.quiet = False
        self.failed_on_data: str | None = None  # an operation that raised on this call's numbers
        self.numbers_vary = True  # not while they come from the library's own formulas
        # Whether an array may be a setting, which holds one number throughout only for now.
        self.is_captured: Callable[[Array], bool] = lambda array: False
        self._known: dict[Any, Any] = {}  # so that nothing is computed twice
        self._kinds = _kinds[for_reading]
        if len(self._kinds) > _MOST_KINDS:
            self._kinds.clear()
        self._given: dict[Any, Kind] = {}
        self._examples: dict[Instruction, Array] = {}

    def _given_like(self, array: Array) -> Instruction:
        form = array.shape, array.dtype
        if form not in self._given:
            self._given[form] = kind_of(array)
        return Instruction(self._given[form])

    def input(self, example: Array, name: str) -> Instruction:
        instruction = self._given_like(example)
        instruction.name, self._examples[instruction] = name, example
        self.inputs.append(instruction)
        return instruction

    def draw(self, shape: Any) -> Instruction:
        example = np.broadcast_to(0.5, shape)
        if self.for_reading:
            instruction = Instruction(kind_of(example, "uniform"), uniform, (), {"shape": shape})
            self.recorded.append(instruction)
            self.effects.append(instruction)
        else:
            instruction = self._given_like(example)
            self.draws.append(instruction)
        instruction.name, self._examples[instruction] = "uniform", example
        return instruction

    def constant(self, x: Array) -> Instruction:
        """An instruction for a number, or for a plain array that the traced code got hold of."""
        if type(x) is Instruction:
            return x
        x = as_numbers(x)
        if not x.shape:
            return self._number(x[()])
        if is_uniform(x) and not self.is_captured(x):
            return self._append(broadcast_op, [x.flat[0]], {"shape": x.shape})
        key = (x.shape, x.dtype, x.tobytes())
        if key not in self._known:
            instruction = self._known[key] = self._given_like(x)
            instruction.name = "constant"
            instruction.value = np.frombuffer(key[2], x.dtype).reshape(x.shape)
            self.recorded.append(instruction)
        return self._known[key]  # type: ignore[no-any-return]

    def _number(self, number: np.generic) -> Instruction:
        instruction = self._given_like(number)
        instruction.value = number
        self.recorded.append(instruction)
        return instruction

    def emit(self, op: Op, args: Sequence[Any], options: Options) -> Any:
        """Record an operation on instructions, numbers and plain arrays, if need be."""
        if len(args) == 2 and not options and type(args[0]) is type(args[1]) is Instruction:
            # Most of a long program comes this way, which is the one below with less to decide.
            a, b = args
            known = self._known.get((op, None, a, b))
            found = self._kinds.get((op, None, a.form, b.form))
            if (
                known is None
                and found
                and broadcast_op not in (a.op, b.op)
                and not self.for_reading
            ):
                known = self._known[op, None, a, b] = Instruction(found[0], op, args)
                self.recorded.append(known)
            if known is not None:
                return known

        key: list[Any] = [op, repr(options) if options else None]
        has_instructions = False
        for x in args:
            if type(x) is Instruction:
                key.append(x)
                has_instructions = True
            elif type(x) is np.ndarray:
                return self._emit_with_arrays(op, args, options)
            else:
                key.append((type(x), x or repr(x)))  # 0.0 and -0.0 are equal, but not the same
        if not has_instructions:
            return op.forward(*args, **options)
        known = self._known.get(whole_key := tuple(key))
        if known is None:
            known = self._simplest(op, args, options)
            if _can_be_remembered(op):
                self._known[whole_key] = known
        return known

    def _emit_with_arrays(self, op: Op, args: Sequence[Any], options: Options) -> Any:
        if not any(type(x) is Instruction for x in args):
            return op.forward(*args, **options)
        args = [self.constant(x) if type(x) is np.ndarray else x for x in args]
        return self.emit(op, args, options)

    def _simplest(self, op: Op, args: Sequence[Any], options: Options) -> Any:
        if self.for_reading:
            self.quiet = self.quiet or np.geterr()["over"] == "ignore"
        found = self._kind(op, args, options)
        simpler = simplified(self.emit, op, args, options, found[0], not self.for_reading)
        return self._append(op, args, options, found) if simpler is None else simpler

    def _append(
        self, op: Op, args: Sequence[Any], options: Options, found: tuple[Kind, Any] | None = None
    ) -> Instruction:
        kind, number_types = found or self._kind(op, args, options)
        if number_types:
            args = [
                x if number_type is None else self._number(number_type(x))
                for x, number_type in zip(args, number_types, strict=True)
            ]
        instruction = Instruction(kind, op, args, options)
        self.recorded.append(instruction)
        if op.kind == "effect":
            self.effects.append(instruction)
        return instruction

    def _kind(self, op: Op, args: Sequence[Any], options: Options) -> tuple[Kind, Any]:
        """The kind of the result and, if any number is to be a constant, the type of each."""
        key: list[Any] = [op, repr(options) if options else None]
        for x in args:
            if type(x) is Instruction:
                key.append(x.form)
            elif (
                isinstance(x, float)
                and op is not power
                and self.numbers_vary
                and not self.for_reading
            ):
                key.append(type(x))  # it will be a constant, so which number it is does not matter
            else:
                key.append((type(x), repr(x), self.numbers_vary))
        found = self._kinds.get(whole_key := tuple(key))
        if found is None:
            found = self._find_kind(op, args, options)
            if _can_be_remembered(op):
                self._kinds[whole_key] = found
        return found

    def _find_kind(self, op: Op, args: Sequence[Any], options: Options) -> tuple[Kind, Any]:
        needs_numbers = is_called_as_it_is(op) or not is_primitive(op)  # LAPACK may refuse zeros
        examples = [
            x if type(x) is not Instruction
            else self._example(x) if needs_numbers
            else np.zeros(x.shape, x.dtype)[()]
            for x in args
        ]  # fmt: skip
        try:
            with np.errstate(all="ignore"):
                result = examples[0] if op.kind == "effect" else op.forward(*examples, **options)
        except Exception:
            self.failed_on_data = op.name if needs_numbers else self.failed_on_data
            raise
        types = [self._type_as_constant(op, i, args, examples) for i in range(len(args))]
        forms = [
            x.form if type(x) is Instruction else kind_of(own(0)).form if own else repr(x)
            for x, own in zip(args, types, strict=True)
        ]
        name = ufunc_name(op) or (op.name if op.is_built_in else f"{op.name} at {id(op)}")
        how = f"{name}({', '.join(forms)}) {dict(options)}"
        return kind_of(np.asarray(result), how), types if any(types) else None

    def _type_as_constant(
        self, op: Op, position: int, args: Sequence[Any], examples: Sequence[Array]
    ) -> Any:
        """The NumPy type of the constant that a number becomes, or None if it stays a literal."""
        x = args[position]
        if self.for_reading or type(x) is Instruction or is_called_as_it_is(op):
            return None
        if not is_elementwise(op):
            return np.result_type(x).type
        if not self.numbers_vary or (type(x) is int and x in (0, 1)):
            return None
        if op is power and position == 1 and x in _QUICK_EXPONENTS:
            return None
        common = np.result_type(*examples)
        return common.type if common.kind == "f" and np.result_type(x).kind != "b" else None

    def _example(self, wanted: Instruction) -> Array:
        """The numbers that an instruction has in the call that is being traced."""
        examples, waiting = self._examples, [wanted]
        while waiting:
            x = waiting[-1]
            if x.value is not None:
                examples[x] = x.value
            if x in examples:
                waiting.pop()
            elif missing := [source for source in x.sources if source not in examples]:
                waiting += missing
            else:
                assert x.op is not None
                args = [examples[a] if type(a) is Instruction else a for a in x.args]
                with np.errstate(all="ignore"):
                    examples[x] = np.asarray(x.op.forward(*args, **x.options))[()]
        return examples[wanted]

    def listing(self, outputs: Sequence[Any]) -> Listing:
        results = [self.constant(output) for output in outputs]
        return Listing(self.inputs + self.draws, self.recorded, results, self.effects, self.quiet)
