"""The data of the two reference networks, and some small images."""

from __future__ import annotations

import os

import numpy as np

from ..engine.op import Array
from ..engine.randomness import generator

IRIS_COLUMNS = ("sepal length", "sepal width", "petal length", "petal width")
IRIS_CLASSES = ("setosa", "versicolor", "virginica")
RULES_COLUMNS = ("a1", "a2", "a3")


def iris() -> tuple[Array, Array]:
    """Four measurements in centimetres of 150 flowers, and their species as 0, 1 or 2.

    From R. A. Fisher, "The use of multiple measurements in taxonomic problems" (1936), measured by
    Edgar Anderson, as distributed by the UCI Machine Learning Repository (CC BY 4.0). Rows 35 and
    38 of that copy differ from scikit-learn's.

    >>> x, y = iris()
    >>> x.shape, np.bincount(y).tolist()
    ((150, 4), [50, 50, 50])
    """
    table = np.loadtxt(os.path.join(os.path.dirname(__file__), "iris.dat"))
    return table[:, :4].copy(), table[:, 4].astype(np.int64) - 1


def digits() -> tuple[Array, Array]:
    """1,797 handwritten digits as (images, 1, 8, 8), with ink from 0 to 1, and their labels.

    The test set of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
    (1998), from the UCI Machine Learning Repository (CC BY 4.0). Its counts are divided by 16.

    >>> x, y = digits()
    >>> x.shape, y[:4].tolist()
    ((1797, 1, 8, 8), [0, 1, 2, 3])
    """
    table = np.loadtxt(os.path.join(os.path.dirname(__file__), "digits.csv.gz"), delimiter=",")
    return table[:, :-1].reshape(-1, 1, 8, 8) / 16, table[:, -1].astype(np.int64)


def rules(n: int = 1000, seed: int | None = None) -> tuple[Array, Array]:
    """n random rows (a1, a2, a3), of class 1 if a2 ≥ 4 and a3 > 50, or if a2 ≤ 3 and a3 ≤ 30.

    a1 and a2 are whole numbers from 1 to 10, and a3 is normal with mean 50 and deviation 30.
    Without a seed, the rows come from the generator of `manual_seed`.

    >>> x, y = rules(5, seed=0)
    >>> x.shape, y.shape
    ((5, 3), (5,))
    """
    if not isinstance(n, int | np.integer) or n < 0:
        raise ValueError(f"n is a number of rows, not {n!r}")
    rng = generator() if seed is None else np.random.default_rng(seed)
    a1, a2 = rng.integers(1, 11, (2, n))
    a3 = rng.normal(50, 30, n)
    return np.column_stack([a1, a2, a3]), np.where(a2 >= 4, a3 > 50, a3 <= 30).astype(np.int64)
