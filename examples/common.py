"""What the examples share: their command-line options, and saving or showing pictures."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from tinygrad_bp import datasets, tabular


def at_least(lowest):
    def whole_number(text):
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return whole_number


def options(description, epochs):
    """A parser with the usual options, to which an example can add its own."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    default = f" (default: {epochs})" if epochs else ""
    add = parser.add_argument
    add("--seed", type=at_least(0), default=0, help="for all that is random (default: 0)")
    add("--epochs", type=at_least(1), default=epochs, help=f"passes over the data{default}")
    add("--out", type=Path, default=Path("out"), metavar="DIR", help="for pictures (default: out)")
    add("--no-plot", action="store_true", help="make no pictures")
    add("--show", action="store_true", help="also open the pictures in a window")
    add("--eager", action="store_true", help="run the plain Python loop instead of compiling")
    return parser


def read_classes(parser, path):
    """A file's inputs and classes, and the names of both. A mistake in it ends the script."""
    try:
        table = datasets.read_table(path)
        x, y, columns, classes = tabular.as_arrays(table)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{error}\n")
    print(
        *table.notes,
        f"{len(x)} rows; learning {table.names[-1]} from {', '.join(columns)}",
        sep="\n",
    )
    return x, y, columns, classes


def mention_speed(args):
    if not args.eager and find_spec("llvmlite") is None:
        print('To train far faster, as machine code, run in the clone: pip install ".[fast]"')


def pyplot(args):
    """matplotlib.pyplot, or None if no pictures are wanted or it is not installed."""
    if args.no_plot:
        return None
    if find_spec("matplotlib") is None:
        print('For pictures, run in the clone: pip install ".[viz]"')
        return None
    import matplotlib

    if not args.show:
        matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    plt.rcParams.update({"figure.constrained_layout.use": True, "text.parse_math": False})
    return plt


def save_pictures(plt, args):
    """Write each open figure under its name."""
    args.out.mkdir(parents=True, exist_ok=True)
    for name in plt.get_figlabels():
        plt.figure(name).savefig(args.out / f"{name}.png", dpi=120)
        print(f"wrote {args.out / name}.png")
    if args.show:
        plt.show()
    plt.close("all")
