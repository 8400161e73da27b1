"""trace: a function, its gradient or a whole training step as a frozen NumPy program."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..engine.containers import mapped
from ..engine.lending import data_of
from ..engine.op import Array, Op
from ..engine.operations.elementwise import sigmoid, softplus
from ..engine.operations.reductions import mean_op
from ..engine.recording import recording
from ..engine.storage import as_floats, as_numbers
from ..engine.sweep import ancestry
from ..engine.value import Value
from .capture import Capture, Captured, capture
from .naming import argument_names, name_after
from .primitives import is_primitive
from .source import Source
from .watch import Watch


class Program:
    """What `trace` returns. Call it with arrays of the traced shapes, or read `.source`.

    It has its own copy of any parameters. If the traced function updated them, so does each call.
    """

    def __init__(self, captured: Captured, arguments: int) -> None:
        # Its gradients start cleared at each call, so only what it reads again is worth writing.
        captured = captured.writing_only(set(captured.reads).__contains__)
        listing, structure = captured.listing, captured.about
        state = dict(zip(captured.reads, listing.inputs[arguments:], strict=True))
        self._parameters = listing.inputs[:arguments]
        self._values = {x: np.array(slot.get())[()] for slot, x in state.items()}
        self._values |= {x: x.value for x in listing.constants}
        new_values = listing.outputs[len(listing.outputs) - len(captured.writes) :]
        updates = {state[slot]: new for slot, new in zip(captured.writes, new_values, strict=True)}
        self._source = Source(
            listing, arguments, lambda texts: _written(structure, iter(texts)), updates
        )
        self._function = self._source.load(self._values)

    @property
    def source(self) -> str:
        """Plain NumPy that defines `program(...)`, with the parameters as they were when traced."""
        return self._source.standalone(self._values)

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._parameters):
            raise TypeError(
                f"this program takes {len(self._parameters)} arguments, not {len(args)}"
            )
        arrays = []
        for arg, traced in zip(args, self._parameters, strict=True):
            array = as_numbers(data_of(arg))
            if array.shape != traced.shape or not np.can_cast(
                array.dtype, traced.dtype, "same_kind"
            ):
                raise ValueError(
                    f"{traced.name} was traced as {traced.dtype} of shape {traced.shape}, but is "
                    f"{array.dtype} of shape {array.shape}; trace again with such an example"
                )
            arrays.append(array.astype(traced.dtype, copy=False))
        return _mapped(lambda result: np.array(result)[()], self._function(*arrays))

    def __repr__(self) -> str:
        return f"<Program({', '.join(x.name for x in self._parameters)})>"


def trace(f: Callable[..., Any], *example_args: Any) -> Program:
    """Run f once on stand-ins for its arguments, and return what it did as a `Program`.

    Floats reach f as Values, and integer arrays as integers. Models that f uses are left untouched.

    >>> from tinygrad_bp import grad
    >>> print(trace(grad(lambda x: np.sum(x * np.sin(x))), np.zeros(3)).source)
    import numpy as np
    <BLANKLINE>
    <BLANKLINE>
    def program(x):
        return np.sin(x) + x * np.cos(x)
    <BLANKLINE>
    """
    examples = dict(
        zip(argument_names(f, len(example_args)), map(_example, example_args), strict=True)
    )

    def flat(trace: Capture) -> tuple[list[Array], Any]:
        tracers = [trace.recorder.input(example, name) for name, example in examples.items()]
        arguments = [
            Value(tracer, requires_grad=getattr(given, "requires_grad", True))
            if tracer.dtype.kind == "f"
            else tracer
            for tracer, given in zip(tracers, example_args, strict=True)
        ]
        results: list[Array] = []

        def collect(result: Any) -> bool:
            if isinstance(result, Value):
                name_after(dict.fromkeys(ancestry(result)))
            results.append(as_numbers(data_of(result)))
            return True

        with recording(True):
            return results, _mapped(collect, f(*arguments))

    options: dict[str, Any] = {
        "start_cleared": True,
        "for_reading": True,
        "whole": _is_printed_whole,
    }
    return Program(capture(flat, Watch([("f", f)]), **options), len(examples))


def _is_printed_whole(op: Op) -> bool:
    return is_primitive(op) or op in (sigmoid, softplus, mean_op)


def _example(arg: Any) -> Array:
    array = as_numbers(data_of(arg))
    return as_floats(array) if array.dtype.kind == "f" or type(arg) is int else array


def _mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply the function to the arrays inside tuples, lists and dicts."""
    return mapped(lambda part: None if part is None else function(part), nested)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _written(structure: Any, texts: Iterator[str]) -> str:
    text = repr(mapped(lambda part: part and _Verbatim(next(texts)), structure, plain=True))
    return text[1:-1] if isinstance(structure, tuple) and structure else text
