"""A CNN, a GPT and recurrent nets against PyTorch's: the plain loop, under jit, and through fit."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tinygrad_bp import fit, jit, manual_seed, nn, optim

from .timing import duration, heading, medians, row

rng = np.random.default_rng()
Build = Callable[[Any], Any]  # makes a model from either library's `nn`


def cnn(side: int, first: int, second: int, kernel: int = 3, norm: bool = False) -> Build:
    def build(library: Any) -> Any:
        layers = []
        for n_in, n_out in ((1, first), (first, second)):
            layers.append(library.Conv2d(n_in, n_out, kernel, padding=kernel // 2))
            layers += [library.BatchNorm2d(n_out)] if norm else []
            layers += [library.ReLU(), library.MaxPool2d(2)]
        last = library.Linear(second * (side // 4) ** 2, 10)
        return library.Sequential(*layers, library.Flatten(), last)

    return build


def digits(library: Any) -> Any:
    """The network of examples/digits.py, without its dropout."""
    return library.Sequential(
        *(library.Conv2d(1, 16, 3, padding=1), library.ReLU()),
        *(library.Conv2d(16, 32, 3, padding=1), library.ReLU(), library.MaxPool2d(2)),
        *(library.Flatten(), library.Linear(512, 10)),
    )


def recurrent(kind: str, inputs: int, width: int) -> Build:
    def build(library: Any) -> Any:
        class Net(library.Module):
            def __init__(self) -> None:
                super().__init__()
                self.loop = getattr(library, kind)(inputs, width, batch_first=True)
                self.head = library.Linear(width, 10)

            def forward(self, x: Any) -> Any:
                return self.head(self.loop(x)[0][:, -1])

        return Net()

    return build


def gpt(width: int, length: int, heads: int = 4, tokens: int = 30) -> Build:
    def build(library: Any) -> Any:
        places = np.arange(length) if library is nn else torch.arange(length)
        # PyTorch wants the mask as well as the flag, and then runs its fused attention.
        future = None if library is nn else torch.ones(length, length, dtype=torch.bool).triu(1)

        class Block(library.Module):
            def __init__(self) -> None:
                super().__init__()
                self.norm = library.LayerNorm(width)
                self.attention = library.MultiheadAttention(width, heads, batch_first=True)
                self.mlp = library.Sequential(
                    library.LayerNorm(width),
                    library.Linear(width, 4 * width),
                    library.GELU(),
                    library.Linear(4 * width, width),
                )

            def forward(self, x: Any) -> Any:
                h = self.norm(x)
                x = x + self.attention(h, h, h, None, False, future, is_causal=True)[0]
                return x + self.mlp(x)

        class GPT(library.Module):
            def __init__(self) -> None:
                super().__init__()
                self.token = library.Embedding(tokens, width)
                self.place = library.Embedding(length, width)
                last = library.LayerNorm(width), library.Linear(width, tokens)
                self.blocks = library.Sequential(Block(), Block(), *last)

            def forward(self, x: Any) -> Any:
                return self.blocks(self.token(x) + self.place(places))

        return GPT()

    return build


def their_loss(logits: Any, labels: Any) -> Any:
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def stepper(model: Any, loss: Any, optimizer: Any) -> Callable[[Any, Any], Any]:
    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        value = loss(model(x), y)
        value.backward()
        optimizer.step()
        return value

    return step


def compare(work: str, build: Build, x: Any, y: Any) -> None:
    """x and y hold a batch in each row. Every contestant starts from the same weights."""
    x = x.astype(np.float32) if x.dtype.kind == "f" else x
    theirs, models = build(torch.nn), [build(nn).astype(np.float32) for _ in range(3)]
    for model in models:
        model.load_state_dict({name: t.numpy() for name, t in theirs.state_dict().items()})
    optimizers = [optim.Adam(model.parameters()) for model in models]

    def loop(step: Callable[[Any, Any], Any], x: Any, y: Any) -> Callable[[], float]:
        return lambda: float(np.mean([step(*batch).item() for batch in zip(x, y, strict=True)]))

    def fitting(epochs: int) -> float:
        rows = [a.reshape(-1, *a.shape[2:]) for a in (x, y)]
        arguments = models[2], nn.cross_entropy, optimizers[2], *rows, epochs, x.shape[1]
        return fit(*arguments, shuffle=False, compile=True, progress=False).loss[0]

    their_step = stepper(theirs, their_loss, torch.optim.Adam(theirs.parameters()))
    runs = [
        loop(their_step, torch.tensor(x), torch.tensor(y)),
        loop(stepper(models[0], nn.cross_entropy, optimizers[0]), x, y),
        loop(jit(stepper(models[1], nn.cross_entropy, optimizers[1])), x, y),
        lambda: fitting(EPOCHS),
    ]
    first, *losses = [run() for run in runs]
    np.testing.assert_allclose(losses, first, rtol=2e-3)
    other, eager, jitted, fitted = medians(*runs, rounds=5, warm_up=False)
    ratios = [f"{other / ours:.2f}×" for ours in (eager, jitted, fitted / EPOCHS)]
    row(work, duration(other / len(x)), *ratios)


def labels(*shape: int) -> Any:
    return rng.integers(0, 10, shape)


def images(batches: int, batch: int, side: int) -> tuple[Any, Any]:
    return rng.normal(size=(batches, batch, 1, side, side)), labels(batches, batch)


def sequences(batches: int, batch: int, steps: int, inputs: int) -> tuple[Any, Any]:
    return rng.normal(size=(batches, batch, steps, inputs)), labels(batches, batch)


EPOCHS = 10

if __name__ == "__main__":
    manual_seed(0)
    heading("Adam step, float32", "PyTorch", "plain loop", "`jit`", "`fit`")
    compare("the CNN of `digits.py`, batch 32", digits, *images(50, 32, 8))
    compare("8×8 CNN with 8 and 16 channels, batch 32", cnn(8, 8, 16), *images(50, 32, 8))
    compare("with 16 and 32, and batch norm", cnn(8, 16, 32, norm=True), *images(50, 32, 8))
    compare("28×28 CNN with 16 and 32 channels, batch 64", cnn(28, 16, 32), *images(4, 64, 28))
    compare("GPT of width 32, 16 tokens, batch 8", gpt(32, 16), *labels(2, 30, 8, 16))
    compare("the same, 32 tokens, batch 32", gpt(32, 32), *labels(2, 10, 32, 32))
    for kind in ("GRU", "LSTM"):
        work = f"{kind} of width 32, 20 steps, batch 16"
        compare(work, recurrent(kind, 8, 32), *sequences(50, 16, 20, 8))
        work = f"{kind} of width 128, 50 steps, batch 64"
        compare(work, recurrent(kind, 32, 128), *sequences(4, 64, 50, 32))
    side, first, second, batch, width, steps = map(int, rng.integers(6, 24, 6))
    work = f"drawn: {side}×{side} CNN with {first} and {second} channels, batch {batch}"
    compare(work, cnn(side, first, second), *images(30, batch, side))
    work = f"drawn: GPT of width {2 * width}, {steps} tokens, batch {batch}"
    compare(work, gpt(2 * width, steps, heads=2), *labels(2, 30, batch, steps))
    for kind in ("GRU", "LSTM"):
        work = f"drawn: {kind} of width {2 * width}, {steps} steps, batch {batch}"
        compare(work, recurrent(kind, first, 2 * width), *sequences(50, batch, steps, first))
