"""Optimizers."""

from .base import Optimizer
from .clipping import clip_grad_norm
from .updates import SGD, Adam, AdamW

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm"]
