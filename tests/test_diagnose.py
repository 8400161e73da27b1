"""diagnose finds what is planted, and is silent on healthy models."""

import re
import sys
from functools import partial

import numpy as np
import pytest
from helpers import assert_same_state, sigmoid_net

from tinygrad_bp import Op, Value, datasets, diagnose, draw, fit, manual_seed, nn, ops, optim

softsign = Op("softsign", lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2)
X, Y = datasets.iris()
X = (X - X.mean(axis=0)) / X.std(axis=0)
IS_FIRST = (Y == 0).astype(float)[:, None]


@pytest.mark.parametrize("loss", [nn.mse_loss, nn.l1_loss, nn.binary_cross_entropy])
@pytest.mark.parametrize("is_right", [True, False])
def test_a_sure_output_is_a_finding_if_it_is_wrong_and_cannot_learn(loss, is_right):
    model, x = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Sigmoid()), np.array([[-1.0], [1.0]])
    model[0].weight.data = 9 if is_right else -9
    is_stuck = not is_right and loss is not nn.binary_cross_entropy
    assert ("wrong side for 100%" in str(diagnose(model, loss, x, x > 0))) == is_stuck


def test_diagnose_tells_the_published_recipe_from_the_tuned(example):
    rules, rng = example("rules"), np.random.default_rng(0)
    x, y = datasets.rules(seed=0)
    y = y[:, None]
    for model in (rules.network(rng, 0, 1), rules.published(x, y[:, 0], rng, 100, None)[0]):
        report = str(diagnose(model, nn.half_squared_error, x, y))
        assert "third input, x[:, 2], is unscaled" in report
        assert "hidden layer 0: Linear(3, 10) is saturated" in report

    x, model = (x - x.mean(0)) / x.std(0), rules.network(rng, -1, 1)
    assert diagnose(model, nn.binary_cross_entropy, x, y).findings == []
    fit(model, nn.binary_cross_entropy, optim.SGD(model.parameters(), 0.1), x, y, 100)
    assert diagnose(model, nn.binary_cross_entropy, x, y).findings == []


def test_diagnose_reads_a_custom_forward():
    class Net(nn.Module):
        def __init__(self):
            self.first, self.second = nn.Linear(2, 8), nn.Linear(8, 4, bias=False)
            self.last, self.spare, self.dropout = nn.Linear(4, 1), nn.Linear(1, 1), nn.Dropout()

        def forward(self, x):
            return self.last(self.dropout(softsign(self.second(self.first(x).relu()))))

    model, x = Net(), np.random.default_rng(0).normal(size=(20, 2))
    model.first.bias.data = [-99] * 6 + [99] * 2
    model.second.weight.data = 1
    result = diagnose(model, nn.mse_loss, x, x[:, :1])
    assert [(layer.activation, layer.dead, layer.saturated) for layer in result.layers] == [
        ("relu", 0.75, None),
        ("softsign", None, 1),
        (None, None, None),
    ]
    assert result.unreached == ["spare.weight", "spare.bias"]
    assert re.search("(?s)same weights.*are dead.*saturated.*does not reach", str(result))
    assert model.dropout.training
    assert not any(p.grad.any() for p in model.parameters())
    draw(model(x), model)
    assert not any(p.grad.any() for p in model.parameters())


def test_diagnose_finds_vanishing_gradients():
    x = np.random.default_rng(0).normal(size=(20, 4))
    assert "Gradients vanish" in str(diagnose(sigmoid_net(*[4] * 10), nn.mse_loss, x, x > 0))


@pytest.mark.parametrize(
    "off", [lambda x: np.maximum(0, x), lambda x: np.where(x > 0, x, 0), lambda x: x * (x > 0)]
)
def test_diagnose_finds_a_layer_without_a_gradient(off):
    model, x = nn.Sequential(nn.Linear(2, 8), off, nn.Linear(8, 2)), np.eye(2)[[0, 1] * 5]
    model[0].bias.data = -50
    assert "layer 0: Linear(2, 8) is exactly 0" in str(diagnose(model, nn.mse_loss, x, x))


def test_an_output_that_is_sure_and_right_is_no_finding():
    model, x = nn.Sequential(nn.Linear(1, 1), nn.Sigmoid(), np.ravel), np.array([[-1.0], [1.0]])
    model[0].weight.data = 20
    assert diagnose(model, nn.mse_loss, x, [0, 1]).findings == []


def mlp(*after, between=nn.ReLU(), outputs=3):  # noqa: B008
    return nn.Sequential(nn.Linear(4, 16), between, nn.Linear(16, outputs), *after)


def scaled(model, factor, layer=-1):
    model[layer].weight.data *= factor
    return model


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


class ByHand(nn.Module):
    def __init__(self, between):
        self.first, self.bias = Value(np.sin(np.arange(32.0)).reshape(4, 8)), Value(np.zeros(8))
        self.second, self.between = Value(np.cos(np.arange(24.0)).reshape(8, 3) / 9), between

    def forward(self, x):
        return self.between(x @ self.first + self.bias) @ self.second


def softmax_by_hand(z):
    return np.exp(z) / np.exp(z).sum(axis=-1, keepdims=True)


def equal_filters():
    model = nn.Sequential(
        lambda x: x[:, None], nn.Conv1d(1, 4, 2), np.tanh, nn.Flatten(), nn.Linear(12, 3)
    )
    model[1].weight.data = 0.05
    return model


CE, BCE, LOGISTIC = nn.cross_entropy, nn.binary_cross_entropy, nn.binary_cross_entropy_with_logits
SOFTMAX, NO_ACTIVATION = "ends in a softmax", "no activation between"
PLANTED = {
    "softmax": (lambda: mlp(ops.softmax), CE, Y, SOFTMAX),
    "softmax by hand": (lambda: mlp(softmax_by_hand), CE, Y, SOFTMAX),
    "softmax, options": (
        lambda: mlp(ops.softmax), partial(CE, ignore_index=1, label_smoothing=0.1), Y, SOFTMAX,
    ),
    "relu on logits": (lambda: mlp(nn.ReLU()), CE, Y, "logits go through a relu"),
    "relu, ignoring": (lambda: mlp(nn.ReLU()), partial(CE, ignore_index=1), Y, "a relu"),
    "sigmoid on logits": (lambda: mlp(nn.Sigmoid()), CE, Y, "a sigmoid"),
    "sigmoid twice": (lambda: mlp(nn.Sigmoid(), outputs=1), LOGISTIC, IS_FIRST, "a sigmoid"),
    "relu, sigmoid": (lambda: mlp(nn.ReLU(), nn.Sigmoid(), outputs=1), BCE, IS_FIRST, "a relu"),
    "softmax, dropout": (lambda: mlp(ops.softmax, nn.Dropout(0.1)), CE, Y, SOFTMAX),
    "relu, dropout": (lambda: mlp(nn.ReLU(), nn.Dropout(0.1)), CE, Y, "a relu"),
    "broadcast in where": (
        lambda: mlp(nn.Sigmoid(), outputs=1), lambda p, y: -np.log(np.where(y, p, 1 - p)).mean(),
        Y == 0, "broadcast",
    ),
    "equal filters": (equal_filters, CE, Y, "1: Conv1d.* all have the same weights"),
    "no activation": (lambda: mlp(between=lambda h: h), CE, Y, "between layers 0: .* and 2: "),
    "only dropout": (lambda: mlp(between=nn.Dropout()), CE, Y, NO_ACTIVATION),
    "none by hand": (lambda: ByHand(lambda h: h), CE, Y, NO_ACTIVATION),
    "convolutions": (
        lambda: nn.Sequential(
            lambda x: x[:, None], nn.Conv1d(1, 4, 2), nn.Conv1d(4, 3, 3), nn.Flatten()
        ),
        CE, Y, NO_ACTIVATION,
    ),
    "broadcast": (
        lambda: mlp(outputs=1), lambda p, y: ((p - y) ** 2).mean(), X[:, 0],
        r"\(150, 1\) and \(150,\), which broadcast to \(150, 150\)",
    ),
    "broadcast, reversed": (
        lambda: mlp(np.ravel, outputs=1), lambda p, y: abs(y - p).mean(), IS_FIRST, "broadcast",
    ),
    "sure at the start": (lambda: scaled(mlp(), 300), CE, Y, "far above chance.* gives 1.1"),
    "sure, summed": (lambda: scaled(mlp(), 300), partial(CE, reduction="sum"), Y, "gives 165"),
    "huge outputs": (lambda: scaled(mlp(), 300), nn.mse_loss, X[:, :3], "far above chance"),
    "sigmoid by hand": (
        lambda: scaled(mlp(between=lambda z: 1 / (1 + np.exp(-z))), 300, 0), CE, Y,
        "is saturated: 9.% of its sigmoid outputs",
    ),
    "hard tanh": (lambda: scaled(mlp(between=lambda z: np.clip(z, -1, 1)), 99, 0), CE, Y, "satur"),
}  # fmt: skip


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_mistake_is_the_one_finding(name):
    build, loss, y, words = PLANTED[name]
    manual_seed(0)
    (finding,) = diagnose(build(), loss, X, y).findings
    assert re.search(words, finding)


@pytest.mark.parametrize("off", [gelu, nn.GELU(), nn.SiLU(), lambda x: np.where(x > 0, x, 0)])
def test_dead_units_are_found_whatever_the_activation(off):
    model = mlp(between=off)
    model[0].bias.data = [-20] * 12 + [0] * 4
    assert diagnose(model, CE, X, Y).layers[0].dead == 0.75


class Recurrent(nn.Module):
    def __init__(self, kind):
        self.project, self.last = nn.Linear(1, 8), nn.Linear(8, 3)
        self.over_time = kind(8, 8, batch_first=True)

    def forward(self, x):
        return self.last(self.over_time(self.project(x[..., None]))[0][:, -1])


class Transformer(nn.Module):
    def __init__(self):
        self.project, self.norm, self.last = nn.Linear(1, 8), nn.LayerNorm(8), nn.Linear(32, 3)
        self.places = Value(np.zeros((4, 8)))
        self.attend = nn.MultiheadAttention(8, 2, batch_first=True)
        self.feed = nn.Sequential(nn.Linear(8, 32), gelu, nn.Linear(32, 8), nn.Dropout(0.1))

    def forward(self, x):
        x = self.project(x[..., None]) + self.places
        x = x + self.attend(x, x, x)[0]
        return self.last((x + self.feed(self.norm(x))).reshape(len(x), -1))


def with_batch_norm():
    return scaled(mlp(between=nn.Sequential(nn.BatchNorm1d(16), nn.Tanh())), 30, 0)


def pairwise(p, y):
    return (ops.softplus(p - p.ravel()) * (y < y.ravel())).mean()


HEALTHY = {
    "gelu by hand": (lambda: scaled(mlp(between=gelu), 8, 0), CE, Y),
    "batch norm": (with_batch_norm, CE, Y),
    "batch norm, left in eval mode": (lambda: with_batch_norm().eval(), CE, Y),
    "straight through": (lambda: mlp(between=lambda h: h + (np.sign(h) - h).detach()), CE, Y),
    "last layer starts at 0": (lambda: scaled(mlp(), 0), CE, Y),
    "capped relu": (lambda: mlp(between=lambda h: np.clip(h - 0.5, 0, 6)), CE, Y),
    "leaky": (lambda: mlp(between=nn.LeakyReLU()), CE, Y),
    "elu": (lambda: mlp(between=lambda x: np.where(x > 0, x, np.expm1(x))), CE, Y),
    "mask": (lambda: mlp(between=lambda x: x * (x > 0)), CE, Y),
    "mask, all on": (lambda: mlp(between=lambda x: x * (x > -99)), CE, Y),
    "sine": (lambda: mlp(between=np.sin), CE, Y),
    "by hand": (lambda: ByHand(np.tanh), CE, Y),
    "log_softmax": (lambda: mlp(ops.log_softmax), CE, Y),
    "capped logits": (lambda: mlp(lambda z: 30 * np.tanh(z / 30)), CE, Y),
    "own loss": (lambda: mlp(ops.softmax), lambda p, y: -(y * np.log(p)).mean(), np.eye(3)[Y]),
    "probability": (lambda: mlp(nn.Sigmoid(), outputs=1), BCE, IS_FIRST),
    "bottleneck": (lambda: nn.Sequential(mlp(outputs=2), nn.Linear(2, 4)), nn.mse_loss, X),
    "far targets": (lambda: mlp(outputs=1), nn.mse_loss, 1000 + IS_FIRST),
    "pairwise": (lambda: mlp(outputs=1), pairwise, IS_FIRST),
    "no targets": (mlp, lambda p: (p * p).mean(), None),
    "weights": (mlp, lambda p, y, w: (w * CE(p, y, "none")).mean(), (Y, 1.0 + Y)),
    "RNN": (lambda: Recurrent(nn.RNN), CE, Y),
    "GRU": (lambda: Recurrent(nn.GRU), CE, Y),
    "LSTM": (lambda: Recurrent(nn.LSTM), CE, Y),
    "transformer": (Transformer, CE, Y),
}  # fmt: skip


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_model_gets_no_finding(name):
    build, loss, y = HEALTHY[name]
    for seed in range(3):
        manual_seed(seed)
        assert diagnose(build(), loss, X, y).findings == []


@pytest.mark.parametrize("first", [lambda x: x / 100, nn.BatchNorm1d(4), lambda x: x])
def test_inputs_are_unscaled_only_if_weights_meet_them_so(first):
    findings = diagnose(nn.Sequential(first, mlp()), CE, 100 * X, Y).findings
    assert any("unscaled" in x for x in findings) == (first(Value(100 * X)).data.max() > 10)


def test_activations_are_named_and_measured():
    between = [gelu, lambda z: 1 / (1 + np.exp(-z)), nn.LeakyReLU(), lambda z: 2 * softsign(z)]
    model = nn.Sequential(*[x for f in between for x in (nn.Linear(4, 4), f)])
    model[2].weight.data *= 20
    layers = diagnose(model, nn.mse_loss, X, X).layers
    assert [layer.activation for layer in layers] == ["gelu", "sigmoid", "leakyrelu", "custom"]
    s = model[3](model[2](gelu(model[0](X)))).data
    assert 0 < layers[1].saturated == np.mean(s * (1 - s) < 0.0025)


@pytest.mark.parametrize("name", ["iris", "rules", "custom_layer", "attention", "pinn", "digits"])
def test_the_examples_get_no_finding_before_or_after_training(name, example, monkeypatch, tmp_path):
    script, findings = example(name), []

    def examined(model, loss, optimizer, x, y, *args, **options):
        findings.append(diagnose(model, loss, x[:200], y[:200]).findings)
        history = fit(model, loss, optimizer, x, y, *args, **options)
        findings.append(diagnose(model, loss, x[:200], y[:200]).findings)
        return history

    monkeypatch.setattr(script, "fit", examined)
    monkeypatch.setattr(script.common, "pyplot", lambda args: None)
    monkeypatch.setattr(sys, "argv", [name])
    script.main()
    assert findings == [[]] * max(len(findings), 2)


def test_the_two_networks_of_the_gan_get_no_finding(example):
    gan, rng = example("gan"), np.random.default_rng(0)
    maker, judge = gan.network(2, nn.Tanh), gan.network(1, nn.ReLU)
    noise = rng.normal(size=(64, 2))
    points, is_real = np.vstack([gan.ring(rng, 64), maker(noise).data]), np.arange(128) < 64
    assert diagnose(judge, LOGISTIC, points, is_real[:, None]).findings == []
    assert diagnose(maker, lambda fakes: ops.softplus(-judge(fakes)).mean(), noise).findings == []


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_random_stream_are_left_as_they_were(fails):
    class Counting(nn.Module):
        def __init__(self):
            self.calls, self.total = 0, np.zeros(16)

        def forward(self, x):
            self.calls += 1
            self.total += x.data.sum(axis=0)
            return x

    def build():
        manual_seed(0)
        return mlp(between=nn.Sequential(nn.BatchNorm1d(16), Counting(), nn.Dropout())).eval()

    twin, next_draw = build(), ops.random_like(X)
    model = build()
    if fails:
        with pytest.raises(ValueError, match="cross_entropy"):
            diagnose(model, CE, X, Y[:5])
    else:
        diagnose(model, CE, X, Y)
    assert_same_state(model, twin, 0, 0)
    assert model[1][1].calls == 0
    assert not any(module.training for _, module in model.named_modules())
    assert (ops.random_like(X) == next_draw).all()
