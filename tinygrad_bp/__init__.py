"""tinygrad_bp: reverse-mode automatic differentiation on NumPy, small enough to read."""

from . import datasets, nn, ops, optim
from .compiler.program import Program, trace
from .compiler.tracer import CompileError
from .engine.derivatives import grad, gradients, hessian, jacobian
from .engine.gradcheck import gradcheck
from .engine.op import Op
from .engine.randomness import manual_seed
from .engine.recording import no_grad
from .engine.value import Value
from .nn.saving import load, save
from .optim import clip_grad_norm
from .train.fit import History, fit
from .study.diagnose import diagnose
from .study.draw import draw
from .study.explain import explain
from .study.find_nan import find_nan
