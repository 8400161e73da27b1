"""Derivatives as Values, which can be differentiated again: gradients, grad, jacobian, hessian."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .assigning import VARIABLE, give_role
from .converting import seed_for
from .op import Array
from .operations.shapes import stack
from .recalling import alias, recall
from .recording import is_recording, recording
from .storage import zeros_like
from .sweep import ancestry, sweep
from .value import Value, new_node

Argnums = int | Sequence[int]


def gradients(output: Value, inputs: Iterable[Value], seed: Any = None) -> list[Value]:
    """The gradient of `output` at each of `inputs`, as differentiable Values. No `.grad` changes.

    >>> x = Value(2.0)
    >>> [slope] = gradients(x**3, [x])
    >>> [curvature] = gradients(slope, [x])
    >>> slope.item(), curvature.item()
    (12.0, 12.0)
    """
    inputs = [inputs] if isinstance(inputs, Value) else list(inputs)
    for name, value in [("the output", output), *[("each input", value) for value in inputs]]:
        if not (isinstance(value, Value) and value.requires_grad):
            raise TypeError(
                f"gradients() needs {name} to be a tracked Value, but got {value!r:.60}. "
                "Was it made under no_grad(), or with requires_grad=False?"
            )
    for value in inputs:
        give_role(value, VARIABLE)
    start = seed_for(output, seed)
    if isinstance(seed, Value) and seed.requires_grad and is_recording():
        start = seed.astype(output.dtype).reshape(output.shape)  # the result depends on it too
    return _pull_back(output, inputs, start, differentiable=is_recording())


def leading_to(targets: Iterable[Value], nodes: list[Value]) -> list[Value]:
    """Those of `nodes` (newest first) through which a gradient flows to one of the targets."""
    reached = set(targets)
    for node in reversed(nodes):
        if not reached.isdisjoint(node._inputs):
            reached.add(node)
    return [node for node in nodes if node in reached]


def _pull_back(
    output: Value, inputs: list[Value], seed: Array, differentiable: bool
) -> list[Value]:
    nodes = leading_to(inputs, ancestry(output))
    found = sweep(nodes, seed, recall if differentiable else None) if nodes else {}
    results = []
    for value in inputs:
        gradient = found[value] if value in found else zeros_like(value._data)
        if not isinstance(gradient, Value):
            gradient = alias(None, gradient) if differentiable else new_node(gradient)
        results.append(gradient)
    return results


def _variable(value: Value) -> Value:
    """A new node for the same numbers, which every use inside f has to go through."""
    give_role(value, VARIABLE)
    return +value  # type: ignore[no-any-return]


def _transform(
    f: Callable[..., Any],
    argnums: Argnums,
    derive: Callable[[Value, list[Value], bool], list[Value]],
) -> Callable[..., Any]:
    """Call f on fresh variables and hand its output to `derive`.

    The variables are new nodes on every call, so an inner derivative cannot confuse its own with an
    outer one's, even if both stand for the same Value.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    def derivative(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
        outer_recording = is_recording()
        arguments = list(args)
        with recording(True):
            for position in {position % len(args) for position in positions}:
                arg = args[position]
                tracked = isinstance(arg, Value) and arg.requires_grad
                arguments[position] = _variable(arg) if tracked else Value(arg)
            variables = [arguments[position] for position in positions]

            def result_for(output: Any) -> Any:
                if isinstance(output, tuple):
                    return tuple(map(result_for, output))
                if not isinstance(output, Value):
                    output = Value(output, requires_grad=False)
                # With no tracked leaf but our own, nobody can differentiate the result.
                leaves = {node for node in ancestry(output) if node._op is None} - set(variables)
                differentiable = outer_recording and any(leaf.requires_grad for leaf in leaves)
                results = derive(output, variables, differentiable)
                return results[0] if isinstance(argnums, int) else tuple(results)

            return result_for(f(*arguments, **kwargs))

    derivative.__wrapped__ = f  # type: ignore[attr-defined]  # so that it has f's signature
    return derivative


def grad(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives the gradient of f, which must return one number. It nests.

    >>> grad(grad(np.sin))(np.pi / 2).item()
    -1.0
    """

    def derive(output: Value, variables: list[Value], differentiable: bool) -> list[Value]:
        if output.size != 1:
            raise ValueError(
                f"grad needs a function that returns one number, not shape {output.shape}. "
                "Sum its output, or use jacobian"
            )
        return _pull_back(output, variables, seed_for(output, None), differentiable)

    return _transform(f, argnums, derive)


def jacobian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives every derivative of f, in the shape `output.shape + input.shape`.

    >>> jacobian(np.cumsum)([5.0, 7.0]).data
    array([[1., 0.],
           [1., 1.]])
    """

    def derive(output: Value, variables: list[Value], differentiable: bool) -> list[Value]:
        one = output.dtype.type(1)
        rows = [_pull_back(element, variables, one, differentiable) for element in output.ravel()]
        return [
            stack([row[i] for row in rows]).reshape(output.shape + x.shape)
            if rows
            else new_node(np.zeros(output.shape + x.shape, x.dtype))
            for i, x in enumerate(variables)
        ]

    return _transform(f, argnums, derive)


def hessian(f: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """The function that gives every second derivative of f.

    >>> hessian(np.prod)([5.0, 7.0]).data
    array([[0., 1.],
           [1., 0.]])
    """
    return jacobian(jacobian(f, argnums), argnums)
