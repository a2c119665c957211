"""A file or a pickle holds no row that its models do not need."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import boundjax as bj
from boundjax._data.seen import _fingerprints

X = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
Y = X[:, 0] > 0
TABLE = pd.DataFrame(X, columns=list("abc"), index=[f"id-{k}" for k in range(300)]).assign(
    name=pd.Categorical([f"secret-{k}" for k in range(300)])
)
NUMBERS = make_column_transformer((StandardScaler(), list("abc")))


def leaked(content):
    """How many rows show in these bytes, by a value, a hash, a name or an index."""
    return sum(
        any(
            trace in content
            for trace in (row[1].tobytes(), np.float64(row[1]).tobytes(), mark.tobytes())
        )
        or f"secret-{k}".encode() in content
        or f"id-{k}".encode() in content
        for k, (row, mark) in enumerate(zip(X, _fingerprints(X), strict=True))
    )


@bj.extend.pytree
class Nearest:
    def fit(self, data, *, loss, key):
        return data[0][:50], data[1][:50]

    def apply(self, params, x):
        return params[1][jnp.square(x[:, None] - params[0]).sum(2).argmin(1)] - 0.5


KERNEL = bj.KernelRidge(0.1, 1.0)
LOSERS = {
    "kernel": KERNEL,
    "ball": bj.Kernel(0.1, 1.0, centres=50, steps=5),
    "centred": bj.Centred(KERNEL),
    "stack": bj.Stack([KERNEL], 2),
    "own": Nearest(),
}


@pytest.mark.parametrize("name", LOSERS)
def test_a_loser_that_holds_rows_is_saved_only_on_request(name, tmp_path):
    family = {"line": bj.Logistic(0.1), "stump": bj.Stumps(), name: LOSERS[name]}
    prior = {"line": 0.9, "stump": 0.09, name: 1e-9}
    result, path = bj.select(family, (X, Y), prior), tmp_path / "result.bjx"
    result.save(path)
    assert leaked(path.read_bytes()) == 0
    for loaded in (bj.load(path), bj.load(path, family)):
        assert str(loaded) == str(result)
        assert (loaded["stump"].predict(X) == result["stump"].predict(X)).all()
        assert loaded.evaluate((X, Y))["test"].isna().tolist() == [False, False, True]
        with pytest.raises(ValueError, match="models='all'"):
            loaded[name].predict(X)
    for keeping in (lambda: result.save(path, models="all"), lambda: result[name].save(path)):
        keeping()
        assert leaked(path.read_bytes()) >= 50
        assert (bj.load(path, family)[name].predict(X) == result[name].predict(X)).all()


def test_an_estimator_pickles_only_its_winner():
    pipeline = make_pipeline(NUMBERS, LogisticRegression())
    refusing = make_pipeline(OneHotEncoder(), LogisticRegression())
    grid = {"logisticregression": [LogisticRegression(), KNeighborsClassifier(200)]}
    losers = [KNeighborsClassifier(200), KERNEL]
    with pytest.warns(RuntimeWarning, match="unknown categories"):
        failing = bj.sklearn.CertifiedClassifier([pipeline, refusing]).fit(TABLE, Y)
    for model in (
        failing,
        bj.sklearn.CertifiedSearch(pipeline, grid).fit(TABLE, Y),
        bj.sklearn.CertifiedClassifier([bj.Logistic(0.1), *losers], preprocess=NUMBERS).fit(
            TABLE, Y
        ),
    ):
        content = pickle.dumps(model)
        assert model.best_index_ == 0 and leaked(content) == 0
        assert (pickle.loads(content).predict(TABLE) == model.predict(TABLE)).all()
        assert model.selection_.classes[1] is not None


def test_a_pickled_result_checks_its_models_on_made_up_rows():
    result = bj.select([LogisticRegression()], (TABLE, Y), preprocess=NUMBERS)
    content = pickle.dumps(result)
    assert leaked(content) == 0
    for change in (
        lambda opened: opened.params.coef_.fill(1),
        lambda opened: opened._features.preprocess.transformers_[0][1].mean_.fill(1),
    ):
        change(opened := pickle.loads(content))
        with pytest.raises(RuntimeError, match="no longer computes"):
            opened.predict(TABLE)
