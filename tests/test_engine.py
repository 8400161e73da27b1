"""What the engine offers to build on: the public graph, declarations and nested stand-ins."""

import ast
import itertools
import math
import pickle
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from helpers import WAYS, as_numpy_source, eagerly, natively, needs_llvmlite
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp
from tinygrad_bp import (
    CompileError,
    Op,
    TupleOp,
    Value,
    explain,
    fit,
    grad,
    gradcheck,
    hessian,
    nn,
    no_grad,
    optim,
    trace,
)
from tinygrad_bp.engine import numpy_api
from tinygrad_bp.engine.containers import CONTAINERS, entries, mapped, walk
from tinygrad_bp.engine.lending import data_of
from tinygrad_bp.engine.op import Operand
from tinygrad_bp.engine.standins import StandIn, new_level

PACKAGE = Path(tinygrad_bp.__file__).parent
rng = np.random.default_rng(0)
LN2 = math.log(2)

# ---- The public graph --------------------------------------------------------------------------


def test_a_value_shows_how_it_was_made():
    x = Value([[1.0, 2.0]])
    y = (3 * x).sum(axis=1)
    [product] = y.inputs
    assert (y.op.name, dict(y.options)) == ("sum", {"axis": (1,), "keepdims": False})
    assert product.inputs[0] is None
    assert product.inputs[1] is x
    assert product.saved_inputs[0] == 3
    assert y.saved_output.tolist() == [9]
    assert (x.op, x.inputs, x.saved_inputs, dict(x.options)) == (None, (), (), {})
    assert x.order < product.order < y.order
    with no_grad():
        assert (3 * x).op is None


def test_the_graph_cannot_be_changed_through_its_public_names():
    scaled = Op("scaled", lambda x, by: x * by, lambda g, out, x, by: g * by)
    x = Value([1.0, 2.0])
    y = scaled(x, by=np.array([3.0, 4.0]))
    for name in ("op", "inputs", "options", "saved_inputs", "saved_output", "order"):
        with pytest.raises(AttributeError):
            setattr(y, name, None)
    for container, key in ((y.inputs, 0), (y.saved_inputs, 0), (y.options, "by")):
        with pytest.raises(TypeError):
            container[key] = None
    for array in (y.saved_output, y.saved_inputs[0], y.options["by"], x.saved_output):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("f", [np.add, np.multiply, lambda v, a: np.concatenate([v, a])])
def test_the_saved_numbers_are_those_of_the_forward_pass(f, size):
    v, array = Value(np.ones(size)), np.ones(size)
    lent = v.data
    result = f(v, array)
    before = result.numpy()
    lent[:] = array[:] = result.data[:] = 7
    assert all((saved == 1).all() for saved in result.saved_inputs)
    assert_array_equal(result.saved_output, before)


def own_backward(root):
    nodes = {root}
    for node in (queue := [root]):
        new = {x for x in node.inputs if x is not None and x.requires_grad} - nodes
        nodes |= new
        queue += new
    found = {root: np.ones(root.shape)}
    for node in sorted(nodes, key=lambda node: -node.order):
        for i, x in enumerate(node.inputs):
            if x in nodes:
                g = node.op.pull_back(
                    i, found[node], node.saved_output, node.saved_inputs, node.options
                )
                g = g.sum(tuple(range(g.ndim - x.ndim)))
                g = g.sum(tuple(a for a, n in enumerate(x.shape) if n == 1), keepdims=True)
                found[x] = found.get(x, 0) + g
    return found


def test_a_backward_pass_can_be_written_from_the_public_names():
    model = nn.Sequential(nn.Embedding(5, 3), nn.LayerNorm(3), nn.Linear(3, 4), nn.ReLU())
    h = model([1, 1, 4])
    h = np.concatenate([h[1:], np.where(h > 0.2, h.T.T, 0)]) * h.max(axis=0)
    loss = nn.cross_entropy(h, [0, 1, 2, 3, 0])
    found = own_backward(loss)
    loss.backward()
    for p in model.parameters():
        assert p.grad.any()
        assert_allclose(found[p], p.grad)


def test_only_the_engine_touches_the_private_fields_of_a_value():
    private = {name for name in vars(Value) if name.startswith("_") and "__" not in name}
    assert {"_data", "_op", "_apply"} <= private
    files = [*PACKAGE.rglob("*.py"), *PACKAGE.parent.glob("examples/*.py")]
    uses = [
        f"{file.name}:{node.lineno}"
        for file in files
        if "engine" not in file.relative_to(PACKAGE.parent).parts
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and ast.unparse(node.value) != "self"
    ]
    assert not uses


def test_a_model_that_an_earlier_release_pickled_opens():
    layer = pickle.loads((Path(__file__).parent / "fixtures" / "linear-v1.pickle").read_bytes())
    layer(np.array([10.0, 100.0])).backward()
    assert layer(np.array([10.0, 100.0])).item() == 321
    assert layer.weight.grad.tolist() == [[11, 101]]


def test_importing_allocates_no_large_block():
    code = (
        "import numpy, tracemalloc; tracemalloc.start(); import tinygrad_bp;"
        "now, peak = tracemalloc.get_traced_memory(); print(peak - now)"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert int(out) < 10 << 20


# ---- Declarations ------------------------------------------------------------------------------


@pytest.mark.usefixtures("own_table")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("forward", [np.log2, lambda x: np.log2(x), lambda x: np.log(x) / LN2])
def test_a_users_declaration_gives_numpy_a_function(way, forward, monkeypatch):
    monkeypatch.setattr(numpy_api, "_BUILT_IN", set())  # as if Values did not take np.log2 yet
    Op("exp", forward, lambda g, out, x: g / (x * LN2), numpy=np.log2)  # the name means nothing
    assert_allclose(way(lambda x: np.log2(x), [[2.0, 8.0]]), [[1, 3], [0.5 / LN2, 0.125 / LN2]])
    assert_allclose(grad(grad(np.log2))(2.0).item(), -0.25 / LN2)


@pytest.mark.usefixtures("own_table")
def test_a_forward_may_call_the_function_that_it_implements(monkeypatch):
    monkeypatch.setattr(numpy_api, "_BUILT_IN", set())
    Op(
        "cumprod",
        lambda x: np.cumprod(x),
        lambda g, out, x: (g * out) @ np.tri(2) / x,
        numpy=np.cumprod,
    )
    gradcheck(np.cumprod, [2.0, 3.0])
    assert trace(np.cumprod, np.zeros(2))([2.0, 3.0]).tolist() == [2, 6]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"numpy": np.exp}, ValueError, "take np.exp already"),
        ({"numpy": math.erf}, TypeError, "NumPy function or a ufunc"),
        ({"kind": "view"}, ValueError, "must be one of.*opaque"),
    ],
)
def test_a_bad_declaration_is_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        Op("mine", np.sin, lambda g, out, x: g, **keywords)
    assert np.exp(Value(0.0)).op.name == "exp"


@needs_llvmlite
def test_operations_of_one_name_do_not_share_machine_code():
    for function in (np.sin, np.cos):
        op = Op("mine", function, lambda g, out, x: g, kind="elementwise")
        assert_allclose(natively(op, [[1.0]])[0], function([1.0]))


@pytest.mark.parametrize("kind", [Op, TupleOp])
def test_rules_must_suit_the_forward(kind):
    with pytest.raises(TypeError, match="'mine' has 2 rules, but its forward takes 1"):
        kind("mine", lambda x: x, lambda g, out, x: g, lambda g, out, x: g)
    with pytest.raises(TypeError, match=r"'mine' must take.*g, out"):
        kind("mine", lambda x: x, lambda g, x: g)


def _erf(x, scale=1.0):
    return scale * np.vectorize(math.erf)(x)


def _erf_rule(g, out, x, scale=1.0):
    return g * scale * 2 / math.sqrt(math.pi) * np.exp(-x * x)


def test_an_opaque_operation_is_called_as_it_is():
    erf = Op("os.system('x') #\n", _erf, _erf_rule, kind="opaque")

    def f(x):
        return erf(x, scale=2.0) * erf(x * x)

    x = rng.normal(size=3)
    program = trace(lambda x: eagerly(f, [x.data]), np.zeros(3))
    assert_allclose(program(x), eagerly(f, [x]))
    compile(program.source, "source", "exec")
    assert "os.system" not in program.source

    def train(compile):
        tinygrad_bp.manual_seed(0)
        model = nn.Sequential(nn.Linear(1, 1), f)
        rows, optimizer = x[:, None], optim.SGD(model.parameters(), 0.1)
        return fit(model, nn.mse_loss, optimizer, rows, rows, 3, compile=compile)

    assert train(True).backend == "numpy"
    assert_allclose(train(True).loss, train(False).loss)
    with pytest.raises(CompileError, match="no native form"):
        train("native")


def test_an_opaque_result_cannot_change_its_shape_in_a_program():
    positive = Op("positive", lambda x: x[x > 0], lambda g, out, x: 0, kind="opaque")
    with pytest.raises(ValueError, match="shape cannot depend on the data"):
        trace(positive, np.ones(2))(np.array([1.0, -1.0]))


def _eigh_rule(g, out, a):
    (g_values, g_vectors), (values, vectors) = g, out
    same = np.eye(len(values), dtype=bool)
    gaps = np.where(same, np.inf, values - values[:, None])
    return vectors @ (same * g_values + vectors.T @ g_vectors / gaps) @ vectors.T


eigh = TupleOp("eigh", np.linalg.eigh, _eigh_rule, kind="opaque")


def spectral(a):
    values, vectors = eigh(a + a.T)
    return np.sum(np.sin(values) * vectors**2 * np.arange(3)[:, None])


def test_several_outputs_to_any_order_and_in_a_program():
    a = rng.normal(size=(3, 3))
    gradcheck(spectral, a)
    gradcheck(grad(spectral), a)
    assert_allclose(trace(hessian(spectral), np.diag([1.0, 2, 3]))(a), hessian(spectral)(a).data)
    assert [x.shape for x in eigh(a + a.T)] == [(3,), (3, 3)]
    assert eigh(Value(a + a.T)).eigenvalues.shape == (3,)
    assert "eigh" in str(explain(spectral(Value(a))))
    assert pickle.loads(pickle.dumps(eigh)) is eigh


def test_an_output_that_is_not_used_sends_no_nan_back():
    # The eigenvectors of a repeated eigenvalue have no derivative, but the sum of eigenvalues has.
    assert_array_equal(grad(lambda a: eigh(a)[0].sum())(np.eye(3)).data, np.eye(3))


def test_several_outputs_run_their_forward_and_rule_once():
    calls = []
    op = TupleOp(
        "parts",
        lambda x: calls.append("forward") or (2 * x, x.sum(), x.argmax()),
        lambda g, out, x: calls.append("rule") or 2 * g[0] + g[1],
    )
    x = Value([1.0, 5.0], dtype=np.float32)
    double, total, where = op(x)
    (double.sum() + 3 * total).backward()
    assert calls == ["forward", "rule"]
    assert (x.grad.tolist(), where.item(), total.dtype, total.shape) == ([5, 5], 1, np.float32, ())


@needs_llvmlite
def test_several_outputs_of_numpy_code_compile():
    both = TupleOp(
        "both",
        lambda x: (np.sin(x), np.cos(x).sum()),
        lambda g, out, x: g[0] * np.cos(x) - g[1] * out[0],
    )
    arguments = (lambda x: math.prod(both(x))), [rng.normal(size=(2, 3))]
    assert_allclose(natively(*arguments), eagerly(*arguments))
    assert_allclose(as_numpy_source(*arguments), eagerly(*arguments))


def test_the_number_of_outputs_must_suit_the_declaration():
    with pytest.raises(TypeError, match="declare a TupleOp"):
        Op("two", lambda x: (x, x), lambda g, out, x: g)(Value(1.0))
    with pytest.raises(TypeError, match="must return a tuple"):
        TupleOp("one", lambda x: x, lambda g, out, x: g)(Value(1.0))


# ---- Stand-ins that nest -----------------------------------------------------------------------


class Dual(StandIn):
    """Forward mode for elementwise operations on scalars, as a stand-in that the engine lacks."""

    def __init__(self, primal, tangent, level):
        self._data, self.tangent, self.level = primal, tangent, level

    def _apply(self, op, args, options):
        own = [isinstance(x, Dual) and x.level == self.level for x in args]
        inputs = [x._data if is_own else x for x, is_own in zip(args, own, strict=True)]
        out = op(*inputs, **options)
        parts = [
            op.pull_back(i, x.tangent, out, inputs, options) for i, x in enumerate(args) if own[i]
        ]
        return Dual(out, sum(parts), self.level)


def forward_mode(f, around_values=False):
    def derivative(x):
        return f(Dual(x, np.float64(1), new_level(around_values))).tangent

    return derivative


def test_a_stand_in_nests_with_its_own_kind_without_confusion():
    def outer(x):
        return x * forward_mode(lambda y: x + y)(np.float64(1))

    assert forward_mode(outer)(np.float64(1)) == 1  # mixing the two up gives 2


def inside_a_value(f):
    """Reverse mode, with any stand-in held in the Value."""
    return lambda x: data_of(grad(f)(x))


def cube(x):
    return x * np.sin(x) * x


@pytest.mark.parametrize("order", [*itertools.product([forward_mode, inside_a_value], repeat=2)])
@pytest.mark.parametrize("traced", [False, True])
def test_stand_ins_nest_in_any_order(order, traced):
    outer, inner = order
    if order == (inside_a_value, forward_mode):
        second = outer(forward_mode(cube, around_values=True))
    elif order == (inside_a_value, inside_a_value):
        second = outer(grad(cube))
    else:
        second = outer(inner(cube))
    found = trace(lambda x: second(x.data), 0.0)(0.7) if traced else second(np.float64(0.7))
    assert not isinstance(found, Operand)
    assert_allclose(found, 2 * np.sin(0.7) + 2.8 * np.cos(0.7) - 0.49 * np.sin(0.7))


# ---- Containers --------------------------------------------------------------------------------


def test_mapping_keeps_the_arrangement():
    Pair = namedtuple("Pair", "a b")
    result = mapped(str, {"x": [1, (2,)], "y": Pair(3, {})})
    assert result == {"x": ["1", ("2",)], "y": ("3", {})}
    assert result["y"].a == "3"


@pytest.mark.parametrize(("every_name", "names"), [(False, "r r0 r00"), (True, "r r0 r00 r1 r10")])
def test_walking_ends_at_a_cycle_and_names_what_is_shared(every_name, names):
    def inside(name, thing):
        if isinstance(thing, CONTAINERS):
            return [(f"{name}{key}", part) for key, part in entries(thing)]

    root = [["leaf"]] * 2
    root.append(root)
    assert [name for name, _ in walk([("r", root)], inside, every_name)] == names.split()
