"""The arguments of a jitted call: which are inputs, which select a program, and how to tell."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..engine import lending
from ..engine.containers import CONTAINERS, Named, entries, rebuilt, walk
from ..engine.value import Value
from .capture import Capture
from .naming import argument_names
from .reach import ATOMS
from .slots import Script
from .tracer import Argument
from .watch import Check, is_frozen, same


def is_nested(x: Any) -> bool:
    """Whether it is a plain tuple, list or dict, or a named tuple: one that we can make again."""
    return type(x) in CONTAINERS or (isinstance(x, tuple) and hasattr(x, "_make"))


def is_input(x: Any) -> bool:
    """Whether it is an array or a float. Other numbers select a program."""
    if type(x) is np.ndarray:
        return x.dtype.kind in "fiub"
    return type(x) is float or isinstance(x, np.floating)


def named_leaves(
    f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[Named]:
    """What the arguments' containers hold, each with its path. A named tuple gives its class."""

    def inside(path: str, x: Any) -> list[Named] | None:
        return (
            [(f"{path}[{key!r:.20}]", part) for key, part in entries(x)] if is_nested(x) else None
        )

    roots = [*zip(argument_names(f, len(args)), args, strict=True), *kwargs.items()]
    found = walk(roots, inside, every_name=True)
    return [
        (path, type(x) if is_nested(x) else x) for path, x in found if type(x) not in CONTAINERS
    ]


def nested_source(script: Script, like: Any, parts: Sequence[str]) -> str:
    """Source that makes a container of the same kind and keys, from the source of its parts."""
    if isinstance(like, dict):
        pairs = [f"{script.name(key)}: {part}" for key, part in zip(like, parts, strict=True)]
        return f"{{{', '.join(pairs)}}}"
    listed = "".join(f"{part}, " for part in parts)
    if type(like) is tuple:
        return f"({listed})"
    return f"[{listed}]" if type(like) is list else f"{script.name(like._make)}([{listed}])"


class Arguments:
    """One call's arguments, as `stand_ins` for a trace and as source for the later calls.

    That source has `args` and `kwargs`. Its `checks` pass for arguments like these, and leave each
    in a local variable. `inputs` names those that the program takes, and `copy` copies them all.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        script: Script,
        trace: Capture | None,
    ) -> None:
        self.script, self.trace = script, trace
        self.checks: list[Check] = []
        self.inputs: list[str] = []
        self.floats: list[bool] = []  # for each input, whether it is a Python float
        self.values: list[Value] = []  # those for which any other like them would do
        self.objects: list[Any] = []  # those that select this program by their identity
        self._f, self._count = f, 0

        self._check("the number of arguments", f"len(args) == {len(args)}")
        keywords = f"[*kwargs] == {script.name([*kwargs])}" if kwargs else "not kwargs"
        self._check("the keywords", keywords)
        names = argument_names(f, len(args))
        by_position = [self._take(names[i], f"args[{i}]", x) for i, x in enumerate(args)]
        by_name = [self._take(key, f"kwargs[{script.name(key)}]", x) for key, x in kwargs.items()]
        self.stand_ins = (
            tuple(x for x, _ in by_position),
            dict(zip(kwargs, [x for x, _ in by_name], strict=True)),
        )
        self.copy = (
            f"{nested_source(script, args, [copy for _, copy in by_position])}, "
            f"{nested_source(script, kwargs, [copy for _, copy in by_name])}"
        )
        self._as_given = self._contents()

    def _check(self, what: str, source: str) -> None:
        self.checks.append(Check(what, source))

    def _take(self, path: str, place: str, x: Any) -> tuple[Any, str]:
        """What the traced function gets for x, and the source of a copy of it."""
        name, local, what = self.script.name, f"a{self._count}", f"the argument {path}"
        self._count += 1
        self._check(what, f"type({local} := {place}) is {name(type(x))}")
        if is_nested(x):
            keys = f"[*{local}] == {name([*x])}" if type(x) is dict else f"len({local}) == {len(x)}"
            self._check(what, keys)
            parts = [
                self._take(f"{path}[{key!r:.20}]", f"{local}[{name(key)}]", part)
                for key, part in entries(x)
            ]
            stand_ins = [stand_in for stand_in, _ in parts]
            nested = (
                dict(zip(x, stand_ins, strict=True)) if type(x) is dict else rebuilt(x, stand_ins)
            )
            return nested, nested_source(self.script, x, [copy for _, copy in parts])

        if is_input(x):
            if type(x) is np.ndarray:
                self._check_form(path, local, x)
            self.inputs.append(local)
            self.floats.append(type(x) is float)
            tracer = self.trace and Argument(self.trace.recorder.input(x, path), type(x))
            return tracer, f"{local}.copy()" if type(x) is np.ndarray else local
        if isinstance(x, (*ATOMS, slice)) or is_frozen(x):
            is_plain = type(x) in (int, bool, str, slice, type(None))
            self._check(
                what, f"{local} == {name(x)}" if is_plain else f"{name(same)}({local}, {name(x)})"
            )
        elif id(x) in self.script.names:  # it was passed twice
            self._check(what, f"{local} is {name(x)}")
        elif isinstance(x, Value) and not (self.trace and x in self.trace.watch.held_values):
            self._check_form(path, lending.DATA_OF.format(local), x)
            self._check(what, f"({lending.IS_LEAF.format(local)}) is {x.op is None}")
            self.values.append(x)
            self.script.names[id(x)] = local
        else:
            self._check(what, f"{local} is {self._weakly(x)}")
            self.script.names[id(x)] = local
        return x, local

    def _check_form(self, path: str, array: str, like: Any) -> None:
        self._check(f"the shape of the argument {path}", f"{array}.shape == {like.shape}")
        self._check(
            f"the dtype of the argument {path}", f"{array}.dtype == {self.script.name(like.dtype)}"
        )

    def _weakly(self, x: Any) -> str:
        """Source for x that does not keep it alive, if it can be helped."""
        with suppress(TypeError):
            reference = self.script.name(weakref.ref(x))
            self.objects.append(x)
            return f"{reference}()"
        return self.script.name(x)

    def _contents(self) -> list[tuple[str, Any]]:
        leaves = named_leaves(self._f, *self.stand_ins)
        return [(path, x.instruction if isinstance(x, Argument) else x) for path, x in leaves]

    def changed(self) -> str | None:
        """The path of an array or a container among the stand-ins that has been written into."""
        before, now = dict(self._as_given), dict(self._contents())
        paths = [
            path for path in before | now if before.get(path, before) is not now.get(path, now)
        ]
        return paths[0] if paths else None
