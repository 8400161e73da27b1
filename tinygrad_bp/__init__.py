"""tinygrad_bp: reverse-mode automatic differentiation on NumPy, small enough to read."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import nn, ops, optim
from .engine.derivatives import grad, gradients, jvp, value_and_grad, vjp
from .engine.gradcheck import gradcheck
from .engine.jacobians import hessian, jacobian
from .engine.op import Op
from .engine.operations.variants import TupleOp
from .engine.randomness import manual_seed
from .engine.recording import no_grad
from .engine.value import Value
from .engine.vmap import vmap
from .nn.saving import load, save
from .optim import clip_grad_norm

if TYPE_CHECKING:
    from . import datasets, tabular
    from .compiler.errors import CompileError
    from .compiler.jit import jit
    from .compiler.program import Program, trace
    from .study.diagnose import diagnose
    from .study.draw import draw
    from .study.explain import explain
    from .study.find_nan import find_nan
    from .study.neurons import draw_neurons
    from .train.fit import fit
    from .train.history import History

__all__ = [
    "CompileError", "History", "Op", "Program", "TupleOp", "Value", "clip_grad_norm", "datasets",
    "diagnose", "draw", "draw_neurons", "explain", "find_nan", "fit", "grad", "gradcheck",
    "gradients", "hessian", "jacobian", "jit", "jvp", "load", "manual_seed", "nn", "no_grad", "ops",
    "optim", "save", "tabular", "trace", "value_and_grad", "vjp", "vmap",
]  # fmt: skip

# These load on first use, which keeps `import tinygrad_bp` about as quick as `import numpy`.
_HOMES = {
    "datasets": "datasets",
    "tabular": "tabular",
    "Program": "compiler.program",
    "trace": "compiler.program",
    "CompileError": "compiler.errors",
    "jit": "compiler.jit",
    "diagnose": "study.diagnose",
    "draw": "study.draw",
    "draw_neurons": "study.neurons",
    "explain": "study.explain",
    "find_nan": "study.find_nan",
    "History": "train.history",
    "fit": "train.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f"{__name__}.{_HOMES[name]}")
    return globals().setdefault(name, module if name == _HOMES[name] else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
