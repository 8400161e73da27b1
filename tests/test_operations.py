"""Every operation: against NumPy, finite differences, second order, float32, and compiled."""

import math
import sys

import numpy as np
import pytest
from cases import CASES, LENGTHS, NOT_NATIVE
from helpers import (
    WAYS,
    as_numpy_source,
    central_differences,
    eagerly,
    few_examples,
    natively,
    needs_llvmlite,
    vectors_of,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tinygrad_bp import Op, Value, gradients, jit, vmap
from tinygrad_bp.engine import numpy_api
from tinygrad_bp.engine.operations.variants import Query
from tinygrad_bp.engine.sweep import ancestry


def drawn(name, data):
    f, shapes = CASES[name](data.draw)
    assume(math.prod(map(math.prod, shapes)) < 10**8 and sum(map(math.prod, shapes)) < 10**5)
    rng = np.random.default_rng(data.draw(st.integers(0, 2**32)))
    arrays = [rng.uniform(-2, 2, shape) for shape in shapes]
    return f, arrays, rng.normal(size=np.shape(f(*arrays))), rng


def jitted(f, arrays, upstream):
    step = jit(lambda *xs: eagerly(f, xs, upstream))
    results = step(*arrays)
    assert step.backend != "eager"
    return results


def assert_all_close(actual, expected, tolerance):
    assert len(actual) == len(expected)
    for a, e in zip(actual, expected, strict=True):
        assert np.shape(a) == np.shape(e)
        assert_allclose(a, e, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
@few_examples
@given(st.data())
def test_operation(name, data):
    f, arrays, upstream, rng = drawn(name, data)
    value, *slopes = eagerly(f, arrays, upstream)
    assert_all_close([value], [f(*arrays)], 1e-12)
    assert_all_close(
        slopes, central_differences(lambda *xs: np.sum(f(*xs) * upstream), arrays), 1e-6
    )

    # Second order: the gradient, along random directions, is a function to differentiate again.
    # The square makes the upstream gradient depend on the inputs too.
    directions = [rng.normal(size=array.shape) for array in arrays]

    def slope(*xs):
        found = gradients(np.sum(np.square(f(*xs) - upstream)), xs)
        return sum(np.sum(g * direction) for g, direction in zip(found, directions, strict=True))

    curvatures = eagerly(slope, arrays)
    measured = central_differences(lambda *xs: slope(*map(Value, xs)).item(), arrays)
    scale = max(1, abs(curvatures[0]))
    assert_all_close([c / scale for c in curvatures[1:]], [m / scale for m in measured], 1e-5)
    assert_all_close(as_numpy_source(slope, arrays), curvatures, 1e-10)

    singles = eagerly(f, [array.astype(np.float32) for array in arrays], upstream)
    assert [single.dtype for single in singles] == [np.float32] * len(singles)
    assert_all_close(singles, [value, *slopes], 1e-3)

    # Compiled code must agree everywhere, also at exact zeros and ties, and in either precision.
    dtype, tolerance = data.draw(st.sampled_from([(np.float64, 1e-12), (np.float32, 1e-4)]))
    rounded = data.draw(st.booleans())
    arrays = [(array.round() if rounded else array).astype(dtype) for array in arrays]
    expected = eagerly(f, arrays, upstream)
    assert all(np.isfinite(result).all() for result in expected)
    for compiled in [as_numpy_source, jitted] if name in NOT_NATIVE else WAYS[1:]:
        assert_all_close(compiled(f, arrays, upstream), expected, tolerance)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings().max_examples // 5)
@given(st.data())
def test_operation_under_vmap(name, data):
    f, arrays, upstream, rng = drawn(name, data)
    count, shared = data.draw(st.integers(1, 3)), data.draw(st.sets(st.integers(1, 2)))
    start = data.draw(st.integers(0, len(arrays) - 1))  # this one is mapped in any case
    axes = [None if (i - start) % len(arrays) in shared else 0 for i in range(len(arrays))]
    wholes = [
        x if axis is None else rng.uniform(-2, 2, (count, *x.shape))
        for x, axis in zip(arrays, axes, strict=True)
    ]
    samples = [
        [x if axis is None else x[i] for x, axis in zip(wholes, axes, strict=True)]
        for i in range(count)
    ]
    expected = [
        np.stack(x) for x in zip(*[eagerly(f, xs, upstream) for xs in samples], strict=True)
    ]

    # A gradient for each sample, and then one of all the samples together.
    def of_one_sample(*xs):
        xs = [+x for x in xs]
        return [out := f(*xs), *gradients(out, xs, upstream)]

    assert_all_close(
        [x.data for x in vmap(of_one_sample, axes)(*map(Value, wholes))], expected, 1e-11
    )
    summed = [g.sum(0) if axis is None else g for g, axis in zip(expected[1:], axes, strict=True)]
    assert_all_close(
        eagerly(vmap(f, axes), wholes, np.stack([upstream] * count)), [expected[0], *summed], 1e-11
    )


@pytest.fixture
def long_axes():
    short = LENGTHS.copy()
    LENGTHS[:] = [35, 9, 3, 16, 22]
    yield
    LENGTHS[:] = short


@needs_llvmlite
@pytest.mark.usefixtures("long_axes")
@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_NATIVE])
@settings(max_examples=settings().max_examples // 8)
@given(st.data())
def test_machine_code_with_whole_and_partial_vectors_of_any_size(name, data):
    f, arrays, upstream, rng = drawn(name, data)
    arrays = [
        array.astype(rng.choice(["f4", "f8"]) if name != "prod" else "f8") for array in arrays
    ]
    tolerance = 1e-11 if all(array.dtype == float for array in arrays) else 1e-3
    expected = eagerly(f, arrays, upstream)
    with vectors_of(int(rng.choice([16, 32, 64]))):
        assert_all_close(natively(f, arrays, upstream), expected, tolerance)


def test_every_declared_operation_and_numpy_function_has_a_case(monkeypatch):
    declared = {
        thing
        for name, module in list(sys.modules.items())
        if name.startswith("tinygrad_bp.")
        for thing in vars(module).values()
        if isinstance(thing, Op) and not isinstance(thing, Query)
    }
    assert len(declared) > 40
    before = dict(numpy_api.FUNCTIONS)
    # A method holds its function itself, so the cases call each through NumPy.
    functions = {f for f in numpy_api.FUNCTIONS.values() if not isinstance(f, Op)}
    for key, function in numpy_api.FUNCTIONS.items():

        def spy(*args, function=function, **keywords):
            functions.discard(function)
            return function(*args, **keywords)

        monkeypatch.setitem(numpy_api.FUNCTIONS, key, spy)
    names = {function: key.__name__ for key, function in before.items()}

    @settings(max_examples=8, derandomize=True)
    @given(data=st.data())
    def strike_off(name, data):
        f, arrays, _, _ = drawn(name, data)
        inputs = [Value(array, dtype=np.float32) for array in arrays]
        out = f(*inputs)
        vmap(f)(*[array[None] for array in arrays])  # where booleans are stand-ins too
        slopes = gradients(np.sum(out * out), inputs)
        curvatures = gradients(sum(np.sum(slope * slope) for slope in slopes), inputs)
        for value in (out, *slopes, *curvatures):
            declared.difference_update(node.op for node in ancestry(value))

    for name in CASES:
        strike_off(name)
    assert not declared
    assert not {names[function] for function in functions}
