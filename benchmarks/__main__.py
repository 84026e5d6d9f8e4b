"""Run every benchmark that needs no server and no data of yours, each in a process of its own.

python -m benchmarks [LOG...]

With logs, only their cost under each layout is modelled.
"""

import subprocess
import sys

from .arguments import parser_for


def run(name: str, *arguments: str) -> int:
    print(f"\n== {name}", flush=True)
    return subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments]).returncode


parser = parser_for(__doc__)
parser.add_argument("logs", nargs="*", metavar="LOG")
if logs := parser.parse_args().logs:
    sys.exit(run("costs", *logs))
names = (
    "costs",
    "application_costs",
    "speed",
    "wrap",
    "habits",
    "proxy",
    "audit",
    "transcripts",
    "instructions",
    "tokens",
)
missed = [name for name in names if run(name)]
sys.exit(f"\nMissed a target: {', '.join(missed)}" if missed else 0)
