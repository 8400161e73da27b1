"""A test case for each operation. A case draws a function and the shapes of its arguments.

The function is written for NumPy, so that on arrays it is its own reference. It must be smooth for
arguments between -2 and 2, apart from kinks.
"""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tinygrad_bp import Value, jit, nn, ops
from tinygrad_bp.engine.masking import leave_out

CASES = {}
LENGTHS = [2, 3, 1, 4, 0]  # of axes; one test puts longer ones in their place
sides = st.integers(0, 4).map(LENGTHS.__getitem__)


def shapes(min_dims=0, max_dims=3, empty=True):
    lengths = sides if empty else sides.filter(bool)
    return st.lists(lengths, min_size=min_dims, max_size=max_dims).map(tuple)


def broadcastable(draw, count):
    shape = draw(shapes(1) | shapes())
    part = st.tuples(st.integers(0, len(shape)), st.lists(st.booleans(), min_size=3, max_size=3))
    return [
        tuple(1 if unit and i else n for n, unit in zip(shape[start:], units, strict=False))
        for i, (start, units) in enumerate(draw(st.lists(part, min_size=count, max_size=count)))
    ][:: draw(st.sampled_from([1, -1]))]


def one_axis(ndim):
    return st.integers(-ndim, ndim - 1)


def any_axes(ndim):
    return st.none() | hnp.valid_tuple_axes(ndim) | (one_axis(ndim) if ndim else st.nothing())


def case(function):
    CASES[function.__name__.rstrip("_")] = function


def elementwise(name, f):
    CASES[name] = lambda draw: (f, broadcastable(draw, f.__code__.co_argcount))


elementwise("add", lambda a, b: a + b + 1)
elementwise("subtract", lambda a, b: 2 - a - b)
elementwise("multiply", lambda a, b: 0.5 * a * b)
elementwise("divide", lambda a, b: a / (b + 3) + 1 / (a - 3))
elementwise("negative", lambda x: -(+x))
elementwise("power", lambda a, b: (a + 3) ** b + 2**b)
elementwise(
    "constant power", lambda x: x**0 + x**1 + x**2 + x**3.0 + (x + 3) ** -1.5 + (x + 3) ** 0.5
)
elementwise("square", lambda x: np.square(x))
elementwise("sqrt", lambda x: np.sqrt(x + 3))
elementwise("abs", lambda x: abs(x) * x)
elementwise("hypot", lambda a, b: np.hypot(a + 3, b))
elementwise("exp", lambda x: np.exp(x))
elementwise("expm1", lambda x: np.expm1(x))
elementwise("log", lambda x: np.log(x + 3))
elementwise("log1p", lambda x: np.log1p(x / 3))
elementwise("sin", lambda x: np.sin(x))
elementwise("cos", lambda x: np.cos(x))
elementwise("tan", lambda x: np.tan(x / 2))
elementwise("arctan", lambda x: np.arctan(x))
elementwise("sinh", lambda x: np.sinh(x))
elementwise("tanh", lambda x: np.tanh(x))
elementwise("sigmoid", lambda x: ops.sigmoid(x))
elementwise("softplus", lambda x: ops.softplus(x))
elementwise("logaddexp", lambda a, b: np.logaddexp(a, b))
elementwise("relu", lambda x: ops.relu(np.sin(x)))
elementwise("maximum", lambda a, b: np.maximum(a * a, b))
elementwise("minimum", lambda a, b: np.minimum(a, np.minimum(b * b, 1)))
elementwise("clip", lambda x, low, high: np.clip(x * x, low, high) + np.clip(x, None, 1))
elementwise("where", lambda c, a, b: np.where(c > 0.123, np.exp(a), b) + 0 * c)
elementwise("leave_out", lambda x: leave_out(np.exp(x), x > 0.123))
elementwise("jit", lambda a, b: jit(lambda a, b: a * np.sin(b))(a, b))
elementwise("astype", lambda x: np.square(x.astype(np.float64)).astype(x.dtype))


def reduction(name, f, empty=True, at_least=0):
    def build(draw):
        shape = tuple(n + at_least for n in draw(shapes(empty=empty)))
        options = {"axis": draw(any_axes(len(shape))), "keepdims": draw(st.booleans())}
        return lambda x: f(x, **options), [shape]

    CASES[name] = build


reduction("sum", np.sum)
reduction("mean", np.mean, empty=False)
reduction("max", np.max, empty=False)
reduction("min", np.min, empty=False)
reduction("prod", np.prod)
reduction("var", np.var, empty=False)
reduction("std", np.std, empty=False)
reduction("logsumexp", ops.logsumexp, empty=False)


@case
def norm(draw):
    shape = draw(shapes(1))
    axis = draw(st.none() | one_axis(len(shape)))
    keepdims = draw(st.booleans())
    return lambda x: np.linalg.norm(x, axis=axis, keepdims=keepdims), [shape]


@case
def sample_variance(draw):
    return lambda x: x.var(0, ddof=1) + x.std(-1, ddof=1)[0], [(draw(st.integers(2, 4)), 3)]


def along_an_axis(name, f):
    def build(draw):
        shape = draw(shapes(1))
        axis = draw(one_axis(len(shape)) | st.none())
        return lambda x: f(x, axis), [shape]

    CASES[name] = build


along_an_axis("cumsum", np.cumsum)
along_an_axis("softmax", ops.softmax)
along_an_axis("log_softmax", ops.log_softmax)
along_an_axis("flip", np.flip)
along_an_axis("expand_dims", lambda x, axis: np.expand_dims(x, axis or 0))
along_an_axis("swapaxes", lambda x, axis: np.swapaxes(x, axis or 0, -1))
along_an_axis("moveaxis", lambda x, axis: np.moveaxis(x, axis or 0, -1))
along_an_axis("split", lambda x, axis: np.split(x, [1, 3], axis or 0)[1])
along_an_axis("ravel and squeeze", lambda x, axis: np.squeeze(x.T).ravel())


@case
def argmax(draw):
    shape = draw(shapes(1, empty=False))
    axis = draw(one_axis(len(shape)) | st.none())
    pick = draw(st.sampled_from([np.argmax, np.argmin]))
    return lambda x: x * pick(x, axis=axis, keepdims=True).astype(x.dtype), [shape]


@case
def reshape(draw):
    shape = draw(shapes())
    factors = [f for n in shape for f in ((2, 2) if n == 4 else (n,))]
    factors = draw(st.permutations(factors))
    cut = draw(st.integers(0, len(factors)))
    new = (int(np.prod(factors[:cut])), *factors[cut:])
    return lambda x: np.exp(x).reshape(new), [shape]


@case
def transpose(draw):
    shape = draw(shapes())
    axes = [axis - len(shape) for axis in draw(st.permutations(range(len(shape))))]
    return lambda x: x.transpose(axes), [shape]


@case
def broadcast_to(draw):
    shape, other = broadcastable(draw, 2)
    return lambda x: np.broadcast_to(x, np.broadcast_shapes(shape, other)), [shape]


@case
def concatenate(draw):
    shape = draw(shapes(1))
    axis = draw(one_axis(len(shape)))
    other = list(shape)
    other[axis] = draw(sides)
    return lambda a, b: np.concatenate([a, b * b, np.ones(shape, a.dtype), a], axis), [shape, other]


@case
def stack(draw):
    shape = draw(shapes())
    axis = draw(one_axis(len(shape) + 1))
    return lambda a, b: np.stack([a, b, a * b], axis), [shape, shape]


@case
def pad(draw):
    shape = draw(shapes(1, 2))
    widths = [draw(st.tuples(st.integers(0, 2), st.integers(0, 2))) for _ in shape]
    return lambda x: np.pad(x, widths, constant_values=(0.5, -1)), [shape]


@case
def sliding_window_view(draw):
    shape = draw(shapes(1, 2, empty=False))
    axes = draw(hnp.valid_tuple_axes(len(shape), min_size=1))
    window = [draw(st.integers(1, shape[axis])) for axis in axes]
    return lambda x: np.lib.stride_tricks.sliding_window_view(x, window, axes), [shape]


@case
def basic_index(draw):
    shape = draw(shapes())
    key = draw(hnp.basic_indices(shape, allow_newaxis=True))
    return lambda x: np.sin(x)[key], [shape]


@case
def array_index(draw):
    shape = draw(shapes(1, 4, empty=False))
    common = draw(shapes(0, 2))
    key = []
    for n in shape:
        arrays = hnp.arrays(int, common[draw(st.integers(0, 1)) :], elements=one_axis(n))
        key += [None] * draw(st.sampled_from([0, 0, 0, 1]))
        key.append(draw(arrays | st.slices(n) | one_axis(n)))
    cut = draw(st.integers(1, len(key)))
    key = (*key[:cut], *[...] * draw(st.booleans()), *key[cut:])
    return lambda x: np.sin(x)[key], [shape]


@case
def mask_index(draw):
    shape = draw(shapes(1))
    skipped = draw(st.integers(0, len(shape) - 1))
    mask = draw(hnp.arrays(bool, shape[skipped:]))
    return lambda x: np.sin(x)[..., mask], [shape]


@case
def matmul(draw):
    rows, inner, columns = draw(st.tuples(sides, sides, sides))
    left, right = broadcastable(draw, 2)
    left = draw(st.sampled_from([(inner,), (*left[-2:], rows, inner)]))
    right = draw(st.sampled_from([(inner,), (*right[-2:], inner, columns)]))
    return lambda a, b: a @ b, [left, right]


@case
def dot(draw):
    left, right = draw(shapes(0, 2)), list(draw(shapes(0, 3)))
    if left and right:
        right[max(len(right) - 2, 0)] = left[-1]
    return np.dot, [left, right]


@case
def outer(draw):
    return np.outer, [draw(shapes(0, 2)), draw(shapes(0, 2))]


@case
def einsum(draw):
    lengths = dict(zip("ijkl", draw(st.tuples(sides, sides, sides, sides)), strict=True))
    inputs = draw(st.lists(st.text("ijkl", max_size=3), min_size=1, max_size=3))
    letters = draw(st.permutations(sorted(set("".join(inputs)))))
    output = "".join(letters[: draw(st.integers(0, len(letters)))])
    dots = draw(st.sampled_from(["", "..."]))
    subscripts = ",".join(dots + x for x in inputs) + draw(
        st.sampled_from([f"->{dots}{output}", ""])
    )
    batch = [draw(st.sampled_from([(), (1,), (2,)])) if dots else () for _ in inputs]
    sizes = [b + tuple(lengths[letter] for letter in x) for b, x in zip(batch, inputs, strict=True)]
    return lambda *xs: np.einsum(subscripts, *xs), sizes


def ours(f):
    """For what NumPy has no counterpart of: arrays go in and come out through Values."""

    def on_either(*args):
        if isinstance(args[0], Value):
            return f(*args)
        return f(*[Value(arg, requires_grad=False) for arg in args]).data

    return on_either


@case
def linear(draw):
    def f(x, weight, bias):
        layer = object.__new__(nn.Linear)
        layer.weight, layer.bias = weight, bias
        return layer(x)

    n_in, n_out = draw(st.integers(1, 4)), draw(st.integers(1, 4))
    return ours(f), [(*draw(shapes(0, 2)), n_in), (n_out, n_in), (n_out,)]


@case
def layer_norm(draw):
    shape = draw(shapes(1, empty=False))
    return ours(lambda x: nn.LayerNorm(shape[-1], eps=0.1, dtype=x.dtype)(x)), [shape]


def loss(name, f):
    CASES[name] = lambda draw: (ours(f), [draw(shapes(1, empty=False))] * 2)


loss("half_squared_error", nn.half_squared_error)
loss("mse_loss", nn.mse_loss)
loss("l1_loss", lambda a, b: nn.l1_loss(a, b, "none"))
loss("bce of logits", lambda a, b: nn.binary_cross_entropy_with_logits(a, b / 5 + 0.5))
loss("bce of sigmoid", lambda a, b: nn.binary_cross_entropy(a.sigmoid().T, b.T / 5 + 0.5, "sum"))
loss("bce", lambda a, b: nn.binary_cross_entropy(a / 5 + 0.5, b / 5 + 0.5))
loss("soft cross_entropy", lambda a, b: nn.cross_entropy(a, b.softmax()))


@case
def cross_entropy(draw):
    shape = draw(shapes(1, empty=False))
    labels = draw(hnp.arrays(int, shape[:-1], elements=st.integers(0, shape[-1] - 1)))
    return ours(lambda x: nn.cross_entropy(x, labels, "none")), [shape]
