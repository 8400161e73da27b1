"""Training on a table: splitting its rows, fitting a network, and scoring it on rows held back."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import datasets
from ..datasets.frames import as_table
from ..datasets.layout import listed
from ..datasets.table import Table, as_names
from ..engine.op import Array
from ..engine.operations.reductions import euclidean_norm
from ..engine.randomness import drawing_from
from ..train.history import History
from ..train.rows import whole_number
from .columns import (
    Categories,
    Encoder,
    as_classes,
    choose_inputs,
    encode,
    fit_encoder,
    fit_numbers,
    is_missing,
    is_text,
    looks_like_classes,
)
from .model import TableModel
from .recipe import Log, Recipe
from .splitting import FEWEST_GROUPS, groups_of, held_back


class Result(NamedTuple):
    """The model, and how it did on rows that it was not trained on."""

    model: TableModel
    truth: Array  # of those rows: the numbers, or the classes counting from 0
    predicted: Array
    histories: list[History]  # one for each network that was scored

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.truth == self.predicted))

    @property
    def baseline(self) -> float:
        """The accuracy of always answering the commonest class."""
        return float(np.bincount(self.truth).max() / len(self.truth))

    @property
    def recall(self) -> Array:
        """For each class, the share of its rows that were found; NaN if it had none."""
        with np.errstate(invalid="ignore"):
            return self.confusion.diagonal() / self.confusion.sum(axis=1)

    @property
    def confusion(self) -> Array:
        """How often the class of each row was predicted as that of each column."""
        count = len(self.model.classes)
        return np.bincount(self.truth * count + self.predicted, minlength=count**2).reshape(
            count, -1
        )

    @property
    def rmse(self) -> float:
        return float(euclidean_norm(self.predicted - self.truth)) / math.sqrt(len(self.truth))

    @property
    def r2(self) -> float:
        if self.truth.min() == self.truth.max():
            return math.nan
        return 1 - (self.rmse / fit_numbers("", self.truth).deviation) ** 2


def reference_table(name: str, seed: int = 0) -> Table:
    """The data set "iris" or "rules" as a table."""
    if name == "iris":
        x, y = datasets.iris()
        species = np.array(datasets.IRIS_CLASSES, object)[y]
        return Table({**dict(zip(datasets.IRIS_COLUMNS, x.T, strict=True)), "species": species})
    if name == "rules":
        x, y = datasets.rules(2000, seed)
        return Table(
            {**dict(zip(datasets.RULES_COLUMNS, x.T, strict=True)), "class": y.astype(float)}
        )
    raise ValueError(f"the built-in tables are 'iris' and 'rules', not {name!r}")


def train(
    table: Any,
    target: str | None = None,
    *,
    task: str | None = None,
    hidden: Sequence[int] = (100,),
    activation: str = "relu",
    optimizer: str = "adam",
    lr: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    ignore: Collection[str] = (),
    keep: Collection[str] = (),
    folds: int | None = None,
    log: Log = lambda line: None,
) -> Result:
    """Learn the `target` column, by default the last, from the others. `log=print` shows how.

    `table` is a Table or a pandas frame. A fifth of its rows is held back for the score. With
    `folds`, each row is held back once, and the model returned is then trained on all rows. `task`
    is "classify" or "regress".

    >>> train(reference_table("iris")).accuracy > 0.9
    True
    """
    if task not in (None, "classify", "regress"):
        raise ValueError(f"the task must be 'classify' or 'regress', not {task!r}")
    if getattr(target, "ndim", 0):
        raise TypeError("target is the name of a column. Put the targets in the table, and name it")
    if not isinstance(table, Table):  # a frame's columns may be named by numbers
        is_a_name = target in list(getattr(table, "columns", ()))
        table, target = as_table(table), str(target) if is_a_name else target
    recipe = Recipe(hidden, activation, optimizer, lr, epochs, batch_size)
    ignored = {table.name_of(name) for name in as_names(ignore)}
    if ignored >= set(table.names):
        raise ValueError("every column is ignored")
    target = (
        [n for n in table.names if n not in ignored][-1]
        if target is None
        else table.name_of(target)
    )
    usable = {name: column for name, column in table.columns.items() if name not in ignored}

    known = ~is_missing(table.columns[target])
    if known.sum() < 4:
        raise ValueError(
            f"only {known.sum()} rows have a value for {target!r}; training needs at least 4"
        )
    if not known.all():
        log(f"left out {(~known).sum()} rows without a value for {target!r}")
    y, classes = _targets(target, table.columns[target][known], task)
    names, left_out = choose_inputs(usable, target, [table.name_of(n) for n in as_names(keep)])
    columns = [table.columns[name][known] for name in names]
    kind = (
        f"classification into {len(classes)} classes ({listed(classes, 6)})"
        if classes
        else "regression"
    )
    log(f"{len(y)} rows; the target is {target!r}: {kind}")

    def trained_on(rows: Array, verbose: bool) -> tuple[TableModel, History]:
        inputs = [
            fit_encoder(name, column[rows], table.units.get(name, ""))
            for name, column in zip(names, columns, strict=True)
        ]
        if verbose:
            _describe(table, inputs, columns, target, left_out, log)
        x = encode(inputs, [column[rows] for column in columns])
        output = Categories(target, classes, True) if classes else fit_numbers(target, y[rows])
        wanted = y[rows] if classes else encode([output], [y[rows]])
        net, history = recipe.train(x, wanted, len(classes), log if verbose else None)
        return TableModel(net, activation, inputs, output, table.layout, table.has_header), history

    with drawing_from(np.random.default_rng(whole_number(seed, "the seed", 0))):
        groups = groups_of(columns)
        distinct = int(groups.max()) + 1
        if distinct < min(FEWEST_GROUPS, len(y)):
            log(f"there are only {distinct} different inputs, so the test repeats some of training")
            groups, distinct = np.arange(len(y)), len(y)
        elif distinct < len(y):
            log(f"there are {distinct} different inputs; equal ones stay on one side of the split")
        tests, predictions, histories = held_back(groups, y if classes else None, folds), [], []
        # The saved model must know every class. If most rows are repeats, new ones will be too,
        # and then it should know every input.
        misses_a_class = bool(classes) and len(np.unique(np.delete(y, tests[0]))) < len(classes)
        trains_again = folds is not None or misses_a_class or 2 * distinct <= len(y)
        for number, test in enumerate(tests, 1):
            log(
                f"fold {number} of {folds}"
                if folds
                else f"training on {len(y) - len(test)} rows, testing on {len(test)}"
            )
            model, history = trained_on(
                np.delete(np.arange(len(y)), test), verbose=not trains_again
            )
            outputs = model.outputs([column[test] for column in columns])
            predictions.append(outputs.argmax(axis=1) if classes else outputs)
            histories.append(history)
        if trains_again:
            log("training the final model on all rows")
            model, _ = trained_on(np.arange(len(y)), verbose=True)
    return Result(model, y[np.concatenate(tests)], np.concatenate(predictions), histories)


def _targets(name: str, column: Array, task: str | None) -> tuple[Array, list[str]]:
    if task == "classify" or (task is None and looks_like_classes(column)):
        return as_classes(name, column)
    if is_text(column):
        raise ValueError(f"the target {name!r} holds text, so it cannot be regressed on")
    if column.min() == column.max():
        raise ValueError(f"the target {name!r} has only one value, {column[0]:g}")
    return column, []


def _describe(
    table: Table,
    inputs: list[Encoder],
    columns: list[Array],
    target: str,
    left_out: dict[str, str],
    log: Log,
) -> None:
    done = {name: f"left out: {reason}" for name, reason in left_out.items()}
    done |= {
        e.name: e.describe(int(is_missing(c).sum())) for e, c in zip(inputs, columns, strict=True)
    }
    width = min(max(map(len, table.layout)), 30)
    for name in table.layout:
        if name != target:
            log(f"  {name:{width}}  {done.get(name, 'left out: ignored as asked')}")
    if left_out:
        log("  (--keep, or keep= in Python, uses a column that is left out)")
