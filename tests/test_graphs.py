"""The graph itself: sharing, depth, repeated passes, and safety from later writes."""

import copy
import gc
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from helpers import (
    assert_same_state,
    central_differences,
    eagerly,
    few_examples,
    natively,
    sigmoid_net,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tinygrad_bp import Op, Value, gradients, nn, no_grad, ops, optim

cube = Op("cube", lambda x: x**3, lambda g, out, x: 3 * g * x * x)

STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.tanh(a),
    lambda a, b: ops.sigmoid(a) ** np.sin(b),
    lambda a, b: np.log(1 + np.exp(a)),
    lambda a, b: np.sum(a) * b,
    lambda a, b: np.where(np.arange(3) == 1, a, b),
    lambda a, b: np.ravel(a)[-1] * b,
    lambda a, b: (a + np.zeros((3, 3))).T @ (b + np.ones(3)) / 3,
]
graphs = st.lists(
    st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)), max_size=12
)


def as_function(graph):
    def f(*inputs):
        nodes = list(inputs)
        for step, i, j in graph:
            nodes.append(np.sin(step(nodes[i % len(nodes)], nodes[j % len(nodes)])))
        return sum(nodes[-3:])

    return f


def random_case(graph, seed):
    rng = np.random.default_rng(seed)
    f, arrays = as_function(graph), [rng.uniform(-1, 1, shape) for shape in [(), (3,), (3, 1)]]
    return f, arrays, rng.normal(size=np.shape(f(*arrays)))


@given(graphs, st.integers(0, 999))
def test_random_graphs_against_finite_differences(graph, seed):
    f, arrays, upstream = random_case(graph, seed)
    measured = central_differences(lambda *xs: np.sum(f(*xs) * upstream), arrays)
    for found, expected in zip(eagerly(f, arrays, upstream)[1:], measured, strict=True):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-7)


@few_examples
@given(graphs, st.integers(0, 999))
def test_random_graphs_compiled(graph, seed):
    case = random_case(graph, seed)
    for found, expected in zip(natively(*case), eagerly(*case), strict=True):
        assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


def test_a_shared_node():
    x = Value(2)
    h = x * x
    (h * h + 3 * h).backward()
    assert (x.grad, h.grad) == (44, 11)


def test_doubling_forty_times():
    y = x = Value(1)
    for _ in range(40):
        y = y + y
    y.backward()
    assert x.grad == 2**40


def test_a_million_additions():
    y = x = Value(0)
    for _ in range(1_000_000):
        y = y + 1
    y.backward()
    del y
    assert x.grad == 1


def test_leaves_accumulate_and_intermediates_show_the_latest_pass():
    x = Value(2)
    y = 3 * x * x
    y.backward()
    y.backward()
    assert x.grad == 24
    x.grad = 0
    h = x * x
    (2 * h).backward()
    (5 * h).backward()
    assert (x.grad, h.grad) == (28, 5)


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        x = Value([1.0, 2.0])
        h = np.exp(x)
        y = h[0].relu()
        y.backward()
        gradients(y, [x])
        alive = weakref.ref(h)
        del h, y
        assert alive() is None
    finally:
        gc.enable()


def test_gradients_do_not_share_memory():
    a, b, seed = Value([1, 2]), Value([3, 4]), np.ones(2)
    total = a + b
    total.backward(seed)
    a.grad[0] = seed[1] = 9
    assert (a.grad.tolist(), b.grad.tolist(), total.grad.tolist()) == ([9, 1], [1, 1], [1, 1])


@pytest.mark.parametrize("shape", [(1,), (5000,)])
@pytest.mark.parametrize("how", ["assign", "in place", "older view", "source array", "optimizer"])
def test_changing_data_after_the_forward_pass(how, shape):
    source = np.full(shape, 3.0)
    x = Value(source)
    view = x.data[:] if how == "older view" else source
    y = (x * x.T).sum()
    if how == "assign":
        x.data = 5
    elif how == "in place":
        x.data += 2
    elif how == "optimizer":
        x.grad = 1
        optim.SGD([x], lr=1).step()
        x.grad = None
    else:
        view[:] = 5
    y.backward()
    assert set(x.grad) == {6}
    assert set(gradients(y, [x])[0].data) == {6}


def test_changing_an_output_after_the_forward_pass():
    x = Value([0.0])
    y = np.exp(x)
    y.data[:] = 7
    y.backward()
    assert x.grad == [1]


def test_reusing_buffers():
    x = Value([1, 2])
    scale, positions, mask, listed = (
        np.array([3.0, 4]),
        np.array([0, 0]),
        np.array([True, False]),
        [1],
    )
    y = (x * scale).sum() + x[positions].sum() + np.where(mask, x, 0).sum() + x[mask] + x[listed]
    scale[:], positions[:], mask[:], listed[0] = 0, 1, [False, True], 0
    y.backward()
    assert x.grad.tolist() == [7, 5]


def test_a_large_buffer_that_changes_between_uses():
    x, buffer = Value(np.ones(5000)), np.ones(5000)
    first = x @ buffer
    buffer[-1] = 3
    (first + x @ buffer).backward()
    assert (x.grad[0], x.grad[-1]) == (2, 4)


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_reused_array_is_copied_once():
    weight = Value(np.eye(200))
    weight.data[0, 0] = 1  # now the user could write to it

    def unroll():
        h = Value(np.ones(200))
        for _ in range(100):
            h = weight @ h
        h.sum().backward()

    assert peak_memory(unroll) < 8 * weight.data.nbytes


def test_taking_every_row_needs_no_array_per_row():
    x = Value(np.ones((300, 300)))
    nbytes = x.data.nbytes
    assert peak_memory(lambda: sum(row.sum() for row in x).backward()) < 5 * nbytes
    assert (x.grad == 1).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(clone):
    x = Value([2.0, 1.0], "x")
    x_copy, y_copy = clone((x, cube(x.relu())[:1] * x[0]))
    (y_copy + x_copy[0]).backward()
    assert (x_copy.grad.tolist(), x.grad.tolist(), x_copy.label) == ([33, 0], [0, 0], "x")

    def step(model, optimizer):
        optimizer.zero_grad()
        nn.mse_loss(model([1.0, 2.0]), [1.0]).backward()
        optimizer.step()

    model = sigmoid_net(2, 3, 1)
    original = model, optim.Adam(model.parameters())
    step(*original)
    copied, before = clone(original), clone(model)
    step(*copied)
    assert_same_state(model, before, 0, 0)
    step(*original)
    assert_same_state(model, copied[0], 0, 0)


def test_no_grad_is_per_thread():
    x, results = Value(1), []
    with no_grad():
        thread = threading.Thread(target=lambda: results.append(x * 2))
        thread.start()
        thread.join()
        results.append(x * 2)
    assert [result.requires_grad for result in results] == [True, False]


def test_no_grad_as_a_decorator_and_after_an_error():
    x = Value(1)
    assert not no_grad()(np.exp)(x).requires_grad
    assert not no_grad(np.exp)(x).requires_grad
    with pytest.raises(RuntimeError, match="no_grad"), no_grad():
        (x * 2).backward()
    assert (x * 2).requires_grad
