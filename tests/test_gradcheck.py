"""gradcheck accepts every right rule, and says what is wrong with the others."""

import numpy as np
import pytest
from cases import CASES
from helpers import assert_same_state
from hypothesis import given, settings
from hypothesis import strategies as st

from tinygrad_bp import Op, Value, gradcheck, nn


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data())
def test_accepts_every_operation_also_at_zeros_and_ties(name, data):
    f, shapes = CASES[name](data.draw)
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    decimals = 6 if name in ("argmax", "where") else data.draw(st.sampled_from([0, 6]))
    assert gradcheck(f, *[rng.uniform(-2, 2, shape).round(decimals) for shape in shapes]) is None


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (np.log, [1e-8, 1e8]),
        (lambda x: 1 / x, 1e-12),
        (np.exp, [-30, 300]),
        (lambda x: x**3, 0),
        (lambda x: np.sin(1e5 * x), 0.3),
        (np.sin, 1e6),
        (lambda x: x + 1e12, 1.0),
        (np.sqrt, 0.0),
        (lambda x: x**1.5, 0.0),
        (Value.relu, [0, 1e-7, -1e-7]),
        (lambda x: x.softmax().sum(), [1, 2]),
        (np.tanh, np.float32([0.1, 20])),
        (Value.log_softmax, [0, 1, -np.inf]),
        (np.square, np.arange(3)),
        (lambda x: (x, x * x), [1, 2]),
        (lambda x: x * Value(2.0), 1.0),
    ],
)
def test_accepts_awkward_functions(f, x):
    assert gradcheck(f, x) is None


def test_a_module_is_checked_in_float64_and_left_as_it_was():
    def build():
        layers = [nn.Embedding(4, 3), nn.LayerNorm(3), nn.Dropout(), nn.Linear(3, 2), nn.ReLU()]
        return nn.Sequential(*layers).astype(np.float32)

    model, twin = build(), build()
    twin.load_state_dict(model.state_dict())
    gradcheck(model, [0, 3, 3])
    gradcheck(lambda x, y: nn.cross_entropy(model(x), y), np.array([0, 3]), np.array([1, 0]))
    assert_same_state(model, twin, 0, 0)
    assert not any(p.grad.any() for p in model.parameters())


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, out, x: -g * np.cos(x), "sign is wrong"),
        (lambda g, out, x: 2 * g * np.cos(x), "constant factor 2"),
        (lambda g, out, x: 1.0001 * g * np.cos(x), "constant factor 1"),
        (lambda g, out, x: np.cos(x), "use g exactly once"),
        (lambda g, out, x: g * g * np.cos(x), "use g exactly once"),
        (lambda g, out, x: abs(g) * np.cos(x), "use g exactly once"),
        (lambda g, out, x: g * out, r"element \[\d, \d\]"),
        (lambda g, out, x: 0 * g, "backward gives +0\n"),
    ],
)
def test_names_the_faulty_operation_deep_in_a_model(rule, message):
    wave = Op("wave", np.sin, rule)
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), wave, nn.Linear(3, 2), nn.Sigmoid())
    with pytest.raises(AssertionError, match=f"(?s)rule of wave.*{message}"):
        gradcheck(model, np.random.default_rng(0).normal(size=(2, 2)))


def test_shows_both_numbers():
    product = Op("product", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * b)
    with pytest.raises(AssertionError, match=r"(?s)input 1.*gives +5\n.*give 3\n"):
        gradcheck(product, 3.0, 5.0)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_finds_errors_of_any_size(scale):
    scaled = Op("scaled", lambda x: scale * x, lambda g, out, x: 1.01 * scale * g)
    with pytest.raises(AssertionError, match="scaled"):
        gradcheck(scaled, [1.0, 2.0])


def test_finds_a_cut_graph():
    with pytest.raises(AssertionError, match="left the graph"):
        gradcheck(lambda x: x * x.data, 3.0)
    with pytest.raises(AssertionError, match="left the graph"):
        gradcheck(lambda x: x.item(), 3.0)


def test_a_large_output_does_not_hide_a_small_one():
    wrong = Op("wrong", np.exp, lambda g, out, x: g * out * np.where(x > 5, 1, 2))
    with pytest.raises(AssertionError, match="rule of wrong"):
        gradcheck(wrong, [0.0, 20.0])


def test_nothing_to_check_is_no_pass():
    with pytest.raises(ValueError, match="no finite output"):
        gradcheck(np.log, [-1.0, -2.0])


@pytest.mark.parametrize("x", [-5.0, -15.0, -20.0, -30.0, -40.0])
def test_accepts_a_right_rule_whose_forward_cancels(x):
    naive = Op("naive", lambda x: np.log(1 + np.exp(x)), lambda g, out, x: g / (1 + np.exp(-x)))
    assert gradcheck(naive, x) is None


def test_running_means_are_left_alone():
    class Centred(nn.Module):
        def __init__(self):
            self.mean = Value(0.0, requires_grad=False)

        def forward(self, x, power):
            centred = x - self.mean
            self.mean.data += x.data.mean()
            return centred**power

    model = Centred()
    gradcheck(model, [1.0, -2.0], 3)
    assert model.mean.item() == 0


def test_kinks_that_meet_are_accepted_but_not_a_wrong_slope_on_one():
    gradcheck(lambda x: x.relu() - (-x).relu(), 0.0)
    spike = Op("spike", np.abs, lambda g, out, x: g * np.where(x == 0, 5, np.sign(x)))
    with pytest.raises(AssertionError, match="rule of spike"):
        gradcheck(spike, [0.0, 1.0])
