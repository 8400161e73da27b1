"""Module: an object that finds its own parameters."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ..engine.assigning import PARAMETER, give_role, is_parameter
from ..engine.containers import CONTAINERS, entries, rebuilt, walk
from ..engine.guard import is_library_code
from ..engine.lending import clear_gradients, data_of, gradient_of, rebind
from ..engine.op import Array
from ..engine.storage import float_dtype
from ..engine.sweep import ancestry
from ..engine.trees import leaves_of
from ..engine.value import Value
from .hidden import INERT, hidden_in
from .replacing import check_replacement
from .saving import check_state


class Module:
    """A layer or a model. Keep Values and other modules in attributes, and write `forward`.

    >>> class Scale(Module):
    ...     def __init__(self):
    ...         self.factor = Value(2.0)
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale().named_parameters()
    [('factor', Value(2.0))]
    """

    training = True
    _saved_names: frozenset[str] = frozenset()  # of what began as a leaf Value or an array

    def __setattr__(self, name: str, member: Any) -> None:
        if name in vars(self):
            check_replacement(f"{type(self).__name__}.{name}", vars(self)[name], member)
        elif not isinstance(member, Module):
            found = _within([(name, member)], self, descend=False)
            if names := {key for key, part in found if _is_state(part)}:
                vars(self)["_saved_names"] = self._saved_names | names
        super().__setattr__(name, member)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward(self, x) method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != 1:
            return self.forward(*args, **kwargs)
        return self.forward(args[0])  # Python makes this plain call much faster

    def _members(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def _walk(self, *, descend: bool = True, computed: bool = False) -> list[tuple[str, Any]]:
        """Every module, leaf Value and array inside, by its dotted name, in order of definition.

        What is shared comes up once for each of its names.
        """
        return [
            (name, member)
            for name, member in _within(self._members(), self, descend)
            if isinstance(member, Module)
            or _is_state(member)
            or (computed and isinstance(member, Value))
        ]

    def _hidden(self) -> list[tuple[str, str, Any]]:
        """The modules and Values in use that have no name: (member, variable, what it holds)."""
        members = _within(self._members(), self, descend=True)
        others = [pair for pair in members if not isinstance(pair[1], _NAMED)]
        for name, module in [("", self), *members]:
            if isinstance(module, Module) and not is_library_code(type(module)):
                others += [(f"{name}.{key}".lstrip("."), x) for key, x in _of_class(type(module))]
        return [
            (name, variable, thing)
            for name, member in others
            for variable, thing in hidden_in(member, self, Module)
        ]

    def _refuse_hidden_weights(self, saving: bool = False) -> None:
        """What has no name can be neither listed nor saved, and only saving needs frozen layers."""
        hidden = self._hidden()
        held = {id(member) for _, member in self._walk()} if hidden else ()
        for name, variable, thing in hidden:
            if isinstance(thing, Module):
                title, parts = thing._title(), [part for _, part in thing._walk()]
                is_needed = _is_state if saving else _is_weight
            else:
                title, parts, is_needed = "a tracked Value", [thing], _is_weight
            if any(is_needed(part) and id(part) not in held for part in parts):
                raise ValueError(
                    f"the member {name!r} of {type(self).__name__} hides {title}"
                    f"{f' in `{variable}`' if variable else ''}, which would be neither trained "
                    "nor saved. Keep it in an attribute, list, tuple or dict of the model as well, "
                    "as in `model.extra = ...`"
                )

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and each one inside it."""
        return _without_repeats([("", self), *self._walk()], Module)

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Each leaf Value that requires a gradient, once, with its name."""
        self._refuse_hidden_weights()
        values = _without_repeats(self._walk(computed=True), Value)
        named = [(name, p) for name, p in values if _is_weight(p)]
        for _, parameter in named:
            give_role(parameter, PARAMETER)
        for name, value in values:
            if value.op is not None and not any(map(is_parameter, ancestry(value))):
                warnings.warn(
                    f"{name} is the result of an operation, so it is neither trained nor saved. "
                    "Do the arithmetic on arrays: Value(0.1 * a), not 0.1 * Value(a)",
                    stacklevel=3,
                )
        return named

    def parameters(self) -> list[Value]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        def inside(name: str, member: Any) -> Iterable[tuple[Any, Any]] | None:
            if isinstance(member, Module):
                return member._members()
            return entries(member) if isinstance(member, CONTAINERS) else None

        found = walk([("", self)], inside)  # without dotted names, which take most of the time
        clear_gradients([x for _, x in found if isinstance(x, Value) and x.op is None])

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module inside. Dropout acts only while it is True."""
        for module in self._modules_in_use():
            module.training = mode
        return self

    def _modules_in_use(self) -> list[Module]:
        """Also those that a function refers to, as in `lambda h: h + dropout(h)`."""
        roots = [self]
        for root in roots:
            for _, _, thing in root._hidden():
                if isinstance(thing, Module) and all(thing is not other for other in roots):
                    roots.append(thing)
        return [module for root in roots for _, module in root.named_modules()]

    def eval(self) -> Self:
        return self.train(False)

    def astype(self, dtype: Any) -> Self:
        """Convert every Value and floating-point array of this module, in place."""
        dtype = float_dtype(dtype)
        converted: dict[int, Any] = {}  # so that what was shared stays shared
        held = self._walk()

        def convert(member: Any) -> Any:
            if id(member) in converted:
                return converted[id(member)]
            converted[id(member)] = member
            if isinstance(member, Value) and member.op is None:
                gradient = gradient_of(member)
                rebind(member, data_of(member).astype(dtype))
                member.grad = None if gradient is None else gradient.astype(dtype)
            elif isinstance(member, np.ndarray) and member.dtype.kind == "f":
                converted[id(member)] = member.astype(dtype)
            elif isinstance(member, tuple):
                converted[id(member)] = rebuilt(member, map(convert, member))
            elif isinstance(member, _CONTAINERS):
                holder = vars(member) if isinstance(member, Module) else member
                for key, entry in list(entries(holder)):
                    held.append((key, entry))  # an id is unique only while its object lives
                    holder[key] = convert(entry)  # type: ignore[index]
            return converted[id(member)]

        convert(self)
        return self

    def _state(self) -> dict[str, Any]:
        # A buffer stays part of the state when `forward` puts a computed Value in its place.
        kept = {
            f"{prefix}.{name}".removeprefix(".")
            for prefix, module in [("", self), *self._walk()]
            if isinstance(module, Module)
            for name in module._saved_names
        }
        named = [
            (name, member)
            for name, member in self._walk(computed=True)
            if _is_state(member) or (name in kept and isinstance(member, Value))
        ]
        if len(state := dict(named)) < len(named):
            clash = next(name for name, member in named if state[name] is not member)
            raise ValueError(f"two members of {type(self).__name__} are both named {clash!r}")
        return state

    def state_dict(self) -> dict[str, Array]:
        """A copy of every leaf Value, frozen or not, and of every array attribute, by name."""
        self._refuse_hidden_weights(saving=True)
        return {
            name: member.numpy() if isinstance(member, Value) else member.copy()
            for name, member in self._state().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the numbers of a `state_dict`. If anything in it does not fit, nothing changes."""
        members = self._state()
        try:
            arrays = check_state(
                state, members, "dict" if type(self) is Named else type(self).__name__
            )
        except ValueError as error:
            if state.keys() != members.keys():
                error.add_note(
                    "An attribute is saved while it holds an array or a Value without a graph. "
                    "Start a buffer as an array in __init__, and clear a cached result with None."
                )
            raise
        changed, first_names = {}, dict[int, str]()
        for name, member in members.items():
            first = first_names.setdefault(id(member), name)
            if first != name and not np.array_equal(arrays[first], arrays[name], equal_nan=True):
                raise ValueError(
                    f"{first!r} and {name!r} are tied in this {type(self).__name__}, "
                    "but the state has different numbers for them"
                )
            if isinstance(member, Value) or member.flags.writeable:
                changed[name] = member
            elif not np.array_equal(member, arrays[name], equal_nan=True):
                raise ValueError(f"cannot load {name!r}: that array is read-only")
        for name, member in changed.items():
            if isinstance(member, Value):
                member.data = arrays[name]
            else:
                member[...] = arrays[name]

    def _title(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return "\n".join(self._tree({id(self)}))

    def _tree(self, path: set[int]) -> list[str]:
        values = [value for _, value in _without_repeats(self._walk(), Value)]
        trained = sum(value.size for value in values if value.requires_grad)
        frozen = sum(value.size for value in values) - trained
        counts = []
        if values:
            counts.append("1 parameter" if trained == 1 else f"{trained:,} parameters")
        if frozen:
            counts.append(f"{frozen:,} frozen")
        lines = [self._title() + (f"  [{', '.join(counts)}]" if counts else "")]
        for name, child in self._walk(descend=False):
            if isinstance(child, Module) and id(child) not in path:
                first, *rest = child._tree(path | {id(child)})
                lines += [f"  {name}: {first}", *[f"  {line}" for line in rest]]
        return lines


class Named(Module):
    """A dict of Values and arrays, seen as a module. All of it is state."""

    def __init__(self, members: dict[Any, Any]) -> None:
        vars(self)["members"] = members
        if others := [
            x for x in leaves_of(members) if not isinstance(x, Value | np.ndarray | Module)
        ]:
            raise TypeError(
                f"a dict to save or load holds Values and arrays, not {others[0]!r:.60}"
            )
        computed = [name for name, x in self._walk(computed=True) if isinstance(x, Value)]
        vars(self)["_saved_names"] = frozenset(computed)

    def _members(self) -> Iterable[tuple[str, Any]]:
        return vars(self)["members"].items()  # type: ignore[no-any-return]


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Eval mode for a while. Afterwards each module has the mode that it had."""
    modes = [(module, module.training) for module in model._modules_in_use()]
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes:
            module.training = mode


_CONTAINERS = (Module, *CONTAINERS)
_NAMED = (Module, Value)


def _is_weight(member: Any) -> bool:
    return isinstance(member, Value) and member.requires_grad and member.op is None


def _of_class(cls: type) -> Iterator[tuple[str, Any]]:
    """`forward`, and the attributes that all instances share."""
    for base in cls.__mro__[: cls.__mro__.index(Module)]:
        for name, member in vars(base).items():
            if name == "forward" or isinstance(member, (Value, *_CONTAINERS)):
                yield name, member


def _is_state(member: Any) -> bool:
    if isinstance(member, Value):
        return member.op is None
    return isinstance(member, np.ndarray) and member.dtype.kind in "biuf"


def _within(members: Iterable[tuple[Any, Any]], owner: Any, descend: bool) -> list[tuple[str, Any]]:
    """The members and what they contain, by dotted name, without plain numbers and containers."""

    def named(prefix: str, members: Iterable[tuple[Any, Any]]) -> list[tuple[str, Any]]:
        return [
            (f"{prefix}{key}", member)
            for key, member in members
            if member is not owner and not isinstance(member, INERT) and key != "_saved_names"
        ]

    def inside(name: str, member: Any) -> list[tuple[str, Any]] | None:
        if isinstance(member, Module):
            return named(f"{name}.", member._members()) if descend else None
        return named(f"{name}.", entries(member)) if isinstance(member, CONTAINERS) else None

    found = walk(named("", members), inside, every_name=True)
    return [pair for pair in found if not isinstance(pair[1], CONTAINERS)]


def _without_repeats(named: list[tuple[str, Any]], kind: type) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, member in named:
        if isinstance(member, kind):
            first.setdefault(id(member), (name, member))
    return list(first.values())
