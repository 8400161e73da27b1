"""Calls and changes in any order: a jitted world stays the same as one that runs eagerly."""

import types
import warnings

import numpy as np
from helpers import assert_same_state
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_bp import Value, jit, manual_seed, nn, no_grad, optim

SOURCE = """
def loss_of(x):
    h = model(x)
    running.data = 0.5 * running.data + 0.5 * h.data.mean(axis=0)
    return (((h - running) * settings.gain + offset) ** 2).mean() * scale * bare

def step(x):
    first.zero_grad()
    loss = loss_of(x)
    loss.backward()
    first.step()
    second.step()
    second.zero_grad()
    return loss

def accumulate(x):
    loss_of(x).backward()

def predict(x):
    return model(x) * bare + offset * scale
"""
numbers = st.sampled_from([0.0, 1.0, 0.25, 0.5])
parameters = st.tuples(st.sampled_from([0, 3]), st.sampled_from(["weight", "bias"]))


def world():
    """A module of its own, so that its variables are real globals."""
    manual_seed(0)
    w = types.ModuleType("world")
    w.model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Dropout(0.25), nn.Linear(3, 2))
    w.bare, w.running = Value(1.0), Value(np.zeros(2), requires_grad=False)
    w.first = optim.Adam(w.model[0].parameters(), 0.01, eps=1e-3)
    w.second = optim.SGD([*w.model[3].parameters(), w.bare], 0.01)
    w.settings, w.scale, w.offset = types.SimpleNamespace(gain=1.0), 1.0, np.zeros(2)
    exec(SOURCE, vars(w))
    w.saved = w.model.state_dict(), w.first.state_dict()
    return w


class Worlds(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.plain, self.jitted = self.worlds = world(), world()
        for name in ("step", "accumulate", "predict"):
            setattr(self.jitted, name, jit(getattr(self.jitted, name)))
            getattr(self.jitted, name)._allowance.permits = lambda *_: True  # never the eager way
        self.kept, self.calls = [], 0

    def call(self, name, rows):
        self.calls += 1
        x, results = np.random.default_rng(self.calls).normal(size=(rows, 2)), []
        for w in self.worlds:
            manual_seed(self.calls)
            with warnings.catch_warnings(action="error"):
                results.append(getattr(w, name)(x))
        assert getattr(self.jitted, name).backend != "eager"
        if results[0] is not None:
            assert results[0].requires_grad == results[1].requires_grad
            assert_allclose(results[1].numpy(), results[0].numpy(), rtol=1e-8, atol=1e-12)
            self.kept.append((results[1].saved_output, results[1].numpy()))
        return results

    @rule(name=st.sampled_from(["step", "accumulate", "predict"]), rows=st.sampled_from([4, 1]))
    def run(self, name, rows):
        self.call(name, rows)

    @rule()
    def train(self):
        self.call("step", 4)

    @rule()
    def predict_without_a_graph(self):
        with no_grad():
            self.call("predict", 4)

    @rule()
    def go_back_through_a_call(self):
        for result in self.call("predict", 4):
            result.sum().backward()

    @rule(
        change=st.sampled_from([
            lambda w, n: w.first.param_groups[0].update(lr=n / 10),
            lambda w, n: w.second.param_groups[0].update(momentum=n / 2),
            lambda w, n: w.model.train(n > 0.3),
            lambda w, n: setattr(w.model[2], "p", n),
            lambda w, n: setattr(w, "scale", n),
            lambda w, n: setattr(w.settings, "gain", n),
            lambda w, n: w.offset.__setitem__(0, n),
            lambda w, n: setattr(w, "offset", np.full(2, n)),
            lambda w, n: setattr(w, "bare", Value(n)),
            lambda w, n: w.running.data.fill(n),
            lambda w, n: w.model.__setitem__(1, nn.Sigmoid() if n else nn.Tanh()),
            lambda w, n: w.model.load_state_dict(w.saved[0]),
            lambda w, n: w.first.load_state_dict(w.saved[1]),
            lambda w, n: w.first.state.clear(),
            lambda w, n: w.model.zero_grad(),
        ]),
        number=numbers,
    )  # fmt: skip
    def change_a_setting(self, change, number):
        for w in self.worlds:
            change(w, number)
        self.call("step", 4)

    @rule(
        place=parameters,
        change=st.sampled_from([
            lambda layer, name, p: setattr(p, "requires_grad", not p.requires_grad),
            lambda layer, name, p: setattr(layer, name, Value(p.data / 2)),
            lambda layer, name, p: p.data.__imul__(0.5),
            lambda layer, name, p: setattr(p, "data", np.asfortranarray(p.data + 0.125)),
            lambda layer, name, p: p.grad.__iadd__(0.125),
        ]),
    )  # fmt: skip
    def change_a_parameter(self, place, change):
        for w in self.worlds:
            layer = w.model[place[0]]
            change(layer, place[1], getattr(layer, place[1]))

    @rule(place=parameters)
    def keep_a_parameters_numbers(self, place):
        p = getattr(self.jitted.model[place[0]], place[1])
        self.kept.append(((p * 1).saved_inputs[0] if p.requires_grad else p.numpy(), p.numpy()))

    @invariant()
    def the_worlds_agree(self):
        for name in ("model", "first", "second"):
            assert_same_state(getattr(self.plain, name), getattr(self.jitted, name), 1e-8)
        for kept, copy in self.kept:
            assert_array_equal(kept, copy)

    def teardown(self):
        # Only now, since to read `.grad` lends it out, and that is a change of its own.
        values = [
            [w.bare, w.running, *w.first.parameters(), *w.second.parameters()] for w in self.worlds
        ]
        for p, q in zip(*values, strict=True):
            assert_allclose([q.data, q.grad], [p.data, p.grad], rtol=1e-8, atol=1e-12)


Worlds.TestCase.settings = settings(
    max_examples=settings().max_examples // 2, stateful_step_count=25
)
TestWorlds = Worlds.TestCase
