"""Whole training jobs, generated: a model of random steps, with its data, loss and optimizer.

A step is built from an example of the tensor so far, whose first axis is the batch's. It gives a
function of that tensor, which must work for a batch of any size.
"""

import math
from typing import NamedTuple

import numpy as np
from cases import CASES, NOT_NATIVE
from hypothesis import strategies as st

from tinygrad_bp import Value, grad, nn, no_grad, ops, optim, vmap

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33]  # around each width of vector
LARGEST_SAMPLE = 700  # elements
STEPS = {}


def step(function):
    STEPS[function.__name__] = function


class Model(nn.Module):
    def __init__(self, example, recipe, outputs, dtypes):
        self.dtypes, self.parts, self.steps = dtypes, [], []
        with no_grad(), np.errstate(all="ignore"):
            tensors = [Value(example, requires_grad=False)]
            if example.dtype.kind != "f":
                self.rng = np.random.default_rng(0)
                self.steps.append(self.hold(nn.Embedding(5, 3, dtype=dtypes[0])))
                tensors.append(self.steps[0](example))
            for name, seed in [*recipe, ("head", 0)]:
                self.rng, self.tensors = np.random.default_rng(seed), tensors
                h = tensors[-1]
                if isinstance(name, Case):
                    self.steps.append(through_a_case(self, h, name))
                else:
                    self.steps.append(
                        head(self, h, outputs) if name == "head" else STEPS[name](self, h)
                    )
                tensors.append(self.steps[-1](h))
                if tensors[-1][0].size > LARGEST_SAMPLE and name != "head":
                    self.steps.append(lambda h: h.reshape(len(h), -1)[:, -LARGEST_SAMPLE::3])
                    tensors.append(self.steps[-1](tensors[-1]))
        del self.rng
        self.tensors = []

    def forward(self, x):
        self.tensors.append(x)
        try:
            for function in self.steps:
                self.tensors.append(function(self.tensors[-1]))
            return self.tensors[-1]
        finally:
            self.tensors.clear()

    def hold(self, part):
        self.parts.append(part)
        return part

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def weight(self, *shape, inputs=1, **options):
        data = self.rng.normal(size=shape) / math.sqrt(inputs)
        return self.hold(Value(data, dtype=self.pick(*self.dtypes), **options))

    def length(self):
        return self.pick(*LENGTHS)

    def axis(self, h):
        """One after the batch's, of `at_least_2d(h)`."""
        return int(self.rng.integers(1, max(h.ndim, 2)))


def at_least_2d(h):
    return h if h.ndim > 1 else h[:, None]


def head(model, h, outputs):
    flat = h[0].size
    weight = model.weight(flat, math.prod(outputs))
    return lambda h: (h.reshape(len(h), flat) @ weight / flat**0.5).reshape(len(h), *outputs)


class Case(NamedTuple):
    """One of the table in cases.py, with the arguments that were drawn for it."""

    name: str
    function: object
    shapes: list


def through_a_case(model, h, case):
    """Each sample gives the case's arguments, between -2 and 2, and has its result added on."""
    flat = h[0].size
    weights = [model.weight(flat, math.prod(shape), inputs=flat) for shape in case.shapes]
    offsets = [model.rng.uniform(-1, 1, shape).astype(h.dtype) for shape in case.shapes]

    def of_one_sample(sample):
        parts = zip(weights, offsets, strict=True)
        arguments = [np.tanh(sample.ravel() @ w).reshape(b.shape) + b for w, b in parts]
        result = case.function(*arguments)
        return sample + np.arctan(result).sum() / max(result.size, 1)

    return vmap(of_one_sample)


# ---- Products ----------------------------------------------------------------------------------


@step
def linear(model, h):
    n_in, dtype = at_least_2d(h).shape[-1], model.pick(*model.dtypes)
    layer = model.hold(nn.Linear(n_in, model.length(), model.pick(True, False), dtype=dtype))
    layer.weight.requires_grad = model.pick(True, True, False)
    return lambda h: layer(at_least_2d(h))


@step
def tied(model, h):
    n = at_least_2d(h).shape[-1]
    weight = model.weight(n, model.length(), inputs=n)
    return lambda h: np.tanh(at_least_2d(h) @ weight) @ weight.T


@step
def contract(model, h):
    letters, axis = "abcdefghij"[: at_least_2d(h).ndim], model.axis(h)
    n = at_least_2d(h).shape[axis]
    weight = model.weight(model.length(), n, inputs=n)
    subscripts = f"{letters},z{letters[axis]}->{letters.replace(letters[axis], 'z')}"
    return lambda h: np.einsum(subscripts, at_least_2d(h), weight)


@step
def attention(model, h):
    def attend(h):
        h = at_least_2d(h)  # with two axes, the samples of a batch attend to each other
        scores = np.tanh(h @ h.swapaxes(-1, -2) / h.shape[-1])
        return np.where(np.tri(h.shape[-2], dtype=bool), scores, -np.inf).softmax() @ h

    return attend


@step
def outer(model, h):
    weight = model.weight(model.pick(2, 3, 5, 8))
    return lambda h: h[..., None] * weight if h.ndim < 5 else h


# ---- Elementwise -------------------------------------------------------------------------------


@step
def smooth(model, h):
    return model.pick(
        np.tanh, np.sin, np.arctan, ops.sigmoid, ops.softplus,
        lambda h: np.exp(-h * h), lambda h: np.log1p(h * h), lambda h: h / np.sqrt(1 + h**2),
    )  # fmt: skip


@step
def kinked(model, h):
    return model.pick(
        lambda h: (h - 0.01).relu(),
        lambda h: abs(h - 0.01),
        lambda h: np.clip(h, -0.7, 0.6),
        lambda h: np.where(h > 0.11, np.log(h + 0.89), h - 0.11),
    )


@step
def broadcast(model, h):
    shape = [model.pick(n, 1) for n in h.shape[model.rng.integers(1, h.ndim + 1) :]]
    weight, combine = model.weight(*shape), model.pick(np.add, np.multiply, np.logaddexp)
    return lambda h: combine(h, weight)


@step
def skip(model, h):
    earlier = [i for i, t in enumerate(model.tensors) if i or len(model.steps) == 0]
    position = model.pick(*earlier)

    def join(h):
        other = model.tensors[position]
        if other.shape != h.shape:
            other = other.reshape(len(h), -1).mean(axis=1).reshape(-1, *[1] * (h.ndim - 1))
        return h * np.cos(other) + other

    return join


@step
def dropout(model, h):
    return model.hold(nn.Dropout(0.25))


@step
def second_derivative(model, h):
    weight = model.weight(*h.shape[1:][-1:])
    slope = grad(lambda t: (np.sin(t * weight) * np.tanh(t.mean(axis=-1, keepdims=True))).sum())
    return model.pick(slope, grad(lambda t: np.tanh(slope(t)[::-1]).sum()))


@step
def buffer(model, h):
    running = model.weight(*h.shape[1:], requires_grad=False)

    def centre(h):
        centred = h - running
        running.data = 0.9 * running.data + 0.1 * h.data.mean(axis=0)
        return centred

    return centre


# ---- Views and indices -------------------------------------------------------------------------


@step
def transpose(model, h):
    axes = [0, *(1 + model.rng.permutation(h.ndim - 1)).tolist()]
    return lambda h: h.transpose(axes)


@step
def reshape(model, h):
    left, shape = h[0].size, []
    for _ in range(model.rng.integers(3)):
        shape.append(model.pick(*[n for n in range(1, left + 1) if left % n == 0]))
        left //= shape[-1]
    return lambda h: h.reshape(len(h), *shape, left)


@step
def through_the_batch(model, h):
    return model.pick(
        lambda h: h.T.reshape(h.shape),
        lambda h: np.sin(h.ravel()[::-1]).reshape(h.shape),
        lambda h: h - h.mean(axis=0) / 2,
        lambda h: np.cumsum(h, axis=0) / len(h),
        lambda h: h * np.tanh(h[np.arange(len(h)) // 2]),
    )


@step
def sliced(model, h):
    def entry(n):
        start, stride = int(model.rng.integers(n)), model.pick(1, 1, 2, 3, -1, -2)
        return model.pick(slice(None), slice(start, None, stride), start - n)

    key = [slice(None), *map(entry, h.shape[1:])]
    return lambda h: h[tuple(key)]


@step
def gather(model, h):
    shape, axis = at_least_2d(h).shape, model.axis(h)
    key = [slice(None)] * len(shape)
    count = model.pick((model.length(),), (2, 3))
    for chosen in {axis, model.axis(h)}:  # two of them must be neighbours, to keep the batch first
        if abs(chosen - axis) <= 1:
            key[chosen] = model.rng.integers(-shape[chosen], shape[chosen], count)
    return lambda h: at_least_2d(h)[tuple(key)]


@step
def gather_by_data(model, h):
    table = model.weight(4, *h.shape[1:][-1:])

    def look_up(h):
        flat = model.tensors[0].reshape(len(h), -1)
        rows = (flat[:, 0] > 0.5) * 1 + (flat[:, -1] > 1.5) * -3
        return h + (
            table[rows].reshape(len(h), *[1] * (h.ndim - 2), -1) if h.ndim > 1 else table[rows]
        )

    return look_up


@step
def join(model, h):
    axis, how = model.axis(h), model.pick(np.concatenate, np.stack)
    return lambda h: how([at_least_2d(h), np.flip(np.sin(at_least_2d(h)), axis)], axis)


@step
def windows(model, h):
    axis, width = model.axis(h), model.pick(2, 3)
    weight = model.weight(width, inputs=width)
    margins = [(1, 1) if i == axis else (0, 0) for i in range(max(h.ndim, 2))]
    view = np.lib.stride_tricks.sliding_window_view
    return lambda h: view(np.pad(at_least_2d(h), margins), width, axis) @ weight


@step
def convolve(model, h):
    stride, dilation, groups = (model.pick(1, 2) for _ in range(3))
    options = {"stride": stride, "padding": 2, "dilation": dilation, "groups": groups}
    layer = model.hold(nn.Conv2d(2, model.pick(2, 4), (2, 3), **options, dtype=model.dtypes[0]))
    width = at_least_2d(h).shape[-1]
    return lambda h: layer(np.stack([h, np.sin(h)], 1).reshape(len(h), 2, -1, width))


@step
def recur(model, h):
    kind, width = model.pick(nn.RNN, nn.GRU, nn.LSTM), at_least_2d(h).shape[-1]
    layer = model.hold(kind(width, model.length(), batch_first=True, dtype=model.dtypes[0]))
    return lambda h: layer(h.reshape(len(h), -1, width)[:, :3])[0]


# ---- Reductions --------------------------------------------------------------------------------


@step
def reduce(model, h):
    axes, keepdims = tuple({model.axis(h), model.axis(h)}), model.pick(True, False)
    function = model.pick(
        np.mean, np.var, ops.logsumexp,
        lambda h, **options: np.sum(h / 9, **options),
        lambda h, **options: np.prod(1 + np.tanh(h) / 99, **options),
    )  # fmt: skip
    return lambda h: function(at_least_2d(h), axis=axes, keepdims=keepdims)


@step
def extreme(model, h):
    axis, function = model.axis(h), model.pick(np.max, np.min)
    apart = model.weight(*at_least_2d(h).shape[1:])  # so that rounding decides no tie
    return lambda h: function(at_least_2d(h) + apart, axis=axis)


@step
def normalise(model, h):
    axis, dtype = model.axis(h), model.pick(*model.dtypes)
    function = model.pick(
        model.hold(nn.LayerNorm(at_least_2d(h).shape[axis:], eps=0.1, dtype=dtype)),
        lambda h: h.softmax(axis),
        lambda h: h.log_softmax(axis),
        lambda h: h / (1 + np.linalg.norm(h + 0.3, axis=axis, keepdims=True)),
        lambda h: np.cumsum(h, axis) / h.shape[axis],
    )
    return lambda h: function(at_least_2d(h))


# ---- The job -----------------------------------------------------------------------------------

# The steps are short, since a run that is thrown about magnifies rounding without limit.
OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.003),
    "momentum": lambda p: optim.SGD(p, 0.001, 0.9, 0.01, nesterov=True),
    "adam": lambda p: optim.Adam(p, 0.003, eps=0.01),
}


class Job(NamedTuple):
    """Plain data, so that Hypothesis can print and shrink it."""

    inputs: tuple
    targets: tuple
    recipe: list
    loss: str
    optimizer: str
    dtypes: tuple
    integers: bool
    batch_size: int
    batches: int
    left_over: int
    seed: int

    @property
    def is_native(self):
        return not any(isinstance(x, Case) and x.name in NOT_NATIVE for x, _ in self.recipe)

    def build(self, dtypes=None):
        """(model, loss, x, y); the same on every call, given the same `manual_seed`."""
        rng, dtypes = np.random.default_rng(self.seed), dtypes or self.dtypes
        rows = self.batch_size * self.batches + self.left_over % self.batch_size
        x = rng.normal(size=(rows, *self.inputs)).astype(dtypes[0])
        if self.integers:
            x = rng.integers(0, 5, x.shape).astype(rng.choice(["u1", "i4", "i8"]))
        y, outputs = rng.random((rows, *self.targets)).astype(dtypes[-1]), self.targets
        if self.loss == "cross_entropy":
            y, outputs = rng.integers(0, 3, y.shape), (*outputs, 3)
        return Model(x[:3], self.recipe, outputs, dtypes), getattr(nn, self.loss), x, y


def _samples(largest):
    shapes = st.lists(st.sampled_from(LENGTHS), max_size=3).map(tuple)
    return shapes.filter(lambda shape: math.prod(shape) <= largest)


@st.composite
def _cases(draw):
    name = draw(st.sampled_from(list(CASES)))
    return Case(name, *CASES[name](draw))


_steps = st.sampled_from([*STEPS, *[None] * 10]).flatmap(lambda x: st.just(x) if x else _cases())
_seeds = st.integers(0, 2**16)
jobs = st.builds(
    Job,
    inputs=_samples(LARGEST_SAMPLE),
    targets=_samples(100),
    recipe=st.lists(st.tuples(_steps, _seeds), min_size=1, max_size=7),
    loss=st.sampled_from(["mse_loss", "cross_entropy", "binary_cross_entropy_with_logits"]),
    optimizer=st.sampled_from(list(OPTIMIZERS)),
    dtypes=st.sampled_from([("f8",), ("f8",), ("f4",), ("f4", "f8")]),
    integers=st.sampled_from([False] * 5 + [True]),
    batch_size=st.sampled_from(LENGTHS),
    batches=st.integers(2, 3),
    left_over=st.integers(0, 9),
    seed=_seeds,
)
