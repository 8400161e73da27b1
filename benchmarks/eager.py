"""The plain loop against PyTorch's, from tiny nets to large ones."""

import itertools
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from tinygrad_bp import Value, fit, gradients, manual_seed, nn, no_grad, optim

from .timing import heading, medians, ratio_row

rng = np.random.default_rng(0)
manual_seed(0)


def twins(build, dtype):
    """The same model in both libraries, with the same weights."""
    ours, theirs = build(nn).astype(dtype), build(torch.nn).to(getattr(torch, np.dtype(dtype).name))
    theirs.load_state_dict({name: torch.tensor(a) for name, a in ours.state_dict().items()})
    return ours, theirs


def mlp(sizes, activation, squash=False):
    def build(library):
        pairs = [
            (library.Linear(*n), getattr(library, activation)()) for n in itertools.pairwise(sizes)
        ]
        layers = list(itertools.chain(*pairs))
        return library.Sequential(*(layers if squash else layers[:-1]))

    return build


def loop(model, loss, optimizer, batches):
    def run():
        for x, y in batches:
            optimizer.zero_grad()
            value = loss(model(x), y)
            value.backward()
            optimizer.step()
        return value.item()

    return run


def compare(work, build, losses, x, y, dtype=np.float64, optimizer="SGD", through_fit=False):
    """x and y hold a batch in each row."""
    ours, theirs = twins(build, dtype)
    x, y = (a.astype(dtype) if a.dtype.kind == "f" else a for a in (x, y))
    stepper = getattr(optim, optimizer)(ours.parameters(), lr=0.01)
    mine = loop(ours, losses[0], stepper, list(zip(x, y, strict=True)))
    batches = list(zip(torch.tensor(x), torch.tensor(y), strict=True))
    other = loop(
        theirs, losses[1], getattr(torch.optim, optimizer)(theirs.parameters(), lr=0.01), batches
    )
    np.testing.assert_allclose(mine(), other(), rtol=1e-9 if dtype == np.float64 else 1e-3)
    ratio_row(work, *medians(mine, other), len(x))
    if through_fit:
        rows = [a.reshape(-1, *a.shape[2:]) for a in (x, y)]
        times = medians(
            lambda: fit(ours, losses[0], stepper, *rows, 1, x.shape[1], shuffle=False), other
        )
        ratio_row("the same through `fit`", *times, len(x))
    return mine


def normal(*shape):
    return rng.normal(size=shape)


MSE, ENTROPY = (nn.mse_loss, functional.mse_loss), (nn.cross_entropy, functional.cross_entropy)
HALF = nn.half_squared_error, lambda o, y: 0.5 * functional.mse_loss(o, y, reduction="sum")

heading("eager step", "tinygrad_bp", "PyTorch", "speed-up")
compare(
    "Iris 4-16-3, one sample",
    mlp([4, 16, 3], "Sigmoid", True),
    HALF,
    normal(300, 4),
    rng.random((300, 3)),
)
WRITTEN_OUT = nn.half_squared_error, lambda o, y: 0.5 * ((o - y) ** 2).sum()
iris = mlp([4, 16, 3], "Sigmoid", True), WRITTEN_OUT, normal(300, 4), rng.random((300, 3))
compare("the same, with PyTorch's loss written as `0.5 * ((o - y) ** 2).sum()`", *iris)
BCE = nn.binary_cross_entropy, functional.binary_cross_entropy
compare(
    "rules 3-10-1, one sample",
    mlp([3, 10, 1], "Sigmoid", True),
    BCE,
    normal(300, 3),
    rng.random((300, 1)),
)
compare(
    "2-8-8-1 Tanh, batch 4", mlp([2, 8, 8, 1], "Tanh"), MSE, normal(300, 4, 2), normal(300, 4, 1)
)
labels = rng.integers(0, 4, (300, 8))
compare(
    "8-32-4 ReLU, batch 8, Adam",
    mlp([8, 32, 4], "ReLU"),
    ENTROPY,
    normal(300, 8, 8),
    labels,
    optimizer="Adam",
)

for hidden, batch, steps in ((128, 64, 400), (1024, 512, 20)):
    x, y = normal(steps, batch, 784), rng.integers(0, 10, (steps, batch))
    work = f"784-{hidden}-10, batch {batch}, float32"
    step = compare(
        work, mlp([784, hidden, 10], "ReLU"), ENTROPY, x, y, np.float32, through_fit=True
    )

x = x.astype(np.float32)
w1, w2, h, g = (
    normal(*shape).astype(np.float32) for shape in [(1024, 784), (10, 1024), (512, 1024), (512, 10)]
)


def products_alone():
    for batch in x:
        _ = batch @ w1.T, h @ w2.T, g @ w2, g.T @ h, h.T @ batch


ratio_row(
    "the eager step against its five matrix products alone", *medians(step, products_alone), len(x)
)


def attention(library, length, width, heads=4):
    is_past = np.tri(length, dtype=bool)

    class Attention(library.Module):
        def __init__(self):
            super().__init__()
            self.norm = library.LayerNorm(width)
            self.project, self.merge = (
                library.Linear(width, 3 * width),
                library.Linear(width, width),
            )

        def forward(self, x):
            parts = self.project(self.norm(x)).reshape(*x.shape[:2], 3, heads, -1)
            q, k, v = (parts[:, :, i].swapaxes(1, 2) for i in range(3))
            if library is nn:
                scores = q @ k.swapaxes(-1, -2) / k.shape[-1] ** 0.5
                mixed = np.where(is_past, scores, -np.inf).softmax() @ v
            else:
                mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.merge(mixed.swapaxes(1, 2).reshape(x.shape))

    return Attention()


def recurrent(library, inputs, width):
    class Recurrent(library.Module):
        def __init__(self):
            super().__init__()
            self.entry, self.loop = library.Linear(inputs, width), library.Linear(width, width)

        def forward(self, x):
            h = self.entry(x[:, 0]).tanh()
            for t in range(1, x.shape[1]):
                h = (self.entry(x[:, t]) + self.loop(h)).tanh()
            return h

    return Recurrent()


def embedded(library, count, width, length):
    return library.Sequential(
        library.Embedding(count, width), library.Flatten(), library.Linear(width * length, 1)
    )


def curvature(library, width):
    class Curvature(library.Module):
        def __init__(self):
            super().__init__()
            self.net = mlp([1, width, width, 1], "Tanh")(library)

        def forward(self, t):
            t = Value(t) if library is nn else t.detach().requires_grad_()
            u = self.net(t)
            for _ in range(2):
                [u] = (
                    gradients(u.sum(), [t])
                    if library is nn
                    else torch.autograd.grad(u.sum(), t, create_graph=True)
                )
            return u

    return Curvature()


F32 = np.float32
for batch, length, width, steps in ((4, 8, 16, 100), (16, 64, 128, 10)):
    x = normal(steps, batch, length, width)
    work = f"attention, batch {batch}, length {length}, width {width}, float32"
    compare(work, partial(attention, length=length, width=width), MSE, x, x, F32)
for batch, width, steps in ((4, 16, 30), (64, 256, 5)):
    x, y = normal(steps, batch, 30, 8), normal(steps, batch, width)
    work = f"recurrent cell, 30 steps, batch {batch}, width {width}, float32"
    compare(work, partial(recurrent, inputs=8, width=width), MSE, x, y, F32)
for count, width, batch, steps in ((100, 8, 8, 200), (20_000, 64, 256, 20)):
    x, y = rng.integers(0, count, (steps, batch, 8)), normal(steps, batch, 1)
    work = f"embedding {count}×{width}, batch {batch}×8, float32"
    compare(work, partial(embedded, count=count, width=width, length=8), MSE, x, y, F32)
for batch, width, steps in ((16, 16, 50), (1024, 128, 4)):
    x = normal(steps, batch, 1)
    work = f"loss with a second derivative, batch {batch}, width {width}, float32"
    compare(work, partial(curvature, width=width), MSE, x, x, F32)


def inference(sizes, batch, steps):
    ours, theirs = twins(mlp(sizes, "ReLU"), F32)
    x = normal(batch, sizes[0]).astype(F32)
    tensor = torch.tensor(x)
    mine = no_grad()(lambda: [ours(x).data for _ in range(steps)])
    other = torch.no_grad()(lambda: [theirs(tensor) for _ in range(steps)])
    np.testing.assert_allclose(mine()[0], other()[0], atol=1e-4)
    ratio_row(
        f"`no_grad`, {'-'.join(map(str, sizes))}, batch {batch}, float32",
        *medians(mine, other),
        steps,
    )


inference([4, 16, 3], 1, 1000)
inference([784, 1024, 10], 512, 10)
