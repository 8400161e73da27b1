"""The kernels that have been compiled, kept for any program that calls for them again."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

from .entry import BASE_BITS, KERNELS_OWN
from .ir import INT
from .machine import MachineCode, vector_bytes
from .tensors import Arena, Frame

Writer = Callable[[Frame], None]  # writes the body of a kernel

_MOST_KEPT = 512
_LINES_AT_ONCE = 5000  # of assembly. Python hears Ctrl-C only between two runs of LLVM


class Kernel(NamedTuple):
    address: int
    memory: int  # the bytes that it works in
    machine: MachineCode  # which owns the address


_cache: OrderedDict[Any, Kernel] = OrderedDict()
_lock = threading.RLock()


def is_compiled(key: Any) -> bool:
    return key in _cache


def compiled(writers: Mapping[Any, Writer]) -> dict[Any, Kernel]:
    """A kernel for each key. A key must say all that its writer goes by."""
    with _lock:
        found = {key: _cache[key] for key in writers if key in _cache}
    batch: dict[Any, Frame] = {}
    for key in [key for key in writers if key not in found]:
        code = batch[key] = Frame(vector_bytes(), Arena())
        code.lines.append(f"%arena = load ptr, ptr {_base(code, KERNELS_OWN)}")
        writers[key](code)
        if sum(len(code.lines) for code in batch.values()) > _LINES_AT_ONCE:
            found |= _compile(batch)
            batch = {}
    found |= _compile(batch) if batch else {}
    with _lock:
        for key, kernel in found.items():
            _cache[key] = kernel
            _cache.move_to_end(key)
        while len(_cache) > _MOST_KEPT:
            _cache.popitem(last=False)
    return found


def _compile(batch: Mapping[Any, Frame]) -> dict[Any, Kernel]:
    names = [f"kernel{i}" for i in range(len(batch))]
    declarations = sorted({line for code in batch.values() for line in code.declarations})
    functions = [
        code.function(f"@{name}(ptr noalias %bases, ptr noalias %operands)")
        for name, code in zip(names, batch.values(), strict=True)
    ]
    machine = MachineCode("\n".join([*declarations, *functions]), names)
    return {
        key: Kernel(address, code.arena.size, machine)
        for (key, code), address in zip(batch.items(), machine.addresses, strict=True)
    }


def _base(code: Frame, number: Any) -> str:
    return code.let(f"getelementptr ptr, ptr %bases, i64 {number}", INT).name


def base_pointer(code: Frame, number: int | str) -> str:
    """The address of one of the bases, such as the numbers of an input."""
    return code.let(f"load ptr, ptr {_base(code, number)}", INT).name


def operand_pointers(code: Frame) -> Iterator[str]:
    """The address of each operand in turn."""
    for i in count():
        at = code.let(f"getelementptr i64, ptr %operands, i64 {i}", INT)
        operand = code.let(f"load i64, ptr {at.name}", INT)
        base = base_pointer(code, code.op("and", operand, (1 << BASE_BITS) - 1).name)
        yield code.let(
            f"getelementptr i8, ptr {base}, {code.op('lshr', operand, BASE_BITS)}", INT
        ).name
