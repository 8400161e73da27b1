"""Faults that autograd libraries have had, in numbers and shapes. Each holds eagerly and compiled.

A RuntimeWarning fails any test, so these also show that no finite result comes with one.
"""

import warnings

import numpy as np
import pytest
from helpers import WAYS
from numpy import inf, nan
from numpy.testing import assert_allclose

from tinygrad_bp import Op, Value, grad, hessian, jacobian, nn, ops
from tinygrad_bp.engine.operations.products import affine

pytestmark = pytest.mark.parametrize("way", WAYS)

bce = nn.binary_cross_entropy
root = Op("root", np.sqrt, lambda g, out, x: g / (2 * out))
positive = Op(
    "positive",
    lambda x: np.maximum(x, 0),
    lambda g, out, x: np.where(x > 0, g, np.zeros_like(g)),
    selects=True,
)

GAPS = np.array([[nan, inf], [5, 7]])


def masked_loss(weight):
    hidden = affine(GAPS, weight, np.zeros(2)).relu()
    out = affine(hidden, np.ones((1, 2)), np.zeros(1))
    return np.where(np.isfinite(out), out**2, 0)


# function, argument, value (None: not of interest), gradient of the sum
EXACT = {
    "x**0": (lambda x: x**0, 0.0, 1, 0),
    "x**0 as arrays": (lambda x: x ** np.array([0, 1, 2]), [0.0] * 3, [1, 0, 0], [0, 1, 0]),
    "0**y": (lambda y: 0**y, 3.0, 0, 0),
    "x**3.0": (lambda x: x**3.0, -2.0, -8, 12),
    "sigmoid": (Value.sigmoid, [-800, 0, 800], [0, 0.5, 1], [0, 0.25, 0]),
    "sigmoid of infinities": (Value.sigmoid, [-inf, inf], [0, 1], [0, 0]),
    "softplus": (Value.softplus, [-800, 0, 800], [0, np.log(2), 800], [0, 0.5, 1]),
    "softplus tail": (Value.softplus, -50.0, np.exp(-50), np.exp(-50)),
    "tanh": (np.tanh, [-800, 1e-200, 800], [-1, 1e-200, 1], [0, 1, 0]),
    "expm1": (np.expm1, [-50, 1e-200], [-1, 1e-200], [np.exp(-50), 1]),
    "log1p": (np.log1p, 1e-200, 1e-200, 1),
    "arctan": (np.arctan, [1e200, 1e100], np.pi / 2, [0, 1e-200]),
    "divide": (lambda x: 1e200 / x, 1e200, 1, -1e-200),
    "divide tiny": (lambda x: 1e-200 / x, 1e-200, 1, -1e200),
    "logaddexp": (lambda x: np.logaddexp(x, 1e20), [1e20, -inf], 1e20, [0.5, 0]),
    "logaddexp far apart": (lambda x: np.logaddexp(x, -1e308), 1e308, 1e308, 1),
    "logsumexp": (Value.logsumexp, [1e20, 1e20, -inf], 1e20, [0.5, 0.5, 0]),
    "softmax": (lambda x: x.softmax()[0], [1e308, -1e308], 1, [0, 0]),
    "log_softmax": (lambda x: x.log_softmax()[1], [1000, 0, -inf], -1000, [-1, 1, 0]),
    "cross_entropy": (lambda x: nn.cross_entropy(x, 1), [1000, 0, -inf], 1000, [1, -1, 0]),
    "soft cross_entropy": (lambda x: nn.cross_entropy(x, [1.0, 0.0]), [0, -inf], 0, [0, 0]),
    "mean": (np.mean, [1e308, 1e308], 1e308, [0.5, 0.5]),
    "norm, huge": (np.linalg.norm, [3e200, 4e200], 5e200, [0.6, 0.8]),
    "norm, tiny": (np.linalg.norm, [3e-200, 4e-200], 5e-200, [0.6, 0.8]),
    "norm at 0": (np.linalg.norm, [0, 0], 0, [0, 0]),
    "hypot at 0": (lambda x: np.hypot(x, x), 0.0, 0, 0),
    "std of a constant": (np.std, [0.1] * 3, 0, [0, 0, 0]),
    "std, huge": (np.std, [1e308, -1e308], 1e308, [0.5, -0.5]),
    "std, tiny": (np.std, [1e-200, -1e-200], 1e-200, [0.5, -0.5]),
    "var far from 0": (np.var, [1e15, 1e15 + 2], 1, [-1, 1]),
    "LayerNorm, huge": (lambda x: nn.LayerNorm(2)(x), [1e200, -1e200], [1, -1], [0, 0]),
    "bce": (lambda z: bce(z.sigmoid(), 0), 40.0, 40, 1),
    "bce, reshaped": (lambda z: bce(z.sigmoid().reshape(1, 1).T, [[0]]), [40], 40, [1]),
    "bce, indexed": (lambda z: bce(z.sigmoid()[[1]][0], 1), [0, -800], 800, [0, -1]),
    "bce, stacked": (lambda z: bce(np.stack([z.sigmoid()] * 2), [0, 0]), 40.0, 40, 1),
    "bce, clamped": (
        lambda p: bce(p, [0, 1, 1], "none"),
        [1, 0, 1],
        [100, 100, 0],
        [1e12, -1e12, 0],
    ),
    "bce, sure": (lambda z: nn.binary_cross_entropy_with_logits(z, [1, 0]), [inf, -inf], 0, 0),
    "sin²": (grad(lambda x: np.sin(x)[0] ** 2), [0], [0], [2]),
    "prod": (np.prod, [5, 0, 2], 0, [0, 10, 0]),
    "prod, huge": (np.prod, [0, 1, 1e200, 1e200], 0, [inf, 0, 0, 0]),
    "prod, two zeros": (np.prod, [0, 0, 2], 0, [0, 0, 0]),
    "prod, second order": (lambda x: hessian(np.prod)(x)[0], [0, 0, 2], [0, 2, 0], [0, 1, 1]),
    "max": (np.max, [7, 1, 7], 7, [0.5, 0, 0.5]),
    "min": (np.min, [1, 1, 1, 7], 1, [1 / 3, 1 / 3, 1 / 3, 0]),
    "maximum": (lambda x: np.maximum(x, 1), [0, 1, 2], [1, 1, 2], [0, 0.5, 1]),
    "relu": (Value.relu, 0.0, 0, 0),
    "abs": (abs, 0.0, 0, 0),
    "clip": (lambda x: np.clip(x, 0, 1), [-1, 0, 1, 2], [0, 0, 1, 1], [0, 1, 1, 0]),
    "repeated index": (lambda x: x[[2, 0, 2, 2]], [1, 2, 3], [3, 1, 3, 3], [1, 0, 3]),
    "integer": (lambda x: x / 4, 3, 0.75, 0.25),
}

# Here the forward pass may warn, about an element that is then left out.
LEFT_OUT = {
    "where, sqrt": (lambda x: np.where(x > 0, np.sqrt(x), 3 * x), [-9, 4], [3, 0.25]),
    "where, log": (lambda x: np.where(x > 0, x * np.log(x), 0), [0, 1], [0, 1]),
    "where, scalar": (lambda x: np.where(x > 0, np.sqrt(x), 3 * x), -9.0, 3),
    "where, nested": (
        lambda x: np.where(x > 0, np.where(x > 1, 1 / (x - 1), np.log(x)), 0),
        [0, 1, 2],
        [0, 1, -1],
    ),
    "where, broadcast": (lambda x: np.where([[True, False]] * 3, 1 / x, 0), [1, 0], [-3, 0]),
    "index": (lambda x: np.log(x)[1], [0, 2], [0, 0.5]),
    "two indices": (lambda x: (y := np.log(x))[1] + y[2], [0, 2, 4], [0, 0.5, 0.25]),
    "mask": (lambda x: np.log(x)[np.array([False, True])], [0, 2], [0, 0.5]),
    "split": (lambda x: np.split(np.log(x), 2)[1], [0, 2], [0, 0.5]),
    "long way": (
        lambda x: (-(np.log(x) + 1 + 1 + 1 + 1 + 1)).reshape(2, 1).T[0, 1],
        [0, 2],
        [0, -0.5],
    ),
    "concatenate": (lambda x: np.concatenate([np.log(x), x])[1:], [0, 2], [1, 1.5]),
    "sum": (lambda x: np.sqrt(x).sum(1)[1], [[-1, 0], [1, 4]], [[0, 0], [0.5, 0.25]]),
    "mean": (lambda x: np.sqrt(x).mean(1)[1], [[-1, 0], [1, 4]], [[0, 0], [0.25, 0.125]]),
    "norm": (lambda x: np.linalg.norm(x, axis=1)[1], [[nan, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "softmax": (lambda x: ops.softmax(np.log(x))[1, 0], [[-1, 0], [1, 1]], [[0, 0], [0.25, -0.25]]),
    "cumsum": (lambda x: np.cumsum(np.log(x))[0], [2, 0], [0.5, 0]),
    "relu": (lambda x: np.log(x).relu(), [0, 2], [0, 0.5]),
    "relu, then sqrt": (lambda x: np.sqrt(x.relu()), [-1, 4], [0, 0.25]),
    "maximum": (lambda x: np.maximum(np.sqrt(x), 1), [0, 4], [0, 0.25]),
    "minimum": (lambda x: np.minimum(1 / x, 1), [0, 2], [0, -0.25]),
    "clip": (lambda x: np.clip(np.log(x), -5, 5), [0, 2], [0, 0.5]),
    "max": (lambda x: np.log(x).max(), [0, 2], [0, 0.5]),
    "row of a product": (lambda w: (GAPS @ w)[1], [[1, 2], [3, 4]], [[5, 5], [7, 7]]),
    "column of a product": (lambda x: (x @ GAPS.T)[:, 1], [[1, 2]], [[5, 7]]),
    "product with a vector": (lambda w: (GAPS @ w)[1] + (w @ GAPS.T)[1], [1, 2], [10, 14]),
    "row of a product with an infinity": (
        lambda x: (x @ np.array([[inf, 1], [2, 3]]))[1],
        [[1, 1], [1, 1]],
        [[0, 0], [inf, 5]],
    ),
    "batch of products": (
        lambda w: (np.stack([GAPS] * 3) @ w[None])[:, 1],
        [[1], [2]],
        [[15], [21]],
    ),
    "slope before a product": (
        lambda x: (np.sqrt(x) @ np.ones((2, 3)))[1],
        [[0, 0], [1, 4]],
        [[0, 0], [1.5, 0.75]],
    ),
    "missing rows in a network": (masked_loss, [[1, 0], [0, -1]], [[50, 70], [0, 0]]),
    "product, second order": (grad(lambda w: (GAPS @ w)[1] ** 2), [1, 2], [120, 168]),
    "square of a product, second order": (
        grad(lambda w: ((GAPS @ w) ** 2)[1]),
        [1, 2],
        [120, 168],
    ),
    "where after a product, second order": (
        grad(lambda w: np.where([False, True], np.square(GAPS @ w), 0).sum()),
        [1, 2],
        [120, 168],
    ),
    "user's operation": (lambda x: root(x)[1], [-1, 4], [0, 0.25]),
    "user's selection": (lambda x: positive(np.log(x)), [0, 2], [0, 0.5]),
    "second order": (
        grad(lambda x: np.where(x > 0, np.sqrt(x), x**3).sum()),
        [-9, 4],
        [-54, -1 / 32],
    ),
    "jacobian": (lambda x: jacobian(np.sqrt)(x)[1], [0, 4], [0, -1 / 32]),
    "used elsewhere too": (lambda x: (y := np.log(x))[1] + y.sum(), [0, 2], [inf, 1]),
}


@pytest.mark.parametrize("name", EXACT)
def test_value_and_gradient(way, name):
    f, argument, value, gradient = EXACT[name]
    found = way(f, [argument])
    assert_allclose(found[0], value, rtol=1e-14)
    assert_allclose(found[1], gradient, rtol=1e-14, atol=1e-215 * (name == "LayerNorm, huge"))


@pytest.mark.parametrize("name", LEFT_OUT)
def test_an_element_left_out_contributes_zero(way, name):
    f, argument, gradient = LEFT_OUT[name]

    def quiet_forward(x):
        with np.errstate(all="ignore"):
            return f(x)

    with warnings.catch_warnings():
        if not np.isfinite(gradient).all() or name == "relu, then sqrt":
            warnings.simplefilter("ignore", RuntimeWarning)
        assert_allclose(way(quiet_forward, [argument])[1], gradient, rtol=1e-14)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "argument", "value"),
    [
        (lambda x: x**0.5, -4.0, nan),
        (lambda x: (-4) ** x, 0.5, nan),
        (lambda x: 1 / x, 0.0, inf),
        (lambda x: x / 0, 1.0, inf),
        (Value.relu, nan, nan),
        (Value.sigmoid, nan, nan),
        (np.max, [1, nan, 2], nan),
        (lambda x: np.minimum(x, nan), 1.0, nan),
        (lambda x: np.clip(x, 0, 1), nan, nan),
        (Value.logsumexp, [-inf, -inf], -inf),
        (np.linalg.norm, [inf, 1], inf),
        (np.mean, np.zeros(0), nan),
    ],
)
def test_ieee_results(way, f, argument, value):
    result = way(f, [argument])[0]
    assert result.dtype == np.float64
    np.testing.assert_equal(result, value)


def test_broadcasting_sums(way):
    _, column, row = way(lambda a, b: a * b, [[[1], [2]], [3, 4, 5]])
    assert column.tolist() == [[12], [12]]
    assert row.tolist() == [3, 3, 3]


def test_float32_stays_float32(way):
    results = way(lambda x: (x * 0.5).mean(0).max() ** 2, [np.ones((2, 3), np.float32)])
    assert [result.dtype for result in results] == [np.float32, np.float32]


def test_an_array_on_the_left_gives_a_value(way):
    assert way(lambda x: np.array([2, 3]) * x + np.float64(1) * x, [[1, 1]])[1].tolist() == [3, 4]


@pytest.mark.parametrize("key", [3, -4, [0, 3], (0, 0), np.array([True, False])])
def test_an_index_out_of_range(way, key):
    with pytest.raises(IndexError):
        way(lambda x: x[key], [[1, 2, 3]])


@pytest.mark.parametrize(
    "loss",
    [nn.half_squared_error, nn.mse_loss, nn.l1_loss, bce, nn.binary_cross_entropy_with_logits],
)
def test_a_loss_does_not_broadcast(way, loss):
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\)"):
        way(loss, [np.ones((4, 1)), np.ones(4)])
