"""Module: an object that finds its own parameters."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from ..engine.op import Array
from ..engine.storage import float_dtype
from ..engine.sweep import ancestry
from ..engine.value import Value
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
        found: list[tuple[str, Any]] = []

        def visit(prefix: str, members: Iterable[tuple[Any, Any]], path: set[int]) -> None:
            for key, member in members:
                if isinstance(member, Value):
                    if member._op is None or computed:
                        found.append((f"{prefix}{key}", member))
                elif isinstance(member, np.ndarray) and member.dtype.kind in "biuf":
                    found.append((f"{prefix}{key}", member))
                elif isinstance(member, _CONTAINERS) and id(member) not in path:
                    if isinstance(member, Module):
                        found.append((f"{prefix}{key}", member))
                    if descend or not isinstance(member, Module):
                        visit(f"{prefix}{key}.", _contents(member), path | {id(member)})

        visit("", self._members(), {id(self)})
        return found

    def named_modules(self) -> list[tuple[str, Module]]:
        """This module, under the name "", and each one inside it."""
        return _without_repeats([("", self), *self._walk()], Module)

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Each leaf Value that requires a gradient, once, with its name."""
        values = _without_repeats(self._walk(computed=True), Value)
        named = [(name, p) for name, p in values if p.requires_grad and p._op is None]
        for _, parameter in named:
            parameter._is_parameter = True
        for name, value in values:
            if value._op is not None and not any(node._is_parameter for node in ancestry(value)):
                warnings.warn(
                    f"{name} is the result of an operation, so it is neither trained nor saved. "
                    "Do the arithmetic on arrays: Value(0.1 * a), not 0.1 * Value(a)",
                    stacklevel=3,
                )
        return named

    def parameters(self) -> list[Value]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for _, member in self._walk():
            if isinstance(member, Value):
                member.grad = None

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module inside. Dropout acts only while it is True."""
        for _, module in self.named_modules():
            module.training = mode
        return self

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
            if isinstance(member, Value) and member._op is None:
                gradient = member._gradient()
                member._rebind(member._data.astype(dtype))
                member.grad = None if gradient is None else gradient.astype(dtype)
            elif isinstance(member, np.ndarray) and member.dtype.kind == "f":
                converted[id(member)] = member.astype(dtype)
            elif isinstance(member, tuple):
                converted[id(member)] = getattr(member, "_make", tuple)(map(convert, member))
            elif isinstance(member, _CONTAINERS):
                holder = vars(member) if isinstance(member, Module) else member
                for key, entry in list(_contents(holder)):
                    held.append((key, entry))  # an id is unique only while its object lives
                    holder[key] = convert(entry)  # type: ignore[index]
            return converted[id(member)]

        convert(self)
        return self

    def _state(self) -> dict[str, Any]:
        named = [(name, member) for name, member in self._walk() if not isinstance(member, Module)]
        if len(state := dict(named)) < len(named):
            clash = next(name for name, member in named if state[name] is not member)
            raise ValueError(f"two members of {type(self).__name__} are both named {clash!r}")
        return state

    def state_dict(self) -> dict[str, Array]:
        """A copy of every leaf Value, frozen or not, and of every array attribute, by name."""
        return {
            name: member.numpy() if isinstance(member, Value) else member.copy()
            for name, member in self._state().items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the numbers of a `state_dict`. If anything in it does not fit, nothing changes."""
        members = self._state()
        arrays = check_state(state, members, type(self).__name__)
        changed = {}
        for name, member in members.items():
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
        counts = [f"{trained:,} parameter{'s' * (trained != 1)}"] * bool(values)
        counts += [f"{frozen:,} frozen"] * bool(frozen)
        lines = [self._title() + (f"  [{', '.join(counts)}]" if counts else "")]
        for name, child in self._walk(descend=False):
            if isinstance(child, Module) and id(child) not in path:
                first, *rest = child._tree(path | {id(child)})
                lines += [f"  {name}: {first}", *[f"  {line}" for line in rest]]
        return lines


@contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Eval mode for a while. Afterwards each module has the mode that it had."""
    modes = [(module, module.training) for _, module in model.named_modules()]
    try:
        model.eval()
        yield
    finally:
        for module, mode in modes:
            module.training = mode


_CONTAINERS = (Module, list, tuple, dict)


def _contents(container: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(container, Module):
        return container._members()
    return container.items() if isinstance(container, dict) else enumerate(container)


def _without_repeats(named: list[tuple[str, Any]], kind: type) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, member in named:
        if isinstance(member, kind):
            first.setdefault(id(member), (name, member))
    return list(first.values())
