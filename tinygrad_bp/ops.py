"""The operations that NumPy lacks. They take Values and arrays alike, so rules can use them."""

from .engine.operations.elementwise import sigmoid, softplus
from .engine.operations.queries import normal_like, random_like
from .engine.operations.selecting import relu
from .engine.operations.softmax import log_softmax, logsumexp, softmax

__all__ = [
    "log_softmax",
    "logsumexp",
    "normal_like",
    "random_like",
    "relu",
    "sigmoid",
    "softmax",
    "softplus",
]
