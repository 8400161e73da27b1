"""Losses. Each takes `(prediction, target)`, and never broadcasts one to the other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.lending import data_of
from ..engine.logits import logits_of
from ..engine.op import Array, Op
from ..engine.operations.elementwise import astype, sigmoid, softplus
from ..engine.operations.queries import checked
from ..engine.operations.reductions import mean_op, sum_op
from ..engine.operations.selecting import keep, where
from ..engine.shortcut import through
from ..engine.storage import as_numbers
from ..engine.value import Value
from .layers import as_value

Formula = Callable[..., Array]  # of the prediction, the target and any options


def paired(loss: str, prediction: Any, target: Any) -> tuple[Value, Array]:
    prediction, target = as_value(prediction), as_numbers(target)
    like = data_of(prediction)
    if like.shape != target.shape:
        raise ValueError(
            f"{loss} got a prediction of shape {like.shape} and a target of shape "
            f"{target.shape}. They must be equal: reshape one, or one-hot encode class labels"
        )
    return prediction, target if target.dtype is like.dtype else astype(target, like.dtype)


def _loss(op: Op, prediction: Any, target: Any, **options: Any) -> Value:
    return op(*paired(op.name, prediction, target), **options)  # type: ignore[no-any-return]


def reduced(losses: Array, reduction: str) -> Array:
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r:.60}")
    if reduction == "none":
        return losses
    if losses.size == 1:
        return losses[(0,) * losses.ndim]
    reduce = mean_op if reduction == "mean" else sum_op
    return reduce(losses, axis=tuple(range(losses.ndim)), keepdims=False)


def share_of(g: Array, count: int, reduction: str) -> Array:
    """The gradient of each of `count` losses, given that of their reduction."""
    return g / count if reduction == "mean" and count > 1 else g


def _loss_op(name: str, loss: Formula, by_prediction: Formula, by_target: Formula) -> Op:
    """An elementwise loss and its two derivatives, with the reduction, as a single operation."""

    def rule(slope: Formula) -> Formula:
        return lambda g, out, o, y, reduction, **options: (
            share_of(g, o.size, reduction) * slope(o, y, **options)
        )

    return Op(
        name,
        lambda o, y, reduction, **options: reduced(loss(o, y, **options), reduction),
        rule(by_prediction),
        rule(by_target),
    )


def _per_sample(x: Array, o: Array) -> Array:
    return x / math.prod(o.shape[:-1]) if o.ndim > 1 else x


def _half_squared_error(o: Array, y: Array) -> Array:
    error = (o - y).ravel()
    return _per_sample(0.5 * error.dot(error), o)


half_squared_error_op = Op(
    "half_squared_error",
    _half_squared_error,
    lambda g, out, o, y: _per_sample(g, o) * (o - y),
    lambda g, out, o, y: _per_sample(g, o) * (y - o),
)


def half_squared_error(prediction: Any, target: Any) -> Value:
    """½ Σ (target - prediction)² over the last axis, and the mean over the others.

    >>> half_squared_error([1.0, 0.0], [0.0, 2.0]).item()
    2.5
    """
    prediction, target = paired("half_squared_error", prediction, target)
    return through(prediction, half_squared_error_op, prediction, target)  # type: ignore[no-any-return]


squared_error = _loss_op(
    "mse_loss", lambda o, y: np.square(o - y), lambda o, y: 2 * (o - y), lambda o, y: 2 * (y - o)
)
absolute_error = _loss_op(
    "l1_loss", lambda o, y: abs(o - y), lambda o, y: np.sign(o - y), lambda o, y: np.sign(y - o)
)


def mse_loss(prediction: Any, target: Any, reduction: str = "mean") -> Value:
    """The squared error.

    >>> mse_loss([1.0, 0.0], [0.0, 2.0]).item()
    2.5
    """
    return _loss(squared_error, prediction, target, reduction=reduction)


def l1_loss(prediction: Any, target: Any, reduction: str = "mean") -> Value:
    """The absolute error.

    >>> l1_loss([1.0, 0.0], [0.0, 2.0]).item()
    1.5
    """
    return _loss(absolute_error, prediction, target, reduction=reduction)


def _huber(o: Array, y: Array, delta: float) -> Array:
    inner = np.minimum(abs(o - y), delta)
    return inner * (abs(o - y) - 0.5 * inner)


huber_error = _loss_op(
    "huber_loss",
    _huber,
    lambda o, y, delta: np.clip(o - y, -delta, delta),
    lambda o, y, delta: np.clip(y - o, -delta, delta),
)


def huber_loss(prediction: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Value:
    """Half the squared error up to `delta`, and a straight line from there on.

    >>> huber_loss([1.0, 5.0], [0.0, 0.0], "none").data
    array([0.5, 4.5])
    """
    if not 0 < delta < math.inf:
        raise ValueError(f"the delta of huber_loss must be a number above 0, not {delta}")
    return _loss(huber_error, prediction, target, reduction=reduction, delta=float(delta))


def _logistic_loss(z: Array, y: Array) -> Array:
    """softplus(z) - y·z, arranged so that the two do not cancel for a large z."""
    slope = (z > 0.0) - y
    return slope * keep(z, slope != 0.0) + np.log1p(np.exp(-abs(z)))


logistic_loss = _loss_op(
    "binary_cross_entropy_with_logits", _logistic_loss, lambda z, y: sigmoid(z) - y, lambda z, y: -z
)


def _clamped_log(p: Array) -> Array:
    """log p, but at least -100, as in PyTorch."""
    return np.maximum(where(p == 0, -100, np.log(where(p == 0, 1, p))), -100)


_LEAST_SLOPE = 1e-12  # of a sigmoid, p(1 - p), as far as we divide by it; PyTorch's too

probability_loss = _loss_op(
    "binary_cross_entropy",
    lambda p, y: -y * _clamped_log(p) - (1 - y) * _clamped_log(1 - p),
    lambda p, y: (p - y) / np.maximum(p * (1 - p), _LEAST_SLOPE),
    lambda p, y: _clamped_log(1 - p) - _clamped_log(p),
)

# log(p / (1 - p)) for p = sigmoid(z), which is z. The gradient takes the textbook's way through p,
# so that `p.grad` is right. Only the share that a saturated sigmoid would lose goes straight to z.
known_logit = Op(
    "logit",
    lambda p, z: z,
    lambda g, out, p, z: g / np.maximum(p * (1 - p), _LEAST_SLOPE),
    lambda g, out, p, z: g * np.maximum(1 - p * (1 - p) / _LEAST_SLOPE, 0),
)


def as_weights(name: str, given: Any, like: Value) -> Array:
    weights = astype(as_numbers(given), like.dtype)
    checked(weights, low=0, high=float(np.finfo(like.dtype).max), what=f"each {name}")
    return weights


def _binary_loss(op: Op, prediction: Value, target: Array, reduction: str) -> Value:
    if not getattr(target, "requires_grad", False):
        checked(target, low=0, high=1, what="the targets of a binary cross-entropy")
    return op(prediction, target, reduction=reduction)  # type: ignore[no-any-return]


def binary_cross_entropy_with_logits(
    prediction: Any, target: Any, reduction: str = "mean", *, pos_weight: Any = None
) -> Value:
    """`binary_cross_entropy` of sigmoid(prediction), exact for logits of any size.

    `pos_weight` multiplies the loss of a yes. It is one number, or one for each output.

    >>> binary_cross_entropy_with_logits(40.0, 0.0).item()
    40.0
    """
    logits, target = paired(logistic_loss.name, prediction, target)
    if pos_weight is None:
        return _binary_loss(logistic_loss, logits, target, reduction)
    weight = as_weights("pos_weight", pos_weight, logits)
    lengths = zip(weight.shape[::-1], logits.shape[::-1], strict=False)
    if weight.size != 1 and (weight.ndim > logits.ndim or any(n not in (1, m) for n, m in lengths)):
        raise ValueError(
            f"a pos_weight of shape {weight.shape} does not fit logits of shape {logits.shape}"
        )
    extra = (weight.reshape(()) if weight.size == 1 else weight) - 1
    losses = _binary_loss(logistic_loss, logits, target, "none")
    return as_value(reduced(losses + extra * target * softplus(-logits), reduction))


def binary_cross_entropy(prediction: Any, target: Any, reduction: str = "mean") -> Value:
    """-y·log p - (1 - y)·log(1 - p), for probabilities p.

    A saturated sigmoid rounds to 1, and its gradient to 0, just when the network is most wrong.
    So if p is a sigmoid's output, the loss is computed from its input.

    >>> binary_cross_entropy(Value(40.0).sigmoid(), 0.0).item()
    40.0
    """
    probability, target = paired("binary_cross_entropy", prediction, target)
    if (logit := logits_of(probability)) is not None:
        return _binary_loss(logistic_loss, known_logit(probability, logit), target, reduction)
    checked(probability, low=0, high=1, what="the predictions of binary_cross_entropy")
    return _binary_loss(probability_loss, probability, target, reduction)
