"""Finite differences: does a claimed slope agree with how a function really moves?"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

TOLERANCE = 1e-6  # relative
_EPSILON = 2.0**-52

Rise = Callable[[float], float]


def measure_slope(rise: Rise, x: float, claimed: float, noise: float) -> tuple[float, bool]:
    """The measured slope at x, and whether `claimed` is consistent with it.

    `rise(h)` is f(x + h) - f(x), and `noise` is what is known of its rounding error.
    """
    if math.isfinite(claimed):
        noise += 4 * _EPSILON * abs(claimed * x)
    measured, agrees = _search(rise, x, claimed, noise)
    if not agrees and (hidden := _hidden_noise(rise, x)) > noise:
        return measured, _search(rise, x, claimed, hidden)[1]
    return measured, agrees


def _hidden_noise(rise: Rise, x: float) -> float:
    """Rounding inside an operation, as in log(1 + exp(-20)): it shows as scatter about a curve."""
    places = np.sqrt(np.arange(13))
    rises = np.array([rise(place * 1e-5 * max(abs(x), 1.0)) for place in places])
    if not np.isfinite(rises).all():
        return 0.0
    scatter = abs(rises - np.polyval(np.polyfit(places, rises, 3), places)).max()
    most = 16 * _EPSILON  # more would be curvature. If nothing moves, all of it was rounded away
    return min(8 * float(scatter), most) if rises.any() else _EPSILON


def _search(rise: Rise, x: float, claimed: float, noise: float) -> tuple[float, bool]:
    """No one step suits every function: a large one sees curvature and kinks nearby, and a small
    one only noise. So it shrinks until the slopes agree, or noise would make that meaningless.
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
    if math.isnan(claimed):
        return measured, not slopes  # right only where f is not defined on either side
    if math.isinf(claimed):
        return measured, not slopes or (drift > abs(measured) / 2 and measured * claimed > 0)
    # At a kink, such as that of relu at 0, anything between the slopes of its two sides is right.
    slack += drift
    return measured, bool(slopes) and min(slopes) - slack <= claimed <= max(slopes) + slack
