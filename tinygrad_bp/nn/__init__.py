"""Modules, layers, losses and metrics."""

from .activations import GELU, LeakyReLU, SiLU
from .attention import MultiheadAttention
from .batchnorm import BatchNorm1d, BatchNorm2d
from .convolution import Conv1d, Conv2d
from .entropy import cross_entropy
from .layers import (
    Dropout,
    Embedding,
    Flatten,
    LayerNorm,
    Linear,
    ReLU,
    Sequential,
    Sigmoid,
    Softmax,
    Tanh,
)
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    half_squared_error,
    huber_loss,
    l1_loss,
    mse_loss,
)
from .metrics import accuracy, accuracy_with_logits
from .module import Module
from .pooling import AvgPool2d, MaxPool2d
from .recurrent import GRU, LSTM, RNN

__all__ = [
    "GELU", "GRU", "LSTM", "RNN", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv1d", "Conv2d",
    "Dropout", "Embedding", "Flatten", "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module",
    "MultiheadAttention", "ReLU", "Sequential", "SiLU", "Sigmoid", "Softmax", "Tanh", "accuracy",
    "accuracy_with_logits", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "cross_entropy", "half_squared_error", "huber_loss", "l1_loss", "mse_loss",
]  # fmt: skip
