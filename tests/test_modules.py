"""Modules, layers and losses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_bp import Value, fit, manual_seed, nn, optim


class Nest(nn.Module):
    def __init__(self):
        self.scale = Value(2.0)
        self.blocks = [nn.Linear(1, 2), {"inner": (nn.Linear(2, 1, bias=False), nn.Dropout())}]
        self.again = self.blocks[0]
        self.frozen = Value([1.0], requires_grad=False)
        self.tables = (np.ones(2), np.arange(3))
        self.derived = self.scale * 2
        self.me = self


def test_parameters_are_found_once_and_in_order():
    names = [name for name, _ in Nest().named_parameters()]
    assert names == ["scale", "blocks.0.weight", "blocks.0.bias", "blocks.1.inner.0.weight"]


def test_a_computed_value_is_not_silently_left_untrained():
    class Scaled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * self.scale

    model = Scaled(1, 1)
    model.scale = Value(1.0) * 0.1
    with pytest.warns(UserWarning, match="scale is the result"):
        optimizer = optim.SGD(model.parameters(), 0.1)
        with pytest.raises(ValueError, match="uses scale"):
            fit(model, nn.mse_loss, optimizer, [[1.0]], [[1.0]])


def test_the_state_has_constants_and_arrays_too():
    model, other = Nest(), Nest()
    state = model.state_dict()
    assert {"frozen", "tables.0", "tables.1", "again.weight"} < set(state)
    assert all(type(array) is np.ndarray for array in state.values())
    state["tables.0"][:] = state["frozen"][:] = 5
    other.load_state_dict(state)
    assert (model.tables[0][0], other.tables[0][0], other.frozen.item()) == (1, 5, 5)
    assert (other.again.weight.data == model.again.weight.data).all()


def test_train_eval_and_zero_grad_reach_everything():
    model = Nest().eval()
    assert not model.blocks[1]["inner"][1].training
    assert model.train().blocks[1]["inner"][1].training
    model.again([1.0]).sum().backward()
    model.zero_grad()
    assert not model.again.bias.grad.any()


def test_astype():
    model = Nest()
    weight = model.again.weight
    assert model.astype(np.float32) is model
    assert model.again.weight is weight
    assert {array.dtype.name for array in model.state_dict().values()} == {"float32", "int64"}


def test_repr():
    assert repr(Nest()).splitlines() == [
        "Nest  [7 parameters, 1 frozen]",
        "  blocks.0: Linear(1, 2)  [4 parameters]",
        "  blocks.1.inner.0: Linear(2, 1, bias=False)  [2 parameters]",
        "  blocks.1.inner.1: Dropout(0.5)",
        "  again: Linear(1, 2)  [4 parameters]",
    ]


def test_manual_seed():
    weights = []
    for seed in (1, 1, 2):
        manual_seed(seed)
        weights.append(nn.Linear(2, 2).weight.data.tolist())
    assert weights[0] == weights[1] != weights[2]


def test_sequential():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(4, 1))
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert (len(model), model[-2], model[:2]([1.0, 2.0]).shape) == (3, model[1], (3,))
    with pytest.raises(ValueError, match=r"(?s)Linear\(4, 1\).*\(5, 3\).*\(1, 4\).*layer 2"):
        model(np.ones((5, 2)))


def test_dropout():
    x = Value(np.ones(4000))
    out = nn.Dropout(0.25)(x)
    out.sum().backward()
    assert set(out.data) == {0, 1 / 0.75}
    assert_allclose(out.data.mean(), 1, atol=0.05)
    assert (x.grad == out.data).all()
    assert not nn.Dropout(1)(x).data.any()


@pytest.mark.parametrize("label", [-1, 3])
def test_integers_are_bounds_checked(label):
    with pytest.raises(IndexError, match=f"from 0 to 2, but one is {label}"):
        nn.Embedding(3, 2)([0, label])
    with pytest.raises(IndexError, match=f"from 0 to 2, but one is {label}"):
        nn.cross_entropy(np.ones((2, 3)), [0, label])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(0, 2), "whole numbers"),
        (lambda: nn.Dropout(1.5), "probability"),
        (lambda: nn.Sequential([nn.Tanh()]), "one by one"),
        (lambda: nn.Sequential(nn.Tanh), "one by one"),
        (lambda: nn.LayerNorm(3)(np.ones(2)), r"\(2,\).*\(3,\)"),
        (lambda: nn.Embedding(3, 2)([0.0]), "integers"),
        (lambda: nn.mse_loss([1.0], [1.0], "average"), "reduction"),
        (lambda: nn.cross_entropy(np.ones((2, 3)), [0.0, 1.0]), "integer labels"),
        (lambda: nn.cross_entropy(np.ones((2, 3)), [[0], [1]]), r"\(2, 3\).*\(2, 1\)"),
        (lambda: nn.binary_cross_entropy([1.5], [1]), "predictions"),
        (lambda: nn.binary_cross_entropy_with_logits([1.5], [-1]), "targets"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_loss_values():
    o, y = np.array([[0.5, 0.25], [1.0, 0.75]]), np.array([[1, 0], [1, 0]])
    assert nn.half_squared_error(o, y).item() == (0.25 + 0.0625 + 0.5625) / 4
    assert nn.mse_loss(o, y, "sum").item() == 0.875
    assert nn.l1_loss(o, y, "none").data.tolist() == [[0.5, 0.25], [0, 0.75]]
    assert_allclose(nn.binary_cross_entropy(o, y).item(), -np.log(0.5 * 0.75 * 0.25) / 4)
    assert_allclose(nn.cross_entropy(np.log(o), [0, 1]).item(), -np.log(2 / 3 * 3 / 7) / 2)
    assert nn.cross_entropy(o, y).item() == nn.cross_entropy(o.T, [0, 0], axis=0).item()
    assert (nn.accuracy(o, y).item(), nn.accuracy(o[:, 1:], [0, 0]).item()) == (1, 0.5)


def test_an_overwritten_probability_is_taken_as_it_is():
    p = Value([0.0]).sigmoid()
    p.data[:] = 0.25
    assert_allclose(nn.binary_cross_entropy(p, [1]).item(), np.log(4))
