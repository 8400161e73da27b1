"""The two tutorial networks against their hand-derived updates, written out in plain loops."""

import copy
import math
from functools import partial

import numpy as np
import pytest
from helpers import BACKENDS, sigmoid_net
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose

from tinygrad_bp import datasets, fit, nn, optim

sizes = st.sampled_from([(4, 16, 3), (3, 10, 1)]) | st.tuples(*[st.integers(1, 6)] * 3)


def deltas(net, x, y):
    def layer(weights, biases, inputs):
        outputs = []
        for row, bias in zip(weights, biases, strict=True):
            total = bias
            for weight, value in zip(row, inputs, strict=True):
                total += weight * value
            outputs.append(1 / (1 + math.exp(min(-total, 700))))
        return outputs

    W, b, V, c = net
    h = layer(W, b, x)
    o = layer(V, c, h)
    delta_o = [(y[k] - o[k]) * o[k] * (1 - o[k]) for k in range(len(o))]
    delta_h = [
        h[j] * (1 - h[j]) * sum(delta_o[k] * V[k][j] for k in range(len(o))) for j in range(len(h))
    ]
    return h, delta_h, delta_o


def update(net, x, y, lr, quirk):
    W, b, V, c = net
    h, delta_h, delta_o = deltas(net, x, y)
    for weights, biases, delta, inputs in ((V, c, delta_o, h), (W, b, delta_h, x)):
        for unit in range(len(delta)):
            for i in range(len(inputs)):
                weights[unit][i] += lr * delta[unit] * inputs[i]
                if quirk or i == 0:  # the published program moves a bias once for each weight
                    biases[unit] += lr * delta[unit]


def update_by_batch(net, x, y, lr):
    """Every row's update is worked out from the same weights, and they share one step."""
    moved = [copy.deepcopy(net) for _ in x]
    for own, row, target in zip(moved, x, y, strict=True):
        update(own, row, target, lr, quirk=False)
    net[:] = [np.mean(parts, axis=0).tolist() for parts in zip(*moved, strict=True)]


def with_weights(net):
    model = sigmoid_net(len(net[0][0]), len(net[1]), len(net[3]))
    for p, numbers in zip(model.parameters(), net, strict=True):
        p.data = numbers
    return model


@st.composite
def cases(draw, largest):
    """(weights, x, y). Numbers up to `largest` saturate a sigmoid, and zeros come up often."""
    (n_in, hidden, n_out), rows = draw(sizes), draw(st.integers(1, 7))
    numbers = st.floats(-2, 2) | st.sampled_from([0.0, largest, -largest]) | st.floats(-9, 9)
    shapes = [(hidden, n_in), (hidden,), (n_out, hidden), (n_out,), (rows, n_in)]
    *net, x = (draw(hnp.arrays(float, shape, elements=numbers)) for shape in shapes)
    y = draw(hnp.arrays(float, (rows, n_out), elements=st.sampled_from([0, 1]) | st.floats(0, 1)))
    return [part.tolist() for part in net], x, y


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-10)


@given(cases(largest=50), st.booleans())
def test_deltas_and_gradients(case, one_sample):
    net, x, y = case
    x, y = (x[:1], y[:1]) if one_sample else (x, y)
    model = with_weights(net)
    hidden_sum = model[0](x[0] if one_sample else x)
    output_sum = model[2](model[1](hidden_sum))
    nn.half_squared_error(model[3](output_sum), y[0] if one_sample else y).backward()

    # The loss of a batch is the mean over its rows.
    h, delta_h, delta_o = zip(*map(partial(deltas, net), x, y), strict=True)
    for total, layer, delta, inputs in (
        (output_sum, model[2], delta_o, h),
        (hidden_sum, model[0], delta_h, x),
    ):
        assert_close(-np.atleast_2d(total.grad) * len(x), delta)
        assert_close(-layer.weight.grad, np.mean(list(map(np.outer, delta, inputs)), axis=0))
        assert_close(-layer.bias.grad, np.mean(delta, axis=0))


@pytest.mark.parametrize("compile", BACKENDS)
@given(cases(largest=20), st.integers(1, 4))
def test_an_epoch_of_sgd(compile, case, batch_size):
    net, x, y = case
    model = with_weights(net)
    optimizer = optim.SGD(model.parameters(), lr=0.2)
    fit(model, nn.half_squared_error, optimizer, x, y, 1, batch_size, False, compile=compile)
    for first in range(0, len(x), batch_size):
        update_by_batch(net, x[first : first + batch_size], y[first : first + batch_size], 0.2)
    for p, expected in zip(model.parameters(), net, strict=True):
        assert_close(p.data, expected)


def random_network(sizes, seed, rows):
    rng, model = np.random.default_rng(seed), sigmoid_net(*sizes)
    for p in model.parameters():
        p.data = rng.uniform(-2, 2, p.shape)
    x, y = rng.uniform(-3, 3, (rows, sizes[0])), rng.integers(0, 2, (rows, sizes[2])) * 1.0
    return model, [p.data.tolist() for p in model.parameters()], x, y


@pytest.mark.parametrize("compile", BACKENDS)
@pytest.mark.parametrize("sizes", [(4, 16, 3), (3, 10, 1)])
def test_epochs_of_sgd(compile, sizes):
    model, net, x, y = random_network(sizes, 0, rows=6)
    optimizer = optim.SGD(model.parameters(), lr=0.2)
    fit(model, nn.half_squared_error, optimizer, x, y, epochs=4, shuffle=False, compile=compile)
    for _ in range(4):
        for row, target in zip(x, y, strict=True):
            update(net, row, target, 0.2, quirk=False)
    for p, expected in zip(model.parameters(), net, strict=True):
        assert_close(p.data, expected)


@pytest.mark.parametrize("compile", BACKENDS)
def test_the_published_recipe_moves_biases_3_and_10_times_as_far(compile, example):
    rules = example("rules")
    model, net, x, y = random_network((3, 10, 1), 0, rows=5)
    optimizer = rules.published_optimizer(model)
    before = [p.numpy() for p in model.parameters()]
    fit(model, nn.half_squared_error, optimizer, x[:1], y[:1], epochs=1, compile=compile)
    for p, old, factor in zip(model.parameters(), before, [1, 3, 1, 10], strict=True):
        assert_close(old - p.data, factor * p.grad)

    update(net, x[0], y[0], 1, quirk=True)
    options = {"shuffle": False, "schedule": lambda epoch: 1 / epoch, "compile": compile}
    fit(model, nn.half_squared_error, optimizer, x, y, epochs=3, **options)
    for epoch in (1, 2, 3):
        for row, target in zip(x, y, strict=True):
            update(net, row, target, 1 / epoch, quirk=True)
    for p, expected in zip(model.parameters(), net, strict=True):
        assert_close(p.data, expected)


def test_the_data():
    x, y = datasets.iris()
    assert x[34].tolist() == x[37].tolist() == [4.9, 3.1, 1.5, 0.1]  # the UCI variant
    x, y = datasets.rules(2000, seed=1)
    assert set(x[:, 0]) == set(x[:, 1]) == set(range(1, 11))
    assert_allclose([x[:, 2].mean(), x[:, 2].std()], [50, 30], atol=2)
    assert y.tolist() == [int((a2 >= 4 and a3 > 50) or (a2 <= 3 and a3 <= 30)) for _, a2, a3 in x]
    assert (datasets.rules(2000, seed=1)[0] == x).all()
