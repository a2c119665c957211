"""Progressive validation: what each stage sees, what is returned, and what is refused."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from problems import two_labels, values
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import OneHotEncoder

import boundjax as bj
from boundjax.losses import Bounded, Brier, Squared

X, Y = values()
TWO = bj.Progressive(stages=2)
WIDE = Squared(30.0, 70.0)


class Counter(DummyRegressor):
    """Predicts a tenth of the number of its training rows, or 99 for a row that is among them."""

    def fit(self, x, y):
        self.seen_ = x[:, 0]
        return self

    def predict(self, x):
        return np.where(np.isin(x[:, 0], self.seen_), 99.0, len(self.seen_) / 10)


def test_each_row_is_scored_by_the_stage_before_it_and_the_stages_are_averaged():
    x, y = np.arange(200.0)[:, None], np.zeros(200)
    result = bj.select([Counter()], (x, y), method=bj.Progressive(0.25, 4), loss=Squared(0, 100))
    trained, sizes = np.array([50, 87, 125, 162]) / 10, [37, 38, 37, 38]
    assert result.certificate.n == len(set(result.certifying_rows)) == 150
    assert result.certificate.empirical == pytest.approx(
        np.average(trained**2, weights=sizes), 1e-4
    )
    assert result.predict([[-1.0]]) == pytest.approx(np.average(trained, weights=sizes))
    assert not np.isin(result.certifying_rows, result.params["parts"][0].fit.seen_).any()


def test_a_sorted_split_is_shuffled():
    y = np.repeat([0.0, 1.0], 100)
    data = bj.Split((X[:10], y[95:105]), (X, y))
    result = bj.select([DummyRegressor()], data, method=TWO)
    assert result.certificate.empirical == pytest.approx(0.25, abs=0.02)


def test_it_stacks_beats_holdout_and_saves(tmp_path):
    family = {"flat": bj.Ridge(1e9), "line": bj.Ridge(0.1), "banned": bj.Ridge(0.1)}
    prior = {"flat": 0.9, "line": 0.1, "banned": 0}
    result = bj.select(family, (X, Y), prior, method=TWO, loss=WIDE)
    assert result.params["weights"] == pytest.approx([0, 1, 0], abs=0.08)
    assert result.params["weights"][2] == 0 and "line" in str(result)
    assert np.mean((result.predict(X) - Y) ** 2) < 1.3
    assert result.bound < bj.select([bj.Ridge(0.1)], (X, Y), loss=WIDE).bound / 3
    result.save(tmp_path / "stages.bjx")
    for again in (bj.load(tmp_path / "stages.bjx"), pickle.loads(pickle.dumps(result))):
        assert str(again) == str(result) and (again.predict(X) == result.predict(X)).all()
    assert len(result.plot().patches) == 2 and result.evaluate((X, Y))["test"].iloc[0] < 1.3


def test_a_users_function_is_recorded_and_supplied_again(tmp_path):
    slope = [3.0]
    family = [bj.Finite(lambda b, x: b + slope[0] * x[:, 0], np.array([40.0, 50.0]))]
    result = bj.select(family, (X, Y), method=TWO, loss=WIDE)
    result.save(tmp_path / "own.bjx")
    loaded = bj.load(tmp_path / "own.bjx", family)
    slope[0] = -3.0
    for each in (result, loaded):
        assert each.predict(X) == pytest.approx(50 + 3 * X[:, 0], abs=1e-4)
    with pytest.raises(ValueError, match="no longer computes"):
        bj.load(tmp_path / "own.bjx", family)


def test_tables_estimators_and_the_regressor(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "kind": np.where(X[:, 1] > 0, "up", "down")})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    family = [LinearRegression(), bj.Ridge(0.1)]
    model = bj.sklearn.CertifiedRegressor(family, method=TWO, preprocess=encoder).fit(table, Y)
    assert model.score(table[["kind", "a"]], Y) > 0.75 and model.certificate_.theorem == "P1"
    with pytest.raises(TypeError, match="pickle"):
        model.selection_.save(tmp_path / "estimators.bjx")
    model.selection_.params["parts"][0].fit.intercept_ += 5
    with pytest.raises(RuntimeError, match="no longer computes"):
        model.predict(table)


def test_brier_averages_probabilities_and_waits_for_a_second_label():
    x, y = two_labels()
    first = np.flatnonzero(y == 0)[:9]
    data = bj.Split((x[first], y[first]), (np.delete(x, first, 0), np.delete(y, first)))
    result = bj.select([LogisticRegression()], data, method=bj.Progressive(stages=3), loss=Brier())
    assert result.certificate.n == len(result.certifying_rows) == 191 - 191 // 3
    chances = sum(
        p.weight / (1 + np.exp(-p.sharpness * p.fit.decision_function(x)))
        for p in result.params["parts"]
    )
    assert 1 / (1 + np.exp(-np.asarray(result.outputs(x), float))) == pytest.approx(
        chances, abs=1e-4
    )


def test_an_interrupt_keeps_the_finished_stages():
    class Impatient(LinearRegression):
        def fit(self, x, y):
            if len(y) > 100:
                raise KeyboardInterrupt
            return super().fit(x, y)

    with pytest.raises(bj.Interrupted) as caught:
        bj.select([Impatient()], (X, Y), method=TWO)
    assert (
        caught.value.result.certificate.n == 80 and caught.value.result.name == "average of 1 stage"
    )


class Shared:
    model = LinearRegression()

    def fit(self, x, y):
        self.model.fit(x, y)

    def predict(self, x):
        return self.model.predict(x)


class Picky(LinearRegression):
    def predict(self, x):
        if (x[:, 0] == X[:, 0].max()).any():
            raise ValueError("Too large.")
        return super().predict(x)


def capped(outputs, y):
    return jnp.minimum(jnp.abs(outputs - y), 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"family": [bj.Stumps()], "loss": None}, r"Holdout\(folds=5\).*Brier"),
        ({"data": (X[:9], Y[:9]), "method": bj.Progressive()}, "fewer stages"),
        ({"data": (X[:5], Y[:5])}, "a larger start"),
        ({"data": bj.Split(None, (X, Y))}, "Split.fit is None"),
        ({"method": bj.Progressive(1.0)}, "start must lie"),
        ({"family": [Shared()]}, "changed after it was scored"),
        ({"family": [Picky()], "data": bj.Split((X[:9] - 9, Y[:9]), (X, Y))}, "could not predict"),
        (
            {
                "family": [Counter()],
                "data": (X, 0 * Y + 4),
                "loss": Bounded(capped, is_convex=True),
            },
            "declared convex",
        ),
    ],
)
def test_bad_input_names_its_cause(given, message):
    usual = {"family": [LinearRegression()], "data": (X, Y), "method": TWO, "loss": WIDE}
    with pytest.raises(ValueError, match=message):
        bj.select(**usual | given)


def test_groups_count_as_groups_when_a_hyperparameter_is_traced():
    def count(penalty):
        options = {"method": bj.Progressive(stages=1), "loss": WIDE, "groups": np.arange(200) // 4}
        return bj.select([bj.Ridge(penalty)], (X, Y), **options).certificate.n

    assert jax.vmap(count)(jnp.ones(1)).tolist() == [40]


@bj.extend.pytree
class Fragile:
    """It is sure of the second label, but diverges on more than 100 rows."""

    def fit(self, data, *, loss, key):
        return jnp.float32(9 if len(data[1]) <= 100 else np.nan)

    def apply(self, score, x):
        return score + 0 * x[:, 0]


def test_under_jit_a_stage_with_no_model_voids_the_certificate():
    # The true risk is nearly 1. To score the empty stage as a coin would certify about 0.7.
    def certify(x):
        data = x, np.zeros(200, int)
        return bj.select([Fragile()], data, method=TWO, loss=Brier(), labels=2).certificate

    certificate = jax.jit(certify)(X)
    assert (certificate.status, certificate.bound) == (bj.Status.FIT_FAILED, 1)
