"""Each primitive as a formula of its index, or as a kernel that fills a buffer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...engine.op import Shape
from ...engine.operations.indexing import Pattern, unpack
from ...engine.operations.shapes import transpose_op
from ..listing import Instruction, Listing
from ..primitives import is_called_as_it_is, is_elementwise
from . import blas, fusion, kernels, pointwise, views
from .ir import BOOL, INT, Register, Unsupported, literal
from .pointwise import binary, cast, compare
from .tensors import Buffer, Formula, Frame, Index, Position, Reader, Tensor


def filled(number: Any, dtype: np.dtype[Any]) -> Tensor:
    return Formula((), dtype, lambda read, index: literal(number, dtype))


class Lowering:
    """Writes the code of one listing. `tensors` starts with its inputs and constants."""

    def __init__(self, code: Frame, tensors: Mapping[Instruction, Tensor]) -> None:
        self.code, self.tensors = code, dict(tensors)

    def fill(
        self, instructions: Sequence[Instruction], targets: Mapping[Instruction, Buffer]
    ) -> None:
        """Compute the instructions, and leave some of them in the given buffers."""
        tensors = self.tensors
        to_compute = [x for x in instructions if x not in tensors]
        kept, is_read = fusion.stored(to_compute, targets), {a for x in to_compute for a in x.args}
        for x in instructions:
            if x not in tensors:
                tensors[x] = self._lower(x)
                if x in kept and x in is_read and not isinstance(tensors[x], Buffer):
                    tensors[x] = self._copy(tensors[x])
            if x in targets:
                self._copy(tensors[x], targets[x])

    def run(
        self,
        listing: Listing,
        results: Sequence[Instruction],
        updates: Mapping[Instruction, Instruction],
        extras: Sequence[tuple[Instruction, Buffer]],
        wants_extras: Register,
    ) -> list[Register]:
        """Compute the scalar `results`, and replace each state in `updates` by its new value.

        The `extras` are outputs that are written to their buffers on request only.
        """
        code, tensors = self.code, self.tensors
        kept = fusion.stored(listing.instructions, {*results, *updates.values()})
        overwrites = fusion.in_place(listing, kept, updates)
        wanted: dict[Instruction, list[Buffer]] = {}
        for x, buffer in extras:
            wanted.setdefault(x, []).append(buffer)

        for x in [*listing.inputs, *listing.constants, *listing.instructions]:
            if x.op is not None:
                tensor = tensors[x] = self._lower(x)
                if x in overwrites:
                    tensors[x] = self._copy(tensor, tensors[overwrites[x]])
                elif x in kept and not isinstance(tensor, Buffer):
                    tensors[x] = self._copy(tensor)
            for buffer in wanted.get(x, ()):
                twins = code.twins.copy()
                with code.only_if(wants_extras):
                    kernels.copy(code, tensors[x], buffer)
                code.twins = twins  # any made in there may not have been filled

        scalars = [Reader(code)(tensors[x], ()) for x in results]
        late = {state: new for state, new in updates.items() if overwrites.get(new) is not state}
        sources = [tensors[x] if x.op else self._copy(tensors[x]) for x in late.values()]
        for state, source in zip(late, sources, strict=True):
            self._copy(source, tensors[state])
        return scalars

    def _copy(self, source: Tensor, target: Any = None) -> Buffer:
        buffer = target or self.code.temporary(source.shape, source.dtype)
        kernels.copy(self.code, source, buffer, free=target is None)
        return buffer

    def _lower(self, x: Instruction) -> Tensor:
        assert x.op is not None
        if is_called_as_it_is(x.op) and not (x.op.is_built_in and is_elementwise(x.op)):
            raise Unsupported(x.op.name)
        if is_elementwise(x.op):
            operands = [
                self.tensors[arg] if isinstance(arg, Instruction) else arg for arg in x.args
            ]

            def formula(read: Reader, index: Index) -> Register:
                values = [read(arg, index) if isinstance(arg, Tensor) else arg for arg in operands]
                return pointwise.apply(read.code, x, values)

            return Formula(x.shape, x.dtype, formula)
        args = [
            self.tensors[arg] if isinstance(arg, Instruction) else filled(arg, np.result_type(arg))
            for arg in x.args
        ]
        # Each of the other primitives has a method of its name below.
        method: Callable[..., Tensor] = getattr(self, f"_{x.op.name}")
        return method(x, *args)

    # ---- Views ---------------------------------------------------------------------------------

    def _broadcast_to(self, x: Instruction, a: Tensor) -> Tensor:
        return Formula(x.shape, x.dtype, lambda read, index: read(a, index))

    def _transpose(self, x: Instruction, a: Tensor) -> Tensor:
        back = np.argsort(x.options["axes"]).tolist()
        return Formula(x.shape, x.dtype, lambda read, index: read(a, [index[i] for i in back]))

    def _reshape(self, x: Instruction, a: Tensor) -> Tensor:
        if split := views.splitting(a.shape, x.shape):
            return Formula(x.shape, x.dtype, lambda read, index: read(a, split(index)))
        # Reading merged axes would take a division, but writing them does not: make a copy.
        result = target = self.code.temporary(x.shape, x.dtype)
        if (merge := views.splitting(x.shape, a.shape)) is None:
            result = Buffer(x.shape, x.dtype, result.block, dense=True)
            target = Buffer((x.size,), x.dtype, result.block, dense=True)
            merge = views.splitting(target.shape, a.shape)
        self._write(target, a, lambda read, index: merge(index))  # type: ignore[misc]
        return result

    def _windows(self, x: Instruction, a: Tensor) -> Tensor:
        source = views.sliding(x.options["slides"])
        return Formula(x.shape, x.dtype, lambda read, index: read(a, source(read, index)))

    def _index(self, x: Instruction, a: Tensor, *arrays: Tensor) -> Tensor:
        source = self._checked_indexing(a.shape, x.options["pattern"], arrays)
        return Formula(x.shape, x.dtype, lambda read, index: read(a, source(read, index)))

    def _checked_indexing(
        self, shape: Shape, pattern: Pattern, arrays: Sequence[Tensor]
    ) -> Callable[[Reader, Index], Index]:
        """Every index that is not known yet is checked here, before anything is read through it."""
        axes = views.indexed_axes(pattern, len(shape))
        positions = [self._in_range(a, shape[axis]) for a, axis in zip(arrays, axes, strict=True)]
        return views.indexing(shape, pattern, positions)

    def _in_range(self, array: Tensor, length: int) -> Tensor:
        code = self.code

        def from_front(read: Reader, index: Index) -> Register:
            i = cast(code, read(array, index), INT)
            return code.select(code.compare("slt", i, 0), code.op("add", i, length), i)

        positions = self._copy(Formula(array.shape, INT, from_front))
        self._fail_if_any(
            array.shape, lambda read, i: code.compare("uge", read(positions, i), length)
        )
        return Formula(array.shape, INT, lambda read, i: read(positions, i)._replace(limit=length))

    def _fail_if_any(self, shape: Shape, test: kernels.Body) -> None:
        if not shape:
            return self.code.fail_if(test(Reader(self.code), ()))
        found = self.code.temporary((), BOOL)
        kernels.reduce(self.code, "add", shape, tuple(range(len(shape))), test, found)
        self.code.fail_if(Reader(self.code)(found, ()))

    # ---- Kernels that write parts of an array --------------------------------------------------

    def _write(
        self,
        target: Buffer,
        source: Tensor,
        where: Callable[[Reader, Index], Index],
        add: bool = False,
    ) -> None:
        def body(read: Reader, index: Index) -> None:
            value = cast(self.code, read(source, index), target.dtype)
            target.store(read, where(read, index), value, self._add if add else None)

        kernels.each_element(self.code, source.shape, target.dtype, body)

    def _add(self, a: Register, b: Register) -> Register:
        return binary(self.code, "add", a, b)

    def _concatenate(self, x: Instruction, *parts: Tensor) -> Tensor:
        result = self.code.temporary(x.shape, x.dtype)
        for part, start in zip(parts, x.options["starts"], strict=False):
            pattern = (slice(None),) * x.options["axis"] + (slice(start, None),)
            self._write(result, part, views.indexing(x.shape, pattern, ()))
        return result

    def _zeros_like(self, x: Instruction) -> Buffer:
        return self._copy(filled(0, x.dtype), self.code.temporary(x.shape, x.dtype))

    def _scatter(self, x: Instruction, *inputs: Tensor) -> Tensor:
        result = self._zeros_like(x)
        for values, pattern, arrays in unpack(inputs, x.options["patterns"]):
            self.put(result, values, pattern, arrays, add=True)
        return result

    def _fold(self, x: Instruction, a: Tensor) -> Tensor:
        result = self._zeros_like(x)
        self._write(result, a, views.sliding(x.options["slides"]), add=True)
        return result

    def put(
        self, target: Buffer, values: Tensor, pattern: Pattern, arrays: Sequence[Tensor], add: bool
    ) -> None:
        """target[pattern] = values, or with `add`, +=."""
        self._write(target, values, self._checked_indexing(target.shape, pattern, arrays), add)

    def _cumsum(self, x: Instruction, a: Tensor) -> Tensor:
        axis, code = x.options["axis"], self.code
        result = self._copy(
            Formula(x.shape, x.dtype, lambda read, i: cast(code, read(a, i), x.dtype))
        )

        def add_to_next(read: Reader, index: Index) -> None:
            following = [*index[:axis], index[axis].plus(Position(1)), *index[axis + 1 :]]
            result.store(read, following, result.load(read, index), self._add)

        all_but_last = (*x.shape[:axis], max(x.shape[axis] - 1, 0), *x.shape[axis + 1 :])
        kernels.each_element(code, all_but_last, x.dtype, add_to_next, in_order=axis)
        return result

    # ---- Reductions ----------------------------------------------------------------------------

    def _reduce(self, x: Instruction, a: Tensor, name: str) -> Tensor:
        def term(read: Reader, index: Index) -> Register:
            return cast(self.code, read(a, index), x.dtype)

        result = self.code.temporary(x.shape, x.dtype)
        kernels.reduce(self.code, name, a.shape, x.options["axis"], term, result)
        return result

    def _sum(self, x: Instruction, a: Tensor) -> Tensor:
        return self._reduce(x, a, "add")

    def _prod(self, x: Instruction, a: Tensor) -> Tensor:
        return self._reduce(x, a, "multiply")

    def _max(self, x: Instruction, a: Tensor) -> Tensor:
        return self._reduce(x, a, "maximum")

    def _min(self, x: Instruction, a: Tensor) -> Tensor:
        return self._reduce(x, a, "minimum")

    def _argmax(self, x: Instruction, a: Tensor, name: str = "maximum") -> Tensor:
        """The lowest position at which the extreme, or a NaN, stands."""
        axis, code = x.options["axis"], self.code
        extreme = self.code.temporary((*a.shape[:axis], 1, *a.shape[axis + 1 :]), a.dtype)
        kernels.reduce(code, name, a.shape, (axis,), lambda read, index: read(a, index), extreme)

        def position_if_extreme(read: Reader, index: Index) -> Register:
            value, (offset, terms, stride) = read(a, index), index[axis]
            at = code.vector([literal(offset + i, INT) for i in range(read.width if stride else 1)])
            for factor, counter in terms:
                at = code.op("add", at, code.op("mul", counter, factor))
            hit = compare(code, "equal", value, read(extreme, index))
            hit = code.op("or", hit, compare(code, "not_equal", value, value))
            return code.select(hit, at, a.shape[axis])

        result = self.code.temporary(x.shape, INT)
        kernels.reduce(code, "minimum", a.shape, (axis,), position_if_extreme, result)
        return result

    def _argmin(self, x: Instruction, a: Tensor) -> Tensor:
        return self._argmax(x, a, "minimum")

    def _matmul(self, x: Instruction, a: Tensor, b: Tensor) -> Tensor:
        if blas.is_for_blas(x):
            product = self._in_rows(x)
            blas.multiply(self.code, self._matrices(x.args[0]), self._matrices(x.args[1]), product)
            return product
        code, length = self.code, fusion.inner_length(x)
        has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
        batch = len(x.shape) - has_rows - has_columns

        def term(read: Reader, index: Index) -> Register:
            *at, k = index
            left = read(a, [*at[: batch + has_rows], k])
            right = read(b, [*at[:batch], k, *at[batch + has_rows :]])
            factors = cast(code, left, x.dtype), cast(code, right, x.dtype)
            return binary(code, "multiply", *factors, fused=length > 1)

        if length == 1:  # an outer product, which can be fused into whatever uses it
            return Formula(x.shape, x.dtype, lambda read, index: term(read, [*index, Position()]))
        result = self.code.temporary(x.shape, x.dtype)
        shape, inner = (*x.shape, length), (len(x.shape),)
        kernels.reduce(code, "add", shape, inner, term, result, kernels.CHAIN_IN_A_PRODUCT)
        return result

    def _in_rows(self, like: Instruction) -> Buffer:
        buffer = self.code.temporary(like.shape, like.dtype)
        buffer.lay_out(len(like.shape) - 1)
        return buffer

    def _matrices(self, x: Instruction) -> blas.Matrices:
        """An operand for BLAS: where it lies if that will do, and otherwise a copy."""
        source, axes = x, tuple(range(len(x.shape)))
        if x.op is transpose_op and not isinstance(self.tensors[x], Buffer):
            source, axes = x.args[0], x.options["axes"]
        stored = self.tensors[source]
        if isinstance(stored, Buffer) and (found := blas.Matrices(stored, axes)).suit_blas():
            return found
        return blas.Matrices(self._copy(self.tensors[x], self._in_rows(x)), tuple(sorted(axes)))

    def _checked(self, x: Instruction, a: Tensor) -> Tensor:
        code, dtype = self.code, a.dtype if a.dtype.kind == "f" else INT
        low, high = (literal(x.options[bound], dtype) for bound in ("low", "high"))

        def outside(read: Reader, index: Index) -> Register:
            value = cast(code, read(a, index), dtype)
            return code.op(
                "or", compare(code, "less", value, low), compare(code, "greater", value, high)
            )

        self._fail_if_any(a.shape, outside)
        return Formula(x.shape, x.dtype, lambda read, index: read(a, index))
