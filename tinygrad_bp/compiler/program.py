"""trace: a function, its gradient or a whole training step as a frozen NumPy program."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..engine.containers import mapped
from ..engine.lending import data_of
from ..engine.op import Array, Op, Operand
from ..engine.operations.elementwise import sigmoid, softplus
from ..engine.operations.reductions import mean_op
from ..engine.storage import as_floats, as_numbers
from ..engine.sweep import ancestry
from ..engine.value import Value
from .capture import Capture, capture, slots_among
from .naming import name_after
from .primitives import is_primitive
from .reach import reachable
from .source import Source
from .tracer import Tracer


class Program:
    """What `trace` returns. Call it with arrays of the traced shapes, or read `.source`.

    It has its own copy of any parameters. If the traced function updated them, so does each call.
    """

    def __init__(self, captured: Capture, arguments: int, structure: Any) -> None:
        listing = captured.listing
        state = listing.inputs[arguments:]
        self._parameters = listing.inputs[:arguments]
        self._values = {
            x: np.array(slot.get())[()] for x, slot in zip(state, captured.slots, strict=True)
        }
        self._values |= {x: x.value for x in listing.constants}
        new_values = listing.outputs[len(listing.outputs) - len(captured.updated) :]
        updates = {state[i]: new for i, new in zip(captured.updated, new_values, strict=True)}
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
    examples = dict(zip(_argument_names(f, example_args), map(_example, example_args), strict=True))
    structure = None

    def flat(*tracers: Tracer) -> list[Array]:
        nonlocal structure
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
                result = data_of(result)
            results.append(result if isinstance(result, Operand) else as_numbers(result))
            return True

        structure = _mapped(collect, f(*arguments))
        return results

    things = reachable({"f": f}, through_code=True)
    captured = capture(flat, examples, slots_among(things), things, whole=_is_printed_whole)
    return Program(captured, len(examples), structure)


def _is_printed_whole(op: Op) -> bool:
    return is_primitive(op) or op in (sigmoid, softplus, mean_op)


def _example(arg: Any) -> Array:
    array = as_numbers(data_of(arg))
    return as_floats(array) if array.dtype.kind == "f" or type(arg) is int else array


def _argument_names(f: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    written: list[str] = []
    with suppress(TypeError, ValueError):  # not every callable has a signature
        parameters = inspect.signature(getattr(f, "forward", f)).parameters.values()
        written = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [written[i] if i < len(written) else f"x{i or ''}" for i in range(len(args))]


def _mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply the function to the arrays inside tuples, lists and dicts."""
    return mapped(lambda part: None if part is None else function(part), nested)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _written(structure: Any, texts: Iterator[str]) -> str:
    text = repr(mapped(lambda part: part and _Verbatim(next(texts)), structure, plain=True))
    return text[1:-1] if isinstance(structure, tuple) and structure else text
