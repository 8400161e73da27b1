"""A compiled run is never stale: it follows what changes, and refuses what it cannot follow."""

import argparse
import copy
import dataclasses
import random
import types
from functools import partial

import numpy as np
import pytest
from helpers import BACKENDS, WAYS, assert_same_state, natively
from numpy.testing import assert_allclose

from tinygrad_bp import (
    CompileError,
    Op,
    Value,
    clip_grad_norm,
    fit,
    grad,
    manual_seed,
    nn,
    ops,
    optim,
)
from tinygrad_bp.compiler.native import library

compiled = pytest.mark.parametrize("compile", BACKENDS[1:])
X, Y = np.random.default_rng(0).random((2, 6, 2))


class Custom(nn.Module):
    def __init__(self, function):
        self.linear, self.dropout = nn.Linear(2, 2), nn.Dropout()
        self.function, self.gain, self.offset = function, 1.0, np.array([0.1, 0.2])
        self.running = Value(np.zeros(2), requires_grad=False)
        self.count, self.log, self.rng = 0, [], np.random.default_rng(0)

    def forward(self, x):
        return self.function(self, self.dropout(self.linear(x))) * self.gain + self.offset


def train(model, compile, optimizer=None, epochs=3, **options):
    manual_seed(0)
    optimizer = optimizer or optim.SGD(model.parameters(), 0.1)
    return fit(model, nn.mse_loss, optimizer, X, Y, epochs, 2, compile=compile, **options)


CHANGES = {
    "learning rate": lambda model, optimizer: optimizer.param_groups[0].update(lr=0.3),
    "momentum": lambda model, optimizer: optimizer.param_groups[0].update(momentum=0.5),
    "attribute": lambda model, optimizer: setattr(model, "gain", model.gain * 1.5),
    "array": lambda model, optimizer: model.offset.__iadd__(1),
    "mode": lambda model, optimizer: model.train(not model.training),
    "weight": lambda model, optimizer: model.linear.weight.data.fill(0.5),
    "buffer": lambda model, optimizer: model.running.data.__iadd__(1),
    "freezing": lambda model, optimizer: setattr(model.linear.bias, "requires_grad", False),
}


@compiled
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("when", ["between runs", "in until"])
def test_a_change_takes_effect(compile, change, when):
    models = [Custom(lambda self, h: np.tanh(h) + self.running)]
    models.append(copy.deepcopy(models[0]))
    for model, backend in zip(models, (False, compile), strict=True):
        optimizer = optim.SGD(model.parameters(), 0.1)

        def make_change(history=None, model=model, optimizer=optimizer):
            CHANGES[change](model, optimizer)

        train(model, backend, optimizer, until=make_change if when == "in until" else None)
        make_change()
        train(model, backend, optimizer)
    assert_same_state(*models)


@compiled
def test_until_changes_a_captured_variable(compile):
    def run(backend):
        manual_seed(1)
        scale, shift = 1.0, Value([0.0, 1.0], requires_grad=False)

        def until(history):
            nonlocal scale
            scale *= 1 + (len(history.loss) == 1)
            shift.data[0] += len(history.loss) == 2

        return train(Custom(lambda self, h: h * scale + shift), backend, until=until).loss

    assert_allclose(run(compile), run(False))


@compiled
@pytest.mark.parametrize("holder", ["module", "function"])
def test_until_changes_an_attribute_of_a_module_or_a_function(compile, holder):
    def run(backend):
        def function(self, h):
            return h * config.rate * function.rate

        manual_seed(1)
        config = types.ModuleType("config")
        config.rate = function.rate = 1.0
        changed = config if holder == "module" else function
        return train(Custom(function), backend, until=lambda _: setattr(changed, "rate", 0.5)).loss

    assert_allclose(run(compile), run(False))


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float = 1.0


@compiled
@pytest.mark.parametrize(
    "make",
    [Slotted, lambda: argparse.Namespace(rate=1.0), lambda: type("Settings", (), {"rate": 1.0})],
)
def test_until_changes_settings_and_the_optimizers_state(compile, make):
    def run(backend):
        manual_seed(1)
        settings = make()
        model = Custom(lambda self, h: h * settings.rate)
        optimizer = optim.Adam(model.parameters(), 0.1)

        def until(history):
            if len(history.loss) == 1:
                settings.rate /= 2
            else:
                optimizer.state[model.linear.weight]["exp_avg"].fill(0)

        losses = train(model, backend, optimizer, until=until).loss
        return (
            losses
            + train(model, backend, optimizer, until=lambda history: optimizer.state.clear()).loss
        )

    assert_allclose(run(compile), run(False))


def test_machine_code_is_reused_for_other_numbers(monkeypatch):
    built = []
    original = library.MachineCode
    monkeypatch.setattr(library, "MachineCode", lambda *args: built.append(args) or original(*args))
    for lr in (0.1, 0.2):
        model = Custom(lambda self, h: np.tanh(np.tanh(h) * 0.731))
        model.offset *= lr
        train(model, "native", optim.SGD(model.parameters(), lr))
    assert len(built) == 1


def averaging(self, h):
    self.running.data = 0.9 * self.running.data + 0.1 * h.data.mean(axis=0)
    return h - self.running


def aliasing(self, h):
    first = h.data * 1
    second, product = first, h * first
    second += 1
    return np.tanh(product * first) + h


def through_a_view(self, h):
    row = h.data[0]
    row += 1
    return h


outside = Value([1.0, 2.0], requires_grad=False)
rounding = Op("rounding", lambda x: np.floor(4 * x) / 4, lambda g, out, x: g)


@compiled
@pytest.mark.parametrize(
    "function",
    [averaging, aliasing, lambda self, h: h * Value(np.eye(2), requires_grad=False)[h.argmax(1)],
     lambda self, h: h * outside, lambda self, h: rounding(h) + Value(np.zeros(2)),
     lambda self, h: h + ops.random_like(h), lambda self, h: grad(lambda t: np.sin(t * h).sum())(h),
     lambda self, h: h[np.arange(2), h.argmax(axis=1)][:, None] * h],
)  # fmt: skip
def test_users_code_compiles(compile, function):
    model = Custom(function)
    twin = copy.deepcopy(model)
    train(model, False)
    train(twin, compile)
    assert_same_state(model, twin)
    assert type(outside.data) is np.ndarray


@compiled
def test_a_tracked_value_in_the_loss_keeps_no_tracer(compile):
    model, scale = nn.Linear(2, 2), Value([1.0, 2.0])
    optimizer = optim.SGD(model.parameters(), 0.1)
    fit(model, lambda p, y: nn.mse_loss(p * scale, y), optimizer, X, Y, 1, compile=compile)
    assert type(scale.grad) is type(scale.data) is np.ndarray


class Clipped(optim.Adam):
    def step(self):
        clip_grad_norm(self.parameters(), 0.1)
        super().step()


class ByHand:
    def __init__(self, params):
        self.param_groups = [{"params": params, "lr": 0.1}]

    def zero_grad(self):
        for p in self.param_groups[0]["params"]:
            p.grad = 0

    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.param_groups[0]["lr"] * p.grad


class ThroughAnotherName(optim.SGD):
    def step(self):
        for p in self.parameters():
            gradient, data = p.grad, p.data
            gradient *= 0.1
            data -= 0.5 * gradient
        super().step()


class InPlaceMomentum(optim.Optimizer):
    def initial_state(self, data, group):
        return {"m": data}

    def update(self, data, gradient, state, group):
        momentum = state["m"]
        momentum *= 0.9
        momentum += gradient
        return data - group["lr"] * state["m"]


@compiled
@pytest.mark.parametrize(
    "kind", [Clipped, ByHand, partial(ThroughAnotherName, lr=0.1), partial(InPlaceMomentum, lr=0.1)]
)
def test_users_optimizers_compile(compile, kind):
    model = Custom(lambda self, h: h)
    twin = copy.deepcopy(model)
    train(model, False, kind(model.parameters()))
    train(twin, compile, kind(twin.parameters()))
    assert_same_state(model, twin)


def counting(self, h):
    self.count += 1
    return h


def branching(self, h):
    if h.sum() > 0:
        return h
    return -h


def writing(self, h):
    self.offset += 1
    return h


def updating(self, h):
    outside.data = h.data[0]
    return h


sorting = Op("sorting", lambda x: np.sort_complex(x).real, lambda g, out, x: g)
opaque = Op("opaque", lambda x: np.vectorize(abs)(x), lambda g, out, x: g * np.sign(x))
ticks = iter(range(10**6))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (counting, "changes model.count"),
        (writing, "changes model.offset"),
        (through_a_view, "writes into a view"),
        (updating, "updates a Value"),
        (lambda self, h: self.log.append(h) or h, "changes model.log"),
        (lambda self, h: h + np.random.rand(), "np.random"),
        (lambda self, h: h + random.random(), "random module"),
        (lambda self, h: h + self.rng.random(2), "model.rng"),
        (lambda self, h: h + np.sin(next(ticks)), "two traces"),
        (lambda self, h: h + np.sin([0, next(ticks) + 1]), "two traces"),
        (branching, r"test_compiling.py, line \d+ \(`if h.sum\(\) > 0:`\) branches"),
        (lambda self, h: h - h.max().item(), "Python number"),
        (lambda self, h: h + h[h > 0].sum(), "shape would depend"),
        (lambda self, h: sorting(h), "np.sort_complex.*operation sorting"),
        (lambda self, h: opaque(h), "operation opaque"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(function, message):
    model = Custom(function)
    twin = copy.deepcopy(model)
    with pytest.raises(CompileError, match=f"{message}.*compile=False"):
        train(model, True)
    assert_same_state(model, twin, 0, 0)
    assert (model.count, model.log, model.rng.random()) == (0, [], twin.rng.random())
    assert type(outside.data) is np.ndarray
    assert outside.data.tolist() == [1, 2]
    # A run long enough that the library's own layers are compiled.
    assert train(nn.Linear(2, 2), None, epochs=25).backend != "eager"
    assert train(model, None, epochs=25).backend == "eager"
    outside.data = [1, 2]


def test_a_layer_made_inside_the_step_is_refused():
    with pytest.raises(CompileError, match="makes a layer"):
        train(Custom(lambda self, h: nn.Linear(2, 2)(h)), True)


@pytest.mark.parametrize("compile", BACKENDS)
def test_states_that_swap_or_read_each_other(compile):
    class Shuffling(nn.Linear):
        def forward(self, x):
            self.a.data, self.b.data = self.b.data, self.a.data
            self.c.data, self.d.data = self.c.data[::-1] + 1, self.c.data * 2
            return super().forward(x)

    model = Shuffling(2, 2)
    model.a, model.b, model.c, model.d = (
        Value(np.arange(40) + i, requires_grad=False) for i in range(4)
    )
    train(model, compile)  # nine steps
    assert [v.data[0] for v in (model.a, model.b, model.c, model.d)] == [1, 0, 50, 20]


def reversing(a, b, c):
    return a[::-1] + 1, b.T * 0.5, c


def passing_on(a, b, c):
    return a + 1, a, b


def multiplying_before_and_after(a, b, c):
    before = np.tanh(b @ a.T + a.T @ b + a @ b.T)
    a = a * 0.5 + before
    return a, b, np.tanh(b @ a.T + a.T @ b + a @ b.T)


@compiled
@pytest.mark.parametrize("update", [reversing, passing_on, multiplying_before_and_after])
def test_a_state_is_overwritten_only_when_nothing_will_read_it(compile, update):
    def function(self, h):
        for state, new in zip(self.states, update(*[s.data for s in self.states]), strict=True):
            state.data = new
        return h

    model, start = Custom(function), np.random.default_rng(0).normal(size=(3, 24, 24)) / 24
    model.states = [Value(array, requires_grad=False) for array in start]
    twin = copy.deepcopy(model)
    train(model, False, epochs=1)
    train(twin, compile, epochs=1)
    assert_same_state(model, twin)


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("source", ["i1", "u1", "i4", "u4", "i8"])
def test_whole_numbers_of_each_kind_convert_and_compare(way, source):
    def f(x):
        whole = x.data.astype(np.int64).astype(source)
        results = [whole, whole.astype(np.int64), whole > whole[::-1], whole.max(), whole.argmin()]
        return x * 0 + np.stack([result + np.zeros(len(x)) for result in results])

    x = np.array([-100.0, -1, 0, 1, 100, 127, 200])
    np.testing.assert_array_equal(way(f, [x])[0], f(Value(x)).data)


@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("pick", [np.argmax, np.argmin])
def test_the_first_nan_is_the_extreme(way, pick):
    found = way(lambda x: x[:1] * pick(x), [[1, 5, np.nan, -5, np.nan]])[0]
    assert found.tolist() == [2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("function", "ulps"), [(np.exp, 2), (np.expm1, 3), (np.log, 2), (np.log1p, 3), (np.tanh, 4)]
)
def test_vectorised_functions_are_accurate(function, ulps, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = np.log([info.max, info.tiny, info.smallest_subnormal], dtype=np.float64)
    x = np.concatenate([
        rng.uniform(-3, 3, 20_000),
        rng.uniform(edges[2] - 5, edges[0] + 5, 20_000),
        np.exp(rng.uniform(edges[2], edges[0], 20_000)) * rng.choice([-1, 1], 20_000),
        (edges[:, None] + np.linspace(-1, 1, 2001)).ravel(),
        [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, -info.max, info.smallest_subnormal],
    ]).astype(dtype)  # fmt: skip
    exact = function(x.astype(np.longdouble))
    found, rounded = natively(function, [x])[0], exact.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert (abs(found - exact)[finite] <= ulps * np.spacing(abs(rounded[finite]))).all()
