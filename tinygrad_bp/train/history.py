"""What fit returns: the curves of a run."""

from __future__ import annotations

import os
from typing import Any

from ..extras import optional
from ..files import Path, replacing


class History:
    """The mean loss and metric of each epoch, in training and in validation, and what ran them."""

    def __init__(self) -> None:
        self.loss: list[float] = []
        self.metric: list[float] = []
        self.validation_loss: list[float] = []
        self.validation_metric: list[float] = []
        self.best_epoch: int | None = None  # of the lowest validation loss, counting from 1
        self.backend = "eager"

    def plot(self, path: Path | None = None) -> Any:
        """Draw the curves, and return the figure. It is saved at `path`, or else is pyplot's."""
        if path is None:
            figure = optional("matplotlib.pyplot", "viz").figure(layout="constrained")
        else:
            figure = optional("matplotlib.figure", "viz").Figure(layout="constrained")
        panels = {"loss": (self.loss, self.validation_loss)}
        if self.metric:
            panels["metric"] = self.metric, self.validation_metric
        figure.set_size_inches(5 * len(panels), 3.8)
        for number, (name, curves) in enumerate(panels.items(), 1):
            self._draw(figure.add_subplot(1, len(panels), number), name, *curves)
        if path is not None:
            with replacing(path) as file:
                figure.savefig(file, format=os.path.splitext(path)[1][1:] or "png", dpi=120)
        return figure

    def _draw(self, axes: Any, name: str, training: list[float], validation: list[float]) -> None:
        for label, curve in (("training", training), ("validation", validation)):
            if curve:
                marker = "." if len(curve) <= 30 else ""
                axes.plot(range(1, len(curve) + 1), curve, marker=marker, label=label)
        if self.best_epoch is not None:
            axes.axvline(self.best_epoch, color="0.6", linestyle=":", label="best epoch")
            axes.legend()
        both = training + validation
        if name == "loss" and both and 0 < 50 * min(both) < max(both):
            axes.set_yscale("log")
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)

    def __repr__(self) -> str:
        last = f", last loss {self.loss[-1]:.4g}" if self.loss else ""
        if self.best_epoch is not None:
            best = self.validation_loss[self.best_epoch - 1]
            last += f", best validation loss {best:.4g} in epoch {self.best_epoch}"
        return f"<History of {len(self.loss)} epochs, {self.backend}{last}>"
