"""The arguments and results of a transform: arrays in nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .containers import CONTAINERS, entries, mapped
from .value import Value


def is_one_array(x: Any) -> bool:
    """Whether it is a list of plain numbers, or of such lists. A tuple counts too, unless named."""
    if type(x) not in (list, tuple) or not x or type(x[0]) in (Value, np.ndarray):
        return False
    return all(_is_a_number(part) or is_one_array(part) for part in x)


def _is_a_number(x: Any) -> bool:
    return isinstance(x, int | float | np.generic) or getattr(x, "is_weak", False)  # under jit


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The function applied to each leaf. None is no leaf, and stays."""
    return mapped(lambda x: None if x is None else function(x), tree, is_leaf=is_one_array)


def leaves_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def filled(tree: Any, leaves: Iterable[Any]) -> Any:
    """The same arrangement with other leaves."""
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), tree)


def matched(given: Any, tree: Any, what: str, spreads: bool = False) -> list[Any]:
    """The part of `given` for each leaf of the tree. One that `spreads` may stand for several."""
    if tree is None:
        return []
    if not isinstance(tree, CONTAINERS) or is_one_array(tree):
        return [given]
    if spreads and not isinstance(given, CONTAINERS):
        return [given for _ in leaves_of(tree)]
    keys = [key for key, _ in entries(tree)]
    if not isinstance(given, CONTAINERS) or {key for key, _ in entries(given)} != set(keys):
        raise ValueError(
            f"{what} must be arranged as {tree_map(lambda _: ..., tree)!r:.200}, "
            f"but is {given!r:.100}".replace("Ellipsis", "*")
        )
    return [x for key in keys for x in matched(given[key], tree[key], what, spreads)]
