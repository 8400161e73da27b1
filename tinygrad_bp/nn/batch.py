"""What `fit` knows of the batch under way, and what a layer or a loss can tell it in return."""

from __future__ import annotations

from contextvars import ContextVar

from ..engine.op import Array
from ..engine.value import Value


class BatchUnderWay:
    def __init__(self, rows: int, is_alone: bool) -> None:
        self.rows = rows
        self.is_alone = is_alone  # the training takes its rows one at a time
        self.counts: dict[int, tuple[Value, Array]] = {}

    def count_of(self, result: object) -> Array:
        """How much a loss or a metric counts in the mean of an epoch."""
        return self.counts[id(result)][1] if id(result) in self.counts else float(self.rows)


UNDER_WAY: ContextVar[BatchUnderWay | None] = ContextVar("batch", default=None)


def counted(mean: Value, count: Array) -> Value:
    """Say that a mean is not over the batch's rows, but over labels with this total weight."""
    if (batch := UNDER_WAY.get()) is not None:
        batch.counts[id(mean)] = mean, count
    return mean


def check_weights_matter(labels: Array) -> None:
    if (batch := UNDER_WAY.get()) is not None and batch.is_alone and labels.size == 1:
        raise ValueError(
            "with a batch_size of 1, the weight of cross_entropy would do nothing: its mean "
            "divides by that same weight. Give fit a larger batch_size, or use reduction='sum'"
        )


def check_batch_is_second(layer: str, x: Array) -> None:
    """For a layer of sequences that takes the steps first, as PyTorch's do by default."""
    batch = UNDER_WAY.get()
    if batch is not None and x.ndim == 3 and x.shape[0] == batch.rows != x.shape[1]:
        raise ValueError(
            f"{layer} takes (steps, batch, features), but got the shape {x.shape} from a batch "
            f"of {batch.rows}. It would run across the samples: make it with batch_first=True"
        )
