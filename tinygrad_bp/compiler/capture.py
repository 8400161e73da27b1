"""Tracing a function together with the state that it turns out to use.

A Value, or an entry of an optimizer's state, becomes an input of the program when the function
first reads it. What the function leaves in its place is an output. The real state is not touched.
"""

from __future__ import annotations

import gc
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from ..engine.containers import entries
from ..engine.lending import data_of, gradient_of
from ..engine.op import Array, Op
from ..engine.randomness import drawing_from
from ..engine.standins import StandIn
from ..engine.tracing import Trace, run_traced, untraced
from ..engine.value import Value
from .effects import refusing_side_effects
from .errors import CompileError, cannot_compile
from .listing import Listing
from .naming import name_after, names_in_models
from .primitives import is_primitive
from .slots import Data, Entry, Gradient, Slot
from .tracer import Recorder, Tracer
from .watch import Watch, same

_SHORT = 2000  # instructions, up to which a second trace costs next to nothing


class Captured(NamedTuple):
    """The listing takes the arguments, the slots that it `reads` and then its random numbers.

    It gives the results, and then the new contents of the slots that it `writes`.
    """

    listing: Listing
    reads: list[Slot]
    draws: list[tuple[int, ...]]  # the shape of each array of random numbers
    writes: list[Slot]
    clears: list[Gradient]  # it leaves these without a gradient
    assumes: dict[Gradient, bool]  # whether each gradient that it looked at was there
    free: set[Entry]  # the entries that it takes as inputs, if at all
    about: Any  # whatever else the function had to say
    values: list[Value]  # all that it used of those that were there before
    is_shown_at: str | None  # where it turned data into text

    @property
    def arguments(self) -> int:
        return len(self.listing.inputs) - len(self.reads) - len(self.draws)

    @property
    def drawn(self) -> int:
        """How many random numbers it takes."""
        return sum(map(math.prod, self.draws))

    def writing_only(self, is_kept: Callable[[Slot], bool]) -> Captured:
        first = len(self.listing.outputs) - len(self.writes)
        written = zip(self.writes, self.listing.outputs[first:], strict=True)
        kept = {slot: new for slot, new in written if is_kept(slot)}
        listing = self.listing.with_outputs([*self.listing.outputs[:first], *kept.values()])
        return self._replace(
            listing=listing, writes=[*kept], clears=[*filter(is_kept, self.clears)]
        )


class Capture(Trace):
    """One trace. Gradients `start_cleared` if the program is not to add to earlier ones."""

    def __init__(self, watch: Watch, recorder: Recorder, start_cleared: bool) -> None:
        super().__init__()
        self.watch, self.recorder, self.start_cleared = watch, recorder, start_cleared
        self.before: dict[Slot, Tracer] = {}
        self.assumes: dict[Gradient, bool] = {}
        self.free: set[Entry] = set()
        self._names = names_in_models(watch.things.values())
        self._mirrors: dict[int, tuple[str, Any, Any]] = {}

    def refuse(self, problem: str) -> NoReturn:
        self.recorder.refuse(problem)

    def name_of(self, value: Value) -> str:
        return self._names.get(value) or value.label or self.watch.path_of(value) or "value"

    def read(self, slot: Slot, name: str) -> Tracer:
        """A stand-in for what a slot holds when the program starts."""
        if slot not in self.before:
            with untraced():
                self.before[slot] = self.recorder.input(slot.get(), name)
        return self.before[slot].snapshot()

    def stand_in(self, value: Value, field: Literal["data", "gradient"]) -> Array:
        if field == "data":
            self.watch.values.setdefault(value, value.requires_grad)
            return self.read(Data(value), self.name_of(value))
        if self.start_cleared:
            return None
        with untraced():
            is_there = self.assumes[Gradient(value)] = gradient_of(value) is not None
        return self.read(Gradient(value), f"grad.{self.name_of(value)}") if is_there else None

    def mirror(self, name: str, original: Any, is_state: Callable[[Any], bool]) -> Any:
        if id(original) in self._mirrors:
            return self._mirrors[id(original)][2]
        copy = original.copy()
        self._mirrors[id(original)] = name, original, copy
        for key, part in entries(original):
            if isinstance(part, list | dict):
                label = self.name_of(key) if isinstance(key, Value) else f"{name}[{key!r}]"
                copy[key] = self.mirror(label, part, is_state)
            elif isinstance(original, dict) and is_state(key):
                entry = Entry(original, key)
                # Code that holds this very dict would read the number itself, so that must stay.
                if id(original) not in self.watch.held_directly:
                    self.free.add(entry)
                if not (entry.is_number and self.recorder.tape.for_reading):
                    copy[key] = self.read(entry, key if entry.is_number else f"{name}.{key}")
        self.watch.add([(name, original)], skipping=is_state)
        return copy

    def updates(self) -> dict[Slot, Array]:
        """What the function has left in each slot that it changed."""
        found: dict[Slot, Array] = {}
        for value, shadow in self.shadows.items():
            found[Data(value)] = data_of(shadow)
            if value in self.used_gradients:
                found[Gradient(value)] = gradient_of(shadow)
        for name, original, copy in self._mirrors.values():
            if len(copy) != len(original) or (
                isinstance(copy, dict) and copy.keys() != original.keys()
            ):
                new = [key for key in copy if isinstance(copy, dict) and key not in original]
                if new and isinstance(new[0], str):
                    raise cannot_compile(
                        f"the state {new[0]!r} is not in the optimizer's initial_state"
                    )
                raise _changes(name)
            for key, part in entries(original):
                if isinstance(original, dict) and Entry(original, key) in self.before:
                    entry = Entry(original, key)
                    found[entry] = copy[key]
                    if entry not in self.free and not self._is_unchanged(entry, copy[key]):
                        raise cannot_compile(
                            f"the step changes {key!r} in {self.watch.path_of(original)}, and "
                            "holds that dict itself (reach it through the optimizer)"
                        )
                elif not same(copy[key], self._mirrors.get(id(part), (part,))[-1]):
                    raise _changes(f"{name}[{key!r}]")
        return {slot: new for slot, new in found.items() if not self._is_unchanged(slot, new)}

    def _is_unchanged(self, slot: Slot, new: Array) -> bool:
        if slot in self.before:
            return self.before[slot].holds_same(new)
        return new is None and slot in self.assumes

    def conformed(self, slot: Slot, new: Array) -> Array:
        """An entry keeps its shape and its dtype, as the data and the gradient of a Value do."""
        if not isinstance(slot, Entry):
            return new
        old, new = self.before[slot], new if isinstance(new, StandIn) else np.asarray(new)
        if new.shape != old.shape or new.dtype.kind != old.dtype.kind:
            raise cannot_compile(
                f"the step changes the shape or the type of {old.instruction.name}"
            )
        return new.astype(old.dtype)


# Makes its arguments with `capture.recorder.input`, and gives its results and anything else.
Traceable = Callable[[Capture], tuple[Sequence[Array], Any]]


def capture(
    function: Traceable,
    watch: Watch,
    *,
    start_cleared: bool = False,
    for_reading: bool = False,
    checks_effects: bool = True,
    whole: Callable[[Op], bool] = is_primitive,
) -> Captured:
    """Trace a function. It is refused if it does anything that a program would not repeat."""

    def trace_once() -> Captured:
        recorder = Recorder(for_reading, whole)
        recorder.on_sweep = name_after
        recorder.tape.is_captured = watch.has_array_like
        trace = Capture(watch, recorder, start_cleared)
        try:
            return run_traced(trace, partial(_record, function, trace))  # type: ignore[no-any-return]
        finally:
            recorder.is_closed = True

    if not (watch.has_users_code and checks_effects):
        return trace_once()
    with refusing_side_effects(watch):
        first = trace_once()
    watch.add([(name, sys.modules.get(name)) for name in watch.imports])  # now they are loaded
    # State that cannot be seen, such as a clock, shows as a difference between two traces.
    if watch.may_hide_state or len(first.listing.instructions) < _SHORT:
        with refusing_side_effects(watch):
            _compare(first, trace_once())
    for path, thing in watch.things.values():
        if hasattr(type(thing), "__next__"):
            raise cannot_compile(f"the step uses {path}, and a program would not move that on")
    return first


@contextmanager
def collecting_later() -> Iterator[None]:
    """Pause Python's cycle collector, which would go through a growing program again and again."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _record(function: Traceable, trace: Capture) -> Captured:
    recorder = trace.recorder
    try:
        with drawing_from(recorder), np.errstate():
            results, about = function(trace)
    except CompileError:
        raise
    except Exception as error:  # NumPy and SciPy turn a tracer's refusal into errors of their own
        if recorder.refusal is None:
            raise
        raise recorder.refusal from error
    if recorder.refusal is not None:  # the function caught it, and went a way of its own
        raise recorder.refusal
    if name := recorder.tape.failed_on_data:
        raise cannot_compile(f"the step catches an error of {name}, and so branches on data")

    updates = trace.updates()
    writes = {slot: trace.conformed(slot, new) for slot, new in updates.items() if new is not None}
    listing = recorder.listing([*results, *writes.values()])
    state = {tracer.instruction: slot for slot, tracer in trace.before.items()}
    arguments = [x for x in recorder.tape.inputs if x not in state]
    used = [x for x in state if x in listing.needed]
    listing.inputs = [*arguments, *used, *recorder.tape.draws]
    clears = [slot for slot in updates if slot not in writes and isinstance(slot, Gradient)]
    return Captured(
        listing,
        reads=[state[x] for x in used],
        draws=[x.shape for x in recorder.tape.draws],
        writes=list(writes),
        clears=clears,
        assumes=trace.assumes,
        free=trace.free,
        about=about,
        values=list(trace.shadows),
        is_shown_at=recorder.shown_at,
    )


def _changes(path: str) -> CompileError:
    return cannot_compile(f"the step changes {path}, which a program would not do again")


def _compare(first: Captured, second: Captured) -> None:
    a, b = first.listing, second.listing
    differences = [
        f"`{x}` became `{y}`" for x, y in zip(a.lines(), b.lines(), strict=False) if x != y
    ]
    if not differences and (first.reads, first.writes) != (second.reads, second.writes):
        differences.append("it used other Values")
    for x, y in zip(a.constants, b.constants, strict=False):
        if x.value.tobytes() != y.value.tobytes():
            differences.append(
                f"an array of shape {x.shape} changed" if x.shape else f"{x.value} became {y.value}"
            )
    if differences:
        raise cannot_compile(
            f"two traces of the step differ ({differences[0]}), so it depends on state that "
            "changes, such as a counter or a random generator"
        )
