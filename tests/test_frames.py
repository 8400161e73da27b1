"""pandas frames and series in the place of arrays and tables."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_state
from numpy.testing import assert_allclose, assert_equal

from tinygrad_bp import (
    Value,
    datasets,
    fit,
    grad,
    gradcheck,
    jit,
    manual_seed,
    nn,
    optim,
    tabular,
    vmap,
)
from tinygrad_bp.datasets.frames import as_table

FRAME = pd.DataFrame(
    {
        "plain": [0.5, 1.5, -1.0],
        "flag": [True, False, True],
        "count": pd.array([1, 2, 3], "Int64"),
        "maybe": pd.array([False, True, True], "boolean"),
        "size": pd.array([0.25, 0.5, 1.0], "Float32"),
    },
    index=[7, 3, 5],
)
X = np.array([[0.5, 1, 1, 0, 0.25], [1.5, 0, 2, 1, 0.5], [-1, 1, 3, 1, 1]])
LABELS = pd.Series(pd.array([0, 1, 1], "Int64"))
LINE = nn.Linear(5, 2)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: Value(x),
        lambda x, y: x * Value(2.0) - x / (Value(3.0) + x),
        lambda x, y: np.maximum(x, Value(0.7)),
        lambda x, y: Value(Value(X) > x),
        lambda x, y: LINE.weight @ x.T,
        lambda x, y: np.concatenate([Value(X), x]),
        lambda x, y: np.where(y > 0, Value(X[:, 0]), y),
        lambda x, y: Value(X)[y],
        lambda x, y: nn.cross_entropy(LINE(x), y) + nn.accuracy(LINE(x), y),
        lambda x, y: nn.mse_loss(X, x) + nn.binary_cross_entropy_with_logits(X[:, 0], y > 0),
        lambda x, y: nn.Embedding(2, 2)(y),
        lambda x, y: nn.Sequential(nn.BatchNorm1d(5), nn.GRU(5, 2))(x)[0],
        lambda x, y: grad(lambda v: (v * v).sum())(x),
        lambda x, y: vmap(LINE)(x),
        lambda x, y: gradcheck(lambda x, y: nn.cross_entropy(LINE(x), y), x, y) or Value(0),
        lambda x, y: jit(lambda x, y: nn.cross_entropy(LINE(x), y))(x, y),
    ],
)
def test_frames_work_as_arrays_do(f):
    found, expected = (
        manual_seed(0) or f(*data) for data in [(FRAME, LABELS), (X, np.array([0, 1, 1]))]
    )
    assert_allclose(found.data, expected.data)


def test_jit_compiles_for_a_frame_and_sees_it_change():
    frame, predict = FRAME.copy(), jit(LINE)
    for _ in range(9):
        predict(frame)
    assert predict.backend != "eager"
    frame.loc[7, "count"] = 10
    assert_allclose(predict(frame).data, LINE(frame).data)


def test_fit_takes_frames():
    models = []
    for x, y in [(FRAME, LABELS), (X, [0, 1, 1])]:
        manual_seed(0)
        models.append(model := nn.Linear(5, 2))
        fit(model, nn.cross_entropy, optim.SGD(model.parameters(), 0.1), x, y, 3, validation=(x, y))
    assert_same_state(*models)


def test_what_is_missing_or_text_is_named():
    holed = FRAME.assign(maybe=pd.array([True, None, False], "boolean"))
    assert_equal(Value(holed).data[:, 3], [1, np.nan, 0])
    with pytest.raises(ValueError, match=r"row 1 .* column 'maybe'"):
        fit(LINE, nn.cross_entropy, optim.SGD(LINE.parameters(), 0.1), holed, LABELS)
    with pytest.raises(TypeError, match="column 'flag' holds"):
        LINE(FRAME.assign(flag=["1", "2", "3"]))


def test_a_frame_trains_as_its_file_does(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "weight": pd.array([None, *rng.integers(0, 500, 59)], "Int64"),
            "flag": pd.array([True, None, *(rng.random(58) > 0.5)], "boolean"),
            "colour": pd.Categorical(rng.choice(["red", "blue", "green", None], 60)),
            "day": pd.date_range("2020-01-01", periods=60),
            "is_good": rng.random(60) > 0.5,
        }
    )
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    model, from_file = (
        tabular.train(t, epochs=3).model for t in (frame, datasets.read_table(path))
    )
    assert model.classes == ["False", "True"]
    expected = from_file.predict(path).probabilities
    assert_allclose(model.predict(frame).probabilities, expected)
    row = frame[:1].assign(colour=np.nan)  # which pandas takes for a column of numbers
    assert_allclose(from_file.predict(row).probabilities.sum(), 1)


def test_a_frames_columns_can_be_named_by_numbers():
    x, y = datasets.iris()
    frame = pd.DataFrame(np.c_[x[:, :1], y, x[:, 1:]])
    assert tabular.train(frame, 1, epochs=1).model.classes == ["0", "1", "2"]
    with pytest.raises(ValueError, match="two columns named '0'"):
        tabular.train(frame.rename(columns={2: 0}))


def test_labels_of_a_frame_are_not_silently_misread():
    logits, labels = np.arange(12.0).reshape(4, 3), pd.Series([2, 2, 0, 1])
    by_counts = nn.cross_entropy(logits, labels, weight=1 / labels.value_counts())
    assert by_counts.item() == nn.cross_entropy(logits, labels, weight=[1, 1, 0.5]).item()

    frame, model = pd.DataFrame(logits, columns=list("abc")), nn.Linear(3, 3)
    with pytest.raises(ValueError, match=r"columns in the order \['c', 'b', 'a'\]"):
        fit(
            model, nn.cross_entropy, optim.SGD(model.parameters(), 0.1), frame, labels,
            validation=(frame[list("cba")], labels),
        )  # fmt: skip
    with pytest.raises(TypeError, match="the name of a column"):
        tabular.train(frame, labels)
    durations = pd.DataFrame({"t": pd.to_timedelta([1, 2, None], "min")})
    np.testing.assert_array_equal(as_table(durations)["t"], [60, 120, np.nan])
