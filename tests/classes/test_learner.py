import jax
import numpy as np
import pandas as pd
import pytest
from problems import halves, three_labels, two_labels, values
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import boundjax as bj


def test_a_pipeline_gets_the_table_and_the_labels_as_they_are():
    x, y = two_labels()
    table = pd.DataFrame({"colour": np.where(y, "red", "blue"), "size": x[:, 2]})
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]))
    pipeline = make_pipeline(encoder, LogisticRegression())
    result = bj.select([pipeline], (table, np.where(y, "yes", "no")))
    assert result.certificate.empirical == 0
    assert result.params.classes_.tolist() == ["no", "yes"]
    assert (result.predict(table[["size", "colour"]]) == np.where(y, "yes", "no")).all()
    assert not hasattr(pipeline, "classes_")


def test_a_forest_repeats_and_keeps_nothing_of_an_earlier_fit():
    x, y = two_labels()
    y = np.random.default_rng(0).permutation(y)
    leaky = RandomForestClassifier(5, warm_start=True).fit(x, y)
    first, second = (bj.select([leaky], (x, y)) for _ in range(2))
    assert first.bound == second.bound and first.certificate.empirical > 0.25


def test_probabilities_are_scored():
    fit, certify = halves(*three_labels())
    result = bj.select([LogisticRegression()], bj.Split(fit, certify), loss=bj.losses.Brier())
    expected = brier_score_loss(certify[1], result.params.predict_proba(certify[0]))
    assert result.certificate.empirical == pytest.approx(float(expected), rel=1e-4)


def test_a_regressor_names_the_squared_loss_and_mixes_with_jax_classes():
    result = bj.select([LinearRegression(), bj.Ridge(0.0)], values())
    assert isinstance(result.loss, bj.losses.Squared)
    assert result.empirical_risks[0] == pytest.approx(float(result.empirical_risks[1]), rel=1e-3)


def test_srm_uses_the_vc_dimension():
    stump = bj.Learner(DecisionTreeClassifier(max_depth=1), vc_dimension=4)
    certificate = bj.select([stump], two_labels(), method=bj.SRM()).certificate
    sauer = np.sqrt(4 * np.log(np.e * 200 / 4) / 400)
    expected = certificate.empirical + 2 * sauer + np.sqrt(2 * np.log(20) / 200)
    assert certificate.bound == pytest.approx(float(expected), rel=1e-4)


def test_a_learner_is_refused_under_jit():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x, y: bj.select([LogisticRegression()], (x, y), labels=2).bound)(
            *two_labels()
        )
