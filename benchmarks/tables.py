"""The command, with default options, against scikit-learn's scaled MLPs on its bundled tables."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import (
    compose,
    datasets,
    metrics,
    model_selection,
    neural_network,
    pipeline,
    preprocessing,
)

from .timing import duration, heading, medians, python, row

SCIKIT_LEARN = """
import sys, numpy as np
from sklearn import model_selection, neural_network, pipeline, preprocessing
table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
x, x_test, y, y_test = model_selection.train_test_split(table[:, :-1], table[:, -1], test_size=0.2)
network = getattr(neural_network, sys.argv[2])()
model = pipeline.make_pipeline(preprocessing.StandardScaler(), network)
print(model.fit(x, y).score(x_test, y_test))
"""
SEEDS = range(3)


def their_score(x, y, regress, seed):
    """For numbers, the target is scaled too, without which MLPRegressor does far worse."""
    network = neural_network.MLPRegressor if regress else neural_network.MLPClassifier
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), network(random_state=seed))
    if regress:
        model = compose.TransformedTargetRegressor(
            model, transformer=preprocessing.StandardScaler()
        )
    splitter = model_selection.KFold if regress else model_selection.StratifiedKFold
    predicted = model_selection.cross_val_predict(
        model, x, y, cv=splitter(5, shuffle=True, random_state=seed)
    )
    return 100 * (metrics.r2_score if regress else metrics.accuracy_score)(y, predicted)


def our_score(path, seed):
    score = python("-m", "tinygrad_bp", "train", path, "--folds", 5, "--seed", seed).split()[-1]
    return float(score[:-1]) if score.endswith("%") else 100 * float(score)


warnings.simplefilter("ignore")
heading(
    "table", "rows", "score", "scikit-learn's", "process", "scikit-learn's", "share of its time"
)
with tempfile.TemporaryDirectory() as folder:
    for name in ("wine", "breast_cancer", "digits", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        regress, path = name == "diabetes", Path(folder, f"{name}.csv")
        header = ",".join([*[f"x{i}" for i in range(x.shape[1])], "target"])
        np.savetxt(path, np.column_stack([x, y]), "%.8g", ",", header=header, comments="")
        scores = np.mean(
            [(our_score(path, seed), their_score(x, y, regress, seed)) for seed in SEEDS], axis=0
        )
        ours, theirs = medians(
            partial(python, "-m", "tinygrad_bp", "train", path, "--out", Path(folder, "model.npz")),
            partial(
                python, "-c", SCIKIT_LEARN, path, "MLPRegressor" if regress else "MLPClassifier"
            ),
            rounds=5,
        )
        kind = "100 R²" if regress else "% right"
        row(
            f"{name} ({kind})",
            len(x),
            *[f"{s:.1f}" for s in scores],
            duration(ours),
            duration(theirs),
            f"{ours / theirs:.2f}",
        )
