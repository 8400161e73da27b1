"""A grid search of 100 small nets against MLPClassifier's, each as the first in a new process."""

import json
import sys
import time
import warnings
from typing import Any

from sklearn import datasets, model_selection, neural_network, pipeline, preprocessing

from tinygrad_bp.estimators import Classifier

from .timing import duration, heading, python, row

SIZES, RATES = [(8,), (16,), (32,), (16, 16)], [0.001, 0.002, 0.005, 0.01, 0.02]  # and five folds


def search(who: str, table: str, epochs: int) -> tuple[float, float]:
    """The seconds that it takes, compiling included, and the best score."""
    x, y = getattr(datasets, f"load_{table}")(return_X_y=True)
    network: Any = Classifier(epochs=epochs, batch_size=32)
    grid = {"net__hidden": SIZES, "net__lr": RATES}
    if who == "theirs":  # which must not stop early
        network = neural_network.MLPClassifier(
            max_iter=epochs, n_iter_no_change=epochs, batch_size=32, random_state=0
        )
        grid = {"net__hidden_layer_sizes": SIZES, "net__learning_rate_init": RATES}
    steps = pipeline.Pipeline([("scale", preprocessing.StandardScaler()), ("net", network)])
    start = time.perf_counter()
    found = model_selection.GridSearchCV(steps, grid, refit=False).fit(x, y)
    return time.perf_counter() - start, found.best_score_


if len(sys.argv) > 1:
    warnings.simplefilter("ignore")
    print(json.dumps(search(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
else:
    heading("100 fits", "tinygrad_bp", "MLPClassifier", "speed-up", "best score", "its best")
    for table, epochs in [("iris", 200), ("wine", 200), ("breast_cancer", 100), ("digits", 40)]:
        (ours, score), (theirs, their_score) = (
            json.loads(python("-m", "benchmarks.search", who, table, epochs))
            for who in ("ours", "theirs")
        )
        times = duration(ours), duration(theirs), f"{theirs / ours:.1f}×"
        row(f"{table}, {epochs} epochs", *times, f"{score:.1%}", f"{their_score:.1%}")
