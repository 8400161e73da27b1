"""Ways to get a function's value and gradients, shared by the tests."""

from collections import OrderedDict
from contextlib import suppress
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

from tinygrad_bp import Value, fit, nn, optim, trace
from tinygrad_bp.compiler.native import library

# A few platforms have no llvmlite: see pyproject.toml. CI insists on it.
HAS_LLVMLITE = find_spec("llvmlite") is not None
needs_llvmlite = pytest.mark.skipif(not HAS_LLVMLITE, reason="needs llvmlite")
BACKENDS = [False, "numpy", "native"] if HAS_LLVMLITE else [False, "numpy"]

# For property tests that compile machine code for every example.
few_examples = settings(max_examples=settings().max_examples // 3)


def central_differences(f, arrays, step=1e-6):
    """The gradient of a function with one output, at each of its array arguments."""
    gradients = []
    for i, array in enumerate(arrays):
        gradient = np.zeros(np.shape(array))
        for at in np.ndindex(gradient.shape):
            values = []
            for sign in (1, -1):
                moved = np.array(array, float)
                moved[at] += sign * step
                values.append(f(*arrays[:i], moved, *arrays[i + 1 :]))
            gradient[at] = (values[0] - values[1]) / (2 * step)
        gradients.append(gradient)
    return gradients


def eagerly(f, arrays, upstream=None):
    """[the value of f, its gradient at each argument]; by default the gradient of the sum."""
    inputs = [Value(array) for array in arrays]
    out = f(*inputs)
    out.backward(np.ones(out.shape) if upstream is None else upstream)
    return [out.data, *[x.grad for x in inputs]]


def as_numpy_source(f, arrays, upstream=None):
    arrays = [np.asarray(Value(array).data) for array in arrays]
    program = trace(
        lambda *xs: eagerly(f, [x.data for x in xs], upstream), *map(np.ones_like, arrays)
    )
    namespace = {}
    exec(program.source, namespace)
    return namespace["program"](*arrays)


class _Probe(nn.Module):
    """Runs a function inside a training step, and keeps the results as part of its state."""

    def __init__(self, function, arrays, results):
        self.function = function
        self.arguments = [Value(array, requires_grad=False) for array in arrays]
        self.results = [Value(np.full_like(result, 7), requires_grad=False) for result in results]
        self.weight = Value(1.0)

    def forward(self, x):
        results = self.function(*[argument.data for argument in self.arguments])
        assert len(results) == len(self.results)
        for kept, result in zip(self.results, results, strict=True):
            assert (result.shape, result.dtype) == (kept.shape, kept.dtype)
            kept.data = result
        return self.weight * x


def natively(f, arrays, upstream=None):
    like = []  # if the eager run raises, the compiled one has to do so by itself
    with np.errstate(all="ignore"), suppress(IndexError, ValueError):
        like = eagerly(f, arrays, upstream)
    probe = _Probe(lambda *xs: eagerly(f, xs, upstream), arrays, like)
    optimizer = optim.SGD([probe.weight], lr=0.0)
    history = fit(probe, nn.mse_loss, optimizer, [0.0], [0.0], epochs=1, compile="native")
    assert history.backend == "native"
    return [kept.data for kept in probe.results]


WAYS = [eagerly, as_numpy_source, natively] if HAS_LLVMLITE else [eagerly, as_numpy_source]


def vectors_of(size):
    """Generate code as for a processor whose vectors have so many bytes."""
    return mock.patch.multiple(library, vector_bytes=lambda: size, _cache=OrderedDict())


def assert_same_state(a, b, rtol=1e-9, atol=1e-12):
    a, b = a.state_dict(), b.state_dict()
    assert a.keys() == b.keys()
    for name in a:
        assert a[name].dtype == b[name].dtype
        np.testing.assert_allclose(a[name], b[name], rtol=rtol, atol=atol, err_msg=name)


def sigmoid_net(*sizes):
    layers = []
    for n_in, n_out in zip(sizes, sizes[1:], strict=False):  # noqa: RUF007
        layers += [nn.Linear(n_in, n_out), nn.Sigmoid()]
    return nn.Sequential(*layers)
