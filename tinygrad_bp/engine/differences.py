"""Finite differences: does a claimed slope agree with how a function really moves?"""

from __future__ import annotations

import math
from collections.abc import Callable

TOLERANCE = 1e-6  # relative


def measure_slope(
    rise: Callable[[float], float], x: float, claimed: float, noise: float
) -> tuple[float, bool]:
    """The measured slope at x, and whether `claimed` is consistent with it.

    `rise(h)` is f(x + h) - f(x), and `noise` bounds its rounding error. No one step suits every
    function: a large one sees curvature and kinks nearby, and a small one sees only noise. So the
    step shrinks until the two slopes agree, or until noise would make agreement meaningless.
    """
    step, previous = 1e-5 * max(abs(x), 1.0), math.nan
    while True:
        sides = [rise(h) / h for h in ((x + step) - x, (x - step) - x)]
        slopes = [slope for slope in sides if math.isfinite(slope)]  # one, at the edge of a domain
        measured = sum(slopes) / len(slopes) if slopes else math.nan
        slack = TOLERANCE * abs(measured) + noise / step
        if abs(claimed - measured) <= slack:
            return measured, True
        drowned = noise / step > 1e-5 * max(abs(measured), abs(claimed))
        if (drowned and not math.isnan(previous)) or step < (1e-9 * abs(x) or 1e-12):
            break
        step, previous = step / 10, measured

    drift = abs(measured - previous)  # how far the estimate is from having settled
    if math.isinf(claimed):
        return measured, not slopes or (drift > abs(measured) / 2 and measured * claimed > 0)
    # At a kink, such as that of relu at 0, anything between the slopes of its two sides is right.
    slack += drift
    return measured, bool(slopes) and min(slopes) - slack <= claimed <= max(slopes) + slack
