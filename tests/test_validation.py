"""fit with several arrays, validation and patience, and the picture of its history."""

from functools import partial

import numpy as np
import pytest
from helpers import BACKENDS, assert_same_state
from numpy.testing import assert_allclose

from tinygrad_bp import Value, datasets, fit, manual_seed, nn, no_grad, optim

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(22, 3)), rng.integers(0, 2, 22)
HELD = rng.normal(size=(11, 3)), rng.integers(0, 2, 11)
every_backend = pytest.mark.parametrize("compile", BACKENDS)


def net():
    manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 2))
    return model, optim.Adam(model.parameters(), lr=0.03)


def train(model, optimizer, epochs, compile, **options):
    options = {"metric": nn.accuracy, "compile": compile, **options}
    return fit(model, nn.cross_entropy, optimizer, X, Y, epochs, 8, **options)


class TwoInputs(nn.Module):
    def __init__(self):
        self.table, self.line = nn.Embedding(2, 1), nn.Linear(3, 1)

    def forward(self, numbers, kinds):
        return (self.line(numbers) + self.table(kinds))[:, 0]


@every_backend
def test_several_inputs_and_sample_weights(compile):
    def loss(prediction, target, weights):
        return (weights * nn.mse_loss(prediction, target, "none")).mean()

    x, y = (X, Y), (X[:, 0] + Y, np.linspace(0, 1, 22))
    ours, plain = (manual_seed(0) or TwoInputs() for _ in range(2))
    optimizers = [optim.SGD(model.parameters(), 0.1) for model in (ours, plain)]
    history = fit(ours, loss, optimizers[0], x, y, 1, 8, False, compile=compile, validation=(x, y))
    for rows in (slice(0, 8), slice(8, 16), slice(16, 22)):
        optimizers[1].zero_grad()
        loss(plain(X[rows], Y[rows]), y[0][rows], y[1][rows]).backward()
        optimizers[1].step()
    assert_same_state(ours, plain)
    assert_allclose(history.validation_loss, loss(plain(*x), *y).item())


@every_backend
def test_y_can_be_left_out(compile):
    centre = Value(np.zeros(3))
    history = fit(
        lambda x: x - centre,
        lambda gap: (gap**2).sum(1).mean(),
        optim.SGD([centre], 0.5),
        X,
        epochs=2,
        batch_size=22,
        validation=(X,),
        compile=compile,
    )
    assert_allclose(centre.data, X.mean(0))
    assert_allclose(history.validation_loss, X.var(0).sum())


def test_a_tuple_of_plain_rows_is_one_array():
    line = nn.Linear(2, 1)
    rows, targets = ((0, 0), (0, 1), (1, 0)), ([0.0], [1.0], [1.0])
    assert (
        fit(line, nn.mse_loss, optim.SGD(line.parameters(), 0.2), rows, targets, 99).loss[-1] < 1e-6
    )


@every_backend
def test_validation_is_in_eval_mode_and_leaves_training_as_it_was(compile):
    expected = []

    def score(history):
        assert [layer.training for layer in model] == [False, True, True, True]
        with no_grad():
            logits = model.eval()(HELD[0])
        expected.append([f(logits, HELD[1]).item() for f in (nn.cross_entropy, nn.accuracy)])
        model.train()[0].eval()

    model, optimizer = net()
    model[0].eval()
    history = train(model, optimizer, 4, compile, validation=HELD, until=score)
    assert_allclose(np.c_[history.validation_loss, history.validation_metric], expected)
    assert history.best_epoch == np.argmin(history.validation_loss) + 1
    twin, optimizer = net()
    assert_allclose(train(twin, optimizer, 4, compile).loss, history.loss)
    assert_same_state(model, twin)


@every_backend
def test_a_function_that_uses_modules_is_validated_in_eval_mode(compile):
    model, optimizer = net()
    history = train(lambda x: model(x), optimizer, 1, compile, validation=HELD)
    assert model[2].training
    assert_allclose(
        history.validation_loss, nn.cross_entropy(model.eval()(HELD[0]), HELD[1]).item()
    )


@every_backend
@pytest.mark.parametrize(("epochs", "patience"), [(200, 3), (12, 50)])
def test_patience_leaves_the_best_weights(compile, epochs, patience):
    model, optimizer = net()
    history = train(model, optimizer, epochs, compile, validation=HELD, patience=patience)
    assert history.best_epoch < len(history.loss) == min(history.best_epoch + patience, epochs)
    twins = net()
    train(*twins, history.best_epoch, compile)
    assert_same_state(model, twins[0])
    assert_same_state(optimizer, twins[1])


def test_patience_also_brings_back_plain_buffers_and_keeps_the_rate():
    class Counting(nn.Linear):
        def __init__(self):
            super().__init__(3, 2)
            self.steps, self.rows = np.zeros(()), Value(0, requires_grad=False)

        def forward(self, x):
            self.steps += self.training
            self.rows = self.rows + len(x) * self.training
            return super().forward(x)

    def halve(history):
        optimizer.param_groups[0]["lr"] /= 2

    model = Counting()
    optimizer = optim.SGD(model.parameters(), 0.5)
    history = train(model, optimizer, 99, False, validation=(X, 1 - Y), patience=2, until=halve)
    assert (model.steps, model.rows.item()) == (3 * history.best_epoch, 22 * history.best_epoch)
    assert optimizer.param_groups[0]["lr"] == 0.5 / 2 ** len(history.loss)


@every_backend
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patience": 2}, "needs validation"),
        ({"validation": HELD, "patience": 0}, "patience must be"),
        ({"validation": 0.2}, r"validation is \(x, y\)"),
        ({"validation": HELD[:1]}, "1 x and 0 y, but training has 1 x and 1 y"),
        ({"validation": (HELD[0], Y)}, "validation x has 11 rows, but the validation y has 22"),
        ({"validation": (HELD[0] * np.nan, HELD[1])}, "the validation x holds nan"),
        ({"validation": (HELD[0][:, :2], HELD[1])}, r"(?s)Linear\(3, 8\).*validation"),
        ({"validation": (HELD[0], HELD[1] + 1)}, "(?s)class labels.*validation"),
    ],
)
def test_bad_validation_leaves_the_model_as_it_was(compile, options, message):
    twin, (model, optimizer) = net()[0], net()
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        train(model, optimizer, 3, compile, **options)
    assert_same_state(model, twin)
    assert model[2].training


def test_the_picture_has_every_curve(tmp_path):
    history = train(*net(), 3, False, validation=HELD)
    loss, metric = history.plot(tmp_path / "curves.png").axes
    assert [list(line.get_ydata()) for line in (*loss.lines[:2], *metric.lines[:2])] == [
        *(history.loss, history.validation_loss, history.metric, history.validation_metric)
    ]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@every_backend
def test_drop_last_leaves_out_the_short_batch(compile):
    (model, optimizer), (twin, other) = net(), net()
    options = {"batch_size": 7, "shuffle": False, "compile": compile}
    manual_seed(1)
    history = fit(model, nn.cross_entropy, optimizer, X, Y, 3, drop_last=True, **options)
    manual_seed(1)
    assert_allclose(
        history.loss, fit(twin, nn.cross_entropy, other, X[:21], Y[:21], 3, **options).loss
    )
    assert_same_state(model, twin)


@pytest.mark.parametrize("compile", [False, "numpy", True])
@pytest.mark.parametrize("batch_size", [2, 7, 150])
def test_means_go_by_the_labels_that_count(compile, batch_size):
    x, y = datasets.iris()
    y = np.where(np.arange(150) % 5 < 3, -1, y)
    model = nn.Linear(4, 3)
    loss = partial(nn.cross_entropy, ignore_index=-1, weight=[1, 1, 10.0])
    metric = partial(nn.accuracy, ignore_index=-1)
    history = fit(
        model, loss, optim.SGD(model.parameters(), 0), x, y, 2, batch_size,
        metric=metric, compile=compile, validation=(x, y),
    )  # fmt: skip
    assert history.loss + history.validation_loss == pytest.approx([loss(model(x), y).item()] * 4)
    whole = metric(model(x), y).item()
    assert history.metric + history.validation_metric == pytest.approx([whole] * 4)


def test_class_weights_that_would_cancel_are_refused():
    (x, y), model = datasets.iris(), nn.Linear(4, 3)
    loss, optimizer = partial(nn.cross_entropy, weight=[1, 9, 1]), optim.SGD(model.parameters(), 0)
    with pytest.raises(ValueError, match="would do nothing"):
        fit(model, loss, optimizer, x, y, 1)
    assert fit(model, loss, optimizer, x, y, 1, 149).loss[0] == pytest.approx(
        loss(model(x), y).item()
    )


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_sequence_layer_may_not_run_across_the_samples(batch_size):
    x, gru, attention = np.ones((8, 5, 2)), nn.GRU(2, 2), nn.MultiheadAttention(2, 1)
    for layer, call in [(gru, gru), (attention, lambda x: attention(x, x, x))]:
        train = partial(
            fit, loss=lambda both: both[0].sum(), optimizer=optim.SGD(layer.parameters(), 0),
            x=x, epochs=1, batch_size=batch_size,
        )  # fmt: skip
        with pytest.raises(ValueError, match="batch_first=True"):
            train(call)
        assert len(train(lambda x, call=call: call(x.swapaxes(0, 1))).loss) == 1
    with pytest.raises(TypeError, match="GRU gives its outputs and its last state, but Linear"):
        nn.Sequential(gru, nn.Linear(2, 2))
