"""Going through nested tuples, lists and dicts, and whatever else a caller wants to look into."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

CONTAINERS = (tuple, list, dict)
Named = tuple[str, Any]


def entries(container: Any) -> Iterable[tuple[Any, Any]]:
    """The keys or positions of a container, each with what it holds."""
    return container.items() if isinstance(container, dict) else enumerate(container)


def mapped(
    function: Callable[[Any], Any],
    nested: Any,
    plain: bool = False,
    is_leaf: Callable[[Any], bool] | None = None,
) -> Any:
    """New containers in the same arrangement, with the function applied to all else in them.

    A named tuple stays one, unless the containers are to be `plain`.
    """
    if not isinstance(nested, CONTAINERS) or (is_leaf and is_leaf(nested)):
        return function(nested)
    parts = {key: mapped(function, part, plain, is_leaf) for key, part in entries(nested)}
    if isinstance(nested, dict):
        return parts
    return rebuilt(nested[:0] if plain else nested, parts.values())


def rebuilt(like: Any, parts: Iterable[Any]) -> Any:
    """A list, a tuple or a named tuple, as `like` is."""
    return list(parts) if isinstance(like, list) else getattr(like, "_make", tuple)(parts)


def walk(
    roots: Iterable[Named],
    inside: Callable[[str, Any], Iterable[Named] | None],
    every_name: bool = False,
) -> list[Named]:
    """The roots and all that lies within them, depth first, each with its name.

    `inside(name, thing)` gives the named parts of a thing, or None. Something that is shared comes
    up once, or with `every_name` once for each way to it. Neither goes round a cycle.
    """
    found: list[Named] = []
    entered: set[int] = set()  # `found` keeps these things alive, so their ids stay their own
    stack: list[tuple[int, Iterator[Named]]] = [(0, iter(roots))]
    while stack:
        for name, thing in stack[-1][1]:
            if id(thing) in entered:
                continue
            found.append((name, thing))
            if (parts := inside(name, thing)) is not None:
                entered.add(id(thing))
                stack.append((id(thing), iter(parts)))
                break
            if not every_name:
                entered.add(id(thing))
        else:
            finished, _ = stack.pop()
            if every_name:
                entered.discard(finished)
    return found
