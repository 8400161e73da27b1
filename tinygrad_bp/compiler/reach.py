"""What a function can read, apart from the numbers in Values: variables, attributes and entries.

It goes by the names in the code. `self.rate` is followed if any code that the function can reach
mentions `rate`, so a list of losses that is kept on the same object is left alone.
"""

from __future__ import annotations

import operator
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache, partial
from importlib.util import resolve_name
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import numpy as np

from ..engine.containers import CONTAINERS, Named, entries, walk
from ..engine.guard import is_library_code, is_users_code
from ..engine.op import Op
from ..engine.value import Value
from .mentions import mentions

ATOMS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, range, type(...))
COLLECTIONS = (*CONTAINERS, set, frozenset, deque, MappingProxyType)
MISSING: Any = type("Missing", (), {})()

# The code of these, and of the standard library, is not looked into. It is vast, and nobody keeps
# a model's settings in its variables.
_VAST = {"numpy", "scipy", "pandas", "sklearn", "matplotlib", "torch", "jax", "jaxlib", "llvmlite"}
_VAST |= {"IPython", "_pytest"}
# Their objects are, attribute by attribute, but for those of these, which lead everywhere.
_SEALED = {"logging", "matplotlib", "pandas", "jax", "jaxlib", "llvmlite", "IPython", "_pytest"}
_SEALED |= {"builtins", "abc", "typing", "types", "argparse", "enum", "contextlib", "pathlib"}
# Code that is not looked into may keep state of its own, as `time` does. These keep none.
_STATELESS = {"builtins", "math", "operator", "_operator", "functools", "_functools", "itertools"}
_STATELESS |= {"numpy", "collections", "typing", "types", "dataclasses", "abc", "contextlib"}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "__getattr__"}


class Variable(NamedTuple):
    """A place that held `content` when it was looked at: an attribute of `holder`, or its key."""

    path: str
    holder: Any
    key: str
    content: Any
    is_attribute: bool = True

    def now(self) -> Any:
        if not self.is_attribute:
            return self.holder.get(self.key, MISSING)
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.key, MISSING)
        try:
            return getattr(self.holder, self.key, MISSING)
        except ValueError:  # an empty cell
            return MISSING


class _Asked(NamedTuple):
    """Makes a variable of what only a call can tell, such as the target of a weak reference."""

    ask: Callable[[], Any]

    @property
    def answer(self) -> Any:
        return self.ask()


class Reach:
    """All that can be reached from the roots that are added."""

    def __init__(self) -> None:
        self.things: dict[int, Named] = {}
        self.variables: list[Variable] = []
        self.objects: list[Named] = []  # those that can gain an attribute
        self.names: set[str] = set()  # in the code that is looked into
        self._librarys_names: set[str] = set()  # these matter only for its own kinds of object
        self.has_users_code = False  # code that is looked into
        self.has_other_code = False  # any function or class that is not this package's
        self.may_hide_state = False
        self.imports: list[str] = []  # modules that the code imports as it runs
        self.held_directly: set[int] = set()  # what the first roots lead to
        self._any_attribute = False
        self._unnamed: dict[str, list[Variable]] = {}  # attributes that no code has mentioned yet

    def add(self, roots: Iterable[Named], skipping: Callable[[Any], bool] | None = None) -> None:
        """Follow more roots. A dict among them has inputs at the keys that it is `skipping`."""
        is_first, self._skipping = not self.things, skipping
        walk([root for root in roots if not isinstance(root[1], ATOMS)], self._inside)
        if is_first:
            self.held_directly = set(self.things)

    def _inside(self, path: str, thing: Any) -> list[Named] | None:
        if id(thing) in self.things:
            return None
        self.things[id(thing)] = path, thing
        if callable(thing) and not isinstance(thing, type | partial | MethodType):
            self.has_other_code |= not is_library_code(
                thing if hasattr(thing, "__code__") else type(thing)
            )
        if type(thing) is Value or (type(thing) is np.ndarray and not thing.dtype.hasobject):
            return None
        parts = [part for part in self._parts(path, thing) if not isinstance(part[1], ATOMS)]
        # A class that is held by name, and is not just some object's, may be called.
        classes = [part for name, part in parts if name and isinstance(part, type)]
        return parts + [("", made) for cls in classes for made in _constructors(cls)]

    def _parts(self, path: str, thing: Any) -> Iterator[Named]:
        if isinstance(thing, COLLECTIONS):
            pairs = thing.items() if isinstance(thing, MappingProxyType) else entries(thing)
            for key, part in pairs:
                if not isinstance(key, ATOMS) and isinstance(thing, Mapping):
                    yield f"a key of {path}", key
                is_input = self._skipping and self._skipping(key) and isinstance(part, np.ndarray)
                if not isinstance(part, ATOMS) and not is_input:
                    yield f"{path}[{key!r:.20}]" if isinstance(key, ATOMS) else path, part
            if type(thing) in COLLECTIONS:
                return
        if isinstance(thing, FunctionType):
            yield from self._of_function(thing)
        elif isinstance(thing, MethodType | BuiltinFunctionType):
            owner = thing.__self__
            yield from [(path if isinstance(owner, ModuleType) else "self", owner)]
            yield "", getattr(thing, "__func__", None)
        elif isinstance(thing, partial):
            yield from [(path, thing.func), ("argument", thing.args), (path, thing.keywords)]
        elif isinstance(thing, property):
            yield from [("", thing.fget), ("", thing.fset)]
        elif isinstance(thing, staticmethod | classmethod):
            yield "", thing.__func__
        elif type(thing) is np.ndarray:
            yield from ((path, part) for part in thing.flat)
        elif isinstance(thing, weakref.ref | ContextVar):
            ask = partial(thing.get, None) if isinstance(thing, ContextVar) else thing
            yield self._watch(path, _Asked(ask), "answer")
        elif isinstance(thing, operator.attrgetter | operator.methodcaller):
            yield from self._hear_everything()
        elif isinstance(thing, Op):
            yield thing.name, None if thing.is_built_in else (thing.forward, *thing.rules)
        elif isinstance(thing, ModuleType):
            yield from self._of_module(thing)
        elif isinstance(thing, type):
            yield from self._of_class(thing)
        elif is_library_code(type(thing)) and "__wrapped__" in getattr(thing, "__dict__", ()):
            yield path, thing.__wrapped__  # a jitted function, whose programs are its own affair
        else:
            yield "", type(thing)
            yield from self._of_object(path, thing)

    # ---- Code ----------------------------------------------------------------------------------

    def _is_followed(self, module: Any) -> bool:
        """Whether a module's code is a user's, or that of a package such as micrograd."""
        package = str(module).partition(".")[0]
        if package == __name__.partition(".")[0]:
            return False
        if package == "__main__" or not (package in _VAST or package in sys.stdlib_module_names):
            self.has_users_code = self.has_other_code = True
            return True
        if package not in _STATELESS or str(module).startswith("numpy.random"):
            self.may_hide_state = True
        return False

    def _of_function(self, function: FunctionType) -> Iterator[Named]:
        code, namespace = function.__code__, function.__globals__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__":
                yield self._watch(name, cell, "cell_contents")
        mentioned = mentions(code)
        # By its globals: a decorator's wrapper takes on the __module__ of what it wraps.
        if not self._is_followed(namespace.get("__name__", "__main__")):
            self._librarys_names.update(mentioned.attributes)
            yield from self._hear(mentioned.attributes)
            return
        self.names.update(mentioned.attributes)
        yield from self._hear(mentioned.attributes)
        if not _ANY_ATTRIBUTE.isdisjoint([*mentioned.globals, *mentioned.attributes]):
            yield from self._hear_everything()
        self.may_hide_state |= not {"random", "open", "input", "next"}.isdisjoint(code.co_names)
        self._watch(f"the code of {function.__name__}", function, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                yield self._watch(f"a default of {function.__name__}", function, name)
        names = [*mentioned.globals]
        if not {"globals", "eval", "exec"}.isdisjoint(names):
            names += [name for name in namespace if not name.startswith("__")]
        for name in names:
            if name in namespace or name in mentioned.assigned:
                yield self._watch(name, namespace, name, is_attribute=False)
        for name in mentioned.imports:
            name = resolve_name(name, namespace.get("__package__") or "__main__")
            for module in (name, name.partition(".")[0]):
                self._is_followed(module)
                self.imports.append(module)
                yield module, sys.modules.get(module)
        yield from self._attributes(function.__name__, function, vars(function))

    def _of_module(self, module: ModuleType) -> Iterator[Named]:
        if self._is_followed(module.__name__):
            yield from self._attributes(module.__name__, module, vars(module))
        elif module is os and not {"environ", "getenv"}.isdisjoint(self.names):
            yield "os.environ", os.environ

    def _of_class(self, cls: type) -> Iterator[Named]:
        for base in cls.__bases__:
            yield "", base
        if is_library_code(cls):  # its code never changes, so only the names in it matter
            self._librarys_names |= _names_in(cls)
            yield from self._hear([name for name in self._unnamed if name in _names_in(cls)])
        elif self._is_followed(cls.__module__):
            members = {
                name: member
                for name, member in vars(cls).items()
                if not name.startswith("__") or (callable(member) and name not in _NOT_IN_A_STEP)
            }
            self.objects.append((cls.__name__, cls))
            yield from self._attributes(cls.__name__, cls, members)

    # ---- Attributes ----------------------------------------------------------------------------

    def _of_object(self, path: str, thing: Any) -> Iterator[Named]:
        if isinstance(thing, CellType):
            return
        cls = type(thing)
        slots = [
            name
            for base in (cls.__mro__ if hasattr(cls, "__slots__") else ())
            for name, member in vars(base).items()
            if isinstance(member, MemberDescriptorType) and base is not Value
        ]
        yield from self._attributes(path, thing, {x: getattr(thing, x, MISSING) for x in slots})
        if isinstance(attributes := getattr(thing, "__dict__", None), dict):
            self.objects.append((path, thing))
            # Behind a property, as an optimizer's state is, the code of the property decides.
            hidden = [x for x in attributes if hasattr(getattr(cls, str(x), None), "__set__")]
            for name in hidden:
                variable = Variable(f"{path}.{name}", attributes, name, attributes[name], False)
                self.variables.append(variable)
                if not is_library_code(getattr(getattr(cls, name), "fget", None)):
                    yield variable.path, variable.content
            visible = {x: part for x, part in attributes.items() if x not in hidden}
            yield from self._attributes(path, thing, visible)
            yield path, attributes.get("__wrapped__")

    def _attributes(self, path: str, holder: Any, members: Mapping[str, Any]) -> Iterator[Named]:
        # A model goes through all its attributes for weights.
        cls: Any = type(holder)
        is_model, is_open = hasattr(cls, "parameters"), _has_unseen_code(cls)
        for name, member in list(members.items()):
            variable = Variable(f"{path}.{name}", holder, name, member)
            is_special = str(name).startswith("__") and callable(member)  # called by an operator
            if (
                is_special
                or is_open
                or self._is_mentioned(variable)
                or (is_model and _has_weights(member))
                or (isinstance(member, Value) and _makes_up_names(cls))
            ):
                yield self._follow(variable)
            else:
                self._unnamed.setdefault(name, []).append(variable)

    def _is_mentioned(self, variable: Variable) -> bool:
        holder = variable.holder
        if variable.key in self.names:
            return True
        if self._any_attribute and (not isinstance(holder, ModuleType) or is_users_code(holder)):
            return True
        return variable.key in self._librarys_names and _is_librarys_kind(holder)

    def _hear_everything(self) -> Iterator[Named]:
        """Some code makes up the names of attributes as it runs."""
        self._any_attribute = True
        yield from self._hear(list(self._unnamed))

    def _hear(self, names: Iterable[str]) -> Iterator[Named]:
        """Follow the attributes with these names that were passed over."""
        for name in names:
            for variable in self._unnamed.pop(name, ()):
                if self._is_mentioned(variable):
                    yield self._follow(variable)
                else:
                    self._unnamed.setdefault(name, []).append(variable)

    def _follow(self, variable: Variable) -> Named:
        self.variables.append(variable)
        return variable.path, variable.content

    def _watch(self, path: str, holder: Any, key: str, is_attribute: bool = True) -> Named:
        variable = Variable(path, holder, key, None, is_attribute)
        return self._follow(variable._replace(content=variable.now()))


_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NOT_IN_A_STEP = {"__repr__", "__str__", "__init_subclass__", "__getstate__", "__setstate__"}
_NOT_IN_A_STEP.update(_CONSTRUCTORS)


def _constructors(cls: type) -> list[Any]:
    own = [base for base in cls.__mro__[:-1] if not is_library_code(base)]
    return [vars(base)[name] for base in own for name in _CONSTRUCTORS if name in vars(base)]


@lru_cache(maxsize=256)
def _names_in(cls: type) -> set[str]:
    """The names in the methods of one of the library's classes, its attributes among them."""
    methods = [getattr(x, "fget", x) for name, x in vars(cls).items() if name not in _NOT_IN_A_STEP]
    codes = [method.__code__ for method in methods if isinstance(method, FunctionType)]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {name for code in codes for name in code.co_names}


@lru_cache(maxsize=256)
def _makes_up_names(cls: Any) -> bool:
    """Whether the library finds Values there by names that it puts together, as weight_ih_l0."""
    return any(is_library_code(base) and "getattr" in _names_in(base) for base in cls.__mro__)


@lru_cache(maxsize=256)
def _has_unseen_code(cls: Any) -> bool:
    """Whether code that is not looked into may read any attribute, as that of a UserDict does."""
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__} - _SEALED
    return any(package in _VAST or package in sys.stdlib_module_names for package in packages)


def _is_librarys_kind(holder: Any) -> bool:
    """Whether the library's code may read its attributes: it is a model or an optimizer, say."""
    cls = holder if isinstance(holder, type) else type(holder)
    return hasattr(cls, "zero_grad") or any(map(is_library_code, cls.__mro__))


def _has_weights(member: Any) -> bool:
    if isinstance(member, CONTAINERS):
        inside = walk(
            [("", member)], lambda _, x: entries(x) if isinstance(x, CONTAINERS) else None
        )
        return any(_has_weights(x) for _, x in inside if not isinstance(x, CONTAINERS))
    if isinstance(member, Value):
        return member.op is None and member.requires_grad
    return hasattr(type(member), "parameters")
