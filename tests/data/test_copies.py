"""Copied rows (D2): noticing them, and certifying under both readings of a repeat."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import boundjax as bj
from boundjax._data.fingerprints import as_cells
from boundjax._data.repeats import find_originals
from boundjax.losses import Absolute, ZeroOne

RNG = np.random.default_rng(0)
COPIED = {
    "one column": np.tile(RNG.normal(size=50), 10),
    "each twice": np.repeat(RNG.normal(size=(300, 4)), 2, axis=0),
    "rounded": np.tile(RNG.normal(size=(150, 4)).round(1), (3, 1)),
    "oversampled": RNG.normal(size=(500, 2))[np.r_[:500, RNG.integers(50, size=400)]],
    "a rare label": RNG.normal(size=(1040, 2))[np.r_[:1040, 1000 + RNG.integers(40, size=960)]],
    "one copy": RNG.normal(size=(500, 3))[np.r_[:500, 7]],
    "row ids": np.c_[RNG.permutation(600), np.repeat(RNG.normal(size=(300, 2)), 2, axis=0)],
    "names and times": pd.DataFrame(np.tile(RNG.normal(size=(99, 2)), (2, 1))).assign(
        name=[f"row {k}" for k in range(198)], time=pd.date_range("2020", periods=198)
    ),
    "gaps": np.tile(np.c_[RNG.normal(size=(99, 2)), np.full(99, np.nan)], (2, 1)),
    "sparse": scipy.sparse.csr_array(RNG.uniform(size=(300, 400)) < 0.05)[
        RNG.integers(300, size=300)
    ],
    "bits, each twice": np.repeat(RNG.integers(2, size=(200, 12)), 2, axis=0),
    "resampled images": load_digits().data[RNG.integers(1797, size=500)],
    "objects": np.tile(RNG.normal(size=(20, 2)), (25, 1)).astype(object),
    "documents": [f"This is the text of document number {number}, in full." for number in range(50)]
    * 10,
    "table": pd.DataFrame(np.tile(RNG.normal(size=(50, 2)), (10, 1))).assign(text="a"),
}
AGES = RNG.integers(18, 90, 2000)
NATURAL = {
    "bits": RNG.integers(2, size=(2000, 6)),
    "codes": RNG.integers(1, 10, (2000, 1)) / 10,
    "a grid": RNG.integers(30, size=(5000, 3)) / 7,
    "one column twice": np.c_[AGES, 2026 - AGES],
    "many zeros": RNG.normal(size=(2000, 3)) * (RNG.uniform(size=(2000, 1)) < 0.5),
    "row ids and bits": np.c_[np.arange(2000), RNG.integers(2, size=(2000, 6))],
    "heavy tails": RNG.zipf(1.5, (2000, 3)),
    "rounded normals": RNG.normal(size=(5000, 2)).round(2),
    "rare bits": RNG.uniform(size=(2000, 40)) < 0.05,
    "words": ["red", "green", "blue"] * 100,
    "counts": RNG.geometric(0.02, (2000, 1)),
    "tied one-hot columns": np.eye(40)[RNG.integers(40, size=2000)],
}


@pytest.mark.parametrize("name", COPIED | NATURAL)
def test_repeats_are_told_from_copies(name):
    cells = as_cells((COPIED | NATURAL)[name])
    assert (find_originals(cells, np.zeros(cells.shape[0])) is not None) == (name in COPIED)


def noisy(rows, seed=0):
    """The best error rate is 0.2, and that of the nearest neighbour 0.32."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    return x, (x[:, 0] > 0) ^ (rng.uniform(size=rows) < 0.2)


X, Y = noisy(1000)
TWICE = np.tile(X, (2, 1)), np.tile(Y, 2)
NEW = noisy(5000, 1)
MEMORISER = KNeighborsClassifier(1)


def binomial_limit(errors, delta):
    return stats.beta.ppf(1 - delta, errors.sum() + 1, len(errors) - errors.sum())


def test_holdout_counts_one_copy_of_each_row_that_never_trained():
    result = bj.select([MEMORISER], TWICE)
    rows = result.certifying_rows
    assert len(set(rows % 1000)) == len(rows) == result.certificate.n < 80
    assert result.params.kneighbors(TWICE[0][rows])[0].min() > 0
    errors = result.predict(TWICE[0][rows]) != TWICE[1][rows]
    assert result.bound == pytest.approx(binomial_limit(errors, 0.05), rel=1e-4)
    assert result.bound == result.certificate.recompute()
    assert bj.Certificate.from_json(result.certificate.to_json()).recompute() == result.bound
    assert f"{400 - len(rows)} certifying rows looked copied" in str(result)
    assert "groups=" in result.certificate.sentence()

    trusting = bj.select([MEMORISER], TWICE, repeats="real")
    assert trusting.certificate.n == 400
    assert trusting.bound == result.certificate.inputs["bound_with_copies"] < 0.15


def test_a_popular_row_that_is_real_still_counts_in_full():
    x, y = X.copy(), X[:, 0] > 0
    x[:300], y[:300] = [2.5, 0.1, 0.7], False
    result = bj.select([bj.Finite(lambda _, x: x[:, 0], np.zeros(1))], (x, y), loss=ZeroOne())
    assert result.certificate.empirical == 0 and result.bound > 0.3


def test_discrete_rows_all_count():
    x = np.random.default_rng(0).integers(4, size=(1000, 3))
    assert bj.select([bj.Stumps()], (x, Y)).certificate.n == 200


@pytest.mark.parametrize("folds", [None, 2])
def test_the_memoriser_does_not_win(folds):
    family = [MEMORISER, LogisticRegression()]
    family.append(bj.Stack(family[:], 2))
    result = bj.select(family, TWICE, method=bj.Holdout(folds=folds))
    assert np.mean(result.predict(NEW[0]) != NEW[1]) < 0.25
    assert result[2].params["weights"][0] < 0.3
    search = bj.sklearn.CertifiedSearch(MEMORISER, {"n_neighbors": [1, 51]}, folds=folds)
    assert search.fit(*TWICE).best_params_ == {"n_neighbors": 51}
    assert search.cv_results_["mean_test_score"][0] < 0.85


def test_progressive_weighs_each_stage_by_its_share_of_predict():
    x, y = TWICE[0], 1.0 * TWICE[1]
    options = {"method": bj.Progressive(stages=3), "loss": Absolute(0, 1)}
    result = bj.select([KNeighborsRegressor(1)], (x, y), **options)
    inputs = result.certificate.inputs
    assert inputs["bound_with_copies"] < np.abs(result.predict(NEW[0]) - NEW[1]).mean()
    assert result.bound > np.abs(result.predict(NEW[0]) - NEW[1]).mean()
    assert inputs["stretch"] > 1.5 and result.certificate.recompute() == result.bound
    assert len(set(result.certifying_rows % 1000)) == result.certificate.n
    options["loss"] = bj.losses.Squared(0, 1)
    both = bj.select([KNeighborsRegressor(1), LinearRegression()], (x, y), **options)
    assert both.params["weights"][0] < 0.3


def cuts():
    return [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(-1, 1, 5))]


def gaussians():
    posterior, prior = bj.Gaussian(jnp.array([3.0, 0, 0]), -1.0), bj.Gaussian(jnp.zeros(3), 0.0)
    return lambda w, x: x @ w, posterior, prior


WEIGHTS = {"weights": jnp.array([2.0, 0, 0]), "intercept": jnp.zeros(())}
ON_TRAINING_ROWS = {
    "SRM": lambda data: bj.select([bj.Stumps()], data, method=bj.SRM()).certificate,
    "counting": lambda data: (
        bj.select([bj.Stumps()], data, method=bj.SRM(inequality="counting")).certificate
    ),
    "Gibbs": lambda data: bj.select(cuts(), data, method=bj.Gibbs(), loss=ZeroOne()).certificate,
    "vote": lambda data: bj.gibbs(cuts(), data, beta=9.0, loss=ZeroOne()).average_certificate,
    "tandem": lambda data: bj.gibbs(cuts(), data, beta=9.0, loss=ZeroOne()).tandem_certificate,
    "draw": lambda data: bj.certify_draw(*gaussians(), data, loss=ZeroOne())[1],
    "gaussian": lambda data: bj.certify_gaussian(*gaussians(), data, loss=ZeroOne(), passes=4),
    "params": lambda data: bj.certify_params(bj.Logistic(1.0), WEIGHTS, data),
    "compress": lambda data: bj.compress(bj.Logistic(1.0), WEIGHTS, data).certificate,
}


@pytest.mark.parametrize("name", ON_TRAINING_ROWS)
@pytest.mark.usefixtures("brief_search")
def test_copies_do_not_tighten_a_bound_on_training_rows(name):
    once, twice = map(ON_TRAINING_ROWS[name], ((X, Y), TWICE))
    assert (twice.n, twice.inputs["copies"]) == (1000, 1000)
    assert twice.bound == pytest.approx(float(once.bound), rel=0.02 if name == "compress" else 1e-4)
    assert (
        twice.inputs["bound_with_copies"] < twice.bound == pytest.approx(float(twice.recompute()))
    )


def test_copies_of_reserved_rows_do_not_count():
    result = bj.select([bj.Stumps()], TWICE, method=bj.SRM(reserve=0.3, inequality="counting"))
    # Both copies of an original miss the reserved rows with the chance 0.7².
    assert len(set(result.certifying_rows % 1000)) == result.certificate.n
    assert result.certificate.n == pytest.approx(490, abs=40)


def test_oversampling_certifies_only_what_the_mix_of_labels_leaves_alone():
    y = np.arange(1000) < 40
    index = np.r_[:1000, np.tile(np.arange(40), 4)]
    search = bj.sklearn.CertifiedSearch(MEMORISER, {}, scoring="recall")
    assert search.fit(X[index], 1 * y[index]).score_bound_ < 0.04
    for scoring in (None, "f1", "precision"):
        with pytest.raises(ValueError, match="oversampling"):
            search.set_params(scoring=scoring).fit(X[index], 1 * y[index])
    assert bj.select([MEMORISER], (X[index], y[index]), groups=index).certificate.n == 200
    only_in_training = bj.Split((X[index], y[index]), (NEW[0], NEW[1] & False))
    assert bj.select([MEMORISER], only_in_training).certificate.n == 5000


def test_a_slight_tilt_in_the_copies_is_certified_whatever_the_split():
    x = np.random.default_rng(1).normal(size=(6000, 3))
    y = np.arange(6000) < 3000
    index = np.r_[:6000, :200]  # One label has 7% more rows, and a random side overstates that.
    for key in jax.random.split(jax.random.key(0), 4):
        result = bj.select([MEMORISER], (x[index], y[index]), key=key)
        assert result.bound > 0.47 and result.certificate.inputs["copies"] > 30
    search = bj.sklearn.CertifiedSearch(MEMORISER, {}, random_state=0)
    assert search.fit(x[index], y[index]).bound_ > 0.47


def test_copies_in_other_groups_do_not_count():
    result = bj.select([MEMORISER], TWICE, groups=np.arange(2000) // 2)
    assert result.bound > 0.3 and result.certificate.inputs["copies"] > 300


@pytest.mark.parametrize("x", [X, 1 * (X > 0)], ids=["continuous", "discrete"])
def test_a_split_whose_sides_overlap_is_refused(x):
    for repeats in ("auto", "real"):
        with pytest.raises(ValueError, match="300 of the 300 certifying rows are also among"):
            bj.select([MEMORISER], bj.Split((x, Y), (x[-300:], Y[-300:])), repeats=repeats)
    apart = bj.Split((x[:700], Y[:700]), (x[700:], Y[700:]))
    assert bj.select([MEMORISER], apart).certificate.n == 300


def test_a_split_that_overlaps_by_a_row_leaves_it_out():
    split = bj.Split((X[:701], Y[:701]), (X[700:].astype(float), Y[700:]))
    assert bj.select([MEMORISER], split).certifying_rows.tolist() == list(range(1, 300))


def test_certify_other_knows_the_rows_of_select():
    result = bj.select([bj.Stumps()], (X, Y))
    for seen in (X, X[::-3].astype(float), pd.DataFrame(np.r_[NEW[0], X[:100]])):
        with pytest.raises(ValueError, match="were given to select"):
            result.certify_other(result.predict, seen)
    assert result.certify_other(result.predict, np.r_[NEW[0], X[:2]]).n == 5000
    again = pickle.loads(pickle.dumps(result))
    assert again.certify_other(result.predict, np.tile(NEW[0], (2, 1))).n == 5000


def test_what_cannot_allow_for_copies_is_refused():
    class Plain(bj.Holdout):
        def run(self, problem):
            runs = bj.extend.run_classes(
                problem, lambda member, task: member.fit(task.fit, loss=task.loss)
            )
            each = jax.tree.map(lambda leaf: leaf[None], bj.certify([False] * 400))
            return bj.extend.Outcome(runs.classes, runs.results, each, each.bound, runs.errors)

    with pytest.raises(ValueError, match="Plain does not allow for"):
        bj.select([MEMORISER], TWICE, method=Plain())
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(lambda key: bj.select([bj.Stumps()], TWICE, key=key).bound)(jax.random.key(0))
    with pytest.raises(ValueError, match="Every certifying row is a copy"):
        bj.select([MEMORISER], (np.tile(X[:50], (10, 1)), np.tile(Y[:50], 10)))
