"""Limiting the size of the gradients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..engine.lending import gradient_of, rebind_gradient
from ..engine.operations.elementwise import astype
from ..engine.operations.reductions import euclidean_norm
from ..engine.trees import leaves_of
from ..engine.value import Value, new_node


def clip_grad_norm(params: Iterable[Value] | dict[Any, Any], max_norm: float) -> Value:
    """Scale the gradients down so that together they are at most `max_norm` long.

    Returns their length before that, as a constant Value.

    >>> x = Value([3.0, 4.0])
    >>> (x * x / 2).sum().backward()
    >>> clip_grad_norm([x], 1.0).item(), x.grad.round(4)
    (5.0, array([0.6, 0.8]))
    """
    if not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, not {max_norm}")
    params = leaves_of(params) if isinstance(params, Value | dict) else params
    found = {p: gradient for p in params if (gradient := gradient_of(p)) is not None}
    if not found:
        return new_node(np.float64(0))
    length = euclidean_norm(np.stack([euclidean_norm(gradient) for gradient in found.values()]))
    scale = np.minimum(max_norm / (length + 1e-6), 1.0)  # the 1e-6 is PyTorch's
    for p, gradient in found.items():
        rebind_gradient(p, gradient * astype(scale, p.dtype))
    return new_node(length)
