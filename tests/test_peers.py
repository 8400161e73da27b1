"""Comparisons with PyTorch and micrograd. They are skipped without the `bench` extra."""

import random
import re
from pathlib import Path

import numpy as np
import pytest
from helpers import BACKENDS
from numpy.testing import assert_allclose

from tinygrad_bp import Value, clip_grad_norm, fit, nn, optim

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def assert_agree(ours, theirs):
    assert_allclose(ours, theirs.detach().numpy(), rtol=1e-9, atol=1e-11)


def compare(torch, ours, theirs, *arrays):
    """Outputs, and gradients at the inputs and at the parameters, which move over by name."""
    pairs = [
        (Value(a), torch.tensor(a, requires_grad=True))
        if a.dtype.kind == "f"
        else (a, torch.tensor(a))
        for a in arrays
    ]
    if isinstance(ours, nn.Module):
        theirs.double().load_state_dict({k: torch.tensor(v) for k, v in ours.state_dict().items()})
    mine, other = ours(*[a for a, _ in pairs]), theirs(*[b for _, b in pairs])
    assert_agree(mine.data, other)
    upstream = rng.normal(size=mine.shape)
    mine.backward(upstream)
    other.backward(torch.tensor(upstream))
    if isinstance(ours, nn.Module):
        pairs += [(p, theirs.get_parameter(name)) for name, p in ours.named_parameters()]
    for a, b in pairs:
        if isinstance(a, Value):
            assert_agree(a.grad, b.grad)


@pytest.mark.parametrize(
    ("name", "args"),
    [("Linear", (5, 2)), ("Linear", (5, 2, False)), ("Sigmoid", ()), ("Tanh", ()), ("ReLU", ()),
     ("Softmax", (1,)), ("Flatten", ()), ("LayerNorm", (5,)), ("LayerNorm", ((4, 5), 0.1)),
     ("Embedding", (7, 3)), ("Dropout", (0.5,))],
)  # fmt: skip
def test_layers(torch, name, args):
    ours = getattr(nn, name)(*args).eval()
    for p in ours.parameters():
        p.data = rng.normal(size=p.shape)
    x = rng.integers(0, 7, (3, 4)) if name == "Embedding" else rng.normal(size=(3, 4, 5))
    compare(torch, ours, getattr(torch.nn, name)(*args).eval(), x)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "name",
    [
        "mse_loss",
        "l1_loss",
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
        "cross_entropy",
    ],
)
def test_losses(torch, name, reduction):
    def with_reduction(module):
        return lambda p, y: getattr(module, name)(p, y, reduction=reduction)

    pair = with_reduction(nn), with_reduction(torch.nn.functional)
    compare(torch, *pair, rng.random((6, 4)), rng.dirichlet(np.ones(4), 6))
    if name == "cross_entropy":
        compare(torch, *pair, rng.normal(size=(6, 4)), rng.integers(0, 4, 6))


def test_the_docs_move_a_state_both_ways(torch):
    page = (Path(__file__).parents[1] / "docs" / "training.md").read_text("utf-8")
    shown = {}
    exec(re.search(r"def to_torch.*?(?=```)", page, re.S)[0], shown)
    ours, theirs, back = (m.Sequential(m.Linear(2, 3), m.LayerNorm(3)) for m in (nn, torch.nn, nn))
    shown["to_torch"](ours, theirs.double())
    shown["from_torch"](theirs, back)
    x = rng.normal(size=2)
    assert_agree(ours(x).data, theirs(torch.tensor(x)))
    assert_agree(back(x).data, theirs(torch.tensor(x)))


def test_half_squared_error(torch):
    compare(
        torch,
        nn.half_squared_error,
        lambda p, y: ((p - y) ** 2).sum(-1).mean() / 2,
        *rng.random((2, 6, 4)),
    )


@pytest.mark.parametrize("compile", BACKENDS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "nesterov": True}),
        ("Adam", {}),
        ("Adam", {"betas": (0.5, 0.9), "weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_optimizers(torch, name, options, compile):
    ours, theirs = (m.Sequential(m.Linear(3, 5), m.Tanh(), m.Linear(5, 3)) for m in (nn, torch.nn))
    ours.load_state_dict(theirs.double().state_dict())
    x, y = rng.normal(size=(2, 8, 3))
    optimizer = getattr(optim, name)(ours.parameters(), lr=0.03, **options)
    fit(ours, nn.mse_loss, optimizer, x, y, epochs=25, batch_size=8, compile=compile)
    optimizer = getattr(torch.optim, name)(theirs.parameters(), lr=0.03, **options)
    for _ in range(25):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(theirs(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    assert_agree(
        clip_grad_norm(ours.parameters(), 0.01).data,
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.01),
    )
    for p, q in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_agree(p.data, q)
        assert_agree(p.grad, q.grad)


def test_an_attention_block(torch, example):
    class Theirs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.merge = torch.nn.Linear(8, 24), torch.nn.Linear(8, 8)

        def forward(self, x):
            q, k, v = (
                p.unflatten(-1, (2, 4)).transpose(1, 2) for p in self.project(x).chunk(3, -1)
            )
            mixed = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.merge(mixed.transpose(1, 2).flatten(2))

    compare(torch, example("attention").SelfAttention(8, 2), Theirs(), rng.normal(size=(3, 5, 8)))


def test_a_recurrent_cell(torch):
    class GRUCell(nn.Module):
        def __init__(self):
            self.weight_ih, self.weight_hh = (
                Value(rng.normal(size=(12, 3))),
                Value(rng.normal(size=(12, 4))),
            )
            self.bias_ih, self.bias_hh = Value(rng.normal(size=12)), Value(rng.normal(size=12))

        def forward(self, x, h):
            xr, xz, xn = np.split(x @ self.weight_ih.T + self.bias_ih, 3, axis=-1)
            hr, hz, hn = np.split(h @ self.weight_hh.T + self.bias_hh, 3, axis=-1)
            reset, update = (xr + hr).sigmoid(), (xz + hz).sigmoid()
            return (1 - update) * np.tanh(xn + reset * hn) + update * h

    compare(
        torch, GRUCell(), torch.nn.GRUCell(3, 4), rng.normal(size=(5, 3)), rng.normal(size=(5, 4))
    )


def test_a_convolution(torch):
    class Conv2d(nn.Module):
        def __init__(self):
            self.weight, self.bias = Value(rng.normal(size=(4, 2, 3, 3))), Value(rng.normal(size=4))

        def forward(self, x):
            padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
            return (
                np.einsum("nchwij,ocij->nohw", windows[:, :, ::2, ::2], self.weight)
                + self.bias[:, None, None]
            )

    compare(
        torch,
        Conv2d(),
        torch.nn.Conv2d(2, 4, 3, stride=2, padding=1),
        rng.normal(size=(2, 2, 6, 5)),
    )


def test_micrograd_trains_unchanged_on_our_value(monkeypatch):
    micrograd_nn = pytest.importorskip("micrograd.nn")
    histories = []
    for kind in (micrograd_nn.Value, Value):
        monkeypatch.setattr(micrograd_nn, "Value", kind)
        random.seed(1)
        model, losses = micrograd_nn.MLP(2, [8, 1]), []
        for _ in range(60):
            loss = sum((model([a, b]) - (a != b)) ** 2 for a in (0, 1) for b in (0, 1))
            model.zero_grad()
            loss.backward()
            for p in model.parameters():
                p.data -= 0.05 * p.grad
            losses.append(loss.data)
        histories.append(losses)
    assert_allclose(*histories, rtol=1e-9)
    assert histories[1][-1] < histories[1][0] / 10
