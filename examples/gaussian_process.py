"""A Gaussian process whose length, height and noise are fitted to the data.

The likelihood is plain NumPy with a Cholesky factor in it, and value_and_grad differentiates that.
SciPy's L-BFGS does the fitting if it is installed, and Adam otherwise.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import common
import numpy as np

from tinygrad_bp import Value, jit, optim, value_and_grad

POINTS, NOISE = 100, 0.1


def truth(x: np.ndarray) -> np.ndarray:
    return np.sin(3 * x) * np.exp(-x * x / 4)


def kernel(a: np.ndarray, b: np.ndarray, length: Any, height: Any) -> Any:
    """The covariance of the function at two places falls off with their distance."""
    return height**2 * np.exp(-0.5 * (a[:, None] - b) ** 2 / length**2)


def surprise(logs: Any, x: np.ndarray, y: np.ndarray) -> Any:
    """Minus the log-likelihood of y. The settings come as logarithms, so they stay positive."""
    length, height, noise = np.exp(logs)
    factor = np.linalg.cholesky(kernel(x, x, length, height) + noise**2 * np.eye(len(x)))
    whitened = np.linalg.solve(factor, y)
    return whitened @ whitened / 2 + np.log(np.diag(factor)).sum() + len(x) / 2 * np.log(2 * np.pi)


def minimum(function: Callable[..., Any], start: np.ndarray, steps: int) -> np.ndarray:
    """`function` gives a value and its gradient."""
    if find_spec("scipy") is not None:
        from scipy.optimize import minimize

        print("fitting by L-BFGS")
        options = {"jac": True, "method": "L-BFGS-B", "options": {"maxiter": steps}}
        return minimize(lambda logs: [x.data for x in function(logs)], start, **options).x

    print("fitting by Adam")
    logs = Value(start)
    optimizer = optim.Adam([logs], lr=0.05)
    for _ in range(steps):
        _, logs.grad = function(logs.data)
        optimizer.step()
    return logs.data


def main() -> None:
    args = common.options(__doc__, epochs=200).parse_args()
    rng = np.random.default_rng(args.seed)
    x = rng.uniform(-3, 3, POINTS)
    y = truth(x) + NOISE * rng.normal(size=POINTS)

    function = value_and_grad(lambda logs: surprise(logs, x, y))
    logs = minimum(function if args.eager else jit(function), np.log([1, 1, 0.5]), args.epochs)
    length, height, noise = np.exp(logs)
    print(f"length {length:.3f}, height {height:.3f}, noise {noise:.3f} (truly {NOISE})")

    # What the data say about the function at other places.
    places = np.linspace(-3.5, 3.5, 300)
    across = kernel(x, places, length, height)
    weights = np.linalg.solve(kernel(x, x, length, height) + noise**2 * np.eye(POINTS), across)
    mean, deviation = y @ weights, np.sqrt(height**2 - (across * weights).sum(axis=0))

    if plt := common.pyplot(args):
        axes = plt.figure("gaussian_process").gca()
        axes.fill_between(places, mean - 2 * deviation, mean + 2 * deviation, alpha=0.25, lw=0)
        axes.plot(places, mean, label="mean, and two deviations")
        axes.plot(places, truth(places), "--", color="0.4", label="true function")
        axes.scatter(x, y, s=8, color="black", label="data")
        axes.set(title="A fitted Gaussian process", xlabel="x", ylabel="y")
        axes.legend()
        common.save_pictures(plt, args)
    errors = (mean - truth(places))[abs(places) < 3]
    print(f"root mean square error: {np.sqrt(np.mean(errors**2)):.4f}")


if __name__ == "__main__":
    main()
