"""Every norm of np.linalg, from the Euclidean one in reductions.py, sums and singular values."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..numpy_api import implements
from ..op import Array
from .decompositions import svdvals
from .elementwise import astype
from .queries import fixed
from .reductions import axes_of, euclidean_norm
from .selecting import where
from .shapes import as_inexact, moveaxis


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    if ord is None:
        return euclidean_norm(x, axis, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"a norm with ord={ord!r} is over one axis or two, not {len(axes)}")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    if isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is for matrices, not vectors")
    if ord == 2:
        return euclidean_norm(x, axis, keepdims)
    sizes = abs(as_inexact(x))
    along: dict[str, Any] = {"axis": axes_of(x, axis), "keepdims": keepdims}
    if ord == 0:
        return astype(sizes != 0, sizes.dtype).sum(**along)
    if ord == 1 or not sizes.size:
        return sizes.sum(**along)
    extreme = np.max if ord > 0 else np.min
    if abs(ord) == np.inf:
        return extreme(sizes, **along)
    # In units of the element that counts most, so that no power overflows.
    unit = extreme(fixed(sizes), axis=along["axis"], keepdims=True)
    is_plain = (unit == 0) | np.isinf(unit)  # then the norm is that element
    shares = where(is_plain, 1, sizes) / where(is_plain, 1, unit)
    result = where(
        is_plain, unit, unit * (shares**ord).sum(along["axis"], keepdims=True) ** (1 / ord)
    )
    return result if keepdims else result.squeeze(along["axis"])


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    if ord in ("fro", "f"):
        return euclidean_norm(x, (-2, -1), keepdims)
    if ord in ("nuc", 2, -2):
        sizes = svdvals(as_inexact(x))
    elif ord in (1, -1, np.inf, -np.inf):  # of the columns, or of the rows
        sizes = abs(as_inexact(x)).sum(axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"a matrix norm has the ord 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    result = sizes.sum(axis=-1) if ord == "nuc" else (np.max if ord > 0 else np.min)(sizes, axis=-1)
    return result[..., None, None] if keepdims else result
