"""The two reference networks over seeds 0 to 9."""

import statistics

from .timing import heading, python, row

heading("example, seeds 0 to 9", "mean test accuracy", "lowest")
for script in ("iris.py", "rules.py"):
    outputs = [python(f"examples/{script}", "--no-plot", "--seed", seed) for seed in range(10)]
    scores = [float(output.split()[-1].rstrip("%")) for output in outputs]
    row(f"`{script}`", f"{statistics.mean(scores):.1f}%", f"{min(scores):.1f}%")
