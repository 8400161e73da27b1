"""Which rows are held back for the score.

A row that is tested while its copy is trained on would measure memory alone. So rows with equal
inputs form a group, and whole groups are dealt out.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence

import numpy as np

from ..engine.op import Array
from ..engine.randomness import generator
from ..train.rows import whole_number
from .columns import is_text

FEWEST_GROUPS = 10  # with fewer, the inputs are a handful of cases, and none can be spared
_PILES = 5  # without folds, the middle one of these is the test


def groups_of(columns: Sequence[Array]) -> Array:
    """For each row the number of its group, counting from 0."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        if is_text(column):
            numbers = {label: i for i, label in enumerate(set(column))}
            column = np.array([numbers[label] for label in column])
        codes = np.unique(column, return_inverse=True)[1]
        distinct, groups = np.unique(groups * len(groups) + codes, return_inverse=True)
        if len(distinct) == len(groups):
            break
    return groups


def held_back(groups: Array, classes: Array, folds: int | None) -> list[Array]:
    """The rows of each test. Dealing class by class, if there are any, gives each its share."""
    rows = generator().permutation(len(groups))
    if classes is not None:
        rows = rows[np.argsort(classes[rows], kind="stable")]
    order = np.unique(groups[rows], return_index=True)[1].argsort()  # the groups, as they come up
    if folds is not None and whole_number(folds, "the number of folds", 2) > len(order):
        raise ValueError(f"there are only {len(order)} different rows for {folds} folds")
    # Each group goes to the pile that has the fewest rows so far.
    piles, pile_of = [(0, pile) for pile in range(folds or _PILES)], np.empty_like(order)
    for group, size in zip(order.tolist(), np.bincount(groups)[order].tolist(), strict=True):
        height, pile = piles[0]
        heapq.heapreplace(piles, (height + size, pile))
        pile_of[group] = pile
    tested = range(folds) if folds else [_PILES // 2]
    return [np.flatnonzero(pile_of[groups] == pile) for pile in tested]
