"""Solving, inverses and determinants. LAPACK computes them, on one matrix or on a stack of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..numpy_api import implements
from ..op import Array, Op
from .arranging import matrix_transpose as transposed
from .arranging import trace
from .prod import others_along
from .selecting import where
from .shapes import as_inexact
from .variants import Foreign, TupleOp


def as_scale(x: Array) -> Array:
    """A number for each matrix of a stack, in a shape that multiplies them."""
    return x[..., None, None]


def identity_like(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


def diagonal_matrix(entries: Array) -> Array:
    return where(np.eye(entries.shape[-1], dtype=bool), entries[..., None, :], 0)


# a x = b, so a dx = db - da x.
solve_op: Op = Op(
    "solve",
    Foreign("numpy.linalg.solve"),
    lambda g, x, a, b: -solve_op(transposed(a), g) @ transposed(x),
    lambda g, x, a, b: solve_op(transposed(a), g),
    kind="stacked",
)
inv = Op(
    "inv",
    Foreign("numpy.linalg.inv"),
    lambda g, out, a: -transposed(out) @ g @ transposed(out),
    numpy=np.linalg.inv,
    kind="stacked",
)
slogdet = TupleOp(
    "slogdet",
    Foreign("numpy.linalg.slogdet"),
    lambda g, out, a: as_scale(g[1]) * transposed(inv(a)),
    numpy=np.linalg.slogdet,
    kind="stacked",
)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    a, b = as_inexact(a), as_inexact(b)
    return solve_op(a, b[:, None])[..., 0] if b.ndim == 1 else solve_op(a, b)


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    np.linalg.matrix_power(np.ones((0, *a.shape[-2:]) if a.ndim > 1 else a.shape), n)  # its errors
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else where(np.zeros(a.shape, bool), a, identity_like(a))
    half = matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


# ---- The determinant ---------------------------------------------------------------------------
# Its slope is the matrix of cofactors. That is det(a) · inv(a)ᵀ, unless a is singular. So the first
# two derivatives work in the axes of the SVD, where a is diagonal and only products are needed.


def _diagonalised(a: Array) -> tuple[Array, Array, Array, Array]:
    u, s, vt = np.linalg.svd(a)
    return u, s, vt, as_scale(np.sign(np.linalg.det(u @ vt)))


def _cofactors(a: Array) -> Array:
    u, s, vt, sign = _diagonalised(a)
    return sign * (u * others_along(s, -1)[..., None, :]) @ vt


def _cofactors_slope(a: Array, step: Array) -> Array:
    """How the cofactors move when a moves by `step`."""
    u, s, vt, sign = _diagonalised(a)
    is_diagonal = np.eye(a.shape[-1], dtype=bool)
    # For each pair of singular values, the product of all the rest.
    rest = where(is_diagonal, 0, others_along(where(is_diagonal, 1, s[..., None, :]), -1))
    step = transposed(u) @ step @ transposed(vt)
    along_diagonal = (rest * step.diagonal(0, -2, -1)[..., None, :]).sum(axis=-1)
    return sign * u @ (diagonal_matrix(along_diagonal) - rest * transposed(step)) @ vt


def _third_derivative(g: Array, out: Array, a: Array, step: Array) -> Array:
    """This one, and those beyond it, need the inverse."""
    inverse = inv(a)
    first, second = inverse @ step, inverse @ g
    of_first, of_second, of_both = (
        as_scale(trace(x, 0, -2, -1)) for x in (first, second, first @ second)
    )
    total = (of_first * of_second - of_both) * identity_like(a) + first @ second + second @ first
    return as_scale(det(a)) * transposed((total - of_second * first - of_first * second) @ inverse)


det: Op = Op(
    "det",
    Foreign("numpy.linalg.det"),
    lambda g, out, a: as_scale(g) * cofactors(a),
    numpy=np.linalg.det,
    kind="stacked",
)
cofactors: Op = Op("cofactors", _cofactors, lambda g, out, a: cofactors_slope(a, g))
cofactors_slope: Op = Op(
    "cofactors_slope",
    _cofactors_slope,
    _third_derivative,
    lambda g, out, a, step: cofactors_slope(a, g),
)

# ---- The pseudo-inverse ------------------------------------------------------------------------


def _pinv_rule(g: Array, p: Array, a: Array) -> Array:
    """It holds as long as the rank stays, and where that changes there is no derivative."""
    pt, gt = transposed(p), transposed(g)
    left, right = gt @ p @ pt, pt @ p @ gt
    return left - a @ (p @ left) + right - right @ p @ a - pt @ g @ pt


pinv_op = Op("pinv", Foreign("numpy.linalg.pinv"), _pinv_rule, kind="stacked")


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, *, rtol: Any = None) -> Array:
    if rcond is None and rtol is None:
        return pinv_op(a)
    # A cut of the user's may drop singular values that are far from 0, and the rule would not hold.
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    is_kept = s > np.expand_dims(rtol if rcond is None else rcond, -1) * s[..., :1]
    inverses = where(is_kept, 1 / where(is_kept, s, 1), 0)
    return transposed(vt) * inverses[..., None, :] @ transposed(u)
