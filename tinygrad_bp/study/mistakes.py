"""A beginner's commonest mistakes in putting a model and a loss together. None raises an error."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from ..compiler.primitives import is_view
from ..engine.masking import MIXING
from ..engine.op import Array
from ..engine.operations.elementwise import add, divide, multiply, subtract
from ..engine.operations.selecting import keep, where_op
from ..engine.operations.softmax import log_softmax_op, logsumexp_op, softmax_op
from ..engine.value import Value
from ..nn.losses import known_logit, logistic_loss, probability_loss
from .curves import as_activation
from .layers import Product, Structure
from .trial import Trial


def mistakes(structure: Structure) -> Iterator[str]:
    yield from _squeezed_logits(structure)
    yield from _missing_activations(structure)
    yield from _broadcast_in_the_loss(structure.trial)
    yield from _worse_than_chance(structure.trial)


def _logits(trial: Trial) -> list[Value]:
    """The arrays that are taken for logits: by a cross-entropy, or by one written out by hand."""
    nodes = [x for x in trial.model_nodes if x.op in (log_softmax_op, logistic_loss)]
    takers = (log_softmax_op, logistic_loss, softmax_op, logsumexp_op)
    nodes += [x for x in trial.loss_nodes if x.op in takers]
    return [node.inputs[0] for node in nodes if node.inputs[0] is not None]


def _are_probabilities(array: Array) -> bool:
    sums = [array.sum(axis) for axis in range(array.ndim) if array.shape[axis] > 1]
    return bool((array >= 0).all()) and any(np.allclose(total, 1, 0, 1e-5) for total in sums)


def _squeezed_logits(structure: Structure) -> Iterator[str]:
    for logits in _logits(structure.trial):
        if (
            logits.op is known_logit and logits.ndim
        ):  # binary_cross_entropy has both p and its logit
            logits = structure.data_inputs(logits)[-1]
        while logits.op is not None:  # go back past whatever only moves, drops or scales them
            curve, sources = structure.curves.get(logits), structure.data_inputs(logits)
            if _are_probabilities(logits.saved_output):
                yield (
                    "The model ends in a softmax, and cross_entropy takes another. So no answer "
                    "can become sure, and the loss stays high. Leave the softmax out."
                )
                break
            if curve and (activation := as_activation(curve)):
                if min(activation.ends) >= -1.5:
                    yield (
                        f"The logits go through a {activation.name} activation, which keeps them "
                        "from going far below 0. So no class can be ruled out. "
                        "Leave out the activation after the last layer with weights."
                    )
                break
            scales = curve is not None and logits.op in (multiply, divide)
            if len(sources) != 1 or not (
                scales or logits.op in (where_op, keep) or is_view(logits.op)
            ):
                break
            logits = sources[0]


def _missing_activations(structure: Structure) -> Iterator[str]:
    mixing = [node for node in structure.trial.model_nodes if node.op in MIXING]
    owners = structure.owners
    count = Counter(m for node in mixing for m in {owners[x] for x in node.inputs if x in owners})
    pairs: dict[tuple[str, str], None] = {}  # a set that keeps its order
    for second in structure.products.values():
        first = _product_before(second, structure)
        if first is None or (first.module != second.module and count[second.module] > 1):
            continue  # a recurrent or an attention layer may well begin with a product
        (middle, n_in), n_out = first.weights.shape[-2:], second.weights.shape[-2]
        is_a_bottleneck = middle < min(n_in, n_out)  # as in an autoencoder, or a low-rank layer
        is_in_groups = any(math.prod(x.weights.shape[:-2]) > 1 for x in (first, second))
        both_train = first.parameter.requires_grad and second.parameter.requires_grad
        if both_train and not is_a_bottleneck and not is_in_groups:
            pairs[first.module, second.module] = None
    for before, after in pairs:
        titles = structure.title(before), structure.title(after)
        where = "two products of layer {}" if before == after else "layers {} and {}"
        yield (
            f"There is no activation between {where.format(*titles)}, so together they can do no "
            "more than one linear layer. Put nn.ReLU() or nn.Tanh() between them."
        )


def _product_before(product: Product, structure: Structure) -> Product | None:
    """The one whose output reaches this one through linear operations, and goes nowhere else."""
    node = product.node.inputs[product.position]
    while node is not None and node.op is not None and len(structure.users[node]) == 1:
        if node in structure.products:
            return structure.products[node]
        sources = structure.data_inputs(node)
        scales = node.op is multiply or (node.op is divide and node.inputs[1] not in set(sources))
        # A constant may have been made from the data, as `x > 0` is. Dropout's mask is not.
        may_bend = any(
            x.dtype.kind == "f" or node in structure.curves for x in structure.constants(node)
        )
        if len(sources) != 1 or may_bend or not (node.op.linear or scales):
            return None
        node = sources[0]
    return None


def _broadcast_in_the_loss(trial: Trial) -> Iterator[str]:
    for node in trial.loss_nodes:
        if node.op not in (add, subtract, multiply, divide, where_op):
            continue
        tracked = [x is not None and x.requires_grad for x in node.inputs]
        inputs = zip(map(np.shape, node.saved_inputs), tracked, strict=True)
        for (row, a), (column, b) in permutations(inputs, 2):
            # Two tracked arrays are meant to meet in pairs, as in a ranking loss.
            if row and column == (*row, 1) and node.size > math.prod(row) and a != b:
                yield (
                    f"The loss combines the shapes {column} and {row}, which broadcast to "
                    f"{node.shape}: each prediction meets the target of every row. Give them one "
                    "shape, with y[:, None] or prediction[:, 0]."
                )
                return


def _worse_than_chance(trial: Trial) -> Iterator[str]:
    """Compare with the loss of a prediction that is the same for every row and class."""
    if not isinstance(trial.prediction, Value) or not trial.prediction.ndim:
        return
    prediction, ops = trial.prediction.saved_output, {node.op for node in trial.loss_nodes}
    classes = prediction.shape[-1] if _are_probabilities(prediction) else 0
    if classes:
        blind = 1 / classes
    elif ops & {known_logit, probability_loss}:
        blind, classes = 0.5, 2
    else:
        sizes = [x.shape[-1] for x in _logits(trial) if x.ndim]
        blind, classes = 0.0, 2 if logistic_loss in ops else max(sizes, default=0)
    if classes < 2 and np.mean(np.square(prediction, dtype=float)) < 9:
        return  # in a regression, small outputs are as good a start as any
    try:
        chance, loss = trial.loss_of(np.full_like(prediction, blind)), trial.loss.item()
    except (ValueError, TypeError, RuntimeError):  # such as a loss that differentiates the model
        return
    # A guess among n classes costs log n. Ordinary starting weights add less than 2.5 to that.
    factor = 10 if classes < 2 else max(2, 1 + 2.5 / math.log(classes))
    if 0 < factor * chance < loss:
        yield (
            f"The loss of {loss:.3g} is far above chance: predicting {blind:.3g} everywhere gives "
            f"{chance:.3g}. The model is sure of wrong answers. Standardise the inputs, or start "
            "with smaller weights, above all in the last layer."
        )
