"""The wider NumPy at its edges: singular matrices, repeated values, NaN, and refused calls."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from helpers import WAYS, central_differences, eagerly
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_bp import CompileError, Value, grad, gradcheck, hessian, jit, vmap

rng = np.random.default_rng(0)
TURN = np.linalg.qr(rng.normal(size=(3, 3)))[0]


def with_spectrum(*values):
    return TURN * values @ TURN.T


@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_det_of_a_singular_matrix(rank, wrap):
    a = rng.integers(-3, 4, (3, rank)) @ rng.integers(-3, 4, (rank, 3)) * 1.0

    def written_out(a):
        return a[0] @ np.cross(a[1], a[2])

    for transform in (grad, hessian):
        assert_allclose(
            wrap(transform(np.linalg.det))(a).data, transform(written_out)(a).data, atol=1e-12
        )


def test_det_to_the_third_order():
    gradcheck(hessian(np.linalg.det), rng.normal(size=(3, 3)))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: np.log(np.linalg.eigvalsh(a)).sum(),
        lambda a: np.sin(np.linalg.eigh(a).eigenvalues).sum(),
        lambda a: (lambda w, v: w[-1] * v[0, -1] ** 2 + w.sum())(*np.linalg.eigh(a)),
        lambda a: (lambda w, v: (v[:, :2] @ v[:, :2].T)[0, 1])(*np.linalg.eigh(a)),
        lambda a: np.linalg.norm(a, "nuc"),
        lambda a: (lambda u, s, vt: (u @ vt)[0, 1])(*np.linalg.svd(a)),
    ],
)
@pytest.mark.parametrize("a", [np.diag([1.0, 1, 3]), with_spectrum(1, 1, 3)])
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_repeated_values(f, a, wrap):
    assert_allclose(wrap(grad(f))(a).data, central_differences(f, [a])[0], atol=1e-7)


@pytest.mark.parametrize("a", [np.eye(3), np.diag([1.0, 1, 3]), with_spectrum(1, 1, 3)])
@pytest.mark.parametrize(
    "derivative",
    [
        grad(lambda a: (lambda w, v: (v * np.log(w) @ v.T * TURN).sum())(*np.linalg.eigh(a))),
        grad(lambda a: (lambda w, v: (v * np.exp(w) @ v.T)[1, 0])(*np.linalg.eigh(a))),
        grad(lambda a: (lambda u, s, vt: (u * s**2 @ vt)[1, 0])(*np.linalg.svd(a))),
        hessian(lambda a: (np.linalg.eigvalsh(a) ** 2).sum()),
        hessian(lambda a: (np.linalg.eigh(a)[0] ** 2).sum()),
        hessian(lambda a: (np.linalg.svdvals(a) ** 2).sum()),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_limit_that_no_rule_can_see_is_nan_and_not_wrong(a, derivative, wrap):
    found, nearby = wrap(derivative)(a).data, derivative(a + np.diag([1e-6, 0, -1e-6])).data
    assert np.isnan(found).any()
    assert_allclose(found[~np.isnan(found)], nearby[~np.isnan(found)], atol=1e-4)


def test_pinv_at_a_constant_lower_rank():
    gradcheck(lambda a, b: np.linalg.pinv(np.outer(a, b)), [1.0, 2.0, -1.0], [0.5, 3.0])


def test_lapacks_errors_come_through():
    for f in (np.linalg.cholesky, jit(np.linalg.cholesky), vmap(np.linalg.inv)):
        with pytest.raises(np.linalg.LinAlgError):
            f(Value(np.zeros((2, 2, 2))))


SPECIAL = np.array([-np.inf, -7.5, -3, -1, -0.5, 0, 0.5, 1, 2.5, 3, 1e200, np.inf, np.nan])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "f",
    [np.remainder, np.fmod, np.fmax, np.fmin, np.arctan2, np.logaddexp2, scipy.special.xlogy,
     lambda a, b: np.floor_divide(a, b) + 0 * np.isnan(a) * Value(0.0),
     lambda a, b: np.nan_to_num(a) + np.round(b), lambda a, b: np.sinc(a) + np.cbrt(b),
     lambda a, b: scipy.special.logit(a) + scipy.special.erf(b),
     lambda a, b: np.interp(a, [-1, 0, 0, 2], [1.0, 2, 5, 3]) + np.isclose(a, b)],
)  # fmt: skip
def test_special_numbers_give_numpys_results(way, f):
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    expected = f(a, b)
    expected = expected.data if isinstance(expected, Value) else expected
    assert_allclose(way(f, [a, b])[0], expected, rtol=1e-13, atol=1e-16)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_whole_numbers_divide_as_in_numpy():
    a, b = np.meshgrid(*[np.array([-(2**63), -7, -1, 0, 1, 3, 7])] * 2)
    assert_array_equal(jit(lambda a, b: (a // b, a % b))(a, b), (a // b, a % b))


def test_order_with_nan_and_zeros():
    x = np.array([[3.0, np.nan, 1, 2], [4, 0, 0, 1]])
    for f in (np.sort, lambda x: np.median(x, 1), lambda x: np.searchsorted([0, 1, np.nan], x)):
        assert_array_equal(f(Value(x)).tolist(), f(x))
    assert grad(lambda x: np.cumprod(x).sum())([2.0, 0.0, 3.0]).tolist() == [1, 8, 0]
    assert_allclose(hessian(np.sinc)(0.0).item(), -(np.pi**2) / 3)
    assert grad(scipy.special.xlogy, 1)(0.0, 0.0).item() == 0


def test_partition_of_a_long_array_is_numpys():
    x = rng.normal(size=2000)
    assert_array_equal(np.partition(Value(x), [5, 700]).data, np.partition(x, [5, 700]))


def test_at_with_repeated_indices():
    v, x = Value([1.0, 2.0, 3.0]), Value([10.0, 20.0, 30.0])
    assert eagerly(lambda v, x: v.at[[0, 2, 0]].set(x), [v.data, x.data], [1, 2, 4])[
        1
    ].tolist() == [0, 2, 0]
    result = v.at[[0, 2, -3]].set(x)
    result.backward([1.0, 2.0, 4.0])
    assert (result.tolist(), x.grad.tolist(), v.tolist()) == ([30, 2, 20], [0, 4, 1], [1, 2, 3])
    assert v.at[[0, 0]].add(1).tolist() == [3, 2, 3]
    assert v.at[v > 1].set([7, 8]).tolist() == [1, 7, 8]
    assert Value([np.nan, 1.0]).at[0].set(np.inf).tolist() == [np.inf, 1]


def test_operands_as_people_give_them():
    x = Value(np.float32([1, 2, 4]))
    assert np.logaddexp2(x, 1).dtype == np.float32
    assert np.std(x, correction=1).item() == np.std(x, ddof=1).item()
    assert grad(lambda x: np.full_like(x, x[0]).sum())(x.data).tolist() == [3, 0, 0]
    assert np.gradient(x, Value([0, 1, 3], requires_grad=False)).tolist() == [1, 1, 1]
    assert vmap(lambda x: x @ [1, 2] + [3, 4] @ x)(np.ones((1, 2))).tolist() == [10]


def test_a_constant_can_be_added_into_an_array():
    array = same = np.ones(2)
    array += Value([1.0, 2.0], requires_grad=False)
    assert array is same
    assert array.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda v: v.sum(dim=1), "PyTorch's word.*axis="),
        (lambda v: v.softmax(dim=1), "axis="),
        (lambda v: v.mean(1, keepdim=True), "keepdims="),
        (lambda v: v.transpose(-2, -1), r"swapaxes\(-2, -1\)"),
        (lambda v: v.view(-1), "reshape"),
        (lambda v: v.unsqueeze(0), "expand_dims"),
        (lambda v: v.sum(dtype=np.float32), r"np.sum\(dtype=\).*not with these arguments"),
        (lambda v: np.fft.fft(v), "Values do not take np.fft.fft"),
        (lambda v: np.pad(v, 1, "linear_ramp"), "takes the modes"),
    ],
)
def test_a_call_that_is_not_taken_says_so(call, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        call(Value(np.ones((2, 3, 4))))


def test_a_keyword_that_cannot_be_traced_is_a_compile_error():
    with pytest.raises(CompileError, match=r"np\.sum.*dtype"):
        jit(lambda x: x.sum(dtype=np.float32))(np.ones(2))


def test_scipy_is_not_imported():
    code = (
        "import sys, tinygrad_bp as t; t.jit(t.grad(abs))(1.0); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
