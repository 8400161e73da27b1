"""A listing as a function from arrays to new arrays: in machine code, or as generated NumPy."""

from __future__ import annotations

import math
import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.operations.products import matmul
from ..engine.randomness import generator
from .errors import BackendWarning
from .listing import Instruction, Listing
from .native.blas import is_for_blas
from .native.entry import Form
from .native.fusion import inner_length
from .native.table import native_function
from .primitives import is_effect, is_view
from .source import Source

# Rough times in seconds, measured with benchmarks/backends.py. Only their ratios matter, and where
# two backends are close it hardly matters which is taken.
_NUMPY_CALL = 0.55e-6
_NUMPY_BYTE, _NATIVE_BYTE = 45e-12, 8e-12  # for each byte that an operation writes
_BLAS_BYTE, _NATIVE_PRODUCT_BYTE = 3e-12, 3.3e-12  # for each byte that a matrix product multiplies
_CACHE_BYTES = 2e6  # BLAS works in blocks that fit the cache, and our loops do not


class Estimate(NamedTuple):
    """How long one run of a listing should take. Without llvmlite, `native` is infinite."""

    numpy: float
    native: float

    @property
    def native_is_worth_a_wait(self) -> bool:
        return self.native < 0.8 * self.numpy or self.native == 0


def estimate(listing: Listing) -> Estimate:
    numpy, native = len(listing.instructions) * _NUMPY_CALL, 0.0
    examples = {x.kind: x for x in listing.instructions}
    for kind, count in Counter([x.kind for x in listing.instructions]).items():
        x = examples[kind]
        written = 0 if is_view(x.op) else count * x.size * x.dtype.itemsize
        numpy, native = numpy + written * _NUMPY_BYTE, native + written * _NATIVE_BYTE
        if x.op is matmul:
            size = x.dtype.itemsize
            multiplied = x.size * size * inner_length(x)
            cached = max(y.size for y in (x, *x.sources)) * size < _CACHE_BYTES
            by_blas = multiplied * _BLAS_BYTE / (_blas_threads() if multiplied > 2e7 else 1)
            by_loops = multiplied * _NATIVE_PRODUCT_BYTE * (1 if cached else 3)
            numpy += count * by_blas
            native += count * (by_blas if is_for_blas(x) else by_loops)
    return Estimate(numpy, native if find_spec("llvmlite") else math.inf)


def _blas_threads() -> int:
    limit = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    return min(max(int(limit), 1) if limit.isdecimal() else os.cpu_count() or 1, 4)


class Runner:
    """`run(*inputs)` gives a tuple of new arrays, and changes nothing.

    If it gives anything else, `recover` takes over. The inputs in `floats` are Python floats.
    """

    def __init__(self, listing: Listing, floats: Sequence[bool], is_native: bool) -> None:
        self.listing, self.backend = listing, "native" if is_native else "numpy"
        self.forms = [
            Form.of(x, is_float) for x, is_float in zip(listing.inputs, floats, strict=True)
        ]
        self.run: Callable[..., Any] = self._run_numpy
        if is_native:
            self.run = native_function(listing, self.forms, estimate(listing).native)

    @cached_property
    def source(self) -> Source:
        def as_tuple(texts: Sequence[str]) -> str:
            return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"

        return Source(self.listing, len(self.listing.inputs), as_tuple, {})

    @cached_property
    def _numpy_program(self) -> tuple[Callable[..., Any], list[int]]:
        """The function, and which of its results may be neither new nor an array of their own."""
        outputs, constants = self.listing.outputs, self.listing.constants
        first = {x: i for i, x in reversed(list(enumerate(outputs)))}
        shared = [i for i, x in enumerate(outputs) if first[x] != i or _may_share(x)]
        return self.source.load({x: x.value for x in constants}), shared

    def _run_numpy(self, *inputs: Array) -> Any:
        if not all(map(Form.fits, self.forms, inputs)):
            return NotImplemented
        program, shared = self._numpy_program
        with np.errstate(all="ignore"):  # as silent as machine code
            outputs = list(program(*inputs))
        for i in shared:
            outputs[i] = np.array(outputs[i], self.listing.outputs[i].dtype)[()]
        return tuple(outputs)

    def recover(self, inputs: Sequence[Array]) -> tuple[Array, ...] | None:
        """The outputs, or None if an input is not as it was traced, or the error in the inputs."""
        if not all(map(Form.fits, self.forms, inputs)):
            return None
        outputs = self.run(*map(Form.plain, self.forms, inputs))
        if type(outputs) is not tuple:  # a check failed, and NumPy can say which
            outputs = self._run_numpy(*inputs)
            warnings.warn(
                "machine code gave up on a call that NumPy could make: a bug in tinygrad_bp",
                BackendWarning,
                stacklevel=2,
            )
        return outputs  # type: ignore[no-any-return]


def _may_share(x: Instruction) -> bool:
    return x.op is None or is_view(x.op) or is_effect(x.op) or not x.shape


def undraw(count: int) -> None:
    """Take back so many uniform numbers. Each was one step of the generator."""
    if count:
        generator().bit_generator.advance(-count % 2**128)  # type: ignore[attr-defined]
