"""Pictures of how training on a table went."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..engine.op import Array
from ..extras import optional
from ..files import Path, replacing
from .training import Result

_MOST_LABELLED = 30  # classes


def draw_confusion(axes: Any, confusion: Array, classes: Sequence[str]) -> None:
    """Draw a confusion matrix, with a row for each true class, on matplotlib's axes."""
    axes.imshow(confusion, cmap="Blues")
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= _MOST_LABELLED:
        names = [f"{name:.24}" for name in classes]
        slant = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 36 else {}
        axes.set_xticks(range(len(names)), names, parse_math=False, **slant)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for (row, column), count in np.ndenumerate(confusion):
            colour = "white" if count > confusion.max() / 2 else "black"
            axes.text(column, row, count, ha="center", va="center", color=colour)


def save_plots(result: Result, folder: Path) -> list[str]:
    """Write the loss curve, and the test rows' predictions against the truth. Returns the paths."""
    figure_class = optional("matplotlib.figure", "viz").Figure
    loss, test = (figure_class(layout="constrained").subplots() for _ in range(2))
    for history in result.histories:
        loss.plot(range(1, len(history.loss) + 1), history.loss)
    loss.set(title="Training loss", xlabel="epoch", ylabel="mean loss", ylim=0)
    if result.model.classes:
        draw_confusion(test, result.confusion, result.model.classes)
    else:
        test.scatter(result.truth, result.predicted, s=10)
        test.axline((result.truth[0],) * 2, slope=1, color="0.6")
        test.set(xlabel="true", ylabel="predicted")
    test.set_title(f"Test rows: {result.model.target.name}", parse_math=False)

    os.makedirs(folder, exist_ok=True)
    names = "loss.png", "confusion.png" if result.model.classes else "predictions.png"
    paths = [os.path.join(folder, name) for name in names]
    for axes, path in zip((loss, test), paths, strict=True):
        with replacing(path) as file, warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "Glyph"
            )  # once for each character that the font lacks
            axes.figure.savefig(file, format="png", dpi=120)
    return paths
