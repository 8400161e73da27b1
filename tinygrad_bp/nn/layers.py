"""The basic layers. Each is a Module like one that you would write."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ..engine.op import Array
from ..engine.operations.indexing import SHAPED
from ..engine.operations.products import affine
from ..engine.operations.queries import checked, random_like
from ..engine.operations.reductions import centre_op, norm_op
from ..engine.operations.selecting import keep
from ..engine.operations.shapes import as_array, stack
from ..engine.randomness import generator
from ..engine.shortcut import through
from ..engine.value import Value
from .module import Module


def as_value(x: Any) -> Value:
    """x itself if it is a Value, and otherwise a constant."""
    return x if isinstance(x, Value) else Value(x, requires_grad=False)


def check_sizes(layer: str, *sizes: Any) -> None:
    if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
        raise ValueError(f"the sizes of {layer} must be whole numbers from 1 up, not {sizes}")


def check_probability(name: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name} is a probability, from 0 to 1, not {p}")


def uniform(bound: float, shape: Any, dtype: Any) -> Value:
    """A new parameter, uniform in ±bound."""
    return Value(generator().uniform(-bound, bound, shape), dtype=dtype)


def linear(x: Array, weight: Array, bias: Array) -> Array:
    return x @ weight.T if bias is None else affine(x, weight, bias)


def dropout(x: Value, p: float) -> Array:
    if p == 0:
        return x
    return keep(x, random_like(x) >= p) * (float(1 / (1 - p)) if p < 1 else 1.0)


class Linear(Module):
    """x @ weight.T + bias, for one sample or any batch. Both start uniform in ±1/√n_in.

    >>> Linear(4, 3)(np.ones((10, 4))).shape
    (10, 3)
    """

    def __init__(
        self, n_in: int, n_out: int, bias: bool = True, *, dtype: Any = np.float64
    ) -> None:
        check_sizes("Linear", n_in, n_out)
        bound = 1 / math.sqrt(n_in)
        self.weight = uniform(bound, (n_out, n_in), dtype)
        self.bias = uniform(bound, n_out, dtype) if bias else None

    def forward(self, x: Array) -> Array:
        if type(x) is not Value and not isinstance(x, SHAPED):
            x = stack(x) if np.iterable(x) and any(isinstance(e, Value) for e in x) else as_value(x)
        weight, bias = self.weight, self.bias
        try:
            return x @ weight.T if bias is None else through(weight, affine, x, weight, bias)
        except ValueError:
            if x.shape[-1:] == weight.shape[1:]:
                raise
            raise ValueError(
                f"{self._title()} got an input of shape {x.shape}, but its weight has shape "
                f"{weight.shape}: the input's last axis must have length {weight.shape[1]}"
            ) from None

    def _title(self) -> str:
        n_out, n_in = self.weight.shape
        bias = ", bias=False" if self.bias is None else ""
        return f"{type(self).__name__}({n_in}, {n_out}{bias})"


class WithoutOptions(Module):
    """A layer that takes no arguments. Python's own refusal would not name them."""

    def __init__(self, *args: Any, **options: Any) -> None:
        if given := [*map(repr, args), *options]:
            raise TypeError(f"{type(self).__name__} takes no arguments, but got {given[0]:.60}")


class Sigmoid(WithoutOptions):
    """1 / (1 + exp(-x)), elementwise."""

    def forward(self, x: Array) -> Array:
        return as_value(x).sigmoid()


class Tanh(WithoutOptions):
    """tanh(x), elementwise."""

    def forward(self, x: Array) -> Array:
        return as_value(x).tanh()


class ReLU(WithoutOptions):
    """max(x, 0), elementwise."""

    def forward(self, x: Array) -> Array:
        return as_value(x).relu()


class Softmax(Module):
    """Probabilities along an axis. To train, leave it out and give `cross_entropy` the logits."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Array) -> Array:
        return as_value(x).softmax(self.axis)


class Flatten(WithoutOptions):
    """Run together all axes after the first, which is the batch's.

    >>> Flatten()(np.ones((10, 4, 3))).shape
    (10, 12)
    """

    def forward(self, x: Array) -> Array:
        x = as_value(x)
        return x.reshape(len(x), math.prod(x.shape[1:]))


class Dropout(Module):
    """While training, zero each element with probability p and scale up the rest to make up.

    >>> Dropout(0.5).eval()([1.0, 2.0]).data
    array([1., 2.])
    """

    def __init__(self, p: float = 0.5) -> None:
        check_probability("Dropout's p", p)
        self.p = p

    def forward(self, x: Array) -> Array:
        return dropout(as_value(x), self.p if self.training else 0)

    def _title(self) -> str:
        return f"{type(self).__name__}({self.p})"


class LayerNorm(Module):
    """Standardise each sample over its last axes, then scale by `weight` and shift by `bias`.

    >>> LayerNorm(2, eps=0.0)([10.0, 30.0]).data.round(6)
    array([-1.,  1.])
    """

    def __init__(
        self, shape: int | Iterable[int], eps: float = 1e-5, *, dtype: Any = np.float64
    ) -> None:
        shape = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        check_sizes("LayerNorm", *shape)
        self.weight = Value(np.ones(shape), dtype=dtype)
        self.bias = Value(np.zeros(shape), dtype=dtype)
        self.eps = eps

    def forward(self, x: Array) -> Array:
        x, shape, count = as_value(x), self.weight.shape, self.weight.size
        if x.shape[-len(shape) :] != shape:
            raise ValueError(
                f"{self._title()} got an input of shape {x.shape}, which must end in {shape}"
            )
        axes = tuple(range(x.ndim - len(shape), x.ndim))
        centred = centre_op(x, axis=axes)
        # sqrt(variance + eps) is this length over sqrt(count), and a length cannot overflow.
        length = norm_op(centred, axis=axes, keepdims=True, floor=math.sqrt(count * self.eps))
        return centred / length * (self.weight * math.sqrt(count)) + self.bias

    def _title(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, self.weight.shape))})"


class Embedding(Module):
    """A learned vector for each of the integers 0 to count - 1. It starts standard normal.

    >>> Embedding(10, 4)([[1, 2, 1]]).shape
    (1, 3, 4)
    """

    def __init__(self, count: int, width: int, *, dtype: Any = np.float64) -> None:
        check_sizes("Embedding", count, width)
        self.weight = Value(generator().standard_normal((count, width)), dtype=dtype)

    def forward(self, x: Array) -> Array:
        x = as_array(x)
        if x.dtype.kind not in "iu":
            raise TypeError(f"{self._title()} takes integers, not {x.dtype}; use x.astype(int)")
        what = f"the inputs of {self._title()}"
        return self.weight[checked(x, low=0, high=len(self.weight) - 1, what=what)]

    def _title(self) -> str:
        return f"{type(self).__name__}{self.weight.shape}"


_PLAIN_LAYERS = {Linear, Sigmoid, Tanh, ReLU}


class Sequential(Module):
    """Layers applied one after another. It can be indexed, sliced and gone through.

    >>> Sequential(Linear(4, 16), Sigmoid(), Linear(16, 3))
    Sequential  [131 parameters]
      0: Linear(4, 16)  [80 parameters]
      1: Sigmoid
      2: Linear(16, 3)  [51 parameters]
    """

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(
                    f"Sequential takes layers one by one, as in Sequential(Linear(2, 3), Tanh()), "
                    f"but got {layer!r:.60}"
                )
        for layer, following in pairwise(layers):
            if hasattr(layer, "gives_a_pair") and type(following).__module__.startswith(
                f"{__package__}."
            ):
                raise TypeError(
                    f"{type(layer).__name__} gives its outputs and its last state, but "
                    f"{type(following).__name__} takes one array. Put `lambda both: both[0]` "
                    "between them, or `lambda both: both[0][:, -1]` for the last step alone"
                )
        self.layers: list[Any] = list(layers)

    def forward(self, x: Array) -> Array:
        for layer in self.layers:
            try:
                # Calling a module only calls its forward, by a way that is slow in Python.
                x = layer.forward(x) if type(layer) in _PLAIN_LAYERS else layer(x)
            except (TypeError, ValueError) as error:
                name = getattr(layer, "__name__", type(layer).__name__)
                given = f", given shape {x.shape}" if hasattr(x, "shape") else ""
                if isinstance(x, tuple):
                    given = (
                        ", given a tuple. Put `lambda both: both[0]` before it to take the first"
                    )
                error.add_note(
                    f"in layer {self.layers.index(layer)} of a Sequential: {name}{given}"
                )
                raise
        return x

    def _members(self) -> Iterable[tuple[str, Any]]:
        """The layers are named 0, 1, 2 rather than layers.0, as in PyTorch."""
        for name, member in vars(self).items():
            if name == "layers":
                yield from ((str(position), layer) for position, layer in enumerate(member))
            else:
                yield name, member

    def __getitem__(self, position: int | slice) -> Any:
        chosen = self.layers[position]
        return Sequential(*chosen) if isinstance(chosen, list) else chosen

    def __setitem__(self, position: int, layer: Callable[[Any], Any]) -> None:
        self.layers[position] = layer

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)
