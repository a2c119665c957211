"""Choose a classifier of breast tumours by Holdout, SRM and Gibbs, and check each certificate."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import boundjax as bj

x, y = load_breast_cancer(return_X_y=True)
x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, random_state=0)

logistic = [bj.Logistic(penalty, standardize=True) for penalty in (10.0, 1.0, 0.1)]
jobs = [
    (bj.Holdout(), [bj.Stumps(), *logistic, bj.MLP((32,), standardize=True)]),
    (bj.SRM(), [bj.Stumps(), *(bj.Intervals(k) for k in (1, 2, 4))]),
    (bj.Gibbs(), logistic),
]

lines = []
for method, family in jobs:
    result = bj.select(family, (x, y), bj.priors.telescoping, method=method)
    print(result, end="\n\n")
    error = np.mean(result.predict(x_test) != y_test)
    lines.append(
        f"{result.method:8} {bj.bounds.format_up(result.bound):>11} {error:11.4f}  {result.name}"
    )

print(f"On {len(y_test)} test rows that no method saw:")
print(f"{'method':8} {'certificate':>11} {'test error':>11}  chosen class", *lines, sep="\n")
