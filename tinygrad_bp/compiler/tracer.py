"""Tracers stand in for arrays, and hand each operation applied to them to their recorder."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import Any, NoReturn

import numpy as np

from ..engine.numpy_api import FUNCTIONS, is_elementwise_ufunc
from ..engine.op import Array, Op, Options
from ..engine.operations.elementwise import astype, astype_op
from ..engine.operations.selecting import where_op
from ..engine.standins import StandIn, new_level
from ..engine.storage import as_numbers
from .errors import CompileError, cannot_compile, is_libraries_frame, users_line
from .listing import Instruction, Listing
from .primitives import is_elementwise, is_primitive, primitive_for
from .tape import Tape

_ASSIGNS_AN_ITEM = re.compile(r"\] *[-+*/]?= ")
_LEFT_OVER = "uses an array left over from another trace"


class Recorder:
    """Takes operations apart until they satisfy `whole`, and writes those on its tape."""

    def __init__(self, for_reading: bool, whole: Callable[[Op], bool] = is_primitive) -> None:
        self.tape, self.whole, self.level = Tape(for_reading), whole, new_level()
        self.on_sweep: Callable[[dict[Any, Array]], None] | None = None
        self.refusal: CompileError | None = None
        self.shown_at: str | None = None  # where a tracer was first turned into text
        self.is_closed = False
        self._inside: list[Op] = []

    def input(self, example: Array, name: str) -> Tracer:
        instruction = self.tape.input(np.asarray(example)[()], name)
        return Tracer(self, instruction, is_weak=type(example) is float)

    def random(self, shape: Any) -> Tracer:
        """While it records, this is also the library's random generator."""
        return Tracer(self, self.tape.draw(tuple(shape)))

    def uniform(self, *args: Any) -> NoReturn:
        self.refuse("makes a layer with new weights (make it once, in __init__)")

    standard_normal = uniform

    def integers(self, *args: Any) -> NoReturn:
        self.refuse("calls fit, which runs its own loop")

    def apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        if self.is_closed:
            self.refuse(_LEFT_OVER)
        if self._inside and op.numpy is not None and op in self._inside:
            op = primitive_for(op.numpy)  # a forward calls the very function that it implements
        if not self.whole(op):
            return self._trace_through(op, args, options)

        operands: list[Any] = []
        has_weak = False
        for x in args:
            if isinstance(x, Tracer):
                if x.recorder is not self or x.view_of:
                    self._check(x)
                operands.append(x.instruction)
                has_weak = has_weak or x.is_weak
            else:
                operands.append(x if isinstance(x, _NUMBERS) else as_numbers(x)[()])
        is_weak = has_weak and self._follow_weak(op, args, operands)
        result = self.tape.emit(op, operands, options)
        if type(result) is not Instruction:
            return result
        tracer = Tracer(self, result, is_weak)
        if op.kind == "view" and len(args) == 1 and result.shape:
            tracer.view_of = args[0].view_of or (args[0], args[0].instruction)
        return tracer

    def _trace_through(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        copies = [self._check(x).snapshot() if isinstance(x, Tracer) else x for x in args]
        tape, did_vary = self.tape, self.tape.numbers_vary
        if op.is_built_in and all(isinstance(x, Tracer) for x in args):
            tape.numbers_vary = did_vary and any(isinstance(x, float) for x in options.values())
        self._inside.append(op)
        try:
            result = op.forward(*copies, **options)
        finally:
            self._inside.pop()
            tape.numbers_vary = did_vary
        if not isinstance(result, Tracer):
            return result
        result.instruction.name = result.instruction.name or op.name
        return result.snapshot()

    def _follow_weak(self, op: Op, args: Sequence[Array], operands: list[Any]) -> bool:
        """A Python float takes the dtype of the array that it meets. Is the result one as well?"""
        if not is_elementwise(op):
            return False
        is_weak = [x.is_weak if isinstance(x, Tracer) else type(x) in (int, float) for x in args]
        if all(is_weak):
            is_operator = type(op.forward) is BuiltinFunctionType  # Python's own
            if is_operator and op.rules:  # in arithmetic, its True is 1
                self._convert(operands, is_weak, lambda x: np.int64 if x.dtype == bool else x.dtype)
            return is_operator
        pairs = zip(operands, is_weak, strict=True)
        strong = [np.result_type(getattr(x, "dtype", x)) for x, weak in pairs if not weak]
        if op is where_op:  # the condition takes no part
            strong, is_weak[0] = strong[not is_weak[0] :], False
        self._convert(operands, is_weak, lambda x: np.result_type(*strong, x.dtype.type(0).item()))
        return False

    def _convert(
        self, operands: list[Any], which: list[bool], dtype_for: Callable[..., Any]
    ) -> None:
        for i, x in enumerate(operands):
            if which[i] and type(x) is Instruction:
                operands[i] = self.tape.emit(astype_op, [x], {"dtype": np.dtype(dtype_for(x))})

    def _check(self, tracer: Tracer) -> Tracer:
        if tracer.recorder is not self:
            self.refuse(_LEFT_OVER)
        if tracer.view_of and tracer.view_of[0].instruction is not tracer.view_of[1]:
            self.refuse("reads a view of an array that has been written into since")
        return tracer

    def listing(self, outputs: Sequence[Array]) -> Listing:
        return self.tape.listing(
            [self._check(x).instruction if isinstance(x, Tracer) else x for x in outputs]
        )

    def refuse(self, problem: str) -> NoReturn:
        inside = ""
        if self._inside:
            inside = f", in the forward of the operation {self._inside[-1].name}"
            if not self._inside[-1].is_built_in:
                inside += ' (declared with kind="opaque", it would be called as it is)'
        line = users_line()
        if problem.startswith(("turns data", "needs data")) and _ASSIGNS_AN_ITEM.search(line):
            problem += ", as assigning to an element of a plain array does (np.stack joins parts)"
        self.refusal = cannot_compile(f"{line or 'the step '}{problem}{inside}")
        raise self.refusal


_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def _refusal(problem: str) -> Callable[..., NoReturn]:
    def refuse(self: Tracer, *args: Any, **kwargs: Any) -> NoReturn:
        self.recorder.refuse(problem)

    return refuse


def _in_place(ufunc: np.ufunc) -> Callable[..., Array]:
    """`x += y` changes an array under all of its names, so it changes the tracer itself."""

    def assign(self: Tracer, other: Array) -> Array:
        result = ufunc(self, other)
        is_an_array = self.shape or getattr(self, "given", None) is np.ndarray
        if not is_an_array or not isinstance(result, Tracer):  # a scalar is replaced, not changed
            return result
        if self.view_of or result.shape != self.shape:
            self.recorder.refuse("writes into a view of an array, or into one that is too small")
        self.instruction = result.astype(self.dtype).instruction
        return self

    return assign


class Tracer(StandIn):
    """An array whose numbers will be known only when the program runs.

    One that `is_weak` stands for a Python number, which leaves a float32 array in float32.
    """

    __slots__ = ("dtype", "instruction", "is_weak", "level", "recorder", "shape", "view_of")

    def __init__(self, recorder: Recorder, instruction: Instruction, is_weak: bool = False) -> None:
        self.recorder, self.level = recorder, recorder.level
        self.instruction, self.is_weak = instruction, is_weak
        self.shape, self.dtype = instruction.shape, instruction.dtype  # type: ignore[misc]
        self.view_of: tuple[Tracer, Instruction] | None = None  # and what that held at the time

    @property
    def _data(self) -> Instruction:
        return self.instruction

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        return self.recorder.apply(op, args, options)

    @staticmethod
    def _binary(op: Op, a: Array, b: Array) -> Array:
        if type(a) is type(b) is Tracer and a.level == b.level:  # there is nobody else to ask
            return a.recorder.apply(op, (a, b), {})
        return op(a, b)

    def snapshot(self) -> Tracer:
        if self.view_of:
            self.recorder._check(self)
        return Tracer(self.recorder, self.instruction, self.is_weak)

    def holds_same(self, other: Any) -> bool:
        return self.instruction is getattr(other, "instruction", None)

    def swept(self, gradients: dict[Any, Array]) -> None:
        if self.recorder.on_sweep:
            self.recorder.on_sweep(gradients)

    def _unsupported(self, function: Any, name: str, args: Sequence[Any], kwargs: Options) -> Array:
        refuse = self.recorder.refuse
        if function is np.nonzero or function is np.where:
            refuse(
                "selects by a boolean mask, so a shape would depend on the data "
                "(np.where(mask, x, 0) keeps it fixed)"
            )
        if "out" in kwargs:
            refuse(f"calls {name} with out= (or `array += x`), which cannot be traced")
        if function in FUNCTIONS:
            refuse(f"calls {name} with what cannot be traced: {', '.join(kwargs) or 'too many'}")
        is_numpys = getattr(np, function.__name__, None) is function
        if kwargs or not (is_numpys and is_elementwise_ufunc(function)):
            refuse(f"calls {name}, which cannot be traced without an opaque Op for it")
        return primitive_for(function)(*args)

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        converted = astype(self, dtype).snapshot()
        converted.is_weak = False
        return converted

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ipow__, __imatmul__ = map(_in_place, (np.divide, np.power, np.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __imod__, __ifloordiv__ = map(_in_place, (np.remainder, np.floor_divide))

    __bool__ = _refusal("branches on data (np.where chooses without branching)")
    __float__ = __int__ = __index__ = __round__ = item = tolist = _refusal(
        "turns data into a Python number"
    )
    __array__ = _refusal(
        "needs data as a plain array (join with np.stack and not np.array; to index an array "
        "with data, write Value(array, requires_grad=False)[i])"
    )
    __hash__ = _refusal("looks data up in a set or a dict")
    __setitem__ = _refusal("writes into an array")
    __reduce_ex__ = _refusal("copies or pickles data (x.copy() can be traced)")

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        if self.recorder.shown_at is None:
            self.recorder.shown_at = users_line()
        return f"<traced {self.dtype} array of shape {self.shape}>"


# An ndarray's other attributes are refused by name. A __getattr__ would slow down all the rest.
for _name in dir(np.ndarray):
    if not _name.startswith("_") and not hasattr(Tracer, _name):
        setattr(
            Tracer, _name, property(_refusal(f"uses the array's .{_name}, which cannot be traced"))
        )


class Argument(Tracer):
    """To a user's `isinstance`, the tracer of an argument is of the class that was passed."""

    __slots__ = ("given",)

    def __init__(self, tracer: Tracer, given: type) -> None:
        super().__init__(tracer.recorder, tracer.instruction, tracer.is_weak)
        self.given = given

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Argument if is_libraries_frame(sys._getframe(1)) else self.given
