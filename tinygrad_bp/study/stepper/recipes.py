"""How one element of a result is computed, for any operation and any rule.

We trace the forward or the rule, as the compiler does, which leaves only primitives. Each of those
becomes a part of a recipe, and elements.js follows the recipe for the element that a reader picks.
A part refers to earlier ones by their numbers, and is of one of these kinds:

    grid     an element of one of the arrays on the screen
    numbers  an element of some other array
    each     some text around the operands' elements in the same place, as in `a * b`
    move     an element from the place that a table gives
    reduce   a run of `count` elements, added up or given to a function
    collect  likewise all the elements whose destination, by a table, is this one

To learn where a primitive takes its elements from, we run it on 0, 1, 2 and so on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...compiler.expressions import ATOM, COMPARE, PRODUCT, SUM, Expression, expression
from ...compiler.listing import Instruction
from ...compiler.primitives import is_primitive
from ...compiler.tracer import Recorder
from ...engine.op import Array, Op, Shape
from ...engine.operations.elementwise import astype_op, identity
from ...engine.operations.indexing import scatter_op
from ...engine.operations.products import matmul
from ...engine.operations.queries import fixed, invert
from ...engine.operations.reductions import mean_op
from ...engine.operations.selecting import keep, where_op
from ...engine.operations.windows import fold
from ..formulas import plain_number
from ..labels import printable
from .arrays import Arrays


class NoRecipe(Exception):
    """The computation does not come apart into single elements, as a matrix inverse does not."""


def counted(shape: Shape, start: int = 0) -> Array:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


class Recipe:
    """The last of its `parts` is the result. It has none if there is nothing to write out."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.parts: list[dict[str, Any]] = []
        self._bindings: list[int] = []  # how tightly each part's text holds together

    def _add(self, kind: str, shape: Shape, binding: int = ATOM, **fields: Any) -> int:
        self.parts.append({"kind": kind, "shape": shape, **fields})
        self._bindings.append(binding)
        return len(self.parts) - 1

    def _table(self, places: Array) -> dict[str, Any]:
        """A table of places. One that goes up evenly along each axis is given by its steps."""
        places = np.asarray(places)
        first = int(places.flat[0]) if places.size else 0
        steps = [
            int(places.take([1], axis).flat[0]) - first if places.size and n > 1 else 0
            for axis, n in enumerate(places.shape)
        ]
        indices = np.indices(places.shape, sparse=True)
        if np.array_equal(places, first + sum(s * i for s, i in zip(steps, indices, strict=True))):
            return {"first": first, "steps": steps}
        return {"array": self.arrays.add(places)}

    # ---- The kinds of part ---------------------------------------------------------------------

    def grid(self, number: int, shape: Shape) -> int:
        return self._add("grid", shape, grid=number)

    def numbers(self, array: Array) -> int:
        return self._add("numbers", array.shape, array=self.arrays.add(array))

    def each(self, write: Callable[[list[Expression]], Expression], of: Sequence[int]) -> int:
        text, binding = write([Expression(f"\0{x}\0", self._bindings[x]) for x in of])
        pieces = enumerate(text.replace("np.", "").split("\0"))  # text and operands take turns
        template = [int(piece) if i % 2 else printable(piece) for i, piece in pieces]
        shape = np.broadcast_shapes(*[self.parts[x]["shape"] for x in of])
        return self._add("each", shape, binding, template=template)

    def times(self, a: int, b: int) -> int:
        def write(args: list[Expression]) -> Expression:
            return Expression(f"{args[0].within(PRODUCT)} * {args[1].within(PRODUCT + 1)}", PRODUCT)

        return self.each(write, [a, b])

    def move(self, of: Sequence[int], places: Array) -> int:
        """The places count on from one operand into the next."""
        binding = min(self._bindings[x] for x in of)
        return self._add("move", np.shape(places), binding, of=of, table=self._table(places))

    def reduce(self, name: str, x: int, shape: Shape) -> int:
        count = math.prod(self.parts[x]["shape"]) // max(math.prod(shape), 1)
        binding = SUM if name == "sum" else ATOM
        return self._add("reduce", shape, binding, name=name, of=self._term(x), count=count)

    def _term(self, x: int) -> int:
        """In brackets if it would come apart in a sum, as a comparison would."""
        return (
            x
            if self._bindings[x] >= SUM
            else self.each(lambda a: Expression(f"({a[0].text})"), [x])
        )

    def collect(self, name: str, destinations: Sequence[tuple[int, Array]], shape: Shape) -> int:
        tables = [{"of": self._term(x), "table": self._table(places)} for x, places in destinations]
        binding = SUM if name == "sum" else ATOM
        return self._add("collect", shape, binding, name=printable(name), sources=tables)

    # ---- From a trace --------------------------------------------------------------------------

    def trace(self, compute: Callable[..., Array], grids: Sequence[Array]) -> None:
        """Fill in the recipe for `compute(*grids)`. Indices and plain numbers stay as they are."""
        recorder = Recorder(for_reading=True, whole=_is_whole)
        symbols = [recorder.input(x, "") if _is_symbolic(x) else x for x in grids]
        try:
            with np.errstate(all="ignore"):
                listing = recorder.listing([compute(*symbols)])
        except Exception as error:  # it ran before, so it only uses what cannot be traced
            raise NoRecipe from error
        numbers = [i for i, x in enumerate(grids) if _is_symbolic(x)]
        part = {
            x: self.grid(i, x.shape)
            for i, x in zip(numbers, listing.inputs, strict=True)
            if x in listing.needed
        }
        part |= {x: self.numbers(np.asarray(x.value)) for x in listing.constants}
        for x in listing.instructions:
            of = [part[a] if type(a) is Instruction else self._literal(a) for a in x.args]
            part[x] = self._primitive(x, of)
        self.each(lambda args: args[0], [part[listing.outputs[0]]])

    def _literal(self, number: Any) -> int:
        return self.each(lambda args: plain_number(number), [])

    def _primitive(self, x: Instruction, of: list[int]) -> int:
        op, shapes = x.op, [self.parts[part]["shape"] for part in of]
        assert op is not None
        if op is astype_op or op.kind == "effect":
            return of[0]
        if op is keep:
            zero = self._literal(0)
            return self.each(lambda args: _call(where_op, args), [of[1], of[0], zero])
        if op is invert:  # of a mask, which shows as 0 and 1
            return self.each(lambda args: Expression(f"{args[0].within(SUM)} == 0", COMPARE), of)
        if op.kind == "elementwise":
            return self.each(lambda args: expression(x, args), of)
        if op.kind == "view":
            return self.move(of[:1], op(counted(shapes[0]), *_known(x.args[1:]), **x.options))
        if op.kind == "join":
            starts = np.cumsum([0, *map(math.prod, shapes)])
            return self.move(of, op(*map(counted, shapes, starts), **x.options))
        if op.kind == "reduction" or op is mean_op:
            axes = np.atleast_1d(x.options["axis"]).astype(int).tolist()
            last = np.moveaxis(counted(shapes[0]), axes, range(-len(axes), 0))
            return self.reduce(op.name, self.move(of, last), x.shape)
        if op is matmul:  # each row of a meets each column of b
            a, b = map(counted, shapes)
            rows = np.atleast_2d(a)[..., :, None, :]
            columns = (b[None] if b.ndim == 1 else b.swapaxes(-1, -2))[..., None, :, :]
            products = self.times(self.move(of[:1], rows), self.move(of[1:], columns))
            return self.reduce("sum", products, x.shape)
        if op is scatter_op or op is fold:  # their rules fetch from where each element went
            count = len(x.options["patterns"]) if op is scatter_op else 1
            inputs = [*map(counted, shapes[:count]), *_known(x.args[count:])]
            went = [
                op.pull_back(i, counted(x.shape), None, inputs, x.options) for i in range(count)
            ]
            return self.collect("sum", list(zip(of, went, strict=False)), x.shape)
        raise NoRecipe


def _call(op: Op, args: Sequence[Expression]) -> Expression:
    return Expression(f"{op.name}({', '.join(arg.text for arg in args)})")


def _is_whole(op: Op) -> bool:
    """`sigmoid(z)` reads better than the way in which it is computed."""
    is_simple = is_primitive(op) or op.kind == "elementwise" or op is mean_op
    return is_simple and op is not fixed and op is not identity


def _is_symbolic(x: Array) -> bool:
    return type(x) not in (int, float) and np.asarray(x).dtype.kind in "fb"


def _known(indices: Sequence[Any]) -> list[Array]:
    """The numbers in the arrays of an index, unless they are computed from the data."""

    def known(x: Any) -> Array:
        if type(x) is not Instruction:
            return x
        if x.op is not None:
            return x.op(*_known(x.args), **x.options)
        if x.value is None:
            raise NoRecipe
        return x.value

    return [known(x) for x in indices]
