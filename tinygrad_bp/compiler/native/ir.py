"""Writing LLVM's assembly language: typed registers, vectors and loops."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

BOOL, INT = np.dtype(bool), np.dtype(np.int64)


class Unsupported(Exception):
    """The program has no native form, so it runs as NumPy."""


class OutOfBounds(AssertionError):
    """The code being written could touch memory outside an array. This is a bug in the compiler."""


class OverBudget(Exception):
    """Code that is being tried out costs more than the best so far."""


def rounded(width: int) -> int:
    """The next power of two. LLVM takes any other vector apart, so ours have spare lanes."""
    return 1 << max(width - 1, 0).bit_length()


def type_of(dtype: np.dtype[Any], width: int = 1) -> str:
    if (dtype.kind == "f" and dtype.itemsize not in (4, 8)) or not dtype.isnative:
        raise Unsupported(str(dtype))
    scalar = {"d": "double", "f": "float", "?": "i1"}.get(dtype.char) or f"i{8 * dtype.itemsize}"
    return scalar if width == 1 else f"<{rounded(width)} x {scalar}>"


class Register(NamedTuple):
    """A number, or a vector of `width` numbers that the processor handles at once."""

    name: str
    dtype: np.dtype[Any]
    width: int = 1
    limit: int | None = None  # for an index: it is known to be from 0 up and below this

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.width)

    @property
    def is_literal(self) -> bool:
        return not self.name.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def literal(number: Any, dtype: np.dtype[Any]) -> Register:
    if dtype.kind == "f":  # LLVM takes the bits of a double, for floats too
        with np.errstate(over="ignore"):
            return Register("0x" + struct.pack(">d", dtype.type(number)).hex(), dtype)
    return Register(str(bool(number)).lower() if dtype == BOOL else str(int(number)), dtype)


class Code:
    """The body of one function, with a running estimate of the cycles that it takes."""

    def __init__(self, vector_bytes: int) -> None:
        self.vector_bytes = vector_bytes
        self.lines: list[str] = []
        self.variables: list[str] = []  # stack space, reserved on entry
        self.declarations: set[str] = set()
        self.cost, self.limit = 0.0, math.inf
        self.trips = 1  # how often the line being written will run
        self._count = 0

    def fresh(self, prefix: str = "%r") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, text: str, dtype: np.dtype[Any] = INT, width: int = 1, cost: float = 1) -> None:
        self.lines.append(text)
        self.cost += cost * self.trips * math.ceil(width * dtype.itemsize / self.vector_bytes)
        if self.cost > self.limit:
            raise OverBudget

    def let(self, text: str, dtype: np.dtype[Any], width: int = 1, cost: float = 1) -> Register:
        result = Register(self.fresh(), dtype, width)
        self.do(f"{result.name} = {text}", dtype, width, cost)
        return result

    def alike(self, *operands: Any) -> list[Register]:
        """Registers of one width. A plain number takes the type of the last register."""
        registers = [x for x in operands if isinstance(x, Register)]
        width = max(register.width for register in registers)
        return [
            self.widen(x if isinstance(x, Register) else literal(x, registers[-1].dtype), width)
            for x in operands
        ]

    def widen(self, x: Register, width: int) -> Register:
        if x.width == width:
            return x
        if x.is_literal:
            return Register(f"splat ({x})", x.dtype, width)
        vector = type_of(x.dtype, width)
        first = self.let(f"insertelement {vector} poison, {x}, i64 0", x.dtype, width, cost=0)
        spread = f"shufflevector {first}, {vector} poison, <{rounded(width)} x i32> zeroinitializer"
        return self.let(spread, x.dtype, width, cost=0.25)

    def op(self, name: str, a: Any, b: Any, cost: float = 1) -> Register:
        a, b = self.alike(a, b)
        return self.let(f"{name} {a}, {b.name}", a.dtype, a.width, cost)

    def compare(self, predicate: str, a: Any, b: Any) -> Register:
        a, b = self.alike(a, b)
        name = "fcmp" if a.dtype.kind == "f" else "icmp"
        return self.let(f"{name} {predicate} {a}, {b.name}", BOOL, a.width)

    def select(self, condition: Register, a: Any, b: Any) -> Register:
        condition, a, b = self.alike(condition, a, b)
        return self.let(f"select {condition}, {a}, {b}", a.dtype, a.width)

    def convert(self, name: str, x: Register, dtype: np.dtype[Any]) -> Register:
        return self.let(f"{name} {x} to {type_of(dtype, x.width)}", dtype, x.width)

    def call(self, name: str, dtype: np.dtype[Any], *args: Register, cost: float = 1) -> Register:
        result = type_of(dtype, args[0].width)
        self.declarations.add(f"declare {result} @{name}({', '.join(x.type for x in args)})")
        return self.let(
            f"call {result} @{name}({', '.join(map(str, args))})", dtype, args[0].width, cost
        )

    def intrinsic(self, name: str, *operands: Any, cost: float = 1) -> Register:
        args = self.alike(*operands)
        return self.call(f"llvm.{name}.{suffix(args[0])}", args[0].dtype, *args, cost=cost)

    def lanes(self, x: Register, start: int, count: int = 1) -> Register:
        """Part of a vector. A scalar is the same in every lane."""
        if x.width == 1:
            return x
        if count == 1:
            return self.let(f"extractelement {x}, i64 {start}", x.dtype)
        chosen = [min(start + lane, rounded(x.width) - 1) for lane in range(rounded(count))]
        return self.let(shuffled(x, x, chosen), x.dtype, count, cost=start > 0)

    def vector(self, scalars: list[Register]) -> Register:
        if len(scalars) == 1:
            return scalars[0]
        vector = Register("zeroinitializer", scalars[0].dtype, len(scalars))
        for lane, scalar in enumerate(scalars):
            inserted = self.let(f"insertelement {vector}, {scalar}, i64 {lane}", vector.dtype)
            vector = inserted._replace(width=vector.width)
        return vector

    def variable(self, type_name: str) -> str:
        """Space on the stack. LLVM turns it into registers where it can."""
        name = self.fresh()
        self.variables.append(f"{name} = alloca {type_name}, align 64")
        return name

    @contextmanager
    def loop(self, trips: int) -> Iterator[Register]:
        """Repeat what is written inside, at least once, and give the counter."""
        label, counter = self.fresh("loop"), self.fresh()
        self.lines += [
            f"br label %{label}.before\n{label}.before:\nbr label %{label}\n{label}:",
            f"{counter} = phi i64 [0, %{label}.before], [{counter}.next, %{label}.again]",
        ]
        self.trips *= trips
        yield Register(counter, INT, limit=trips)
        self.do(
            f"br label %{label}.again\n{label}.again:\n"
            f"{counter}.next = add nuw nsw i64 {counter}, 1\n"
            f"{counter}.more = icmp ult i64 {counter}.next, {trips}\n"
            f"br i1 {counter}.more, label %{label}, label %{label}.after\n{label}.after:"
        )
        self.trips //= trips

    @contextmanager
    def only_if(self, condition: Register) -> Iterator[None]:
        label, cost = self.fresh("if"), self.cost
        self.lines.append(f"br {condition}, label %{label}, label %{label}.after\n{label}:")
        yield
        self.lines.append(f"br label %{label}.after\n{label}.after:")
        self.cost = cost  # such code runs rarely

    def fail_if(self, condition: Register) -> None:
        """Leave the function, returning false."""
        label = self.fresh("passed")
        self.lines.append(f"br {condition}, label %failed, label %{label}\n{label}:")

    def function(self, header: str) -> str:
        ending = ["ret i1 true", "failed:", "ret i1 false", "}"]
        return "\n".join([f"define i1 {header} nounwind {{", *self.variables, *self.lines, *ending])


def suffix(x: Register) -> str:
    """How the name of an intrinsic spells a type."""
    scalar = f"{'f' if x.dtype.kind == 'f' else 'i'}{8 * x.dtype.itemsize}"
    return scalar if x.width == 1 else f"v{rounded(x.width)}{scalar}"


def shuffled(a: Any, b: Any, lanes: Iterable[int]) -> str:
    """The instruction that picks lanes of a and b, as if they were one vector."""
    chosen = [f"i32 {lane}" for lane in lanes]
    return f"shufflevector {a}, {b}, <{len(chosen)} x i32> <{', '.join(chosen)}>"
