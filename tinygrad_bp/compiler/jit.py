"""jit: a function that runs as a compiled program whenever one fits the call."""

from __future__ import annotations

import sys
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import reduce, update_wrapper
from time import perf_counter
from types import MethodType
from typing import Any

from ..engine.lending import data_of
from ..engine.op import Operand
from ..engine.tracing import is_transformed
from .arguments import named_leaves
from .calls import CompiledCall, Miss
from .capture import collecting_later

_MOST_PROGRAMS = 64  # for one function
_FREE_TRACES = 3  # for each cause. Any more have to be earned
_SHARE_FOR_TRACING = 0.2  # of the time that eager calls take
_MISSES_TO_GIVE_UP = 8
_NOTHING_YET = Miss(-1, "an object among its arguments")  # whose program has gone with it


def jit(f: Callable[..., Any]) -> Jitted:
    """Do what f does as machine code, or raise a CompileError that says why not.

    f can be a whole training step. It updates the real parameters, gradients and optimizers.

    >>> from tinygrad_bp import Value
    >>> w = Value(3.0)
    >>> @jit
    ... def step(rate):
    ...     w.grad = None
    ...     (w * w).backward()
    ...     w.data -= rate * w.grad
    >>> step(0.25), step(0.125), w.item()
    (None, None, 1.125)
    """
    if not callable(f) or isinstance(f, type):
        raise TypeError(f"jit takes a function or a model, as in @jit, not {f!r:.60}")
    return Jitted(f)


class Jitted:
    """What `jit` returns. It keeps a program for each way in which it has been called."""

    __wrapped__: Callable[..., Any]

    def __init__(self, f: Callable[..., Any]) -> None:
        update_wrapper(self, f, updated=())
        self._programs: list[CompiledCall] = []  # the latest to be used comes first
        self._latest: CompiledCall | None = None
        self._call: Callable[[Any, Any], Any] = _miss
        self._allowance = _Allowance()
        self._lock = threading.RLock()
        self._backend: str | None = None
        self._has_warned = False

    @property
    def backend(self) -> str | None:
        """How the latest call ran: "native", "numpy" or "eager". None before the first."""
        return self._backend

    @property
    def source(self) -> str | None:
        """The program of the latest call as NumPy source, or None if there was none."""
        if self._latest is None or self._latest.runner is None:
            return None
        runner = self._latest.runner
        return runner.source.standalone({x: x.value for x in runner.listing.constants})

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._call(args, kwargs)
        return self._call_another(args, kwargs) if type(result) is Miss else result

    def _call_another(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_transformed():  # it becomes part of that program, or is batched with the rest
            return self.__wrapped__(*args, **kwargs)
        if self._allowance.is_resting():
            return self._call_eagerly(args, kwargs)
        closest, known, began = _NOTHING_YET, self._programs, perf_counter()
        for program in known:
            result = program.call(args, kwargs)
            if type(result) is not Miss:
                self._use(program)
                return result
            closest = max(closest, result)
        if not self._allowance.permits(closest.what, known):
            if self._allowance.gives_up(perf_counter() - began):
                self._warn(f"{closest.what} changes at nearly every call, and the program with it")
            return self._call_eagerly(args, kwargs)
        leaves = named_leaves(self.__wrapped__, args, kwargs)
        if any(isinstance(data_of(x), Operand) for _, x in leaves):
            return self._call_eagerly(args, kwargs)  # such as a masked gradient, inside a rule

        with self._lock:
            if not set(self._programs) <= set(known):  # another thread has just made one
                return self._call_another(args, kwargs)
            program = self._compile(args, kwargs, closest.what)
        result = program.call(args, kwargs)
        # It misses only if another thread has changed something, or an array cannot be compared.
        return self._call_eagerly(args, kwargs) if type(result) is Miss else result

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any], cause: str) -> CompiledCall:
        began = perf_counter()
        with collecting_later():
            program = CompiledCall(self.__wrapped__, args, kwargs)
        self._allowance.spend(cause, perf_counter() - began)
        while program.objects:  # the program goes when an object that it was made for does
            weakref.finalize(
                program.objects.pop(), _forget, weakref.ref(self), weakref.ref(program)
            )
        if program.too_slow_to_watch:
            self._warn(
                f"to see whether {program.too_slow_to_watch} has changed would take longer than "
                "the call itself. Pass the part that it needs as an argument, or make it a Value"
            )
        self._use(program)
        return program

    def _use(self, program: CompiledCall) -> None:
        others = [other for other in self._programs if other is not program]
        self._programs = [program, *others[: _MOST_PROGRAMS - 1]]
        self._latest, self._call = program, program.call
        self._backend = program.runner.backend if program.runner else "eager"
        self._allowance.misses = 0

    def _call_eagerly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._latest, self._call, self._backend = None, _miss, "eager"
        began = perf_counter()
        result = self.__wrapped__(*args, **kwargs)
        self._allowance.ran_eagerly(perf_counter() - began)
        return result

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned, level = True, 1
            while sys._getframe(level - 1).f_code.co_filename == __file__:
                level += 1
            name = getattr(self, "__name__", "a jitted function")
            warnings.warn(f"{name} runs eagerly: {reason}", stacklevel=level)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        """By name if it has one, as a function is pickled, and in any case without programs."""
        with suppress(AttributeError, KeyError):
            name = vars(self)["__qualname__"]
            if reduce(getattr, name.split("."), sys.modules[self.__module__]) is self:  # type: ignore[comparison-overlap]
                return name
        return jit, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def _miss(args: Any, kwargs: Any) -> Miss:
    return _NOTHING_YET


def _forget(jitted: weakref.ref[Jitted], program: weakref.ref[CompiledCall]) -> None:
    if (function := jitted()) is not None:
        function._allowance.collect(function._programs)
        function._programs = [other for other in function._programs if other is not program()]
        if function._latest is program():
            function._latest, function._call = None, _miss


class _Allowance:
    """Whether a function can afford another program, so that jit never costs much.

    It earns the time that its programs save, and a share of the time that it runs eagerly.
    """

    def __init__(self) -> None:
        self.traces: Counter[str] = Counter()  # by cause
        self.earned = self.price = self.eager = 0.0  # in seconds
        self.misses = 0  # in a row
        self.rest = 0  # the calls to come that do not even look for a program

    def collect(self, programs: list[CompiledCall]) -> None:
        for program in programs:
            if program.counts["hits"] and program.runner:
                self.earned += program.counts["hits"] * max(program.seconds, self.eager)
                program.counts["hits"] = 0

    def ran_eagerly(self, seconds: float) -> None:
        self.earned += _SHARE_FOR_TRACING * seconds
        self.eager = min(seconds, 1.1 * self.eager or seconds)  # a slow moment hardly counts

    def permits(self, cause: str, programs: list[CompiledCall]) -> bool:
        self.collect(programs)
        self.earned = min(self.earned, 4 * self.price)
        return self.traces[cause] < _FREE_TRACES or self.earned >= self.price

    def spend(self, cause: str, seconds: float) -> None:
        self.traces[cause] += 1
        self.earned, self.price = max(self.earned - seconds, 0), seconds

    def gives_up(self, looking: float) -> bool:
        """Note a call that found no program. After several, if looking is costly, it rests."""
        self.misses += 1
        if self.misses >= _MISSES_TO_GIVE_UP and looking > 0.1 * self.eager:
            self.rest = min(self.misses, 32)
        return self.misses >= _MISSES_TO_GIVE_UP

    def is_resting(self) -> bool:
        self.rest -= 1
        return self.rest >= 0
