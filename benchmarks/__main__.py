"""Time each feature beside its best peer: python -m benchmarks [SECTION ...]

It needs the fast and bench extras. Each section runs in a process of its own and prints a table.
"""

import argparse
import os
import subprocess
import sys

SECTIONS = ["accuracy", "jitted", "loops", "compiled", "eager", "scalars", "processes"]
SECTIONS += ["layers", "search", "transforms", "backends", "tables", "growth"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}")
parser.add_argument("--threads", default="1", help="for every library alike (default: 1)")
args = parser.parse_args()
if unknown := set(args.sections) - set(SECTIONS):
    parser.error(f"there is no section {unknown.pop()}")

limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], args.threads)
if args.threads == "1":
    limits["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
for section in args.sections or SECTIONS:
    print(f"\n## {section}\n", flush=True)
    command = [sys.executable, "-m", f"benchmarks.{section}"]
    subprocess.run(command, env=os.environ | limits, check=True)
