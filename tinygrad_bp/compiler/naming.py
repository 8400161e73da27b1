"""Names for the variables of printed source: telling, and safe whatever a label holds."""

from __future__ import annotations

import inspect
import keyword
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ..engine.containers import Named
from ..engine.lending import data_of
from ..engine.masking import unmasked
from ..engine.op import Array
from ..engine.value import Value
from .listing import Instruction

# The textbook's letters for a layer's weighted sum and its activation.
LETTERS = {"affine": "z", "sigmoid": "a", "tanh": "a", "relu": "a"}
_NOUNS = {"add": "total", "subtract": "difference", "multiply": "product", "divide": "ratio"}
_NOUNS |= {"matmul": "product", "index": "part", "keep": "kept", "broadcast_to": "spread"}
GRADIENT = "grad_"
_MOST_NAMED = 2000  # Values in a graph. Nobody reads the source of a larger one


def _instruction_of(x: Array) -> Instruction | None:
    x = unmasked(x)
    return getattr(data_of(x), "instruction", None)


def argument_names(f: Callable[..., Any], count: int) -> list[str]:
    """What a function, or the forward of a model, calls its first arguments."""
    written: list[str] = []
    with suppress(TypeError, ValueError):  # not every callable has a signature
        parameters = inspect.signature(getattr(f, "forward", f)).parameters.values()
        written = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [written[i] if i < len(written) else f"x{i or ''}" for i in range(count)]


def names_in_models(things: Iterable[Named]) -> dict[Value, str]:
    """The name of each Value in the first of these things to list it, as a model does."""
    names: dict[Value, str] = {}
    listed: set[int] = set()
    for _, thing in things:
        if hasattr(type(thing), "_walk") and id(thing) not in listed:
            for name, member in thing._walk():
                listed.add(id(member))
                if isinstance(member, Value):
                    names.setdefault(member, name)
    return names


def name_after(gradients: dict[Value, Array]) -> None:
    """Pass the labels of a swept graph on to its instructions, and tie each gradient to its own."""
    if len(gradients) > _MOST_NAMED:
        return
    for value, gradient in reversed(gradients.items()):
        instruction, slope = _instruction_of(value.saved_output), _instruction_of(gradient)
        if instruction is None:
            continue
        if value.label and instruction.op is not None:
            instruction.name, instruction.prominent = str(value.label), True
        if slope is not None and slope.op is not None and slope is not instruction:
            weighted_sum = value.op is not None and value.op.name == "affine"
            if slope.gradient_of is None or weighted_sum:
                slope.gradient_of = instruction
            slope.prominent |= weighted_sum or instruction.prominent


def stem(instruction: Instruction) -> str:
    """A Python identifier that says what the instruction is. Several may have the same."""
    name = instruction.name or (instruction.op.name if instruction.op else "")
    if instruction.op is not None:
        name = LETTERS.get(name) or _NOUNS.get(name, name)
    words = re.findall("[A-Za-z0-9]+", name)[:6]
    while words and words[0][0].isdigit() and not all(word[0].isdigit() for word in words):
        words.append(words.pop(0))  # 0.weight becomes weight_0
    name = "_".join(words)[:40]
    return name if name[:1].isalpha() else f"v{name}"


def is_layer_output(instruction: Instruction) -> bool:
    return instruction.op is not None and (instruction.name or instruction.op.name) in LETTERS


class Namer:
    """Hands out distinct names, numbering those stems that several instructions share."""

    def __init__(self, instructions: Iterable[Instruction], taken: Iterable[str]) -> None:
        self._shared = Counter(stem(x) for x in instructions if x.gradient_of is None)
        self._taken = {*taken, *keyword.kwlist}
        self._numbers: Counter[str] = Counter()
        self.names: dict[Instruction, str] = {}

    def __call__(self, instruction: Instruction) -> str:
        if instruction not in self.names:
            base, of = stem(instruction), instruction.gradient_of
            if of is not None:
                base = GRADIENT + (self.names.get(of) or stem(of))
            name = base
            numbered = of is None and instruction.op is not None and self._shared[base] > 1
            while name in self._taken or (numbered and name == base):
                self._numbers[base] += 1
                separator = "_" if base[-1].isdigit() else ""
                name = f"{base}{separator}{self._numbers[base]}"
            self._taken.add(name)
            self.names[instruction] = name
        return self.names[instruction]
