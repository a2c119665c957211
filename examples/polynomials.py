"""Choose a polynomial's degree by every method, and compare each certificate with a test error."""

import numpy as np

import boundjax as bj


def sample(rng, rows):
    x = rng.uniform(-1, 1, rows)
    return x, 0.7 * np.sin(4 * x) + rng.uniform(-0.3, 0.3, rows)


rng = np.random.default_rng(0)
data, (x_test, y_test) = sample(rng, 1000), sample(rng, 100_000)
family, loss = bj.families.polynomials(range(1, 11)), bj.losses.Squared(-1.0, 1.0)
methods = {
    "Holdout()": bj.Holdout(),
    "SRM()": bj.SRM(),
    'SRM(penalty_scale="slope")': bj.SRM(penalty_scale="slope"),
    "Occam()": bj.Occam(),
    "Gibbs()": bj.Gibbs(),
}

print(f"{'method':26} {'chosen':>9} {'certificate':>12} {'test error':>11}")
for name, method in methods.items():
    result = bj.select(family, data, method=method, loss=loss)
    error = np.mean((result.predict(x_test) - y_test) ** 2)
    bound = bj.bounds.format_up(result.bound)
    print(f"{name:26} {result.name:>9} {bound:>12} {error:11.4f}", flush=True)
