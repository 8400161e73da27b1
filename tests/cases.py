"""A test case for each operation. A case draws a function and the shapes of its arguments.

The function is written for NumPy, so that on arrays it is its own reference. It must be smooth for
arguments between -2 and 2, apart from kinks.
"""

import numpy as np
import scipy.special
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from tinygrad_bp import Value, jit, nn, ops, vmap
from tinygrad_bp.engine.masking import leave_out

CASES = {}
NOT_NATIVE = set()  # a program calls LAPACK, SciPy or a sort for these, and so runs as NumPy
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
loss("huber_loss", lambda a, b: nn.huber_loss(a, b, delta=1.234))
loss("pos_weight", lambda a, b: nn.binary_cross_entropy_with_logits(a, b / 5 + 0.5, pos_weight=3))
loss("bce of logits", lambda a, b: nn.binary_cross_entropy_with_logits(a, b / 5 + 0.5))
loss("bce of sigmoid", lambda a, b: nn.binary_cross_entropy(a.sigmoid().T, b.T / 5 + 0.5, "sum"))
loss("bce", lambda a, b: nn.binary_cross_entropy(a / 5 + 0.5, b / 5 + 0.5))
loss("soft cross_entropy", lambda a, b: nn.cross_entropy(a, b.softmax()))


@case
def cross_entropy(draw):
    shape = draw(shapes(1, empty=False))
    labels = draw(hnp.arrays(int, shape[:-1], elements=st.integers(0, shape[-1] - 1)))
    return ours(lambda x: nn.cross_entropy(x, labels, "none")), [shape]


@case
def cross_entropy_with_options(draw):
    shape = draw(shapes(1, empty=False))
    labels = draw(hnp.arrays(int, shape[:-1], elements=st.integers(-1, shape[-1] - 1)))
    options = {"weight": 1 + np.arange(shape[-1]), "ignore_index": -1, "label_smoothing": 0.2}
    return ours(lambda x: nn.cross_entropy(x, labels, **options)), [shape]


# ---- Layers without weights --------------------------------------------------------------------

elementwise("GELU", lambda x: ours(nn.GELU())(x))
elementwise("LeakyReLU", lambda x: ours(nn.LeakyReLU(0.2))(np.sin(x)))


@case
def pooling(draw):
    stride, padding, dilation = draw(st.tuples(*[st.integers(n, n + 1) for n in (1, 0, 1)]))
    largest, mean = nn.MaxPool2d((2, 3), stride, padding, dilation), nn.AvgPool2d(2, 1)
    shape = (draw(sides.filter(bool)), 4, 5 + draw(sides))
    return ours(lambda x: largest(x) + mean(x)[:, :1, :1]), [shape]


# ---- The rest of NumPy's elementwise functions, and SciPy's ------------------------------------

elementwise("arcsin", lambda x: np.arcsin(x / 3))
elementwise("arccos", lambda x: np.arccos(x / 3))
elementwise("cosh", lambda x: np.cosh(x))
elementwise("arcsinh", lambda x: np.arcsinh(x))
elementwise("arccosh", lambda x: np.arccosh(x + 4))
elementwise("arctanh", lambda x: np.arctanh(x / 3))
elementwise("arctan2", lambda y, x: np.arctan2(y + 3, x))
elementwise("exp2", lambda x: np.exp2(x))
elementwise("log2", lambda x: np.log2(x + 3))
elementwise("log10", lambda x: np.log10(x + 3))
elementwise("logaddexp2", lambda a, b: np.logaddexp2(a, b))
elementwise("cbrt", lambda x: np.cbrt(x - 3))
elementwise("reciprocal", lambda x: np.reciprocal(x + 3))
elementwise("float_power", lambda a, b: np.float_power(a + 3, b).astype(a.dtype))
elementwise("sinc", lambda x: np.sinc(x) + np.sinc(x / 100))
elementwise("fabs", lambda x: np.fabs(x) * x)
elementwise("fmax", lambda a, b: np.fmax(np.where(a > 1.1, np.nan, a), b * b))
elementwise("fmin", lambda a, b: np.fmin(a * a, np.where(b > 1.1, np.nan, b)))
elementwise("angles", lambda x: np.deg2rad(x) * np.rad2deg(x))
elementwise("remainder", lambda a, b: (2.71 * a + 0.1) % (b - 3) + 7.1 % (b + 3))
elementwise("fmod", lambda a, b: np.fmod(2.71 * a + 0.1, b + 3))
elementwise("floor_divide", lambda a, b: a * ((2.71 * a + 0.1) // (b - 3) + 7.1 // (b + 3)) + 0 * b)
elementwise("divmod", lambda a, b: np.multiply(*np.divmod(2.71 * a + 0.1, b + 3)))
elementwise("rounding", lambda x: x * (np.floor(x) + np.ceil(x) + np.rint(x) + np.trunc(x)))
elementwise("round", lambda x: x * (np.round(x) + x.round(1) + np.around(9 * x, -1) / 9))
elementwise("nan_to_num", lambda x: np.nan_to_num(np.where(x > 1.1, np.nan, x * x), nan=0.5))
elementwise("infinity to num", lambda x: np.nan_to_num(np.where(x > 1.1, -np.inf, x), neginf=2))
elementwise("real", lambda x: np.real(x) * np.conj(x) + np.imag(x) + x.real.conj())
elementwise("isclose", lambda a, b: a * np.isclose(a, b, 0.13, 0.51) + b * np.allclose(a, b))
elementwise("erf", lambda x: scipy.special.erf(x))
elementwise("erfc", lambda x: scipy.special.erfc(x))
elementwise("expit", lambda x: scipy.special.expit(x))
elementwise("logit", lambda x: scipy.special.logit(x / 5 + 0.5))
elementwise("gammaln", lambda x: scipy.special.gammaln(x + 3))
elementwise("digamma", lambda x: scipy.special.digamma(x + 3))
elementwise("xlogy", lambda x, y: scipy.special.xlogy(x, y + 3))
NOT_NATIVE |= {"gammaln", "digamma"}

# ---- The rest of NumPy's shapes, order and products --------------------------------------------


def joined(parts):
    return np.concatenate([np.ravel(part) * (i + 1) for i, part in enumerate(parts)])


def on_shapes(name, f, /, min_dims=0, max_dims=3, empty=True, **options):
    """f takes arrays of one shape, and then a value from each of the lists that are given."""

    def build(draw):
        shape = draw(shapes(min_dims, max_dims, empty))
        chosen = {key: draw(st.sampled_from(values)) for key, values in options.items()}
        return lambda *xs: f(*xs, **chosen), [shape] * (f.__code__.co_argcount - len(options))

    CASES[name] = build


def one(x):
    return x.dtype.type(1)


on_shapes("hstack", lambda a, b: np.hstack([a, b * b]))
on_shapes("vstack", lambda a, b: np.vstack((a, b * b)))
on_shapes("dstack", lambda a, b: np.dstack([a, b * b]))
on_shapes("column_stack", lambda a, b: np.column_stack([a, b * b]), 0, 2)
on_shapes("numbers among Values", lambda a: np.hstack([one(a), a.ravel(), [a.sum(), one(a)]]))
on_shapes("block", lambda a, b: np.block([[a, b], [a * b, np.ones(a.shape, a.dtype)]]))
on_shapes("append", lambda a, b, axis: np.append(a, b * b, axis), 1, axis=[None, 0, -1])
on_shapes("atleast", lambda x, f: f(x), f=[np.atleast_1d, np.atleast_2d, np.atleast_3d])
on_shapes("atleast of two", lambda a, b: joined([*np.atleast_1d(a, b), *np.atleast_3d(a, b)]))
on_shapes("atleast_2d", lambda x: np.atleast_2d(x))
on_shapes("array_split", lambda x, axis: joined(np.array_split(x, 3, axis)), 1, axis=[0, -1])
on_shapes("hsplit", lambda x: joined(np.hsplit(x, [1, 2])), 1)
on_shapes("vsplit and dsplit", lambda x: joined(np.vsplit(x, [1]) + np.dsplit(x, [2])), 3)
on_shapes("repeat", lambda x, n, axis: np.repeat(x, n, axis), 1, n=[0, 2], axis=[None, 0, -1])
on_shapes("uneven repeat", lambda x: x.repeat(np.arange(len(x)) % 3, axis=0), 1)
on_shapes("delete", lambda x: np.delete(x, 0, -1), 1, empty=False)
on_shapes("tile", lambda x, reps: np.tile(x, reps), 0, 2, reps=[2, (2, 1), (1, 2, 2), 0])
on_shapes(
    "roll", lambda x, n, axis: np.roll(x, n, axis), 1, n=[1, -6, (1, 2)], axis=[None, 0, (0, -1)]
)
on_shapes("rollaxis", lambda x, axis, to: np.rollaxis(x, axis, to), 2, axis=[0, -1], to=[0, 2, -1])
on_shapes("rot90", lambda x, k, axes: np.rot90(x, k, axes), 2, k=[1, 2, -1], axes=[(0, 1), (-1, 0)])
on_shapes("flips", lambda x: np.fliplr(x) * np.flipud(x) + np.matrix_transpose(x).mT, 2)
on_shapes("Fortran's order", lambda x: x.ravel("F") * x.T.reshape(x.shape, order="F").ravel())
on_shapes("diag", lambda x, k: np.diag(x, k), 1, 2, k=[0, 1, -2])
on_shapes(
    "diagonal",
    lambda x, k: joined([np.diagonal(x, k, -1, 0), x.diagonal(), np.linalg.diagonal(x)]),
    2,
    k=[0, 1, -1],
)
on_shapes(
    "trace", lambda x, k: joined([np.trace(x, k), x.trace(), np.linalg.trace(x)]), 2, k=[0, 1, -1]
)
on_shapes("triangles", lambda x, k: np.tril(x, k) + 2 * np.triu(x * x, k), 1, k=[0, 1, -1])
on_shapes("select", lambda a, b: np.select([a > 0.7, b > 0.1], [b * b, a], one(a)))
on_shapes("broadcast_arrays", lambda a: joined(np.broadcast_arrays(a, a.sum(0))), 1)
on_shapes(
    "meshgrid",
    lambda a, b, way: joined(np.meshgrid(a, b[1:], indexing=way)),
    1,
    1,
    way=["xy", "ij"],
)
on_shapes(
    "linspace",
    lambda a, b, n, end, axis: np.linspace(a, b, n, end, axis=axis),
    0,
    2,
    n=[1, 4],
    end=[True, False],
    axis=[0, -1],
)
on_shapes(
    "pad by mode",
    lambda x, mode, widths: np.pad(x, widths, mode),
    1, 2, False, mode=["edge", "wrap", "reflect", "symmetric"], widths=[1, (0, 5)],
)  # fmt: skip
if hasattr(np, "unstack"):
    on_shapes("unstack", lambda x: joined(np.unstack(x, axis=-1)), 1, empty=False)


def with_indices(name, f):
    """f takes an array, positions in its first axis that depend on it, and a second array."""

    def build(draw):
        shape, count = draw(shapes(1, 2, empty=False)), draw(sides)
        fixed = draw(hnp.arrays(int, count, elements=one_axis(shape[0])))
        from_data = "from data" in name

        def g(x, y):
            first = (y.reshape(count, -1)[:, 0] > 0.1).astype(int) if count else 0
            return f(x, (fixed + first) % len(x) if from_data else fixed, y)

        return g, [shape, (count, *shape[1:])]

    CASES[name] = build


def added(x, key, y):
    if hasattr(x, "at"):
        return x.at[key].add(y)
    np.add.at(x := np.array(x), key, y)
    return x


def assigned(x, key, y):
    if hasattr(x, "at"):
        return x.at[key].set(y)
    (x := np.array(x))[key] = y
    return x


for source in ("", " from data"):
    with_indices(f"at add{source}", lambda x, i, y: added(np.sin(x), i, y * y))
    with_indices(f"at set{source}", lambda x, i, y: assigned(np.sin(x), i, y * y))
NOT_NATIVE.add("at set from data")
on_shapes("at a slice", lambda x: assigned(x, np.s_[..., 1:], np.sin(x[..., :1])), 1, empty=False)
on_shapes("at a mask", lambda x: added(assigned(x, x > 0.7, x.sum()), x < -0.3, np.sin(x.sum())), 1)
along_an_axis("cumprod", lambda x, axis: np.cumprod(x / 2, axis))
on_shapes(
    "take_along_axis",
    lambda x, axis: np.take_along_axis(x, (x > 0.1).astype(int) - 1, axis),
    1, 3, False, axis=[0, -1],
)  # fmt: skip
along_an_axis("sort", np.sort)
along_an_axis(
    "argsort",
    lambda x, axis: x * np.argsort(x, axis, kind="stable").reshape(x.shape).astype(x.dtype),
)
on_shapes("partition", lambda x, axis: np.partition(x, -1, axis), 1, 3, False, axis=[0, -1, None])
reduction("median", np.median, empty=False)
NOT_NATIVE |= {"sort", "argsort", "partition", "median"}
reduction("ptp", np.ptp, empty=False)
reduction("average", np.average, empty=False)
on_shapes(
    "weighted average",
    lambda x, w, axis: joined(np.average(x, axis, w + 3, True)),
    1,
    3,
    False,
    axis=[None, 0, -1],
)
on_shapes(
    "average along an axis",
    lambda x: np.average(x, -1, np.exp(x.reshape(-1, x.shape[-1])[0])),
    2,
    3,
    False,
)
on_shapes("diff", lambda x, n, axis: np.diff(x * x, n, axis), 1, n=[0, 1, 3], axis=[0, -1])
on_shapes("diff with ends", lambda x: np.diff(x, prepend=x.sum(), append=x * x), 1)


@case
def gradient(draw):
    shape, order = tuple(n + 3 for n in draw(shapes(1, 2))), draw(st.sampled_from([1, 2]))
    spacing = draw(st.sampled_from([[], [0.5], [np.arange(n) ** 1.5 for n in shape]]))
    return lambda x: np.stack(np.gradient(x, *spacing, edge_order=order)), [shape]


@case
def interp(draw):
    count = draw(sides) + 1
    options = draw(st.sampled_from([{}, {"left": 1.5, "right": -1}]))

    def f(x, gaps, heights):
        knots = np.cumsum(gaps / 9 + 0.6) - 1.37
        return np.interp(x, knots, heights, **options).astype(x.dtype)

    return f, [draw(shapes(0, 2)), (count,), (count,)]


@case
def periodic_interp(draw):
    knots = np.array([2.1, -0.77, 0.33])
    return lambda x, y: np.interp(x, knots, y, period=1.9).astype(x.dtype), [draw(shapes()), (3,)]


@case
def searchsorted(draw):
    knots, side = np.arange(draw(sides)) - 1.0, draw(st.sampled_from(["left", "right"]))
    return lambda x: x * np.searchsorted(knots, x, side).astype(x.dtype), [draw(shapes(1))]


@case
def convolve(draw):
    mode = draw(st.sampled_from(["full", "same", "valid"]))
    return lambda a, b: np.convolve(a, b, mode), [(draw(sides) + 1,), (draw(sides) + 1,)]


@case
def tensordot(draw):
    left, common, right = draw(shapes(0, 1)), draw(shapes(0, 2)), draw(shapes(0, 1))
    if draw(st.booleans()):
        return lambda a, b: np.tensordot(a, b, len(common)), [left + common, common + right]
    axes = list(range(len(common))), [-1 - i for i in range(len(common))]
    return lambda a, b: np.tensordot(a, b, axes), [common + left, right + common[::-1]]


on_shapes("inner", lambda a, b: joined([np.inner(a, b), np.vdot(a, b)]), 0, 2)
on_shapes(
    "vecdot", lambda a, b, axis: np.vecdot(a, b, axis=axis) + np.vecdot(a, a).sum(), 1, axis=[0, -1]
)
on_shapes(
    "einsum with lists", lambda a, b: np.einsum(a, [..., 30, 1], b, [..., 2, 1], [..., 2, 30]), 2
)
on_shapes("einsum with lists and no output", lambda a, b: np.einsum(a, [30, 1], b, [2, 1]), 2, 2)


@case
def kron(draw):
    return np.kron, [draw(shapes(0, 2)), draw(shapes(0, 1))][:: draw(st.sampled_from([1, -1]))]


@case
def cross(draw):
    left, right = broadcastable(draw, 2)
    return lambda a, b: joined([np.linalg.cross(a, b), np.cross(b, a * a, axisc=0)]), [
        (*left[-2:], 3),
        (*right[-2:], 3),
    ]


# ---- Linear algebra ----------------------------------------------------------------------------


def on_matrices(name, f, is_square=True, is_native=False, **options):
    """f takes a stack of matrices that are far from singular, and from having a value twice."""

    def build(draw):
        rows = draw(st.integers(1, 3))
        shape = (
            *draw(shapes(0, 1, empty=False)),
            rows,
            rows if is_square else draw(st.integers(1, 4)),
        )
        chosen = {key: draw(st.sampled_from(values)) for key, values in options.items()}
        middle = np.eye(*shape[-2:]) * (1 + np.arange(shape[-1]))
        return lambda x: f(x / 24 + middle.astype(x.dtype), **chosen), [shape]

    CASES[name] = build
    if not is_native:
        NOT_NATIVE.add(name)


def projector(columns):
    """What does not depend on the signs of columns, nor on turning them among each other."""
    return columns @ columns.mT


def from_svd(a, full):
    u, s, vt = np.linalg.svd(a, full)
    k = s.shape[-1]
    return joined(
        [
            u[..., :k] * s[..., None, :] ** 2 @ vt[..., :k, :],
            u[..., :k] ** 2,
            projector(u[..., k:]),
            projector(vt.mT[..., k:]),
        ]
    )


def from_qr(a, mode):
    q, r = np.linalg.qr(a, mode)
    k = min(a.shape[-2:])
    return joined([q[..., :k] ** 2, r**2, projector(q[..., k:]), np.linalg.qr(a, "r") ** 2])


on_matrices(
    "solve",
    lambda a: joined(
        [np.linalg.solve(a, np.sin(a[..., :2])), np.linalg.solve(a, a.ravel()[: a.shape[-1]])]
    ),
)
on_matrices("inv", np.linalg.inv)
on_matrices("det", np.linalg.det)
on_matrices("slogdet", lambda a: np.multiply(*np.linalg.slogdet(-a)))
on_matrices("cholesky", lambda a, upper: np.linalg.cholesky(a, upper=upper), upper=[False, True])
on_matrices("eigh", lambda a, side: joined([x**2 for x in np.linalg.eigh(a, side)]), side="LU")
on_matrices("eigvalsh", lambda a, side: np.linalg.eigvalsh(a, side), side="LU")
on_matrices("svd", from_svd, False, full=[False, True])
on_matrices(
    "singular values", lambda a: np.linalg.svd(a, compute_uv=False) * np.linalg.svdvals(a), False
)
on_matrices("qr", from_qr, False, mode=["reduced", "complete"])
on_matrices("pinv", lambda a, cut: np.linalg.pinv(a, cut), False, cut=[None, 0.41])
on_matrices(
    "matrix_power", lambda a, n: np.linalg.matrix_power(a / 3, n), is_native=True, n=[0, 1, 2, 5]
)
on_matrices("negative matrix_power", lambda a: np.linalg.matrix_power(a, -2))
on_matrices(
    "norms of singular values", lambda a, p: np.linalg.norm(a, p, (-2, -1)), False, p=[2, -2, "nuc"]
)
on_shapes(
    "vector norms",
    lambda x, p, keep: np.linalg.norm(np.exp(x), p, -1, keep) + np.linalg.vector_norm(x / 9),
    1, 3, False, p=[0, 1, 2, 3, 0.9, -1, np.inf, -np.inf], keep=[False, True],
)  # fmt: skip
on_shapes(
    "matrix norms",
    lambda x, p, keep: np.linalg.norm(x, p, (-1, 0), keep) + np.linalg.matrix_norm(x, ord=p).sum(),
    2, 3, False, p=["fro", 1, -1, np.inf, -np.inf], keep=[False, True],
)  # fmt: skip

on_shapes(
    "vmap",
    lambda a, b: vmap(lambda row, all: np.sin(row) * all.sum(0), (-1, None))(
        np.moveaxis(a, 0, -1), b
    ),
    1,
)


def queries(a, b):
    either, both = np.logical_or(a > 0.1, b > 0.1), np.logical_and(a > 0.1, np.logical_not(b > 0.1))
    answers = [np.any(both), np.all(either), np.isnan(a), np.isinf(a), np.isfinite(a), either]
    filled = np.full_like(a, np.ndim(a) + len(np.shape(a))) + np.ones_like(a) + np.zeros_like(a)
    return np.astype(sum(a * answer for answer in answers) + b * filled / (1 + np.size(a)), a.dtype)


on_shapes("queries", lambda a, b: np.reshape(queries(a, b), -1), 1)
on_shapes("take", lambda x: np.take(np.transpose(x), [0, -1, 0], -1), 1, 3, False)
