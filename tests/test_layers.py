"""The standard layers and the losses' options: against PyTorch, compiled, and given bad input."""

import math
from functools import partial

import numpy as np
import pytest
from helpers import BACKENDS, assert_same_state
from numpy.testing import assert_allclose

from tinygrad_bp import Value, fit, gradcheck, jit, manual_seed, nn, optim, trace, vmap
from tinygrad_bp.engine.operations.normal import normal_cdf
from tinygrad_bp.engine.trees import leaves_of

rng = np.random.default_rng(0)
PADDED = np.arange(5) >= np.array([[5], [3], [1]])
BARRED = np.arange(5) > np.arange(4)[:, None] + 1


def layer(name, *args, shapes, call=None, **options):
    """`shapes` are those of forward's arguments, nested as they are. `call` has its keywords."""
    label = f"{name}{args} {options} {shapes} {[*(call or ())]}"
    return pytest.param(name, args, options, shapes, call or {}, id=label)


def attention(shapes, call=None, **options):
    return layer("MultiheadAttention", 6, 2, shapes=shapes, call=call, **options)


CROSS = [(4, 3, 6), (5, 3, 6), (5, 3, 6)]
LAYERS = [
    layer("Conv1d", 2, 3, 3, shapes=[(4, 2, 9)]),
    layer("Conv1d", 4, 6, 2, 3, 2, 2, 2, False, shapes=[(4, 11)]),
    layer("Conv1d", 2, 2, 4, padding="same", dilation=3, shapes=[(2, 2, 7)]),
    layer("Conv2d", 1, 3, 3, padding=1, shapes=[(2, 1, 4, 5)]),
    layer("Conv2d", 4, 6, (2, 3), (2, 1), (0, 2), (1, 2), 2, shapes=[(3, 4, 6, 5)]),
    layer("Conv2d", 3, 3, 2, groups=3, padding="valid", stride=3, shapes=[(3, 7, 6)]),
    *[
        layer("Conv2d", 2, 2, 3, padding=(1, 2), padding_mode=mode, shapes=[(2, 2, 4, 4)])
        for mode in ("reflect", "replicate", "circular")
    ],
    layer("MaxPool2d", 2, shapes=[(2, 3, 5, 4)]),
    layer("MaxPool2d", (3, 2), (1, 2), 1, (1, 2), shapes=[(3, 5, 6)]),
    layer("AvgPool2d", 2, shapes=[(2, 3, 5, 4)]),
    layer("AvgPool2d", 3, (2, 1), 1, shapes=[(2, 2, 5, 4)]),
    layer("BatchNorm1d", 3, shapes=[(5, 3)]),
    layer("BatchNorm1d", 3, 1e-3, None, False, shapes=[(1, 3, 4)]),
    layer("BatchNorm2d", 2, momentum=0.3, shapes=[(3, 2, 2, 4)]),
    layer("BatchNorm2d", 2, track_running_stats=False, shapes=[(3, 2, 2, 4)]),
    layer("RNN", 3, 4, shapes=[(4, 2, 3)]),
    layer("RNN", 3, 4, 2, "relu", False, True, shapes=[(2, 3, 3), (2, 2, 4)]),
    layer("GRU", 3, 4, shapes=[(4, 3), (1, 4)]),
    layer("GRU", 2, 3, 2, batch_first=True, bidirectional=True, shapes=[(2, 3, 2), (4, 2, 3)]),
    layer("GRU", 2, 3, 2, dropout=1.0, bias=False, shapes=[(2, 3, 2)]),
    layer("LSTM", 3, 4, shapes=[(4, 2, 3)]),
    layer("LSTM", 3, 2, 2, batch_first=True, shapes=[(4, 3, 3), [(2, 4, 2), (2, 4, 2)]]),
    layer("LSTM", 2, 2, bidirectional=True, batch_first=True, shapes=[(3, 2)]),
    attention(CROSS),
    attention(CROSS, {"key_padding_mask": PADDED, "attn_mask": BARRED}, bias=False),
    attention(CROSS, {"attn_mask": rng.normal(size=(6, 4, 5)), "average_attn_weights": False}),
    attention(CROSS, {"key_padding_mask": rng.normal(size=(3, 5)), "need_weights": False}),
    attention([(2, 4, 6)] * 3, {"is_causal": True}, batch_first=True),
    attention([(4, 6), (5, 6), (5, 6)], {"key_padding_mask": PADDED[1]}),
    attention(CROSS, dropout=1.0),
    layer("GELU", shapes=[(3, 4)]),
    layer("GELU", "tanh", shapes=[(3, 4)]),
    layer("SiLU", shapes=[(3, 4)]),
    layer("LeakyReLU", shapes=[(3, 4)]),
    layer("LeakyReLU", 1.5, shapes=[(3, 4)]),
]
every_layer = pytest.mark.parametrize(("name", "args", "options", "shapes", "call"), LAYERS)


def nested(make, shapes):
    return tuple(nested(make, s) if type(s) is list else make(s) for s in shapes)


def present(results):
    return [x for x in leaves_of([results]) if x is not None]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def assert_agree(ours, theirs):
    assert np.shape(ours) == theirs.shape
    assert_allclose(ours, theirs.detach().numpy(), rtol=1e-9, atol=1e-12)


@every_layer
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_agrees_with_pytorch(torch, name, args, options, shapes, call):
    ours, theirs = getattr(nn, name)(*args, **options), getattr(torch.nn, name)(*args, **options)
    theirs.double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for p in ours.parameters():
        p.data += rng.normal(size=p.shape) / 4
    tensors = theirs.state_dict()
    theirs.load_state_dict({k: tensors[k].new_tensor(a) for k, a in ours.state_dict().items()})
    their_call = {k: torch.tensor(x) if type(x) is np.ndarray else x for k, x in call.items()}
    if "is_causal" in call:
        their_call["attn_mask"] = torch.ones(4, 4, dtype=torch.bool).triu(1)

    # Whole numbers make ties and exact zeros.
    for training, decimals in [(True, 9), (True, 0), (False, 9), (False, 0)]:
        twin = {}

        def draw(shape, decimals=decimals, twin=twin):
            value = Value(rng.normal(size=shape).round(decimals))
            twin[value] = torch.tensor(value.data, requires_grad=True)
            return value

        inputs = nested(draw, shapes)
        given = [tuple(map(twin.get, x)) if type(x) is tuple else twin[x] for x in inputs]
        mine = present(ours.train(training)(*inputs, **call))
        other = present(theirs.train(training)(*given, **their_call))
        pairs = [(a, b, rng.normal(size=a.shape)) for a, b in zip(mine, other, strict=True)]
        sum((a * upstream).sum() for a, _, upstream in pairs).backward()
        sum((b * torch.tensor(upstream)).sum() for _, b, upstream in pairs).backward()
        for a, b, _ in pairs:
            assert_agree(a.data, b)
        for a, b in [*twin.items(), *zip(ours.parameters(), theirs.parameters(), strict=True)]:
            assert_agree(a.grad, b.grad)
        for key, tensor in theirs.state_dict().items():
            assert_agree(ours.state_dict()[key], tensor)
    ours.load_state_dict({k: tensor.numpy() for k, tensor in theirs.state_dict().items()})


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Conv2d", (60, 400, 3, 1, 0, 1, 2)),
        ("Conv1d", (50, 400, 3)),
        ("LSTM", (30, 100, 2)),
        ("MultiheadAttention", (120, 4)),
        ("BatchNorm2d", (5,)),
    ],
)
def test_starts_as_pytorchs_does(torch, name, args):
    torch.manual_seed(0)
    ours = getattr(nn, name)(*args).state_dict()
    for key, tensor in getattr(torch.nn, name)(*args).state_dict().items():
        for summary in (np.min, np.max, np.std):
            assert_allclose(summary(ours[key]), summary(tensor.numpy()), rtol=0.1, err_msg=key)


@every_layer
def test_compiles_and_has_the_gradient_of_finite_differences(name, args, options, shapes, call):
    inputs = nested(lambda shape: rng.normal(size=shape), shapes)

    def run(wrap, dtype=np.float64):
        manual_seed(0)
        model = getattr(nn, name)(*args, **options).astype(dtype)

        def step(inputs):
            values = nested(
                lambda x: Value(x, dtype=dtype), [[*x] if type(x) is tuple else x for x in inputs]
            )
            outputs = present(model(*values, **call))
            sum(np.sin(out).sum() for out in outputs).backward()
            return [x.data for x in outputs] + [
                x.grad for x in leaves_of(values) + model.parameters()
            ]

        step = wrap(step)
        return model, step, step(inputs)

    model, _, expected = run(lambda f: f)
    twin, step, found = run(jit)
    singles = run(lambda f: f, np.float32)[2]
    assert step.backend == BACKENDS[-1]
    assert_same_state(model, twin)
    for a, b, single in zip(expected, found, singles, strict=True):
        assert_allclose(a, b, rtol=1e-10, atol=1e-12)
        assert single.dtype == np.float32
        assert_allclose(a, single, rtol=1e-3, atol=1e-4)
    before = model.state_dict()
    gradcheck(lambda x: present(model(x, *inputs[1:], **call))[0], inputs[0])
    np.testing.assert_equal(model.state_dict(), before)


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.GELU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 2, 2, groups=2), nn.LeakyReLU(), nn.AvgPool2d(2), nn.SiLU()),
        *(nn.Flatten(), nn.BatchNorm1d(2), nn.Linear(2, 3)),
    )


def test_default_fit_compiles_the_layers_and_their_losses():
    x, y = rng.normal(size=(32, 1, 6, 6)), rng.integers(0, 3, 32)
    loss = partial(nn.cross_entropy, weight=[1, 2, 3], label_smoothing=0.1, ignore_index=2)
    models, backends = [], []
    for compile in (False, None, *BACKENDS[1:]):
        manual_seed(0)
        models.append(model := cnn())
        optimizer = optim.SGD(model.parameters(), 0.01)
        backends.append(fit(model, loss, optimizer, x, y, 16, 8, compile=compile).backend)
        assert_same_state(model, models[0], rtol=1e-8, atol=1e-10)
    assert "eager" not in backends[1:]
    assert model[1].num_batches_tracked.item() == 64


def test_a_traced_convolution_is_plain_numpy():
    model, x, namespace = cnn().eval(), rng.normal(size=(2, 1, 6, 6)), {}
    exec(trace(model, x).source, namespace)
    assert_allclose(namespace["program"](x), model(x).data)


def test_layers_take_one_sample_under_vmap():
    net = nn.Sequential(nn.Conv2d(2, 3, 2, padding=1), nn.MaxPool2d(2))
    x = rng.normal(size=(5, 2, 3, 3))
    assert_allclose(vmap(net)(x).data, net(x).data)
    loop, x = nn.LSTM(3, 2, batch_first=True), rng.normal(size=(5, 4, 3))
    assert_allclose(vmap(lambda x: loop(x)[0])(x).data, loop(x)[0].data)


def test_jit_notices_a_frozen_recurrent_weight_being_replaced():
    gru, x = nn.GRU(2, 2), np.ones((3, 2))
    gru.weight_hh_l0.requires_grad = False
    last = jit(lambda x: gru(x)[1])
    last(x)
    gru.weight_hh_l0 = Value(np.ones((6, 2)), requires_grad=False)
    assert_allclose(last(x).data, gru(x)[1].data)


@pytest.mark.parametrize(("dtype", "reach", "share"), [("f8", 36, 1e-12), ("f4", 12, 2e-5)])
def test_the_normal_distribution_function(dtype, reach, share):
    x = np.linspace(-reach, reach, 4001).astype(dtype)
    exact = [math.erfc(-a / math.sqrt(2)) / 2 for a in x.tolist()]
    assert_allclose(normal_cdf(x), exact, rtol=share)
    assert_allclose(normal_cdf(x), exact, rtol=0, atol=64 * np.finfo(dtype).eps)
    huge = np.array([-np.inf, -1e30, 1e30, np.inf, np.nan], dtype)
    np.testing.assert_equal(normal_cdf(huge), [0, 0, 1, 1, np.nan])


def test_a_query_that_may_look_nowhere_gets_no_nan():
    heads, x = nn.MultiheadAttention(4, 2, batch_first=True), Value(rng.normal(size=(1, 3, 4)))
    out, weights = heads(x, x, x, np.array([[True, False, False]]), is_causal=True)
    out.sum().backward()
    assert weights.data[0, :2].tolist() == [[0, 0, 0], [0, 1, 0]]
    assert np.isfinite(x.grad).all()


def test_batch_norm_of_a_constant_is_zero_in_float32():
    assert not nn.BatchNorm1d(1, dtype="f4")(np.full((7, 1), 4321.7, "f4")).data.any()


@pytest.mark.parametrize(
    ("make", "shapes", "message"),
    [
        (lambda: nn.Conv2d(1, 4, 3), [(5, 8, 8)], r"Conv2d\(1, 4, 3×3\).*x\[:, None\]"),
        (lambda: nn.Conv2d(3, 4, 3), [(5, 8, 8, 3)], r"takes \(batch, 3, height, width\)"),
        (lambda: nn.Conv1d(2, 4, 3, dilation=2), [(5, 2, 4)], r"Conv1d.*covers \(5,\)"),
        (lambda: nn.MaxPool2d(2), [(5, 2, 1, 1)], "MaxPool2d"),
        (lambda: nn.AvgPool2d(2), [(5, 4)], "AvgPool2d"),
        (lambda: nn.BatchNorm1d(3), [(5, 4)], r"BatchNorm1d\(3\).*\(batch, 3\)"),
        (lambda: nn.BatchNorm1d(3), [(1, 3)], "BatchNorm1d.*model.eval"),
        (lambda: nn.BatchNorm2d(3), [(5, 3, 4)], "BatchNorm2d"),
        (lambda: nn.GRU(3, 4), [(5, 2, 4)], r"GRU\(3, 4\).*\(steps, batch, 3\)"),
        (lambda: nn.RNN(3, 4), [(0, 2, 3)], "at least one step"),
        (lambda: nn.GRU(3, 4, batch_first=True), [(2, 5, 3), (2, 1, 4)], r"shape \(1, 2, 4\)"),
        (lambda: nn.LSTM(3, 4), [(5, 2, 3), (1, 2, 4)], r"LSTM.*a pair \(h, c\)"),
        (lambda: nn.MultiheadAttention(6, 2), [(4, 1, 6), (4, 3, 6), (4, 3, 6)], "Multihead"),
        (lambda: nn.MultiheadAttention(6, 2), [*CROSS, (5, 3)], r"key_padding_mask.*\(3, 5\)"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), [], "2 groups"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), [], "kernel_size of Conv2d"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), [], "stride of 1"),
        (lambda: nn.Conv1d(3, 4, 3, padding="causal"), [], "padding of Conv1d"),
        (lambda: nn.MaxPool2d(2, padding=2), [], "at most half"),
        (lambda: nn.MultiheadAttention(6, 4), [], "4 heads"),
    ],
)
def test_mistakes_name_the_layer(make, shapes, message):
    with pytest.raises(ValueError, match=message):
        make()(*map(np.ones, shapes))


@pytest.mark.parametrize(
    ("name", "args", "keyword"),
    [
        ("MaxPool2d", [2], "ceil_mode"),
        ("AvgPool2d", [2], "count_include_pad"),
        ("LSTM", [2, 3], "proj_size"),
        ("RNN", [2, 3], "device"),
        ("MultiheadAttention", [2, 2], "kdim"),
        ("SiLU", [], "inplace"),
        ("ReLU", [], "inplace"),
        ("Flatten", [], "start_dim"),
    ],
)
def test_an_argument_that_we_lack_is_refused_by_name(name, args, keyword):
    with pytest.raises(TypeError, match=keyword):
        getattr(nn, name)(*args, **{keyword: 1})


# ---- Losses ------------------------------------------------------------------------------------

LABELS = np.array([[0, 3, 1], [2, 2, 0]])
WEIGHT = np.array([0.5, 2.0, 0.0, 1.0])


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("cross_entropy", LABELS, {"weight": WEIGHT}),
        ("cross_entropy", LABELS, {"ignore_index": 0}),
        ("cross_entropy", LABELS, {"label_smoothing": 0.1}),
        (
            "cross_entropy",
            np.where(LABELS == 1, -100, LABELS),
            {"weight": WEIGHT, "ignore_index": -100, "label_smoothing": 0.3},
        ),
        (
            "cross_entropy",
            rng.dirichlet(np.ones(4), (2, 3)).swapaxes(1, 2),
            {"weight": WEIGHT, "label_smoothing": 0.3},
        ),
        ("binary_cross_entropy_with_logits", rng.random((2, 4, 3)), {"pos_weight": WEIGHT[:3]}),
        ("binary_cross_entropy_with_logits", rng.random((2, 4, 3)), {"pos_weight": WEIGHT[1:2]}),
        ("huber_loss", rng.normal(size=(2, 4, 3)), {}),
        ("huber_loss", rng.normal(size=(2, 4, 3)), {"delta": 0.3}),
    ],
)
def test_losses_agree_with_pytorch(torch, name, target, options, reduction):
    ours = Value(3 * rng.normal(size=(2, 4, 3)))
    theirs = torch.tensor(ours.data, requires_grad=True)
    tensors = {k: torch.tensor(x) if type(x) is np.ndarray else x for k, x in options.items()}
    axis = {"axis": 1} if name == "cross_entropy" else {}
    mine = getattr(nn, name)(ours, target, reduction, **options, **axis)
    their_loss = getattr(torch.nn.functional, name)
    other = their_loss(theirs, torch.tensor(target), reduction=reduction, **tensors)
    (mine**2).sum().backward()
    (other**2).sum().backward()
    assert_agree(mine.data, other)
    assert_agree(ours.grad, theirs.grad)


def test_ignored_rows_count_for_nothing():
    logits = Value([[1.0, 0.0], [np.nan, np.inf], [0.0, 3.0]])
    loss = nn.cross_entropy(logits, [0, -1, 0], ignore_index=-1)
    loss.backward()
    assert_allclose(loss.item(), nn.cross_entropy(logits[::2], [0, 0]).item())
    assert logits.grad[1].tolist() == [0, 0]
    assert nn.accuracy(logits, [0, -1, 0], ignore_index=-1).item() == 0.5
    assert nn.cross_entropy(logits, [-1, -1, -1], ignore_index=-1).item() == 0


@pytest.mark.parametrize(
    ("loss", "target", "options", "message"),
    [
        (nn.cross_entropy, [0, 1, 1], {"weight": [1, 1, 1]}, "each of the 2 classes"),
        (nn.cross_entropy, [0, 1, 1], {"weight": [1, -1]}, "each weight must be"),
        (nn.cross_entropy, [0, 1, -100], {}, "ignore_index"),
        (nn.cross_entropy, [0, 1, 1], {"label_smoothing": 10}, "label_smoothing"),
        (nn.cross_entropy, np.full((3, 2), 0.5), {"ignore_index": 0}, "probabilities"),
        (nn.huber_loss, np.ones((3, 2)), {"delta": 0}, "delta"),
        (nn.binary_cross_entropy_with_logits, np.ones((3, 2)), {"pos_weight": [1, 1, 1]}, "fit"),
    ],
)
def test_bad_options_of_losses(loss, target, options, message):
    with pytest.raises((ValueError, IndexError), match=message):
        loss(np.ones((3, 2)), target, **options)
