"""How a network is trained on encoded rows, and the defaults for that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from .. import nn, optim
from ..datasets.layout import listed
from ..engine.op import Array
from ..engine.randomness import generator
from ..engine.recording import no_grad
from ..train.fit import History, fit
from ..train.job import whole_number
from .model import network

# Each optimizer, and its learning rate unless one is given.
OPTIMIZERS: dict[str, tuple[Any, float]] = {
    "adam": (optim.Adam, 0.005),
    "adamw": (optim.AdamW, 0.005),
    "sgd": (partial(optim.SGD, momentum=0.9), 0.03),
}
MOST_WEIGHTS = 50_000_000
_MANY_ROWS = 4000
_FEWEST_STEPS, _FEWEST_EPOCHS = 600, 40  # a small table needs the one, and a large one the other

# Weight decay times the number of rows: the fewer rows, down to 100, the more the weights are
# pulled towards 0.
_USUAL_PULL, _PULL_IF_NOISY, _PULL_IF_CLEAN = 1.5, 8.0, 0.1

Log = Callable[[str], Any]


class Recipe(NamedTuple):
    hidden: Sequence[int]
    activation: str
    optimizer: str
    lr: float | None
    epochs: int | None
    batch_size: int | None

    def train(
        self, x: Array, y: Array, classes: int, log: Log | None
    ) -> tuple[nn.Sequential, History]:
        """y holds class labels or, if there are no `classes`, a column of standardised numbers."""
        pull = _USUAL_PULL if classes or len(x) >= _MANY_ROWS else self._pull_for_numbers(x, y)
        return self._train(x, y, classes, pull, log)

    def _pull_for_numbers(self, x: Array, y: Array) -> float:
        """A strong pull blurs a clean curve and a weak one chases noise, so try both."""
        order = generator().permutation(len(x))
        held, rest = order[: max(len(x) // 4, 1)], order[max(len(x) // 4, 1) :]
        errors = []
        for pull in (_PULL_IF_CLEAN, _PULL_IF_NOISY):
            net, _ = self._train(x[rest], y[rest], 0, pull, None)
            with no_grad():
                errors.append(nn.mse_loss(net(x[held]), y[held]).item())
        return _PULL_IF_CLEAN if errors[0] < 0.85 * errors[1] else _PULL_IF_NOISY

    def _train(
        self, x: Array, y: Array, classes: int, pull: float, log: Log | None
    ) -> tuple[nn.Sequential, History]:
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(
                f"the optimizer must be one of {listed(OPTIMIZERS)}, not {self.optimizer!r}"
            )
        sizes = [
            x.shape[1],
            *[whole_number(n, "a hidden size", 1) for n in self.hidden],
            classes or 1,
        ]
        if sum(a * b for a, b in pairwise(sizes)) > MOST_WEIGHTS:
            raise ValueError(
                f"layers of sizes {sizes} are past the limit of {MOST_WEIGHTS:,} weights"
            )
        usual_size = 32 if len(x) < _MANY_ROWS else 128
        batch_size = whole_number(_given(self.batch_size, usual_size), "the batch size", 1)
        usual_epochs = max(
            math.ceil(_FEWEST_STEPS / math.ceil(len(x) / batch_size)), _FEWEST_EPOCHS
        )
        epochs = whole_number(_given(self.epochs, usual_epochs), "the number of epochs", 1)

        def show_progress(history: History) -> None:
            epoch = len(history.loss)
            if log and (epoch in (1, epochs) or epoch % math.ceil(epochs / 5) == 0):
                log(f"epoch {epoch:{len(str(epochs))}} of {epochs}  loss {history.loss[-1]:.4f}")

        net = network(sizes, self.activation)
        make, usual_lr = OPTIMIZERS[self.optimizer]
        history = fit(
            net,
            nn.cross_entropy if classes else nn.mse_loss,
            make(net.parameters(), _given(self.lr, usual_lr), weight_decay=pull / max(len(x), 100)),
            x,
            y,
            epochs,
            batch_size,
            schedule=lambda epoch: 1 - (epoch - 1) / epochs,
            until=show_progress if log else None,
            progress=False,
        )
        return net, history


def _given(option: Any, default: Any) -> Any:
    return default if option is None else option
