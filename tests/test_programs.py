"""Generated programs train alike on every backend, and finite differences confirm them."""

from unittest import mock

import numpy as np
import pytest
from helpers import BACKENDS, vectors_of
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from programs import OPTIMIZERS, jobs

from tinygrad_bp import Value, fit, jit, manual_seed, no_grad
from tinygrad_bp.compiler.native import pieces


def trained(job, compile, nudged=False):
    """Everything that training leaves behind, by name. A nudge changes each weight's last bit."""
    manual_seed(job.seed)
    model, loss, x, y = job.build()
    for p in model.parameters() if nudged else ():
        p.data *= 1 + np.finfo(p.dtype).eps
    optimizer = OPTIMIZERS[job.optimizer](model.parameters())
    history = fit(model, loss, optimizer, x, y, 2, job.batch_size, compile=compile)
    assert history.backend == (compile or "eager")
    gradients = {f"gradient of {name}": p.grad for name, p in model.named_parameters()}
    return (
        {"loss": np.array(history.loss)} | model.state_dict() | optimizer.state_dict() | gradients
    )


def looped(job, decorator):
    """The same through a loop of one's own, on two batches."""
    manual_seed(job.seed)
    model, loss, x, y = job.build()
    optimizer = OPTIMIZERS[job.optimizer](model.parameters())

    @decorator
    def step(x, y):
        x, y = (Value(a, requires_grad=False) if a.dtype.kind == "f" else a for a in (x, y))
        model.zero_grad()
        value = loss(model(x), y)
        value.backward()
        optimizer.step()
        return value

    with np.errstate(all="ignore"):
        losses = [step(x[: job.batch_size], y[: job.batch_size]).item() for _ in range(2)]
    assert getattr(step, "backend", None) != "eager"
    gradients = {f"gradient of {name}": p.grad for name, p in model.named_parameters()}
    return {"loss": np.array(losses)} | model.state_dict() | optimizer.state_dict() | gradients


def gap(found, expected):
    """The largest difference, as a share of the largest element where that is over 1."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return abs(found - expected).max(initial=0) / max(1, abs(expected).max(initial=0))


def check_gradients(job):
    manual_seed(job.seed)
    model, loss, x, y = job.build(("f8",))
    start, rng = model.state_dict(), np.random.default_rng(job.seed)
    directions = {p: rng.normal(size=p.shape) for p in model.parameters()}

    def loss_at(distance):
        manual_seed(0)
        model.load_state_dict(start)
        for p, direction in directions.items():
            p.data += distance * direction
        return loss(model(x if job.integers else Value(x, requires_grad=False)), y)

    with np.errstate(all="ignore"):
        loss_at(0).backward()
        slope = sum(np.sum(p.grad * direction) for p, direction in directions.items())
        with no_grad():  # a long step may cross a kink, and a short one drown in rounding
            measured = [(loss_at(h) - loss_at(-h)).item() / (2 * h) for h in (1e-5, 1e-6, 1e-8)]
    assert_allclose(slope, min(measured, key=lambda m: abs(m - slope)), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@settings(max_examples=settings().max_examples // 2)
@given(jobs)
def test_backends_agree(vector_bytes, job):
    check_gradients(job)
    expected, tolerance = trained(job, False), 1e-10 if job.dtypes == ("f8",) else 1e-4
    # A rare run is chaotic: the eager code itself cannot repeat it, one rounding error away.
    nudged = trained(job, False, nudged=True)
    assume(not any(gap(nudged[name], expected[name]) > tolerance for name in expected))
    for compile in BACKENDS[1:] if job.is_native else ["numpy"]:
        with vectors_of(vector_bytes):
            found = trained(job, compile)
        assert found.keys() == expected.keys()
        for name in expected:
            assert gap(found[name], expected[name]) <= tolerance, (compile, name)


@pytest.mark.parametrize("longest_kernel", [400, 12, 1], ids=["whole", "in pieces", "one by one"])
@settings(max_examples=settings().max_examples // 2)
@given(jobs, st.sampled_from([16, 32, 64]))
def test_jit_agrees(longest_kernel, job, vector_bytes):
    expected, tolerance = looped(job, lambda f: f), 1e-10 if job.dtypes == ("f8",) else 1e-4
    in_pieces = {"LONGEST_KERNEL": longest_kernel, "_MOST_PARTS": 16 if longest_kernel > 12 else 3}
    with vectors_of(vector_bytes), mock.patch.multiple(pieces, **in_pieces):
        found = looped(job, jit)
    assert found.keys() == expected.keys()
    for name in expected:
        assert gap(found[name], expected[name]) <= tolerance, name
