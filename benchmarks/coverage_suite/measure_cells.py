"""Measures and groups, on tables of labels and predictions whose chances are known."""

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj
from boundjax import measures
from boundjax.losses import Absolute, ZeroOne

from .faults import NO_CONFIDENCE, NO_UNION
from .selection_cells import LONE_TABLES
from .trials import DELTA, Cell, certificate_cell
from .worlds import pure_noise

# The chance of each label (a row) and prediction (a column).
RARE = np.array([[0.93, 0.04], [0.01, 0.02]])
EVEN = np.array([[0.45, 0.15], [0.1, 0.3]])
MANY = (0.7 * np.eye(8) + 0.3 / 8) / 8
ONE_RARE = np.array([[0.5, 0.1, 0.02], [0.05, 0.3, 0.0], [0.01, 0.005, 0.015]])


def draw(key, table, n):
    cell = jnp.searchsorted(table.ravel().cumsum()[:-1], jax.random.uniform(key, (n,)))
    return jnp.divmod(cell, len(table))


def recalls(table):
    return table.diagonal() / table.sum(axis=1)


def f_scores(table, beta=1.0):
    return (1 + beta**2) * table.diagonal() / (beta**2 * table.sum(axis=1) + table.sum(axis=0))


def labelled(name, measure, table, n, score):
    def certify(key):
        y, called = draw(key, table, n)
        options = {"delta": DELTA, "labels": len(table)}
        return [(bj.certify_predictions(y, called, measure, **options), 1 - score)]

    return certificate_cell(f"measure: {name}", NO_CONFIDENCE, certify)


def tied_scores(key):
    """Scores of three values, so that a third of the pairs are tied."""
    chances = np.array([[0.5, 0.3, 0.2], [0.1, 0.3, 0.6], [0, 0, 0]])
    y, scores = draw(key, chances * [[0.9], [0.1], [0]], 300)
    ahead = np.sign(np.subtract.outer(range(3), range(3))) / 2 + 0.5
    certificate = bj.certify_predictions(y, scores, measures.AUC(1), delta=DELTA)
    return [(certificate, 1 - chances[1] @ ahead @ chances[0])]


def quantile(name, errors, truth):
    def certify(key):
        y = errors(jax.random.uniform(key, (60,)))
        return [(bj.certify_predictions(y, 0 * y, measures.ErrorQuantile(0.9), delta=DELTA), truth)]

    return certificate_cell(f"measure: a quantile of {name}", NO_CONFIDENCE, certify)


def subgroup(key):
    """A tenth of the rows, whose error has the mean 3/4. The others have none."""
    who, size = jax.random.uniform(key, (2, 300))
    y = jnp.where(who < 0.1, 0.5 + size / 2, 0)
    measure = measures.Subgroup(who < 0.1, Absolute(0, 1))
    return [(bj.certify_predictions(y, 0 * y, measure, delta=DELTA), 0.75)]


def heavy_errors(stated):
    """Only rare, heavy rows err. With no stated limit, the truth is for the weights as cut."""
    weights, chances = np.array([1.0, 4, 16, 64]), np.array([0.95, 0.036, 0.01, 0.004])

    def certify(key):
        kind = jnp.searchsorted(chances.cumsum()[:-1], jax.random.uniform(key, (400,)))
        given = jnp.asarray(weights)[kind]
        certificate = bj.certify_predictions(
            0 * kind, 1 * (kind > 0), ZeroOne(), delta=DELTA, weights=given, max_weight=stated
        )
        mass = jnp.minimum(weights, stated or given.max()) * chances
        return [(certificate, 1 - mass[0] / mass.sum())]

    name = f"measure: rare, heavy weights, {'with' if stated else 'without'} a stated limit"
    return certificate_cell(name, NO_CONFIDENCE, certify)


def in_groups(name, measure, score):
    """Forty groups, of 1 to 19 copies of one row. The fault is to take the copies for new rows."""
    groups = np.repeat(np.arange(40), 1 + np.arange(40) % 19)

    def trial(key):
        y, called = (each[groups] for each in draw(key, EVEN, 40))
        return tuple(
            (bj.certify_predictions(y, called, measure, delta=DELTA, **how).bound, 1 - score)
            for how in ({"groups": groups, "labels": 2}, {"labels": 2})
        )

    return Cell(f"groups: {name}", "groups ignored", trial)


class Memoriser:
    """An estimator that remembers each group that it has seen, and guesses 0 for any other."""

    def fit(self, x, y):
        self.seen = dict(zip(x[:, 0].tolist(), y, strict=True))

    def predict(self, x):
        return np.array([self.seen.get(group, 0.0) for group in x[:, 0].tolist()])


def memorised_groups(method):
    groups = np.repeat(np.arange(40), 5)

    def trial(key):
        y = 1.0 * np.asarray(jax.random.bernoulli(key, 0.4, (40,)))[groups]
        options = {"method": method, "loss": Absolute(0, 1), "delta": DELTA, "key": key}
        return tuple(
            (bj.select([Memoriser()], (groups[:, None], y), **how, **options).bound, 0.4)
            for how in ({"groups": groups}, {"repeats": "real"})
        )

    name = f"groups: {type(method).__name__} on a learner that memorises them"
    return Cell(name, "groups ignored", trial, traceable=False)


def chosen_by_recall(key):
    world = pure_noise()
    options = {"measure": measures.Recall(1), "delta": DELTA, "labels": 2, "key": key}
    result = bj.select(LONE_TABLES, world.sample(key, 300), method=bj.Holdout(0.5), **options)
    outputs = [
        c.apply(fit, world.points) for c, fit in zip(result.classes, result.fits, strict=True)
    ]
    return [(result.certificates, (jnp.stack(outputs) <= 0).mean(axis=1))]


CELLS = [
    labelled("recall of a rare label", measures.Recall(1), RARE, 200, recalls(RARE)[1]),
    labelled("precision of a rare label", measures.Precision(1), RARE, 300, recalls(RARE.T)[1]),
    labelled("specificity", measures.Specificity(1), EVEN, 300, recalls(EVEN)[0]),
    labelled("F1 of a rare label", measures.FScore(1), RARE, 300, f_scores(RARE)[1]),
    labelled("F2", measures.FScore(1, 2.0), EVEN, 300, f_scores(EVEN, 2.0)[1]),
    *(
        labelled(f"{name} of {kind}", measure, table, 400, score(table).mean())
        for kind, table in {"8 labels": MANY, "3 labels, one rare": ONE_RARE}.items()
        for name, measure, score in (
            ("balanced accuracy", measures.BalancedAccuracy(), recalls),
            ("macro F1", measures.MacroF1(), f_scores),
        )
    ),
    certificate_cell("measure: AUC with ties", NO_CONFIDENCE, tied_scores),
    quantile("errors with no mean", lambda u: 1 / (1 - u), 10.0),
    quantile("tied errors", lambda u: jnp.floor(u / 0.089), 10.0),
    certificate_cell("measure: a subgroup's absolute error", NO_CONFIDENCE, subgroup),
    heavy_errors(64.0),
    heavy_errors(None),
    certificate_cell("measure: select among equally good recalls", NO_UNION, chosen_by_recall),
    in_groups("the error rate", ZeroOne(), EVEN.trace()),
    in_groups("F1", measures.FScore(1), f_scores(EVEN)[1]),
    in_groups("balanced accuracy", measures.BalancedAccuracy(), recalls(EVEN).mean()),
    memorised_groups(bj.Holdout(0.5)),
    memorised_groups(bj.Progressive(stages=2)),
]
