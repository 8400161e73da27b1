"""A trained network with its columns and classes: predicting, saving and loading."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from ..datasets.cells import is_plain_number, key_of
from ..datasets.frames import as_table
from ..datasets.layout import listed
from ..engine.op import Array
from ..engine.operations.softmax import softmax
from ..engine.randomness import drawing_from
from ..engine.recording import no_grad
from ..files import Path
from ..nn.layers import as_value
from ..nn.module import evaluating
from ..nn.saving import read_arrays, write_arrays
from .columns import Categories, Encoder, Numbers, encode, is_missing, is_text
from .matching import by_name, read_inputs

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}
_DESCRIPTION = "table_model"  # the entry of the file that holds all but the weights, as JSON
_ROWS_AT_ONCE = 8192


def network(sizes: Sequence[int], activation: str) -> nn.Sequential:
    if activation not in ACTIVATIONS:
        raise ValueError(f"the activation must be one of {listed(ACTIVATIONS)}, not {activation!r}")
    layers = [
        layer for n in pairwise(sizes) for layer in (nn.Linear(*n), ACTIVATIONS[activation]())
    ]
    return nn.Sequential(*layers[:-1])


def outputs_of(net: nn.Module, inputs: Sequence[Encoder], columns: Sequence[Array]) -> Array:
    """What a network gives in eval mode, for a raw column of each of its inputs."""
    results = []
    with no_grad(), evaluating(net), np.errstate(all="ignore"):
        for start in range(0, len(columns[0]), _ROWS_AT_ONCE):
            x = encode(inputs, [column[start : start + _ROWS_AT_ONCE] for column in columns])
            results.append(net(as_value(x)).data)
    return np.concatenate(results)


class Predictions(NamedTuple):
    values: Array  # for each row, the name of a class or a number
    probabilities: Array  # one column for each class; None for numbers
    classes: list[str]
    notices: list[str]

    def to_csv(self) -> str:
        """A `prediction` column, and one with the probability of each class."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["prediction", *[f"probability_{name}" for name in self.classes]])
        if self.classes:
            safe = {name: _inert(name) for name in self.classes}
            rows = zip(self.values, self.probabilities.round(8).tolist(), strict=True)
            writer.writerows([safe[name], *shares] for name, shares in rows)
        else:
            writer.writerows([value] for value in self.values.tolist())
        return text.getvalue()


def _inert(text: str) -> str:
    """An apostrophe in front keeps a spreadsheet from running the text as a formula."""
    is_formula = key_of(text).startswith(("=", "+", "-", "@")) and not is_plain_number(text)
    return "'" + text if is_formula else text


class TableModel:
    """What `train` learns. It takes raw columns, and gives the target in its own terms."""

    def __init__(
        self,
        net: nn.Sequential,
        activation: str,
        inputs: list[Encoder],
        target: Numbers | Categories,
        layout: list[str],
        has_header: bool,
    ) -> None:
        self.net, self.activation, self.inputs, self.target = net, activation, inputs, target
        self.layout, self.has_header = layout, has_header  # of the table that it was trained on

    @property
    def classes(self) -> list[str]:
        return self.target.labels if isinstance(self.target, Categories) else []

    def outputs(self, columns: Sequence[Array]) -> Array:
        """The probabilities or the numbers, given a column for each of the inputs."""
        outputs = outputs_of(self.net, self.inputs, columns)
        with np.errstate(all="ignore"):
            if isinstance(self.target, Numbers):
                return outputs[:, 0] * self.target.deviation + self.target.mean
            return softmax(outputs)

    def predict(self, source: Any, **reading: Any) -> Predictions:
        """One prediction for each row of a file, a Table or a frame. Columns are matched by name.

        `encoding`, `separator`, `decimal` and `header` are as for `read_table`.
        """
        if isinstance(source, str | os.PathLike):
            known = self.inputs, self.target.name, self.layout, self.has_header
            table = read_inputs(source, *known, **reading)
        else:
            table = as_table(source)
        names = [table.names[i] for i in by_name([e.name for e in self.inputs], table.names)]
        columns = [
            _as_in_training(table.columns[n], e) for n, e in zip(names, self.inputs, strict=True)
        ]
        notices = list(table.notes)
        for encoder, name, column in zip(self.inputs, names, columns, strict=True):
            if isinstance(encoder, Numbers) and (unit := table.units.get(name, "")) != encoder.unit:
                if unit and encoder.unit:
                    raise ValueError(
                        f"{name!r} is in {unit}, but in training it was in {encoder.unit}"
                    )
                if not unit:
                    notices.append(f"took {name!r} to be in {encoder.unit}, as in training")
            if is_text(column) != isinstance(encoder, Categories):
                kind = "numbers" if is_text(column) else "text"
                raise ValueError(f"the column {encoder.name!r} must hold {kind}, as in training")
            if missing := int(is_missing(column).sum()):
                notices.append(
                    f"{encoder.name!r} is missing in {missing} of {len(table)} rows; filled in"
                )
            if isinstance(encoder, Categories) and (unseen := encoder.positions(column) < 0).any():
                notices.append(
                    f"{encoder.name!r} has categories not seen in training, first in line "
                    f"{table.lines[unseen.argmax()]}: {listed(dict.fromkeys(column[unseen]))}"
                )
        outputs = self.outputs(columns)
        if not (finite := np.isfinite(outputs).reshape(len(table), -1).all(axis=1)).all():
            raise ValueError(
                f"line {table.lines[finite.argmin()]} has numbers too large to predict from"
            )
        if not self.classes:
            return Predictions(outputs, None, [], notices)
        return Predictions(
            np.array(self.classes, object)[outputs.argmax(axis=1)], outputs, self.classes, notices
        )

    def save(self, path: Path) -> None:
        """Write one .npz file, without pickle. A failure leaves an old file whole."""
        description = {
            "activation": self.activation,
            "inputs": [encoder._asdict() for encoder in self.inputs],
            "target": self.target._asdict(),
            "layout": self.layout,
            "has_header": self.has_header,
        }
        write_arrays(
            {_DESCRIPTION: np.array(json.dumps(description).encode()), **self.net.state_dict()},
            path,
        )

    @classmethod
    def load(cls, path: Path) -> TableModel:
        """Read what `save`, or `tinygrad-bp train --out`, wrote."""
        arrays = read_arrays(path)
        if _DESCRIPTION not in arrays:
            raise ValueError(
                f"{os.fspath(path)} holds weights alone, not a model trained on a table"
            )
        try:
            description = json.loads(arrays.pop(_DESCRIPTION).item())
            *inputs, target = map(_encoder, [*description["inputs"], description["target"]])
            hidden = [len(arrays[f"{i}.bias"]) for i in range(0, len(arrays) - 2, 2)]
            outputs = len(target.labels) if isinstance(target, Categories) else 1
            with drawing_from(
                np.random.default_rng(0)
            ):  # loading is no reason to use up random numbers
                net = network(
                    [sum(e.width for e in inputs), *hidden, outputs], description["activation"]
                )
            net.load_state_dict(arrays)
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("a weight is not finite")
            layout = list(map(str, description["layout"]))
            return cls(
                net,
                description["activation"],
                inputs,
                target,
                layout,
                bool(description["has_header"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{os.fspath(path)} is damaged ({error!r})") from None


def _as_in_training(column: Array, encoder: Encoder) -> Array:
    """In a frame, a column of labels that is empty, or has only whole numbers, looks numeric."""
    if is_text(column) or isinstance(encoder, Numbers):
        return column
    labels = ["" if x != x else repr(x).removesuffix(".0") for x in column.tolist()]
    return (
        np.array(labels, object)
        if (encoder.positions(np.array(labels, object)) >= 0).any()
        else column
    )


def _encoder(fields: dict[str, Any]) -> Encoder:
    if "labels" in fields:
        return Categories(
            str(fields["name"]), list(map(str, fields["labels"])), bool(fields["keep_case"])
        )
    return Numbers(
        str(fields["name"]), float(fields["mean"]), float(fields["deviation"]), str(fields["unit"])
    )
