"""A call of a jitted function from a Python loop, with all its checks, against PyTorch and JAX."""

import itertools
import timeit
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.nn import functional

from tinygrad_bp import grad, jit, manual_seed, nn, no_grad, ops, optim

from .models import JAX_LAYERS, Gated, RadialBasis, jax_state, jax_step, mlp
from .timing import duration, heading, medians, ratio_row, row

CALLS = 500
rng = np.random.default_rng()  # so that nothing can have been tuned to the shapes drawn from it
manual_seed(0)


def torch_gated(x: Any, weight: Any, bias: Any) -> Any:
    signal, gate = functional.linear(x, weight, bias).chunk(2, -1)
    return signal.tanh() * gate.sigmoid()


TORCH_LAYERS = {
    nn.Linear: functional.linear,
    nn.Sigmoid: torch.sigmoid,
    nn.Tanh: torch.tanh,
    nn.ReLU: torch.relu,
    nn.LayerNorm: lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    RadialBasis: lambda x, c, w: (-((x[:, None] - c) ** 2).sum(-1) * (-w).exp()).exp(),
    Gated: torch_gated,
}


def forward_of(model: nn.Sequential, layers: dict[type, Any]) -> Callable[..., Any]:
    """The model as a function of its parameters, in another library."""
    functions = [layers[type(layer)] for layer in model]

    def forward(params: Any, x: Any) -> Any:
        for function, own in zip(functions, params, strict=True):
            x = function(x, *own)
        return x

    return forward


def in_torch(model: nn.Sequential, kind: str) -> tuple[Callable[..., Any], Any]:
    params = [[torch.tensor(p.data, requires_grad=True) for p in x.parameters()] for x in model]
    forward, flat = forward_of(model, TORCH_LAYERS), [p for own in params for p in own]
    return lambda x: forward(params, x), getattr(torch.optim, kind)(flat, lr=0.002)


def report(work: str, ours: Any, of_torch: Any, of_jax: Any) -> None:
    times = [time / CALLS for time in medians(ours, of_torch, of_jax)]
    row(work, *map(duration, times), *[f"{time / times[0]:.1f}×" for time in times[1:]])


def training(
    work: str, model: nn.Sequential, inputs: int, batch: int, kind: str, classes: bool
) -> None:
    dtype = model.parameters()[0].dtype
    x = rng.normal(size=(CALLS, batch, inputs)).astype(dtype)
    y = rng.normal(size=model(x[0]).shape).astype(dtype) * np.ones((CALLS, 1, 1), dtype)
    y, loss = (y.argmax(-1), nn.cross_entropy) if classes else (y, nn.mse_loss)

    def loop(
        net: Any, optimizer: Any, loss: Any, decorator: Any, array: Any
    ) -> Callable[[], float]:
        @decorator
        def step(x: Any, y: Any) -> Any:
            optimizer.zero_grad()
            value = loss(net(x), y)
            value.backward()
            optimizer.step()
            return value

        batches = list(zip(array(x), array(y), strict=True))

        def run() -> float:
            for a, b in batches:
                value = step(a, b)
            return value.item()

        return run

    of_torch = loop(
        *in_torch(model, kind), getattr(functional, loss.__name__), lambda f: f, torch.tensor
    )
    start, step = (
        jax_state(model, kind == "Adam"),
        jax.jit(jax_step(model, loss, kind == "Adam", 0.002)),
    )
    on_device = [(jnp.asarray(a), jnp.asarray(b)) for a, b in zip(x, y, strict=True)]

    def of_jax() -> float:
        state = start
        for pair in on_device:
            state, value = step(state, pair)
        return float(value)

    ours = loop(model, getattr(optim, kind)(model.parameters(), 0.002), loss, jit, np.asarray)
    np.testing.assert_allclose(
        [of_torch(), of_jax()], ours(), 1e-6 if dtype == "f8" else 1e-2, 1e-5
    )
    report(f"{work}, batch {batch}, {kind}", ours, of_torch, of_jax)


def gan(width: int, batch: int) -> None:
    """Each library draws its own noise, so here the results cannot be compared."""
    maker, judge = mlp([2, width, 2], nn.Tanh), mlp([2, width, 1], nn.ReLU)
    real = rng.normal(size=(batch, 2))

    def loop(make: Any, of_maker: Any, tell: Any, of_judge: Any, noise: Any, softplus: Any) -> Any:
        def step(real: Any) -> None:
            fake = make(noise(real))
            of_judge.zero_grad()
            (softplus(-tell(real)) + softplus(tell(fake.detach()))).mean().backward()
            of_judge.step()
            of_maker.zero_grad()
            softplus(-tell(fake)).mean().backward()
            of_maker.step()

        return step

    make, tell = forward_of(maker, JAX_LAYERS), forward_of(judge, JAX_LAYERS)

    @jax.jit
    def step_of_jax(of_maker: Any, of_judge: Any, key: Any, real: Any) -> Any:
        key, now = jax.random.split(key)
        noise, softplus = jax.random.normal(now, real.shape), jax.nn.softplus
        fake = make(of_maker, noise)
        slopes = jax.grad(lambda p: (softplus(-tell(p, real)) + softplus(tell(p, fake))).mean())
        of_judge = jax.tree.map(lambda p, g: p - 0.002 * g, of_judge, slopes(of_judge))
        slopes = jax.grad(lambda p: softplus(-tell(of_judge, make(p, noise))).mean())
        return jax.tree.map(lambda p, g: p - 0.002 * g, of_maker, slopes(of_maker)), of_judge, key

    start = jax_state(maker, False), jax_state(judge, False), jax.random.PRNGKey(0)
    on_device, tensor = jnp.asarray(real), torch.tensor(real)

    def of_jax() -> None:
        state = start
        for _ in range(CALLS):
            state = step_of_jax(*state, on_device)
        jax.block_until_ready(state)

    theirs = loop(
        *in_torch(maker, "SGD"), *in_torch(judge, "SGD"), torch.randn_like, functional.softplus
    )
    first, second = (optim.SGD(model.parameters(), 0.002) for model in (maker, judge))
    ours = jit(loop(maker, first, judge, second, ops.normal_like, ops.softplus))
    report(
        f"a GAN of width {width}, batch {batch}, SGD",
        lambda: [ours(real) for _ in range(CALLS)],
        lambda: [theirs(tensor) for _ in range(CALLS)],
        of_jax,
    )


def drawn(low: int, high: int) -> int:
    return int(rng.integers(low, high + 1))


heading("own training step", "`jit`", "PyTorch", "JAX's `jit`", "over PyTorch", "over JAX")
training("4-16-3 Sigmoid", mlp([4, 16, 3], nn.Sigmoid, nn.Sigmoid), 4, 1, "SGD", False)
training("6-12-4 Tanh", mlp([6, 12, 4], nn.Tanh), 6, 8, "Adam", True)
for kind, dtype in (
    ("SGD", np.float64),
    ("SGD", np.float32),
    ("Adam", np.float64),
    ("Adam", np.float32),
):
    sizes = [drawn(2, 20) for _ in range(drawn(3, 4))]
    work = f"drawn: {'-'.join(map(str, sizes))} Tanh, {np.dtype(dtype)}"
    training(work, mlp(sizes, nn.Tanh).astype(dtype), sizes[0], drawn(1, 16), kind, False)
n = drawn(8, 24)
radial = nn.Sequential(RadialBasis(2, n), nn.Linear(n, 2))
training(f"own radial-basis layer of {n}", radial, 2, drawn(4, 16), "Adam", True)
gated = nn.Sequential(Gated(6, n), nn.LayerNorm(n), nn.Linear(n, 1))
training(f"own gated layer of {n} and LayerNorm", gated, 6, drawn(4, 16), "SGD", False)
gan(n, drawn(8, 32))
CALLS = 20
training(
    "784-256-10 ReLU, float32", mlp([784, 256, 10], nn.ReLU).astype("f4"), 784, 128, "SGD", True
)
CALLS = 2000


def called(work: str, ours: Any, theirs: Any, x: Any) -> None:
    """As a sampler or a server calls it: an array goes in, and an array is taken out."""
    np.testing.assert_allclose(ours(x).data, theirs(x), atol=1e-12)
    calls = range(CALLS)
    times = medians(
        lambda: [ours(x).data for _ in calls], lambda: [np.asarray(theirs(x)) for _ in calls]
    )
    ratio_row(work, *times, CALLS)


def rosenbrock(x: Any) -> Any:
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def log_posterior(softplus: Any, table: Any) -> Callable[[Any], Any]:
    return lambda w: -softplus(table @ w).sum() - (w * w).sum() / 2


print()
heading("one call", "`jit`", "JAX's `jit`", "speed-up")
x, table = rng.normal(size=n), rng.normal(size=(30, n))
called(
    f"gradient of Rosenbrock, {n} variables",
    jit(grad(rosenbrock)),
    jax.jit(jax.grad(rosenbrock)),
    x,
)
called(
    f"gradient of a logistic posterior, 30×{n}",
    jit(grad(log_posterior(ops.softplus, table))),
    jax.jit(jax.grad(log_posterior(jax.nn.softplus, table))),
    x,
)
model = mlp([n, drawn(8, 32), 3], nn.ReLU)
forward, params = forward_of(model, JAX_LAYERS), jax_state(model, False)
frozen = jax.jit(lambda x: forward(params, x))  # its weights are constants, which is JAX's fastest
work = f"{n}-{len(model[0].bias)}-3 on one row"
called(f"{work}, under `no_grad`", jit(no_grad(model)), frozen, x)
called(f"{work}, ready for a backward pass", jit(model), frozen, x)


def changing(work: str, arguments: Callable[[int], tuple[Any, ...]]) -> None:
    """After ten calls, which include the traces that are free."""
    model = mlp([4, 16, 3], nn.Tanh)
    optimizer = optim.SGD(model.parameters(), 1e-3)

    def step(x: Any, divisor: int) -> None:
        optimizer.zero_grad()
        (model(x).mean() / divisor).backward()
        optimizer.step()

    def loop(f: Callable[..., None], count: int) -> Callable[[], Any]:
        numbers = itertools.count()
        return lambda: [f(*arguments(next(numbers))) for _ in range(count)]

    with warnings.catch_warnings(action="ignore"):
        jitted, plain = loop(jit(step), 10), loop(step, 10)
        jitted(), plain()
        times = [timeit.timeit(f, number=CALLS) for f in (jitted, plain)]
    ratio_row(work, *times, 10 * CALLS)


print()
heading("a step whose program changes at every call", "`jit`", "eager", "speed-up")
rows = rng.normal(size=(300, 4))
changing("another integer", lambda call: (rows[:8], call + 1))
changing("one of 300 batch sizes", lambda call: (rows[: call % 300 + 1], 1))
