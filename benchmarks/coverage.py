"""Count how often certificates miss a known true risk: `python benchmarks/coverage.py`."""

import argparse
import sys
import time

from coverage_suite import all_cells
from coverage_suite.trials import run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="a multiple of 50")
    parser.add_argument("--only", default="", help="run the cells whose names contain this")
    arguments = parser.parse_args()

    cells = [cell for cell in all_cells() if arguments.only in cell.name]
    if not cells:
        parser.error(f"no cell's name contains {arguments.only!r}")

    print("| cell | δ | misses | miss rate, 99% interval | mean slack | fault | its misses |")
    print("|---|---|---|---|---|---|---|")
    failures, start = [], time.perf_counter()
    for cell in cells:
        sound, unsound = run(cell, arguments.trials)
        low, high = sound.interval
        print(
            f"| {cell.name} | {cell.delta:g} | {sound.misses} | {low:.3f} to {high:.3f} "
            f"| {sound.slack:.3g} | {cell.fault} | {unsound.misses} |",
            flush=True,
        )
        if sound.refuted:
            failures.append(f"The miss rate is above δ in: {cell.name}")
        if not unsound.refuted:
            failures.append(f"The fault is not caught in: {cell.name}")
    seconds = time.perf_counter() - start
    print(f"\n{len(cells)} cells of {arguments.trials:,} trials in {seconds:.0f} s.")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
