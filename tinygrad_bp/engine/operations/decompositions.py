"""Cholesky, eigenvalues, SVD and QR, by LAPACK, on one matrix or on a stack of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..numpy_api import implements
from ..op import Array, Op
from .arranging import matrix_transpose as transposed
from .arranging import tril
from .elementwise import astype
from .linalg import diagonal_matrix, inv, solve_op
from .queries import fixed
from .selecting import where
from .shapes import concatenate
from .variants import Foreign, TupleOp


def _mirrored(a: Array, upper: bool = False) -> Array:
    """The symmetric matrix that LAPACK sees: it reads one triangle, which gets all the gradient."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(
            f"the last two axes must make a square, but the shape is {a.shape}"
        )
    is_lower = np.tri(a.shape[-1], dtype=bool)
    return where(is_lower.T if upper else is_lower, a, transposed(a))


def _cholesky_rule(g: Array, factor: Array, a: Array) -> Array:
    inverse = inv(factor)
    return transposed(inverse) @ _mirrored(transposed(factor) @ tril(g) / 2) @ inverse


cholesky_op = Op("cholesky", Foreign("numpy.linalg.cholesky"), _cholesky_rule, kind="stacked")


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    factor = cholesky_op(_mirrored(a, upper))
    return transposed(factor) if upper else factor


# ---- Eigenvalues and singular values -----------------------------------------------------------
# Two vectors turn into each other at a rate of 1 / (the gap between their values). Without a gap
# any pair in their plane would do, so a result that has a derivative cannot depend on that turn.


def _rounding(values: Array) -> Array:
    size = abs(fixed(values)).max(axis=-1)[..., None, None] if values.size else 0
    return 8 * values.shape[-1] * float(np.finfo(values.dtype).eps) * size


def _over(numerator: Array, gaps: Array, values: Array) -> Array:
    """numerator / gaps, and 0 where there is no gap."""
    return numerator / where(abs(fixed(gaps)) <= _rounding(values), np.inf, gaps)


def _gaps(values: Array) -> Array:
    return values[..., None, :] - values[..., None]


def _unless_undecided(g_vectors: Array, g_values: Array, values: Array) -> Array:
    """NaN for the vectors of a repeated value, if the result uses that value too.

    In V f(Λ) Vᵀ the turn is then 0 / 0 with the limit f′, which no rule can see. NaN is better than
    a wrong 0. Vectors that are not used at all are left out, and so stay clear of it.
    """
    is_used = np.isnan(g_values * np.nan)  # what is left out stays 0, whatever multiplies it
    is_equal = abs(_gaps(fixed(values))) <= _rounding(values)
    is_undecided = (is_equal.sum(axis=-1) > 1) & (is_equal & is_used[..., None, :]).any(axis=-1)
    return g_vectors * astype(where(is_undecided, np.nan, 1.0), values.dtype)[..., None, :]


def _turn(vectors: Array, g_vectors: Array) -> Array:
    inner = transposed(vectors) @ g_vectors
    return (inner - transposed(inner)) / 2


def _eigh_rule(g: Any, out: Any, a: Array) -> Array:
    (g_values, g_vectors), (values, vectors) = g, out
    turn = _turn(vectors, _unless_undecided(g_vectors, g_values, values))
    return (
        vectors
        @ (diagonal_matrix(g_values) + _over(turn, _gaps(values), values))
        @ transposed(vectors)
    )


def _going_with(values: Array, g: Array) -> Array:
    """g, which depends on the values. A second derivative has to know that they are used."""
    return g + 0 * values if getattr(g, "requires_grad", False) else g


def _eigvalsh_rule(g: Array, out: Array, a: Array) -> Array:
    values, vectors = eigh_op(a)
    return vectors * _going_with(values, g)[..., None, :] @ transposed(vectors)


eigh_op = TupleOp("eigh", Foreign("numpy.linalg.eigh"), _eigh_rule, kind="stacked")
eigvalsh_op = Op("eigvalsh", Foreign("numpy.linalg.eigvalsh"), _eigvalsh_rule, kind="stacked")


def _is_upper(triangle: str) -> bool:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    return triangle.upper() == "U"


implements(np.linalg.eigh)(lambda a, UPLO="L": eigh_op(_mirrored(a, _is_upper(UPLO))))
implements(np.linalg.eigvalsh)(lambda a, UPLO="L": eigvalsh_op(_mirrored(a, _is_upper(UPLO))))


def _first_columns(q: Array, g: Array, count: int) -> tuple[Array, Array]:
    """The columns that the input decides, and their gradient. The rest only keep square to them."""
    first, g_first = q[..., :count], g[..., :count]
    if q.shape[-1] > count:
        g_first = g_first - q[..., count:] @ (transposed(g[..., count:]) @ first)
    return first, g_first


def _svd_rule(g: Any, out: Any, a: Array, full_matrices: bool) -> Array:
    (g_u, g_s, g_vt), (u, s, vt) = g, out
    (u, g_u), (v, g_v) = (
        _first_columns(*pair, s.shape[-1])
        for pair in ((u, g_u), (transposed(vt), transposed(g_vt)))
    )
    g_u, g_v = _unless_undecided(g_u, g_s, s), _unless_undecided(g_v, g_s, s)
    of_u, of_v = _turn(u, g_u), _turn(v, g_v)
    inner = diagonal_matrix(g_s) + _over(of_u + of_v, _gaps(s), s)
    inner = inner + _over(of_u - of_v, s[..., None, :] + s[..., None], s)
    result = u @ inner @ transposed(v)
    # If a is not square, the vectors on its longer side can also tilt out of the space they span.
    if a.shape[-2] > a.shape[-1]:
        result = result + _outside(u, g_u / s[..., None, :]) @ transposed(v)
    if a.shape[-2] < a.shape[-1]:
        result = result + u @ transposed(_outside(v, g_v / s[..., None, :]))
    return result


def _outside(q: Array, x: Array) -> Array:
    return x - q @ (transposed(q) @ x)


def _svdvals_rule(g: Array, out: Array, a: Array) -> Array:
    u, s, vt = svd_op(a, full_matrices=False)
    return u * _going_with(s, g)[..., None, :] @ vt


svd_op = TupleOp("svd", Foreign("numpy.linalg.svd"), _svd_rule, kind="stacked")
svdvals = Op(
    "svdvals",
    Foreign("numpy.linalg.svdvals"),
    _svdvals_rule,
    numpy=np.linalg.svdvals,
    kind="stacked",
)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return svd_op(a, full_matrices=full_matrices) if compute_uv else svdvals(a)


# ---- QR ----------------------------------------------------------------------------------------


def _qr_rule(g: Any, out: Any, a: Array, mode: str) -> Array:
    count = min(a.shape[-2:])
    q, g_q = _first_columns(out[0], g[0], count)
    r, g_r = out[1][..., :count, :count], g[1][..., :count, :]
    # In a wide matrix, the columns past the square do not shape q. In r they are qᵀ times those.
    g_q, g_spare = g_q + a[..., count:] @ transposed(g_r[..., count:]), q @ g_r[..., count:]
    inner = _mirrored(r @ tril(transposed(g_r[..., :count])) - transposed(g_q) @ q)
    return concatenate([transposed(solve_op(r, transposed(g_q + q @ inner))), g_spare], -1)


qr_op = TupleOp("qr", Foreign("numpy.linalg.qr"), _qr_rule, kind="stacked")


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise TypeError(
            f"np.linalg.qr of a Value takes the modes reduced, complete and r, not {mode!r}"
        )
    return qr_op(a, mode="reduced")[1] if mode == "r" else qr_op(a, mode=mode)
