"""The NumPy functions that Values take, and what each one turns into."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .op import Array
from .operations import elementwise, prod, products, queries, reductions, selecting, shapes
from .operations.selecting import as_mask

DIFFERENTIABLE: dict[Any, Callable[..., Array]] = {
    np.add: elementwise.add,
    np.subtract: elementwise.subtract,
    np.multiply: elementwise.multiply,
    np.divide: elementwise.divide,
    np.negative: elementwise.negative,
    np.positive: elementwise.identity,
    np.power: elementwise.power,
    np.square: elementwise.square,
    np.sqrt: elementwise.sqrt,
    np.absolute: elementwise.absolute,
    np.hypot: elementwise.hypot,
    np.exp: elementwise.exp,
    np.expm1: elementwise.expm1,
    np.log: elementwise.log,
    np.log1p: elementwise.log1p,
    np.logaddexp: elementwise.logaddexp,
    np.sin: elementwise.sin,
    np.cos: elementwise.cos,
    np.tan: elementwise.tan,
    np.arctan: elementwise.arctan,
    np.tanh: elementwise.tanh,
    np.astype: lambda x, dtype: x.astype(dtype),
    np.copy: elementwise.identity,
    np.maximum: selecting.maximum,
    np.minimum: selecting.minimum,
    np.clip: selecting.clip,
    np.where: selecting.where,
    np.sum: reductions.sum_,
    np.mean: reductions.mean,
    np.max: reductions.max_,
    np.amax: reductions.max_,
    np.min: reductions.min_,
    np.amin: reductions.min_,
    np.prod: prod.prod,
    np.var: reductions.var,
    np.std: reductions.std,
    np.cumsum: reductions.cumsum,
    np.linalg.norm: reductions.norm,
    np.reshape: shapes.reshape,
    np.ravel: shapes.ravel,
    np.transpose: shapes.transpose,
    np.swapaxes: shapes.swapaxes,
    np.moveaxis: shapes.moveaxis,
    np.squeeze: shapes.squeeze,
    np.expand_dims: shapes.expand_dims,
    np.broadcast_to: shapes.broadcast_to,
    np.flip: shapes.flip,
    np.take: shapes.take,
    np.concatenate: shapes.concatenate,
    np.stack: shapes.stack,
    np.split: shapes.split,
    np.pad: shapes.pad,
    np.lib.stride_tricks.sliding_window_view: shapes.sliding_window_view,
    np.matmul: products.matmul,
    np.dot: products.dot,
    np.outer: products.outer,
    np.einsum: products.einsum,
}


def _filled_like(a: Array, fill_value: Any, dtype: Any = None, shape: Any = None) -> Array:
    return np.full(a.shape if shape is None else shape, fill_value, dtype or a.dtype)


# These have no gradient to lose, and give plain arrays.
PLAIN: dict[Any, Callable[..., Array]] = {
    np.less: queries.less,
    np.less_equal: queries.less_equal,
    np.greater: queries.greater,
    np.greater_equal: queries.greater_equal,
    np.equal: queries.equal,
    np.not_equal: queries.not_equal,
    np.bitwise_and: queries.bitwise_and,
    np.bitwise_or: queries.bitwise_or,
    np.bitwise_xor: queries.bitwise_xor,
    np.invert: queries.invert,
    np.logical_and: lambda a, b: as_mask(a) & as_mask(b),
    np.logical_or: lambda a, b: as_mask(a) | as_mask(b),
    np.logical_not: lambda x: ~as_mask(x),
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(queries.fixed(x)) == np.inf,
    np.isfinite: lambda x: abs(queries.fixed(x)) < np.inf,
    np.sign: queries.sign,
    np.any: reductions.any_,
    np.all: reductions.all_,
    np.argmax: reductions.argmax,
    np.argmin: reductions.argmin,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.zeros_like: lambda a, dtype=None, shape=None: _filled_like(a, 0, dtype, shape),
    np.ones_like: lambda a, dtype=None, shape=None: _filled_like(a, 1, dtype, shape),
    np.full_like: _filled_like,
}

FUNCTIONS = DIFFERENTIABLE | PLAIN
