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

    print("| cell | δ | misses | miss rate, 99% interval | mean slack |\n|---|---|---|---|---|")
    refuted, start = [], time.perf_counter()
    cells = [cell for cell in all_cells() if arguments.only in cell.name]
    for cell in cells:
        tally = run(cell, arguments.trials)
        low, high = tally.interval
        print(
            f"| {cell.name} | {cell.delta:g} | {tally.misses} | {low:.3f} to {high:.3f} "
            f"| {tally.slack:.3g} |",
            flush=True,
        )
        refuted += [cell.name] * tally.refuted
    seconds = time.perf_counter() - start
    print(f"\n{len(cells)} cells of {arguments.trials:,} trials in {seconds:.0f} s.")
    if refuted:
        sys.exit(f"The miss rate is above δ in: {', '.join(refuted)}")


if __name__ == "__main__":
    main()
