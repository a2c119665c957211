"""How good the model is that `select` picks among polynomials: `python benchmarks/choice.py`.

A figure is the chosen model's mean test error over the seeds, divided by that of the best degree.
"""

import argparse

import jax
import numpy as np

import boundjax as bj

NOISE = 0.2
CURVES = {
    "2x³ − x": lambda x: 2 * x**3 - x,
    "sin 3x": lambda x: np.sin(3 * x),
    "abs(x)": np.abs,
    "flat": np.zeros_like,
}
PRIORS = ("uniform", "telescoping", "inverse_square")


def ratio(curve, rows: int, prior, seeds: int, **options) -> tuple[float, float]:
    """For the class that `select` picks, and for the one with the least bound."""
    family, grid = bj.families.polynomials(range(9)), np.linspace(-1, 1, 2001)
    errors, picks = [], []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, rows)
        data = x, curve(x) + rng.normal(0, NOISE, rows)
        result = bj.select(family, data, prior, key=jax.random.key(seed), **options)
        misfits = [np.square(result[name].predict(grid) - curve(grid)) for name in result.names]
        errors.append(np.mean(misfits, axis=1) + NOISE**2)
        picks.append(errors[-1][[int(result.index), int(result.bounds.argmin())]])
    return tuple(np.mean(picks, axis=0) / np.mean(errors, axis=0).min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    seeds = parser.parse_args().seeds
    print("In brackets: if the least bound chose.\n")
    print("| curve | rows |", " | ".join(PRIORS), "|\n|---|--:|--:|--:|--:|")
    for name, curve in CURVES.items():
        for rows in (100, 200):
            ratios = [ratio(curve, rows, getattr(bj.priors, prior), seeds) for prior in PRIORS]
            cells = " | ".join("{:.2f} ({:.2f})".format(*pair) for pair in ratios)
            print(f"| {name} | {rows} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
