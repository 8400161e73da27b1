"""Plain Python loops under jit. The first call is against JAX on the same loop, and later ones
against JAX with lax.scan.

Each first call has a process of its own, so that nothing is compiled beforehand.
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .timing import duration, heading, medians, python, ratio_row, row

PATIENCE = 30  # seconds, after which a first call is given up
Job = tuple[Callable[..., Any], tuple[Any, ...]]  # a function and its arguments


def repeat(library: str, turn: Callable[..., Any], state: Any, rows: Any) -> Any:
    if library == "scan":
        import jax

        return jax.lax.scan(lambda state, x: (turn(state, x), None), state, rows)[0]
    for x in rows:
        state = turn(state, x)
    return state


def recurrent(library: str, xp: Any, transforms: Any, steps: int, size: int) -> Job:
    """The gradient of a recurrent net at its three weights."""
    rng = np.random.default_rng(size)
    shapes = [(5, size), (size, size), (size,), (steps, 4, 5)]

    def loss(entry: Any, loop: Any, bias: Any, x: Any) -> Any:
        h = repeat(
            library, lambda h, x: xp.tanh(x @ entry + h @ loop + bias), xp.zeros((4, size)), x
        )
        return (h * h).mean()

    return transforms.grad(loss, (0, 1, 2)), tuple(rng.normal(size=x) / size**0.5 for x in shapes)


def runge_kutta(library: str, xp: Any, transforms: Any, steps: int, size: int) -> Job:
    """A ring of damped pendulums, each pulled by its neighbour."""

    def slope(y: Any) -> Any:
        angle, speed = y[0], y[1]
        neighbour = xp.concatenate([angle[1:], angle[:1]])
        return xp.stack([speed, neighbour - angle - 0.1 * speed - angle + angle**3 / 6])

    def solve(y: Any, dt: Any) -> Any:
        def turn(y: Any, _: Any) -> Any:
            k1 = slope(y)
            k2 = slope(y + dt / 2 * k1)
            k3 = slope(y + dt / 2 * k2)
            return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + dt * k3))

        return (repeat(library, turn, y, np.arange(steps)),)

    return solve, (np.random.default_rng(size).normal(size=(2, size)) / 4, 0.01)


def prepared(job: str, library: str, steps: int, size: int) -> Callable[[], Any]:
    if library == "ours":
        import tinygrad_bp

        f, args = globals()[job](library, np, tinygrad_bp, steps, size)
        ours = tinygrad_bp.jit(f)
        return lambda: getattr(result := ours(*args)[0], "saved_output", result)

    import jax

    jax.config.update("jax_enable_x64", True)
    f, args = globals()[job](library, jax.numpy, jax, steps, size)
    theirs, on_device = jax.jit(f), jax.tree.map(jax.numpy.asarray, args)
    return lambda: np.asarray(theirs(*on_device)[0])


def first_call(*arguments: Any) -> list[float]:
    """Its seconds, and the megabytes that it adds."""
    try:
        return list(
            map(float, python("-m", "benchmarks.loops", *arguments, timeout=PATIENCE).split())
        )
    except subprocess.TimeoutExpired:
        return [PATIENCE, 0]


if sys.argv[1:]:
    call = prepared(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(time.perf_counter() - began, (peak - before) / 1024)
else:
    fresh = np.random.default_rng()
    sizes = {"recurrent": int(fresh.integers(8, 25)), "runge_kutta": int(fresh.integers(2, 13))}
    names = {
        "recurrent": "gradient of a recurrent net of width",
        "runge_kutta": "RK4 on pendulums:",
    }
    growth = []
    for job, size in sizes.items():
        short, long = (first_call(job, "ours", steps, size) for steps in (200, 2000))
        cells = [duration(short[0]), duration(long[0]), f"{short[1]:.0f} MB", f"{long[1]:.0f} MB"]
        growth.append(
            (f"{names[job]} {size}", cells, short[0], first_call(job, "loop", 200, size)[0])
        )

    heading("200 turns of a loop", "`jit`", "JAX", "speed-up")
    for (job, size), (work, _, *first_times) in zip(sizes.items(), growth, strict=True):
        if first_times[1] < PATIENCE:
            ratio_row(f"{work}, first call", *first_times)
        else:
            least = f"over {PATIENCE / first_times[0]:.0f}×"
            row(f"{work}, first call", duration(first_times[0]), f"over {PATIENCE} s", least)
        ours, theirs = (prepared(job, library, 200, size) for library in ("ours", "scan"))
        np.testing.assert_allclose(ours(), theirs(), rtol=1e-6, atol=1e-12)
        times = medians(*[lambda f=f: [f() for _ in range(100)] for f in (ours, theirs)])
        ratio_row("each later call, against `lax.scan`", *times, 100)

    print()
    heading("first call", "200 turns", "2,000 turns", "added memory", "at 2,000")
    for work, cells, *_ in growth:
        row(work, *cells)
