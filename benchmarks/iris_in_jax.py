"""The experiment of examples/iris.py in JAX, with the same splits and starting weights."""

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", True)
table = np.loadtxt("tinygrad_bp/datasets/iris.dat")
x, y = table[:, :4], table[:, 4].astype(int) - 1


def forward(params, x):
    w, b, v, c = params
    return jax.nn.sigmoid(jax.nn.sigmoid(x @ w.T + b) @ v.T + c)


def step(params, sample):
    loss, grads = jax.value_and_grad(
        lambda p: 0.5 * jnp.sum((forward(p, sample[0]) - sample[1]) ** 2)
    )(params)
    return [p - 0.2 * g for p, g in zip(params, grads, strict=True)], loss


@jax.jit
def one_round(params, x, y, x_test):
    def epoch(params, _):
        params, losses = jax.lax.scan(step, params, (x, y))
        return params, losses.mean()

    params, losses = jax.lax.scan(epoch, params, length=1000)
    return forward(params, x_test).argmax(axis=1), losses


rng, accuracies, first_losses = np.random.default_rng(0), [], []
for _ in range(10):
    train, test = np.split(rng.permutation(150), [105])
    starts = [(0.2, (16, 4)), (0.2, 16), (2, (3, 16)), (2, 3)]
    params = [rng.uniform(-bound, bound, shape) for bound, shape in starts]
    predicted, losses = one_round(params, x[train], np.eye(3)[y[train]], x[test])
    accuracies.append(np.mean(np.asarray(predicted) == y[test]))
    first_losses.append(np.asarray(losses)[0])
print(f"epoch    1  {np.mean(first_losses):.4f}")
print(f"test accuracy: {np.mean(accuracies):.1%}")
