"""`Selection.compare`, and comparisons of groups."""

import numpy as np
import pytest
from problems import two_labels
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import boundjax as bj

X, Y = two_labels()
GROUPS = np.arange(200) // 4
RIGHT = np.stack([X[:, 0] > 15, X[:, 1] > 3, X[:, 1] > 4])


def test_a_result_compares_what_its_models_predict_and_a_failure_never_wins():
    family = [DummyClassifier(), KNeighborsClassifier(-1), GaussianNB()]
    with pytest.warns(RuntimeWarning, match="1 of 3"):
        result = bj.select(family, (X, Y), method=bj.Holdout(0.5), delta=0.1)
    x, y = X[result.certifying_rows], Y[result.certifying_rows]
    errors = [result[0].predict(x) != y, np.ones(100), result[2].predict(x) != y]
    expected = bj.compare(errors, [1 / 3, 0, 1 / 3], model_axis=0, delta=0.1)
    assert np.allclose(result.compare().regrets, expected.regrets)
    assert result.compare().contenders.tolist() == [False, False, True]


def test_scores_and_groups_survive_a_file(tmp_path):
    options = {"model_axis": 0, "higher_is_better": True, "groups": GROUPS}
    bj.select_losses(RIGHT, **options).save(tmp_path / "scores.bjx")
    means = RIGHT.reshape(3, 50, 4).mean(axis=2)
    expected = bj.compare(means, model_axis=0, higher_is_better=True)
    for found in (bj.load(tmp_path / "scores.bjx").compare(), bj.compare(RIGHT, **options)):
        assert np.allclose(found.regrets, expected.regrets, atol=1e-4) and found.index == 1
        assert np.allclose(found.empirical, RIGHT.mean(axis=1), atol=1e-4)
        assert "50 groups" in str(found)
    interval = bj.difference(*RIGHT[:2], groups=GROUPS)
    assert np.isclose(interval.high, bj.difference(*means[:2]).high, atol=1e-4)


def test_a_measure_has_no_comparison():
    with pytest.raises(ValueError, match=r"bj\.compare"):
        bj.select([GaussianNB()], (X, Y), measure=bj.measures.Recall(1)).compare()
