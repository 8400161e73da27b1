"""The share of right answers. Where the arguments could mean two things, it is an error."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.op import Array
from ..engine.operations.elementwise import astype
from ..engine.operations.queries import checked, fixed
from ..engine.operations.shapes import as_array
from ..engine.value import Value
from .batch import counted
from .layers import as_value

_NO_ANSWER = -1  # what NaN says, which is never right


def accuracy(prediction: Any, target: Any, *, ignore_index: int | None = None) -> Value:
    """The share of samples whose largest output is the target's class, a label or a one-hot row.

    A single output is a probability: above 0.5 it means class 1.
    The label `ignore_index` does not count.

    >>> accuracy([[0.1, 0.9], [0.8, 0.2]], [1, 1]).item()
    0.5
    """
    outputs, target = fixed(as_value(prediction)), fixed(as_array(target))
    if ignore_index is not None:
        return _ignoring(outputs, target, ignore_index)
    if outputs.shape[-1:] in ((), (1,)) or outputs.ndim == target.ndim == 1:
        what = "a single output is read as a probability, so the predictions of accuracy"
        advice = "For logits use accuracy_with_logits; for class labels, (a == b).mean()"
        return _yes_or_no(checked(outputs, low=0, high=1, what=what, advice=advice), 0.5, target)
    if target.shape == outputs.shape:
        classes = (target == target.max(axis=-1, keepdims=True)).sum(axis=-1)
        what = "a row of targets names its class by its largest entry, so the counts of those"
        advice = (
            "For outputs that each say yes or no, use accuracy_with_logits, "
            "or give accuracy the probabilities as prediction[..., None]"
        )
        checked(astype(classes, float), low=1, high=1, what=what, advice=advice)
        return _share(_class_of(outputs), target.argmax(axis=-1), outputs)
    labels = checked(target, low=0, high=outputs.shape[-1] - 1, what="class labels")
    return _share(_class_of(outputs), labels, outputs)


def accuracy_with_logits(prediction: Any, target: Any) -> Value:
    """The share of right outputs, each a yes above 0: for `binary_cross_entropy_with_logits`.

    >>> accuracy_with_logits([0.3, -2.0, 0.1, 4.0], [1, 0, 1, 0]).item()
    0.75
    """
    return _yes_or_no(fixed(as_value(prediction)), 0, fixed(as_array(target)))


def _ignoring(outputs: Array, labels: Array, ignored: int) -> Value:
    if labels.shape != outputs.shape[:-1] or outputs.shape[-1:] in ((), (1,)):
        raise ValueError(
            f"with ignore_index, accuracy takes a row of outputs for each label, not shapes "
            f"{outputs.shape} and {labels.shape}"
        )
    counts = labels != ignored
    checked(np.where(counts, labels, 0), low=0, high=outputs.shape[-1] - 1, what="class labels")
    right, total = ((_class_of(outputs) == labels) & counts).sum(), counts.sum()
    return counted(as_value(right / np.maximum(total, 1)), total)


def _class_of(outputs: Array) -> Array:
    return np.where(np.isnan(outputs).any(axis=-1), _NO_ANSWER, outputs.argmax(axis=-1))


def _yes_or_no(outputs: Array, threshold: float, target: Array) -> Value:
    what = "the targets of an output that says yes or no"
    truth = checked(astype(target, float), low=0, high=1, what=what) > 0.5
    guess = np.where(np.isnan(outputs), _NO_ANSWER, outputs > threshold)
    return _share(guess[..., 0] if guess.shape == (*truth.shape, 1) else guess, truth, outputs)


def _share(guess: Array, truth: Array, outputs: Array) -> Value:
    if guess.shape != truth.shape:
        raise ValueError(
            f"accuracy got a prediction of shape {outputs.shape} "
            f"and a target of shape {truth.shape}"
        )
    return as_value(guess == truth).mean()  # type: ignore[no-any-return]
