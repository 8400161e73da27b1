"""The recipe of a forward or a backward step: from a trace or, failing that, from its slopes."""

from __future__ import annotations

import numpy as np

from ...engine.op import Array
from ...engine.sweep import unbroadcast
from ...engine.value import Value
from .arrays import Arrays
from .recipes import NoRecipe, Recipe, counted

_MOST_PARTS = 40  # a longer rule mostly guards against special cases, and its slopes say more
_MOST_PROBES = 1000  # elements of the output, for a rule that cannot be traced


def forward_recipe(node: Value, arrays: Arrays) -> Recipe:
    """For the node's output. The grids are its inputs."""
    op, saved, recipe = node.op, node.saved_inputs, Recipe(arrays)
    assert op is not None
    try:
        if op.kind != "graph":
            recipe.trace(lambda *inputs: op(*inputs, **node.options), saved)
    except NoRecipe:  # name the elements that the output moves with
        recipe, sources = Recipe(arrays), []
        is_a_sum = op.is_built_in and op.linear and len(saved) == 1  # as a running total is
        for i, parent in enumerate(node.inputs):
            if parent is not None and parent.requires_grad and node.size <= _MOST_PROBES:
                outputs, inputs, slopes = _slopes(node, i)
                terms = recipe.move([recipe.grid(i, parent.shape)], inputs)
                if is_a_sum:
                    terms = recipe.times(recipe.numbers(slopes), terms)
                sources.append((terms, outputs))
        if sources:
            recipe.collect("sum" if is_a_sum else op.name, sources, node.shape)
    return recipe


def backward_recipe(node: Value, position: int, arrays: Arrays) -> Recipe:
    """For a contribution. The grids are the upstream gradient, the output and the inputs."""
    op, out, saved, recipe = node.op, node.saved_output, node.saved_inputs, Recipe(arrays)
    assert op is not None

    def rule(g: Array, out: Array, *inputs: Array) -> Array:
        return unbroadcast(op.pull_back(position, g, out, inputs, node.options), saved[position])

    try:
        if op.kind != "graph":
            recipe.trace(rule, [out, out, *saved])
        if len(recipe.parts) > _MOST_PARTS and node.size <= _MOST_PROBES:
            raise NoRecipe
    except NoRecipe:  # the chain rule as it is defined: Σ upstream × slope
        recipe = Recipe(arrays)
        if node.size <= _MOST_PROBES:
            outputs, inputs, slopes = _slopes(node, position)
            upstream = recipe.move([recipe.grid(0, node.shape)], outputs)
            products = recipe.times(upstream, recipe.numbers(slopes))
            recipe.collect("sum", [(products, inputs)], np.shape(saved[position]))
    return recipe


def _slopes(node: Value, position: int) -> tuple[Array, Array, Array]:
    """Each pair of an output element and an input element that has a slope, and that slope.

    A rule is linear in the upstream gradient. So for one that is 1 at a single element and 0
    elsewhere, it gives the slopes of that element.
    """
    op, out, saved = node.op, node.saved_output, node.saved_inputs
    assert op is not None
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for i in range(node.size):
        g = (counted(node.shape) == i).astype(out.dtype)
        with np.errstate(all="ignore"):
            row = unbroadcast(op.pull_back(position, g, out, saved, node.options), saved[position])
        places = np.flatnonzero(row)
        found.append((np.full(len(places), i), places, np.ravel(row)[places]))
    outputs, inputs, slopes = map(np.concatenate, zip(*found, strict=True))
    return outputs, inputs, slopes
