"""The names that a piece of Python code mentions, read from its bytecode."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import NamedTuple


class Mentions(NamedTuple):
    globals: dict[str, None]
    assigned: set[str]  # those of the globals that it assigns to
    attributes: dict[str, None]
    imports: list[str]  # a relative one starts with its dots


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """The names in some code, and in the functions that it defines."""
    found = Mentions({}, set(), {}, [])
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    for i, x in enumerate(steps):
        if x.opname.endswith("_GLOBAL") or x.opname == "LOAD_NAME":
            found.globals[x.argval] = None
            if not x.opname.startswith("LOAD"):
                found.assigned.add(x.argval)
        elif x.opname == "IMPORT_NAME":  # after its level, and the names to take from it
            found.imports.append("." * steps[i - 2].argval + x.argval)
        elif x.opcode in dis.hasname:
            found.attributes[x.argval] = None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = mentions(constant)
            found.globals.update(inner.globals)
            found.assigned.update(inner.assigned)
            found.attributes.update(inner.attributes)
            found.imports.extend(inner.imports)
        elif isinstance(constant, str) and constant.isidentifier():  # as in hasattr(x, "name")
            found.attributes[constant] = None
    return found
