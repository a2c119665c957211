"""The time of the first `select`, and of the next with 1% more rows, against another checkout.

    python benchmarks/first_call.py --against RELEASED_CHECKOUT [--repeats 3]

Every measurement is a fresh process with no disk cache. It also counts the programs that `certify`
and `select_losses` compile at 200 row counts, and measures the peak memory of some large calls.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

TIMED = ("default family", "SRM on intervals", "Gibbs on Logistic")
COUNTED = ("certify", "select_losses")
LARGE = (
    "select_losses, 3,000 × 10,000",
    "300 Ridge penalties, 200 × 5",
    "classifiers, 100,000 × 20",
    "regressors, 100,000 × 20",
)
HUGE = ("classifiers, 1,000,000 × 20", "regressors, 1,000,000 × 20")


def table(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), np.float32)
    return x, x[:, 0] + x[:, 1] ** 2 + rng.standard_normal(rows, np.float32)


def seconds(call) -> float:
    start = time.perf_counter()
    float(call().bound)
    return time.perf_counter() - start


def measure(job: str) -> list[float]:
    """Run one job in this process, with whichever boundjax is on the path."""
    import jax

    import boundjax as bj

    jax.devices()
    rng = np.random.default_rng(0)
    if job in TIMED:
        x, y = table(1010, 10)
        family, method = {
            TIMED[0]: (bj.families.classifiers(), bj.Holdout()),
            TIMED[1]: ([bj.Intervals(k) for k in (1, 2, 4, 8)], bj.SRM()),
            TIMED[2]: ([bj.Logistic(1.0)], bj.Gibbs()),
        }[job]
        return [
            seconds(lambda n=n: bj.select(family, (x[:n], y[:n] > 1), method=method))
            for n in (1000, 1010)
        ]
    if job in COUNTED:
        events = []
        jax.monitoring.register_event_duration_secs_listener(
            lambda event, *_, **__: events.append(event)
        )
        for n in range(50, 10_001, 50):
            losses = rng.random((5, n))
            bj.certify(losses[0]) if job == "certify" else bj.select_losses(losses, model_axis=0)
        return [sum("backend_compile" in event for event in events)]
    if job == LARGE[0]:
        losses = rng.random((3000, 10_000), np.float32)
        spent = seconds(lambda: bj.select_losses(losses, model_axis=0))
    elif job == LARGE[1]:
        family = [bj.Ridge(penalty) for penalty in np.geomspace(1e-3, 1e3, 300).tolist()]
        spent = seconds(lambda: bj.select(family, table(200, 5)))
    else:
        x, y = table(10**6 if job in HUGE else 10**5, 20)
        kind = job.partition(",")[0]
        data = (x, y > 1) if kind == "classifiers" else (x, y)
        spent = seconds(lambda: bj.select(getattr(bj.families, kind)(), data))
    return [spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]


def in_fresh_process(job: str, checkout: Path) -> np.ndarray:
    settings = {"PYTHONPATH": str(checkout), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, __file__, "--job", job]
    return np.array(json.loads(subprocess.check_output(command, env=os.environ | settings)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a checkout to compare the times with")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=("time", "programs", "memory", "huge"), nargs="*")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options, here = parser.parse_args(), Path(__file__).parents[1]
    if options.job:
        print(json.dumps(measure(options.job)))
        return
    parts = options.only or ("time", "programs", "memory", "huge")
    for job in TIMED if "time" in parts else ():
        checkouts = [here, options.against or here]
        runs = [[in_fresh_process(job, each) for each in checkouts] for _ in range(options.repeats)]
        (first, following), (theirs, _) = np.min(runs, axis=0)
        print(
            f"{job:32} first {first:.2f} s ({first / theirs:.2f}× of {theirs:.2f} s), "
            f"next {following:.2f} s ({following / theirs:.2f}×)",
            flush=True,
        )
    for job in COUNTED if "programs" in parts else ():
        print(f"{job:32} {in_fresh_process(job, here)[0]} programs", flush=True)
    for job in LARGE * ("memory" in parts) + HUGE * ("huge" in parts):
        print("{:32} {:.1f} s, {:.2f} GiB".format(job, *in_fresh_process(job, here)), flush=True)


if __name__ == "__main__":
    main()
