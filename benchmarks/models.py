"""Small models, and the same training step in JAX."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tinygrad_bp import Value, nn

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)


class RadialBasis(nn.Module):
    def __init__(self, inputs, count):
        self.centres, self.log_width = (
            Value(rng.normal(size=(count, inputs))),
            Value(np.zeros(count)),
        )

    def forward(self, x):
        return np.exp(-np.sum((x[:, None] - self.centres) ** 2, axis=-1) * np.exp(-self.log_width))


class Gated(nn.Module):
    def __init__(self, inputs, outputs):
        self.both = nn.Linear(inputs, 2 * outputs)

    def forward(self, x):
        signal, gate = np.split(self.both(x), 2, axis=-1)
        return np.tanh(signal) * gate.sigmoid()


def jax_gated(x, weight, bias):
    signal, gate = jnp.split(x @ weight.T + bias, 2, axis=-1)
    return jnp.tanh(signal) * jax.nn.sigmoid(gate)


JAX_LAYERS = {
    nn.Linear: lambda x, weight, bias: x @ weight.T + bias,
    nn.Sigmoid: jax.nn.sigmoid,
    nn.Tanh: jnp.tanh,
    nn.ReLU: jax.nn.relu,
    nn.LayerNorm: lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    RadialBasis: lambda x, c, w: jnp.exp(-jnp.sum((x[:, None] - c) ** 2, axis=-1) * jnp.exp(-w)),
    Gated: jax_gated,
}
JAX_LOSSES = {
    nn.half_squared_error: lambda o, y: 0.5 * jnp.sum((o - y) ** 2) / len(o),
    nn.mse_loss: lambda o, y: jnp.mean((o - y) ** 2),
    nn.binary_cross_entropy: lambda z, y: jnp.mean(jax.nn.softplus(z) - y * z),
    nn.cross_entropy: lambda z, y: (
        -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], 1).mean()
    ),
}


def mlp(sizes, activation, last=None):
    layers = [layer for n in itertools.pairwise(sizes) for layer in (nn.Linear(*n), activation())]
    return nn.Sequential(*layers[:-1], *([last()] if last else []))


def jax_step(model: nn.Sequential, loss: Any, adam: bool, lr: float) -> Callable[..., Any]:
    """A function from (state, batch) to (state, loss)."""
    kinds = [type(layer) for layer in (model[:-1] if loss is nn.binary_cross_entropy else model)]

    def objective(params, x, y):
        for kind, own in zip(kinds, params, strict=False):
            x = JAX_LAYERS[kind](x, *own)
        return JAX_LOSSES[loss](x, y)

    def sgd_step(params, batch):
        value, grads = jax.value_and_grad(objective)(params, *batch)
        return jax.tree.map(lambda p, g: p - lr * g, params, grads), value

    def adam_step(state, batch):
        params, mean, square, t = state
        value, grads = jax.value_and_grad(objective)(params, *batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, grads)

        def moved(p, m, v):
            return p - lr * (m / (1 - 0.9**t)) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)

        return (jax.tree.map(moved, params, mean, square), mean, square, t + 1), value

    return adam_step if adam else sgd_step


def jax_state(model: nn.Sequential, adam: bool) -> Any:
    params = [[jnp.asarray(p.data) for p in layer.parameters()] for layer in model]
    zeros = jax.tree.map(jnp.zeros_like, params)
    return (params, zeros, zeros, jnp.ones((), model.parameters()[0].dtype)) if adam else params
