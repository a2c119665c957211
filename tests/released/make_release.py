"""Record what a release promises: its pickles, its `.bjx` files and its public signatures.

    PYTHONPATH=RELEASED_CHECKOUT:tests python -m released.make_release FOLDER

Run it outside the checkout, so that the released boundjax is the one imported. Never rewrite the
folder of a release: a new release gets a new one.
"""

import contextlib
import inspect
import json
import pickle
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
from released import make_fixtures
from released.make_fixtures import LABELS, ROWS, SUPPLIED, TABLE, VALUES, above, results
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import StandardScaler

import boundjax as bj


def side(x):
    return x[:, 0] > 0


def cuts():
    return [bj.Finite(above, [-0.5, 0.0, 0.5]), bj.Partition(side, 2)]


def doubled(x):
    return 2 * x


class Cautious(bj.losses.ZeroOne):
    def decode(self, outputs):
        return (outputs.reshape(len(outputs), -1)[:, -1] > 0.1).astype(int)


GROUPS = np.arange(len(TABLE)) // 3
ERRORS = np.arange(300) % np.array([[3], [30], [7]]) == 0
OWN_STACK = [bj.Stack([bj.Mapped(doubled, bj.Ridge(1.0)), bj.Histogram(2)], 2)]

# What `load` must be given again.
FAMILIES = {
    "own": SUPPLIED["own"],
    "votes": {"family": cuts()},
    "stack": {"family": OWN_STACK},
    "decoded": {"loss": Cautious()},
}
# These hold estimators, which only a pickle can.
UNSAVABLE = ("learner", "staged learner")


def selections():
    """A result of each method, which between them hold every class."""
    yield from results()
    zero_one = bj.losses.ZeroOne()
    yield "votes", bj.select(cuts(), (TABLE, LABELS), method=bj.Gibbs(), loss=zero_one)
    yield "exact", bj.select([bj.Stumps(), bj.Intervals(2)], (TABLE, LABELS), method=bj.SRM(8))
    mixed = [LinearRegression(), bj.Ridge(1.0)]
    yield "learner", bj.select(mixed, (TABLE, VALUES), preprocess=StandardScaler())
    labelled, valued, logistic = (TABLE, LABELS), (TABLE, VALUES), [bj.Logistic(1.0)]
    staged = bj.Progressive(stages=2)
    yield "staged", bj.select([bj.Ridge(1.0), bj.Ridge(9.0)], valued, method=staged, groups=GROUPS)
    yield "staged learner", bj.select(mixed, valued, method=staged)
    yield "stack", bj.select(OWN_STACK, valued, loss=bj.losses.Squared())
    curves = bj.families.polynomials((1, 2))
    yield (
        "folds",
        bj.select(curves, valued, method=bj.Holdout(folds=2), loss=bj.losses.Pinball(0.7)),
    )
    yield "counting", bj.select([bj.Tree(2)], labelled, method=bj.SRM(inequality="counting"))
    yield "occam", bj.select(logistic, labelled, method=bj.Occam(steps=0))
    yield "countable", bj.select_countable(bj.Intervals, labelled)
    yield "decoded", bj.select(logistic, labelled, loss=Cautious())
    yield "weighted", bj.select(logistic, labelled, weights=1.0 + GROUPS % 2)
    yield "recall", bj.select(logistic, labelled, measure=bj.measures.Recall("yes"), groups=GROUPS)
    yield "auc", bj.select(logistic, labelled, measure=bj.measures.AUC("yes"))
    yield "macro", bj.select(logistic, labelled, measure=bj.measures.MacroF1())
    yield "subgroup", bj.select(logistic, labelled, measure=bj.measures.Subgroup(GROUPS < 30))
    yield "quantile", bj.select([bj.Ridge(1.0)], valued, measure=bj.measures.ErrorQuantile(0.5))


def other_results():
    """The results that hold no model."""
    yield "losses", bj.select_losses(~ERRORS, model_axis=0, higher_is_better=True)
    yield "comparison", bj.compare(ERRORS, model_axis=0)
    yield "difference", bj.difference(*ERRORS[:2])
    yield "race", bj.race(lambda k, rows: ERRORS[k, rows], [0, 1, 2], ERRORS.shape[1])


def certificates():
    """Those that no result above holds."""
    x, y = TABLE.to_numpy(), VALUES > 0
    gaussians = bj.Gaussian(np.array([2.0, 1.0]), -1.0), bj.Gaussian(np.zeros(2), 0.0)
    network, loss = (lambda w, x: x @ w, *gaussians, (x, y)), bj.losses.ZeroOne()
    yield "gaussian", bj.certify_gaussian(*network, loss=loss, passes=4)
    yield "draw", bj.certify_draw(*network, loss=loss)[1]
    yield "f1", bj.certify_predictions(y, x[:, 0] > 0, bj.measures.FScore(True))
    new = np.random.RandomState(1).uniform(-1, 1, (200, 2))
    yield "other", bj.select([bj.Stumps()], (x, y)).certify_other(side, new)
    votes = bj.gibbs(cuts()[:1], (x, y), beta=1.0, loss=loss)
    yield "vote", votes.average_certificate
    yield "tandem", votes.tandem_certificate


def observed(result):
    """What a user can get from any result, in plain values."""
    if isinstance(result, bj.Certificate):
        return {"bounds": [float(result.bound), float(result.recompute())], "n": int(result.n)}
    if isinstance(result, bj.Difference):
        return {"ends": [float(result.low), float(result.high)]}
    if isinstance(result, bj.Comparison):
        contenders = np.asarray(result.contenders, float).tolist()
        return {"name": result.name, "regret": float(result.regret), "contenders": contenders}
    if not isinstance(result, bj.Selection):
        predictions = result.predict(ROWS[TABLE.columns]).tolist()
        return {"predictions": predictions, "bound": result.bound_}
    found = {"name": result.name, "bounds": np.ravel(result.bounds).tolist()}
    found |= make_fixtures.observed(result) if result.fits else {}
    with contextlib.suppress(ValueError):  # Only some results keep their losses.
        found["regret"] = float(result.compare().regret)
    if result.certifying_rows is not None:
        found["rows"] = np.ravel(result.certifying_rows).tolist()
    return found


def estimators():
    family = [LogisticRegression(), bj.Logistic(1.0)]
    yield "classifier", bj.sklearn.CertifiedClassifier(family, method=bj.Holdout(0.3)), LABELS
    regressor = bj.sklearn.CertifiedRegressor([bj.Ridge(1.0)], method=bj.SRM(256, "sharp"))
    yield "regressor", regressor.set_params(prior=bj.priors.telescoping), VALUES
    search = bj.sklearn.CertifiedSearch(LogisticRegression(), {"fit_intercept": [True, False]})
    yield "search", search, LABELS
    grid = {"fit_intercept": [True, False]}
    ranked = bj.sklearn.CertifiedSearch(LogisticRegression(), grid, scoring="roc_auc", folds=2)
    yield "ranked search", ranked, LABELS
    yield "regression search", bj.sklearn.CertifiedSearch(LinearRegression(), grid), VALUES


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
        bj.Holdout(folds=3),
        bj.Progressive(),
        bj.Occam(),
        bj.SRM(256, "sharp"),
        bj.measures.FScore("yes", 2.0),
        bj.losses.Squared(0.0, 1.0),
    ]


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
    modules = (bj.bounds, bj.losses, bj.measures, bj.priors, bj.families, bj.plots, bj.extend)
    for module in (bj, *modules, bj.sklearn):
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
        for name, result in (*selections(), *other_results()):
            assert not getattr(result, "failures", None)
            expected[name] = observed(result)
            archive.writestr(f"{name}.pickle", pickle.dumps(result))
            if name not in UNSAVABLE:
                result.save(folder / f"{name}.bjx")
        for name, certificate in certificates():
            expected[name] = observed(certificate)
            archive.writestr(f"{name}.pickle", pickle.dumps(certificate))
            archive.writestr(f"{name}.json", certificate.to_json())
        for name, model, y in estimators():
            expected[name] = observed(model.fit(TABLE, y))
            archive.writestr(f"{name}.pickle", pickle.dumps(model))
        archive.writestr("parts.pickle", pickle.dumps(parts()))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    manual = Path(bj.__file__).parents[1] / "docs" / "extending.md"
    examples = re.findall(r"^```python\n.*?^```\n", manual.read_text("utf-8"), re.M | re.S)
    (folder / "extending.txt").write_text("\n".join(examples), "utf-8")
    lines = (f"{json.dumps(path)}: {json.dumps(each)}" for path, each in sorted(surface().items()))
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    from released import make_release  # Pickles must name this module, and not __main__.

    Path(sys.argv[1]).mkdir()
    make_release.write(Path(sys.argv[1]))
