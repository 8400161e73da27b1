"""Some of SciPy's special functions. They are looked up by name, since we never import SciPy."""

from __future__ import annotations

import math

import numpy as np

from ..numpy_api import OF_SCIPY
from ..op import Array, Op
from .elementwise import astype, exp, log, sigmoid
from .selecting import where
from .variants import Foreign


def _bell(x: Array) -> Array:
    """The slope of erf. Past 30 it is 0, and the square need not overflow."""
    return 2 / math.sqrt(math.pi) * exp(-np.square(np.clip(x, -30, 30)))


erf = Op("erf", Foreign("scipy.special.erf"), lambda g, out, x: g * _bell(x), kind="elementwise")
erfc = Op(
    "erfc", Foreign("scipy.special.erfc"), lambda g, out, x: -g * _bell(x), kind="elementwise"
)
gammaln: Op = Op(
    "gammaln",
    Foreign("scipy.special.gammaln"),
    lambda g, out, x: g * digamma(x),
    kind="elementwise",
)

# Hurwitz's ζ(s, x) = Σ 1 / (x + k)^s. The slope of digamma is ζ(2, x), and all others follow.
digamma: Op = Op(
    "digamma",
    Foreign("scipy.special.digamma"),
    lambda g, out, x: g * _zeta(2, x),
    kind="elementwise",
)
zeta: Op = Op(
    "zeta",
    Foreign("scipy.special.zeta"),
    None,
    lambda g, out, s, x: -g * s * _zeta(s + 1, x),
    kind="elementwise",
)


def _zeta(s: int, x: Array) -> Array:
    return astype(zeta(s, x), x.dtype)


def _log_odds(p: Array) -> Array:
    """log(p / (1 - p)). Near ½ the quotient is near 1, and log1p keeps its digits."""
    is_central = abs(p - 0.5) < 0.25
    central, outer = where(is_central, p, 0.5), where(is_central, 0.5, p)
    return np.log1p((2 * central - 1) / (1 - central)) + log(outer / (1 - outer))


log_odds = Op("log_odds", _log_odds, lambda g, out, p: g / (p * (1 - p)))

# x · log y, which is 0 wherever x is. So there it does not move with y, even at y = 0.
xlogy = Op(
    "xlogy",
    lambda x, y: x * log(where((x == 0) & (y == y), np.ones_like(y), y)),
    lambda g, out, x, y: g * log(y),
    lambda g, out, x, y: g * x / where((x == 0) & (y == 0), 1, y),
)

OF_SCIPY.update(
    erf=erf, erfc=erfc, gammaln=gammaln, psi=digamma, expit=sigmoid, logit=log_odds, xlogy=xlogy
)
