"""How a network is trained on encoded rows, and the defaults for that."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import nn, optim
from ..datasets.layout import listed
from ..engine.op import Array
from ..engine.randomness import generator
from ..engine.recording import no_grad
from ..nn.layers import as_value
from ..nn.module import evaluating
from ..train.fit import fit
from ..train.history import History
from ..train.rows import whole_number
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
    weight_decay: float | None = None
    model: Callable[[int, int], nn.Module] | None = None  # given its inputs and its outputs
    compile: Any = None

    def train(self, x: Array, y: Array, classes: int, log: Log | None) -> tuple[Any, History]:
        """y holds class labels or, if there are no `classes`, columns of standardised numbers."""
        is_settled = classes or len(x) >= _MANY_ROWS or self.weight_decay is not None
        pull = _USUAL_PULL if is_settled else self._pull_for_numbers(x, y)
        return self._train(x, y, classes, pull, log)

    def _pull_for_numbers(self, x: Array, y: Array) -> float:
        """A strong pull blurs a clean curve and a weak one chases noise, so try both."""
        order = generator().permutation(len(x))
        held, rest = order[: max(len(x) // 4, 1)], order[max(len(x) // 4, 1) :]
        errors = []
        for pull in (_PULL_IF_CLEAN, _PULL_IF_NOISY):
            net, _ = self._train(x[rest], y[rest], 0, pull, None)
            with no_grad():
                errors.append(nn.mse_loss(net(as_value(x[held])), y[held]).item())
        return _PULL_IF_CLEAN if errors[0] < 0.85 * errors[1] else _PULL_IF_NOISY

    def _train(
        self, x: Array, y: Array, classes: int, pull: float, log: Log | None
    ) -> tuple[Any, History]:
        if self.optimizer not in OPTIMIZERS:
            raise ValueError(
                f"the optimizer must be one of {listed(OPTIMIZERS)}, not {self.optimizer!r}"
            )
        net = self._network(x.shape[1], width := classes or y.shape[1])
        if self.model is not None:
            with no_grad(), evaluating(net):
                if (shape := getattr(net(as_value(x[:2])), "shape", None)) != (len(x[:2]), width):
                    raise ValueError(
                        f"the model must give {width} outputs for each row, but for "
                        f"{len(x[:2])} rows it gave the shape {shape}"
                    )
        usual_size = 32 if len(x) < _MANY_ROWS else 128
        batch_size = whole_number(_given(self.batch_size, usual_size), "the batch size", 1)
        usual_epochs = max(math.ceil(_FEWEST_STEPS / max(len(x) // batch_size, 1)), _FEWEST_EPOCHS)
        epochs = whole_number(_given(self.epochs, usual_epochs), "the number of epochs", 1)

        def show_progress(history: History) -> None:
            epoch = len(history.loss)
            if log and (epoch in (1, epochs) or epoch % math.ceil(epochs / 5) == 0):
                log(f"epoch {epoch:{len(str(epochs))}} of {epochs}  loss {history.loss[-1]:.4f}")

        make, usual_lr = OPTIMIZERS[self.optimizer]
        decay = _given(self.weight_decay, pull / max(len(x), 100))
        history = fit(
            net,
            nn.cross_entropy if classes else nn.mse_loss,
            make(net.parameters(), _given(self.lr, usual_lr), weight_decay=decay),
            x,
            y,
            epochs,
            batch_size,
            schedule=lambda epoch: 1 - (epoch - 1) / epochs,
            until=show_progress if log else None,
            compile=self.compile,
            progress=False,
            drop_last=True,  # so that one program serves any number of rows, as in a search
        )
        return net.eval(), history

    def _network(self, inputs: int, outputs: int) -> nn.Module:
        if self.model is not None:
            is_a_function = callable(self.model) and not isinstance(self.model, nn.Module)
            if not (is_a_function and isinstance(net := self.model(inputs, outputs), nn.Module)):
                raise TypeError(
                    "model must be a function that makes a new Module from the numbers of inputs "
                    "and outputs, as model=nn.Linear does"
                )
            return net
        hidden = self.hidden if np.iterable(self.hidden) else [self.hidden]
        sizes = [inputs, *[whole_number(n, "a hidden size", 1) for n in hidden], outputs]
        if sum(a * b for a, b in pairwise(sizes)) > MOST_WEIGHTS:
            raise ValueError(
                f"layers of sizes {sizes} are past the limit of {MOST_WEIGHTS:,} weights"
            )
        return network(sizes, self.activation)


def _given(option: Any, default: Any) -> Any:
    return default if option is None else option
