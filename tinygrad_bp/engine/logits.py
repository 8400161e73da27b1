"""A sigmoid's output remembers its input, so that a loss can start from there.

sigmoid(40) rounds to 1, and log(1 - p) can no longer be told from it. The graph would know the 40,
but there is none under `no_grad`, and a loss must be the same number with and without one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .masking import REARRANGING
from .op import Array, Op, Options
from .operations.elementwise import sigmoid
from .storage import snapshot

if TYPE_CHECKING:
    from .value import Value


def keep_logits(
    result: Value, op: Op, inputs: Sequence[Value | None], saved: Sequence[Array], options: Options
) -> None:
    """Note the logits of a sigmoid's result, or of one that only rearranges such results."""
    if op is sigmoid:
        source, data = inputs[0], saved[0]
    elif op not in REARRANGING:
        return
    else:
        parts: list[Array] = []
        for value, numbers in zip(inputs, saved, strict=True):
            is_index = value is None and numbers.dtype.kind != "f"
            parts.append(numbers if is_index and parts else logits_of(value))
            if parts[-1] is None:
                return
        source = op(*parts, **options)
        data = source._data
    assert source is not None
    if result.requires_grad:
        result._logits = source, data, result._data
    else:  # hold on to no graph, and to no array that a user can write to
        result._logits = None, data if source._private else snapshot(data), result._data


def logits_of(value: Value | None) -> Value | None:
    """The Value whose sigmoid this is, if that is known and `.data` has not been changed since."""
    if value is None or value._logits is None:
        return None
    source, data, probabilities = value._logits
    if not value._holds(probabilities) or (value.requires_grad and source is None):
        return None
    return value._recalled(source if value.requires_grad else None, data)
