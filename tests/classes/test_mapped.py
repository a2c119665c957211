"""A class on mapped features is that class on those features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from problems import two_labels
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, scale

import boundjax as bj
from boundjax.losses import Squared, ZeroOne

X, Y = two_labels()
METHODS = {
    "Holdout": bj.Holdout(),
    "SRM": bj.SRM(8),
    "counting": bj.SRM(inequality="counting"),
    "Gibbs": bj.Gibbs(),
}


def mixed(x):
    return x[:, :1] + x[:, 1:2] / 2


@pytest.mark.parametrize("name", METHODS)
def test_a_function_under_every_method(name, tmp_path):
    family, method = [bj.Mapped(mixed, bj.Stumps())], METHODS[name]
    result, plain = (
        bj.select(family, (X, Y), method=method),
        bj.select([bj.Stumps()], (mixed(X), Y), method=method),
    )
    result.save(tmp_path / "result.bjx")
    assert result.bound == plain.bound
    assert (bj.load(tmp_path / "result.bjx", family).predict(X) == plain.predict(mixed(X))).all()


@pytest.mark.parametrize("name", METHODS)
def test_a_transformer_is_fitted_on_the_other_rows_only(name):
    table = pd.DataFrame({"colour": np.where(Y, "red", "blue"), "size": X[:, 0]})
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]), (StandardScaler(), ["size"]))
    result = bj.select([bj.Mapped(encoder, bj.Stumps())], (table, Y), method=METHODS[name])
    scaler = result.model_class._fitted.preprocess.transformers_[1][1]
    assert scaler.mean_ == pytest.approx(np.delete(X[:, 0], result.certifying_rows).mean())
    assert (pickle.loads(pickle.dumps(result)).predict(table) == Y).all()
    assert result.posterior is None or (result.posterior.predict(table) == Y).all()


def test_it_can_do_only_what_its_inner_class_can():
    with pytest.raises(ValueError, match="SRM cannot use"):
        bj.select(
            [bj.Mapped(mixed, bj.KernelRidge(1.0, 1.0))],
            (X, Y),
            method=bj.SRM(inequality="sharp"),
            loss=ZeroOne(),
        )
    assert bj.select([bj.Mapped(mixed, LogisticRegression())], (X, Y)).bound < 0.3
    with pytest.raises(ValueError, match="another batch"):
        bj.select([bj.Mapped(FunctionTransformer(scale), bj.Stumps())], (X, Y))


def test_the_complexity_of_a_ball_is_that_on_the_features():
    ball = bj.Linear(1.0)
    found = bj.rademacher(bj.Mapped(mixed, ball), (X, Y), draws=8)
    np.testing.assert_allclose(found.suprema, bj.rademacher(ball, (mixed(X), Y), draws=8).suprema)


def test_polynomials_are_well_conditioned_far_from_the_origin():
    x = np.random.default_rng(0).uniform(1000, 1010, 2000)
    y = np.sin(2 * (x - 1000))
    result = bj.select(bj.families.polynomials([0, 20]), (x, y), loss=Squared(-1, 1))
    assert (
        result.empirical_risks[0] == pytest.approx(0.5, rel=0.1)
        and result.empirical_risks[1] < 1e-6
    )
    assert np.linalg.cond(result.model_class.inner_rows(x[:, None])) < 2


def test_polynomials_in_several_columns_have_every_term():
    x = np.random.default_rng(0).normal(size=(200, 3))
    result = bj.select(bj.families.polynomials([2]), (x, x[:, 0] * x[:, 2] - x[:, 1] ** 2))
    assert result.params["weights"].shape == (9,) and result.certificate.empirical < 1e-6
    with pytest.raises(ValueError, match="past the limit"):
        bj.select(bj.families.polynomials([40]), (x, x[:, 0]))
