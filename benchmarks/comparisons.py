"""How tight, fast and thrifty comparisons are: `python benchmarks/comparisons.py`."""

import argparse
import resource
import time

import jax
import numpy as np
from scipy import stats

import boundjax as bj


def correlated_errors(rng, risks, rows, correlation):
    """Errors[candidate, row] with these true risks. All candidates find the same rows hard."""
    shared, own = rng.normal(size=rows), rng.standard_normal((len(risks), rows), np.float32)
    hardness = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own
    return hardness < stats.norm.ppf(risks)[:, None]


def spread(values, form):
    return f"{np.mean(values):{form}} | {np.max(values):{form}}"


def tightness(trials):
    print("| 30 × 500, risks | correlation | disagreement | mean regret | largest | contenders |")
    print("|---|---|---|---|---|---|")
    for least, most in ((0.2, 0.2), (0.2, 0.3)):
        for correlation in (0.0, 0.5, 0.8, 0.95):
            rng, risks = np.random.default_rng(0), np.linspace(least, most, 30)
            samples = [correlated_errors(rng, risks, 500, correlation) for _ in range(trials)]
            results = [bj.compare(errors, model_axis=0) for errors in samples]
            disagreement = np.mean([errors[1:] != errors[:-1] for errors in samples])
            print(
                f"| {least} to {most} | {correlation} | {disagreement:.0%} "
                f"| {spread([result.regret for result in results], '.3f')} "
                f"| {np.mean([result.contenders.sum() for result in results]):.0f} |",
                flush=True,
            )
    oracle = bj.bounds.validation_oracle(np.zeros(30), 1 / 30, m=500, delta=0.05)
    print(f"\nThe oracle inequality for Hoeffding's bound (V1) gives {oracle:.3f}.\n")


def racing(trials):
    print("| 30 × 5,000, risks | correlation | reached 0.02 | mean share of scores | largest |")
    print("|---|---|---|---|---|")
    for least, most in ((0.1, 0.5), (0.2, 0.4), (0.2, 0.3)):
        for correlation in (0.0, 0.5, 0.8):
            rng, risks = np.random.default_rng(0), np.linspace(least, most, 30)
            results = [
                bj.race(
                    np.take, correlated_errors(rng, risks, 5000, correlation), 5000, regret=0.02
                )
                for _ in range(trials)
            ]
            reached = sum(result.stopped == "regret" for result in results)
            shares = [result.scores_used / result.scores.size for result in results]
            print(
                f"| {least} to {most} | {correlation} | {reached} of {trials} "
                f"| {spread(shares, '.0%')} |",
                flush=True,
            )
    print()


def scale(_):
    rng = np.random.default_rng(0)
    errors = correlated_errors(rng, np.linspace(0.2, 0.3, 1000), 10_000, 0.8)
    real = (errors + rng.random(errors.shape, np.float32)) / 2
    print("| 1,000 × 10,000 | seconds, with compiling | peak memory so far, GB | regret |")
    print("|---|---|---|---|")
    for name, losses in {"0-1": errors, "real-valued": real}.items():
        jax.clear_caches()
        start = time.perf_counter()
        regret = float(bj.compare(losses, model_axis=0).regret)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB.
        print(f"| {name} | {seconds:.0f} | {peak:.2f} | {regret:.4f} |", flush=True)
    print()


def main():
    parts = {part.__name__: part for part in (scale, tightness, racing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    for name, part in parts.items():
        if arguments.only in (None, name):
            part(arguments.trials)


if __name__ == "__main__":
    main()
