"""compile=None against the best of the three backends. Each run is the first of a new process."""

import itertools
import statistics
import sys
import time

import numpy as np

from tinygrad_bp import fit, manual_seed, nn, optim

from .timing import duration, heading, python, row

# sizes, batch size, optimizer, numbers of steps
JOBS = [
    ([4, 16, 3], 1, "SGD", [20, 200, 2000, 20_000]),
    ([20, 100, 3], 32, "Adam", [100, 1000, 10_000]),
    ([8] * 41, 4, "SGD", [50, 500, 5000]),
    ([128, 128, 10], 64, "SGD", [100, 5000]),
    ([784, 256, 10], 128, "Adam", [300]),
]
CHOICES = [None, False, "numpy", "native"]


def run(job, steps, choice):
    sizes, batch_size, optimizer, _ = JOBS[job]
    manual_seed(0)
    layers = [layer for n in itertools.pairwise(sizes) for layer in (nn.Linear(*n), nn.Tanh())]
    model, rng = nn.Sequential(*layers), np.random.default_rng(0)
    x, y = (rng.random((10 * batch_size, size)) for size in (sizes[0], sizes[-1]))
    optimizer = getattr(optim, optimizer)(model.parameters(), lr=0.001)
    start = time.perf_counter()
    history = fit(
        model, nn.mse_loss, optimizer, x, y, steps // 10, batch_size, compile=CHOICES[choice]
    )
    print(time.perf_counter() - start, history.backend, history.loss[-1])


def compare():
    heading("net", "steps", "eager", "NumPy", "native", "default", "against the best")
    for job, (sizes, batch_size, optimizer, lengths) in enumerate(JOBS):
        for steps in lengths:
            runs = [
                [python("-m", __spec__.name, job, steps, choice).split() for choice in range(4)]
                for _ in range(3)
            ]
            np.testing.assert_allclose(
                [float(result[2]) for result in runs[0]], float(runs[0][0][2])
            )
            default, *others = (statistics.median(float(r[i][0]) for r in runs) for i in range(4))
            net = (
                "-".join(map(str, sizes))
                if len(sizes) < 9
                else f"{len(sizes) - 1} layers of {sizes[0]}"
            )
            chosen = f"{duration(default)} ({runs[0][0][1]})"
            row(
                f"{net}, batch {batch_size}, {optimizer}",
                steps,
                *map(duration, others),
                chosen,
                f"{default / min(others):.2f}",
            )


if sys.argv[1:]:
    run(*map(int, sys.argv[1:]))
else:
    compare()
