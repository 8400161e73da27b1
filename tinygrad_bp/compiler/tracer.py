"""Tracers stand in for arrays and write each primitive applied to them on a tape.

A tracer carries an example array, so NumPy itself works out shapes and dtypes and finds mistakes.
Nothing else may look at the example: a program must hold for any data.
"""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..engine.numpy_api import is_elementwise_ufunc
from ..engine.op import Array, Op, Options
from ..engine.operations.elementwise import astype
from ..engine.operations.shapes import broadcast_op
from ..engine.standins import StandIn, new_level
from ..engine.storage import as_numbers, snapshot
from .listing import Instruction, Listing
from .primitives import is_effect, is_primitive, is_view, primitive_for, uniform
from .simplify import is_uniform, simplified

_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, os.path.dirname(np.__file__))
_LEFT_OVER = "uses an array left over from another trace"


class CompileError(TypeError):
    """The code works eagerly, but a fixed program could not do what it does."""


def cannot_compile(reason: str) -> CompileError:
    return CompileError(
        f"cannot compile: {reason}. Run it eagerly instead, in fit by compile=False"
    )


def _users_line() -> str:
    """The innermost line that is not this package's or NumPy's; the user's own if there is one."""
    frames = []
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_traced_call":
        if not frame.f_code.co_filename.startswith(_LIBRARIES):
            frames.append(frame)
        frame = frame.f_back
    if not frames:
        return ""
    frame = min(frames, key=lambda frame: "-packages" in frame.f_code.co_filename)
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}{f' (`{line}`)' if line else ''} "


@np.errstate(all="ignore")
def _example(op: Op, args: Sequence[Array], options: Options) -> Array:
    examples = [a.example if type(a) is Tracer else a for a in args]
    return np.asarray(op.forward(*examples, **options))[()]


class Tape:
    """The instructions recorded so far. Operations that satisfy `whole` are not traced into."""

    def __init__(self, whole: Callable[[Op], bool] = is_primitive) -> None:
        self.whole = whole
        self.level = new_level()
        self.inputs: list[Instruction] = []
        self.recorded: list[Instruction] = []
        self.on_sweep: Callable[[dict[Any, Array]], None] | None = None
        self.refusal: CompileError | None = None
        self.quiet = False
        self._inside: list[Op] = []
        self._known: dict[Any, Tracer] | None = {}  # so that nothing is computed twice

    def input(self, example: Array, name: str) -> Tracer:
        tracer = Tracer(self, np.asarray(example)[()], name=name)
        self.inputs.append(tracer.instruction)
        return tracer

    def random(self, shape: Any) -> Tracer:
        """While it records, the tape is also the library's random generator."""
        return self._append(
            np.full(shape, 0.5)[()], uniform, (), {"shape": tuple(shape)}
        ).snapshot()

    def uniform(self, *args: Any) -> NoReturn:
        self.refuse("makes a layer with new weights (make it once, in __init__)")

    standard_normal = uniform

    def apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        if self._known is None:
            self.refuse(_LEFT_OVER)
        result = self._record(op, [self._own(a) if type(a) is Tracer else a for a in args], options)
        if not isinstance(result, Tracer):
            return result
        result = result.snapshot()  # like a new array, even if the computation is an old one
        if is_view(op) and len(args) == 1 and result.shape:
            result.view_of = args[0].view_of or (args[0], args[0].instruction)
        return result

    def _own(self, tracer: Tracer) -> Tracer:
        return tracer.snapshot() if tracer.tape is self else self.refuse(_LEFT_OVER)

    def _record(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        if op.numpy is not None and op in self._inside:  # its forward calls that very function
            op = primitive_for(op.numpy)
        if not self.whole(op):
            self._inside.append(op)
            try:
                result = op.forward(*args, **options)
            finally:
                self._inside.pop()
            if isinstance(result, Tracer) and not result.instruction.name:
                result.instruction.name = op.name
            return result

        args = [a if isinstance(a, _OPERANDS) else as_numbers(a)[()] for a in args]
        self.quiet = self.quiet or np.geterr()["over"] == "ignore"
        example = _example(op, args, options)
        simpler = simplified(op, args, options, example)
        if simpler is not None:
            return simpler
        operands = [self.lift(a) if isinstance(a, np.ndarray) else a for a in args]
        return self._append(example, op, operands, options)

    def lift(self, x: Array) -> Tracer:
        """A tracer for x, which may be a plain array that the traced code got hold of."""
        if isinstance(x, Tracer):
            return x.snapshot()
        x = as_numbers(x)
        if is_uniform(x):
            return self._append(x[()], broadcast_op, [x.flat[0]], {"shape": x.shape})
        assert self._known is not None
        key = (x.shape, x.dtype, x.tobytes())
        if key not in self._known:
            copy = np.frombuffer(key[2], x.dtype).reshape(x.shape)
            tracer = self._known[key] = Tracer(self, copy, name="constant")
            tracer.instruction.value = copy
            self.recorded.append(tracer.instruction)
        return self._known[key]

    def _append(self, example: Array, op: Op, operands: Sequence[Any], options: Options) -> Tracer:
        assert self._known is not None
        args = [x.instruction if isinstance(x, Tracer) else x for x in operands]
        key = (op, *[x if isinstance(x, Instruction) else repr(x) for x in args], repr(options))
        if op is uniform or key not in self._known:
            tracer = self._known[key] = Tracer(self, example, op, args, options)
            tracer.operands = operands
            self.recorded.append(tracer.instruction)
        return self._known[key]

    def listing(self, outputs: Sequence[Array]) -> Listing:
        results = [self.lift(output).instruction for output in outputs]
        effects = [instruction for instruction in self.recorded if is_effect(instruction.op)]
        return Listing(self.inputs, self.recorded, results, effects, self.quiet)

    def close(self) -> None:
        """Let go of the examples, and refuse any tracer that turns up later."""
        self._known = self.on_sweep = None

    def refuse(self, problem: str) -> NoReturn:
        inside = ""
        if self._inside:
            inside = f", in the forward of the operation {self._inside[-1].name}"
            if not self._inside[-1].is_built_in:
                inside += ' (declared with kind="opaque", it would be called as it is)'
        self.refusal = cannot_compile(f"{_users_line() or 'the step '}{problem}{inside}")
        raise self.refusal


def _refusal(problem: str) -> Callable[..., NoReturn]:
    def refuse(self: Tracer, *args: Any, **kwargs: Any) -> NoReturn:
        self.tape.refuse(problem)

    return refuse


def _numpy_operator(ufunc: np.ufunc) -> tuple[Callable[..., Array], Callable[..., Array]]:
    return (lambda self, other: ufunc(self, other)), (lambda self, other: ufunc(other, self))


def _in_place(ufunc: np.ufunc) -> Callable[..., Array]:
    """`x += y` changes an array under all of its names, so it changes the tracer itself."""

    def assign(self: Tracer, other: Array) -> Array:
        result = ufunc(self, other)
        if not self.shape or not isinstance(result, Tracer):  # a scalar is replaced, not changed
            return result
        if self.view_of or result.shape != self.shape:
            self.tape.refuse("writes into a view of an array, or into one that is too small")
        self._become(result.astype(self.dtype))
        return self

    return assign


class Tracer(StandIn):
    """An array whose numbers will be known only when the program runs."""

    __slots__ = ("_data", "instruction", "level", "operands", "tape", "view_of")

    def __init__(self, tape: Tape, example: Array, *how: Any, name: str = "") -> None:
        self.tape, self.level = tape, tape.level
        self._data = example
        self.instruction = Instruction(example, *how)
        self.instruction.name = name
        self.operands: Sequence[Any] = ()
        self.view_of: tuple[Tracer, Instruction] | None = None  # and what that held at the time

    @property
    def example(self) -> Array:
        return self._data

    def snapshot(self) -> Tracer:
        if self.view_of and self.view_of[0].instruction is not self.view_of[1]:
            self.tape.refuse("reads a view of an array that has been written into since")
        twin = object.__new__(Tracer)
        twin.tape, twin.level, twin.view_of = self.tape, self.level, None
        twin._become(self)
        return twin

    def _become(self, other: Tracer) -> None:
        self._data, self.instruction, self.operands = (
            other.example,
            other.instruction,
            other.operands,
        )

    def holds_same(self, other: Any) -> bool:
        return self.instruction is getattr(other, "instruction", None)

    def _apply(self, op: Op, args: Sequence[Array], options: Options) -> Array:
        return self.tape.apply(op, args, options)

    def swept(self, gradients: dict[Any, Array]) -> None:
        if self.tape.on_sweep:
            self.tape.on_sweep(gradients)

    def _unsupported(self, function: Any, name: str, args: Sequence[Any], kwargs: Options) -> Array:
        if function is np.nonzero or function is np.where:
            self.tape.refuse(
                "selects by a boolean mask, so a shape would depend on the data "
                "(np.where(mask, x, 0) keeps it fixed)"
            )
        if function in (np.round, np.around) and len(args) == 1 and not kwargs:
            return np.rint(self) if self.dtype.kind == "f" else self
        is_numpys = getattr(np, function.__name__, None) is function
        if kwargs or not (is_numpys and is_elementwise_ufunc(function)):
            if "out" in kwargs:
                self.tape.refuse(
                    f"calls {name} with out= (or `array += x`), which cannot be traced"
                )
            self.tape.refuse(f"calls {name}, which cannot be traced without an opaque Op for it")
        return primitive_for(function)(*args)

    def astype(self, dtype: Any, copy: bool = True) -> Array:
        return snapshot(astype(self, dtype))

    __iadd__, __isub__, __imul__ = map(_in_place, (np.add, np.subtract, np.multiply))
    __itruediv__, __ipow__, __imatmul__ = map(_in_place, (np.divide, np.power, np.matmul))
    __iand__, __ior__, __ixor__ = map(_in_place, (np.bitwise_and, np.bitwise_or, np.bitwise_xor))
    __imod__, __ifloordiv__ = map(_in_place, (np.remainder, np.floor_divide))

    __and__, __rand__ = _numpy_operator(np.bitwise_and)
    __or__, __ror__ = _numpy_operator(np.bitwise_or)
    __xor__, __rxor__ = _numpy_operator(np.bitwise_xor)
    __mod__, __rmod__ = _numpy_operator(np.remainder)
    __floordiv__, __rfloordiv__ = _numpy_operator(np.floor_divide)

    def __invert__(self) -> Array:
        return np.invert(self)

    __bool__ = _refusal("branches on data (np.where chooses without branching)")
    __float__ = __int__ = __index__ = item = tolist = _refusal("turns data into a Python number")
    __array__ = _refusal(
        "needs data as a plain array (to index an array with data, write "
        "Value(array, requires_grad=False)[i])"
    )
    __setitem__ = _refusal("writes into an array")

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.tape.refuse(f"uses the array's .{name}, which cannot be traced")
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"


_OPERANDS = (Tracer, int, float)
