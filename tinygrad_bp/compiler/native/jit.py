"""From LLVM assembly to a function that Python can call."""

from __future__ import annotations

import ctypes
import threading
from functools import cache
from typing import Any

from ...extras import optional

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
    """The assembly's `i64 @run(ptr, i64, i64)`. It runs without the GIL."""

    def __init__(self, assembly: str) -> None:
        llvm = _llvm()
        with _lock:
            target = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
                cpu=llvm.get_host_cpu_name(),
                features=llvm.get_host_cpu_features().flatten(),
                opt=2,
                jit=True,
            )
            self._context = llvm.create_context()
            module = llvm.parse_assembly(assembly, self._context)
            module.triple, module.data_layout = target.triple, str(target.target_data)
            module.verify()
            # The loops are vectorised and tiled already, so a few quick passes do as well as -O3.
            passes = llvm.create_new_module_pass_manager()
            passes.add_simplify_cfg_pass()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.run(
                module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options())
            )
            self._engine = llvm.create_mcjit_compiler(module, target)  # it owns the code's memory
            self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(
            ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64
        )
        self.run = signature(self._engine.get_function_address("run"))
