"""fit: the three backends do what the plain loop does, and bad input moves nothing."""

import _thread
import copy
import io
import multiprocessing
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from helpers import BACKENDS, assert_same_state, few_examples, needs_llvmlite, sigmoid_net
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tinygrad_bp import Value, fit, manual_seed, nn, optim
from tinygrad_bp.train import progress

every_backend = pytest.mark.parametrize("compile", BACKENDS)
X, Y = np.random.default_rng(0).random((2, 7, 2))

OPTIMIZERS = [
    lambda p: optim.SGD(p, 0.1),
    lambda p: optim.SGD([{"params": p[:1], "lr": 0.01}, {"params": p[1:]}], 0.05, 0.9, 0.01, True),
    lambda p: optim.Adam(p, 0.01, eps=1e-3, weight_decay=0.1),
    lambda p: optim.AdamW(p[1:], 0.01, eps=1e-3),
]
ACTIVATIONS = [nn.Sigmoid, nn.Tanh, nn.ReLU, nn.Softmax, lambda: nn.Dropout(0.3)]


def train(model, x=X, y=Y, lr=0.1, loss=nn.mse_loss, epochs=3, **options):
    return fit(model, loss, optim.SGD(model.parameters(), lr), x, y, epochs, **options)


@st.composite
def jobs(draw):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    rows, widths = (
        draw(st.integers(1, 40)),
        draw(st.lists(st.integers(1, 37), min_size=2, max_size=3)),
    )
    if draw(st.booleans()):
        x, layers = rng.normal(size=(rows, widths[0])), []
    else:
        x = rng.integers(0, 5, (rows, widths[0])).astype(draw(st.sampled_from(["u1", "i4", "i8"])))
        layers = [
            nn.Embedding(5, 3),
            nn.LayerNorm(3),
            nn.Flatten(),
            nn.Linear(3 * widths[0], widths[0]),
        ]
    for n_in, n_out in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(n_in, n_out), draw(st.sampled_from(ACTIVATIONS))()]
    loss = draw(
        st.sampled_from(
            [nn.half_squared_error, nn.binary_cross_entropy_with_logits, nn.cross_entropy]
        )
    )
    y = (
        rng.integers(0, widths[-1], rows)
        if loss is nn.cross_entropy
        else rng.random((rows, widths[-1]))
    )
    return (
        nn.Sequential(*layers),
        loss,
        x,
        y,
        draw(st.integers(1, 41)),
        draw(st.sampled_from(OPTIMIZERS)),
    )


@few_examples
@given(jobs())
def test_backends_do_what_the_plain_loop_does(job):
    start, loss, x, y, batch_size, make_optimizer = job
    metric = nn.accuracy if y.ndim == 1 and start(x).shape[1] > 1 else nn.accuracy_with_logits
    model = copy.deepcopy(start)
    optimizer, means = make_optimizer(model.parameters()), np.zeros((2, 2))
    manual_seed(1)
    for epoch in range(2):
        for first in range(0, len(x), batch_size):
            batch = slice(first, first + batch_size)
            model.zero_grad()
            prediction = model(x[batch])
            results = loss(prediction, y[batch]), metric(prediction, y[batch])
            results[0].backward()
            optimizer.step()
            means[:, epoch] += [result.item() * len(x[batch]) / len(x) for result in results]

    for compile in BACKENDS:
        twin = copy.deepcopy(start)
        twin_optimizer = make_optimizer(twin.parameters())
        manual_seed(1)
        options = {"shuffle": False, "metric": metric, "compile": compile}
        history = fit(twin, loss, twin_optimizer, x, y, 2, batch_size, **options)
        assert history.backend == (compile or "eager")
        assert_allclose([history.loss, history.metric], means, rtol=1e-9, atol=1e-12)
        assert_same_state(model, twin)
        assert_same_state(optimizer, twin_optimizer)
        for p, q in zip(model.parameters(), twin.parameters(), strict=True):
            assert_allclose(p.grad, q.grad, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("compile", BACKENDS[1:])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("data_dtype", [np.float32, np.float64])
def test_backends_shuffle_and_schedule_alike(compile, dtype, data_dtype):
    models = []
    for backend, until in ((False, None), (compile, None), (compile, lambda history: False)):
        manual_seed(3)
        models.append(nn.Sequential(nn.Linear(2, 9), nn.Dropout(), nn.Linear(9, 2)).astype(dtype))
        optimizer = optim.Adam(models[-1].parameters(), 0.01)
        options = {"schedule": lambda epoch: 1 / epoch, "until": until, "compile": backend}
        fit(models[-1], nn.mse_loss, optimizer, X.astype(data_dtype), Y, 30, 3, **options)
        assert optimizer.param_groups[0]["lr"] == 0.01
    tolerance = 1e-10 if dtype == data_dtype == np.float64 else 1e-5
    assert_same_state(models[0], models[1], tolerance, tolerance)
    assert_same_state(models[1], models[2], 0, 0)


def test_each_epoch_sees_every_row_once_in_a_new_order():
    seen = []

    def loss(prediction, y):
        seen.extend(y.tolist())
        return prediction.sum()

    train(nn.Linear(2, 1), y=np.arange(7), loss=loss, batch_size=3)
    assert all(sorted(seen[i : i + 7]) == list(range(7)) for i in (0, 7, 14))
    assert seen[:7] != seen[7:14]


@every_backend
def test_until_sees_the_model_and_ends_the_run(compile):
    model, seen = sigmoid_net(2, 2), []

    def until(history):
        seen.append(model[0].bias.data)
        return len(history.loss) == 3

    assert len(train(model, epochs=100, until=until, compile=compile).loss) == 3
    assert len({tuple(bias) for bias in seen}) == 3
    assert (seen[-1] == model[0].bias.data).all()


@every_backend
@pytest.mark.parametrize(
    "awkward",
    [np.asfortranarray, lambda a: a[::-1].copy()[::-1], lambda a: np.repeat(a, 2, 1)[:, ::2],
     lambda a: a.astype(">f8"), lambda a: a.astype(">i2"), lambda a: a.astype(np.float16),
     lambda a: a.astype(bool), lambda a: a.astype(np.longdouble), np.ndarray.tolist, Value,
     lambda a: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape)],
)  # fmt: skip
def test_any_strides_and_dtype(compile, awkward):
    model, x, y = sigmoid_net(2, 2), X.round(), Y.round()
    twin = copy.deepcopy(model)
    train(model, x, y, batch_size=2, shuffle=False, compile=False)
    train(twin, awkward(x), awkward(y), batch_size=2, shuffle=False, compile=compile)
    assert_same_state(model, twin)


def spoiled(array, value):
    array = array.copy()
    array[5] = value
    return array


@every_backend
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((7, 3))}, r"Linear\(2, 2\).*\(1, 3\).*\(2, 2\)"),
        ({"y": Y[:, 0]}, r"\(1, 2\).*\(1,\)"),
        ({"y": Y[:6]}, "7 rows.*6"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": spoiled(X, np.nan)}, "x holds nan in row 5"),
        ({"y": spoiled(Y, np.inf)}, "y holds inf in row 5"),
        ({"x": [["a", "b"]] * 7}, "text"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 2.5}, "epochs"),
        ({"schedule": lambda epoch: -1}, r"schedule\(1\)"),
        ({"optimizer": optim.SGD([Value(1.0)], 1)}, "none of the model's parameters"),
        ({"loss": lambda p, y: p - y}, "one number"),
        ({"loss": lambda p, y: p.detach().sum()}, "depends on any"),
        ({"loss": nn.cross_entropy, "y": spoiled(np.zeros(7, int), 2)}, "class labels.*is 2"),
        (
            {"loss": lambda p, y: p[0, y].sum(), "y": spoiled(np.zeros(7, int), 10**9)},
            "out of bounds",
        ),
        ({"loss": lambda p, y: p[0, y].sum(), "y": spoiled(np.zeros(7, int), -3)}, "out of bounds"),
        ({"loss": nn.binary_cross_entropy, "y": spoiled(Y, 2)}, "targets"),
        ({"loss": lambda p, y: nn.half_squared_error(p[:, 0], y), "y": Y[:, 0]}, "output axis"),
    ],
)
def test_bad_input_moves_nothing(compile, change, message):
    model = sigmoid_net(2, 2)
    twin, optimizer = copy.deepcopy(model), optim.SGD(model.parameters(), 0.1, momentum=0.5)
    arguments = {"loss": nn.mse_loss, "optimizer": optimizer, "x": X, "y": Y, "epochs": 2} | change
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        fit(model, **arguments, shuffle=False, compile=compile)
    assert_same_state(model, twin, 0, 0)


def test_a_learning_rate_spoiled_later_is_refused():
    model = sigmoid_net(2, 2)
    optimizer = optim.SGD(model.parameters(), 0.1)
    optimizer.param_groups[0]["lr"] = np.nan
    with pytest.raises(ValueError, match="learning rate"):
        fit(model, nn.mse_loss, optimizer, X, Y)


@every_backend
@pytest.mark.parametrize(
    ("loss", "last", "epoch"),
    [
        (lambda p, y: (p * p).sum(), 2.0**512, 257),  # the loss overflows first
        (lambda p, y: ((p - p.detach()) * p.detach() * 2).sum(), 2.0**1023, 512),  # it stays 0
    ],
)
def test_divergence_leaves_the_last_finite_parameters(compile, loss, last, epoch):
    model = nn.Linear(1, 1, bias=False)
    model.weight.data = 1
    with pytest.raises(FloatingPointError, match=f"epoch {epoch}\\b.*find_nan"):
        train(model, np.ones((2, 1)), np.ones((2, 1)), 1.5, loss, epochs=2000, compile=compile)
    assert abs(model.weight.item()) == last


@every_backend
def test_ctrl_c_leaves_a_whole_step(compile, request):
    # A background job inherits an ignored Ctrl-C, and this run would then never end.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model = nn.Linear(1, 1)
    model.weight.data = model.bias.data = 0
    options = {"lr": 1, "loss": lambda p, y: -p.sum(), "compile": compile}
    ones = np.ones((1000, 1))

    def schedule(epoch):
        if epoch == 1:
            threading.Timer(0.1, _thread.interrupt_main).start()
        return 1

    with pytest.raises(KeyboardInterrupt):
        train(model, ones, ones, epochs=10**9, schedule=schedule, **options)
    assert model.weight.item() == model.bias.item() > 0


@needs_llvmlite
def test_the_default_compiles_long_runs_of_the_librarys_own_code():
    class Mine(nn.Tanh):
        pass

    assert train(sigmoid_net(2, 2), epochs=1).backend == "eager"
    assert train(sigmoid_net(2, 2), epochs=5000, metric=nn.accuracy).backend == "native"
    assert train(nn.Sequential(nn.Linear(2, 2), Mine()), epochs=30).backend == "eager"
    assert train(sigmoid_net(2, 2), epochs=30, metric=lambda p, y: 1).backend == "eager"
    model = sigmoid_net(2, 2)
    model[1].forward = np.tanh
    assert train(model, epochs=30).backend == "eager"


def test_numpy_takes_over_where_native_code_cannot_or_should_not(monkeypatch):
    wide = np.ones((256, 1024))
    assert (
        train(nn.Linear(1024, 1024), wide, wide, epochs=1, batch_size=256, compile=True).backend
        == "numpy"
    )
    odd = {"loss": lambda p, y: nn.mse_loss(p, np.spacing(y)), "compile": True}
    assert train(sigmoid_net(2, 2), **odd).backend == "numpy"
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert train(sigmoid_net(2, 2), compile=True).backend == "numpy"


def trained_weights(seed):
    manual_seed(seed)
    model = nn.Sequential(nn.Linear(2, 3 + seed % 2), nn.Dropout(), nn.Linear(3 + seed % 2, 2))
    train(model, epochs=100, compile=BACKENDS[seed % len(BACKENDS)])
    return model[0].weight.data.tolist()


def test_threads_and_processes():
    expected = [trained_weights(seed) for seed in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(trained_weights, range(6))) == expected
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(trained_weights, range(6))) == expected


@pytest.mark.parametrize(
    ("terminal", "patience", "wanted", "shown"),
    [
        (True, 0, None, True),
        (True, 99, None, False),
        (False, 0, None, False),
        (True, 0, False, False),
        (False, 99, True, True),
    ],
)
def test_progress_bar(monkeypatch, terminal, patience, wanted, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE", patience)
    train(sigmoid_net(2, 2), progress=wanted)
    assert ("epoch" in stream.getvalue()) == shown
