"""Tracing a function together with the state that it uses: parameters and optimizers' memory.

The state is swapped for tracers, the function runs as it always does, and everything is put back.
What it left in place of a tracer is an update, and becomes an output of the program.
"""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..engine.guard import is_library_code
from ..engine.lending import checkpoint, data_of, rebind, roll_back
from ..engine.op import Array, Op
from ..engine.randomness import drawing_from
from ..engine.recording import recording
from ..engine.value import Value
from ..nn.module import Module
from ..optim import Optimizer
from .listing import Listing
from .naming import name_after
from .primitives import is_primitive
from .reach import reachable
from .tracer import CompileError, Tape, Tracer, cannot_compile
from .watch import Watch

_PICKLING = ("__getstate__", "__setstate__")


class Slot(NamedTuple):
    """One array of state: the data of a Value or, given a key, an entry of an optimizer's state."""

    name: str
    value: Value
    optimizer: Any = None
    key: str = ""

    def get(self) -> Array:
        return self.optimizer.state[self.value][self.key] if self.key else data_of(self.value)

    def set(self, data: Array) -> None:
        if self.key:
            self.optimizer.state[self.value][self.key] = data
        else:
            rebind(self.value, data)


def slots_among(things: Sequence[tuple[str, Any]]) -> list[Slot]:
    """The leaf Values among these things, and the state that optimizers keep for them."""
    names: dict[Value, str] = {}
    for _, thing in things:
        for name, member in thing._walk() if isinstance(thing, Module) else ():
            if isinstance(member, Value):
                names.setdefault(member, name)
    for path, thing in things:
        if isinstance(thing, Value) and thing.op is None:
            names.setdefault(thing, thing.label or path)
    slots = [Slot(name, value) for value, name in names.items()]
    for _, thing in things:
        for group in thing.param_groups if isinstance(thing, Optimizer) else ():
            for p in group["params"]:
                slots += [Slot(f"{names[p]}.{k}", p, thing, k) for k in thing.state_of(p, group)]
    return slots


class Capture(NamedTuple):
    """The listing takes the arguments, then the slots. It gives the results, then the updates."""

    listing: Listing
    slots: list[Slot]
    updated: list[int]  # which slots


def capture(
    function: Callable[..., Sequence[Array]],
    examples: Mapping[str, Array],
    slots: list[Slot],
    things: list[tuple[str, Any]],
    whole: Callable[[Op], bool] = is_primitive,
) -> Capture:
    """Trace `function` on tracers like `examples`. `things` is all that it can reach.

    Users' code is traced twice, and refused if it does anything that a program would not repeat.
    """
    trace_once = partial(_trace_once, function, examples, slots, things, whole)
    if is_transparent(things):
        return trace_once()

    owners = {
        path: thing
        for path, thing in things
        if isinstance(thing, Module) or hasattr(thing, "param_groups")
    }
    with _refusing_side_effects(reachable(owners, through_code=False)) as check:
        first = trace_once()
        check()
        second = trace_once()
    _compare(first.listing, second.listing)
    return first


def is_transparent(things: Sequence[tuple[str, Any]]) -> bool:
    """Whether all the code among these things is the library's own, which hides no state."""
    return all(
        is_library_code(thing if hasattr(thing, "__code__") else type(thing))
        and not isinstance(thing, type)
        for _, thing in things
        if callable(thing) or hasattr(thing, "param_groups") or isinstance(thing, Value)
    )


def _trace_once(
    function: Callable[..., Sequence[Array]],
    examples: Mapping[str, Array],
    slots: list[Slot],
    things: list[tuple[str, Any]],
    whole: Callable[[Op], bool],
) -> Capture:
    tape = Tape(whole)
    values = [thing for _, thing in things if isinstance(thing, Value)]
    optimizers = [thing for _, thing in things if isinstance(thing, Optimizer)]
    carried = {slot.value for slot in slots}
    originals: dict[Value, tuple[Any, ...]] = {}

    def remember(value: Value) -> None:
        originals.setdefault(value, checkpoint(value))

    def put_back() -> None:
        tape.close()
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.state = state
        for value, fields in originals.items():
            if value in carried or any(isinstance(x, Tracer) for x in checkpoint(value)):
                roll_back(value, fields)

    def on_sweep(gradients: dict[Value, Array]) -> None:
        name_after(gradients)
        for node in gradients:
            if not isinstance(
                node.saved_output, Tracer
            ):  # backward is about to leave a tracer in it
                remember(node)

    states = [optimizer.state for optimizer in optimizers]
    for value in [*carried, *values]:
        remember(value)

    def record() -> Capture:
        tape.on_sweep = on_sweep
        arguments = [tape.input(example, name) for name, example in examples.items()]
        before = [tape.input(slot.get(), slot.name) for slot in slots]
        for optimizer in optimizers:
            optimizer.state = {p: dict(state) for p, state in optimizer.state.items()}
        for slot, tracer in zip(slots, before, strict=True):
            if not slot.key:
                slot.value.grad = None
            slot.set(tracer.snapshot())

        results = _traced_call(tape, function, arguments)
        if any(isinstance(data_of(value), Tracer) for value in originals.keys() - carried):
            raise cannot_compile("the step updates a Value that is not part of the model")
        known = {(slot.value, slot.key) for slot in slots}
        for p, state in (item for optimizer in optimizers for item in optimizer.state.items()):
            if new := [key for key in state if (p, key) not in known]:
                raise cannot_compile(
                    f"the optimizer's state {new[0]!r} is not in its initial_state"
                )
        updated = [i for i, slot in enumerate(slots) if not before[i].holds_same(slot.get())]
        updates = [_as_update(tape, slots[i], before[i]) for i in updated]
        return Capture(tape.listing([*results, *updates]), slots, updated)

    try:
        captured = record()
        put_back()  # not in a `finally`, which Ctrl-C could cut short
    except BaseException:
        put_back()
        raise
    return captured


def _traced_call(tape: Tape, function: Callable[..., Any], arguments: list[Tracer]) -> Any:
    try:
        with drawing_from(tape), recording(True):
            return function(*arguments)
    except CompileError:
        raise
    except Exception as error:  # NumPy and SciPy turn a tracer's refusal into errors of their own
        if tape.refusal is None:
            raise
        raise tape.refusal from error


def _as_update(tape: Tape, slot: Slot, before: Tracer) -> Array:
    after = tape.lift(slot.get())
    if after.shape != before.shape or after.dtype.kind != before.dtype.kind:
        raise cannot_compile(f"the step changes the shape or the type of {slot.name}")
    return after.astype(before.dtype)


@contextmanager
def _refusing_side_effects(things: list[tuple[str, Any]]) -> Iterator[Callable[[], None]]:
    """Yields a check that no attribute or random state has changed. Either is put back."""
    watch = Watch(things, carried={thing for _, thing in things if isinstance(thing, Value)})
    streams: list[tuple[str, Callable[[], Any], Callable[[Any], Any]]] = [
        ("np.random", np.random.get_state, np.random.set_state),
        ("the random module", random.getstate, random.setstate),
    ]
    for path, thing in things:
        if isinstance(thing, np.random.Generator):
            thing = thing.bit_generator
        if isinstance(thing, np.random.BitGenerator | np.random.RandomState | random.Random):
            names = ("getstate", "setstate") if isinstance(thing, random.Random) else _PICKLING
            streams.append((path, getattr(thing, names[0]), getattr(thing, names[1])))
    states = [get() for _, get, _ in streams]

    def check() -> None:
        for (name, get, _), state in zip(streams, states, strict=True):
            if pickle.dumps(get()) != pickle.dumps(state):
                raise cannot_compile(
                    f"the step draws from {name}, and a program would repeat those numbers "
                    "(ops.random_like draws new ones)"
                )
        if changes := watch.changes():
            raise cannot_compile(
                f"the step changes {changes[0]}, which a program would not do again"
            )

    try:
        yield check
        check()
    except BaseException:
        watch.restore()
        for (_, _, put), state in zip(streams, states, strict=True):
            put(state)
        raise


def _compare(first: Listing, second: Listing) -> None:
    lines = zip(first.text().splitlines(), second.text().splitlines(), strict=False)
    differences = [f"`{a}` became `{b}`" for a, b in lines if a != b] or [
        f"an array of shape {a.shape} changed"
        for a, b in zip(first.constants, second.constants, strict=True)
        if a.value.tobytes() != b.value.tobytes()
    ]
    if differences:
        raise cannot_compile(
            f"two traces of the step differ ({differences[0]}), so it depends on state that "
            "changes, such as a counter or a random generator"
        )
