"""`Holdout(folds=)` and `Stack`, which cross-validate inside the training rows."""

import numpy as np
import pytest
from problems import two_labels, values
from scipy import optimize, stats
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import boundjax as bj
from boundjax._contracts.pooling import contribution
from boundjax.losses import Bounded, Squared

X, Y = two_labels()
FAMILY = [DummyClassifier(), KNeighborsClassifier(1), GaussianNB()]
SPLIT = bj.Split((X[:20], Y[:20]), (X[20:], Y[20:]))


def test_the_winner_of_the_folds_gets_most_of_q_and_every_bound_pays_for_its_own():
    result = bj.select(FAMILY, SPLIT, [0.25, 0.25, 0.25], method=bj.Holdout(folds=20))
    each = [cross_val_predict(member, *SPLIT.fit, cv=LeaveOneOut()) for member in FAMILY]
    risks = (each != Y[:20]).mean(axis=1)
    assert result.to_frame()["cv_risk"].to_numpy() == pytest.approx(risks, abs=1e-5)
    q = np.asarray(result.weights, float)
    assert q.sum() <= 0.75 and q == pytest.approx(0.0125 + 0.7125 * np.eye(3)[risks.argmin()], 1e-4)
    errors = np.round(180 * result.empirical_risks)
    exact = stats.beta.ppf(1 - 0.05 * q, errors + 1, 180 - errors)
    assert (exact <= result.bounds).all() and result.bounds == pytest.approx(exact, 1e-3)
    assert "cv estimate" in str(result)


def test_q_ignores_the_certifying_rows_and_heeds_the_prior():
    method = bj.Holdout(folds=3)
    flipped = bj.Split(SPLIT.fit, (X[20:], 1 - Y[20:]))
    first, second = (bj.select(FAMILY, data, method=method).weights for data in (SPLIT, flipped))
    assert (first == second).all()
    weights = bj.select([GaussianNB()] * 3, SPLIT, [0, 0.2, 0.8], method=method).weights
    assert weights == pytest.approx([0, 0.01, 0.99], 1e-4)


def test_padded_folds_give_the_estimates_of_unpadded_ones():
    x, y = values()
    family = [bj.Ridge(0.0), LinearRegression()]
    risks = bj.select(family, (x, y), method=bj.Holdout(folds=3)).cv_risks
    assert 0.8 < risks[0] == pytest.approx(risks[1], 1e-3)


def test_a_label_that_is_missing_from_a_fold_does_no_harm():
    y = np.where(np.arange(200) == 3, "rare", "usual")
    data = bj.Split((X[:100], y[:100]), (X[100:], y[100:]))
    family = [LogisticRegression(), bj.Stack([LogisticRegression()], 3)]
    result = bj.select(family[:1], data, method=bj.Holdout(folds=3))
    assert result.cv_risks[0] < 0.1 and bj.select(family[1:], data).bound < 0.1
    search = bj.sklearn.CertifiedSearch(LogisticRegression(), {"C": [1e-6, 1]}, folds=3)
    search.set_params(cv=[(np.arange(100), np.arange(100, 200))], error_score="raise").fit(X, y)
    assert search.cv_results_["q"].max() > 0.9 and np.isfinite(search.cv_results_["cv_risk"]).all()


def test_too_few_rows_for_the_folds():
    with pytest.raises(ValueError, match="21 folds need at least 21 training rows"):
        bj.select(FAMILY, SPLIT, method=bj.Holdout(folds=21))
    with pytest.raises(ValueError, match="Use fewer folds"):
        bj.select([bj.Stack(FAMILY, 21)], SPLIT)
    with pytest.raises(ValueError, match="folds must be"):
        bj.select([bj.Stack(FAMILY, 1)], SPLIT)


def test_an_interrupt_in_the_folds_keeps_the_fits_under_the_users_prior():
    class Impatient(GaussianNB):
        def fit(self, x, y):
            if len(y) < 20:
                raise KeyboardInterrupt
            return super().fit(x, y)

    with pytest.raises(bj.Interrupted) as caught:
        bj.select([GaussianNB(), Impatient()], SPLIT, method=bj.Holdout(folds=2))
    assert caught.value.result.weights.tolist() == [0.5, 0.5]


def test_a_stacks_weights_minimise_the_out_of_fold_error():
    x, y = values()
    y = y + 3 * np.abs(x[:, 2])
    family = [LinearRegression(), KNeighborsRegressor(1), KNeighborsRegressor(39)]
    data = bj.Split((x[:40], y[:40]), (x[40:], y[40:]))
    result = bj.select([bj.Stack(family, 40)], data, loss=Squared(0.0, 99.0))
    held = np.array([cross_val_predict(m, *data.fit, cv=LeaveOneOut()) for m in family])

    def error(weights):
        return np.mean((weights @ held - y[:40]) ** 2)

    simplex = {"bounds": [(0, 1)] * 3, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    weights = result.params["weights"]
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert error(weights) < 1.02 * optimize.minimize(error, np.ones(3) / 3, **simplex).fun
    refitted = np.array([member.fit(*data.fit).predict(x) for member in family])
    assert result.predict(x) == pytest.approx(weights @ refitted, 1e-5)


def test_a_stack_of_classifiers_leaves_out_a_failure_and_saves(tmp_path):
    stack = bj.Stack([KNeighborsClassifier(-1), bj.Stumps(), GaussianNB()], 3)
    with pytest.warns(RuntimeWarning, match="1 of 3 classes failed in a Stack"):
        result = bj.select([stack], (X, np.where(Y, "b", "a")))
    rows = result.certifying_rows
    error = np.mean((result.predict(X[rows]) == "b") != Y[rows])
    assert result.params["weights"][0] == 0 and result.params["weights"][2] > 0.5
    assert error == pytest.approx(float(result.certificate.empirical), 1e-5)

    result = bj.select([bj.Stack([bj.Stumps()], 3)], (X, Y))
    result.save(tmp_path / "stack.bjx")
    assert (bj.load(tmp_path / "stack.bjx").predict(X) == result.predict(X)).all()
    with pytest.raises(ValueError, match=r"works with bj.Holdout"):
        bj.select([stack], (X, Y), method=bj.SRM(inequality="sharp"))


def test_a_loss_that_is_convex_in_the_outputs_averages_them_and_not_their_softmax():
    loss = Bounded(lambda o, y: (1 - o * y) / 2, is_convex=True, predicts="labels")
    assert contribution(np.array([0.5, -1.0]), loss).tolist() == [0.5, -1.0]
