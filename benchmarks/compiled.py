"""A step of fit on small nets, against JAX with all epochs inside one jitted lax.scan.

Compiling is left out on both sides. fit's own checks and tracing are included.
"""

import copy
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from tinygrad_bp import Value, datasets, fit, manual_seed, nn, optim

from .timing import heading, medians, ratio_row

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
manual_seed(0)


class RadialBasis(nn.Module):
    def __init__(self, inputs, count):
        self.centres, self.log_width = (
            Value(rng.normal(size=(count, inputs))),
            Value(np.zeros(count)),
        )

    def forward(self, x):
        return np.exp(-np.sum((x[:, None] - self.centres) ** 2, axis=-1) * np.exp(-self.log_width))


class Gated(nn.Module):
    def __init__(self, inputs, outputs):
        self.both = nn.Linear(inputs, 2 * outputs)

    def forward(self, x):
        signal, gate = np.split(self.both(x), 2, axis=-1)
        return np.tanh(signal) * gate.sigmoid()


def jax_gated(x, weight, bias):
    signal, gate = jnp.split(x @ weight.T + bias, 2, axis=-1)
    return jnp.tanh(signal) * jax.nn.sigmoid(gate)


JAX_LAYERS = {
    nn.Linear: lambda x, weight, bias: x @ weight.T + bias,
    nn.Sigmoid: jax.nn.sigmoid,
    nn.Tanh: jnp.tanh,
    nn.ReLU: jax.nn.relu,
    nn.LayerNorm: lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
    RadialBasis: lambda x, c, w: jnp.exp(-jnp.sum((x[:, None] - c) ** 2, axis=-1) * jnp.exp(-w)),
    Gated: jax_gated,
}
JAX_LOSSES = {
    nn.half_squared_error: lambda o, y: 0.5 * jnp.sum((o - y) ** 2) / len(o),
    nn.mse_loss: lambda o, y: jnp.mean((o - y) ** 2),
    nn.binary_cross_entropy: lambda z, y: jnp.mean(jax.nn.softplus(z) - y * z),
    nn.cross_entropy: lambda z, y: (
        -jnp.take_along_axis(jax.nn.log_softmax(z), y[:, None], 1).mean()
    ),
}


def jax_trainer(model, loss, adam, lr, epochs):
    kinds = [type(layer) for layer in (model[:-1] if loss is nn.binary_cross_entropy else model)]

    def objective(params, x, y):
        for kind, own in zip(kinds, params, strict=False):
            x = JAX_LAYERS[kind](x, *own)
        return JAX_LOSSES[loss](x, y)

    def sgd_step(params, batch):
        value, grads = jax.value_and_grad(objective)(params, *batch)
        return jax.tree.map(lambda p, g: p - lr * g, params, grads), value

    def adam_step(state, batch):
        params, mean, square, t = state
        value, grads = jax.value_and_grad(objective)(params, *batch)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, grads)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, grads)

        def moved(p, m, v):
            return p - lr * (m / (1 - 0.9**t)) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)

        return (jax.tree.map(moved, params, mean, square), mean, square, t + 1), value

    @jax.jit
    def train(params, x, y):
        def epoch(state, _):
            state, values = jax.lax.scan(adam_step if adam else sgd_step, state, (x, y))
            return state, values.mean()

        zeros = jax.tree.map(jnp.zeros_like, params)
        state = (params, zeros, zeros, jnp.ones((), x.dtype)) if adam else params
        return jax.lax.scan(epoch, state, length=epochs)

    return train


def compare(work, model, loss, x, y, batch_size=1, adam=False, steps=20_000, lr=None, **options):
    lr = lr or (0.002 if adam else 0.02)
    epochs = steps * batch_size // len(x)
    params = [[jnp.asarray(p.data) for p in layer.parameters()] for layer in model]
    batches = [jnp.asarray(a.reshape(-1, batch_size, *a.shape[1:])) for a in (x, y)]
    train = jax_trainer(model, loss, adam, lr, epochs)

    def ours(**options):
        twin = copy.deepcopy(model)
        optimizer = (optim.Adam if adam else optim.SGD)(twin.parameters(), lr)
        options = {"shuffle": False, "compile": True} | options
        return fit(twin, loss, optimizer, x, y, epochs, batch_size, **options).loss

    def theirs():
        return jax.block_until_ready(train(params, *batches))[1]

    np.testing.assert_allclose(ours()[:3], theirs()[:3], rtol=1e-8 if x.dtype == float else 1e-3)
    ratio_row(work, *medians(lambda: ours(**options), theirs), epochs * len(x) // batch_size)


def mlp(sizes, activation, last=None):
    layers = [layer for n in itertools.pairwise(sizes) for layer in (nn.Linear(*n), activation())]
    return nn.Sequential(*layers[:-1], *([last()] if last else []))


def random_job(model, inputs, outputs, batch_size, classes=False, dtype=np.float64):
    x = rng.normal(size=(batch_size * 16, inputs)).astype(dtype)
    y = (
        rng.integers(0, outputs, len(x))
        if classes
        else rng.normal(size=(len(x), outputs)).astype(dtype)
    )
    return model.astype(dtype), nn.cross_entropy if classes else nn.mse_loss, x, y, batch_size


heading("step of `fit`", "tinygrad_bp", "JAX", "speed-up")
x, y = datasets.iris()
rows = rng.permutation(150)[:105]
iris = mlp([4, 16, 3], nn.Sigmoid, nn.Sigmoid), nn.half_squared_error, x[rows], np.eye(3)[y[rows]]
compare("Iris 4-16-3", *iris, steps=105_000, lr=0.2)
compare("the same, and only ours shuffles", *iris, steps=105_000, lr=0.2, shuffle=True)
for name, callback in {"until": lambda history: False, "schedule": lambda epoch: 1.0}.items():
    work = f"the same, and only ours asks `{name}`"
    compare(work, *iris, steps=105_000, lr=0.2, **{name: callback})
x, y = datasets.rules()
rules = mlp([3, 10, 1], nn.Sigmoid, nn.Sigmoid), nn.binary_cross_entropy
compare("rules 3-10-1", *rules, (x - x.mean(0)) / x.std(0), y[:, None] * 1.0, steps=100_000, lr=0.1)

for sizes, activation, batch_size, adam, classes, dtype in [
    ([2, 8, 1], nn.Tanh, 4, False, False, np.float64),
    ([8, 32, 4], nn.ReLU, 1, True, True, np.float64),
    ([10, 24, 24, 3], nn.Tanh, 8, True, False, np.float64),
    ([13, 50, 3], nn.ReLU, 32, True, True, np.float64),
    ([16, 32, 16], nn.Sigmoid, 32, False, False, np.float32),
    ([30, 20, 10, 2], nn.ReLU, 16, False, True, np.float32),
]:
    work = f"{'-'.join(map(str, sizes))} {activation.__name__}, batch {batch_size}, "
    work += f"{'Adam' if adam else 'SGD'}, {np.dtype(dtype)}"
    job = random_job(mlp(sizes, activation), sizes[0], sizes[-1], batch_size, classes, dtype)
    compare(work, *job, adam=adam)

radial = nn.Sequential(RadialBasis(2, 30), nn.Linear(30, 2))
compare("own radial-basis layer, batch 16, Adam", *random_job(radial, 2, 2, 16, True), adam=True)
gated = nn.Sequential(Gated(6, 20), nn.LayerNorm(20), nn.Linear(20, 1))
compare("own gated layer and LayerNorm, batch 8, SGD", *random_job(gated, 6, 1, 8))

# Shapes drawn afresh on every run, so that nothing can have been tuned to them.
fresh = np.random.default_rng()
for _ in range(3):
    sizes = fresh.integers(2, 24, fresh.integers(3, 5)).tolist()
    batch_size, adam = int(fresh.integers(1, 33)), bool(fresh.integers(2))
    work = f"drawn at random: {'-'.join(map(str, sizes))} Tanh, batch {batch_size}, "
    work += "Adam" if adam else "SGD"
    compare(work, *random_job(mlp(sizes, nn.Tanh), sizes[0], sizes[-1], batch_size), adam=adam)
