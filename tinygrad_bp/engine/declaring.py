"""What follows from declaring an Op: its checks, its NumPy name, and how it is copied."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from .guard import guarded, guarded_rule, is_library_code
from .numpy_api import implements, is_elementwise_ufunc

if TYPE_CHECKING:
    from .op import Op

# How the compiler treats a forward. Users' operations have one of the first three kinds.
UsersKind: TypeAlias = Literal[
    "composite",  # it is made of other operations, and is traced through
    "elementwise",  # each element comes from those in the same place. A ufunc is called as it is
    "opaque",  # it cannot be traced, so a program calls it as it is: LAPACK, SciPy
]
# The first five of these are primitives, each with a method in compiler/native/lowering.py.
PrimitiveKind: TypeAlias = Literal[
    "view",  # each element is one of the first input's
    "join",  # each element is one of some input's
    "reduction",  # it combines the elements along `axis`
    "kernel",  # any other loop over the elements
    "effect",  # it matters even if nothing uses its result
    "stacked",  # no machine code, but NumPy's own, as opaque is. It takes leading axes as a batch
    "batching",  # no primitive, but the way into vmap or out of it: see batching.py
    "graph",  # no primitive, but a node that stands for a whole graph: see compiler/through.py
]
Kind: TypeAlias = UsersKind | PrimitiveKind

BUILT_IN: list[Op] = []


def are_built_in(rules: Sequence[Any]) -> bool:
    """The library's own operations are known to behave, and run without guards."""
    return all(is_library_code(rule) for rule in rules if rule is not None)


def register(op: Op) -> None:
    """Check a new operation, guard it if it is a user's, and give it its NumPy function."""
    if not isinstance(op.name, str) or not callable(op.forward):
        raise TypeError("an Op is declared as Op(name, forward, rule for each input)")
    if not any(map(callable, op.rules)) and not getattr(op, "is_a_query", False):
        raise TypeError(f"Op {op.name!r} needs a derivative rule: lambda g, out, *inputs: ...")
    kinds = get_args(UsersKind) + (get_args(PrimitiveKind) if op.is_built_in else ())
    if op.kind not in kinds:
        raise ValueError(f"the kind of Op {op.name!r} must be one of {kinds}, not {op.kind!r}")
    if not op.is_built_in:
        check_signatures(op.name, op.forward, op.rules)
    if op.numpy is not None:
        implements(op.numpy, is_built_in=op.is_built_in)(op)
        if op.kind == "composite" and is_elementwise_ufunc(op.numpy):
            op.kind = "elementwise"

    if op.is_built_in:
        BUILT_IN.append(op)
    else:
        op.forward = guarded(op.forward)
        op.rules = tuple(rule and guarded_rule(rule, op.name, i) for i, rule in enumerate(op.rules))


def check_signatures(name: str, forward: Any, rules: Sequence[Any]) -> None:
    """Catch at once a rule too many, and a rule that lacks an argument."""
    inputs, most = len(rules), _most_arguments(forward)
    if inputs > most:
        raise TypeError(
            f"Op {name!r} has {inputs} rules, but its forward takes {most}. "
            "Give one rule for each input"
        )
    if any(_most_arguments(rule) < 2 + inputs for rule in rules if rule is not None):
        raise TypeError(
            f"each rule of Op {name!r} must take the upstream gradient, the output and "
            "all the inputs, as in lambda g, out, a, b: ..."
        )


def _most_arguments(function: Callable[..., Any]) -> float:
    """How many positional arguments it takes, as far as can be told."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_flags & inspect.CO_VARARGS:
        return math.inf
    return int(code.co_argcount)


def never_copy(op: Op, memo: dict[int, Any]) -> Op:
    return op


def pickle_by_name(op: Op, protocol: Any) -> Any:
    """Pickle by reference, as functions are, since rules are usually lambdas."""
    for function in (*op.rules, op.forward):
        module = sys.modules.get(getattr(function, "__module__", None) or "")
        for name, found in vars(module).items() if module else ():
            if module and found is op:
                return _declared_in, (module.__name__, name)
    raise TypeError(f"to be pickled, {op} must be a global variable of its rules' module")


def _declared_in(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)
