"""Run every benchmark that needs no server and no data of yours, each in a process of its own.

python -m benchmarks [LOG...]

With logs, only their cost under each layout is modelled.
"""

import subprocess
import sys

logs = sys.argv[1:]
missed = []
for name in ["costs"] if logs else ["costs", "speed", "wrap", "audit", "instructions", "tokens"]:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *logs]).returncode:
        missed.append(name)
sys.exit(f"\nMissed a target: {', '.join(missed)}" if missed else 0)
