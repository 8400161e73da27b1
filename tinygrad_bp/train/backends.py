"""The ways to run a job's steps, and which should finish first, compiling included."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from ..compiler.backends import estimate
from ..compiler.calls import runner_for, running, storing
from ..compiler.capture import Capture, Captured, capture, collecting_later
from ..compiler.errors import cannot_compile
from ..compiler.native.batches import fits_one_loop, program_of
from ..compiler.native.ir import Unsupported
from ..compiler.native.library import is_compiled
from ..compiler.slots import Data, Entry, Script
from ..compiler.watch import Watch
from ..optim.base import RATE
from .job import Backend, Job
from .native_loop import NativeLoop

_STEPS_TO_REPAY_A_TRACE = 60
_PRODUCTS_THAT_DWARF_PYTHON = 1e8  # multiplications in a forward pass
_LOADING_LLVM, _COMPILING_INSTRUCTION = 0.035, 1.1e-3  # seconds
_STEP_IN_PYTHON = 8e-6  # to fetch a batch and store the results, around a NumPy program

Step = Callable[..., Any]  # takes the arrays of a batch, and gives its Results


class PythonLoop:
    """Calls a step for each batch. `steps` has one for each number of rows."""

    def __init__(self, job: Job, name: str, steps: Mapping[int, Step], draws: bool) -> None:
        self.job, self.name, self.steps, self.draws = job, name, steps, draws
        self.most_steps = 1 if name == "eager" else sys.maxsize

    def run(self, start: int, stop: int) -> bool:
        rows = self.job.rows
        _, losses, metrics, loss_counts, metric_counts = rows.plan
        for step in range(start, stop):
            batch = rows.batch(step)
            if (results := self.steps[len(batch[0])](*batch)) is None:
                return False
            losses[step], metrics[step], loss_counts[step], metric_counts[step] = results
        return True


def eager(job: Job) -> Backend:
    return PythonLoop(job, "eager", dict.fromkeys(job.rows.batch_sizes, job.step), draws=False)


@collecting_later()
def choose(job: Job, compile: bool | str | None, steps: int, watch: Watch) -> Backend:
    if compile is False or (compile is None and not _worth_tracing(job, steps, watch)):
        return eager(job)
    traced = {rows: trace_step(job, rows, watch) for rows in job.rows.batch_sizes}
    if compile == "native" or (compile != "numpy" and _native_wins(traced, steps, bool(compile))):
        try:
            return NativeLoop(job, traced) if fits_one_loop(traced) else _calling(job, traced, True)
        except Unsupported as error:
            if compile == "native":
                raise cannot_compile(
                    f"{error} has no native form; compile=True uses NumPy"
                ) from None
    return _calling(job, traced, is_native=False)


def trace_step(job: Job, rows: int, watch: Watch) -> Captured:
    """The step on a batch of so many rows."""

    def step(trace: Capture) -> tuple[Any, None]:
        batch = [trace.recorder.input(array[:rows], "batch") for array in job.rows.arrays]
        # An Optimizer hands its rates to a trace. Code that holds a group's dict reads that.
        held = [rate for rate in job.rates if id(rate.holder) in watch.held_directly]
        own = [rate.holder["lr"] for rate in held]
        for rate in held:
            rate.holder["lr"] = trace.read(rate, "lr")
        results = job.step(*batch)
        for rate, number in zip(held, own, strict=True):
            if not trace.before[rate].holds_same(rate.holder["lr"]):
                raise cannot_compile(_CHANGES_THE_RATE)
            rate.holder["lr"] = number
        return results, None

    captured = capture(step, watch, start_cleared=True)
    if not set(job.rates).isdisjoint(captured.writes):
        raise cannot_compile(_CHANGES_THE_RATE)
    # fit checks the rates itself, and so can spare each step that.
    captured.listing.drop_checks(lambda options: options["what"] == RATE)
    leaves = set(job.leaves)
    if any(type(slot) is Data and slot.value not in leaves for slot in captured.writes):
        raise cannot_compile("the step updates a Value that is not part of the model")
    return captured.writing_only(lambda slot: isinstance(slot, Entry) or slot.value in leaves)


_CHANGES_THE_RATE = "the step changes the learning rate (fit has `schedule`)"


def _calling(job: Job, traced: Mapping[int, Captured], is_native: bool) -> Backend:
    """A loop in Python around programs like those of `jit`, which here need no checks."""
    steps, names = {}, [f"a{i}" for i in range(len(job.rows.arrays))]
    for rows, captured in traced.items():
        script, runner = Script(), runner_for(captured, [False for _ in names], is_native)
        lines = running(script, captured, runner, names, "None") + storing(script, captured)
        steps[rows] = script.function(", ".join(names), [*lines, "return o0, o1, o2, o3"])
    draws = any(captured.draws for captured in traced.values())
    return PythonLoop(job, "native" if is_native else "numpy", steps, draws)


def _worth_tracing(job: Job, steps: int, watch: Watch) -> bool:
    products = job.rows.batch_size * sum(p.size for p in job.trained)
    long_enough = steps >= len(job.rows.batch_sizes) * _STEPS_TO_REPAY_A_TRACE
    return long_enough and products < _PRODUCTS_THAT_DWARF_PYTHON and not watch.has_other_code


def _native_wins(traced: Mapping[int, Captured], steps: int, compiling_is_free: bool) -> bool:
    listings = [captured.listing for captured in traced.values()]
    times = estimate(listings[0])
    if compiling_is_free or times.native > times.numpy:
        return times.native_is_worth_a_wait
    if is_compiled(program := program_of(traced)):
        return True
    compiling = min(sum(len(x.instructions) for x in listings), 800) * _COMPILING_INSTRUCTION
    if "llvmlite.binding" not in sys.modules:
        compiling += _LOADING_LLVM
    # Many short runs of one program, as in a sweep, pay for compiling together.
    asked = _steps_asked_of(hash(program))
    asked[0] += steps
    return compiling < asked[0] * (times.numpy + _STEP_IN_PYTHON - times.native)


@lru_cache(maxsize=1024)
def _steps_asked_of(program: int) -> list[int]:
    """A counter for each recent program."""
    return [0]
