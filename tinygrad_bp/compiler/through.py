"""A gradient through a jitted call, which has kept no graph.

Its result is one node. When a sweep gets there, the function runs again, eagerly, and the sweep
goes through that graph instead. If it could not give the same graph again, that is an error.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from ..engine.containers import CONTAINERS, entries, walk
from ..engine.derivatives import leading_to
from ..engine.lending import still_holds
from ..engine.op import Array, Options
from ..engine.operations.variants import VariadicOp
from ..engine.randomness import drawing_from
from ..engine.recalling import graft, recall
from ..engine.recording import recording
from ..engine.storage import zeros_like
from ..engine.sweep import ancestry, sweep
from ..engine.tracing import current_trace
from ..engine.value import Value, new_node


def _refuse(reason: str) -> NoReturn:
    raise RuntimeError(
        f"cannot go back through this jitted call: {reason}. Call backward() inside the jitted "
        "function, or call the function without jit"
    )


class Call(tuple[Any, ...]):
    """All that it takes to make a call again, or nothing if it changed any state.

    That is: the function, a test of its variables, args, kwargs, the Values that it read, their
    data, and its random numbers.
    """

    def __reduce__(self) -> Any:
        return Call, ()  # a copy of the result leaves the function behind

    def __repr__(self) -> str:
        return getattr(self[0], "__name__", "function") if self else "step"

    def again(self) -> list[Value]:
        """The new Values among its results, with their graphs."""
        if not self:
            _refuse("it has changed parameters, gradients or buffers, or this Value is a copy")
        f, is_unchanged, args, kwargs, values, data, draws = self
        if not (all(map(still_holds, values, data)) and is_unchanged(args, kwargs)):
            _refuse("a Value or a variable that it read has been changed since")
        began = new_node(None).order
        with recording(True), drawing_from(_Replay(iter(draws))):
            result = f(*args, **kwargs)
        found = walk([("", result)], lambda _, x: entries(x) if isinstance(x, CONTAINERS) else None)
        return [x for _, x in found if isinstance(x, Value) and x.order > began]


class _Replay:
    """In the place of the random generator, it gives the numbers of the first run."""

    def __init__(self, draws: Iterator[Array]) -> None:
        self.draws = draws

    def random(self, shape: Any) -> Array:
        return next(self.draws).copy()


class _Through(VariadicOp):
    """Its inputs are the leaves that a result came from, and then the other results it did."""

    def pull_back(
        self, position: int, upstream: Array, out: Array, inputs: Sequence[Array], options: Options
    ) -> Array:
        _refuse("it has no rule of its own, only a graph that backward() and grad can go through")

    def pull_back_all(self, node: Value, upstream: Array, differentiable: bool) -> list[Array]:
        if current_trace():
            _refuse("it was made before the trace that is now under way")
        inputs: list[Any] = list(node.inputs)
        own, *others = node.options["results"]
        began = new_node(None).order
        results = node.options["call"].again()
        now, then = results[own].saved_output, node.saved_output
        scale = np.max(abs(then), initial=0, where=np.isfinite(then))
        if not np.allclose(now, then, 1e-3, 1e-3 * scale + 1e-6, equal_nan=True):
            _refuse("run again, it gives another result, so something that it reads has changed")
        leaves = inputs[: len(inputs) - len(others)]
        # Another result has a node of its own, which will pass on what arrives there.
        for place, original in zip(others, inputs[len(leaves) :], strict=True):
            graft(results[place], onto=original)
        targets, older = [*leaves, *[results[place] for place in others]], set(leaves)
        nodes = [x for x in ancestry(results[own]) if x.order > began or x in older]
        nodes = leading_to(targets, nodes)
        found = sweep(nodes, upstream, recall if differentiable else None)
        return [found[x] if x in found else zeros_like(x.saved_output) for x in targets]


def _no_forward(*args: Any, **options: Any) -> NoReturn:
    _refuse("its node cannot be run on its own")


through_jit = _Through("jit", _no_forward, _no_forward, kind="graph", selects=True)
