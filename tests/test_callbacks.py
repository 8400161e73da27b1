"""What happens around fit's steps: schedules, `until`, Ctrl-C, other threads and repeated runs."""

import copy
import itertools
import multiprocessing
import random
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from helpers import BACKENDS, assert_same_state, needs_llvmlite, sigmoid_net
from numpy.testing import assert_allclose

import tinygrad_bp
from tinygrad_bp import Value, fit, manual_seed, nn, optim, trace
from tinygrad_bp.compiler.native import library
from tinygrad_bp.compiler.tracer import Recorder
from tinygrad_bp.engine import randomness
from tinygrad_bp.train import backends

every_backend = pytest.mark.parametrize("compile", BACKENDS)
X, Y = np.random.default_rng(0).random((2, 6, 2))


def train(model, epochs, optimizer=None, x=X, y=Y, **options):
    manual_seed(0)
    optimizer = optimizer or optim.SGD(model.parameters(), 0.1)
    return fit(model, nn.mse_loss, optimizer, x, y, epochs, **options)


@pytest.fixture
def calls(monkeypatch):
    """`calls(module, name)` is a list that gets an entry for each call of that function."""

    def spy(module, name):
        seen, original = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args: seen.append(1) or original(*args))
        return seen

    return spy


@every_backend
def test_a_schedule_sees_the_model_as_its_epoch_starts(compile):
    model = nn.Linear(2, 2)
    twin = copy.deepcopy(model)

    def factor(model):
        return nn.mse_loss(model(X), Y).item()

    train(model, 5, batch_size=6, schedule=lambda epoch: factor(model), compile=compile)
    for _ in range(5):
        train(twin, 1, optim.SGD(twin.parameters(), 0.1 * factor(twin)), batch_size=6)
    assert_same_state(model, twin)


@every_backend
def test_a_change_that_a_schedule_makes_takes_effect(compile):
    model = nn.Linear(2, 2)
    before = model.bias.numpy()

    def schedule(epoch):
        assert (model.bias.data == before).all() == (epoch <= 3)
        model.bias.requires_grad = epoch >= 3
        return 1

    assert len(train(model, 4, schedule=schedule, compile=compile).loss) == 4


class Mine(nn.Linear):
    """Code of a user's own, which is traced twice and checked for side effects."""


@every_backend
@pytest.mark.parametrize("layer", [nn.Linear, Mine])
def test_ctrl_c_on_any_line_leaves_the_rate_and_a_whole_step(compile, layer):
    package = Path(tinygrad_bp.__file__).parent
    watched = (
        str(package / "train"),
        str(package / "optim"),
        str(package / "compiler" / "capture"),
    )

    def run(interrupt_at):
        """Returns the lines that ran. Each step of this model adds the rate to both parameters."""
        model, lines = layer(1, 1), []
        model.weight.data = model.bias.data = 0
        optimizer = optim.SGD(model.parameters(), 2.0)

        def on_line(frame, event, arg):
            if event == "line":
                lines.append((frame.f_code, frame.f_lineno))
                if len(lines) == interrupt_at:
                    raise KeyboardInterrupt
            return on_line if frame.f_code.co_filename.startswith(watched) else None

        previous, options = sys.gettrace(), {"schedule": lambda epoch: 0.5, "compile": compile}
        with suppress(KeyboardInterrupt), np.errstate():
            sys.settrace(on_line)
            try:
                fit(model, negative_sum, optimizer, [[1.0]], [[1.0]], 2, **options)
            finally:
                sys.settrace(previous)
        assert type(optimizer.param_groups[0]["lr"]) is float, lines[-1]
        assert optimizer.param_groups[0]["lr"] == 2, lines[-1]
        assert type(model.weight.data) is type(model.bias.grad) is np.ndarray, lines[-1]
        assert model.weight.item() == model.bias.item() in (0, 1, 2), lines[-1]
        return lines

    def negative_sum(prediction, y):
        return -prediction.sum()

    run(None)  # so that later runs find the machine code ready
    lines = run(None)
    last_times = {line: i for i, line in enumerate(lines, 1)}
    assert len(last_times) > 100
    for (code, _), moment in last_times.items():
        if code.co_name != "compiled":  # Python would not release its lock at such a line
            run(moment)


def test_changing_the_rate_needs_no_new_trace(calls):
    traces, models = calls(backends, "trace_step"), [sigmoid_net(2, 2)]
    models.append(copy.deepcopy(models[0]))
    for model, compile in zip(models, (False, None), strict=True):
        optimizer = optim.SGD(model.parameters(), 0.1)

        def decay(history, group=optimizer.param_groups[0]):
            group["lr"] *= 0.99

        train(model, 50, optimizer, until=decay, compile=compile)
    assert len(traces) == 1
    assert_same_state(*models)


@every_backend
def test_a_rate_that_a_callback_spoils_is_refused(compile):
    model = sigmoid_net(2, 2)
    optimizer = optim.SGD(model.parameters(), 0.1)
    with pytest.raises(ValueError, match="learning rate"):
        until = lambda history: optimizer.param_groups[0].update(lr=-1)  # noqa: E731
        train(model, 2, optimizer, until=until, compile=compile)


@needs_llvmlite
def test_a_step_is_not_compiled_while_it_keeps_changing(calls):
    compilations = calls(library, "MachineCode")
    model, backends = nn.Sequential(nn.Linear(2, 5), nn.Dropout(0.31), nn.Linear(5, 2)), []

    def until(history):
        backends.append(history.backend)
        if len(history.loss) < 100:
            model[1].p *= 0.999

    train(model, 8000, until=until)
    assert set(backends[1:100]) == {"eager"}
    assert backends[-1] == "native"
    assert len(compilations) <= 2


@needs_llvmlite
def test_short_runs_of_one_program_pay_for_compiling_together():
    backends = [train(sigmoid_net(2, 13, 11, 2), 20).backend for _ in range(60)]
    assert [backend for backend, _ in itertools.groupby(backends)] == ["numpy", "native"]


@pytest.mark.parametrize(
    ("layer", "compile"), [(nn.Linear, None), *itertools.product([nn.Linear, Mine], BACKENDS[1:])]
)
def test_another_thread_never_sees_a_trace(monkeypatch, layer, compile):
    shared, apply, seen = layer(2, 2), Recorder.apply, []
    shared.weight.requires_grad = False
    model = nn.Sequential(shared, nn.Linear(2, 2))
    optimizer, expected = optim.Adam(model.parameters(), 0.1), model(X).data

    def look():
        seen.append((model(X).numpy(), optimizer.param_groups[0]["lr"]))

    def apply_and_let_another_thread_look(*args):
        if threading.current_thread() is threading.main_thread():
            thread = threading.Thread(target=look)
            thread.start()
            thread.join()
        return apply(*args)

    monkeypatch.setattr(Recorder, "apply", apply_and_let_another_thread_look)
    train(model, 20, optimizer, compile=compile)
    assert len(seen) > 50
    for prediction, rate in seen:
        assert (type(prediction), type(rate)) == (np.ndarray, float)
        assert (prediction == expected).all()


def test_a_step_over_micrograds_layers_is_traced_and_leaves_them_alone(monkeypatch):
    micrograd_nn = pytest.importorskip("micrograd.nn")
    monkeypatch.setattr(micrograd_nn, "Value", Value)
    random.seed(0)
    model = micrograd_nn.MLP(2, [3, 1])

    def step(x):
        loss = (model([x[0], x[1]]) - 1) ** 2 + model([1.0, 0.5]) ** 2
        model.zero_grad()
        loss.backward()
        for p in model.parameters():
            p.data -= 0.1 * p.grad
        return loss

    before = [p.item() for p in model.parameters()]
    program = trace(step, X[0])
    assert [p.item() for p in model.parameters()] == before
    assert_allclose([program(x) for x in X], [step(Value(x)).item() for x in X])


def first_weight(queue):
    queue.put(nn.Linear(1, 1).weight.item())


@pytest.mark.skipif(sys.platform != "linux", reason="only there is forking safe")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_draw_their_own_numbers_unless_seeded(monkeypatch):
    context = multiprocessing.get_context("fork")

    def weights():
        nn.Linear(1, 1)
        queue = context.SimpleQueue()
        for _ in range(3):
            worker = context.Process(target=first_weight, args=(queue,))
            worker.start()
            worker.join()
        return {queue.get() for _ in range(3)}

    assert len(weights()) == 1
    monkeypatch.setattr(randomness, "_of_process", None)
    with randomness.drawing_from(None):
        assert len(weights()) == 3


@every_backend
def test_a_callback_may_change_the_dtype(compile):
    model = sigmoid_net(2, 2)
    history = train(model, 3, until=lambda _: not model.astype(np.float32), compile=compile)
    assert (len(history.loss), history.backend) == (3, compile or "eager")
    assert model[0].weight.dtype == model[0].weight.grad.dtype == np.float32
