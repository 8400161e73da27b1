"""The command `tinygrad-bp`: train on a table, and predict with the saved model."""

from __future__ import annotations

import argparse
import io
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from .datasets import read_table
from .extras import optional
from .files import replacing
from .study.labels import printable
from .tabular import Result, TableModel, reference_table, save_plots, train
from .tabular.model import ACTIVATIONS
from .tabular.recipe import OPTIMIZERS

_MOST_CLASSES_IN_A_MATRIX = 40
_READING = ("encoding", "separator", "decimal", "header")
_TRAINING = (
    "task",
    "hidden",
    "activation",
    "optimizer",
    "lr",
    "epochs",
    "batch_size",
    "seed",
    "keep",
    "folds",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tinygrad-bp", description="Train a network on a table, and predict with it."
    )
    commands = parser.add_subparsers(required=True, metavar="{train,predict}")
    columns: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "COLUMN"}

    training = commands.add_parser("train", help="learn one column of a table from the others")
    training.set_defaults(run=_train)
    add = training.add_argument
    add("file", metavar="FILE", help="a table; or iris or rules, which are built in")
    add("--target", metavar="COLUMN", help="what to predict, by name or number (default: the last)")
    add("--out", metavar="MODEL", help="where to save the model, such as model.npz")
    add("--task", choices=["classify", "regress"], help="(default: by what the target holds)")
    add(
        "--hidden",
        type=sizes,
        nargs="*",
        action="extend",
        metavar="N",
        help="layer sizes (default: 100)",
    )
    add("--activation", choices=list(ACTIVATIONS), help="(default: relu)")
    add("--optimizer", choices=list(OPTIMIZERS), help="(default: adam)")
    add(
        "--lr",
        "--learning-rate",
        type=float,
        help="it falls to 0 over the run (default: by optimizer)",
    )
    add("--epochs", type=int, help="(default: by the number of rows)")
    add("--batch-size", type=int, help="(default: by the number of rows)")
    add("--seed", type=int, help="(default: 0)")
    add("--folds", type=int, metavar="K", help="score by cross-validation, then train on all rows")
    add("--plots", metavar="DIR", help="where to write pictures")
    add("--ignore", **columns, help="columns to leave out")
    add("--keep", **columns, help="columns to use though they look like row numbers or identifiers")
    add("--text", **columns, help="columns that hold labels, whatever they look like")
    add("--keep-case", action="store_true", help="labels that differ only by case are different")

    predicting = commands.add_parser("predict", help="write a saved model's predictions as CSV")
    predicting.set_defaults(run=_predict)
    predicting.add_argument("model", metavar="MODEL", help="a file that train --out wrote")
    predicting.add_argument("file", metavar="FILE", help="a table with the model's columns")
    predicting.add_argument("--out", metavar="CSV", help="(default: standard output)")

    for command in (training, predicting):
        add = command.add_argument_group("reading the table (found out unless given)").add_argument
        add("--encoding", help="(default: UTF-8, or UTF-16 with a byte-order mark)")
        add(
            "--separator",
            type=lambda text: "\t" if text in ("tab", "\\t") else text,
            help="a character, or tab",
        )
        add("--decimal", metavar="MARK", help="'.' or ','")
        add(
            "--header",
            action=argparse.BooleanOptionalAction,
            help="whether a row names the columns",
        )
    return parser


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]


def _given(args: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def _say(line: str) -> None:
    print(printable(line), flush=True)


def _check_destination(out: str | None, *sources: str) -> None:
    """Find out before the work that its result has somewhere to go, and would destroy no input."""
    if out is None:
        return
    if os.path.isdir(out) or not out or not os.path.isdir(os.path.dirname(out) or "."):
        raise ValueError(f"cannot write {out!r}: --out must name a file in a folder that exists")
    for source in sources:
        if os.path.isfile(out) and os.path.exists(source) and os.path.samefile(out, source):
            raise ValueError(f"--out would overwrite {source}; choose another name")


def _train(args: argparse.Namespace) -> None:
    _check_destination(args.out, args.file)
    if args.plots:
        optional("matplotlib", "viz")
        os.makedirs(args.plots, exist_ok=True)
    if args.hidden is not None:
        args.hidden = [size for group in args.hidden for size in group]
    if args.file in ("iris", "rules") and not os.path.isfile(args.file):
        table, ignore = reference_table(args.file, abs(args.seed or 0)), args.ignore
    else:
        options = {"text": args.text, "ignore": args.ignore, "keep_case": args.keep_case}
        table, ignore = read_table(args.file, **options, **_given(args, _READING)), []
    for note in table.notes:
        _say(note)
    result = train(table, args.target, ignore=ignore, log=_say, **_given(args, _TRAINING))
    if args.out:
        result.model.save(args.out)
    _say(
        f"saved {args.out}" if args.out else "the model is not saved; --out model.npz would save it"
    )
    for path in save_plots(result, args.plots) if args.plots else ():
        _say(f"wrote {path}")
    for line in _score(result):
        _say(line)


def _score(result: Result) -> list[str]:
    if not (classes := result.model.classes):
        return [f"test RMSE: {result.rmse:.4g}, R²: {result.r2:.3f}"]
    names = [f"{name:.20}" for name in classes]
    rows = [["true \\ predicted", *names]]
    rows += [
        [name, *map(str, counts)] for name, counts in zip(names, result.confusion, strict=True)
    ]
    lines = []
    if len(classes) <= _MOST_CLASSES_IN_A_MATRIX:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["confusion matrix:", *["  ".join(map(str.rjust, row, widths)) for row in rows]]
    recalls = [
        f"{name} (not tested)" if math.isnan(share) else f"{name} {share:.1%}"
        for name, share in zip(names, result.recall, strict=True)
    ]
    commonest = names[result.confusion.sum(axis=1).argmax()]
    return [
        *lines,
        f"recall of each class: {', '.join(recalls)}",
        f"always answering the commonest class, {commonest}: {result.baseline:.1%}",
        f"test accuracy: {result.accuracy:.1%}",
    ]


def _predict(args: argparse.Namespace) -> None:
    _check_destination(args.out, args.file, args.model)
    predictions = TableModel.load(args.model).predict(args.file, **_given(args, _READING))
    for notice in predictions.notices:
        print(printable(notice), file=sys.stderr)
    if args.out:
        with replacing(args.out) as file:
            file.write(predictions.to_csv().encode())
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        print(predictions.to_csv(), end="", flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. A mistake gives one line on standard error and the exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("tinygrad-bp: interrupted", file=sys.stderr)
        return 130
    except (OSError, ValueError, ImportError, FloatingPointError, MemoryError) as error:
        message = str(error) or "there is not enough memory"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        elif isinstance(error, FloatingPointError):
            message = f"{message.partition('.')[0]}; try a lower --lr"
        print(f"tinygrad-bp: {printable(message)}", file=sys.stderr)
        return 1
    return 0
