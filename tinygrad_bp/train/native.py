"""The native backend: hands arrays to machine code, and takes back only finite results."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import numpy as np

from ..compiler.capture import Slot
from ..compiler.primitives import uniform
from ..engine.lending import is_lent
from ..engine.op import Array
from ..engine.randomness import generator
from .job import Epochs, Job, all_finite
from .native_loop import INTEGERS, POINTERS, compiled
from .traced import TracedStep, leave_gradients


class NativeBackend:
    """The code works on its own copy of the state, so the model is always after a whole step."""

    name = "native"

    def __init__(self, job: Job, steps: list[TracedStep]) -> None:
        self.job, self.steps, self.loop = job, steps, compiled(steps)
        self.memory = memory = self.loop.arena.allocate()
        for step, buffers in zip(steps, self.loop.constants, strict=True):
            for constant, buffer in zip(step.listing.constants, buffers, strict=True):
                buffer.view(memory)[...] = constant.value
        self.rates = self.loop.rates.view(memory)
        self.state = [buffer.view(memory) for buffer in self.loop.state]
        self.gradients = [[self.loop.gradients[i].view(memory) for i in s.reached] for s in steps]
        self.updated = sorted({i for step in steps for i in step.updated})
        trained = set(job.trained)
        self.trained = [i for i, p in enumerate(job.leaves) if p in trained]
        self.in_memory: list[Array] = []  # the arrays that memory has copies of

        self.draws = any(x.op is uniform for step in steps for x in step.listing.instructions)
        self.arguments = np.zeros(len(POINTERS + INTEGERS), np.uint64)
        self.address = self.arguments.ctypes.data
        self._pass(arena=memory, x=job.x, y=job.y)
        self._pass(row_count=len(job.x), steps_per_epoch=job.steps_per_epoch)
        self.epochs: Epochs | None = None

    def _pass(self, **arguments: Array) -> None:
        for name, argument in arguments.items():
            number = argument.ctypes.data if isinstance(argument, np.ndarray) else argument
            self.arguments[(POINTERS + INTEGERS).index(name)] = number

    def run(self, epochs: Epochs, start: int, stop: int) -> int:
        if epochs is not self.epochs:
            self.epochs = epochs
            self._pass(
                orders=epochs.orders, order_stride=epochs.orders.strides[0], sums=epochs.sums
            )
        assert 0 <= start <= stop <= len(epochs.orders) * self.job.steps_per_epoch
        self.rates[:] = self.job.scheduled_rates()
        goal = stop
        while start < stop:
            reached = self._attempt(epochs, start, goal)
            if (
                reached is None
            ):  # one of those steps spoiled a parameter: halve the range to find it
                stop = goal - 1
                goal = (start + goal) // 2
            elif reached < goal:
                stop = goal = reached
            else:
                start, goal = goal, stop
        return stop

    def _attempt(self, epochs: Epochs, start: int, stop: int) -> int | None:
        """Take all these steps or none. Gives how far the code got, or None if it overflowed."""
        epoch = start // self.job.steps_per_epoch
        sums, state = epochs.sums[epoch].tolist(), self._load()
        draws_from = generator().bit_generator.state if self.draws else None
        reached = self._run(start, stop)
        for i in self.updated:
            state[i] = self.state[i].copy() if self.state[i].ndim else self.state[i][()]
        if reached == stop and all_finite([state[i] for i in self.trained]):
            self._publish(state, stop)
            return stop
        epochs.sums[epoch], epochs.sums[epoch + 1 :] = sums, 0
        if draws_from is not None:
            generator().bit_generator.state = draws_from
        return reached if reached < stop else None

    def _run(self, start: int, stop: int) -> int:
        run: Callable[[int, int, int], int] = self.loop.machine.run
        if not self.draws:
            return run(self.address, start, stop)
        stream = generator().bit_generator
        draw = ctypes.cast(stream.ctypes.next_double, ctypes.c_void_p).value
        self._pass(stream=stream.ctypes.state_address, draw=draw)
        with stream.lock:
            return run(self.address, start, stop)

    def _load(self) -> list[Array]:
        """Copy in whatever is not the very array that was copied out last, and return the state."""
        state, known = list(map(Slot.get, self.job.slots)), self.in_memory
        self.in_memory = []
        for i, slot in enumerate(self.job.slots):
            # A user can write into an optimizer's state and into lent data.
            if not known or state[i] is not known[i] or slot.key or is_lent(slot.value):
                self.state[i][...] = state[i]
        return state

    def _publish(self, state: list[Array], stop: int) -> None:
        self.job.restore(state, self.updated)
        self.in_memory = state
        last = -1 if stop % self.job.steps_per_epoch == 0 else 0
        leave_gradients(
            self.job, self.steps[last], list(map(np.ndarray.copy, self.gradients[last]))
        )
