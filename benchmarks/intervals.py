"""The experiment of Kearns, Mansour, Ng and Ron: which penalty finds a union of intervals?

    python benchmarks/intervals.py --figure docs/images/intervals.png

x is uniform on [0, 1], the target is 10 evenly spaced intervals, and each label flips with
probability 0.2. True risks are exact.
"""

import argparse

import jax
import matplotlib.pyplot as plt
import numpy as np

import boundjax as bj

TARGET_INTERVALS, NOISE, MOST_INTERVALS = 10, 0.2, 60
SIZES = (100, 200, 400, 800, 1600, 3200, 6400)
FAMILY = [bj.Intervals(k) for k in range(1, MOST_INTERVALS + 1)]


def target(x):
    return (x * 2 * TARGET_INTERVALS).astype(int) % 2


def true_risk(params) -> float:
    starts, ends = (np.clip(params[name], 0, 1) for name in ("starts", "ends"))
    edges = np.unique(np.r_[starts, ends, np.linspace(0, 1, 2 * TARGET_INTERVALS + 1)])
    middles = (edges[1:] + edges[:-1]) / 2
    inside = ((starts < middles[:, None]) & (middles[:, None] <= ends)).any(axis=1)
    return NOISE + (1 - 2 * NOISE) * np.diff(edges) @ (inside != target(middles))


def trial(n: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng([n, seed])
    x = rng.uniform(size=n)
    data, key = (x, target(x) ^ (rng.uniform(size=n) < NOISE)), jax.random.key(seed)
    holdout, rademacher, slope = (
        bj.select(FAMILY, data, method=method, key=key)
        for method in (bj.Holdout(), bj.SRM(32), bj.SRM(32, penalty_scale="slope"))
    )
    risks = np.array([true_risk(fit) for fit in jax.device_get(rademacher.fits)])
    vc_penalties = 2 * bj.bounds.vc_complexity(2 * np.arange(1, MOST_INTERVALS + 1), n)
    return {
        "hold-out": true_risk(holdout.params),
        "VC": risks[np.argmin(rademacher.empirical_risks + vc_penalties)],
        "Rademacher": risks[rademacher.index],
        "slope heuristic": risks[slope.index],
        "best class": risks.min(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--figure", help="where to save the plot")
    arguments = parser.parse_args()

    curves: dict[str, list[float]] = {}
    for n in SIZES:
        trials = [trial(n, seed) for seed in range(arguments.trials)]
        for rule in trials[0]:
            curves.setdefault(rule, []).append(np.mean([risks[rule] for risks in trials]))
    print("| n |", " | ".join(f"{n:,}" for n in SIZES), "|\n" + "|---" * (len(SIZES) + 1) + "|")
    _, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for rule, risks in curves.items():
        print(f"| {rule} |", " | ".join(f"{risk:.3f}" for risk in risks), "|")
        axes.plot(SIZES, risks, "k--" if rule == "best class" else "o-", label=rule)
    axes.set(xscale="log", xlabel="rows", ylabel="true risk of the chosen model")
    axes.set_xticks(SIZES, map(str, SIZES))
    axes.minorticks_off()
    axes.legend()
    if arguments.figure:
        plt.savefig(arguments.figure, dpi=110)


if __name__ == "__main__":
    main()
