"""gradcheck: compare the backward pass with finite differences, and find the rule to blame."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .batching import first_sample, whole_of
from .converting import seed_for
from .differences import measure_slope
from .lending import checkpoint, rebind, roll_back
from .op import Array
from .recording import recording
from .rehearsing import Rehearsal
from .storage import as_numbers, zeros_like
from .sweep import ancestry, sweep
from .trees import leaves_of
from .value import Value


class _Mismatch(NamedTuple):
    variable: Value
    claimed: Array  # by the backward pass
    measured: Array  # by finite differences
    wrong: Array


def gradcheck(f: Callable[..., Any], *inputs: Any) -> None:
    """Check the gradient of a function or a module, at its inputs and parameters, in float64.

    Returns None, or raises an AssertionError that names the faulty operation.

    >>> from tinygrad_bp import Op
    >>> gradcheck(np.tanh, [0.5, -1.0])
    >>> cosine = Op("cosine", np.cos, lambda g, out, x: g * np.sin(x))
    >>> gradcheck(lambda x: 2 * cosine(x), 1.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: the rule of cosine for input 0 is wrong...The sign is wrong...
    """
    rehearsal, originals = Rehearsal(), []

    def evaluate(arguments: Sequence[Any]) -> Value:
        return _as_value(rehearsal.run(lambda: f(*arguments)))

    try:
        with recording(True), np.errstate(all="ignore"):
            arguments = _arguments(evaluate, inputs)
            run = partial(evaluate, arguments)
            names = _variables(f, run, arguments)
            for variable in names:
                originals.append((variable, checkpoint(variable)))
                rebind(variable, variable._data.astype(np.float64))
            first = run()._data
            if first.size and not np.isfinite(first).any():
                raise ValueError(
                    "f has no finite output at these inputs, so nothing can be checked"
                )
            if not np.array_equal(first, run()._data, equal_nan=True):
                raise AssertionError("two calls with the same inputs gave different results")
            if mismatches := _compare(run, list(names), weighted=True):
                on_kinks = _agrees_nearby(run, mismatches)
                if blame := _blame(run(), on_kinks) or (not on_kinks and _report_cut(run, names)):
                    raise AssertionError(blame)
    finally:
        rehearsal.put_back()
        for variable, fields in originals:
            roll_back(variable, fields)


def _as_value(output: Any) -> Value:
    if isinstance(output, tuple | list | dict):
        output = np.concatenate([np.ravel(part) for part in leaves_of(output)])
    return output if isinstance(output, Value) else Value(output, requires_grad=False)


def _arguments(evaluate: Callable[[Sequence[Any]], Value], inputs: Sequence[Any]) -> list[Any]:
    """The inputs as variables. Masks stay as they are, and so do integers that f needs as such."""
    arrays = [x.numpy() if isinstance(x, Value) else as_numbers(x) for x in inputs]
    variables = [x if x.dtype == bool else Value(x, dtype=np.float64) for x in arrays]
    whole = [i for i, x in enumerate(arrays) if x.dtype.kind in "iu"]
    for i in whole:
        variables[i] = inputs[i] if type(inputs[i]) is int else arrays[i]
    for i in whole:
        attempt = [*variables[:i], Value(arrays[i]), *variables[i + 1 :]]
        try:
            evaluate(attempt)
        except (TypeError, ValueError, IndexError):
            continue  # an index or a class label
        variables = attempt
    return variables


def _variables(f: Any, run: Callable[[], Value], arguments: list[Any]) -> dict[Value, str]:
    """What to vary, with a name for each: the inputs, and the parameters that f holds on to."""
    names = {x: f"input {i}" for i, x in enumerate(arguments) if isinstance(x, Value)}
    names |= {p: name for name, p in getattr(f, "named_parameters", list)()}
    lasting = set(ancestry(run()))  # a leaf that f makes for itself is in one graph only
    for node in ancestry(run()):
        if node._op is None and node.requires_grad and node in lasting:
            names.setdefault(node, node.label or f"a Value of shape {node.shape}")
    if not names:
        raise ValueError(
            "gradcheck has nothing to check: give it an input or a module with weights"
        )
    return names


def _compare(run: Callable[[], Value], variables: list[Value], weighted: bool) -> list[_Mismatch]:
    """Compare the gradients of the output's sum, or of its sum with random weights.

    Weights catch more: with all ones, a rule that forgets its upstream gradient looks right.
    """
    output = run()
    level = output._data
    finite = np.isfinite(level)
    weights = np.ones(output.shape)
    if weighted:  # of both signs, and smaller for a large output, which would drown the others
        signs = (-1) ** np.arange(1, output.size + 1).reshape(output.shape)
        weights = signs * np.random.default_rng(0).uniform(1.5, 2.5, output.shape)
        weights = weights / np.maximum(abs(level), 1)
    weights = np.where(finite, weights, 0.0)
    gradients = sweep(ancestry(output), seed_for(output, weights))
    # Each result is rounded, and its gradient says how much of that reaches the output.
    noise = 0.0
    for node, gradient in gradients.items():
        if node._op is None and node is not output:
            continue
        effect = np.abs(whole_of(gradient * node._saved_output))
        noise += 4 * float(np.finfo(node.dtype).eps * np.sum(effect, where=np.isfinite(effect)))

    def rise(variable: Value, at: tuple[int, ...], step: float) -> float:
        data = variable._data
        moved = np.array(data)
        moved[at] += step
        rebind(variable, moved[()])
        try:
            return float(np.sum(weights * (run()._data - level), where=finite))
        except ValueError:  # the step left the function's domain
            return np.nan
        finally:
            rebind(variable, data)

    mismatches = []
    for variable in variables:
        claimed = np.asarray(gradients.get(variable, zeros_like(variable._data)))
        measured, agrees = claimed.copy(), np.ones(claimed.shape, bool)
        for at, x in np.ndenumerate(variable._data):
            if np.isfinite(x) and finite.any():
                slope = measure_slope(partial(rise, variable, at), x, float(claimed[at]), noise)
                measured[at], agrees[at] = slope
        if not agrees.all():
            mismatches.append(_Mismatch(variable, claimed, measured, ~agrees))
    return mismatches


def _agrees_nearby(run: Callable[[], Value], mismatches: list[_Mismatch]) -> bool:
    """Where several kinks meet, right rules can add up to a slope that neither side has."""
    if not all(np.isfinite(mismatch.claimed).all() for mismatch in mismatches):
        return False
    rng = np.random.default_rng(0)
    before = {mismatch.variable: mismatch.variable._data for mismatch in mismatches}
    for variable, data in before.items():
        rebind(variable, data + 1e-3 * rng.uniform(0.5, 1, data.shape) * np.where(data, data, 1))
    try:
        return bool(np.isfinite(run()._data).any()) and not _compare(run, list(before), True)
    except ValueError:  # that left the function's domain
        return False
    finally:
        for variable, data in before.items():
            rebind(variable, data)


def _blame(output: Value, on_kinks: bool) -> str | None:
    """Check each operation on its own, users' first, and report the first wrong one."""
    nodes = [
        x for x in reversed(ancestry(output)) if x._op and not (on_kinks and x._op.is_built_in)
    ]
    for node in sorted(nodes, key=lambda node: node._op is not None and node._op.is_built_in):
        assert node._op is not None
        if node._op.kind == "batching":
            continue
        inputs = [
            Value(data, dtype=np.float64) if parent is not None and parent.requires_grad else data
            for parent, data in zip(
                node._inputs, map(first_sample, node._saved_inputs), strict=True
            )
        ]
        names = {x: f"input {i}" for i, x in enumerate(inputs) if isinstance(x, Value)}
        run = partial(node._op, *inputs, **node._options)
        if weighted := _compare(run, list(names), weighted=not on_kinks):
            variable = weighted[0].variable
            heading = f"the rule of {node._op.name} for {names[variable]} is wrong."
            if plain := _compare(run, [variable], weighted=False):
                return f"{heading} With an upstream gradient of 1:\n{_describe(plain[0])}"
            return (
                f"{heading} With a random upstream gradient:\n{_describe(weighted[0])}\n"
                "It is right for an upstream gradient of all ones: "
                "does it use g exactly once, as a factor?"
            )
    return None


def _report_cut(run: Callable[[], Value], names: dict[Value, str]) -> str:
    mismatch = (_compare(run, list(names), False) or _compare(run, list(names), True))[0]
    cause = (
        "a NaN arose where an infinite slope met a zero; find_nan shows where"
        if np.isnan(mismatch.claimed).any()
        else "part of the computation has left the graph, through .data, .item() or .detach()"
    )
    return (
        f"the gradient of {names[mismatch.variable]} is wrong:\n{_describe(mismatch)}\n"
        f"Each operation's own rule is right, so {cause}."
    )


def _describe(mismatch: _Mismatch) -> str:
    variable, claimed, measured, wrong = mismatch
    error = np.where(wrong, np.nan_to_num(abs(claimed - measured), nan=np.inf), -1)
    worst = np.unravel_index(error.argmax(), error.shape)
    place = f"element {[int(i) for i in worst]}" if worst else "the scalar"
    lines = [
        f"  at {place}, where the input is {variable._data[worst]:.6g}"
        f" ({wrong.sum()} of {wrong.size} disagree)",
        f"  backward gives          {claimed[worst]:.6g}",
        f"  finite differences give {measured[worst]:.6g}",
    ]
    factor = claimed[worst] / measured[worst]
    margin = 1e-4 * abs(claimed) + 1e-7 * abs(claimed[worst])
    if np.isfinite(factor) and factor and (abs(claimed - factor * measured) <= margin).all():
        if abs(factor + 1) < 1e-4:
            lines.append("The sign is wrong, and the size is right.")
        elif wrong.size > 1:
            lines.append(f"Every element is off by the constant factor {factor:.6g}.")
        else:
            lines.append(
                f"That is a factor {factor:.6g}: a constant factor, if other inputs agree."
            )
    return "\n".join(lines)
