"""Whole processes, imports and compiling included."""

import compileall

from .timing import ROOT, heading, medians, python, ratio_row

compileall.compile_dir(ROOT / "tinygrad_bp", quiet=1)  # as installing it would


def ours():
    return python("examples/iris.py", "--no-plot")


def theirs():
    return python("benchmarks/iris_in_jax.py")


def import_time(statement):
    return float(
        python(
            "-c",
            f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)",
        )
    )


# Over 1,000 epochs, rounding makes the two drift apart, so compare them after one.
assert theirs().splitlines()[0] in ours()
heading("process", "tinygrad_bp", "peer", "speed-up")
ratio_row("the ten-round Iris experiment, against JAX", *medians(ours, theirs))
times = [(import_time("import tinygrad_bp"), import_time("import numpy")) for _ in range(31)]
ratio_row(
    "`import tinygrad_bp`, against `import numpy`",
    *[sorted(t)[15] for t in zip(*times, strict=True)],
)
