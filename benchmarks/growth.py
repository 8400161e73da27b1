"""Time and peak memory at ten times the size. Each run is a new process; this needs Linux."""

import contextlib
import io
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from tinygrad_bp import Value, cli, fit, nn, optim

from .timing import duration, heading, python, row

rng = np.random.default_rng(0)


def additions(count):
    total = Value(0.0)
    for _ in range(count):
        total = total + 1
    total.backward()


def every_row(count):
    x = np.tanh(Value(np.ones((count, 50))))
    sum(x[i].sum() for i in range(count)).backward()


def recurrence(count):
    weight, h = Value(np.eye(100)), Value(np.ones(100))
    weight.data *= 0.9
    for _ in range(count):
        h = np.tanh(weight @ h)
    h.sum().backward()


def small_job(rows):
    model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))
    return (
        model,
        nn.mse_loss,
        optim.SGD(model.parameters(), 0.01),
        rng.random((rows, 4)),
        rng.random((rows, 3)),
    )


def eager_steps(count):
    model, loss, optimizer, [x], [y] = small_job(1)
    for _ in range(count):
        optimizer.zero_grad()
        loss(model(x), y).backward()
        optimizer.step()


def calls_of_fit(count):
    for _ in range(count):
        fit(*small_job(100), epochs=5, compile=True)


def large_net(library):
    if library == "PyTorch":
        import torch

        layers, optimizers, loss, convert = (
            torch.nn,
            torch.optim,
            torch.nn.functional.cross_entropy,
            torch.tensor,
        )
    else:
        layers, optimizers, loss, convert = nn, optim, nn.cross_entropy, np.asarray
    x, y = convert(rng.random((512, 784), np.float32)), convert(rng.integers(0, 10, 512))

    def train(hidden=1024):
        dtype = {"dtype": x.dtype}
        model = layers.Sequential(
            layers.Linear(784, hidden, **dtype), layers.ReLU(), layers.Linear(hidden, 10, **dtype)
        )
        optimizer = optimizers.SGD(model.parameters(), lr=0.01)
        for _ in range(20):
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()

    train(hidden=2)  # whatever is loaded on first use is not the net's
    return train


def table(count, folder):
    path = Path(folder, "table.csv")
    with open(path, "w") as file:
        print("id,a,b,c,d,e,f,colour,class", file=file)
        for i in range(count):
            x = rng.normal(size=6).round(4)
            print(
                i,
                *x,
                ["red", "green", "blue"][i % 3],
                "yes" if x[0] * x[1] > x[2] else "no",
                sep=",",
                file=file,
            )
    return partial(cli.main, ["train", str(path), "--out", str(Path(folder, "model.npz"))])


WORKS = {
    "a chain of additions": (additions, 100_000),
    "`x[i]` for every row": (every_row, 5000),
    "steps of a recurrent net with one weight": (recurrence, 2000),
    "rows in `fit`, 10 epochs": (lambda rows: fit(*small_job(rows), epochs=10), 100_000),
    "epochs in `fit`, 100 rows": (lambda epochs: fit(*small_job(100), epochs=epochs), 10_000),
    "eager steps": (eager_steps, 100_000),
    "calls of `fit`": (calls_of_fit, 100),
    "rows in `tinygrad-bp train`": (table, 20_000),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, size=None):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        if name not in WORKS:
            work = large_net(name)
        else:
            work = (
                table(int(size), folder)
                if WORKS[name][0] is table
                else partial(WORKS[name][0], int(size))
            )
        before, start = megabytes("VmRSS"), time.perf_counter()
        work()
        taken = time.perf_counter() - start
    print(taken, megabytes("VmHWM") - before, megabytes("VmHWM"))


def measured(*arguments):
    return list(map(float, python("-m", __spec__.name, *arguments).split()))


if sys.argv[1:]:
    measure(*sys.argv[1:])
else:
    heading("growing", "from", "time", "at ten times", "added memory", "at ten times")
    for name, (_, size) in WORKS.items():
        small, large = measured(name, size), measured(name, 10 * size)
        row(
            name,
            f"{size:,}",
            duration(small[0]),
            duration(large[0]),
            f"{small[1]:.0f} MB",
            f"{large[1]:.0f} MB",
        )
    print()
    heading("784-1024-10, batch 512, float32", "memory added by training", "peak of the process")
    for library in ("tinygrad_bp", "PyTorch"):
        row(library, *[f"{size:.0f} MB" for size in measured(library)[1:]])
