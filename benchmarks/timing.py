"""Timing side by side: runs alternate, so that a noisy moment hits both, and the median counts."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def medians(*contestants, rounds=9, warm_up=True):
    """The seconds that each function takes."""
    for contestant in contestants if warm_up else ():
        contestant()
    times = [[] for _ in contestants]
    for _ in range(rounds):
        for contestant, taken in zip(contestants, times, strict=True):
            start = time.perf_counter()
            contestant()
            taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def python(*arguments, timeout=None):
    """Run a new Python process, and return what it prints."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, check=True, timeout=timeout
    ).stdout


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if seconds >= 0.9995 * size or unit == "ns":
            return f"{seconds / size:.3g} {unit}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    row(*cells)
    print("|---" * len(cells) + "|")


def ratio_row(work, ours, theirs, steps=1):
    ratio = f"{theirs / ours:.2f}×" if theirs < 100 * ours else f"{theirs / ours:,.0f}×"
    row(work, duration(ours / steps), duration(theirs / steps), ratio)
