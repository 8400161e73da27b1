"""A traced call as one generated Python function: check, read the state, run, and write it back.

It is generated because a small step takes about a microsecond, and so do a dozen Python calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from ..engine import lending
from ..engine.containers import Named
from ..engine.randomness import generator
from ..engine.recording import is_recording
from ..engine.tracing import TRACES, is_transformed
from ..engine.value import Value
from .arguments import Arguments, is_input, named_leaves
from .backends import Runner, estimate, undraw
from .capture import Capture, Captured, capture
from .effects import refusing_output
from .errors import ChangesState, CompileError, cannot_compile
from .native.ir import Unsupported
from .results import Results
from .slots import Data, Script
from .through import Call
from .watch import Check, Watch, guard


class Miss(NamedTuple):
    """What a program gives for a call that it was not made for."""

    passed: int  # how many checks
    what: str  # has changed


def runner_for(captured: Captured, floats: Sequence[bool], is_native: bool) -> Runner:
    """`floats` says which of the arguments are Python floats."""
    numbers = [slot.is_number for slot in captured.reads]
    return Runner(
        captured.listing, [*floats, *numbers, *[False for _ in captured.draws]], is_native
    )


def running(
    script: Script, captured: Captured, runner: Runner, arguments: Sequence[str], otherwise: str
) -> list[str]:
    """Lines that leave the outputs in o0, o1 and so on, or else return `otherwise`."""
    name = script.name
    draws = [f"r{i}" for i in range(len(captured.draws))]
    inputs = "".join(
        f"{x}, " for x in [*arguments, *[x.reading(script) for x in captured.reads], *draws]
    )
    lines = [
        f"outputs = {name(runner.run)}({inputs})",
        f"if type(outputs) is not tuple: outputs = {name(runner.recover)}(({inputs}))",
    ]
    if draws:
        lines = [
            f"random = {name(generator)}().random",
            *[
                f"{x} = random({shape or ''})" if shape else f"{x} = random(())[()]"
                for x, shape in zip(draws, captured.draws, strict=True)
            ],
            "outputs = None",
            "try:",
            *[f"    {line}" for line in lines],
            "finally:",
            f"    if type(outputs) is not tuple: {name(undraw)}({captured.drawn})",
        ]
    outputs = "".join(f"o{i}, " for i in range(len(captured.listing.outputs)))
    return [*lines, f"if outputs is None: return {otherwise}", f"({outputs}) = outputs"]


def storing(script: Script, captured: Captured) -> list[str]:
    """Lines that update the state. They make no call, so Ctrl-C cannot stop them halfway."""
    first = len(captured.listing.outputs) - len(captured.writes)
    before, lines = [], []
    for i, slot in enumerate(captured.writes, first):
        if slot.is_number:
            before.append(f"o{i} = float(o{i})")
        lines.append(slot.writing(script, f"o{i}"))
    return [*before, *lines, *[slot.writing(script, "None") for slot in captured.clears]]


class CompiledCall:
    """`call(args, kwargs)` does what f would for a call like the traced one, or gives a Miss."""

    def __init__(
        self, f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.runner: Runner | None = None
        self.seconds = 0.0  # roughly what a call saves
        self.too_slow_to_watch: str | None = None
        leaves = named_leaves(f, args, kwargs)
        # A backward pass inside would have to go on into such an argument's graph.
        if any(isinstance(x, Value) and x.op is not None for _, x in leaves):
            script = Script()
            arguments = Arguments(f, args, kwargs, script, None)
            self._define(script, arguments, arguments.checks, self._eagerly(script, f))
            return

        objects = [(path, x) for path, x in leaves if not (is_input(x) or isinstance(x, Value))]
        watch = Watch(roots := [("f", f), *objects])
        try:
            captured = _traced(f, args, kwargs, watch)
        except ChangesState:
            if not _settles(f, args, kwargs, roots):
                raise
            script = Script()
            arguments = Arguments(f, args, kwargs, script, None)
            checks = [*arguments.checks, *Watch(roots).checks(script, ())]
            self._define(script, arguments, checks, self._eagerly(script, f))
            return
        script, arguments, results = captured.about
        checks = [*arguments.checks, *_state_checks(script, arguments, captured, watch)]
        times = estimate(captured.listing)
        watching, heaviest = watch.heaviest()
        if watching > 3 * times.numpy + 20e-6:
            self.too_slow_to_watch = heaviest
            self._define(script, arguments, arguments.checks, self._eagerly(script, f))
        elif any(value.op is not None for value in captured.values):
            self._define(script, arguments, checks, self._eagerly(script, f))
        else:
            self.runner, self.seconds = (
                _fastest(captured, arguments, times.native_is_worth_a_wait),
                times.numpy,
            )
            miss = script.name(
                Miss(len(checks) + 2, "the shape or the dtype of a parameter or a state")
            )
            body = running(script, captured, self.runner, arguments.inputs, miss)
            if results.needs_call:
                body.append(f"call = {_call_source(f, script, arguments, captured, checks)}")
            body += [*results.lines, f"result = {results.expression}", *storing(script, captured)]
            self._define(script, arguments, checks, [*body, "return result"])

    @staticmethod
    def _eagerly(script: Script, f: Callable[..., Any]) -> list[str]:
        return [f"return {script.name(f)}(*args, **kwargs)"]

    def _define(
        self, script: Script, arguments: Arguments, checks: list[Check], body: list[str]
    ) -> None:
        name = script.name
        checks = [
            Check("", f"not ({name(TRACES)} and {name(is_transformed)}())"),
            *checks,
            Check("no_grad", f"{name(is_recording)}() is {is_recording()}"),
        ]
        lines = guard(checks, lambda passed, what: name(Miss(passed, what)))
        self.counts = script.globals
        self.counts["hits"] = 0
        self.call = script.function("args, kwargs", ["global hits", *lines, "hits += 1", *body])
        self.objects = arguments.objects


def _traced(
    f: Callable[..., Any], args: Any, kwargs: Any, watch: Watch, **options: Any
) -> Captured:
    def traceable(trace: Capture) -> tuple[list[Any], Any]:
        script = Script()
        arguments = Arguments(f, args, kwargs, script, trace)
        result = f(*arguments.stand_ins[0], **arguments.stand_ins[1])
        if path := arguments.changed():
            trace.refuse(f"writes into its argument, at {path} (return the new one instead)")
        results = Results(result, script, trace)
        return results.outputs, (script, arguments, results)

    with refusing_output():
        captured = capture(traceable, watch, **options)
    if captured.is_shown_at is not None:
        raise cannot_compile(
            f"{captured.is_shown_at or 'the step '}turns data into text (return it instead)"
        )
    return captured


def _settles(f: Callable[..., Any], args: Any, kwargs: Any, roots: list[Named]) -> bool:
    """Whether a second call would change nothing more, as after `eval()` or filling a cache."""
    before = Watch(roots)
    try:
        _traced(f, args, kwargs, before, checks_effects=False)
        _traced(f, args, kwargs, Watch(roots))
    except CompileError:
        return False
    finally:
        before.undo()
    return True


def _fastest(captured: Captured, arguments: Arguments, is_native: bool) -> Runner:
    try:
        return runner_for(captured, arguments.floats, is_native)
    except Unsupported:
        return runner_for(captured, arguments.floats, is_native=False)


def _state_checks(
    script: Script, arguments: Arguments, captured: Captured, watch: Watch
) -> list[Check]:
    checks = list(watch.checks(script, captured.free))
    for slot, is_there in captured.assumes.items():
        what = f"whether {watch.path_of(slot.value) or 'a Value'} has a gradient"
        checks.append(Check(what, f"({slot.reading(script)} is not None) is {is_there}"))
    read = set(captured.reads)  # running the program checks these
    for value in [value for value in captured.values if Data(value) not in read]:
        dtype = f"{Data(value).reading(script)}.dtype == {script.name(value.dtype)}"
        checks.append(Check(f"the dtype of {watch.path_of(value) or 'a Value'}", dtype))
    if arguments.values:
        # The program takes each for a Value of its own, and none for one that it has anyway.
        given = f"{{{', '.join(map(script.name, arguments.values))}}}"
        others = script.name(watch.values.keys() - arguments.values)
        source = f"len(given := {given}) == {len(arguments.values)} and {others}.isdisjoint(given)"
        checks.append(Check("which Values are passed", source))
    return checks


def _call_source(
    f: Callable[..., Any],
    script: Script,
    arguments: Arguments,
    captured: Captured,
    checks: list[Check],
) -> str:
    """Source for what through.py needs in order to make the call again."""
    name = script.name
    if captured.writes or captured.clears or not all(type(x) is Data for x in captured.reads):
        return name(Call())

    @cache
    def test() -> Callable[..., bool]:
        return script.function("args, kwargs", [*guard(checks, lambda *_: "False"), "return True"])

    def is_unchanged(args: Any, kwargs: Any) -> bool:
        return test()(args, kwargs)

    values = [name(value) for value in captured.values]
    tuples = [
        values,
        [lending.LASTING_DATA_OF.format(value) for value in values],
        [f"r{i}" for i in range(len(captured.draws))],
    ]
    listed = ", ".join(f"({''.join(f'{x}, ' for x in part)})" for part in tuples)
    return f"{name(Call)}(({name(f)}, {name(is_unchanged)}, {arguments.copy}, {listed}))"
