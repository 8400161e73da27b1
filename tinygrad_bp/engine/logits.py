"""A sigmoid's output remembers its input, so that a loss can start from there.

sigmoid(40) rounds to 1, and log(1 - p) can no longer be told from it. The graph would know the 40,
but there is none under `no_grad`, and a loss must be the same number with and without one.
"""

from __future__ import annotations

from collections.abc import Sequence

from . import value as core
from .lending import still_holds
from .op import Array, Op, Options
from .operations.elementwise import identity, sigmoid
from .recalling import as_it_was
from .storage import snapshot


def keep_logits(
    result: core.Value,
    op: Op,
    inputs: Sequence[core.Value | None],
    saved: Sequence[Array],
    options: Options,
) -> None:
    """Note the logits of a sigmoid's result, or of one that only rearranges such results.

    The note holds the sigmoid's input if that is on the graph, its numbers, and the result's.
    """
    source = inputs[0]
    if source is None:
        return
    if op is sigmoid:
        data = saved[0]
    elif op is identity or op.kind in ("view", "join"):
        parts: list[Array] = []
        for value, numbers in zip(inputs, saved, strict=True):
            is_index = value is None and numbers.dtype.kind != "f"
            parts.append(numbers if is_index else logits_of(value))
            if parts[-1] is None:
                return
        source = op(*parts, **options)
        data = source._data
    else:
        return
    if result.requires_grad:
        result._logits = source, data, result._data
    else:  # hold on to no graph, and to no array that a user can write into
        result._logits = None, snapshot(data) if source._is_lent else data, result._data


def logits_of(value: core.Value | None) -> core.Value | None:
    """The Value whose sigmoid this is, if that is known and `.data` has not been changed since."""
    if value is None or value._logits is None:
        return None
    source, data, probabilities = value._logits
    if not still_holds(value, probabilities) or (value.requires_grad and source is None):
        return None
    found = as_it_was(source if value.requires_grad else None, data)
    return found if isinstance(found, core.Value) else core.new_node(found)
