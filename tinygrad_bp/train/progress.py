"""A progress bar for runs that take a while."""

from __future__ import annotations

import sys
import time
from importlib.util import find_spec
from typing import Any

from ..extras import optional

_PATIENCE = 1.0  # seconds


class Progress:
    """With `wanted=None` it appears after a second, on a terminal, if tqdm is installed."""

    def __init__(self, wanted: bool | None, epochs: int) -> None:
        self.epochs = epochs
        self.bar: Any = None
        self.due = time.perf_counter() + _PATIENCE if wanted is None else float("inf")
        if wanted:
            self._open(0)

    def _open(self, done: float) -> None:
        self.bar = optional("tqdm", "viz").tqdm(
            total=self.epochs,
            initial=done,
            leave=False,
            bar_format="{l_bar}{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]",
        )

    def update(self, now: float, done: float, losses: list[float]) -> None:
        if now > self.due:
            self.due = float("inf")
            if sys.stderr is not None and sys.stderr.isatty() and find_spec("tqdm"):
                self._open(done)
        if self.bar is not None:
            if losses:
                self.bar.set_postfix_str(f"loss {losses[-1]:.4g}", refresh=False)
            self.bar.update(min(done, self.epochs - 1e-6) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
