"""Memory over many calls of `select`, each with another number of rows.

    python benchmarks/learning_curve.py [--calls 300]

It reads `/proc`, and so runs only on Linux.
"""

import argparse
import os
from pathlib import Path

import numpy as np

import boundjax as bj


def footprint() -> tuple[int, float]:
    """The number of memory maps, and the resident megabytes."""
    maps = len(Path("/proc/self/maps").read_text().splitlines())
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return maps, pages * os.sysconf("SC_PAGESIZE") / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=300)
    calls = parser.parse_args().calls
    x = np.random.default_rng(0).normal(size=(200 + 5 * calls, 5))
    print(f"{'call':>5} {'maps':>7} {'MB':>6}")
    for call in range(1, calls + 1):
        rows = x[: 200 + 5 * call]
        bj.select(bj.families.classifiers(), (rows, rows[:, 0] > 0)).predict(rows)
        if call % max(calls // 10, 1) == 0:
            print("{:5} {:7} {:6.0f}".format(call, *footprint()), flush=True)


if __name__ == "__main__":
    main()
