"""grad, gradients, jacobian and hessian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_bp import Op, Value, grad, gradients, hessian, jacobian, no_grad

softsign = Op("softsign", lambda x: x / (1 + abs(x)), lambda g, out, x: g / (1 + abs(x)) ** 2)


def test_any_order():
    f, found = (lambda x: x**4), []
    for _ in range(6):
        f = grad(f)
        found.append(float(f(2)))
    assert found == [32, 48, 48, 24, 0, 0]


def test_a_users_operation_has_every_order():
    assert_allclose(grad(grad(grad(softsign)))(1.0).item(), 6 / 16)


def test_inner_and_outer_variables_are_not_confused():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(1.0).item() == 1
    assert grad(lambda x: x * grad(lambda y: x * y)(x))(3.0).item() == 6
    x = Value(3.0)
    assert grad(lambda a, b: a * a * b, 1)(x, x).item() == 9


def test_a_derivative_can_be_trained_on():
    w = Value(3.0)
    slope = grad(lambda t: np.sin(w * t))(0.0)
    assert w.grad == 0
    (slope * slope).backward()
    assert w.grad == 6


def test_gradients_of_intermediates_and_of_unused_inputs():
    x, unused = Value(2.0), Value([1.0, 1.0])
    h = x * x
    assert [g.data.tolist() for g in gradients(h * x, [h, x, unused])] == [2, 12, [0, 0]]
    assert (x.grad, h.grad) == (0, 0)
    with pytest.raises(TypeError, match="tracked"):
        gradients(h, [x.detach()])


def test_grad_works_under_no_grad():
    w = Value(3.0)
    with no_grad():
        slope = grad(lambda t: w * t * t)(1.0)
    assert (slope.item(), slope.requires_grad) == (6, False)


def test_jacobian_and_hessian():
    matrix, x = np.arange(9.0).reshape(3, 3), np.array([1.0, 2.0, 3.0])
    assert_allclose(jacobian(lambda x: matrix[:2] @ x)(x), matrix[:2])
    assert_allclose(hessian(lambda x: x @ matrix @ x)(x), matrix + matrix.T)
    assert hessian(np.sin)(x).shape == (3, 3, 3)
    assert jacobian(np.exp)(np.ones((0, 2))).shape == (0, 2, 0, 2)
    blocks = hessian(lambda a, b: a * a * b, (0, 1))(3.0, 5.0)
    assert [[block.item() for block in row] for row in blocks] == [[10, 6], [6, 0]]


def test_mistakes():
    with pytest.raises(ValueError, match="jacobian"):
        grad(np.sin)([1.0, 2.0])
    with pytest.raises(TypeError, match="argnums"):
        grad(np.sin, 1)(1.0)
