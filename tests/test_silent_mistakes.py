"""Ways in which training could go wrong without a sign. Each gives the right number or an error."""

import copy
import dataclasses
import pickle
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import BACKENDS, assert_same_state, sigmoid_net
from numpy.testing import assert_allclose

from tinygrad_bp import Value, fit, grad, gradients, hessian, nn, no_grad, optim

X, Y = np.random.default_rng(0).random((2, 6, 2))
bce = nn.binary_cross_entropy

# ---- p -= step ---------------------------------------------------------------------------------


@pytest.mark.parametrize("make", [Value, lambda a: Value(a) * 1], ids=["leaf", "computed"])
@pytest.mark.parametrize("start", [3.0, np.float32([3, 3])])
def test_bare_values_are_updated_in_place_under_no_grad(make, start):
    ps = [make(start)]
    loss = (ps[0] * ps[0]).sum()
    loss.backward()
    with no_grad():
        for p in ps:
            p -= np.float64(0.25) * p.grad
            p *= 2
            p **= 2
    assert (np.all(p.data == 9), p.dtype, p.requires_grad) == (True, Value(start).dtype, True)
    assert p is ps[0]
    assert np.all(gradients(loss, ps)[0].data == 6)  # the old graph keeps its numbers


@pytest.mark.parametrize("slope", [lambda p: gradients(p * p, [p])[0], grad(lambda p: p * p)])
def test_a_step_along_a_derivative_that_is_a_value(slope):
    ps = [Value(3.0)]
    step = -0.25 * slope(ps[0])
    with no_grad():
        for p in ps:
            p += step
    assert ps[0].item() == 1.5


@pytest.mark.parametrize("shape", [(), (2,)])
def test_an_average_of_weights_is_updated_whole(shape):
    averages, p = [Value(np.ones(shape))], Value(np.full(shape, 11))
    with no_grad():
        for average in averages:
            average *= 0.5
            average += 0.5 * p
        for average in [*averages, fresh := Value(np.ones(2))]:
            average += p
    assert np.all(averages[0].data == 17)
    assert np.all(fresh.data == 12)


def test_a_layers_weight_stays_a_parameter():
    layer = nn.Linear(1, 1)
    weight, before = layer.weight, layer.weight.item()
    with no_grad():
        layer.weight -= 1
        with pytest.raises(TypeError, match=r"replace the parameter Linear\.weight"):
            layer.weight = layer.weight - 1
        with pytest.raises(ValueError, match="shape"):
            layer.weight -= np.ones((2, 2))
    assert layer.parameters()[0] is weight
    assert weight.item() == before - 1


@pytest.mark.parametrize("then", [lambda p: p, Value.detach, lambda p: p.clip(0, 9)])
@pytest.mark.parametrize("start", [3.0, [3.0]])
def test_a_parameter_that_its_update_replaced_is_noticed_at_the_next(start, then):
    ps, frozen = [Value(start), Value(start)], Value(start, requires_grad=False)

    def step():
        (ps[0] * ps[1] * frozen).backward()
        with no_grad():
            ps[0] = then(ps[0] - 0.1 * ps[0].grad)

    step()
    with pytest.raises(RuntimeError, match="p -= "):
        step()
    assert ps[0].grad == 0  # outside of an update, it is only looked at
    with no_grad():
        assert frozen.grad == copy.deepcopy(frozen).grad == 0
    ps[0].requires_grad = True
    step()
    assert_allclose(ps[0].data, 1.2)


def test_outside_no_grad_a_leaf_with_a_gradient_is_refused():
    p = Value(3.0)
    (p * p).backward()
    with pytest.raises(TypeError, match=r"no_grad\(\).*p\.data -="):
        p -= 0.1 * p.grad


def test_a_total_is_a_new_value_under_no_grad_too():
    totals, loss = [Value(0.0)] * 2, Value(2.0) ** 2
    loss.backward()
    with no_grad():
        totals[0] += loss
        alias = loss
        alias += loss
    assert [value.item() for value in (*totals, loss, alias)] == [4, 0, 4, 8]


@pytest.mark.parametrize("compile", BACKENDS)
def test_an_update_in_place_compiles(compile):
    class InPlace(optim.SGD):
        @no_grad()
        def step(self):
            for p in self.parameters():
                p -= 0.1 * p.grad

    model = sigmoid_net(2, 2)
    twin = copy.deepcopy(model)
    for net, kind in ((model, optim.SGD), (twin, InPlace)):
        optimizer = kind(net.parameters(), 0.1)
        fit(net, nn.mse_loss, optimizer, X, Y, 2, shuffle=False, compile=compile)
    assert_same_state(model, twin)


# ---- What a module does not hold by name -------------------------------------------------------

GLOBAL = nn.Linear(2, 2)


@dataclasses.dataclass(slots=True)
class Wrapper:
    layer: object

    def __call__(self, h):
        return self.layer(h)


HIDING = {
    "closure": lambda inner: lambda h: h + inner(h),
    "nested closure": lambda inner: (lambda f: lambda h: f(h))(
        lambda h: sum(inner(h) for _ in "ab")
    ),
    "weight": lambda inner: (lambda w: lambda h: h @ w)(inner.weight),
    "default": lambda inner: lambda h, f=inner: f(h),
    "method": lambda inner: inner.forward,
    "partial": lambda inner: partial(nn.Linear.forward, inner),
    "object": Wrapper,
    "namespace": lambda inner: SimpleNamespace(layer=inner),
    "deque": lambda inner: deque([inner]),
    "set": lambda inner: {inner},
    "array": lambda inner: np.array([inner]),
}


@pytest.mark.parametrize("how", HIDING)
def test_hidden_weights_are_refused_by_name_until_they_are_held(how):
    model, inner = nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 2)
    saved = model.state_dict()
    model.part = HIDING[how](inner)
    for use in (model.parameters, model.state_dict):
        with pytest.raises(ValueError, match=r"member 'part' of Sequential hides (Linear|a track)"):
            use()
    model.load_state_dict(saved)  # what was saved from such a model still opens
    model.inner = inner
    assert (len(model.parameters()), len(model.state_dict())) == (4, 4)


@pytest.mark.parametrize("state", [np.zeros(2), Value(np.zeros(2), requires_grad=False)])
def test_a_hidden_layer_with_nothing_to_train_is_not_left_out_of_a_file(state):
    inner = nn.Tanh()
    inner.mean = state
    model = nn.Sequential(nn.Linear(2, 2), lambda h: inner(h))
    assert len(model.parameters()) == 2
    with pytest.raises(ValueError, match=r"'1' of Sequential hides Tanh in `inner`"):
        model.state_dict()
    model.inner = inner
    assert "inner.mean" in model.state_dict()


def test_a_global_layer_is_named():
    with pytest.raises(ValueError, match=r"'1' of Sequential hides Linear\(2, 2\) in `GLOBAL`"):
        nn.Sequential(nn.Linear(2, 2), lambda h: h + GLOBAL(h)).parameters()


def test_layers_of_a_class_or_of_its_forward_are_named():
    class Shared(nn.Linear):
        common = nn.Linear(2, 3)

    class Borrowing(nn.Linear):
        def forward(self, x):
            return GLOBAL(x)

    with pytest.raises(ValueError, match=r"'common' of Shared hides Linear\(2, 3\)"):
        Shared(2, 2).parameters()
    with pytest.raises(ValueError, match=r"'0\.forward' of Sequential hides .* in `GLOBAL`"):
        nn.Sequential(Borrowing(2, 2)).state_dict()


def test_functions_that_hide_nothing_are_taken():
    class Pair(nn.Module):
        def __init__(self):
            scale, relu = Value(2.0, requires_grad=False), nn.ReLU()
            frozen, self.inner = nn.Linear(2, 2, bias=False), nn.Linear(2, 2)
            frozen.weight.requires_grad = False
            self.first = nn.Sequential(nn.Linear(2, 2), lambda h: relu(self.inner(h)) * scale)
            self.second = nn.Sequential(nn.Linear(2, 2), lambda h: frozen(h.GLOBAL), np.tanh)
            self.trainer = SimpleNamespace(model=self, other=nn.Linear(1, 1))

    pair = Pair()
    assert [len(m.parameters()) for m in (pair, pair.first, pair.second)] == [6, 2, 2]
    pair.first.eval()
    assert (pair.training, pair.second.training) == (True, True)


def test_the_mode_reaches_modules_behind_functions():
    first, second = nn.Dropout(), nn.Dropout()
    inner = nn.Sequential(second.forward)
    model = nn.Sequential(first.forward, lambda h: inner(h))
    assert (model.eval()(X).data == X).all()
    assert [drop.training for drop in (first, second)] == [False, False]
    model.train()
    assert [drop.training for drop in (first, second)] == [True, True]


# ---- Buffers -----------------------------------------------------------------------------------


class Averaging(nn.Linear):
    def __init__(self, start, cut=lambda h: h):
        super().__init__(2, 2)
        self.mean, self.cut, self.last = start, cut, None

    def forward(self, x):
        h = self.last = super().forward(x)
        self.mean = 0.9 * self.mean + 0.1 * self.cut(h).mean()
        return h


def train(model):
    fit(model, nn.mse_loss, optim.SGD(model.parameters(), 0.1), X, Y, 2, shuffle=False)


@pytest.mark.parametrize("start", [0.0, np.zeros(()), Value(0.0, requires_grad=False)])
def test_a_running_mean_that_keeps_every_graph_is_refused(start):
    with pytest.raises(TypeError, match=r"Averaging\.mean .*every step.*detach"):
        train(Averaging(start))


@pytest.mark.parametrize("start", [np.zeros(1), Value([0.0], requires_grad=False)])
@pytest.mark.parametrize("use", ["once", "detached"])
def test_a_buffer_that_is_assigned_to_is_saved(start, use):
    if use == "once":
        model = Averaging(start)
        model(X)
    else:
        model = Averaging(start, Value.detach)
        train(model)
    fresh = Averaging(np.zeros(1))
    fresh.load_state_dict(model.state_dict())
    assert fresh.mean == model.mean.data != 0


def test_a_buffer_in_a_dict_is_saved():
    model = nn.Linear(2, 2)
    model.seen = {"mean": np.zeros(2)}
    model.seen["mean"] = model(X).mean(axis=0)
    assert (model.state_dict()["seen.mean"] == model.seen["mean"].data).all()


def test_a_recurrent_state_may_live_in_an_attribute():
    class Recurrent(nn.Linear):
        def forward(self, x):
            self.h = self.h.detach()
            for _ in range(3):
                self.h = super().forward(self.h + x).tanh()
            return self.h

    model = Recurrent(2, 2)
    model.h, before = Value(np.zeros((1, 2)), requires_grad=False), model.bias.numpy()
    train(model)
    assert (model.bias.data != before).all()


# ---- Derivatives -------------------------------------------------------------------------------


def test_a_tracked_seed_is_differentiated():
    x, u = Value([1.0, 2.0]), Value(np.float32([5, 7]))
    [slope] = gradients(x * x, [x], seed=u)
    assert [g.data.tolist() for g in gradients(slope.sum(), [u, x])] == [[2, 4], [10, 14]]
    assert gradients(gradients(x, [x], seed=u)[0].sum(), [u])[0].data.tolist() == [1, 1]


@pytest.mark.parametrize(
    "length", [np.linalg.norm, lambda v: np.hypot(v[0], v[1]), np.std, lambda v: abs(v[0] - v[1])]
)
def test_the_curvature_of_a_squared_length_at_zero_is_not_a_wrong_number(length):
    at_zero, elsewhere = (hessian(lambda v: length(v) ** 2)(v).data for v in ([0, 0], [1, 3]))
    assert (np.isnan(at_zero) | np.isclose(at_zero, elsewhere)).all()
    assert not grad(lambda v: length(v) ** 2)([0.0, 0.0]).data.any()
    assert not hessian(length)([0.0, 0.0]).data.any()  # a true kink, where the slope counts as 0
    assert not hessian(lambda v: 0 * length(v))([0.0, 0.0]).data.any()


def test_other_lengths_keep_their_curvature():
    curvature = hessian(lambda v: (abs(v) ** 2).sum())([0.0, 3.0]).data
    np.testing.assert_equal(curvature, [[np.nan, 0], [0, 2]])


@pytest.mark.parametrize("dtype", [bool, np.int8])
def test_einsum_promotes_before_it_contracts(dtype):
    a, v = np.full((3, 3), 100).astype(dtype), np.ones((3, 4))
    for subscripts in ("ij,jk,kf->if", "ij,kl,kf->f"):
        expected = np.einsum(subscripts, a, a, v)
        assert (np.einsum(subscripts, a, a, Value(v)).data == expected).all()


@pytest.mark.parametrize("shape", [(7,), (3, 7), (2, 1001)])
def test_layer_norm_of_a_constant_is_zero(shape):
    x = np.full(shape, 4321.7, np.float32)
    assert not nn.LayerNorm(shape[-1], dtype=np.float32)(x).data.any()


# ---- Losses and metrics ------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("logits", "targets"),
    [
        ([0.1, 0.2, 0.3], [2, 0, 1]),
        ([0.1, 0.2, 0.3], [1, 0, 1]),
        ([[0.1], [0.2]], [[1.0], [0.0]]),
        ([[0.1, 0.2]], [[2.0, -1.0]]),
        ([[0.1, 0.2]], Value([[0.2, 0.2]])),
    ],
)
def test_cross_entropy_refuses_what_are_no_probabilities(logits, targets):
    with pytest.raises(ValueError, match=r"probabilities over classes.*binary_cross_entropy"):
        nn.cross_entropy(logits, targets)


def test_cross_entropy_takes_rounded_probabilities():
    assert_allclose(nn.cross_entropy([0, 0, 0], [0.33] * 3).item(), 0.99 * np.log(3))


@pytest.mark.parametrize("compile", BACKENDS)
def test_fit_refuses_one_logit_for_yes_or_no(compile):
    model, y = nn.Linear(2, 1), np.array([[1.0]] * 5 + [[0.0]])
    optimizer = optim.SGD(model.parameters(), 0.1)
    with pytest.raises(ValueError, match="binary_cross_entropy"):
        fit(model, nn.cross_entropy, optimizer, X, y, shuffle=False, compile=compile)


@pytest.mark.parametrize(
    ("prediction", "target", "message"),
    [
        ([0.3, -2, 0.1, 4], [1, 0, 1, 1], "accuracy_with_logits"),
        ([[0.3], [2.0]], [1, 1], "accuracy_with_logits"),
        ([[0.1, 0.9, 0.8]], [[0, 1, 1]], "each say yes or no"),
        ([[0.1, 0.2]], [[0, 0]], "each say yes or no"),
        ([0.9, 0.9], [1, 2], "from 0 to 1, but one is 2"),
        ([[0.1, 0.9], [0.9, 0.1]], [1, 2], "from 0 to 1, but one is 2"),
        ([[0.1, 0.9], [0.9, 0.1]], [[1], [0]], r"\(2, 2\).*\(2, 1\)"),
    ],
)
def test_accuracy_refuses_what_it_would_misread(prediction, target, message):
    with pytest.raises((ValueError, IndexError), match=message):
        nn.accuracy(prediction, target)


def test_nan_is_never_the_right_answer():
    assert nn.accuracy([[np.nan, 0], [1, 0]], [0, 0]).item() == 0.5
    for metric in (nn.accuracy, nn.accuracy_with_logits):
        assert metric([np.nan, np.nan, 0, 1], [0, 1, 0, 1]).item() == 0.5


def test_the_true_share():
    several, targets = np.array([[0.1, 0.9, 0.8], [0.6, 0.4, 0.3]]), [[0, 1, 1], [0, 0, 0]]
    assert nn.accuracy_with_logits([0.3, -2, 0.1, 4], [1, 0, 1, 1]).item() == 1
    assert nn.accuracy_with_logits([[0.3], [-2]], [1, 1]).item() == 0.5
    assert_allclose(nn.accuracy_with_logits(several - 0.5, targets).item(), 5 / 6)
    assert_allclose(nn.accuracy(several[..., None], targets).item(), 5 / 6)
    assert [nn.accuracy([0.1, 0.2, 0.7], label).item() for label in range(3)] == [0, 0, 1]
    assert nn.accuracy([[2, 5], [2, 5]], [[0.1, 0.9], [1, -1]]).item() == 0.5


@pytest.mark.parametrize(
    "probability",
    [
        Value.sigmoid,
        nn.Sigmoid(),
        lambda z: z.sigmoid().reshape(1, 2).T[[1, 0], 0],
        lambda z: np.stack([z[0].sigmoid(), z[1].detach().sigmoid()]).copy(),
        lambda z: z.sigmoid().detach(),
        lambda z: pickle.loads(pickle.dumps(z.sigmoid())),
    ],
)
def test_a_saturated_sigmoid_has_one_loss_with_and_without_a_graph(probability):
    z = Value([40.0, 40.0])
    assert bce(probability(z), [0, 0]).item() == 40
    assert bce(probability(z.detach()), [0, 0]).item() == 40
    with no_grad():
        assert bce(probability(z), [0, 0]).item() == 40


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sigmoids_output_has_its_gradient_though_the_loss_starts_from_the_logits(dtype):
    z = Value(np.log([3, 1 / 3]), dtype=dtype)
    p = z.sigmoid()
    loss = bce(p.reshape(2, 1), [[1], [1]], "sum") + 5 * p[0]
    loss.backward()
    slope, by_z = gradients(loss, [p, z])
    assert_allclose([p.grad, slope.data], [[5 - 4 / 3, -4]] * 2, rtol=1e-6)
    assert_allclose([z.grad, by_z.data], [[15 / 16 - 1 / 4, -3 / 4]] * 2, rtol=1e-6)
    assert_allclose(gradients(slope.sum(), [p])[0].data, [16 / 9, 16], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", [0, 0.3, 1])
def test_the_slope_of_that_loss_is_exact_however_saturated(dtype, target):
    z, y = np.r_[-800, -45:45:0.25, 800].astype(dtype), np.full(362, target)
    slope = grad(lambda z: bce(z.sigmoid(), y, "sum"))
    p, eps = Value(z).sigmoid().data, np.finfo(dtype).eps
    assert_allclose(slope(z).data, p - dtype(target), rtol=4 * eps, atol=np.finfo(dtype).tiny)
    assert_allclose(grad(lambda z: slope(z).sum())(z).data, p * (1 - p), rtol=0, atol=4 * eps)


def test_remembered_logits_do_not_outlive_their_meaning():
    z = Value([0.0])
    lent = z.data
    with no_grad():
        p, changed = z.sigmoid(), z.sigmoid()
    tracked = z.sigmoid()
    lent += 5
    changed.data[:] = 0.25
    assert_allclose([bce(q, [1]).item() for q in (p, tracked, changed)], np.log([2, 2, 4]))
    assert not bce(tracked.detach(), [1]).requires_grad
    assert grad(lambda q: bce(q, [1]))(tracked).item() == -2
    p.requires_grad = True
    bce(p, [1]).backward()
    assert p.grad == [-2]
