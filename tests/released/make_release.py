"""Record what a release promises: its pickles, its `.bjx` files and its public signatures.

    PYTHONPATH=RELEASED_CHECKOUT:tests python -m released.make_release FOLDER

Run it outside the checkout, so that the released boundjax is the one imported. Never rewrite the
folder of a release: a new release gets a new one.
"""

import contextlib
import inspect
import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
from released.make_fixtures import LABELS, ROWS, SUPPLIED, TABLE, VALUES, above, observed, results
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

import boundjax as bj


def side(x):
    return x[:, 0] > 0


def cuts():
    return [bj.Finite(above, [-0.5, 0.0, 0.5]), bj.Partition(side, 2)]


FAMILIES = {"own": SUPPLIED["own"], "votes": {"family": cuts()}}


def selections():
    """A result of each method, which between them hold every class."""
    yield from results()
    zero_one = bj.losses.ZeroOne()
    yield "votes", bj.select(cuts(), (TABLE, LABELS), method=bj.Gibbs(), loss=zero_one)
    yield "exact", bj.select([bj.Stumps(), bj.Intervals(2)], (TABLE, LABELS), method=bj.SRM(8))
    mixed = [LinearRegression(), bj.Ridge(1.0)]
    yield "learner", bj.select(mixed, (TABLE, VALUES), preprocess=StandardScaler())


def estimators():
    family = [LogisticRegression(), bj.Logistic(1.0)]
    yield "classifier", bj.sklearn.CertifiedClassifier(family, method=bj.Holdout(0.3)), LABELS
    regressor = bj.sklearn.CertifiedRegressor([bj.Ridge(1.0)], method=bj.SRM())
    yield "regressor", regressor.set_params(prior=bj.priors.telescoping), VALUES
    search = bj.sklearn.CertifiedSearch(LogisticRegression(), {"fit_intercept": [True, False]})
    yield "search", search, LABELS


def parts():
    """What a user may pickle besides a result."""
    return [
        bj.Family([bj.Stumps()]),
        bj.Split(None, (np.zeros(2), np.ones(2))),
        bj.Gaussian(np.zeros(2), 0.0),
        bj.Ascent(),
        bj.Gibbs(),
        bj.Status.BAD_DELTA,
        bj.priors.uniform,
        bj.losses.Ramp(2.0),
        bj.certify([True, False]),
        bj.rademacher_finite(np.eye(2), draws=2),
        bj.select_losses(np.eye(3, dtype=bool), model_axis=0),
        bj.extend.Capacity(0.1, bj.losses.ZeroOne()),
        bj.extend.Resources(),
        bj.select,
    ]


def observed_estimator(model):
    return {"predictions": model.predict(ROWS[TABLE.columns]).tolist(), "bound": model.bound_}


def parameters(function):
    def plain(default):
        return repr(default) if isinstance(default, int | float | str | tuple | None) else "..."

    return [
        [name, each.kind.name, None if each.default is each.empty else plain(each.default)]
        for name, each in inspect.signature(function).parameters.items()
        if not name.startswith("_")
    ]


def surface():
    """Each public name and attribute, with its parameters if it has any."""
    found = {}
    modules = (bj.bounds, bj.losses, bj.priors, bj.families, bj.plots, bj.extend, bj.sklearn)
    for module in (bj, *modules):
        for name in module.__all__:
            public = {f"{module.__name__}.{name}": (value := getattr(module, name))}
            for owner in value.__mro__ if isinstance(value, type) else ():
                for attribute in vars(owner) if owner.__module__.startswith("boundjax") else ():
                    if not attribute.startswith(("_", "set_")):
                        path = f"{module.__name__}.{name}.{attribute}"
                        public[path] = getattr(value, attribute, None)
            for path, each in public.items():
                found[path] = None
                if callable(each) and each is not bj.Status:
                    with contextlib.suppress(ValueError):
                        found[path] = parameters(each)
    return found


def write(folder):
    expected = {}
    with zipfile.ZipFile(folder / "saved.zip", "x", zipfile.ZIP_DEFLATED) as archive:
        for name, result in selections():
            assert not result.failures
            expected[name] = observed(result)
            archive.writestr(f"{name}.pickle", pickle.dumps(result))
            if name in ("votes", "exact"):  # The others are in the folder of format version 1.
                result.save(folder / f"{name}.bjx")
        for name, model, y in estimators():
            expected[name] = observed_estimator(model.fit(TABLE, y))
            archive.writestr(f"{name}.pickle", pickle.dumps(model))
        archive.writestr("parts.pickle", pickle.dumps(parts()))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    lines = (f"{json.dumps(path)}: {json.dumps(each)}" for path, each in sorted(surface().items()))
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    from released import make_release  # Pickles must name this module, and not __main__.

    Path(sys.argv[1]).mkdir()
    make_release.write(Path(sys.argv[1]))
