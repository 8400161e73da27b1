"""scikit-learn estimators that train as the command does. They need the `sklearn` extra."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from .engine.op import Array
from .engine.operations.softmax import softmax
from .engine.randomness import drawing_from
from .extras import optional
from .nn import Module
from .tabular.columns import encode, fit_numbers
from .tabular.model import outputs_of
from .tabular.recipe import Recipe

if not TYPE_CHECKING:
    optional("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

_CHECKS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class _Network(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        hidden: Sequence[int] = (100,),
        *,
        activation: str = "relu",
        optimizer: str = "adam",
        lr: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        weight_decay: float | None = None,
        model: Callable[[int, int], Module] | None = None,
        compile: bool | str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.hidden, self.activation, self.optimizer = hidden, activation, optimizer
        self.lr, self.epochs, self.batch_size = lr, epochs, batch_size
        self.weight_decay, self.model, self.compile = weight_decay, model, compile
        self.random_state = random_state

    def _train(self, x: Array, y: Array, classes: int) -> Self:
        recipe = Recipe(**{name: getattr(self, name) for name in Recipe._fields})
        scales = [fit_numbers("", column) for column in x.T]
        seed = check_random_state(self.random_state).randint(2**31)
        with drawing_from(np.random.default_rng(seed)):
            self.model_, self.history_ = recipe.train(encode(scales, x.T), y, classes, None)
        self.scales_ = scales
        return self

    def _outputs(self, X: Any) -> Array:
        check_is_fitted(self, "model_")
        x = validate_data(self, X, reset=False, **_CHECKS)
        outputs = outputs_of(self.model_, self.scales_, x.T)
        if not (is_finite := np.isfinite(outputs).all(axis=1)).all():
            raise ValueError(f"row {is_finite.argmin()} has numbers too large to predict from")
        return outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags


class Classifier(ClassifierMixin, _Network):  # type: ignore[misc]
    """A network that tells classes apart. `model(inputs, outputs)` can make one of your own.

    >>> from tinygrad_bp import datasets
    >>> Classifier(hidden=[16]).fit(*datasets.iris()).predict([[5.1, 3.5, 1.4, 0.2]])
    array([0])
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y, ensure_min_samples=2, **_CHECKS)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}; it needs at least two")
        self._train(x, labels, len(classes))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        return softmax(self._outputs(X))

    def predict(self, X: Any) -> Array:
        best = self._outputs(X).argmax(axis=1)
        return self.classes_[best]


class Regressor(RegressorMixin, _Network):  # type: ignore[misc]
    """A network that predicts a number, or several. It takes the options of `Classifier`.

    >>> x = np.linspace(0, 1, 50)[:, None]
    >>> Regressor().fit(x, 100 * x[:, 0]).predict([[0.5]]).round(-1)
    array([50.])
    """

    def fit(self, X: Any, y: Any) -> Self:
        x, y = validate_data(self, X, y, ensure_min_samples=2, multi_output=True, **_CHECKS)
        columns = list(np.asarray(y, float).reshape(len(y), -1).T)
        scales = [fit_numbers("", column) for column in columns]
        self._train(x, encode(scales, columns), classes=0)
        self.mean_ = np.reshape([scale.mean for scale in scales], y.shape[1:])
        self.deviation_ = np.reshape([scale.deviation for scale in scales], y.shape[1:])
        return self

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X)
        return outputs.reshape(len(outputs), *self.mean_.shape) * self.deviation_ + self.mean_
