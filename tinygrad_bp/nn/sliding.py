"""What convolution and pooling share: a window that slides over the last axes of a signal."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..engine.op import Array, Shape
from ..engine.operations.windows import windows
from .module import Module


class Sliding(Module):
    """A layer that takes (batch, channels, *space), or one sample without the batch axis."""

    space: tuple[str, ...]  # what the axes of space are called

    def __init__(self, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> None:
        self.kernel_size = self._per_axis("kernel_size", kernel_size, lowest=1)
        self.stride = self._per_axis("stride", stride, lowest=1)
        self.dilation = self._per_axis("dilation", dilation, lowest=1)
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(
                f"the padding of {type(self).__name__} can be 'same' or 'valid', not {padding!r}"
            )
        self.padding = (
            padding
            if padding in ("same", "valid")
            else self._per_axis("padding", padding, lowest=0)
        )
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError(f"{type(self).__name__} with padding='same' needs a stride of 1")

    def _per_axis(self, name: str, given: Any, lowest: int) -> Shape:
        count = len(self.space)
        numbers = tuple(given) if isinstance(given, tuple | list) else (given,) * count
        if len(numbers) != count or not all(
            isinstance(n, int | np.integer) and n >= lowest for n in numbers
        ):
            raise ValueError(
                f"the {name} of {type(self).__name__} must be a whole number from {lowest} up, "
                f"or one for each of ({', '.join(self.space)}), not {given!r}"
            )
        return tuple(map(int, numbers))

    def _spans(self) -> list[int]:
        """How much of each axis a window covers."""
        return [(k - 1) * d + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def _margins(self) -> list[tuple[int, int]]:
        if self.padding == "same":
            return [((span - 1) // 2, span // 2) for span in self._spans()]
        return (
            [(0, 0) for _ in self.space]
            if self.padding == "valid"
            else [(n, n) for n in self.padding]
        )

    def _check(self, x: Array, channels: int | None = None) -> None:
        count = len(self.space)
        if x.ndim - count not in (1, 2) or channels not in (None, x.shape[-count - 1]):
            axes = "None, None" if x.ndim == count else ":, None"  # one sample, or a batch
            advice = f" For one channel, add its axis: x[{axes}]." if channels == 1 else ""
            raise ValueError(
                f"{self._title()} got an input of shape {x.shape}, but takes "
                f"(batch, {channels or 'channels'}, {', '.join(self.space)}).{advice}"
            )
        padded = tuple(n + sum(m) for n, m in zip(x.shape[-count:], self._margins(), strict=True))
        if any(n < span for n, span in zip(padded, self._spans(), strict=True)):
            raise ValueError(
                f"{self._title()} got an input of shape {x.shape}. With its padding that is "
                f"{padded}, and a window covers {tuple(self._spans())}"
            )

    def _patches(self, x: Array, **padding: Any) -> Array:
        """Each window of x, as (channels, *places, batch, *kernel). The options are np.pad's.

        With the batch last, even a tiny image gives long rows of adjacent numbers to work on.
        """
        x = x[..., None] if x.ndim == len(self.space) + 1 else x.transpose(*range(1, x.ndim), 0)
        if any(map(any, margins := self._margins())):
            x = np.pad(x, [(0, 0), *margins, (0, 0)], **padding)
        axes = range(1, x.ndim - 1)
        return windows(
            x, slides=tuple(zip(axes, self.kernel_size, self.stride, self.dilation, strict=True))
        )

    def _arranged_like(self, x: Array, y: Array) -> Array:
        """From (channels, *places, batch) back to the order of the input's axes."""
        return y.squeeze(-1) if x.ndim < y.ndim else y.transpose(-1, *range(y.ndim - 1))
