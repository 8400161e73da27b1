"""Losses. Each takes `(prediction, target)`, and never broadcasts one to the other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.lending import data_of
from ..engine.logits import logits_of
from ..engine.op import Array, Op
from ..engine.operations.elementwise import astype, sigmoid
from ..engine.operations.queries import checked, fixed
from ..engine.operations.reductions import mean_op, sum_op
from ..engine.operations.selecting import keep, where
from ..engine.operations.shapes import as_array, moveaxis
from ..engine.operations.softmax import log_softmax
from ..engine.shortcut import through
from ..engine.storage import as_numbers
from ..engine.value import Value
from .layers import as_value

Formula = Callable[[Array, Array], Array]


def _pair(loss: str, prediction: Any, target: Any) -> tuple[Value, Array]:
    prediction, target = as_value(prediction), as_numbers(target)
    like = data_of(prediction)
    if like.shape != target.shape:
        raise ValueError(
            f"{loss} got a prediction of shape {like.shape} and a target of shape "
            f"{target.shape}. They must be equal: reshape one, or one-hot encode class labels"
        )
    return prediction, target if target.dtype is like.dtype else astype(target, like.dtype)


def _loss(op: Op, prediction: Any, target: Any, **options: str) -> Value:
    return op(*_pair(op.name, prediction, target), **options)  # type: ignore[no-any-return]


def _reduced(losses: Array, reduction: str) -> Array:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction == "none":
        return losses
    if losses.size == 1:
        return losses[(0,) * losses.ndim]
    reduce = mean_op if reduction == "mean" else sum_op
    return reduce(losses, axis=tuple(range(losses.ndim)), keepdims=False)


def _share(g: Array, count: int, reduction: str) -> Array:
    """The gradient of each of `count` losses, given that of their reduction."""
    return g / count if reduction == "mean" and count > 1 else g


def _loss_op(name: str, loss: Formula, by_prediction: Formula, by_target: Formula) -> Op:
    """An elementwise loss and its two derivatives, with the reduction, as a single operation."""
    return Op(
        name,
        lambda o, y, reduction: _reduced(loss(o, y), reduction),
        lambda g, out, o, y, reduction: _share(g, o.size, reduction) * by_prediction(o, y),
        lambda g, out, o, y, reduction: _share(g, o.size, reduction) * by_target(o, y),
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
    prediction, target = _pair("half_squared_error", prediction, target)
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


def _binary_loss(op: Op, prediction: Value, target: Array, reduction: str) -> Value:
    if not getattr(target, "requires_grad", False):
        checked(target, low=0, high=1, what="the targets of a binary cross-entropy")
    return op(prediction, target, reduction=reduction)  # type: ignore[no-any-return]


def binary_cross_entropy_with_logits(
    prediction: Any, target: Any, reduction: str = "mean"
) -> Value:
    """`binary_cross_entropy` of sigmoid(prediction), exact for logits of any size.

    >>> binary_cross_entropy_with_logits(40.0, 0.0).item()
    40.0
    """
    return _binary_loss(logistic_loss, *_pair(logistic_loss.name, prediction, target), reduction)


def binary_cross_entropy(prediction: Any, target: Any, reduction: str = "mean") -> Value:
    """-y·log p - (1 - y)·log(1 - p), for probabilities p.

    A saturated sigmoid rounds to 1, and its gradient to 0, just when the network is most wrong.
    So if p is a sigmoid's output, the loss is computed from its input.

    >>> binary_cross_entropy(Value(40.0).sigmoid(), 0.0).item()
    40.0
    """
    probability, target = _pair("binary_cross_entropy", prediction, target)
    if (logit := logits_of(probability)) is not None:
        return _binary_loss(logistic_loss, known_logit(probability, logit), target, reduction)
    checked(probability, low=0, high=1, what="the predictions of binary_cross_entropy")
    return _binary_loss(probability_loss, probability, target, reduction)


def _one_hot(labels: Array, logits: Array) -> Array:
    return labels[..., None] == np.arange(logits.shape[-1])


# Minus the log-probability of each label. Indexing would do, at the price of masking every step.
label_loss = Op(
    "negative_log_likelihood",
    lambda log_p, hot, reduction: -_reduced(keep(log_p, hot).sum(axis=-1), reduction),
    lambda g, out, log_p, hot, reduction: keep(
        -_share(g[..., None] if g.ndim else g, hot.size // hot.shape[-1], reduction), hot
    ),
    linear=True,
)


def _check_probabilities(target: Array, axis: int) -> None:
    """They may have been rounded, as in three times 0.33."""
    what = (
        "cross_entropy takes targets in the shape of the logits as probabilities over classes, so"
    )
    advice = (
        "Give it a row of logits for each label, or for outputs that each say yes or no, "
        "use binary_cross_entropy_with_logits"
    )
    checked(target, low=0, high=np.inf, what=f"{what} they", advice=advice)
    checked(fixed(target).sum(axis), low=0.97, high=1.03, what=f"{what} their sums", advice=advice)


def cross_entropy(
    prediction: Any, target: Any, reduction: str = "mean", *, axis: int = -1
) -> Value:
    """-log softmax(prediction) at the target: integer class labels, or probabilities of each class.

    The prediction holds logits, with the classes along `axis`.

    >>> round(cross_entropy([[0.0, 0.0]], [1]).item(), 4)
    0.6931
    """
    logits, target = as_value(prediction), as_array(target)
    if logits.ndim and target.shape == logits.shape and not _could_be_labels(logits, target, axis):
        logits, target = _pair("cross_entropy", logits, target)
        _check_probabilities(target, axis)
        log_p = log_softmax(logits, axis)
        impossible = (target == 0) & np.isinf(log_p)  # 0 · log 0 counts as 0
        return as_value(_reduced(-(target * keep(log_p, ~impossible)).sum(axis), reduction))
    given = logits.shape
    if logits.ndim and axis not in (-1, logits.ndim - 1):
        logits = moveaxis(logits, axis, -1)
    if not logits.ndim or target.shape != logits.shape[:-1] or target.dtype.kind not in "iu":
        raise ValueError(
            f"cross_entropy got logits of shape {given} and {target.dtype} targets of shape "
            f"{target.shape}. With the classes along axis {axis}, it takes integer labels of shape "
            f"{logits.shape[:-1]} or probabilities of shape {given}"
        )
    labels = checked(target, low=0, high=logits.shape[-1] - 1, what="class labels")
    return as_value(label_loss(log_softmax(logits), _one_hot(labels, logits), reduction=reduction))


def _could_be_labels(logits: Value, target: Array, axis: int) -> bool:
    """With one logit, a column of integers is labels in the wrong shape, and the loss always 0."""
    return logits.shape[axis] == 1 and target.dtype.kind in "iu"
