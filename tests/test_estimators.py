"""The scikit-learn estimators: its own checks, pipelines, searches and a cluster."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import check_estimator

from tinygrad_bp import datasets, nn
from tinygrad_bp.estimators import Classifier, Regressor

X, Y = datasets.iris()


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learns_own_checks(kind):
    results = check_estimator(kind(hidden=[16], epochs=30, lr=0.02, compile=False), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


def test_the_defaults_learn_and_repeat():
    names = np.array(datasets.IRIS_CLASSES)[Y]
    first, second = (Classifier(compile=False).fit(X[::2], names[::2]) for _ in range(2))
    assert first.score(X[1::2], names[1::2]) > 0.93
    assert (pickle.loads(pickle.dumps(first)).predict_proba(X) == second.predict_proba(X)).all()
    assert (
        Regressor().fit(1e6 * X[::2, :2], X[::2, 2:]).score(1e6 * X[1::2, :2], X[1::2, 2:]) > 0.75
    )


def own(inputs, outputs):
    return nn.Sequential(
        nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, outputs)
    )


def test_a_search_over_a_pipeline_with_a_model_of_ones_own():
    pipeline = make_pipeline(PolynomialFeatures(), Classifier(model=own, epochs=15))
    search = GridSearchCV(pipeline, {"classifier__lr": [1e-6, 0.03]}, cv=2).fit(X[:129], Y[:129])
    assert search.best_params_ == {"classifier__lr": 0.03}
    assert search.best_estimator_[-1].model_[0].weight.shape == (8, 15)
    assert search.score(X, Y) > 0.9


def test_a_module_is_no_function_that_makes_one():
    with pytest.raises(TypeError, match="makes a new Module"):
        Classifier(model=own(4, 3)).fit(X, Y)


def test_the_documented_search_on_a_dask_cluster_gives_the_scores_of_one_process():
    pytest.importorskip("distributed")
    page = (Path(__file__).parents[1] / "docs" / "scikit-learn.md").read_text("utf-8")
    search = GridSearchCV(Classifier(epochs=5, compile=False), {"hidden": [[4], [8]]}, cv=2)
    expected = search.fit(X, Y).cv_results_["mean_test_score"]
    del search.cv_results_
    [code] = re.findall(r"```py\n(.*?)```", page, re.S)
    exec(code, {"search": search, "x": X, "y": Y, "__name__": "__main__"})
    assert (search.cv_results_["mean_test_score"] == expected).all()


def test_a_fitted_model_is_in_eval_mode_and_has_the_right_width():
    x, y = datasets.iris()
    own = Classifier(model=lambda n, m: nn.Sequential(nn.BatchNorm1d(n), nn.Linear(n, m))).fit(x, y)
    before = own.predict_proba(x)
    own.model_(x[:50])
    assert (own.predict_proba(x) == before).all()
    with pytest.raises(ValueError, match=r"must give 3 outputs.*\(2, 5\)"):
        Classifier(model=lambda n, m: nn.Linear(n, 5)).fit(x, y)
