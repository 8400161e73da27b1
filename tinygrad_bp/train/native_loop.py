"""The backend whose loop over batches is in machine code too."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from functools import partial

import numpy as np

from ..compiler.capture import Captured
from ..compiler.native.batches import RESULTS, program_of, write_loop
from ..compiler.native.entry import Form, builtin
from ..compiler.native.ir import INT
from ..compiler.native.library import compiled
from ..compiler.native.table import packed
from ..compiler.slots import reader, writer
from ..engine.randomness import generator
from .job import Job

_MOST_DRAWS = 1 << 16  # random numbers that are drawn ahead, if a step needs no more


class NativeLoop:
    name = "native"

    def __init__(self, job: Job, traced: Mapping[int, Captured]) -> None:
        steps, key = list(traced.values()), program_of(traced)
        full, rows = steps[0], job.rows
        kernel = compiled({key: partial(write_loop, steps)})[key]
        self.read, self.write = reader(full.reads), writer(full.writes, cleared=full.clears)

        self.rows, self.drawn = rows, (full.drawn, steps[-1].drawn)
        most = max(self.drawn)
        self.draws = most > 0
        self.most_steps = max(_MOST_DRAWS // most, 1) if most else sys.maxsize
        self.numbers = np.empty(self.most_steps * most if most else 1)
        self.counts = np.array([0, 0, rows.count, rows.steps_per_epoch], INT)
        self.arrays = (*rows.plan, self.numbers, self.counts, *rows.arrays)
        self.forms = [
            Form.of(x, slot.is_number)
            for slot, x in zip(full.reads, full.listing.inputs[full.arguments :], strict=False)
        ]
        self.function = builtin(
            inputs=[*map(Form.of, self.arrays), *self.forms],
            outputs=[Form.of(x) for x in full.listing.outputs[RESULTS:]],
            table=[kernel.address, 0],
            constants=packed([x for step in steps for x in step.listing.constants])[0],
            own=kernel.memory,
            between=0,
            seconds=math.inf,
            kernels=kernel,
        )

    def run(self, start: int, stop: int) -> bool:
        assert 0 <= start < stop <= len(self.rows.plan.losses) and stop - start <= self.most_steps
        self.counts[0], self.counts[1] = start, stop
        if self.draws:
            finals = stop // self.rows.steps_per_epoch - start // self.rows.steps_per_epoch
            count = (stop - start - finals) * self.drawn[0] + finals * self.drawn[1]
            generator().random(out=self.numbers[:count])
        state = self.read()
        new = self.function(*self.arrays, *state)
        if new is None and all(map(Form.fits, self.forms, state)):  # perhaps not in C order
            new = self.function(*self.arrays, *map(Form.plain, self.forms, state))
        if new is not None:
            self.write(new)
        return new is not None
