"""Recurrent layers: a Python loop over time, which `steps` spells out for each kind."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..engine.op import Array
from ..engine.value import Value
from .batch import check_batch_is_second
from .layers import as_value, check_probability, check_sizes, dropout, linear, uniform
from .module import Module

State = tuple[Array, ...]  # the hidden state h, and for an LSTM also the memory c


class Gate(NamedTuple):
    """One block of rows of a layer's weights: for the input (ih) and for the hidden state (hh)."""

    weight_ih: Array
    weight_hh: Array
    bias_ih: Array
    bias_hh: Array

    def from_input(self, x: Array) -> Array:
        """All but the hidden state's share. It is known ahead, so all steps take one product."""
        return linear(x, self.weight_ih, self.bias_ih + self.bias_hh)


class _Recurrent(Module):
    gates: int  # how many blocks of `hidden_size` rows the weights have
    states = 1
    gives_a_pair = True

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = np.float64,
    ) -> None:
        check_sizes(type(self).__name__, input_size, hidden_size, num_layers)
        check_probability(f"the dropout of {type(self).__name__}", dropout)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        rows, bound = self.gates * hidden_size, 1 / math.sqrt(hidden_size)
        for layer in range(num_layers):
            width = hidden_size * len(self._endings(layer)) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, width), "weight_hh": (rows, hidden_size)}
            shapes |= {"bias_ih": rows, "bias_hh": rows} if bias else {}
            for ending in self._endings(layer):
                for name, shape in shapes.items():
                    setattr(self, name + ending, uniform(bound, shape, dtype))

    def _endings(self, layer: int) -> list[str]:
        """Of the names of one layer's weights, for each direction."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def steps(self, x: Value, state: State, gates: list[Gate]) -> Iterator[State]:
        """The state after each step of the sequence x."""
        raise NotImplementedError

    def forward(self, x: Array, hx: Any = None) -> tuple[Value, Any]:
        """The last layer's output at each step, and each layer's final state."""
        self._check(x := as_value(x))
        is_swapped = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if is_swapped else x
        first_states, last_states = zip(*self._initial(x, hx), strict=True), []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout) if layer and self.training else x
            runs = [self._run(x, next(first_states), ending) for ending in self._endings(layer)]
            x = np.concatenate([y for y, _ in runs], axis=-1) if self.bidirectional else runs[0][0]
            last_states += [state for _, state in runs]
        final = tuple(np.stack(part) for part in zip(*last_states, strict=True))
        return x.swapaxes(0, 1) if is_swapped else x, final if self.states > 1 else final[0]

    def _run(self, x: Array, state: State, ending: str) -> tuple[Array, State]:
        """One layer in one direction."""
        no_bias = np.zeros(self.gates * self.hidden_size, x.dtype)
        blocks = [
            np.split(getattr(self, name + ending, no_bias), self.gates) for name in Gate._fields
        ]
        gates = [Gate(*parts) for parts in zip(*blocks, strict=True)]
        is_reversed = ending.endswith("reverse")
        states = list(self.steps(x[::-1] if is_reversed else x, state, gates))
        outputs = [h for h, *_ in states]
        return np.stack(outputs[::-1] if is_reversed else outputs), states[-1]

    def _initial(self, x: Value, hx: Any) -> list[Array]:
        shape = (self.num_layers * len(self._endings(0)), *x.shape[1:-1], self.hidden_size)
        if hx is None:
            return [np.zeros(shape, x.dtype) for _ in range(self.states)]
        parts = [
            as_value(h) for h in (hx if isinstance(hx, tuple | list) and self.states > 1 else [hx])
        ]
        if [part.shape for part in parts] != [shape] * self.states:
            wanted = "a pair (h, c), each" if self.states > 1 else "one array"
            raise ValueError(
                f"{self._title()} got an initial state of shape "
                f"{' and '.join(str(part.shape) for part in parts)}, but takes {wanted} of shape "
                f"{shape}. The layers come first there, also with batch_first"
            )
        return parts

    def _check(self, x: Value) -> None:
        steps = x.shape[1:2] if self.batch_first and x.ndim == 3 else x.shape[:1]
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or steps == (0,):
            order = "batch, steps" if self.batch_first else "steps, batch"
            raise ValueError(
                f"{self._title()} got an input of shape {x.shape}, but takes "
                f"({order}, {self.input_size}), with at least one step"
            )
        if not self.batch_first:
            check_batch_is_second(self._title(), x)

    def _title(self) -> str:
        return f"{type(self).__name__}({self.input_size}, {self.hidden_size})"


class RNN(_Recurrent):
    """h = tanh(W x + U h), or a ReLU in place of the tanh.

    >>> output, h = RNN(3, 8)(np.ones((5, 2, 3)))
    >>> output.shape, h.shape
    ((5, 2, 8), (1, 2, 8))
    """

    gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"the nonlinearity of RNN is 'tanh' or 'relu', not {nonlinearity!r}")
        super().__init__(input_size, hidden_size, num_layers, *args, **options)
        self.nonlinearity = nonlinearity

    def steps(self, x: Value, state: State, gates: list[Gate]) -> Iterator[State]:
        (h,), (gate,) = state, gates
        for from_x in gate.from_input(x):
            h = linear(h, gate.weight_hh, from_x)
            h = h.tanh() if self.nonlinearity == "tanh" else h.relu()
            yield (h,)


class GRU(_Recurrent):
    """A recurrent layer whose gates say how much of the hidden state to use, and to keep.

    >>> output, h = GRU(3, 8, num_layers=2, batch_first=True)(np.ones((2, 5, 3)))
    >>> output.shape, h.shape
    ((2, 5, 8), (2, 2, 8))
    """

    gates = 3

    def steps(self, x: Value, state: State, gates: list[Gate]) -> Iterator[State]:
        (h,), (reset, update, new) = state, gates
        ahead = reset.from_input(x), update.from_input(x), linear(x, new.weight_ih, new.bias_ih)
        for to_reset, to_update, to_new in zip(*ahead, strict=True):
            r = linear(h, reset.weight_hh, to_reset).sigmoid()
            z = linear(h, update.weight_hh, to_update).sigmoid()
            n = (to_new + r * linear(h, new.weight_hh, new.bias_hh)).tanh()
            h = n + z * (h - n)
            yield (h,)


class LSTM(_Recurrent):
    """A recurrent layer with a memory c, which gates write to, clear and read.

    >>> output, (h, c) = LSTM(3, 8)(np.ones((5, 2, 3)))
    >>> output.shape, c.shape
    ((5, 2, 8), (1, 2, 8))
    """

    gates, states = 4, 2

    def steps(self, x: Value, state: State, gates: list[Gate]) -> Iterator[State]:
        h, c = state
        for from_x in zip(*[gate.from_input(x) for gate in gates], strict=True):
            write, retain, new, read = [
                linear(h, gate.weight_hh, part) for gate, part in zip(gates, from_x, strict=True)
            ]
            c = retain.sigmoid() * c + write.sigmoid() * new.tanh()
            h = read.sigmoid() * c.tanh()
            yield h, c
