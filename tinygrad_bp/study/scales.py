"""Inputs that are too large for ordinary starting weights."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..engine.op import Array
from ..engine.operations.indexing import index_op
from ..engine.operations.reductions import euclidean_norm
from ..engine.value import Value
from .layers import Structure

_UNSCALED = 10.0  # an input whose typical size is beyond this
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


def root_mean_square(array: Array) -> float:
    return float(euclidean_norm(np.asarray(array, float).ravel())) / math.sqrt(
        max(np.size(array), 1)
    )


def unscaled_inputs(structure: Structure) -> Iterator[str]:
    trial = structure.trial
    looks_up = any(x.op is index_op and x.inputs[0] in trial.parameters for x in trial.model_nodes)
    if _meets_weights_unscaled(structure):
        for name, array in trial.inputs.items():
            if array.dtype.kind == "f" or not looks_up:  # tokens may be of any size
                yield from _about_columns(name, array)


def _meets_weights_unscaled(structure: Structure) -> bool:
    """False if the model scales its inputs itself, before any weights meet them."""
    met = [x.node.saved_inputs[x.position] for x in structure.products.values() if x.is_first]
    for x in structure.trial.given:
        if isinstance(x, Value) and any(
            not structure.owners.keys().isdisjoint(node.inputs) for node in structure.users[x]
        ):
            met.append(x.saved_output)
    return not met or any(np.any(abs(array) > _UNSCALED) for array in met)


def _about_columns(name: str, x: Array) -> list[str]:
    columns = x.reshape(len(x), -1).astype(float).T
    large = [i for i, column in enumerate(columns) if _UNSCALED < root_mean_square(column) < np.inf]
    remedy = "Standardise: (x - x.mean(axis=0)) / x.std(axis=0)."
    if len(large) > 3 or (large and x.ndim != 2):
        largest = max(map(root_mean_square, columns))
        return [
            f"The inputs in {name} are unscaled, with root mean squares up to "
            f"{largest:.3g}. {remedy}"
        ]
    return [
        f"The {_ORDINALS[i] + ' ' if i < len(_ORDINALS) else ''}input, {name}[:, {i}], is "
        f"unscaled: its mean is {columns[i].mean():.3g} and its deviation {columns[i].std():.3g}. "
        + remedy
        for i in large
    ]
