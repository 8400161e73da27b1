"""cross_entropy, the loss for a choice among classes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.frames import is_of_pandas
from ..engine.lending import data_of
from ..engine.op import Array, Op
from ..engine.operations.elementwise import astype
from ..engine.operations.queries import checked, fixed
from ..engine.operations.selecting import keep, where
from ..engine.operations.shapes import as_array, moveaxis
from ..engine.operations.softmax import log_softmax
from ..engine.value import Value
from .batch import check_weights_matter, counted
from .layers import as_value, check_probability
from .losses import as_weights, paired, reduced, share_of

_TO_IGNORE = "If that one marks padding, pass it as ignore_index="

# Minus the log-probability of each label. Indexing would do, at the price of masking every step.
label_loss = Op(
    "negative_log_likelihood",
    lambda log_p, hot, reduction: -reduced(keep(log_p, hot).sum(axis=-1), reduction),
    lambda g, out, log_p, hot, reduction: keep(
        -share_of(g[..., None] if g.ndim else g, hot.size // hot.shape[-1], reduction), hot
    ),
    linear=True,
)


def cross_entropy(
    prediction: Any,
    target: Any,
    reduction: str = "mean",
    *,
    axis: int = -1,
    weight: Any = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Value:
    """-log softmax(prediction) at the target: integer class labels, or probabilities of each class.

    The prediction holds logits, with the classes along `axis`. `weight` has a number for each
    class, the label `ignore_index` does not count, and `label_smoothing` is the share of each
    target that is spread over all classes.

    >>> round(cross_entropy([[0.0, 0.0]], [1]).item(), 4)
    0.6931
    """
    check_probability("label_smoothing", label_smoothing)
    logits, target, counts = as_value(prediction), as_array(target), None
    has_labels = not (
        logits.ndim and target.shape == logits.shape and not _could_be_labels(logits, target, axis)
    )
    if has_labels:
        logits = _with_classes_last(logits, target, axis)
        if ignore_index is not None:
            counts = target != ignore_index
            logits, target = where(counts[..., None], logits, 0), where(counts, target, 0)
        labels = checked(
            target, low=0, high=logits.shape[-1] - 1, what="class labels", advice=_TO_IGNORE
        )
        hot = labels[..., None] == np.arange(logits.shape[-1])
        if weight is None and counts is None and not label_smoothing:
            return as_value(label_loss(log_softmax(logits), hot, reduction=reduction))
        wanted = astype(hot, logits.dtype)
    elif ignore_index is not None:
        raise ValueError("ignore_index names a label, but these targets are probabilities")
    else:
        logits, wanted = (moveaxis(x, axis, -1) for x in paired("cross_entropy", logits, target))
        _check_probabilities(wanted)

    # How much each class counts in each row.
    weights = _class_weights(weight, logits)
    weights = weights if counts is None else weights * counts[..., None]
    smoothing = float(label_smoothing)
    shares = weights * ((1 - smoothing) * wanted + smoothing / logits.shape[-1])
    log_p = log_softmax(logits)
    impossible = (shares == 0) & np.isinf(log_p)  # 0 · log 0 counts as 0
    losses = -(shares * keep(log_p, ~impossible)).sum(axis=-1)
    if has_labels and reduction == "mean":  # a mean by the weights of the labels
        total = (weights * wanted).sum()
        if weight is not None:
            check_weights_matter(target)
        return counted(as_value(losses.sum() / where(total == 0, 1, total)), data_of(total))
    return as_value(reduced(losses, reduction))


def _could_be_labels(logits: Value, target: Array, axis: int) -> bool:
    """With one logit, a column of integers is labels in the wrong shape, and the loss always 0."""
    return logits.shape[axis] == 1 and target.dtype.kind in "iu"


def _with_classes_last(logits: Value, labels: Array, axis: int) -> Value:
    given = logits.shape
    if logits.ndim and axis not in (-1, logits.ndim - 1):
        logits = moveaxis(logits, axis, -1)
    if not logits.ndim or labels.shape != logits.shape[:-1] or labels.dtype.kind not in "iu":
        fits_second = len(given) > 2 and labels.shape == (given[0], *given[2:])
        raise ValueError(
            f"cross_entropy got logits of shape {given} and {labels.dtype} targets of shape "
            f"{labels.shape}. With the classes along axis {axis}, it takes integer labels of shape "
            f"{logits.shape[:-1]} or probabilities of shape {given}"
            + (". If the classes come second, pass axis=1" if fits_second else "")
        )
    return logits


def _class_weights(weight: Any, logits: Value) -> Array:
    if weight is None:
        return logits.dtype.type(1)
    if is_of_pandas(weight) and set(weight.index) == set(range(len(weight))):
        weight = weight.sort_index()  # value_counts() gives the commonest class first
    weights = as_weights("weight", weight, logits)
    if weights.shape != logits.shape[-1:]:
        raise ValueError(
            f"cross_entropy got a weight of shape {weights.shape}, but takes one for each of the "
            f"{logits.shape[-1]} classes. To weight rows, multiply the result of reduction='none'"
        )
    return weights


def _check_probabilities(target: Array) -> None:
    """They may have been rounded, as in three times 0.33."""
    what = (
        "cross_entropy takes targets in the shape of the logits as probabilities over classes, so"
    )
    advice = (
        "Give it a row of logits for each label, or for outputs that each say yes or no, "
        "use binary_cross_entropy_with_logits"
    )
    checked(target, low=0, high=np.inf, what=f"{what} they", advice=advice)
    checked(fixed(target).sum(-1), low=0.97, high=1.03, what=f"{what} their sums", advice=advice)
