"""Derivatives as Values, which can be differentiated again: gradients, grad, vjp and jvp."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .assigning import VARIABLE, give_role
from .containers import mapped
from .converting import seed_for
from .op import Array
from .operations.shapes import as_array, concatenate
from .recalling import alias, recall
from .recording import is_recording, recording
from .storage import zeros_like
from .sweep import ancestry, sweep
from .trees import filled, is_one_array, leaves_of, matched, tree_map
from .value import Value, new_node

Argnums = int | Sequence[int]


def gradients(output: Value, inputs: Any, seed: Any = None) -> Any:
    """The gradient of `output` at each of `inputs`, as differentiable Values. No `.grad` changes.

    A dict of inputs gives a dict, and anything else a list.

    >>> x = Value(2.0)
    >>> [slope] = gradients(x**3, [x])
    >>> [curvature] = gradients(slope, [x])
    >>> slope.item(), curvature.item()
    (12.0, 12.0)
    """
    if isinstance(inputs, dict):
        return filled(inputs, gradients(output, leaves_of(inputs), seed))
    values = [inputs] if isinstance(inputs, Value) else list(inputs)
    for name, value in [("the output", output), *[("each input", value) for value in values]]:
        if not (isinstance(value, Value) and value.requires_grad):
            advice = "Was it made under no_grad(), or with requires_grad=False?"
            if isinstance(value, list):
                advice = "It gives a list, so write [slope] = gradients(y, [x])"
            raise TypeError(
                f"gradients() needs {name} to be a tracked Value, but got {value!r:.60}. {advice}"
            )
    for value in values:
        give_role(value, VARIABLE)
    return pull_back([output], [seed], values, differentiable=is_recording())


def leading_to(targets: Iterable[Value], nodes: list[Value]) -> list[Value]:
    """Those of `nodes` (newest first) through which a gradient flows to one of the targets."""
    reached = set(targets)
    for node in reversed(nodes):
        if not reached.isdisjoint(node._inputs):
            reached.add(node)
    return [node for node in nodes if node in reached]


def pull_back(
    outputs: Sequence[Value], seeds: Sequence[Any], inputs: Sequence[Value], differentiable: bool
) -> list[Value]:
    """The gradients at the inputs, given one at each output. It takes a single sweep."""
    seeds = [_seed(*pair, differentiable) for pair in zip(outputs, seeds, strict=True)]
    if not outputs:
        return gradients_from([], None, inputs, differentiable)
    root, seed = outputs[0], seeds[0]
    if len(outputs) > 1:
        with recording(True):
            root, seed = concatenate(outputs, None), concatenate(seeds, None)
    return gradients_from(leading_to(inputs, ancestry(root)), seed, inputs, differentiable)


def _seed(output: Value, seed: Any, differentiable: bool) -> Array:
    numbers = seed_for(output, seed)
    if differentiable and isinstance(seed, Value) and seed.requires_grad:
        return seed.astype(output.dtype).reshape(output.shape)  # the result depends on it too
    return numbers


def gradients_from(
    nodes: list[Value], seed: Array, inputs: Sequence[Value], differentiable: bool
) -> list[Value]:
    """Sweep the nodes. To be differentiable, the rules run on Values."""
    found = sweep(nodes, seed, recall if differentiable else None) if nodes else {}
    results = []
    for value in inputs:
        gradient = found[value] if value in found else zeros_like(value._data)
        if not isinstance(gradient, Value):
            gradient = alias(None, gradient) if differentiable else new_node(gradient)
        results.append(gradient)
    return results


class Evaluation:
    """A call of f on fresh variables, in the place of the arguments at `argnums`.

    The variables are new nodes on every call, so an inner derivative cannot confuse its own with an
    outer one's, even if both stand for the same Value.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        argnums: Argnums,
        args: Sequence[Any],
        kwargs: Any,
        has_aux: bool,
    ) -> None:
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        arguments, was_recording = list(args), is_recording()
        with recording(True):
            for position in {position % len(args) for position in positions}:
                arguments[position] = tree_map(_variable, args[position])
            result = f(*arguments, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"with has_aux=True, f must return a pair, not {result!r:.60}")
        result, aux = result if has_aux else (result, None)

        trees = tuple(arguments[position] for position in positions)
        self.arguments = trees[0] if isinstance(argnums, int) else trees
        self.variables: list[Value] = leaves_of(trees)
        self.result = mapped(
            _as_value, result, is_leaf=lambda x: type(x) is list and is_one_array(x)
        )
        self.outputs: list[Value] = leaves_of(self.result)
        # With no tracked leaf but our own, nobody can differentiate what we return.
        own, extras = set(self.variables), [x for x in leaves_of(aux) if isinstance(x, Value)]
        self.differentiable = was_recording and any(
            node._op is None and node.requires_grad and node not in own
            for output in (*self.outputs, *extras)
            for node in ancestry(output)
        )
        self.value, self.aux = (mapped(self._for_the_caller, x) for x in (self.result, aux))

    def _for_the_caller(self, x: Any) -> Any:
        return x.detach() if isinstance(x, Value) and not self.differentiable else x

    def for_each_output(self, derive: Callable[[Value], list[Value]]) -> Any:
        """Arranged as the result is, and within that as the arguments are."""
        return filled(self.result, [filled(self.arguments, derive(x)) for x in self.outputs])

    def is_differentiable_with(self, more: Sequence[Any]) -> bool:
        are_tracked = any(isinstance(x, Value) and x.requires_grad for x in more)
        return is_recording() and (self.differentiable or are_tracked)


def _variable(x: Any) -> Value:
    """A new node for the same numbers, which every use inside f has to go through."""
    if not (isinstance(x, Value) and x.requires_grad):
        return Value(x)
    give_role(x, VARIABLE)
    return +x  # type: ignore[no-any-return]


def _as_value(x: Any) -> Any:
    return x if x is None or isinstance(x, Value) else Value(as_array(x), requires_grad=False)


def like(f: Callable[..., Any], derivative: Callable[..., Any]) -> Callable[..., Any]:
    derivative.__wrapped__ = f  # type: ignore[attr-defined]  # so that it has f's signature
    return derivative


def value_and_grad(
    f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives both the one number that f returns, and its gradient.

    With `has_aux`, f returns `(number, anything)`, and that pair takes the number's place.

    >>> value, slopes = value_and_grad(lambda p: p["a"] * p["b"])({"a": 2.0, "b": 5.0})
    >>> value.item(), slopes["a"].item(), slopes["b"].item()
    (10.0, 5.0, 2.0)
    """

    def derivative(*args: Any, **kwargs: Any) -> Any:
        call = Evaluation(f, argnums, args, kwargs, has_aux)
        if not isinstance(call.result, Value):
            raise TypeError(
                f"grad needs a function that returns one number, not {call.result!r:.60}. "
                "For a number and something more, pass has_aux=True"
            )

        def derive(output: Value) -> list[Value]:
            if output.size != 1:
                raise ValueError(
                    f"grad needs a function that returns one number, not shape {output.shape}. "
                    "Sum its output, or use jacobian"
                )
            return pull_back([output], [None], call.variables, call.differentiable)

        return (call.value, call.aux) if has_aux else call.value, call.for_each_output(derive)

    return like(f, derivative)


def grad(f: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives the gradient of f, which must return one number. It nests.

    With `has_aux`, f returns `(number, anything)`, and the result is `(gradient, anything)`.

    >>> grad(grad(np.sin))(np.pi / 2).item()
    -1.0
    """
    both = value_and_grad(f, argnums, has_aux)

    def derivative(*args: Any, **kwargs: Any) -> Any:
        value, gradient = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return like(f, derivative)


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """f's result, and a function from a gradient at that result to one at each argument.

    >>> result, back = vjp(np.multiply, 2.0, 5.0)
    >>> [slope.item() for slope in back(10.0)]
    [50.0, 20.0]
    """
    call = Evaluation(f, range(len(primals)), primals, {}, has_aux)

    def back(cotangent: Any) -> Any:
        seeds = matched(cotangent, call.result, "the cotangent")
        found = pull_back(call.outputs, seeds, call.variables, call.is_differentiable_with(seeds))
        return filled(call.arguments, found)

    return (call.value, back, call.aux) if has_aux else (call.value, back)


def jvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """f's result, and how fast it moves when its arguments move along the tangents: forward mode.

    Going back turns a gradient u at the result into Jᵀu. That is linear in u, so going back through
    it in turn, with the gradient t, gives J t. No rule is needed beyond the ones that we have.

    >>> result, rate = jvp(np.multiply, (2.0, 5.0), (1.0, 0.0))
    >>> result.item(), rate.item()
    (10.0, 5.0)
    """
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError("jvp takes tuples of arguments and of tangents: jvp(f, (x,), (t,))")
    call = Evaluation(f, range(len(primals)), primals, {}, has_aux)
    directions = matched(tangents, call.arguments, "the tangents")
    for variable, direction in zip(call.variables, directions, strict=True):
        if np.shape(direction) != variable.shape:
            raise ValueError(
                f"a tangent has shape {np.shape(direction)}, but its argument has {variable.shape}"
            )

    u = [Value(np.ones(output.shape, output.dtype)) for output in call.outputs]
    with recording(True):
        transposed = pull_back(call.outputs, u, call.variables, differentiable=True)
    rates = filled(
        call.result, pull_back(transposed, directions, u, call.is_differentiable_with(directions))
    )
    for value in u:
        value.requires_grad = False
    return (call.value, rates, call.aux) if has_aux else (call.value, rates)
