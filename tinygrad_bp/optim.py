"""Optimizers, with PyTorch's updates and parameter groups.

An update builds new arrays instead of writing into the old ones. Graphs that hold the old ones stay
right, and the same code runs on tracers when a step is compiled.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray, subtract

from .engine.op import Array, Operand
from .engine.operations.elementwise import astype
from .engine.operations.reductions import norm
from .engine.sweep import zeros_like
from .engine.value import Value, constant
from .nn.saving import check_state

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm"]

Group = dict[str, Any]
State = dict[str, Array]
Params = Iterable[Value] | Iterable[Group]


class Optimizer:
    """The bookkeeping of an optimizer. A subclass gives `update`, and `initial_state` if it has any.

    >>> class SignSGD(Optimizer):
    ...     def update(self, data, gradient, state, group):
    ...         return data - group["lr"] * np.sign(gradient)
    >>> x = Value(3.0)
    >>> (x * x).backward()
    >>> SignSGD([x], lr=0.5).step()
    >>> x.item()
    2.5
    """

    def __init__(self, params: Params, lr: float, **defaults: Any) -> None:
        if isinstance(params, Value) or hasattr(params, "parameters"):
            raise TypeError(
                "an optimizer takes a list of Values, such as model.parameters() or [w]"
            )
        self.defaults = {"lr": lr, **defaults}
        self.param_groups: list[Group] = []
        self.state: dict[Value, State] = {}
        entries: list[Any] = list(params)
        for group in entries if entries and isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)
        if not self.parameters():
            raise ValueError("the optimizer got no parameters; are they all frozen?")

    def add_param_group(self, group: Group) -> None:
        """Add `{"params": [...], "lr": ...}`. What it leaves out is as in the constructor."""
        known = [*self.defaults, "params", "name"]
        if not isinstance(group, dict) or "params" not in group or set(group) - set(known):
            raise ValueError(f"a parameter group is a dict of 'params' and any of {known[:-2]}")
        given = [group["params"]] if isinstance(group["params"], Value) else list(group["params"])
        for p in given:
            if not isinstance(p, Value) or p._op is not None:
                raise TypeError(f"an optimizer can only move leaf Values, not {p!r:.60}")
        group = {**self.defaults, **group, "params": list(dict.fromkeys(given))}
        self.check(group)
        for other in self.param_groups:
            shared = set(other["params"])
            if shared & set(group["params"]) and any(other[k] != group[k] for k in self.defaults):
                raise ValueError("a parameter is in two groups with different settings")
            group["params"] = [p for p in group["params"] if p not in shared]
        for p in group["params"]:
            p._is_parameter = True
        self.param_groups.append(group)

    def parameters(self) -> list[Value]:
        return [p for group in self.param_groups for p in group["params"]]

    def check(self, group: Group) -> None:
        """Refuse settings that make no sense."""
        for name in ("lr", "momentum", "weight_decay", "eps"):
            check_setting(name, group.get(name, 0))

    def initial_state(self, data: Array, group: Group) -> State:
        """What `update` remembers about one parameter, before the first step."""
        return {}

    def update(self, data: Array, gradient: Array, state: State, group: Group) -> Array:
        """Return a parameter's new data, and put new arrays into `state`."""
        raise NotImplementedError(f"{type(self).__name__} needs an update method")

    def state_of(self, p: Value, group: Group) -> State:
        state = self.state.get(p)
        if not state:  # also if it is empty: momentum can be switched on later
            state = self.state[p] = self.initial_state(p._data, group)
        return state

    def step(self) -> None:
        """Move each parameter that has a gradient. One that backward did not reach stays put."""
        for group in self.param_groups:
            lr = group["lr"]
            if not isinstance(lr, Operand) and not 0 <= lr < math.inf:
                self.check(group)
        for group in self.param_groups:
            for p in group["params"]:
                gradient = p._grad if p._lent_grad is None else p._gradient()
                if gradient is not None and p.requires_grad:
                    data, state = p._data, self.state.get(p)
                    new = self.update(
                        data, gradient, self.state_of(p, group) if state is None else state, group
                    )
                    p._rebind(new if new.dtype is data.dtype else astype(new, data.dtype))

    def zero_grad(self) -> None:
        for group in self.param_groups:
            for p in group["params"]:
                p._grad = p._lent_grad = None

    def state_dict(self) -> dict[str, Array]:
        """The settings of each group and the state of each parameter, as plain arrays."""
        arrays, position = {}, 0
        for number, group in enumerate(self.param_groups):
            for name in self.defaults:
                arrays[f"param_groups.{number}.{name}"] = np.array(group[name], float)
            arrays[f"param_groups.{number}.sizes"] = np.array(
                [p.size for p in group["params"]], int
            )
            for p in group["params"]:
                state = self.state.get(p) or self.initial_state(p._data, group)
                arrays |= {f"state.{position}.{name}": np.array(x) for name, x in state.items()}
                position += 1
        return arrays

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take a `state_dict`, settings included. If anything does not fit, nothing changes."""
        # Which state to expect depends on the settings, so try them on a stand-in first.
        trial = object.__new__(type(self))
        vars(trial).update(vars(self), state={}, param_groups=[dict(g) for g in self.param_groups])
        owner, own = type(self).__name__, self.state_dict()
        settings = check_state(_settings(state), _settings(own), owner)
        for key, setting in settings.items():
            _, number, name = key.split(".", 2)
            group = trial.param_groups[int(number)]
            if name != "sizes":
                group[name] = _as_setting(setting, like=group[name])
            elif not np.array_equal(setting, own[key]):
                raise ValueError(
                    f"the state is for parameters of sizes {setting.tolist()}, not {own[key].tolist()}"
                )
        for group in trial.param_groups:
            self.check(group)
        arrays = check_state(state, trial.state_dict(), owner)

        position = 0
        for group, loaded in zip(self.param_groups, trial.param_groups, strict=True):
            group.update(loaded)
            for p in group["params"]:
                self.state[p] = {
                    name: arrays[f"state.{position}.{name}"].astype(np.result_type(start))[()]
                    for name, start in self.initial_state(p._data, group).items()
                }
                position += 1


def check_setting(name: str, setting: Any) -> None:
    if (
        not isinstance(setting, int | float | np.integer | np.floating)
        or not 0 <= setting < math.inf
    ):
        what = "the learning rate lr" if name == "lr" else name
        raise ValueError(f"{what} must be a finite number from 0 up, not {setting!r}")


def _settings(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: state[key] for key in state if key.startswith("param_groups.")}


def _as_setting(array: Array, like: Any) -> Any:
    if array.ndim:
        return tuple(array.tolist())
    return bool(array) if isinstance(like, bool) else array.item()


_as_array = lru_cache(maxsize=64)(np.array)  # NumPy would convert a float anew for each product


def _descend(data: Array, rate: Array, direction: Array) -> Array:
    """data - rate · direction, in the dtype of the data and with one new array rather than two."""
    step = (
        _as_array(rate, data.dtype) if type(rate) is float else astype(rate, data.dtype)
    ) * direction
    return subtract(data, step, step) if type(step) is type(data) is ndarray else data - step


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay.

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


def clip_grad_norm(params: Iterable[Value], max_norm: float) -> Value:
    """Scale the gradients down so that together they are at most `max_norm` long.

    Returns their length before that, as a constant Value.

    >>> x = Value([3.0, 4.0])
    >>> (x * x / 2).sum().backward()
    >>> clip_grad_norm([x], 1.0).item(), x.grad.round(4)
    (5.0, array([0.6, 0.8]))
    """
    if not max_norm > 0:
        raise ValueError(f"max_norm must be above 0, not {max_norm}")
    params = [params] if isinstance(params, Value) else params
    found = {p: gradient for p in params if (gradient := p._gradient()) is not None}
    if not found:
        return constant(np.float64(0))
    length = norm(np.stack([norm(gradient) for gradient in found.values()]))
    scale = np.minimum(max_norm / (length + 1e-6), 1.0)  # the 1e-6 is PyTorch's
    for p, gradient in found.items():
        p._grad, p._lent_grad = gradient * astype(scale, p.dtype), None
    return constant(length)
