"""explain, trace and find_nan."""

import re

import numpy as np
import pytest
from cases import CASES
from helpers import as_numpy_source, assert_same_state, eagerly, sigmoid_net
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from test_graphs import graphs, random_case

from tinygrad_bp import (
    Op,
    Value,
    explain,
    find_nan,
    grad,
    nn,
    optim,
    trace,
)

softsign = Op("softsign", lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2)


def assert_explained(f, arrays, upstream):
    out = f(*map(Value, arrays))
    steps, sums = list(explain(out, seed=upstream)), {}
    assert not any(step.target.grad.any() for step in steps)
    out.backward(upstream)
    for step in steps:
        assert "cannot be traced" not in repr(step)
        sums[step.target] = sums.get(step.target, 0) + step.contribution
        assert_allclose(step.total, sums[step.target])
        assert_allclose(step.upstream, step.source.grad, atol=1e-12)
        if step.local is not None and step.local.shape == step.contribution.shape:
            assert_allclose(step.upstream * step.local, step.contribution, atol=1e-12)
    for value, total in sums.items():
        assert_allclose(total, value.grad, atol=1e-12)


@given(graphs, st.integers(0, 999))
def test_contributions_add_up_and_printed_source_computes_them(graph, seed):
    case = random_case(graph, seed)
    assert_explained(*case)
    for found, expected in zip(as_numpy_source(*case), eagerly(*case), strict=True):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("name", [name for name in CASES if name != "vmap"])  # which is refused
@settings(max_examples=settings().max_examples // 8)
@given(data=st.data())
def test_every_operation_is_explained(name, data):
    f, shapes = CASES[name](data.draw)
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-2, 2, shape) for shape in shapes]
    assert_explained(f, arrays, rng.normal(size=np.shape(f(*arrays))))


def test_a_users_operation_reads_like_a_built_in():
    x = Value(1.0, "x")
    steps = explain(3 * softsign(x) + x)
    assert str(steps[-1]).splitlines() == [
        "softsign: from v1 = softsign(x) back to x",
        "    rule: g / (1 + abs(x)) ** 2",
        "    upstream 3 × local 0.25 = 0.75",
        "    use 2 of 2: the gradient of x is 1.75 in all",
    ]
    assert [step.op for step in steps[1:3]] == ["add", "multiply"]


def test_parameter_names_and_wrt():
    model = sigmoid_net(2, 3, 1)
    loss = nn.half_squared_error(model(Value([1, 2], "<x>")), [0])
    steps = explain(loss, model, wrt=model[0].weight)
    assert [step.target_label for step in steps] == ["a2", "z2", "a1", "z1", "0.weight"]
    assert (steps[2].rule, steps[2].local) == ("g @ 2.weight", None)
    assert "&lt;x&gt;" in steps._repr_html_()
    assert "<x>" not in steps._repr_html_()
    with pytest.raises(ValueError, match="wrt"):
        explain(loss, wrt=Value(1))


def test_the_source_of_a_training_step_shows_the_deltas():
    model, twin = sigmoid_net(4, 16, 3), sigmoid_net(4, 16, 3)
    twin.load_state_dict(model.state_dict())
    optimizer = optim.SGD(model.parameters(), 0.2)

    def step(x, y):
        optimizer.zero_grad()
        loss = nn.half_squared_error(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    x, y = np.arange(4.0), np.array([0.0, 1, 0])
    program = trace(step, x, y)
    assert_same_state(model, twin, 0, 0)
    assert "grad_z2 = grad_a2 * a2 * (1.0 - a2)\n" in program.source
    assert "grad_z1 = grad_z2 @ weight_2 * a1 * (1.0 - a1)\n" in program.source
    assert "tinygrad" not in program.source
    namespace = {}
    exec(program.source, namespace)
    for _ in range(3):
        assert step(x, y).item() == program(x, y) == namespace["program"](x, y)


def test_source_has_no_dead_code_and_no_products_with_one():
    def f(x):
        np.exp(x)
        return (1 * np.sin(x) * np.ones(3)).sum() + (x + 0).sum()

    assert trace(grad(f), np.zeros(3)).source.endswith(
        "def program(x):\n    return 1.0 + np.cos(x)\n"
    )


@pytest.mark.parametrize(
    "label", ["x\nraise SystemExit", "lambda", "np", "2 words", "重量", "'''", "sigmoid"]
)
def test_labels_stay_names_in_source(label):
    weight = Value([1.0, 2.0], label)

    def f(x):
        h = (x * weight).sigmoid()
        h.label = label
        return {label: np.exp(h)}

    namespace = {}
    exec(trace(f, np.ones(2)).source, namespace)
    assert_allclose(namespace["program"](np.ones(2))[label], f(np.ones(2))[label].data)


def test_a_program_is_frozen_and_checks_its_arguments():
    layer = nn.Linear(2, 1)
    program, expected = trace(layer, np.ones(2)), layer([1.0, 2.0]).data
    layer.weight.data *= 2
    assert program([1, 2]) == expected
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        program(np.ones(3))


root = Op("root", np.sqrt, lambda g, out, x: g / (2 * out))


@pytest.mark.parametrize(
    ("f", "x", "op", "phase", "element", "cause"),
    [
        (lambda x: np.log(x - 1).sum() + 1, 0.0, "log", "forward", (), "domain"),
        (lambda x: np.sqrt(x * x), 0.0, "sqrt", "backward", (), "slope is infinite"),
        (lambda x: root(x * x).sum(), [1, 0], "root", "backward", (1,), "slope is infinite"),
        (lambda x: np.exp(x) / np.exp(x).sum(), [1, 1000], "exp", "forward", (1,), "too large"),
        (lambda x: (1 / x).sigmoid(), 0.0, "divide", "forward", (), "division by zero"),
        (
            lambda x: np.log(x)[1] + 1 / (x[1] - 1),
            [0, 1],
            "divide",
            "forward",
            (),
            "division by zero",
        ),
        (
            lambda x: np.log(np.where(x > 0, x, -np.inf).softmax()),
            [1, 0],
            "log",
            "forward",
            (1,),
            "pole",
        ),
        (lambda x: x * [1, np.nan], [1, 1], "multiply", "forward", (1,), "constant"),
        (lambda x: np.log(x).relu(), [2, -1], "log", "forward", (1,), "domain"),
        (lambda x: np.clip(2 * np.log(x), 0, 1).sum(), [2, -1], "log", "forward", (1,), "domain"),
        (lambda x: (x @ np.eye(2)).relu().sum(), [1, np.nan], None, "forward", (1,), "before any"),
        (
            lambda x: (x + np.full(2, -np.inf)).softmax(),
            [1, 2],
            "softmax",
            "forward",
            (0,),
            "domain",
        ),
        (lambda x: x * 2, [1, np.nan], None, "forward", (1,), "before any"),
        (lambda x: x * 1e308 + x * 1e308, 1e-10, "multiply", "backward", (), "too large"),
    ],
)
def test_find_nan_blames_where_it_began(f, x, op, phase, element, cause):
    with np.errstate(all="ignore"):
        value = f(x := Value(x, "x"))
    report = find_nan(value)
    assert (report.op, report.phase, report.element) == (op, phase, element)
    assert re.search(f"cause: .*{cause}.*\n.*remedy", str(report))
    assert not x.grad.any()


@pytest.mark.parametrize(
    "f", [np.sin, lambda x: np.where(x > 0, np.sqrt(x), 0), lambda x: np.sqrt(x.relu())]
)
def test_find_nan_passes_what_does_no_harm(f):
    with np.errstate(all="ignore"):
        value = f(Value([-1.0, 4.0]))
    assert find_nan(value) is None


@pytest.mark.parametrize(
    ("f", "x", "op", "found", "element", "led_to"),
    [
        (lambda x: -np.log(np.exp(x) / np.exp(x).sum())[1], [1000, 1], "exp", np.inf, (0,), "log"),
        (
            lambda x: -np.log((np.exp(x) / np.exp(x).sum())[1]),
            [1000, 1],
            "exp",
            np.inf,
            (0,),
            "log",
        ),
        (lambda x: -np.log(np.exp(x) / np.exp(x).sum())[1], [1, -1000], "exp", 0, (1,), "log"),
        (lambda x: np.exp(x) / np.exp(x).sum(), [-900, -1000], "exp", 0, (0,), "divide"),
        (lambda x: np.log(x.softmax())[1], [1000, 1], "softmax", 0, (1,), "log"),
        (lambda x: np.log(x.sigmoid()).sum(), [1, -800], "sigmoid", 0, (1,), "log"),
        (lambda x: np.log(1 / (1 + np.exp(-x))), -800, "exp", np.inf, (), "log"),
        (lambda x: np.log(x.prod()), [1e-200, 1e-200], "prod", 0, (), "log"),
        (lambda x: np.sqrt(np.exp(x)), -800, "exp", 0, (), "sqrt"),
        (lambda x: np.log(1 - x.sigmoid()), 40, "sigmoid", 1, (), "log"),
        (lambda x: np.log(1 - 1 / (1 + np.exp(-x))), [1, 40], "divide", 1, (1,), "log"),
        # These zeros are true ones, whatever happens beside them.
        (lambda x: np.log(x * x)[0], [0, 1e-200], "log", -np.inf, (0,), ""),
        (lambda x: np.log(x.relu()), -1, "log", -np.inf, (), ""),
    ],
)
def test_find_nan_follows_a_zero_back(f, x, op, found, element, led_to):
    with np.errstate(all="ignore"):
        value = f(Value(x, "x"))
    report = find_nan(value)
    assert (report.op, report.found, report.element) == (op, found, element)
    assert report.led_to.split(" ")[0] == led_to


def test_labels_cannot_be_mistaken_in_a_formula():
    product = Value(1, "g") * Value(2, "a+b") * Value(3, "w") * Value(4, "w")
    assert [step.rule for step in explain(product)][::2] == ["g * w#2", "g * w#1", "g * 'a+b'"]
    assert explain(product)[-1].rule == "g * 'g'"
