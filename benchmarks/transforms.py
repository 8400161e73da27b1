"""Jacobians, per-sample gradients and linear algebra against peers, and forward mode's cost."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import autograd
import autograd.numpy
import jax
import jax.numpy as jnp
import numpy as np
import torch

from tinygrad_bp import gradients, hessian, jacobian, jit, jvp, nn, no_grad, value_and_grad, vmap

from .models import JAX_LAYERS, JAX_LOSSES, jax_state, mlp
from .timing import duration, heading, medians, ratio_row, row

rng = np.random.default_rng()  # so that nothing can have been tuned to the shapes drawn from it


def compare(work: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int) -> None:
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-7, atol=1e-9)
    times = medians(*[lambda f=f: [f() is None for _ in range(calls)] for f in (ours, theirs)])
    ratio_row(work, *times, calls)


def layers(xp: Any, first: Any, second: Any, x: Any) -> Any:
    return xp.tanh(second @ xp.tanh(first @ x))


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def logistic(xp: Any, table: Any, x: Any) -> Any:
    return xp.log1p(xp.exp(table @ x)).sum()


def derivatives(n: int) -> None:
    x, first, second = (rng.normal(size=shape) / n**0.5 for shape in (n, (64, n), (n, 64)))
    weights = torch.tensor(first), torch.tensor(second)
    for work, ours, theirs in [
        (
            "`jacobian` of two layers",
            jacobian(partial(layers, np, first, second)),
            torch.func.jacrev(partial(layers, torch, *weights)),
        ),
        ("`hessian` of Rosenbrock", hessian(rosenbrock), torch.func.hessian(rosenbrock)),
        (
            "`hessian` of a logistic loss",
            hessian(partial(logistic, np, first)),
            torch.func.hessian(partial(logistic, torch, weights[0])),
        ),
    ]:
        mine, other = partial(lambda f: f(x).saved_output, ours), partial(theirs, torch.tensor(x))
        compare(f"{work}, {n:,} inputs, against `torch.func`", mine, other, 2000 // n)


def per_sample(sizes: list[int], batch: int) -> None:
    model = mlp(sizes, nn.Tanh)
    x, y = rng.normal(size=(batch, sizes[0])), rng.normal(size=(batch, sizes[-1]))
    ours = jit(vmap(lambda x, y: gradients(nn.mse_loss(model(x), y), model.parameters())))

    def loss(params: Any, x: Any, y: Any) -> Any:
        for layer, own in zip(model, params, strict=True):
            x = JAX_LAYERS[type(layer)](x, *own)
        return JAX_LOSSES[nn.mse_loss](x, y)

    theirs = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)))
    on_device = jax_state(model, False), jnp.asarray(x), jnp.asarray(y)
    compare(
        f"per-sample gradients of {'-'.join(map(str, sizes))}, batch {batch}, against JAX's `jit`",
        lambda: ours(x, y)[0].saved_output,
        lambda: theirs(*on_device)[0][0].block_until_ready(),
        100,
    )


def surprise(xp: Any, squares: Any, y: Any, logs: Any) -> Any:
    length, height, noise = xp.exp(logs[0]), xp.exp(logs[1]), xp.exp(logs[2])
    kernel = height**2 * xp.exp(-0.5 * squares / length**2) + noise**2 * np.eye(len(y))
    return 0.5 * xp.dot(y, xp.linalg.solve(kernel, y)) + 0.5 * xp.linalg.slogdet(kernel)[1]


def gaussian_process(n: int) -> None:
    x, logs = rng.uniform(-3, 3, n), np.array([0.0, 0.0, -1.0])
    data = (x[:, None] - x) ** 2, np.sin(x)
    ours, work = value_and_grad(partial(surprise, np, *data)), f"a Gaussian process of {n} points"
    of_autograd = autograd.value_and_grad(partial(surprise, autograd.numpy, *data))
    of_jax, jitted = jax.jit(jax.value_and_grad(partial(surprise, jnp, *data))), jit(ours)
    compare(
        f"{work}, against autograd", lambda: ours(logs)[1].data, lambda: of_autograd(logs)[1], 20
    )
    compare(
        "the same under `jit`, against autograd",
        lambda: jitted(logs)[1].data,
        lambda: of_autograd(logs)[1],
        20,
    )
    compare(
        "the same under `jit`, against JAX's",
        lambda: jitted(logs)[1].data,
        lambda: np.asarray(of_jax(logs)[1]),
        20,
    )


heading("work", "tinygrad_bp", "peer", "speed-up")
for n in (100, int(rng.integers(200, 600)), 1000):
    derivatives(n)
for batch in (32, 256):
    per_sample(rng.integers(3, 25, 3).tolist(), batch)
gaussian_process(100)

print()
heading("3,000 inputs", "result", "peak memory")
for work, transform in (
    ("`jacobian` of tanh(cumsum)", jacobian(lambda x: np.tanh(x.cumsum()))),
    ("`hessian` of Rosenbrock", hessian(rosenbrock)),
):
    tracemalloc.start()
    size = transform(rng.normal(size=3000)).saved_output.nbytes
    row(work, f"{size / 1e6:.0f} MB", f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


def modes(inputs: int, outputs: int) -> None:
    f, x = no_grad(model := mlp([inputs, 500, 500, outputs], nn.Tanh)), rng.normal(size=inputs)
    for parameter in model.parameters():
        parameter.requires_grad = False
    forward = vmap(lambda t: jvp(model, (x,), (t,))[1], out_axes=1)
    np.testing.assert_allclose(forward(np.eye(inputs)).data, jacobian(model)(x).data, atol=1e-12)
    times = medians(lambda: f(x), lambda: jacobian(model)(x), lambda: forward(np.eye(inputs)))
    row(f"{inputs:,}-500-500-{outputs:,}", *map(duration, times))


print()
heading("whole Jacobian of a net", "the net alone", "reverse mode", "forward mode")
modes(1000, 1)
modes(1, 1000)
