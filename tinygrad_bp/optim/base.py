"""What all optimizers share: parameter groups, state and the loop over the parameters."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any

import numpy as np

from ..engine.assigning import PARAMETER, give_role
from ..engine.guard import guarded, is_library_code
from ..engine.lending import clear_gradients, data_of, rebind, to_be_moved
from ..engine.op import Array, Operand
from ..engine.operations.elementwise import astype
from ..engine.operations.queries import checked
from ..engine.operations.selecting import where
from ..engine.storage import snapshot
from ..engine.tracing import TRACES, current_trace, untraced
from ..engine.trees import leaves_of
from ..engine.value import Value
from ..nn.saving import check_state

Group = dict[str, Any]
State = dict[str, Array]
Params = Iterable[Value] | Iterable[Group] | dict[Any, Any]
RATE, _LARGEST = "the learning rate lr", sys.float_info.max
_NOTHING_MOVED = (
    "step() moved nothing, since none of this optimizer's parameters has a gradient. Call "
    "backward() between zero_grad() and step(), and give a new model a new optimizer"
)


def _checked(update: Callable[..., Array]) -> Callable[..., Array]:
    """A user's update, made to leave its arguments alone and to return what it should."""
    if is_library_code(update):
        return update
    update = guarded(update)

    @wraps(update)
    def checked_update(
        self: Optimizer, data: Array, gradient: Array, state: State, group: Group
    ) -> Array:
        shapes = {name: np.shape(x) for name, x in state.items()}
        new = update(self, data, gradient, state, group)
        if changed := [name for name, x in state.items() if np.shape(x) != shapes.get(name)]:
            raise ValueError(
                f"update left the state {changed[0]!r} with shape {np.shape(state[changed[0]])}; "
                "initial_state must give an array of that shape, such as np.zeros_like(data)"
            )
        if getattr(new, "shape", None) != data.shape:
            found = f"shape {new.shape}" if hasattr(new, "shape") else f"{new!r:.60}"
            raise ValueError(f"update must return new data of shape {data.shape}, not {found}")
        return new

    return checked_update


class Optimizer:
    """The bookkeeping. A subclass gives `update`, and `initial_state` if it has any.

    >>> class SignSGD(Optimizer):
    ...     def update(self, data, gradient, state, group):
    ...         return data - group["lr"] * np.sign(gradient)
    >>> x = Value(3.0)
    >>> (x * x).backward()
    >>> SignSGD([x], lr=0.5).step()
    >>> x.item()
    2.5
    """

    _made_in: int | None = None

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls):
            cls.update = _checked(cls.update)  # type: ignore[method-assign]

    def __init__(self, params: Params, lr: float, **defaults: Any) -> None:
        if isinstance(params, Value) or hasattr(params, "parameters"):
            raise TypeError(
                "an optimizer takes a list or a dict of Values, such as model.parameters() or [w]"
            )
        self.defaults = {"lr": lr, **defaults}
        self.param_groups, self.state = [], {}
        if trace := current_trace():  # it lives for one call, and so carries nothing over
            self._made_in = trace.began
        entries: list[Any] = leaves_of(params) if isinstance(params, dict) else list(params)
        if not any(isinstance(entry, dict) and {"params", "lr"} & set(entry) for entry in entries):
            entries = [{"params": leaves_of(entries)}]
        for group in entries:
            self.add_param_group(group)
        if not self.parameters():
            raise ValueError("the optimizer got no parameters; are they all frozen?")

    # A trace works on copies of these two, in which the rates and the state are its inputs.

    @property
    def param_groups(self) -> list[Group]:
        """For each group a dict of its "params" and their settings, such as "lr"."""
        groups: list[Group] = self.__dict__["param_groups"]
        if TRACES and (trace := current_trace()) and trace.began != self._made_in:
            groups = trace.mirror("optimizer.param_groups", groups, lambda key: key == "lr")
        return groups

    @param_groups.setter
    def param_groups(self, groups: list[Group]) -> None:
        self.__dict__["param_groups"] = groups

    @property
    def state(self) -> dict[Value, State]:
        """For each parameter, what `update` remembers about it."""
        state: dict[Value, State] = self.__dict__["state"]
        if TRACES and (trace := current_trace()) and trace.began != self._made_in:
            with untraced():
                self.fill_state()
            state = trace.mirror("optimizer.state", state, lambda key: isinstance(key, str))
        return state

    @state.setter
    def state(self, state: dict[Value, State]) -> None:
        self.__dict__["state"] = state

    def add_param_group(self, group: Group) -> None:
        """Add `{"params": [...], "lr": ...}`. What it leaves out is as in the constructor."""
        known = [*self.defaults, "params", "name"]
        if not isinstance(group, dict) or "params" not in group or set(group) - set(known):
            raise ValueError(f"a parameter group is a dict of 'params' and any of {known[:-2]}")
        given = group["params"]
        given = leaves_of(given) if isinstance(given, Value | dict) else list(given)
        for p in given:
            if not isinstance(p, Value) or p.op is not None:
                raise TypeError(f"an optimizer can only move leaf Values, not {p!r:.60}")
        group = {**self.defaults, **group, "params": list(dict.fromkeys(given))}
        self.check(group)
        for other in self.param_groups:
            shared = set(other["params"])
            if shared & set(group["params"]) and any(other[k] != group[k] for k in self.defaults):
                raise ValueError("a parameter is in two groups with different settings")
            group["params"] = [p for p in group["params"] if p not in shared]
        for p in group["params"]:
            give_role(p, PARAMETER)
        self.param_groups.append(group)

    def parameters(self) -> list[Value]:
        return [p for group in self.param_groups for p in group["params"]]

    def check(self, group: Group) -> None:
        """Refuse settings that make no sense."""
        for name in ("lr", "momentum", "weight_decay", "eps"):
            check_setting(name, group.get(name, 0))

    def initial_state(self, data: Array, group: Group) -> State:
        """All that `update` remembers about one parameter, as arrays of their lasting shapes."""
        return {}

    def update(self, data: Array, gradient: Array, state: State, group: Group) -> Array:
        """Return a parameter's new data, and put new arrays into `state`."""
        raise NotImplementedError(f"{type(self).__name__} needs an update method")

    def state_of(self, p: Value, group: Group) -> State:
        state = self.state.setdefault(p, {})
        if not state:  # it may have been empty so far: momentum can be switched on later
            initial = self.initial_state(data_of(p), group)  # copied: it may hold the data itself
            state.update({name: snapshot(x) for name, x in initial.items()})
        return state

    def fill_state(self) -> None:
        """Give each parameter its initial state now, and not at its first step."""
        for group in self.param_groups:
            for p in group["params"]:
                self.state_of(p, group)

    def step(self) -> None:
        """Move each parameter that has a gradient. One that backward did not reach stays put."""
        groups, states = self.param_groups, self.state
        for group in groups:
            lr = group["lr"]
            if type(lr) is not float and isinstance(lr, Operand):
                checked(where(lr == lr, lr, -1), low=0, high=_LARGEST, what=RATE)
            elif not 0 <= lr < math.inf:
                self.check(group)
        new = None
        for group in groups:
            for p, data, gradient in to_be_moved(group["params"]):
                state = states.get(p)
                if state is None:
                    state = self.state_of(p, group)
                new = self.update(data, gradient, state, group)
                rebind(p, new if new.dtype is data.dtype else astype(new, data.dtype))
        if new is None and any(p.requires_grad for p in self.parameters()):
            warnings.warn(_NOTHING_MOVED, stacklevel=2)

    def zero_grad(self) -> None:
        for group in self.param_groups:
            clear_gradients(group["params"])

    def state_dict(self) -> dict[str, Array]:
        """The settings of each group and the state of each parameter, as plain arrays."""
        arrays, position = {}, 0
        for number, group in enumerate(self.param_groups):
            for name in self.defaults:
                if np.asarray(group[name]).dtype.kind in "biuf":
                    arrays[f"param_groups.{number}.{name}"] = np.array(group[name], float)
            arrays[f"param_groups.{number}.sizes"] = np.array(
                [p.size for p in group["params"]], int
            )
            for p in group["params"]:
                state = self.state.get(p) or self.initial_state(data_of(p), group)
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
                    f"the state is for parameters of sizes {setting.tolist()}, "
                    f"not {own[key].tolist()}"
                )
        for group in trial.param_groups:
            self.check(group)
        arrays = check_state(state, trial.state_dict(), owner)

        position = 0
        for group, loaded in zip(self.param_groups, trial.param_groups, strict=True):
            group.update(loaded)
            for p in group["params"]:
                kept = self.state.setdefault(p, {})  # the same dict, which a program may know
                kept.clear()
                for name, start in self.initial_state(data_of(p), group).items():
                    kept[name] = arrays[f"state.{position}.{name}"].astype(np.result_type(start))[
                        ()
                    ]
                position += 1


def check_setting(name: str, setting: Any) -> None:
    if name == "lr" and isinstance(setting, Operand):
        return  # `step` has the program check it
    if (
        not isinstance(setting, int | float | np.integer | np.floating)
        or not 0 <= setting < math.inf
    ):
        what = RATE if name == "lr" else name
        raise ValueError(f"{what} must be a finite number from 0 up, not {setting!r}")


def _settings(state: Mapping[str, Any]) -> dict[str, Any]:
    return {key: state[key] for key in state if key.startswith("param_groups.")}


def _as_setting(array: Array, like: Any) -> Any:
    if array.ndim:
        return tuple(array.tolist())
    number = array.item()
    return type(like)(number) if isinstance(like, int) and number == int(number) else number
