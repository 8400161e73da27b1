"""jit(f) does what f does, or raises an error that says why it cannot."""

import collections
import contextlib
import contextvars
import copy
import dataclasses
import gc
import importlib
import logging
import os
import pickle
import queue
import random
import sys
import threading
import time
import warnings
import weakref
from array import array as typed_list
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import HAS_LLVMLITE, assert_same_state, needs_llvmlite, sigmoid_net, vectors_of
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_bp import (
    CompileError,
    Op,
    Value,
    clip_grad_norm,
    explain,
    fit,
    grad,
    gradcheck,
    gradients,
    hessian,
    jit,
    manual_seed,
    nn,
    no_grad,
    ops,
    optim,
    trace,
)
from tinygrad_bp.compiler.errors import BackendWarning
from tinygrad_bp.compiler.native import library, table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
BEST = "native" if HAS_LLVMLITE else "numpy"
X, Y = np.random.default_rng(0).random((2, 6, 2))


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    if request.param == "numpy":
        monkeypatch.setitem(sys.modules, "llvmlite", None)
    elif not HAS_LLVMLITE:
        pytest.skip("needs llvmlite")
    return request.param


@pytest.fixture
def compilations(monkeypatch):
    """A list with an entry for each run of LLVM, starting from no kernels."""
    built, original = [], library.MachineCode
    monkeypatch.setattr(library, "MachineCode", lambda *args: built.append(args) or original(*args))
    with vectors_of(32):
        yield built


def training_step(model, optimizer, loss=nn.mse_loss):
    def step(x, y):
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        optimizer.step()
        return value

    return step


def trainee(kind=optim.Adam, build=lambda: sigmoid_net(2, 3, 2)):
    manual_seed(0)
    model = build()
    optimizer = kind(model.parameters(), 0.1)
    return model, optimizer, training_step(model, optimizer)


# ---- State -------------------------------------------------------------------------------------


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW])
def test_a_step_updates_the_real_state(backend, kind):
    (model, optimizer, step), (twin, twin_optimizer, plain) = trainee(kind), trainee(kind)
    step = jit(step)
    assert (step.backend, step.source) == (None, None)
    for rows in (6, 6, 2, 6):
        found, expected = step(X[:rows], Y[:rows]), plain(X[:rows], Y[:rows])
        assert_allclose(found.data, expected.data)
        assert (found.requires_grad, found.grad, step.backend) == (True, 1, backend)
    assert_same_state(model, twin)
    assert_same_state(optimizer, twin_optimizer)
    for p, q in zip(model.parameters(), twin.parameters(), strict=True):
        assert_allclose(p.grad, q.grad)
    assert "weight_0" in step.source
    compile(step.source, "source", "exec")


def test_gradients_add_up_over_calls(backend):
    w = Value([1.0, 2.0])
    add_to_gradient = jit(lambda x: (w * x).sum().backward())
    for _ in range(3):
        add_to_gradient(np.array([1.0, 10.0]))
    w.grad[0] += 100
    add_to_gradient(np.ones(2))
    assert w.grad.tolist() == [104, 31]
    w.grad = None
    add_to_gradient(np.ones(2))
    assert w.grad.tolist() == [1, 1]


def test_what_was_kept_is_not_changed_by_a_later_call(backend):
    model, optimizer, step = trainee()
    step, weight = jit(step), model[0].weight
    loss = step(X, Y)
    graph = (weight * weight).sum()
    kept = [loss.saved_output, weight.data, weight.grad, optimizer.state[weight]["exp_avg"]]
    copies = copy.deepcopy(kept)
    for _ in range(3):
        step(X, Y)
    for array, before in zip(kept, copies, strict=True):
        assert_array_equal(array, before)
    assert_array_equal(gradients(graph, [weight])[0].data, 2 * copies[1])


def test_results_share_no_memory(backend):
    w, table = Value([1.0, 2.0], requires_grad=False), np.arange(2.0)
    f = jit(lambda x: (x + 0, x[:], x.T, w.numpy(), table * 1, w * 1))
    x = np.ones(2)
    for result in f(x):
        (result.data if isinstance(result, Value) else result)[...] += 5
    assert [np.array(r).tolist() for r in f(x)] == [[1, 1]] * 3 + [[1, 2], [0, 1], [1, 2]]


def test_values_as_arguments_are_updated(backend):
    @jit
    def descend(ps, rate):
        (ps[0] * ps[1]).sum().backward()
        with no_grad():
            for p in ps:
                p -= rate * p.grad
                p.grad = None
        return ps[0]

    for _ in range(2):
        a, b = Value([1.0, 2.0]), Value([3.0, 4.0])
        assert descend([a, b], 0.5) is a
        assert (a.data.tolist(), b.data.tolist()) == ([-0.5, 0], [2.5, 3])
    descend([b, b], 0.25)
    assert b.data.tolist() == [1.25, 1.5]


def test_an_argument_may_also_be_a_captured_value(backend):
    w, other = Value(1.0), Value(1.0)

    @jit
    def bump(v):
        v.data += 1
        w.data *= 10

    for v in (other, w, other, w):
        bump(v)
    assert (w.item(), other.item()) == (11010, 3)


def test_a_value_is_found_where_no_search_could(backend):
    hidden = np.empty(1, object)
    hidden[0] = Value(2.0)
    f = jit(lambda x: hidden[0] * x)
    assert f(3.0).item() == 6
    hidden[0].data = 5
    assert f(3.0).item() == 15
    hidden[0] = Value(7.0)
    assert f(3.0).item() == 21


def gan(compile):
    manual_seed(0)
    maker, judge = sigmoid_net(2, 4, 2), nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 1))
    of_maker, of_judge = optim.Adam(maker.parameters()), optim.SGD(judge.parameters(), 0.1, 0.9)

    def step(real):
        fake = maker(ops.normal_like(real))
        of_judge.zero_grad()
        (ops.softplus(-judge(real)) + ops.softplus(judge(fake.detach()))).mean().backward()
        clip_grad_norm(judge.parameters(), 0.1)
        of_judge.step()
        maker.zero_grad()
        ops.softplus(-judge(fake)).mean().backward()
        of_maker.step()

    step = compile(step)
    for _ in range(4):
        step(X)
    return maker, judge, of_maker, of_judge


def test_two_models_and_fresh_random_numbers(backend):
    for found, expected in zip(gan(jit), gan(lambda f: f), strict=True):
        assert_same_state(found, expected)


def test_normal_like_is_standard_normal():
    draw = jit(ops.normal_like)
    first, second = draw(np.zeros(100_000)), draw(np.zeros(100_000))
    moments = [np.mean(first**k) for k in (1, 2, 3, 4)] + [np.mean(first * second)]
    assert_allclose(moments, [0, 1, 0, 3, 0], atol=0.08)
    assert type(draw(1.0)) is np.float64


def test_an_optimizer_made_inside_starts_afresh(backend):
    def adapt(x):
        v = Value(x)
        inner = optim.Adam([v], 0.1)
        for _ in range(2):
            inner.zero_grad()
            (v**4).sum().backward()
            inner.step()
        return v.data

    compiled = jit(adapt)
    for x in X[:3]:
        assert_allclose(compiled(x), adapt(x))


def test_a_step_may_lower_its_own_rate(backend):
    w = Value(0.0)
    optimizer = optim.SGD([w], 8.0)

    @jit
    def step():
        w.grad = -1.0
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2

    for _ in range(3):
        step()
    assert (w.item(), optimizer.param_groups[0]["lr"]) == (14, 1)
    assert type(optimizer.param_groups[0]["lr"]) is float


def test_micrograds_layers(backend, monkeypatch):
    micrograd_nn = pytest.importorskip("micrograd.nn")
    monkeypatch.setattr(micrograd_nn, "Value", Value)

    def run(compile):
        random.seed(0)
        model = micrograd_nn.MLP(2, [4, 4, 1])

        @compile
        def step(rate):
            loss = sum((1 - model(list(map(Value, x)))).relu() for x in X)
            model.zero_grad()
            loss.backward()
            for p in model.parameters():
                p.data -= rate * p.grad

        for k in range(4):
            step(0.01 / (k + 1))
            model.layers[0].neurons[0].b = Value(0.5) if k == 1 else model.layers[0].neurons[0].b
        return [p.item() for p in model.parameters()]

    assert_allclose(run(jit), run(lambda f: f))


# ---- Arguments and results ---------------------------------------------------------------------

Pair = collections.namedtuple("Pair", "left right")


def test_nested_arguments_and_results(backend):
    def f(pair, *, table, times=2, name=None):
        total = sum(pair.left) * table["a"] * times
        return {"total": total, 1: [Pair(name, times), (Value(total, "sum") * pair.right,)]}, 0.5

    compiled = jit(f)
    for keywords in ({}, {"times": 3}, {"name": "it's\n"}, {"times": True}):
        arguments = {"pair": Pair([1.0, 2.5], X), "table": {"a": Y, 0: "b"}, **keywords}
        assert repr(compiled(**arguments)) == repr(f(**arguments))
        assert compiled.backend == backend


@pytest.mark.parametrize(
    "f",
    [
        lambda x, s: x * s,
        lambda x, s: x * (1 - s) ** 2,
        lambda x, s: x * np.sqrt(s),
        lambda x, s: np.where(x > s, s, x),
        lambda x, s: (Value(x) / s).relu().data,
        lambda x, s: Value(s).data * x,
        lambda x, s: np.clip(x, -s, s),
        lambda x, s: -s + 1,
        lambda x, s: x * ((s > 0) * 0.5),
        lambda x, s: x * ((s > 0) + (s > 0.1)),
        lambda x, s: np.where(s > 0, x, s),
        lambda x, s: s > 0,
        lambda x, s: x.astype(int) * s,
    ],
)
@pytest.mark.parametrize("s", [0.3, np.float64(0.3), np.float32(0.3)])
def test_a_float_has_the_effect_on_dtypes_that_it_has_eagerly(backend, f, s):
    found, expected = jit(f)(X.astype("f4"), s), f(X.astype("f4"), s)
    assert (type(found), np.result_type(found)) == (type(expected), np.result_type(expected))
    assert_allclose(found, expected, rtol=1e-6)


def test_isinstance_sees_the_class_of_an_argument():
    f = jit(lambda x, s: (isinstance(x, np.ndarray), isinstance(s, float), isinstance(x, Value)))
    assert f(X, 1.0) == (True, True, False)


@pytest.mark.parametrize(
    "awkward",
    [np.asfortranarray, lambda a: a[::-1], lambda a: a[:, 0], lambda a: a.astype(">f8"),
     lambda a: a.astype(np.float16), lambda a: a > 0.5, lambda a: np.array(a[0, 0]),
     lambda a: a[:0], lambda a: np.broadcast_to(a[0], (3, 2)), lambda a: (9 * a).astype("q"),
     lambda a: pickle.loads(pickle.dumps(a)), lambda a: a.astype(np.longdouble),
     lambda a: np.frombuffer(b"." + a.tobytes(), offset=1)],
)  # fmt: skip
def test_any_strides_and_dtype(awkward):
    def f(x):
        return x * 2 + 1, np.sum(x)

    compiled = jit(f)
    for array in (np.ascontiguousarray(awkward(X)), awkward(X), awkward(Y)):
        for found, expected in zip(compiled(array), f(array), strict=True):
            assert found.dtype == expected.dtype
            assert_allclose(found, expected, rtol=1e-14)


@needs_llvmlite
def test_calls_leak_no_references():
    f, x = jit(lambda x, i: (x[i], x.sum())), X.copy()
    good, bad = np.array([0]), np.array([99])
    f(x, good)

    def counts():
        for _ in range(200):
            f(x, good)
            with pytest.raises(IndexError):
                f(x, bad)
        gc.collect()
        return np.array([sys.getrefcount(thing) for thing in (x, x.dtype, good, None)])

    assert abs(counts() - counts()).max() < 50
    assert f.backend == "native"


# ---- Changes between calls ---------------------------------------------------------------------

SCALE, TRA = 1.0, "tra"


@needs_llvmlite
def test_changed_numbers_never_recompile(compilations, monkeypatch):
    model, optimizer, _ = trainee(build=lambda: nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.2)))
    offset, count = np.zeros(2), 2

    def loss(prediction, y):
        return nn.mse_loss(prediction * SCALE + offset, y) / count

    step = jit(training_step(model, optimizer, loss))
    step(X, Y)
    monkeypatch.setitem(globals(), "SCALE", 2.0)
    step(X, Y)
    offset[0], model[1].p, count = 3, 0.4, 7
    step(X, Y)
    optimizer.param_groups[0].update(eps=1e-3, betas=(0.5, 0.6))
    step(X, Y)
    assert (len(compilations), step.backend) == (1, "native")


def test_rates_weights_and_loaded_states_need_no_new_trace():
    model, optimizer, step = trainee()
    step, states = jit(step), (model.state_dict(), optimizer.state_dict())
    for k in range(50):
        model.load_state_dict(states[0])
        optimizer.load_state_dict(states[1])
        optimizer.param_groups[0]["lr"] = k / 50
        model[0].bias.data[0] = k
        step(X, Y)
        assert step.backend == BEST
        assert_allclose(abs(model[2].bias.data - states[0]["2.bias"]), k / 50, rtol=1e-4)
    assert len(step._programs) == 1


def test_a_rate_that_is_read_from_a_group_held_elsewhere(backend):
    w = Value(0.0)
    optimizer = optim.SGD([w], 1.0)
    group = optimizer.param_groups[0]

    @jit
    def step():
        w.grad = -group["lr"]
        optimizer.step()

    step()
    group["lr"] = 3.0
    step()
    assert w.item() == 10


class Trainer:
    def __init__(self):
        self.model, self.optimizer, _ = trainee()
        self.losses, self.weight, self.data = [], 1.0, np.zeros(10**6)

    def plain(self, x, y):
        return training_step(self.model, self.optimizer)(x * self.weight, y)

    step = jit(plain)


def test_a_method_watches_only_what_its_code_mentions():
    trainers, twin = [Trainer(), Trainer()], Trainer()
    for k in range(30):
        twin.weight = 1.0 + (k > 10)
        twin.losses.append(twin.plain(X, Y).item())
        for trainer in trainers:
            trainer.weight = twin.weight
            trainer.losses.append(trainer.step(X, Y).item())
            assert trainer.step.backend == BEST or k > 10
    assert_allclose([trainer.losses for trainer in trainers], [twin.losses] * 2)


def test_a_method_does_not_keep_its_object_alive():
    trainer = Trainer()
    trainer.step(X, Y)
    references = weakref.ref(trainer), weakref.ref(trainer.model[0].weight)
    del trainer
    gc.collect()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_code_and_classes_are_watched():
    class Settings:
        gain = 1.0

        def shift(self, by=1.0):
            return by

    settings = Settings()
    f = jit(lambda x: x * settings.gain + settings.shift() + getattr(settings, "ex" + TRA, 0))
    assert f(1.0) == 2
    Settings.gain = 3.0
    assert f(1.0) == 4
    Settings.shift.__defaults__ = (2.0,)
    assert f(1.0) == 5
    Settings.shift = lambda self: 10.0
    assert f(1.0) == 13
    settings.extra = 100.0
    assert f(1.0) == 113
    settings.extra = 200.0
    assert f(1.0) == 213


class Attributes(dict):
    __getattr__ = dict.__getitem__


class Box:
    number = 1.0

    def __call__(self):
        return self.number


def held_in_other_ways():
    """For each way, a function that reads a 1 and one that makes that a 2."""
    for make in (collections.UserDict, collections.ChainMap):
        holder = make({"a": 1.0})
        yield (lambda h=holder: h["a"]), (lambda h=holder: h.update(a=2.0))
    dots, numbers = Attributes(a=1.0), typed_list("d", [1])
    yield (lambda: dots.a), (lambda: dots.update(a=2.0))
    yield (lambda: numbers[0]), (lambda: numbers.__setitem__(0, 2))
    variable, event = contextvars.ContextVar("v", default=1.0), threading.Event()
    yield (lambda: variable.get()), (lambda: variable.set(2.0))
    yield (lambda: 1.0 + event.is_set()), event.set
    ordered = collections.OrderedDict(a=1.0, b=2.0)
    yield (lambda: [*ordered.values()][0]), (lambda: ordered.move_to_end("a"))  # noqa: RUF015
    for hold, read in [
        (weakref.ref, lambda h: h()()),
        (lambda box: {box: 0}, lambda h: sum(key() for key in h)),
        (lambda box: np.array([box]), lambda h: h[0]()),
    ]:
        box = Box()
        yield (lambda h=hold(box), r=read: r(h)), (lambda b=box: setattr(b, "number", 2.0))  # noqa: B008
    child = type("Child", (Box,), {})
    yield (lambda: child.number), (lambda: setattr(child, "number", 2.0))


@pytest.mark.parametrize("way", range(len([*held_in_other_ways()])))
def test_a_number_is_watched_however_it_is_held(way):
    read, change = [*held_in_other_ways()][way]
    f = jit(lambda x: x * read())
    assert (f(1.0), f.backend) == (1, BEST)
    change()
    assert (f(1.0), f.backend) == (2, BEST)


@pytest.mark.parametrize(
    "body",
    ["from .config import RATE; return RATE", "import app.config; return app.config.RATE",
     "from . import config; return getattr(config, 'RA' + name)", "return globals()['RA' + name]",
     "import os; return float(os.environ['APP_RATE'])"],
)  # fmt: skip
def test_a_number_is_watched_however_it_is_looked_up(body, tmp_path, monkeypatch, request):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "config.py").write_text("RATE = 1.0")
    (tmp_path / "app" / "__init__.py").write_text(f"RATE = 1.0\ndef rate(name='TE'): {body}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("APP_RATE", "1")
    request.addfinalizer(lambda: [sys.modules.pop(name) for name in ("app", "app.config")])
    app = importlib.import_module("app")
    f = jit(lambda x: x * app.rate())
    assert f(1.0) == 1
    app.RATE = importlib.import_module("app.config").RATE = 2.0
    os.environ["APP_RATE"] = "2"
    assert f(1.0) == 2


def test_equal_settings_and_a_sweep_of_objects_stay_compiled():
    settings = dataclasses.make_dataclass("Settings", ["gain"], frozen=True)
    f = jit(lambda x, settings: x * settings.gain)
    assert {(f(1.0, settings(2)), f.backend) for _ in range(20)} == {(2, BEST)}
    for _ in range(6):
        trainer = Trainer()
        trainer.step(X, Y)
        assert trainer.step.backend == BEST
        for _ in range(20_000):
            trainer.step(X, Y)


def test_a_buffer_that_is_only_written_follows_its_dtype(backend):
    model = nn.Module()
    model.last = Value(np.zeros(2), requires_grad=False)
    keep = jit(lambda x: setattr(model.last, "data", x))
    keep(X[0])
    model.astype(np.float32)
    keep(X[0])
    assert model.last.dtype == np.float32


def test_an_optimizers_count_stays_whole_and_its_dicts_cannot_go_stale(backend):
    class Counting(optim.Optimizer):
        def initial_state(self, data, group):
            return {"count": 0}

        def update(self, data, gradient, state, group):
            state["count"] += 1
            return data - gradient / state["count"]

    (model, optimizer, step), (twin, twin_optimizer, plain) = trainee(Counting), trainee(Counting)
    for function in (jit(step), plain):
        for _ in range(3):
            function(X, Y)
    assert_same_state(model, twin)
    assert_same_state(optimizer, twin_optimizer)
    state = optimizer.state[model[0].bias]
    with pytest.raises(CompileError, match="holds that dict"):
        jit(lambda: (step(X, Y), state["count"]))()


def test_a_frame_and_a_long_list_are_watched():
    frame, numbers = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0]}), [1.0] * 100
    f = jit(lambda x: x * frame["a"].to_numpy() * numbers[70])
    assert f(1.0).tolist() == [1, 2]
    frame.loc[0, "a"] = 5
    assert f(1.0).tolist() == [5, 2]
    numbers[70] = 2.0
    assert f(1.0).tolist() == [10, 4]


@pytest.mark.parametrize("cause", ["the argument n", "the shape of the argument x", "gain"])
def test_a_program_that_keeps_changing_runs_eagerly_with_one_warning(cause):
    gain = 1.0
    f, backends = jit(lambda x, n: (x * gain).sum() + n), []
    with pytest.warns(UserWarning, match=f"{cause} changes at nearly every call") as heard:
        for k in range(1, 60):
            gain = float(k) if cause == "gain" else gain
            x, n = np.ones(k if "shape" in cause else 1), k if cause.endswith(" n") else 0
            assert f(x, n) == len(x) * gain + n
            backends.append(f.backend)
    assert (len(heard), heard[0].filename) == (1, __file__)
    assert backends.count("eager") > 50
    while f.backend == "eager":  # and once it has settled, it is compiled again
        f(x, n)


def test_data_that_is_too_large_to_watch_is_named():
    everything = np.zeros((10**5, 20))
    f = jit(lambda x: x + everything[0])
    with pytest.warns(UserWarning, match="whether everything has changed"):
        f(1.0)
    everything += 1
    assert (f(1.0)[0], f.backend) == (2, "eager")


# ---- Refusals and failures ---------------------------------------------------------------------

log, counter, rng = [], 0, np.random.default_rng(0)
batches, seen = iter([1.0, 1.0, 2.0]), collections.Counter()


def counting(x, w):
    global counter
    counter += 1


def making_a_global(x, w):
    global made
    made = x


def writing(x, w):
    x += 1


waiting = queue.Queue()
inverse = Op("inverse", np.linalg.inv, lambda g, out, a: g, kind="opaque")


def filling(x, w):
    np.zeros(2)[0] = x.sum()


def inverting(x, w):
    with contextlib.suppress(np.linalg.LinAlgError):
        return inverse(0 * x[:2])


def catching(x, w):
    try:
        return float(x.sum())
    except TypeError:
        return 0.0


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x, w: log.append(x), "changes log"),
        (counting, "changes counter"),
        (making_a_global, "changes made"),
        (lambda x, w: seen.update("a"), "changes seen"),
        (lambda x, w: w.append(1), r"writes into its argument, at w\[1\]"),
        (writing, "writes into its argument, at x"),
        (lambda x, w: setattr(w[0], "requires_grad", not w[0].requires_grad), "requires_grad"),
        (lambda x, w: waiting.put(x), "changes waiting"),
        (lambda x, w: print("step", file=sys.stderr), "prints"),
        (lambda x, w: logging.getLogger("any").warning("step"), "logs"),
        (lambda x, w: x.sum() in {1.0}, "in a set"),
        (filling, "element of a plain array"),
        (inverting, "catches an error of inverse"),
        (lambda x, w: x + np.random.rand(), "np.random"),
        (lambda x, w: x + rng.normal(), "draws from rng"),
        (lambda x, w: x + np.random.default_rng().normal(), "two traces"),
        (lambda x, w: x + time.perf_counter(), "two traces"),
        (lambda x, w: x * next(batches), "uses batches"),
        (lambda x, w: x if x.sum() > 0 else -x, r"test_jit.py, line \d+ .* branches"),
        (lambda x, w: w[0].item(), "Python number"),
        (catching, "Python number"),
        (lambda x, w: print("step"), "prints"),
        (lambda x, w: logging.getLogger("none").debug(f"{x}"), "data into text"),
        (lambda x, w: np.array([x[0], x[1]]), "np.stack"),
        (lambda x, w: copy.deepcopy(w[0]), "copies a Value"),
        (lambda x, w: collections.OrderedDict(x=x), "returns a new OrderedDict"),
    ],
)
def test_refusals_name_the_cause_and_change_nothing(f, message):
    w, x, state = Value(1.0), X.copy(), rng.bit_generator.state
    weights = [w]

    def step(x, w):
        w[0].data += 1
        return f(x, w)

    with pytest.raises(CompileError, match=f"{message}.*without jit"):
        jit(step)(x, weights)
    assert (w.item(), w.requires_grad, len(weights), log, counter, seen) == (1, True, 1, [], 0, {})
    assert "made" not in globals()
    assert waiting.empty()
    assert rng.bit_generator.state == state
    assert_array_equal(x, X)


def test_a_mode_that_is_put_back_is_no_side_effect(backend):
    model = nn.Sequential(nn.Dropout(1.0))

    both = jit(lambda x: [model(x), model.eval()(x), model.train()][:2])
    assert [v.item() for v in both(1.0)] == [0, 1]
    model.eval()
    assert [v.item() for v in both(1.0)] == [1, 1]
    assert (model.training, both.backend) == (True, "eager")


def test_a_change_that_is_made_once_runs_eagerly_once(backend):
    model, cache = nn.Sequential(nn.Dropout(1.0)), {}
    f = jit(lambda x: model.eval()(x) * cache.setdefault("gain", 2.0))
    for expected in ("eager", backend, backend):
        assert (f(1.0).item(), f.backend, model.training) == (2, expected, False)


@pytest.mark.parametrize("first", [True, False])
def test_a_call_that_fails_changes_nothing(backend, first):
    def run(failing):
        model, optimizer, _ = trainee(build=lambda: nn.Sequential(nn.Linear(2, 3), nn.Dropout()))
        step, labels = jit(training_step(model, optimizer, nn.cross_entropy)), np.arange(6) % 3
        for k in range(2):
            if failing and k == (0 if first else 1):
                with pytest.raises(IndexError, match="class labels must be from 0 to 2"):
                    step(X, labels + 1)
                with pytest.raises(ValueError, match=r"Linear\(2, 3\)"):
                    step(X.T, labels)
                for rate in (-1.0, np.nan, np.inf):
                    optimizer.param_groups[0]["lr"] = rate
                    with pytest.raises(ValueError, match="learning rate"):
                        step(X, labels)
                optimizer.param_groups[0]["lr"] = 0.1
            step(X, labels)
        return model, optimizer

    for found, expected in zip(run(True), run(False), strict=True):
        assert_same_state(found, expected, 0, 0)


@needs_llvmlite
def test_machine_code_that_gives_up_for_no_reason_is_reported(monkeypatch):
    monkeypatch.setattr(table, "builtin", lambda *args: lambda *inputs: None)
    with pytest.warns(BackendWarning):
        assert jit(np.sin)(0.0) == 0


# ---- Gradients through a call, and nesting -----------------------------------------------------


def test_backward_goes_through_a_call(backend):
    def run(compile):
        model, _, _ = trainee(build=lambda: nn.Sequential(nn.Linear(2, 5), nn.Dropout(), np.tanh))
        unused, x, array = Value(1.0), Value(X), X.copy()

        @compile
        def forward(x, array):
            h = model(x) * unused.detach() * array[:, :1]
            return h, (h * h).sum()

        h, total = forward(x, array)
        array[:] = 0
        (total * h.mean()).backward()
        return [*[p.grad for p in model.parameters()], x.grad, h.grad, unused.grad]

    for found, expected in zip(run(jit), run(lambda f: f), strict=True):
        assert_allclose(found, expected)


def test_what_is_left_out_of_a_result_sends_no_nan_back():
    def f(v):
        return np.where(v > 0, jit(np.sqrt)(v), 0).sum()

    with np.errstate(invalid="ignore"):
        assert grad(f)([-1.0, 4.0]).data.tolist() == [0, 0.25]
        assert hessian(f)([-1.0, 4.0]).data.tolist() == [[0, 0], [0, -1 / 32]]


def test_it_nests_with_grad_and_itself(backend):
    w = Value([0.5, -1.0])

    def f(x):
        return (np.sin(x * w) ** 3).sum()

    x, expected = X[0], hessian(f)(X[0]).data
    ways = [jit(hessian(f)), hessian(jit(f)), jit(hessian(jit(jit(f)))), trace(hessian(jit(f)), x)]
    for way in ways:
        assert_allclose(way(x).data, expected)
    gradcheck(jit(f), x)
    gradcheck(jit(grad(f)), x)
    gradcheck(lambda x: jit(f)(x * w), x)


def test_a_gradient_that_cannot_be_right_is_an_error():
    model, _, step = trainee()
    forward, gain = jit(lambda x: model(x).sum() * gain), 2.0
    with pytest.raises(RuntimeError, match="changed parameters"):
        jit(step)(X, Y).backward()
    with pytest.raises(RuntimeError, match="changed parameters"):
        gradients(jit(step)(X, Y), model.parameters())
    with pytest.raises(RuntimeError, match="is a copy"):
        pickle.loads(pickle.dumps(forward(X))).backward()
    result, gain = forward(X), 3.0
    with pytest.raises(RuntimeError, match="changed since"):
        result.backward()
    model[0].bias.data[0] = 1
    result = forward(X)
    model[0].bias.data[0] = 2
    with pytest.raises(RuntimeError, match="changed since"):
        result.backward()
    assert "jit" in str(explain(forward(X)))
    with no_grad():
        assert not forward(X).requires_grad


def test_a_graph_that_comes_in_is_gone_through():
    w = Value(3.0)
    square = w * w
    for f, argument in (
        (jit(lambda h: h.backward()), square),
        (jit(lambda _: square.backward()), 0),
    ):
        w.grad = None
        f(argument)
        assert (w.grad, f.backend) == (6, "eager")


def test_a_jitted_layer_trains_in_fit_and_cannot_hide_weights():
    class Layer(nn.Linear):
        forward = jit(nn.Linear.forward)

    losses = []
    for kind, compile in ((nn.Linear, False), (Layer, False), (Layer, True)):
        model, optimizer, _ = trainee(build=lambda kind=kind: nn.Sequential(kind(2, 2), kind(2, 2)))
        losses.append(fit(model, nn.mse_loss, optimizer, X, Y, 2, 3, compile=compile).loss)
    assert_allclose(losses[1:], [losses[0]] * 2)
    with pytest.raises(ValueError, match="hides Linear"):
        nn.Sequential(jit(nn.Linear(2, 2))).parameters()


def test_a_jitted_function_inside_a_rule():
    slope = jit(lambda g, x: g / (2 * np.sqrt(x)))
    root = Op("root", np.sqrt, lambda g, out, x: slope(g, x))
    x = Value([4.0, 0.0])
    root(x)[0].backward()
    assert x.grad.tolist() == [0.25, 0]


@jit
def doubled(x):
    """Twice x."""
    return 2 * x


def test_it_is_copied_and_pickled_as_a_function_is():
    assert (doubled(1.0), doubled.__doc__) == (2, "Twice x.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    model = jit(nn.Linear(2, 2))
    assert_array_equal(model(X).data, pickle.loads(pickle.dumps(model))(X).data)


def test_threads_share_a_function_and_a_frozen_layer():
    shared, barrier = nn.Linear(2, 2), threading.Barrier(4)
    shared.weight.requires_grad = shared.bias.requires_grad = False

    def plain(model, optimizer, x):
        return training_step(model, optimizer)(shared(np.tile(Y, (50, 1)) * x), np.tile(Y, (50, 1)))

    def run(step, seed, wait=lambda: None):
        manual_seed(seed)
        model = nn.Sequential(nn.Linear(2, 30), nn.Dropout(), nn.Linear(30, 2))
        optimizer = optim.SGD(model.parameters(), 0.1)
        wait()
        return [step(model, optimizer, k / 50).item() + shared(X).data[0, 0] for k in range(50)]

    step = jit(plain)
    with ThreadPoolExecutor(4) as pool, warnings.catch_warnings(action="ignore"):
        found = list(pool.map(lambda seed: run(step, seed, barrier.wait), range(4)))
    assert_allclose(found, [run(plain, seed) for seed in range(4)])


# ---- Long programs -----------------------------------------------------------------------------


def recurrent_step(model, optimizer):
    def step(tokens, y):
        embedding, entry, loop = model
        x, h, states = embedding(tokens), np.zeros((len(tokens), 5)), []
        for t in range(tokens.shape[1]):
            h = (entry(x[:, t]) + loop(h)).tanh()
            states.append(h[:, 1:4] * (h[:, ::-1][:, :3] > 0) + embedding.weight[tokens[:, t]])
        optimizer.zero_grad()
        loss = nn.mse_loss(np.stack(states, axis=1), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def recurrent_job(length):
    model, optimizer, _ = trainee(
        build=lambda: nn.Sequential(nn.Embedding(7, 3), nn.Linear(3, 5), nn.Linear(5, 5))
    )
    data = np.random.default_rng(0)
    return model, optimizer, data.integers(0, 7, (4, length)), data.normal(size=(4, length, 3))


@pytest.mark.parametrize("length", [3, 20, 150])
def test_a_python_loop(backend, length):
    (*ours, x, y), (*twins, _, _) = recurrent_job(length), recurrent_job(length)
    step, plain = jit(recurrent_step(*ours)), recurrent_step(*twins)
    for _ in range(2):
        assert_allclose(step(x, y).item(), plain(x, y).item())
    assert step.backend == backend
    with pytest.raises(IndexError):
        step(x + (np.arange(length) == length - 1) * 7, y)
    assert_same_state(ours[0], twins[0])


@needs_llvmlite
def test_compiling_does_not_grow_with_the_turns_of_a_loop(compilations):
    def lines_compiled(length):
        *job, x, y = recurrent_job(length)
        compilations.clear()
        with vectors_of(32):
            jit(recurrent_step(*job))(x, y)
        sizes = [assembly.count("\n") for assembly, _ in compilations]
        assert max(sizes) < 20_000  # so that Ctrl-C is heard
        return sum(sizes)

    assert lines_compiled(800) < 1.5 * lines_compiled(400)


@needs_llvmlite
def test_fit_compiles_a_long_step_in_pieces():
    class Recurrent(nn.Linear):
        def forward(self, x):
            for _ in range(150):
                x = super().forward(x).tanh()
            return x

    models = []
    for compile in (False, "native"):
        model, optimizer, _ = trainee(optim.SGD, lambda: Recurrent(2, 2))
        history = fit(model, nn.mse_loss, optimizer, X, Y, 2, 4, compile=compile)
        models.append(model)
    assert history.backend == "native"
    assert_same_state(*models)


def test_blas_takes_a_large_product():
    f = jit(lambda a: a @ a)
    assert (f(np.ones((700, 700)))[0, 0], f.backend) == (700, "numpy")
