"""Graphs of scalars against micrograd, with the garbage collector on.

They have a process to themselves: with PyTorch loaded, each collection would take far longer.
"""

import gc
import random
import time
from collections.abc import Callable
from typing import Any

import micrograd.engine
import micrograd.nn
import numpy as np

from tinygrad_bp import Value, jit

from .timing import duration, heading, medians, ratio_row, row

REPEATS = 20


def repeated(run):
    """Each library collects its own garbage, inside its own time."""

    def many():
        for _ in range(REPEATS):
            run()
        gc.collect()

    return many


def network_of_scalars(kind):
    micrograd.nn.Value = kind
    random.seed(0)
    model = micrograd.nn.MLP(2, [16, 16, 1])

    def run():
        loss = sum((model([kind(i / 5 - 1), kind(0.3)]) - 1) ** 2 for i in range(10))
        model.zero_grad()
        loss.backward()
        return model.parameters()[0].grad

    return run


def chain_of_scalars(kind):
    def run():
        for _ in range(20):
            total = x = kind(0.5)
            for _ in range(100):
                total = total * 0.9 + x * x
            total.backward()
        return x.grad

    return run


heading("scalars, forward and backward", "tinygrad_bp", "micrograd", "speed-up")
for work, make in (
    ("micrograd's 2-16-16-1 MLP, 10 samples", network_of_scalars),
    ("20 graphs of 300 operations", chain_of_scalars),
):
    ours, theirs = make(Value), make(micrograd.engine.Value)
    np.testing.assert_allclose(ours(), theirs())
    ratio_row(work, *medians(repeated(ours), repeated(theirs)), REPEATS)


def demo(kind: type, decorator: Callable[..., Any], samples: int) -> Callable[[], float]:
    """micrograd's demo: two moons, a hinge loss with a penalty, and updates at a falling rate."""
    micrograd.nn.Value = kind
    random.seed(0)
    model, steps = micrograd.nn.MLP(2, [16, 16, 1]), iter(range(10**9))
    angles, signs = np.linspace(0, np.pi, samples), np.resize([1.0, -1.0], samples)
    moons = signs[:, None] * np.column_stack([np.cos(angles) - 0.5, np.sin(angles) - 0.25])
    points, labels = moons.tolist(), signs.tolist()

    @decorator
    def step(rate: float) -> Any:
        scores = [model([kind(x) for x in point]) for point in points]
        losses = [(1 + -label * score).relu() for label, score in zip(labels, scores, strict=True)]
        loss = sum(losses) * (1 / samples) + 1e-4 * sum(p * p for p in model.parameters())
        model.zero_grad()
        loss.backward()
        for p in model.parameters():
            p.data -= rate * p.grad
        return loss

    return lambda: float(step(0.1 / (1 + next(steps) / 100)).data)


print()
heading("a step of micrograd's demo, updates included", "tinygrad_bp", "micrograd", "speed-up")
first_calls = []
for samples in (10, 100):
    steps = 300 // samples

    def timed(step: Callable[[], float], steps: int = steps) -> Callable[[], None]:
        def run() -> None:
            for _ in range(steps):
                step()
            gc.collect()

        return run

    plain, theirs = (demo(kind, lambda f: f, samples) for kind in (Value, micrograd.engine.Value))
    losses = [theirs(), theirs()]
    np.testing.assert_allclose([plain(), plain()], losses)
    of_plain, of_theirs = (seconds / steps for seconds in medians(timed(plain), timed(theirs)))
    ratio_row(f"{samples} samples, the plain loop", of_plain, of_theirs)

    # Only now, since a program in memory would slow down the others' collections.
    jitted, began = demo(Value, jit, samples), time.perf_counter()
    first, seconds = jitted(), time.perf_counter() - began
    np.testing.assert_allclose([first, jitted()], losses)
    [of_jitted] = medians(lambda step=jitted: [step() for _ in range(100)])
    ratio_row(f"{samples} samples, under `jit`", of_jitted / 100, of_theirs)
    first_calls.append((f"{samples} samples", duration(seconds), f"{seconds / of_plain:.0f}"))
    del jitted

print()
heading("its first call under `jit`", "time", "in our own eager steps")
for cells in first_calls:
    row(*cells)
