"""Optimizers. tests/test_peers.py also compares them with PyTorch's, where that is installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_bp import Value, clip_grad_norm, jit, optim


def path(make, steps=2):
    """Where x goes from 1, down the slope of x²/2."""
    x = Value(1.0)
    optimizer, visited = make([x]), []
    for _ in range(steps):
        optimizer.zero_grad()
        (x * x / 2).backward()
        optimizer.step()
        visited.append(x.item())
    return visited


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda p: optim.SGD(p, 0.1), [0.9, 0.81]),
        (lambda p: optim.SGD(p + p, 0.1), [0.9, 0.81]),
        (lambda p: optim.SGD([{"params": p}, {"params": p}], 0.1), [0.9, 0.81]),
        (lambda p: optim.SGD([{"params": p, "lr": 0.5}], 0.1), [0.5, 0.25]),
        (lambda p: optim.SGD(p, 0.1, weight_decay=1), [0.8, 0.64]),
        (lambda p: optim.SGD(p, 0.1, momentum=0.5), [0.9, 0.76]),
        (lambda p: optim.SGD(p, 0.1, momentum=0.5, nesterov=True), [0.85, 0.6975]),
        (
            lambda p: optim.Adam(p, 0.1, (0.5, 0.5), 0),
            [0.9, 0.9 - 0.1 * (1.4 / 1.5) / (1.31 / 1.5) ** 0.5],
        ),
        (lambda p: optim.AdamW(p, 0.1, (0, 0), 0, weight_decay=1), [0.8, 0.62]),
    ],
)
def test_updates(make, expected):
    assert_allclose(path(make), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "kind", [lambda p, **k: optim.SGD(p, momentum=0.9, **k), optim.Adam, optim.AdamW]
)
def test_unreached_and_frozen_parameters_stay_put(kind):
    used, unused, frozen = (Value(np.ones(2, np.float32)) for _ in range(3))
    optimizer = kind([used, unused, frozen], lr=np.float64(0.1), weight_decay=0.5)
    (used * unused * frozen).sum().backward()
    optimizer.step()
    before = used.numpy()
    optimizer.zero_grad()
    (used * frozen).sum().backward()
    frozen.requires_grad = False
    assert not unused.grad.any()  # looking does not count as reaching
    optimizer.step()
    assert (unused.data == before).all()
    assert (frozen.data == before).all()
    assert (used.data < before).all()
    assert used.dtype == np.float32


def test_a_gradient_written_by_hand_is_used():
    x = Value([1.0, 1.0])
    x.grad[0] = 2
    optim.SGD([x], 0.5).step()
    assert x.data.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda p: optim.SGD([p], -1), "learning rate"),
        (lambda p: optim.SGD([p], np.nan), "learning rate"),
        (lambda p: optim.SGD([{"params": [p], "lr": np.inf}], 1), "learning rate"),
        (lambda p: optim.SGD([{"params": [p], "rate": 1}], 1), "parameter group"),
        (lambda p: optim.SGD([{"params": [p], "lr": 2}, {"params": [p]}], 1), "two groups"),
        (lambda p: optim.SGD([p], 1, nesterov=True), "momentum"),
        (lambda p: optim.SGD([], 1), "no parameters"),
        (lambda p: optim.SGD([p * 2], 1), "leaf"),
        (lambda p: optim.SGD(p, 1), "list"),
        (lambda p: optim.Adam([p], betas=(0.9, 1)), "betas"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(Value([1.0]))


def test_clip_grad_norm():
    a, b = Value([0.0]), Value(0.0)
    a.grad, b.grad = [3e200], 4e200
    assert_allclose(clip_grad_norm([a, b, a], 10).item(), 5e200)
    assert_allclose([a.grad[0], b.grad], [6, 8])
    clip_grad_norm([a, b], 100)
    assert_allclose(b.grad, 8)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda data, state: data[:, None], r"not shape \(2, 1\)"),
        (lambda data, state: None, "not None"),
        (lambda data, state: state.update(m=data) or data, "initial_state"),
    ],
)
def test_mistakes_in_an_update(update, message):
    class Mine(optim.Optimizer):
        def update(self, data, gradient, state, group):
            return update(data, state)

    x = Value([1.0, 2.0])
    x.grad = 1
    with pytest.raises(ValueError, match=message):
        Mine([x], lr=1).step()


def test_settings_keep_their_types():
    optimizer = optim.Optimizer([Value(1.0)], lr=1, clip=None, every=2, mode="sign")
    optimizer.load_state_dict(optimizer.state_dict())
    assert repr(list(optimizer.param_groups[0].values())[:4]) == "[1, None, 2, 'sign']"


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_step_that_moves_nothing_warns(wrap):
    old, new = Value(1.0), Value(1.0)
    optimizer = optim.SGD([old], 0.1)

    def step():
        optimizer.zero_grad()
        (new * new).backward()
        optimizer.step()

    with pytest.warns(UserWarning, match="a new model a new optimizer"):
        wrap(step)()
