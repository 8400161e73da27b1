"""Value's interface: what it takes, what it refuses, and how it reads."""

import math

import numpy as np
import pytest

from tinygrad_bp import Op, Value, nn, ops, optim


@pytest.mark.parametrize(
    ("data", "dtype"),
    [(3, "f8"), (True, "f8"), ([1, 2], "f8"), (np.float32(1), "f4"), (np.ones(2, ">f4"), "f4"),
     (np.ones(2, "u1"), "f8"), (10**30, "f8")],
)  # fmt: skip
def test_dtypes(data, dtype):
    assert Value(data).dtype == np.dtype(dtype)


@pytest.mark.parametrize(
    ("data", "message"),
    [("1.5", "text"), (1j, "complex"), ([[1], [1, 2]], "ragged"), (None, "None"),
     ([Value(1), Value(2)], "np.stack"), (np.ma.array([1.0], mask=[True]), "mask")],
)  # fmt: skip
def test_refused_data(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Value(data)
    with pytest.raises((TypeError, ValueError), match=message):
        Value(1) * data


@pytest.mark.parametrize(
    "use",
    [float, math.exp, np.asarray, np.unique, np.spacing, np.add.reduce, np.linalg.eig,
     lambda v: np.exp(v, out=np.ones(1)), lambda v: np.sum(v, out=np.ones(())),
     lambda v: np.ones(1).__iadd__(v), lambda v: v.__setitem__(0, 1), lambda v: v.astype(int),
     lambda v: v.sum(where=True), lambda v: np.pad(v, 1, "mean"), np.where],
)  # fmt: skip
def test_nothing_drops_the_graph_silently(use):
    with pytest.raises(TypeError):
        use(Value([1.0]))


def test_a_constant_can_go_anywhere():
    x = Value([3.0, 1.0]).detach()
    assert np.unique(x).tolist() == np.sort(x).tolist() == [1, 3]
    assert float(x[0]) == 3
    assert np.allclose(x, [3, 1])


def test_reading():
    x = Value([[1, 2, 3]], "x")
    assert (x.shape, x.ndim, x.size, len(x), x.T.shape) == ((1, 3), 2, 3, 1, (3, 1))
    assert [element.item() for element in x[0]] == [1, 2, 3]
    assert (x > 1).tolist() == [[False, True, True]]
    assert x.argmax() == 2
    assert f"{Value(1 / 3):.4f} {x[0]:.1f}" == "0.3333 [1.0 2.0 3.0]"
    assert repr(x) == "Value([[1., 2., 3.]], label='x')"
    assert len({Value(1), Value(1)}) == 2
    assert x != None  # noqa: E711


def test_assigning_data_and_grad():
    p = Value(np.ones(2, np.float32))
    assert p.grad.tolist() == [0, 0]
    (p * p).sum().backward()
    p.data -= 0.25 * p.grad
    assert p.data.tolist() == [0.5, 0.5]
    p.data = np.array([1.0, 2.0])
    assert p.dtype == np.float32
    for cleared in (0, None):
        p.grad = [1, 1]
        p.grad = cleared
        assert p.grad.tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        p.data = np.ones(3)


def test_seeds():
    x = Value([1, 2])
    with pytest.raises(ValueError, match="seed"):
        (x * 2).backward()
    with pytest.raises(ValueError, match=r"\(3,\)"):
        (x * 2).backward(np.ones(3))
    (x * 2).backward([1, 10])
    assert x.grad.tolist() == [2, 20]


def test_augmented_assignment():
    start = total = Value(1)
    total += Value(2)
    assert (start.item(), total.item()) == (1, 3)
    held = Value(1)
    optim.SGD([held], lr=1)
    for p in (held, nn.Linear(1, 1).parameters()[0]):
        with pytest.raises(TypeError, match=r"p\.data -="):
            p -= 1


def test_an_operation_with_options_and_a_broadcast_input():
    scaled = Op(
        "scaled",
        lambda a, b, by: by * a * b,
        lambda g, out, a, b, by: g * by * b,
        lambda g, out, a, b, by: g * by * a,
    )
    a, b = Value(2), Value([1, 2])
    scaled(a, b, by=10).sum().backward()
    assert (a.grad, b.grad.tolist()) == (30, [20, 20])


@pytest.mark.parametrize(
    ("rule", "message"),
    [(lambda g, out, x: g.T, "broadcasting"), (lambda g, out, x: g.sum(), "broadcasting"),
     (lambda g, out, x: np.stack([g] * 5), "broadcasting"), (lambda g, out, x: None, "NoneType")],
)  # fmt: skip
def test_a_rule_with_an_impossible_result_is_named(rule, message):
    with pytest.raises((TypeError, ValueError), match=f"mine.*{message}"):
        Op("mine", np.negative, rule)(Value(np.ones((2, 3)))).sum().backward()


def test_a_missing_rule_is_named():
    with pytest.raises(TypeError, match="needs a derivative rule"):
        Op("mine", np.add)
    with pytest.raises(TypeError, match="mine has no derivative rule for input 1"):
        Op("mine", np.add, lambda g, out, a, b: g)(Value(1), Value(2))


def test_users_code_cannot_write_into_shared_arrays():
    def zeroing(g, out, x):
        g[x < 0] = 0
        return g

    class InPlace(optim.Optimizer):
        def update(self, data, gradient, state, group):
            data -= gradient
            return data

    x = Value([-1.0, 1.0])
    with pytest.raises(ValueError, match="new array"):
        (x + Op("mine", np.abs, zeroing)(x)).backward([1, 1])
    with pytest.raises(ValueError, match="new array"):
        Op("mine", lambda x: x.__imul__(2), zeroing)(x)
    x.grad = 1
    with pytest.raises(ValueError, match="new array"):
        InPlace([x], lr=1).step()
    assert x.data.tolist() == [-1, 1]


def test_a_rule_that_needs_a_real_array_works_behind_an_index():
    roll, x = Op("roll", lambda x: np.roll(x, 1), lambda g, out, x: np.roll(g, -1)), Value([3, -2])
    roll(x * x)[0].backward()
    assert x.grad.tolist() == [0, -4]


def test_a_forward_may_use_its_buffer_again():
    buffer, x = np.empty(2), Value([1, 2])
    square = Op("square", lambda x: np.square(x, out=buffer), lambda g, out, x: 2 * g * x)
    assert (square(x) * square(x + 1)).data.tolist() == [4, 36]


def test_a_rule_may_not_smuggle_in_a_value():
    weight = Value(2.0)
    with pytest.raises(TypeError, match="not among its arguments"):
        Op("mine", np.negative, lambda g, out, x: g * weight)(Value(1.0)).backward()


def test_arguments_as_numpy_reads_them():
    x = Value([5, 6])
    assert np.take(x, [True, False]).data.tolist() == [6, 5]
    assert x[np.array(1)].item() == 6
    assert ops.softmax(np.uint8([0, 200])).round().tolist() == [0, 1]
    assert ops.softplus(np.uint8([200])).tolist() == [200]
    assert np.sum(x.detach(), dtype=np.float32) == 11
    with pytest.raises(TypeError, match=r"np.sum\(dtype=\)"):
        np.sum(x, dtype=np.float32)
