"""Which arrays of a listing are stored in memory, and which updates can overwrite their state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ...engine.operations.products import matmul
from ...engine.operations.shapes import reshape_op
from ..listing import Instruction, Listing
from ..primitives import is_elementwise, is_view
from .views import splitting

_DEEPEST_FORMULA = 24


def inner_length(product: Instruction) -> int:
    return product.sources[0].shape[-1]


def _can_be_formula(x: Instruction) -> bool:
    if x.op is reshape_op:
        return splitting(x.sources[0].shape, x.shape) is not None
    return is_elementwise(x.op) or is_view(x.op) or (x.op is matmul and inner_length(x) == 1)


def _reads_per_element(x: Instruction, source: Instruction) -> float:
    """How many times computing all of x reads an element of its source, on average."""
    if x.op is matmul:
        return x.size * inner_length(x) / max(source.size, 1)
    if _can_be_formula(x):
        return x.size / max(source.size, 1)
    return 2 if x.op is not None and x.op.name in ("argmax", "argmin", "checked") else 1


def stored(
    instructions: Sequence[Instruction], required: Collection[Instruction]
) -> set[Instruction]:
    """Store what would otherwise be computed more than once. The rest is fused into its user."""
    demand: dict[Instruction, float] = defaultdict(float)
    depth: dict[Instruction, int] = defaultdict(int)
    result = set()
    for x in reversed(instructions):
        recomputed = demand[x] > 1.001 and not is_view(x.op)
        if x in required or recomputed or depth[x] > _DEEPEST_FORMULA or not _can_be_formula(x):
            result.add(x)
            demand[x], depth[x] = 1, 0
        for source in set(x.sources):
            demand[source] += demand[x] * _reads_per_element(x, source)
            depth[source] = max(depth[source], depth[x] + 1)
    return result


def in_place(
    listing: Listing, kept: Collection[Instruction], updates: Mapping[Instruction, Instruction]
) -> dict[Instruction, Instruction]:
    """The new values that can be written straight over the state that they replace, and that state.

    That is safe when the new value is the last to read the old, and only at the element being
    written. `kept` is the result of `stored`.
    """
    # The state that evaluating an instruction reads, and whether only at the instruction's index.
    reads: dict[Instruction, dict[Instruction, bool]] = {state: {state: True} for state in updates}
    last_read: dict[Instruction, tuple[int, bool]] = {}
    position, outputs = {}, set(listing.outputs)
    for i, x in enumerate(listing.instructions):
        own: dict[Instruction, bool] = {}
        for source in x.sources:
            for state, aligned in reads.get(source, {}).items():
                aligned = aligned and is_elementwise(x.op) and source.shape == x.shape
                own[state] = own.get(state, True) and aligned
        reads[x], position[x] = own, i
        if x in kept or x in outputs:
            last_read |= {state: (i, aligned) for state, aligned in own.items()}
        if x in kept:
            reads[x] = {}

    result: dict[Instruction, Instruction] = {}
    for state, new in updates.items():
        when, aligned = last_read.get(state, (-1, True))
        if new in position and state not in outputs and when + (not aligned) <= position[new]:
            result.setdefault(new, state)
    return result
