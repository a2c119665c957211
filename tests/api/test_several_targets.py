"""Several values or tags a row, against losses that are computed here, and against known risks."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats
from sklearn import linear_model, metrics
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj
from boundjax.losses import Absolute, Bounded, Brier, Hamming, Pinball, Squared, ZeroOne
from boundjax.sklearn import CertifiedClassifier, CertifiedRegressor, CertifiedSearch

SLOPES = np.array([[1.0, 0.0, 4.0], [0.0, -2.0, 4.0]])
OFFSETS = np.array([0.0, 5.0, -20.0])
NOISE = np.array([0.2, 0.5, 1.0])
LOW, HIGH = OFFSETS - [1.25, 2.5, 9], OFFSETS + [1.25, 2.5, 9]  # noqa: RUF005
FLIP = 0.1
# No model does better than the true slopes, whose errors are the uniform noise, or the flips.
LEAST = {"values": np.mean(NOISE**2 / 3), "tags": FLIP}
KEY = jax.random.key(0)


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (rows, 2)).astype(np.float32)
    values = x @ SLOPES + OFFSETS + NOISE * rng.uniform(-1, 1, (rows, 3))
    tags = (x @ SLOPES > 0) ^ (rng.uniform(size=(rows, 3)) < FLIP)
    return x, {"values": values.astype(np.float32), "tags": tags.astype(int)}


X, Y = draw(600, 0)
NEW_X, NEW_Y = draw(2048, 1)
VALUES, TAGS = Y["values"], Y["tags"]
LOSSES = {"values": Squared(LOW, HIGH), "tags": Hamming()}
LINEAR = {"values": bj.Ridge(0.1), "tags": bj.Logistic(0.1)}
both = pytest.mark.parametrize("kind", ["values", "tags"])


def split(y):
    return bj.Split((X[:400], y[:400]), (X[400:], y[400:]))


def risk(predictions, y):
    """The mean squared error, which for tags is the share that are wrong."""
    assert predictions.shape == y.shape
    return np.square(np.asarray(predictions, float) - y).mean()


def assert_good_and_covered(result, kind, within=1.6):
    true = risk(result.predict(NEW_X), NEW_Y[kind])
    assert not result.failures
    assert true < within * LEAST[kind]
    assert LEAST[kind] < result.certificate.bound < 0.6 * result.certificate.high
    if isinstance(result.loss, Brier):
        true = risk(jax.nn.sigmoid(result.outputs(NEW_X)), NEW_Y[kind])
    assert true < result.certificate.bound


def init(key, x):
    return {"w": jnp.zeros((2, 3)), "b": jnp.zeros(3)}


def to_tags(params, x):
    return x @ params["w"] + params["b"]


def to_values(params, x):
    return to_tags(params, x) + OFFSETS


def own_class(kind):
    apply = to_values if kind == "values" else to_tags
    return bj.Parametric(init, apply, learning_rate=0.05, steps=300, sampler="gaussian")


def missed(outputs, y):
    return (abs(outputs - y) > 0.3) * np.array([1.0, 2.0, 6.0])


@pytest.mark.parametrize(
    ("loss", "of_gap"),
    [
        (Squared(LOW + 1, HIGH - 1), np.square),
        (Absolute(list(LOW + 1), list(HIGH - 1)), np.abs),
        (Pinball(0.8, LOW + 1, HIGH - 1), lambda gap: np.maximum(0.8 * gap, -0.2 * gap)),
        (Squared(-30.0, HIGH - 1), np.square),
    ],
)
def test_a_loss_is_the_mean_over_outputs_that_are_clipped_to_their_own_ranges(loss, of_gap):
    low, high = np.asarray(loss.low), np.asarray(loss.high)
    y, called = VALUES * [0.2, 1, 1], VALUES[::-1]
    y[:, 1] = 5 + (y[:, 1] - 5) / 1.2
    expected = of_gap(y.clip(low, high) - called.clip(low, high)).mean(axis=1)
    np.testing.assert_allclose(loss(called, y), expected, rtol=1e-4, atol=1e-5)
    most = of_gap(high - low).mean()
    assert most <= loss.range[1] <= 1.0001 * most
    found = bj.certify_predictions(y, called, loss)
    assert found.bound == pytest.approx(float(bj.certify(expected, high=most).bound), rel=1e-3)


def test_hamming_counts_the_wrong_tags_and_zero_one_asks_for_all():
    called = (X @ SLOPES > 0).astype(int)
    share, whole = (bj.certify_predictions(TAGS, called, loss) for loss in (Hamming(), ZeroOne()))
    assert share.empirical == pytest.approx(metrics.hamming_loss(TAGS, called), rel=1e-4)
    assert FLIP < share.bound < 1.5 * FLIP
    wrong = round(600 * (1 - metrics.accuracy_score(TAGS, called)))
    assert whole.bound == pytest.approx(stats.beta.ppf(0.95, wrong + 1, 600 - wrong), rel=1e-3)
    assert whole.bound > 1 - (1 - FLIP) ** 3
    assert "share of wrong tags" in share.sentence()
    assert "share of rows with a wrong tag" in whole.sentence()
    for held in (TAGS > 0, TAGS.tolist(), scipy.sparse.csr_array(TAGS), pd.DataFrame(TAGS * 1.0)):
        assert bj.certify_predictions(held, called, Hamming()).bound == share.bound


def test_brier_is_the_mean_over_the_tags():
    chances = (X @ SLOPES / 2 + 0.5).clip(0, 1)
    found = bj.certify_predictions(TAGS, chances, Brier())
    assert found.empirical == pytest.approx(risk(chances, TAGS), rel=1e-4)
    assert found.high == 1
    with pytest.raises(ValueError, match="each tag's probability"):
        bj.certify_predictions(TAGS, X @ SLOPES, Brier())


def test_predictions_follow_the_names_of_their_columns_and_take_weights_and_subgroups():
    y = pd.DataFrame(VALUES, columns=[*"abc"])
    called = (y + NOISE)[[*"cab"]]
    loss = Squared(LOW - 1, HIGH + 1)
    for measure, options in [
        (loss, {}),
        (loss, {"weights": 1 + (X[:, 0] > 0), "max_weight": 2}),
        (loss, {"groups": np.arange(600) // 3}),
        (bj.measures.Subgroup(X[:, 0] > 0, loss), {}),
    ]:
        found = bj.certify_predictions(y, called, measure, **options)
        assert found.empirical == pytest.approx(np.mean(NOISE**2), rel=1e-3)


def test_a_function_of_your_own_may_give_each_output_a_loss_and_a_range():
    called = X @ SLOPES + OFFSETS
    found = bj.certify_predictions(VALUES, called, Bounded(missed, 0, [1, 2, 6]))
    assert found.empirical == pytest.approx(missed(called, VALUES).mean(), rel=1e-4)
    assert found.high == pytest.approx(3, rel=1e-4)
    # Each row's mean is within this range, but the promise for the last output is broken.
    with pytest.raises(ValueError, match="leaves its range"):
        bj.certify_predictions(VALUES, called, Bounded(missed, 0, [9, 9, 5]))


@pytest.mark.parametrize(
    ("kind", "loss"), [("values", Squared()), ("tags", Hamming()), ("tags", ZeroOne())]
)
def test_every_class_is_certified_for_what_it_predicts(kind, loss):
    y = Y[kind]
    estimator = linear_model.LinearRegression() if kind == "values" else KNeighborsClassifier(15)
    family = [LINEAR[kind], bj.KernelRidge(1.0, 0.1), bj.MLP((16,)), own_class(kind), estimator]
    result = bj.select(family, split(y), loss=loss, method=bj.Holdout(folds=None))
    tests = result.evaluate((NEW_X, NEW_Y[kind]))
    for name in result.names:
        own = result[name]
        called, new = own.predict(X[400:]), own.predict(NEW_X)
        if loss.is_zero_one:
            expected = (called != y[400:]).any(axis=1).mean()
            assert (new != NEW_Y[kind]).any(axis=1).mean() < own.certificate.bound < 0.55
        else:
            expected = risk(called, y[400:].clip(y[:400].min(axis=0), y[:400].max(axis=0)))
            assert_good_and_covered(own, kind)
            column = "test_unclipped" if kind == "values" else "test"
            test = tests[column].iloc[result.names.index(name)]
            assert test == pytest.approx(risk(new, NEW_Y[kind]), rel=1e-3)
        assert own.certificate.empirical == pytest.approx(expected, rel=1e-3)


def test_linear_classes_fit_each_output_as_scikit_learn_does():
    params = bj.Ridge(3.0).fit((X, VALUES), loss=LOSSES["values"])
    expected = linear_model.Ridge(3.0).fit(X, VALUES).coef_.T
    np.testing.assert_allclose(params["weights"], expected, atol=1e-3)
    params = bj.Logistic(3.0).fit((X, TAGS), loss=Hamming())
    expected = [linear_model.LogisticRegression(C=1 / 3).fit(X, tag).coef_[0] for tag in TAGS.T]
    np.testing.assert_allclose(params["weights"].T, expected, atol=0.01)


def test_ridge_finds_each_outputs_quantile():
    loss = Pinball(0.8, LOW, HIGH)
    params = bj.Ridge(0.01).fit((X, VALUES), loss=loss)
    np.testing.assert_allclose((params["intercept"] - OFFSETS) / NOISE, 0.6, atol=0.12)


@both
@pytest.mark.parametrize("way", ["folds", "groups", "progressive", "stack"])
def test_the_methods_that_hold_rows_out(kind, way):
    estimator = linear_model.Ridge() if kind == "values" else DecisionTreeClassifier(max_depth=2)
    family = [LINEAR[kind], estimator]
    options = {
        "folds": {"method": bj.Holdout(folds=2)},
        "groups": {"groups": np.arange(600) // 2},
        "progressive": {"method": bj.Progressive()},
        "stack": {},
    }[way]
    family = [bj.Stack(family, folds=2)] if way == "stack" else family
    loss = Brier() if (kind, way) == ("tags", "progressive") else LOSSES[kind]
    result = bj.select(family, (X, Y[kind]), loss=loss, key=KEY, **options)
    assert_good_and_covered(result, kind)


@both
@pytest.mark.usefixtures("brief_search")
def test_occam_takes_a_class_of_your_own(kind):
    result = bj.select([own_class(kind)], (X, Y[kind]), loss=LOSSES[kind], method=bj.Occam())
    assert result.certificate.empirical == pytest.approx(risk(result.predict(X), Y[kind]), rel=1e-3)
    assert_good_and_covered(result, kind, within=10 if kind == "values" else 2)


@both
def test_gibbs_takes_a_class_of_your_own(kind):
    result = bj.select([own_class(kind)], (X, Y[kind]), loss=LOSSES[kind], method=bj.Gibbs())
    assert result.certificate.empirical == pytest.approx(risk(result.predict(X), Y[kind]), rel=1e-3)
    assert_good_and_covered(result, kind, within=10 if kind == "values" else 2)
    posterior = result.posterior
    averaged, bound = risk(posterior.predict(NEW_X), NEW_Y[kind]), posterior.average_certificate
    assert averaged < posterior.expected_certificate.bound
    factor = 2 if kind == "tags" else 1
    np.testing.assert_allclose(bound.bound, factor * posterior.expected_certificate.bound, 1e-4)


def test_an_autoencoder_of_images():
    basis = np.random.default_rng(2).normal(size=(2, 6)) / 4
    images, new = ((x @ basis).reshape(-1, 2, 3).astype(np.float32) for x in (X, NEW_X))

    def start(key, x):
        return jax.random.normal(key, (6, 2)) / 4

    def rebuilt(weights, x):
        return (x.reshape(-1, 6) @ weights @ weights.T).reshape(x.shape)

    family = [bj.Parametric(start, rebuilt, learning_rate=0.02, steps=400), bj.Ridge(1.0)]
    result = bj.select(family, (images, images), loss=Squared(-1.0, 1.0))
    for name in result.names:
        assert risk(result[name].predict(new), new) < min(1e-3, result[name].certificate.bound)
    assert "copied_rows" not in result.certificate.inputs


def test_a_range_that_we_chose_pays_for_what_it_clips_in_any_output():
    y = VALUES.copy()
    y[450, 0], y[460, 1:] = 30.0, (40.0, 50.0)
    result = bj.select([LINEAR["values"]], split(y), method=bj.Holdout(folds=None))
    called, low, high = result.predict(X[400:]), y[:400].min(axis=0), y[:400].max(axis=0)
    np.testing.assert_allclose(result.loss.target_range, (low, high))
    inputs, unclipped = result.certificate.inputs, risk(called, y[400:])
    assert inputs["clipped_rows"] == ((y[400:] < low) | (y[400:] > high)).any(axis=1).sum()
    hidden = unclipped - risk(called, y[400:].clip(low, high))
    assert inputs["clipping"] == pytest.approx(hidden, rel=1e-3)
    assert result.certificate.bound > unclipped


@both
def test_copied_rows_count_once(kind):
    x, y = np.tile(X[:300], (2, 1)), np.tile(Y[kind][:300], (2, 1))
    options = {"loss": LOSSES[kind], "key": KEY, "method": bj.Holdout(folds=None)}
    copied, real = (
        bj.select([LINEAR[kind]], (x, y), repeats=repeats, **options).certificate
        for repeats in ("auto", "real")
    )
    assert copied.bound > 1.1 * real.bound


def test_rows_that_differ_only_in_a_later_target_are_no_copies():
    x, y = np.tile(X[:300], (2, 1)), np.tile(VALUES[:300], (2, 1))
    y[:, 2] = VALUES[:, 2]
    options = {"loss": LOSSES["values"], "key": KEY, "method": bj.Holdout(folds=None)}
    auto, real = (
        bj.select([LINEAR["values"]], (x, y), repeats=repeats, **options).certificate
        for repeats in ("auto", "real")
    )
    assert auto.bound == real.bound


def test_oversampling_by_any_tag_is_refused():
    rows = np.r_[:600, np.flatnonzero(TAGS[:, 2])]
    with pytest.raises(ValueError, match="oversampling"):
        bj.select([LINEAR["tags"]], (X[rows], TAGS[rows]), loss=Hamming())


class Worst(bj.losses.Loss):
    range, predicts = (0.0, 1.0), "values"

    def __call__(self, outputs, y):
        return jnp.tanh(abs(outputs - y).max(axis=1))


@pytest.mark.parametrize(
    ("kind", "loss", "is_own"),
    [
        ("values", Squared(), False),
        ("tags", Hamming(), False),
        ("values", Bounded(missed, 0, [1, 2, 6], predicts="values"), True),
        ("values", Worst(), True),
    ],
)
def test_files_and_pickles_keep_the_model_and_its_loss(kind, loss, is_own, tmp_path):
    family = [LINEAR[kind], own_class(kind)]
    result = bj.select(family, split(Y[kind]), loss=loss, method=bj.Holdout(folds=None))
    result.save(path := tmp_path / "result.bjx")
    loaded = bj.load(path, family=family, **({"loss": loss} if is_own else {}))
    for kept in (loaded, pickle.loads(pickle.dumps(result))):
        assert str(kept) == str(result)
        for name in result.names:
            np.testing.assert_array_equal(
                kept[name].predict(X[400:]), result[name].predict(X[400:])
            )
        pd.testing.assert_frame_equal(
            *(r.evaluate((X[400:], Y[kind][400:])) for r in (kept, result))
        )


@both
def test_under_jit_the_bound_is_the_same_and_bad_targets_void_it(kind):
    def certificates(y):
        loss, method = Hamming() if kind == "tags" else Squared(), bj.Holdout(folds=None)
        result = bj.select([LINEAR[kind]], split(y), loss=loss, method=method)
        called = result.predict(X)
        return result.certificate, bj.certify_predictions(y, called, LOSSES[kind])

    y, jitted = Y[kind].astype(np.float32), jax.jit(certificates)
    for traced, known in zip(jitted(y), certificates(y), strict=True):
        assert traced.status == bj.bounds.Status.OK
        assert traced.bound == pytest.approx(float(known.bound), rel=1e-3)
    y[5, 2] = 0.5 if kind == "tags" else np.nan
    assert all(each.status != bj.bounds.Status.OK for each in jitted(y))


def test_the_scikit_learn_estimators():
    regressor = CertifiedRegressor([LINEAR["values"]], random_state=0).fit(X, VALUES)
    assert risk(regressor.predict(NEW_X), NEW_Y["values"]) < regressor.bound_
    assert regressor.score(NEW_X, NEW_Y["values"]) > 0.9

    tagger = CertifiedClassifier([LINEAR["tags"]], loss=Hamming(), random_state=0).fit(X, TAGS)
    assert risk(tagger.predict(NEW_X), NEW_Y["tags"]) < tagger.bound_ < 0.25
    np.testing.assert_array_equal(tagger.predict_proba(NEW_X) > 0.5, tagger.predict(NEW_X))

    for estimator, grid, kind, scoring, metric in [
        (linear_model.Ridge(), {"alpha": [1, 999]}, "values", None, metrics.r2_score),
        (
            KNeighborsClassifier(),
            {"n_neighbors": [1, 15]},
            "tags",
            "accuracy",
            metrics.accuracy_score,
        ),
    ]:
        search = CertifiedSearch(estimator, grid, scoring=scoring, random_state=0).fit(X, Y[kind])
        called = search.predict(NEW_X)
        assert search.score(NEW_X, NEW_Y[kind]) == pytest.approx(metric(NEW_Y[kind], called))
        assert risk(called, NEW_Y[kind]) < 1.6 * LEAST[kind]


def test_a_single_column_is_one_target():
    options = {"method": bj.Holdout(folds=None)}
    for kind, y in Y.items():
        column, vector = (
            bj.select([LINEAR[kind]], split(v), **options) for v in (y[:, :1], y[:, 0])
        )
        assert str(column) == str(vector)
        assert column.predict(X).shape == (600,)


@pytest.mark.parametrize(
    "call",
    [
        lambda y: bj.select([bj.Logistic(1.0)], (X, y)),
        lambda y: bj.select([bj.Ridge(1.0)], (X, y)),
        lambda y: bj.select([own_class("tags")], (X, y)),
        lambda y: bj.select([KNeighborsClassifier()], (X, y)),
        lambda y: bj.rademacher(bj.Linear(1.0), (X, y)),
        lambda y: CertifiedClassifier().fit(X, y),
        lambda y: CertifiedSearch(KNeighborsClassifier(), {}).fit(X, y),
    ],
)
def test_a_matrix_of_zeros_and_ones_needs_its_loss(call):
    with pytest.raises(ValueError, match=r"Hamming.*ZeroOne.*Squared.*one-hot.*argmax"):
        call(np.eye(3, dtype=int)[TAGS.sum(axis=1) % 3])


def chosen(member, y=TAGS, loss=LOSSES["tags"], **options):
    return bj.select([member], (X, y), loss=loss, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: chosen(bj.Logistic(1.0), method=bj.SRM(inequality="sharp")),
            "complexity for several targets",
        ),
        (lambda: bj.rademacher(bj.MLP((4,)), (X, TAGS), loss=Hamming()), "for several targets"),
        (lambda: chosen(bj.Stumps()), "predict several targets"),
        (lambda: chosen(bj.Tree(2)), "predict several targets"),
        (lambda: chosen(bj.Linear(1.0)), "predict several targets"),
        (lambda: chosen(bj.Kernel(1.0, 1.0)), "predict several targets"),
        (lambda: chosen(bj.Histogram(2), VALUES, Squared()), "predict several targets"),
        (lambda: chosen(bj.Ridge(1.0), VALUES, Squared(), method=bj.Gibbs()), "bj.Centred"),
        (lambda: chosen(SVR(), VALUES, Squared()), "MultiOutputRegressor"),
        (lambda: chosen(bj.Logistic(1.0), loss=bj.losses.Ramp()), "Ramp is for one label a row"),
        (lambda: chosen(bj.Logistic(1.0), 2 * TAGS), "each must be a tag"),
        (lambda: chosen(bj.Logistic(1.0), labels=3), "no meaning for tags"),
        (lambda: chosen(bj.Logistic(1.0), measure=bj.measures.AUC(1)), "AUC is for one target"),
        (lambda: chosen(bj.Ridge(1.0), VALUES, Squared([0, 0], [1, 1])), "one for each output"),
        (lambda: chosen(bj.Ridge(1.0), VALUES, Squared(HIGH, LOW)), "below high for each"),
        (lambda: chosen(bj.Ridge(1.0), VALUES, Squared(-9, 9)), "outside the range .* some output"),
        (lambda: chosen(bj.Logistic(1.0)).log_odds(X, 1), "each tag's score"),
        (lambda: chosen(bj.Logistic(1.0)).evaluate((X, TAGS[:, 0])), r"for shape \(3,\) a row"),
        (lambda: chosen(bj.Logistic(1.0), loss=ZeroOne()).certify_other(abs, X), "one target"),
        (lambda: bj.certify_predictions(TAGS, TAGS / 2, Hamming()), "must be 0 or 1"),
        (lambda: bj.certify_predictions(TAGS, TAGS[:, 0], Hamming()), "one for each target"),
        (lambda: bj.certify_predictions(VALUES, X, LOSSES["values"]), "one for each target"),
        (lambda: bj.certify_predictions(TAGS, TAGS, bj.measures.Recall(1)), "one column at a time"),
        (
            lambda: bj.select([bj.Ridge(1.0)], bj.Split((X, VALUES), (NEW_X, NEW_X))),
            "same columns",
        ),
    ],
)
def test_what_has_no_proof_or_no_meaning_is_refused(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()
