"""Graphs of scalars against micrograd, with the garbage collector on.

They have a process to themselves: with PyTorch loaded, each collection would take far longer.
"""

import gc
import random

import micrograd.engine
import micrograd.nn
import numpy as np

from tinygrad_bp import Value

from .timing import heading, medians, ratio_row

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
