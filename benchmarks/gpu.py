"""Run the tests that matter on a GPU, and then the Rademacher benchmark, within nine minutes.

    python benchmarks/gpu.py [--out FOLDER] [--quick]

FOLDER gets tests.xml, performance.json and performance.png. The benchmark runs even if a test has
failed, so that one visit to a GPU tells all it can. `--quick` is a small rehearsal for a CPU.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SECONDS, SECONDS_FOR_TESTS = 530, 270

REHEARSED = ["tests/test_on_device.py"]
TESTS = [
    *REHEARSED,
    "tests/suprema/test_suprema.py",
    "tests/bounds/test_inversions.py",
    "tests/numerics/test_rounding.py",
    "tests/api/test_select.py::test_real_data_by_every_method",
]


def passes(*arguments: object, seconds: float) -> bool:
    """Whether Python succeeds with these arguments, in this time."""
    # The test workers share the card, so none may claim most of its memory.
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | settings) as process:
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"Stopped after {seconds:.0f} s.", file=sys.stderr)
            process.kill()
            return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu")
    parser.add_argument("--quick", action="store_true", help="a rehearsal that needs no GPU")
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    has_gpu = "import jax; raise SystemExit(jax.default_backend() != 'gpu')"
    if not (options.quick or passes("-c", has_gpu, seconds=60)):
        sys.exit("JAX sees no GPU here. `make gpu QUICK=1` rehearses this run on a CPU.")

    out = options.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    workers = 0 if options.quick else min(os.cpu_count() or 1, 8)
    tests = ["-m", "pytest", "-q", "-n", workers, f"--junitxml={out / 'tests.xml'}"]
    tested = passes(*tests, *(REHEARSED if options.quick else TESTS), seconds=SECONDS_FOR_TESTS)
    benchmark = ["benchmarks/rademacher.py", "--no-scaling", *["--quick"] * options.quick]
    files = ["--json", out / "performance.json", "--figure", out / "performance.png"]
    measured = passes(*benchmark, *files, seconds=deadline - time.monotonic())
    if not (tested and measured):
        sys.exit(f"The {'benchmark' if tested else 'tests'} failed. What was found is in {out}.")


if __name__ == "__main__":
    main()
