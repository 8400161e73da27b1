"""Machine code stays inside its arrays, is as accurate as NumPy, and cannot fail unnoticed."""

import copy
import math
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_same_state, eagerly, natively, needs_llvmlite, sigmoid_net, vectors_of
from numpy.testing import assert_allclose

from tinygrad_bp import CompileError, Value, fit, manual_seed, nn, optim
from tinygrad_bp.compiler.errors import BackendWarning
from tinygrad_bp.compiler.native import blas, machine, pointwise
from tinygrad_bp.compiler.native.ir import INT, OutOfBounds, Register
from tinygrad_bp.compiler.native.tensors import (
    Arena,
    Block,
    Buffer,
    Frame,
    Position,
    Reader,
    given_array,
)
from tinygrad_bp.compiler.watch import Watch
from tinygrad_bp.train.backends import PythonLoop, choose
from tinygrad_bp.train.job import Job
from tinygrad_bp.train.native_loop import NativeLoop
from tinygrad_bp.train.rows import Rows

pytestmark = needs_llvmlite

F8 = np.dtype(np.float64)
X, Y = np.random.default_rng(0).random((2, 7, 2))


def train(model, compile, x=X, y=Y, loss=nn.mse_loss, epochs=3, **options):
    manual_seed(0)
    optimizer = optim.SGD(model.parameters(), 0.05)
    return fit(model, loss, optimizer, x, y, epochs, compile=compile, **options)


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@pytest.mark.parametrize(
    ("rows", "inputs", "targets"),
    [(96, (10, 3), (2,)), (2048, (28, 28), (2,)), (70, (3,), (10, 3)), (70, (9, 2, 3), (17, 2))],
)
def test_samples_with_several_axes(vector_bytes, rows, inputs, targets):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(rows, *inputs)), rng.normal(size=(rows, *targets))
    model = nn.Sequential(nn.Flatten(), nn.Linear(math.prod(inputs), 16), nn.Tanh())
    model = nn.Sequential(
        *model, nn.Linear(16, math.prod(targets)), lambda h: h.reshape(-1, *targets)
    )
    twin = copy.deepcopy(model)
    train(model, False, x, y, batch_size=32)
    with vectors_of(vector_bytes):
        train(twin, "native", x, y, batch_size=32)
    assert_same_state(model, twin)


def test_the_default_learns_from_samples_with_several_axes():
    x = np.random.default_rng(0).normal(size=(96, 10, 3))
    y = (x[:, :, 0].sum(1) > 0) * 1
    model = nn.Sequential(nn.Flatten(), nn.Linear(30, 16), nn.Tanh(), nn.Linear(16, 2))
    assert train(model, None, x, y, nn.cross_entropy, 3000, batch_size=32).backend == "native"
    assert nn.accuracy(model(x), y).item() == 1


def counted(limit, factor=1, offset=0, stride=0):
    return Position(offset, ((factor, Register("%i", INT, limit=limit)),), stride)


@pytest.mark.parametrize(
    ("width", "inside", "outside"),
    [
        (1, [Position(3), Position(5)], [Position(4), Position(0)]),
        (1, [Position(0), Position(5)], [Position(0), Position(6)]),  # the next row, or padding
        (1, [Position(1), Position(0)], [Position(1), Position(-1)]),
        (1, [counted(4), Position()], [counted(5), Position()]),
        (1, [counted(4), Position()], [counted(None), Position()]),
        (1, [counted(4, -1, 3), Position()], [counted(4, -1, 2), Position()]),
        (2, [Position(), counted(3, 2, 0, 1)], [Position(), counted(3, 2, 1, 1)]),
        (4, [Position(3, (), -1), Position()], [Position(2, (), -1), Position()]),
    ],
)
def test_an_index_outside_an_array_is_refused_while_generating(width, inside, outside):
    code = Frame(32, Arena())
    read, value = Reader(code, width), Register("%value", F8)
    for buffer in (code.temporary((4, 6), F8), given_array((4, 6), F8, "%x")):
        buffer.store(read, inside, buffer.load(read, inside))
        with pytest.raises(OutOfBounds):
            buffer.load(read, outside)
        with pytest.raises(OutOfBounds):
            buffer.store(read, outside, value)


def test_the_spare_lanes_of_a_vector_must_fit_too():
    read, index = Reader(Frame(32, Arena()), 3), [Position(stride=1)]
    Buffer((3,), F8, Block("%x", 0, 32)).load(read, index)
    with pytest.raises(OutOfBounds, match="not within"):
        Buffer((3,), F8, Block("%x", 0, 31)).load(read, index)


def test_a_wrong_stride_fails_in_the_compiler(monkeypatch):
    lay_out = Buffer.lay_out

    def shifted(self, inner):
        lay_out(self, inner)
        self.strides = [stride + 1 for stride in self.strides]

    monkeypatch.setattr(Buffer, "lay_out", shifted)
    with vectors_of(32), pytest.raises(OutOfBounds):
        train(sigmoid_net(2, 2), True)


@pytest.mark.parametrize("spoiled", ["index -3", "index 2", "row -1", "row 7"])
def test_the_code_itself_stops_at_an_index_from_data_that_is_out_of_range(spoiled):
    model, labels = sigmoid_net(2, 2), np.full(7, -2)
    optimizer = optim.SGD(model.parameters(), 1)
    job = Job(model, lambda p, y: p[0, y].sum(), optimizer, Rows(X, labels, 1, 1), None)
    job.rows.plan.orders[0] = np.arange(7)
    kind, number = spoiled.split()
    (job.rows.arrays[1] if kind == "index" else job.rows.plan.orders[0])[5] = number
    backend = choose(job, "native", 7, Watch(job.roots.items()))
    assert backend.run(0, 5)
    assert not backend.run(5, 6)
    assert not backend.run(0, 7)


@pytest.mark.parametrize(("compile", "backend"), [("native", NativeLoop), ("numpy", PythonLoop)])
def test_a_step_that_is_given_up_for_no_reason_is_reported(monkeypatch, compile, backend):
    run = backend.run
    monkeypatch.setattr(
        backend, "run", lambda self, *args: self.name == "eager" and run(self, *args)
    )
    with pytest.raises(BackendWarning):  # as it would in any other test
        train(sigmoid_net(2, 2), compile)

    model = sigmoid_net(2, 2)
    twin = copy.deepcopy(model)
    with pytest.warns(BackendWarning, match=compile) as heard:
        history = train(model, compile, until=lambda history: False)
    assert (history.backend, len(heard), heard[0].filename) == ("eager", 1, __file__)
    assert history.loss == train(twin, False).loss


def test_steps_that_are_taken_back_leave_no_trace(monkeypatch):
    run = NativeLoop.run
    monkeypatch.setattr(NativeLoop, "run", lambda self, *args: run(self, *args) and args[-1] <= 9)
    model = nn.Sequential(nn.Linear(2, 9), nn.Dropout(), nn.Linear(9, 2))
    twin = copy.deepcopy(model)
    with pytest.warns(BackendWarning):
        history = train(model, "native")
    assert_allclose(history.loss, train(twin, False).loss)
    assert_same_state(model, twin)


def test_a_function_that_the_c_library_lacks_means_numpy(monkeypatch):
    monkeypatch.setitem(pointwise._C_LIBRARY, "hypot", "no_such_hypot")
    model = nn.Sequential(nn.Linear(2, 2, dtype=np.float32), np.arctan)
    with vectors_of(32):
        assert train(model, True).backend == "numpy"
        with pytest.raises(CompileError, match=r"no_such_hypot.*C library"):
            train(model, "native")


def test_machine_code_in_a_reference_cycle_is_freed_in_order():
    """In a process of its own, since the fault is a crash."""
    script = f"""
import ctypes, gc, weakref
from {machine.__name__} import MachineCode
for _ in range(3):
    cycle = [MachineCode("define i64 @run(ptr %a, i64 %b, i64 %c) {{ ret i64 %c }}", ["run"])]
    cycle.append(cycle)
    assert ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(cycle[0].addresses[0])(0, 1, 2) == 2
    alive = weakref.ref(cycle[0])
    del cycle
    gc.collect()
    assert alive() is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "f", "terms", "roundings"),
    [
        ((10**6,), np.sum, 10**6, 8),
        ((10**6,), np.mean, 1, 8),
        ((1009, 997), np.sum, 1009 * 997, 8),
        ((3, 333_331), lambda x: x.sum(1), 333_331, 8),
        ((333_331, 3), lambda x: x.sum(0), 333_331, 8),
        ((67, 5, 2999), lambda x: x.sum((0, 2)), 67 * 2999, 8),
        ((2, 500_009), lambda x: x @ (x.T > 0).astype(x.dtype), 500_009, 64),
    ],
)
def test_long_sums_keep_their_digits(dtype, shape, f, terms, roundings):
    found = natively(f, [np.full(shape, 0.1, dtype)])[0]
    assert_allclose(found, terms * float(dtype(0.1)), rtol=roundings * np.finfo(dtype).eps)


@pytest.mark.parametrize("shape", [(257,), (1025,), (33, 33), (70, 3, 41), (40_001,)])
def test_long_sums_take_each_term_once(shape):
    x = np.random.default_rng(0).integers(1, 1000, shape) * 1.0  # so that every order is exact
    for f in (np.sum, lambda x: x.sum(0), lambda x: x.ravel() @ x.ravel()):
        assert (natively(f, [x])[0] == f(x)).all()


@pytest.mark.parametrize("side", [8, 28])
def test_digits(side):
    images, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    nearest = np.arange(side) * 8 // side
    x = images.reshape(-1, 8, 8)[:, nearest][:, :, nearest] / 16
    model = nn.Sequential(nn.Flatten(), nn.Linear(side**2, 16), nn.Tanh(), nn.Linear(16, 10))
    twin, options = copy.deepcopy(model), {"epochs": 30, "batch_size": 8}
    assert train(model, None, x, labels, nn.cross_entropy, **options).backend == "native"
    train(twin, False, x, labels, nn.cross_entropy, **options)
    assert_same_state(model, twin, 1e-7, 1e-9)
    assert nn.accuracy(model(Value(x)), labels).item() > 0.97


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (lambda a, b: a @ b, [(70, 90), (90, 101)]),
        (lambda a, b: np.sin(a).T @ b.T, [(90, 70), (101, 90)]),
        (lambda a, b: a[::2, 1:] @ b[:, ::-1], [(140, 91), (90, 101)]),
        (lambda a, b: a @ b, [(2, 1, 70, 90), (3, 90, 101)]),
        (lambda a, b: a.transpose(2, 0, 1) @ b, [(70, 90, 2), (2, 90, 101)]),
        (lambda a, b: np.broadcast_to(a, (70, 90)) @ b, [(90,), (90, 101)]),
    ],
)
def test_machine_code_hands_large_products_to_blas(monkeypatch, f, shapes, dtype):
    calls, multiply = [], blas.multiply
    monkeypatch.setattr(blas, "multiply", lambda *args: calls.append(multiply(*args)))
    arrays = [np.random.default_rng(0).normal(size=shape).astype(dtype) for shape in shapes]
    with vectors_of(32):
        found = natively(f, arrays)
    assert len(calls) == 3
    for a, b in zip(found, eagerly(f, arrays), strict=True):
        assert_allclose(a, b, rtol=0, atol=100 * np.finfo(dtype).eps * abs(b).max())
