"""From LLVM assembly to machine code in memory."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

from ...extras import optional
from .ir import Unsupported

_lock = threading.Lock()


@cache
def _llvm() -> Any:
    llvm = optional("llvmlite.binding", "fast")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def vector_bytes() -> int:
    """The size of this processor's vector registers."""
    features = _llvm().get_host_cpu_features()
    return 64 if features.get("avx512f") else 32 if features.get("avx") else 16


class MachineCode:
    """Some functions of the assembly. Their `addresses` are valid while this object lives."""

    def __init__(self, assembly: str, names: Sequence[str]) -> None:
        with _lock, ExitStack() as parts:
            engine = _compile(assembly, parts)
            # LLVM's objects must go in the reverse order of their making. As attributes they could
            # end up in a reference cycle, which the collector takes apart in any order.
            weakref.finalize(self, parts.pop_all().close).atexit = False
            self.addresses: list[int] = [engine.get_function_address(name) for name in names]


def _compile(assembly: str, parts: ExitStack) -> Any:
    """The engine that owns the code's memory. Closing `parts` frees it."""
    llvm = _llvm()
    target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2,
        jit=True,
    )
    context = parts.enter_context(llvm.create_context())
    module = parts.enter_context(llvm.parse_assembly(assembly, context))
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    # The loops are vectorised and tiled already, so a few quick passes do as well as -O3.
    with (
        llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        passes.add_simplify_cfg_pass()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, builder)

    engine = parts.enter_context(llvm.create_mcjit_compiler(module, target))
    # LLVM would link a function that it cannot find to address 0, without a word.
    for name in [function.name for function in module.functions if function.is_declaration]:
        if not name.startswith("llvm.") and llvm.address_of_symbol(name) is None:
            raise Unsupported(f"{name}, which this system's C library lacks,")
    engine.finalize_object()
    return engine
