"""The choice on validation rows (D1), and targets beyond a loss's range (D3)."""

import jax
import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import boundjax as bj
from boundjax.losses import Absolute, Pinball, Squared


def cubic(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, rows)
    return x, 2 * x**3 - x + rng.normal(0, 0.2, rows)


@pytest.mark.parametrize("prior", [bj.priors.telescoping, bj.priors.inverse_square])
def test_the_cubic_is_found_under_a_steep_prior(prior):
    family = bj.families.polynomials(range(6))
    names = [bj.select(family, cubic(200, seed), prior).name for seed in range(5)]
    assert set(names) <= {"degree 3", "degree 4", "degree 5"} and names.count("degree 3") >= 3


def test_every_way_to_validate_finds_the_cubic():
    family, prior, data = bj.families.polynomials(range(4)), bj.priors.telescoping, cubic(200, 0)
    for options in (
        {"method": bj.Holdout(folds=2)},
        {"groups": np.arange(200) // 2},
        {"weights": 1 + np.arange(200) % 2},
    ):
        assert bj.select(family, data, prior, **options).name == "degree 3"
    assert bj.select_countable(iter(family), data, method=bj.Holdout()).name == "degree 3"
    assert bj.select(family, data, prior, method=bj.Holdout(inequality="hoeffding")).index == 0


def test_the_criterion_is_its_formula_and_is_printed():
    losses = np.random.default_rng(0).exponential([[0.3], [0.1], [0.09], [0.01]], (4, 50))
    q = np.array([0.5, 0.4, 0.001, 0])
    result = bj.select_losses(losses + 2, q, model_axis=0, low=2, high=22)
    best = losses[losses[:3].mean(axis=1).argmin()]
    expected = 2 + losses[:3].mean(axis=1) - best.var() / best.mean() * np.log(q[:3]) / 50
    np.testing.assert_allclose(result.to_frame()["criterion"][:3], expected, rtol=1e-4)
    assert result.index == expected.argmin() and "The least criterion chooses" in str(result)
    assert bj.select_losses(losses > 0.1, model_axis=0).criterion is None
    assert bj.select_losses(np.zeros((2, 9)), [0.1, 0.9], model_axis=0).index == 1


def with_outliers(rows=300):
    """The rows to fit on have no outlier, and the certifying rows have three."""
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(2 * rows, 1)).astype(np.float32)
    y = (x[:, 0] + rng.normal(0, 0.1, 2 * rows)).astype(np.float32)
    y[-3:] += [50, 50, -20]
    return bj.Split((x[:rows], y[:rows]), (x[rows:], y[rows:]))


@pytest.mark.parametrize(
    ("method", "member", "loss", "formula"),
    [
        (bj.Holdout(), LinearRegression(), Squared(), np.square),
        (bj.Holdout(), bj.Ridge(0.1), Absolute(), np.abs),
        (bj.Holdout(), bj.Ridge(0.1), Pinball(0.8), lambda d: np.maximum(0.8 * d, -0.2 * d)),
        (bj.Progressive(stages=2), bj.Ridge(0.1), Squared(), np.square),
        (bj.SRM(), bj.Ridge(0.1), Squared(), np.square),
        (bj.Gibbs(particles=4), bj.Histogram(2), Squared(), np.square),
    ],
)
def test_a_certificate_is_not_contradicted_by_its_own_rows(method, member, loss, formula):
    data = with_outliers()
    result, (x, y) = bj.select([member], data, method=method, loss=loss), data.certify
    kept, predictions = y.clip(data.fit[1].min(), data.fit[1].max()), result.predict(x)
    unclipped, clipped = formula(y - predictions).mean(), formula(kept - predictions).mean()
    certificate = result.certificate
    assert certificate.terms["clipping"] == pytest.approx(unclipped - clipped, rel=1e-3)
    assert unclipped < result.bound == pytest.approx(certificate.recompute())
    assert f"{np.sum(kept != y)} certifying rows had a target beyond" in certificate.sentence()
    tested = result.evaluate((x, y)).iloc[0]
    assert [tested["test"], tested["test_unclipped"]] == pytest.approx([clipped, unclipped], 1e-3)
    forms = [certificate, bj.Certificate.from_json(certificate.to_json())]
    if (posterior := result.posterior) is not None:
        forms += [posterior.average_certificate, posterior.sample().certificate]
    for form in forms:
        assert form.bound > 0.9 * unclipped
        assert "clipped to [" in form.sentence() and "clipped_to" in repr(form)


def test_the_excess_is_the_same_under_jit_and_follows_the_groups():
    data, family = with_outliers(), [bj.Ridge(0.1)]
    plain = bj.select(family, data)
    assert jax.jit(lambda data: bj.select(family, data).bound)(data) == pytest.approx(
        float(plain.bound), 1e-4
    )
    groups = np.r_[:300, 300 + np.arange(297) // 33, 400:403]
    # Each outlier is one of 12 groups, and no longer one of 300 rows.
    excess = bj.select(family, data, groups=groups).certificate.terms["clipping"]
    assert excess == pytest.approx(float(plain.certificate.terms["clipping"]) * 300 / 12, rel=1e-2)


def test_a_range_of_the_users_adds_nothing_and_must_hold_most_targets():
    data = with_outliers()
    certificate = bj.select([bj.Ridge(0.1)], data, loss=Squared(-1, 2)).certificate
    assert certificate.bound < 0.5 and certificate.inputs["clipped_rows"] == 3
    x, y = data.fit
    for loss in (Squared(0, 1), Absolute(high=1)):
        with pytest.raises(ValueError, match="Most targets lie outside"):
            bj.select([bj.Ridge(0.1)], (x, y + 100), loss=loss)
    with pytest.raises(ValueError, match="Most targets lie outside"):
        bj.certify_predictions(y + 100, y, Squared(0, 1))
    traced = jax.jit(lambda y: bj.select([bj.Ridge(0.1)], (x, y), loss=Squared(0, 1)))(y + 100)
    assert traced.certificate.status == bj.Status.BAD_RANGE
