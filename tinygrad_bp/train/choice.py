"""Which backend runs a job: whichever should finish first, compiling included.

The times below are rough, in seconds, and measured with benchmarks/backends.py. Only their ratios
matter, and where two backends are close it hardly matters which is taken.
"""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

from ..compiler.capture import is_transparent
from ..compiler.native.fusion import inner_length
from ..compiler.native.ir import Unsupported
from ..compiler.primitives import is_view
from ..compiler.tracer import cannot_compile
from ..engine.operations.products import matmul
from .eager import EagerBackend
from .job import Backend, Job
from .native import NativeBackend
from .native_loop import is_compiled
from .traced import NumPyBackend, TracedStep, program_of, trace_steps

_STEPS_TO_REPAY_A_TRACE = 60
_PRODUCTS_THAT_DWARF_PYTHON = 1e8  # multiplications in a forward pass

_NUMPY_CALL = 0.55e-6
_NUMPY_BYTE, _NATIVE_BYTE = 45e-12, 8e-12  # for each byte that an operation writes
_BLAS_BYTE, _NATIVE_PRODUCT_BYTE = 3e-12, 3.3e-12  # for each byte that a matrix product multiplies
_LOADING_LLVM, _COMPILING_INSTRUCTION = 0.025, 1.1e-3
_CACHE_BYTES = 2e6  # BLAS works in blocks that fit the cache, and native code does not


def choose(
    job: Job, compile: bool | str | None, steps: int, things: list[tuple[str, Any]]
) -> Backend:
    if compile is False or (compile is None and not _worth_tracing(job, steps, things)):
        return EagerBackend(job)
    traced = trace_steps(job, things)
    if compile == "native" or (compile != "numpy" and _native_wins(traced, steps, bool(compile))):
        try:
            return NativeBackend(job, traced)
        except Unsupported as error:
            if compile == "native":
                raise cannot_compile(
                    f"{error} has no native form; compile=True uses NumPy"
                ) from None
    return NumPyBackend(job, traced)


def _worth_tracing(job: Job, steps: int, things: list[tuple[str, Any]]) -> bool:
    products = job.batch_size * sum(p.size for p in job.trained)
    traces = 2 if len(job.x) % job.batch_size else 1
    long_enough = steps >= traces * _STEPS_TO_REPAY_A_TRACE
    return long_enough and products < _PRODUCTS_THAT_DWARF_PYTHON and is_transparent(things)


def _native_wins(traced: list[TracedStep], steps: int, compiling_is_free: bool) -> bool:
    if find_spec("llvmlite") is None:
        return False
    instructions = traced[0].listing.instructions
    written = sum(x.size * x.dtype.itemsize for x in instructions if not is_view(x.op))
    numpy, native = len(instructions) * _NUMPY_CALL + written * _NUMPY_BYTE, written * _NATIVE_BYTE
    for product in (x for x in instructions if x.op is matmul):
        size = product.dtype.itemsize
        multiplied = product.size * size * inner_length(product)
        cached = max(x.size for x in (product, *product.sources)) * size < _CACHE_BYTES
        numpy += multiplied * _BLAS_BYTE / (_blas_threads() if multiplied > 2e7 else 1)
        native += multiplied * _NATIVE_PRODUCT_BYTE * (1 if cached else 3)
    if compiling_is_free:
        return native < 0.8 * numpy  # where it is close, spare the wait
    compiling = len(traced) * len(instructions) * _COMPILING_INSTRUCTION
    if "llvmlite.binding" not in sys.modules:
        compiling += _LOADING_LLVM
    if is_compiled(traced):
        return native < numpy
    # Many short runs of one program, as in a sweep, pay for compiling together.
    asked = _steps_asked_of(hash(program_of(traced)))
    asked[0] += steps
    return compiling < asked[0] * (numpy - native)


@lru_cache(maxsize=1024)
def _steps_asked_of(program: int) -> list[int]:
    """A counter for each recent program."""
    return [0]


def _blas_threads() -> int:
    limit = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS") or ""
    return min(max(int(limit), 1) if limit.isdecimal() else os.cpu_count() or 1, 4)
