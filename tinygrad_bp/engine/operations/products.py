"""Matrix products. Only matmul is primitive: dot and einsum arrange their operands for it."""

from __future__ import annotations

import math
from collections import Counter
from itertools import combinations
from string import ascii_letters
from typing import Any

import numpy as np
from numpy import ndarray

from ..numpy_api import implements
from ..op import Array, Op
from .elementwise import astype
from .indexing import index
from .shapes import as_array, ravel


def _times(a: Array, b: Array) -> Array:
    """a @ b, by the quickest way."""
    # dot has a third of the overhead, but for a single element it makes 0 · inf = 0.
    are_small = type(a) is type(b) is ndarray and 1 < a.size < 4096 and 1 < b.size < 4096
    if are_small and a.ndim <= 2 and b.ndim <= 2:
        return a.dot(b)
    # A batch times a matrix is one product, where NumPy would make one for each of the batch.
    if getattr(a, "ndim", 0) > 2 and getattr(b, "ndim", 0) == 2:
        return (_rows(a) @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.matmul(a, b)


def _rows(x: Array) -> Array:
    """x as a matrix, with all its leading axes run together."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _summed_outer(a: Array, b: Array) -> Array:
    """Σ outer(a[i], b[i]) over all leading axes: the gradient of a matrix that every row shared."""
    if a.ndim == 1:
        # On arrays the product is the quicker; traced, the broadcast is the easier to read.
        is_quicker = type(a) is type(b) is ndarray and a.size > 1 and b.size > 1
        return a[:, None].dot(b[None]) if is_quicker else a[:, None] * b
    return _times(a.T, b) if a.ndim == 2 else _rows(a).T @ _rows(b)


def _matmul_by_left(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g[..., None] * b
    if a.ndim == 1 and b.ndim > 2:
        return (b @ g[..., None]).reshape(math.prod(b.shape[:-2]), len(a)).sum(axis=0)
    return _times(g, b.swapaxes(-1, -2))


def _matmul_by_right(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * a if a.ndim == 1 else g.reshape(g.size) @ _rows(a)
    if b.ndim == 2:
        return _summed_outer(a, g)
    if a.ndim == 1:
        return a[:, None] * g[..., None, :]
    return a.swapaxes(-1, -2) @ g


matmul = Op("matmul", _times, _matmul_by_left, _matmul_by_right, numpy=np.matmul, kind="kernel")


def _affine(x: Array, weight: Array, bias: Array) -> Array:
    product = _times(weight, x) if type(x) is ndarray and x.ndim == 1 else _times(x, weight.T)
    are_alike = type(product) is type(bias) is ndarray and product.dtype is bias.dtype
    if are_alike and (bias.ndim == 1 or bias.shape == product.shape):
        product += bias  # nobody else has the product yet
        return product
    return product + bias


# What a Linear layer computes. As one node it costs a third of a transpose, a product and a sum.
affine = Op(
    "affine",
    _affine,
    lambda g, out, x, weight, bias: _times(g, weight),
    lambda g, out, x, weight, bias: _summed_outer(g, x),
    lambda g, out, x, weight, bias: g,
)


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    return ravel(as_array(a))[:, None] * ravel(as_array(b))


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    a, b = as_array(a), as_array(b)
    if b.ndim <= 2:
        return matmul(a, b)
    columns = np.moveaxis(b, -2, 0)
    product = matmul(a, columns.reshape(len(columns), math.prod(columns.shape[1:])))
    return product.reshape(a.shape[:-1] + columns.shape[1:])


Term = tuple[Array, str]  # an operand of einsum, with one letter for each of its axes


@implements(np.einsum)
def einsum(subscripts: Any, *operands: Array, optimize: Any = None) -> Array:
    """Contract two operands at a time, always the pair with the smallest result."""
    if not isinstance(subscripts, str):
        subscripts, operands = _from_lists(subscripts, *operands)
    arrays = [as_array(operand) for operand in operands]
    dtype = np.result_type(*[x.dtype for x in arrays])
    arrays = [astype(x, dtype) for x in arrays]  # else two masks would multiply as booleans
    inputs, output = _parse(subscripts, arrays)
    lengths = _lengths(subscripts, inputs, arrays)
    terms = [_plain_term(x, letters, lengths) for x, letters in zip(arrays, inputs, strict=True)]

    def needed_after(pair: tuple[int, ...]) -> str:
        return output + "".join(letters for i, (_, letters) in enumerate(terms) if i not in pair)

    def result_size(pair: tuple[int, ...]) -> int:
        letters = set(terms[pair[0]][1] + terms[pair[1]][1]) & set(needed_after(pair))
        return math.prod(lengths[letter] for letter in letters)

    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=result_size)
        product = _contract(terms[pair[0]], terms[pair[1]], needed_after(pair), lengths)
        terms = [term for i, term in enumerate(terms) if i not in pair] + [product]
    return _arranged(terms[0], output)


def _from_lists(*args: Any) -> tuple[str, tuple[Array, ...]]:
    """einsum(a, [0, 1], b, [1, 2], [0, 2]) as subscripts and operands."""
    pairs = len(args) // 2

    def letters(axes: Any) -> str:
        if not np.iterable(axes) or not all(i is ... or i in range(52) for i in axes):
            raise ValueError(
                "einsum takes a string, or after each operand a list of numbers below 52"
            )
        return "".join("..." if i is ... else sorted(ascii_letters)[i] for i in axes)

    output = f"->{letters(args[-1])}" if len(args) % 2 else ""
    return ",".join(map(letters, args[1::2])) + output, args[: 2 * pairs : 2]


def _parse(subscripts: str, arrays: list[Array]) -> tuple[list[str], str]:
    """The letters of each operand and of the output, with `...` written out as Greek ones."""
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    written = left.split(",")
    if len(written) != len(arrays):
        raise ValueError(f"einsum {subscripts!r} names {len(written)} operands, not {len(arrays)}")
    hidden = [
        x.ndim - len(letters) + 3 if "..." in letters else 0
        for x, letters in zip(arrays, written, strict=True)
    ]
    greek = "".join(chr(0x3B1 + i) for i in range(max(hidden)))
    inputs = [
        w.replace("...", greek[len(greek) - n :]) for w, n in zip(written, hidden, strict=True)
    ]
    if not arrow:
        counts = Counter(left.replace(",", "").replace("...", ""))
        output = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    output = output.replace("...", greek)
    known = "".join(inputs)
    if (
        not all(letter.isalpha() for letter in known)
        or len(set(output)) < len(output)
        or not set(greek) <= set(output) <= set(known)
    ):
        raise ValueError(f"einsum {subscripts!r} is not a valid list of subscripts")
    return inputs, output


def _lengths(subscripts: str, inputs: list[str], arrays: list[Array]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for x, letters in zip(arrays, inputs, strict=True):
        own = dict(zip(letters, x.shape, strict=False))
        fits = tuple(own.get(letter) for letter in letters) == x.shape
        if not fits or any(len({lengths.get(letter, 1), n} - {1}) > 1 for letter, n in own.items()):
            raise ValueError(
                f"einsum {subscripts!r} does not fit shapes {[x.shape for x in arrays]}"
            )
        lengths |= {letter: n for letter, n in own.items() if lengths.get(letter, 1) == 1}
    return lengths


def _plain_term(x: Array, letters: str, lengths: dict[str, int]) -> Term:
    """The operand with its broadcast axes at full length, and the diagonal of repeated letters."""
    shape = tuple(lengths[letter] for letter in letters)
    if x.shape != shape:
        x = np.broadcast_to(x, shape)
    distinct = "".join(dict.fromkeys(letters))
    if distinct != letters:
        grid = np.ix_(*[np.arange(lengths[letter]) for letter in distinct])
        x = index(x, tuple(grid[distinct.index(letter)] for letter in letters))
    return x, distinct


def _arranged(term: Term, wanted: str) -> Array:
    """Sum over the letters that are not wanted, and put the rest in the wanted order."""
    x, letters = term
    if unwanted := tuple(i for i, letter in enumerate(letters) if letter not in wanted):
        x = x.sum(axis=unwanted)
    left = "".join(letter for letter in letters if letter in wanted)
    return x if left == wanted else x.transpose([left.index(letter) for letter in wanted])


def _contract(a: Term, b: Term, needed: str, lengths: dict[str, int]) -> Term:
    """Any product of two operands is one batched matmul, once their axes are grouped by role."""
    batch = "".join(c for c in a[1] if c in b[1] and c in needed)
    inner = "".join(c for c in a[1] if c in b[1] and c not in needed)
    rows = "".join(c for c in a[1] if c not in b[1] and c in needed)
    columns = "".join(c for c in b[1] if c not in a[1] and c in needed)

    def grouped(term: Term, *groups: str) -> Array:
        sizes = [math.prod(lengths[c] for c in group) for group in groups]
        return _arranged(term, batch + "".join(groups)).reshape([lengths[c] for c in batch] + sizes)

    left, right = grouped(a, rows, inner), grouped(b, inner, columns)
    letters = batch + rows + columns
    product = left @ right if inner else left * right
    return product.reshape([lengths[c] for c in letters]), letters
