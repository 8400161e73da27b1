"""SGD, Adam and AdamW, with PyTorch's updates.

An update builds new arrays instead of writing into the old ones. Graphs that hold the old ones stay
right, and the same code runs on tracers when a step is compiled.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from numpy import ndarray, subtract

from ..engine.op import Array
from ..engine.operations.elementwise import astype
from ..engine.storage import zeros_like
from .base import Group, Optimizer, Params, State


@lru_cache(maxsize=64)
def _as_array(rate: float, itemsize: int) -> Array:
    """NumPy would convert a float anew for each product."""
    return np.array(rate, f"f{itemsize}")


def _descend(data: Array, rate: Array, direction: Array) -> Array:
    """data - rate · direction, in the dtype of the data and with one new array rather than two."""
    if type(rate) is float and type(data) is type(direction) is ndarray:
        step = _as_array(rate, data.itemsize) * direction
        return subtract(data, step, step)
    return data - astype(rate, data.dtype) * direction


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay.

    >>> from tinygrad_bp import Value
    >>> x = Value(3.0)
    >>> optimizer = SGD([x], lr=0.25)
    >>> (x * x).backward()
    >>> optimizer.step()
    >>> x.item()
    1.5
    """

    def __init__(
        self,
        params: Params,
        lr: float,
        momentum: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params, lr, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov
        )

    def check(self, group: Group) -> None:
        super().check(group)
        if group["nesterov"] and not group["momentum"]:
            raise ValueError("nesterov=True needs a momentum above 0")

    def initial_state(self, data: Array, group: Group) -> State:
        return {"momentum_buffer": zeros_like(data)} if group["momentum"] else {}

    def update(self, data: Array, gradient: Array, state: State, group: Group) -> Array:
        if group["weight_decay"]:
            gradient = gradient + float(group["weight_decay"]) * data
        if group["momentum"]:
            momentum = float(group["momentum"])
            velocity = state["momentum_buffer"] = (
                momentum * state.get("momentum_buffer", 0) + gradient
            )
            gradient = gradient + momentum * velocity if group["nesterov"] else velocity
        return _descend(data, group["lr"], gradient)


class Adam(Optimizer):
    """Steps along the running mean of the gradient, in units of its running size.

    >>> from tinygrad_bp import Value
    >>> x = Value(3.0)
    >>> optimizer = Adam([x], lr=0.5)
    >>> (1000 * x).backward()
    >>> optimizer.step()
    >>> round(x.item(), 6)
    2.5
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, betas=tuple(betas), eps=eps, weight_decay=weight_decay)

    def check(self, group: Group) -> None:
        super().check(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {group['betas']}")

    def initial_state(self, data: Array, group: Group) -> State:
        return {"step": np.float64(0), "exp_avg": zeros_like(data), "exp_avg_sq": zeros_like(data)}

    def decay(self, data: Array, gradient: Array, group: Group) -> tuple[Array, Array]:
        """Weight decay as part of the gradient."""
        return data, gradient + float(group["weight_decay"]) * data

    def update(self, data: Array, gradient: Array, state: State, group: Group) -> Array:
        if group["weight_decay"]:
            data, gradient = self.decay(data, gradient, group)
        beta1, beta2 = map(float, group["betas"])
        step = state["step"] = state["step"] + 1
        mean = state["exp_avg"] = beta1 * state["exp_avg"] + (1 - beta1) * gradient
        square = state["exp_avg_sq"] = (
            beta2 * state["exp_avg_sq"] + (1 - beta2) * gradient * gradient
        )
        # Both averages start at 0, so after t steps they have only 1 - beta^t of their weight.
        root = _weight_so_far(beta2, step) ** 0.5
        rate = group["lr"] * root / _weight_so_far(beta1, step)
        return _descend(
            data, rate, mean / (np.sqrt(square) + astype(group["eps"] * root, data.dtype))
        )


def _weight_so_far(beta: float, step: Array) -> Array:
    return -np.expm1(step * math.log(beta)) if beta else np.float64(1)


class AdamW(Adam):
    """Adam, with weight decay that shrinks the weights directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def decay(self, data: Array, gradient: Array, group: Group) -> tuple[Array, Array]:
        return _descend(data, group["lr"] * group["weight_decay"], data), gradient
