"""value_and_grad, vjp, jvp and vmap, on nested arguments and in any order with each other."""

import collections
import tracemalloc

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp
from tinygrad_bp import (
    Op,
    TupleOp,
    Value,
    clip_grad_norm,
    explain,
    fit,
    grad,
    gradcheck,
    gradients,
    hessian,
    jacobian,
    jit,
    jvp,
    load,
    nn,
    no_grad,
    optim,
    save,
    value_and_grad,
    vjp,
    vmap,
)
from tinygrad_bp.engine import jacobians
from tinygrad_bp.engine.trees import tree_map

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 4, 3))
Pair = collections.namedtuple("Pair", "left right")


def numbers(tree):
    return tree_map(lambda x: x.tolist(), tree)


def test_gradients_come_back_arranged_as_the_arguments():
    def f(p, scale):
        return scale * (p["a"][0] * p["a"][1]).sum() + p["b"].left * p["b"].right + p["c"] @ p["c"]

    p = {"a": [np.ones(2), np.arange(2.0)], "b": Pair(2.0, 3.0), "c": [1, 2], "d": None}
    expected = {"a": [[0, 2], [2, 2]], "b": (3, 2), "c": [2, 4], "d": None}
    for wrap in (lambda f: f, jit):
        value, (of_p, of_scale) = wrap(value_and_grad(f, (0, 1)))(p, 2.0)
        assert (value.item(), numbers(of_p), of_scale.item()) == (13, expected, 1)
        assert type(of_p["b"]) is Pair
        assert not value.requires_grad


def test_a_list_of_floats_is_one_array_under_jit_too():
    assert jit(grad(lambda v: v @ v))([1.0, 2.0]).tolist() == [2, 4]


def test_anything_can_come_along():
    def f(x):
        return x**3, {"name": "cube", "square": x * x}

    for transform, expected in ((grad, 12), (jacobian, 12), (hessian, 12)):
        slope, aux = transform(f, has_aux=True)(2.0)
        assert (slope.item(), aux["name"], aux["square"].item()) == (expected, "cube", 4)
    (value, aux), slope = value_and_grad(f, has_aux=True)(2.0)
    assert (value.item(), slope.item(), aux["square"].requires_grad) == (8, 12, False)
    assert jvp(f, (2.0,), (1.0,), has_aux=True)[2]["name"] == "cube"
    assert vjp(f, 2.0, has_aux=True)[2]["name"] == "cube"
    with pytest.raises(TypeError, match="must return a pair"):
        grad(np.sin, has_aux=True)(1.0)


def test_vjp_and_jvp_on_nested_results():
    def f(a, b):
        return {"product": a * b, "others": (a, 7.0)}

    result, back = vjp(f, 2.0, np.array([3.0, 4.0]))
    assert numbers(result) == {"product": [6, 8], "others": (2, 7)}
    assert numbers(back({"others": (100.0, 1.0), "product": [1.0, 10.0]})) == (143, [2, 20])
    _, rates = jvp(f, (2.0, np.array([3.0, 4.0])), (1.0, [0.0, 10.0]))
    assert numbers(rates) == {"product": [3, 24], "others": (1, 0)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(np.sin, 1.0, 1.0), "tuples"),
        (lambda: grad(lambda x: (x, 1))(1.0), "has_aux"),
        (lambda: jvp(np.sin, (np.ones(2),), (1.0,)), r"shape \(\), but.*\(2,\)"),
        (lambda: jvp(np.add, (1.0, 1.0), (1.0,)), "tangents must be arranged"),
        (lambda: vjp(lambda x: {"a": x}, 1.0)[1](1.0), "cotangent must be arranged"),
        (lambda: vmap(np.add)(X, Y[:2]), r"\[2, 4\]"),
        (lambda: vmap(np.add)(X, 1.0), "give None"),
        (lambda: vmap(np.add, (0,))(X, Y), "1 entries for 2"),
        (lambda: vmap(np.sin, None)(X), "maps none"),
        (lambda: vmap(np.sin, 0, None)(X), "differs from sample"),
        (lambda: vmap(lambda x: x if x.sum() > 0 else -x)(X), "branched on"),
        (lambda: vmap(lambda x: x[x > 0])(X), "boolean mask"),
        (lambda: vmap(lambda x: nn.Linear(3, 1)(x).backward())(X), r"use gradients\(\)"),
        (lambda: vmap(lambda x: setattr(Value(X[0]), "data", x))(X), "cannot keep them all"),
        (lambda: explain(vmap(np.sin)(Value(X))), "one sample"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_forward_mode_leaves_out_what_is_left_out():
    with np.errstate(invalid="ignore", divide="ignore"):
        _, rate = jvp(lambda x: np.where(x > 0, np.sqrt(x), 0), ([-1.0, 4.0],), ([1.0, 1.0],))
        assert rate.tolist() == [0, 0.25]
        for wrap in (lambda f: f, jit):
            assert wrap(jacobian(np.sqrt))(np.array([0.0, 4.0])).tolist() == [
                [np.inf, 0],
                [0, 0.25],
            ]


def test_results_stay_on_the_graph_of_what_they_use():
    w = Value([0.5, 2.0])
    gradcheck(lambda x, t: jvp(lambda x: np.sin(x * w), (x,), (t,)), X[0, :2], X[1, :2])
    gradcheck(lambda x, g: vjp(lambda x: np.sin(x * w), x)[1](g * x), X[0, :2], X[1, :2])
    gradcheck(jacobian(lambda x: np.sin(x * w).cumsum()), X[0, :2])
    with no_grad():
        assert jvp(lambda x: x * w, (1.0,), (1.0,))[1].tolist() == [0.5, 2]


def test_axes_in_and_out():
    def f(p, shared, *, gain):
        return {"sum": gain * (p["a"] + p["b"][0]), "same": shared, "number": 1.5}

    tree, axes = {"a": X, "b": (Y.T, "text")}, ({"a": 0, "b": (-1, None)}, None)
    found = vmap(f, axes, {"sum": 1, "same": None, "number": 0})(tree, X, gain=np.arange(4))
    assert_allclose(found["sum"], (X + Y).T * np.arange(4))
    assert found["same"] is X
    assert found["number"].tolist() == [1.5] * 4


def test_it_is_really_batched_for_users_operations_too():
    shapes = []

    def forward(x):
        shapes.append(x.shape)
        return np.cumsum(x) * x.max()

    mine = Op(
        "mine",
        forward,
        lambda g, out, x: np.cumsum(g[::-1])[::-1] * x.max() + (x == x.max()) * (g @ np.cumsum(x)),
    )
    assert_allclose(vmap(mine)(Value(X)).data, X.cumsum(1) * X.max(1, keepdims=True))
    assert shapes == [(3,)]
    gradcheck(vmap(mine), X)


@pytest.mark.parametrize("kind", ["composite", "opaque"])
def test_an_operation_that_needs_real_arrays_takes_each_sample_in_turn(kind):
    def rule(g, out, x):
        return out[0] * (g[0] - g[0] @ out[0]) + g[1] * out[0]

    both = TupleOp(
        "both", lambda x: (scipy.special.softmax(x), scipy.special.logsumexp(x)), rule, kind=kind
    )
    assert_allclose(vmap(both)(X)[0], scipy.special.softmax(X, 1))
    gradcheck(vmap(both), X)


def test_a_jacobian_of_a_rule_that_needs_its_gradient_as_an_array():
    twice = Op("twice", lambda x: 2 * x, lambda g, out, x: 2 * np.asarray(g))
    assert_array_equal(jacobian(twice)(X[0]).data, 2 * np.eye(3))


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_per_sample_gradients(wrap):
    model = nn.Sequential(nn.Embedding(5, 3), nn.LayerNorm(3), nn.Linear(3, 4), nn.ReLU())
    tokens, labels = rng.integers(0, 5, (6, 2)), rng.integers(0, 4, (6, 2))

    def of_one(x, y):
        return gradients(nn.cross_entropy(model(x), y), model.parameters())

    found = wrap(vmap(of_one))(tokens, labels)
    for i in range(6):
        for many, one in zip(found, of_one(tokens[i], labels[i]), strict=True):
            assert_allclose(many.data[i], one.data, atol=1e-12)
    assert not any(p.grad.any() for p in model.parameters())
    gradcheck(lambda: vmap(vmap(model))(tokens))


def test_each_sample_draws_its_own_numbers():
    assert len(np.unique(vmap(nn.Dropout())(np.ones((20, 30))).data, axis=0)) == 20


def test_an_argument_that_is_written_into_later_does_no_harm():
    x, w = X.copy(), Value(np.ones(3))
    result = vmap(lambda x: x * w)(x)
    x[:] = 0
    result.sum().backward()
    assert_allclose(w.grad, X.sum(0))


@pytest.mark.parametrize("compile", [False, True])
def test_a_layer_that_is_written_for_one_sample_trains(compile):
    class OneSample(nn.Linear):
        def forward(self, x):
            return vmap(lambda row: self.weight @ row + self.bias)(x)

    losses = []
    for kind in (nn.Linear, OneSample):
        tinygrad_bp.manual_seed(0)
        model = kind(3, 3)
        losses.append(
            fit(
                model, nn.mse_loss, optim.Adam(model.parameters()), X, Y, 3, 2, compile=compile
            ).loss
        )
    assert_allclose(*losses)


def test_a_large_jacobian_takes_little_more_memory_than_its_result():
    def f(x):
        for _ in range(20):
            x = np.sin(x)
        return x

    tracemalloc.start()
    try:
        result = jacobian(f)(np.ones(1200))
        assert tracemalloc.get_traced_memory()[1] < 4 * result.saved_output.nbytes
    finally:
        tracemalloc.stop()


def test_a_jacobian_in_several_sweeps(monkeypatch):
    monkeypatch.setattr(jacobians, "_ELEMENTS_AT_ONCE", 1)
    assert_allclose(
        jacobian(lambda x: np.sin(X @ np.sin(x)))(Y[0]).data,
        np.cos(X @ np.sin(Y[0]))[:, None] * X * np.cos(Y[0]),
    )


def test_a_dict_of_values_is_trained_saved_and_loaded(tmp_path):
    def fresh():
        return {"w": Value([1.0, 2.0]), "inner": {"b": Value(3.0), "list": [Value(4.0)]}}

    params = fresh()
    optimizer = optim.SGD(params, 0.5)
    loss = params["w"].sum() * params["inner"]["b"]
    assert numbers(gradients(loss, params)) == {"w": [3, 3], "inner": {"b": 3, "list": [0]}}
    loss.backward()
    assert clip_grad_norm(params, 100.0).item() == pytest.approx(27**0.5)
    assert optim.SGD([params], 0.5).parameters() == optimizer.parameters()
    optimizer.step()
    save(params, tmp_path / "p.npz")
    load(loaded := fresh(), tmp_path / "p.npz")
    assert numbers(loaded) == {"w": [-0.5, 0.5], "inner": {"b": 1.5, "list": [4]}}
    with pytest.raises(ValueError, match=r"'inner\.b' is unexpected"):
        load({"w": Value([0.0, 0.0])}, tmp_path / "p.npz")
    with pytest.raises(TypeError, match=r"not 0\.5"):
        save({"w": Value(1.0), "rate": 0.5}, tmp_path / "p.npz")


# ---- Against JAX -------------------------------------------------------------------------------

# Each takes the library, its NumPy and a function from an array to an array, and gives another.
TRANSFORMS = {
    "grad": lambda lib, xp, f: lib.grad(lambda x: xp.sin(f(x)).sum()),
    "value_and_grad": lambda lib, xp, f: (
        lambda x: xp.multiply(*lib.value_and_grad(lambda x: xp.sin(f(x)).mean())(x))
    ),
    "jvp": lambda lib, xp, f: lambda x: xp.add(*lib.jvp(f, (x,), (xp.cos(x),))),
    "vjp": lambda lib, xp, f: lambda x: (pair := lib.vjp(f, x))[1](xp.cos(pair[0]))[0],
    "jacobian": lambda lib, xp, f: lambda x: xp.tanh(lib.jacobian(f)(x)).sum(axis=-1),
    "vmap": lambda lib, xp, f: lambda x: lib.vmap(f)(xp.stack([x, xp.sin(x)])).prod(axis=0),
    "vmap over a shift": lambda lib, xp, f: (
        lambda x: lib.vmap(lambda s: f(x + s), 0, -1)(x.ravel()[:2]).sum(-1)
    ),
    "vmap of a shared result": lambda lib, xp, f: (
        lambda x: lib.vmap(lambda s, x: s * f(x), (0, None))(x.ravel()[:2], x).mean(0)
    ),
    "jit": lambda lib, xp, f: lib.jit(f),
}
FUNCTIONS = [
    lambda xp, x: xp.tanh(x @ X[:3]) * x.max(),
    lambda xp, x: xp.where(x > 0, xp.sqrt(x * x + 1), x**3)[..., np.array([2, 0, 0])],
    lambda xp, x: xp.sort(x, axis=-1).cumsum(axis=-1) * xp.sin(x),
    lambda xp, x: xp.linalg.solve(xp.outer(x, x)[:3, :3] + 2 * np.eye(3), x.T).T,
    lambda xp, x: x * xp.linalg.eigh(xp.outer(x, x)[:3, :3] + np.diag([0.0, 2, 5]))[1][0] ** 2,
]


@settings(max_examples=settings().max_examples)
@given(
    st.lists(st.sampled_from(list(TRANSFORMS)), min_size=1, max_size=3),
    st.sampled_from(FUNCTIONS),
    st.sampled_from([(3,), (2, 3)]),
    st.integers(0, 999),
)
def test_compositions_match_jax(names, function, shape, seed):
    jax = pytest.importorskip("jax")
    x, results = np.random.default_rng(seed).uniform(-1, 1, shape), []
    with jax.enable_x64(True):
        for lib, xp in ((tinygrad_bp, np), (jax, jax.numpy)):
            f = lambda x, xp=xp: function(xp, x)  # noqa: E731
            for name in names:
                f = TRANSFORMS[name](lib, xp, f)
            results.append(np.array((jax.jit(f) if lib is jax else f)(xp.asarray(x)).tolist()))
    assert results[0].shape == results[1].shape
    assert_allclose(*results, rtol=1e-8, atol=1e-10)
