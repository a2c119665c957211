"""Write the files that every later boundjax must load, and what each must then give.

    python tests/released/make_fixtures.py FOLDER

Never rewrite the files of a released format version: a new version gets a new folder.
"""

import dataclasses
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import boundjax as bj

_rng = np.random.RandomState(0)
TABLE = pd.DataFrame(_rng.uniform(-1, 1, (120, 2)), columns=["a", "b"])
VALUES = (TABLE["a"] + TABLE["b"] / 2).to_numpy()
LABELS = np.where(VALUES > 0, "yes", "no")
ROWS = TABLE.iloc[:6, ::-1]


def above(cut, x):
    return x[:, 0] - cut


def start(key, x):
    return {"slope": jax.random.normal(key, x.shape[1:])}


def line(params, x):
    return x @ params["slope"]


def missed(outputs, y):
    return abs(outputs.reshape(-1) - y) > 0.5


SUPPLIED = {
    "own": {
        "family": [
            bj.Finite(above, [-0.5, 0.0, 0.5]),
            bj.Parametric(start, line, steps=3),
        ],
        "loss": bj.losses.Bounded(missed),
    }
}


def results():
    classifiers = [
        bj.Stumps(),
        bj.Intervals(1),
        bj.Histogram(2, (0, 1)),
        bj.Pruning(2, depth=2),
        bj.Linear(2.0, norm=1, steps=20),
        bj.Logistic(1.0, standardize=True),
        bj.Kernel(1.0, 2.0, centres=4, steps=20),
        bj.KernelRidge(1.0, 0.1, centres=4),
        bj.MLP((3,), steps=20),
    ]
    regressors = [bj.Ridge(1.0), bj.Histogram(2)]
    centred = bj.Centred(bj.Ridge(1.0), steps=5)
    yield "holdout", bj.select(classifiers, (TABLE, LABELS))
    yield "srm", bj.select(regressors[:1], (TABLE, VALUES), method=bj.SRM(256, "sharp"))
    yield "gibbs", bj.select([*regressors, centred], (TABLE, VALUES), method=bj.Gibbs(particles=8))
    yield "own", bj.select(data=(TABLE, VALUES), **SUPPLIED["own"])


def observed(result):
    """What a user can get from a result, in plain values."""
    each = [dataclasses.replace(result, index=np.array(i)) for i in range(len(result.names))]
    numbers = {"bounds": result.bounds, "recomputed": result.certificate.recompute()}
    numbers |= {one.name: one.outputs(ROWS) for one in each}
    if result.posterior is not None:
        numbers["average"] = result.posterior.predict(ROWS)
        numbers["weights"] = result.posterior.class_weights_at([0.1])
    return {"name": result.name, "predictions": result.predict(ROWS).tolist()} | {
        name: np.ravel(values).tolist() for name, values in numbers.items()
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    for name, result in results():
        assert not result.failures
        result.save(folder / f"{name}.bjx")
        (folder / f"{name}.json").write_text(json.dumps(observed(result)) + "\n")
