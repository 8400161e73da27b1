"""A step of fit on small nets, against JAX with all epochs inside one jitted lax.scan.

Compiling is left out on both sides. fit's own checks and tracing are included.
"""

import copy

import jax
import jax.numpy as jnp
import numpy as np

from tinygrad_bp import datasets, fit, manual_seed, nn, optim

from .models import Gated, RadialBasis, jax_state, jax_step, mlp
from .timing import heading, medians, ratio_row

rng = np.random.default_rng(0)
manual_seed(0)


def jax_trainer(model, loss, adam, lr, epochs):
    step = jax_step(model, loss, adam, lr)

    @jax.jit
    def train(state, x, y):
        def epoch(state, _):
            state, values = jax.lax.scan(step, state, (x, y))
            return state, values.mean()

        return jax.lax.scan(epoch, state, length=epochs)

    return train


def compare(work, model, loss, x, y, batch_size=1, adam=False, steps=20_000, lr=None, **options):
    lr = lr or (0.002 if adam else 0.02)
    epochs = steps * batch_size // len(x)
    state = jax_state(model, adam)
    batches = [jnp.asarray(a.reshape(-1, batch_size, *a.shape[1:])) for a in (x, y)]
    train = jax_trainer(model, loss, adam, lr, epochs)

    def ours(**options):
        twin = copy.deepcopy(model)
        optimizer = (optim.Adam if adam else optim.SGD)(twin.parameters(), lr)
        options = {"shuffle": False, "compile": True} | options
        return fit(twin, loss, optimizer, x, y, epochs, batch_size, **options).loss

    def theirs():
        return jax.block_until_ready(train(state, *batches))[1]

    np.testing.assert_allclose(ours()[:3], theirs()[:3], rtol=1e-8 if x.dtype == float else 1e-3)
    ratio_row(work, *medians(lambda: ours(**options), theirs), epochs * len(x) // batch_size)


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
