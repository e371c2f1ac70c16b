"""Run every benchmark with `python -m benchmarks`, or name some: `python -m benchmarks ksg`."""

import subprocess
import sys

BENCHMARK_NAMES = (
    "ksg",
    "estimate",
    "training",
    "extract",
    "pretrained",
    "corpora",
    "commands",
    "sequences",
)

for name in sys.argv[1:] or BENCHMARK_NAMES:
    print(f"\n## {name}\n", flush=True)
    # Separate processes keep one benchmark's imports and caches out of another's measurements.
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
