"""`Progressive`, folds, stacks and `certify_other`, with learners that adapt to their luck."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import rel_entr
from sklearn.base import BaseEstimator

import boundjax as bj
from boundjax.bounds import progressive_certificate, weigh_bets
from boundjax.bounds._betting import BETS
from boundjax.extend import pytree
from boundjax.losses import Absolute, Brier, Squared, ZeroOne

from .faults import NO_CONFIDENCE, NO_UNION, Fault, with_inputs
from .selection_cells import LONE_TABLES, lookup
from .trials import DELTA, Cell, certificate_cell
from .worlds import World, extremes, pure_noise, selection_cell, threshold

ROWS, RISK = 4000, 0.1
# The first rows are a gamble. From any of them on, the stages may settle for one of these losses.
GAMBLES, SURE_LOSSES = 400, np.append(0, np.geomspace(0.001, 0.5, 15))


def fools_kl(errors, count, sure, risk):
    mean = (errors + sure * (ROWS - count)) / ROWS
    divergence = rel_entr(mean, risk) + rel_entr(1 - mean, 1 - risk)
    return (mean < risk) & (ROWS * divergence > 0.01 - np.log(DELTA))


def fools_betting(errors, count, sure, risk):
    weights, scales, powers, caps = BETS.T[..., None, None]
    stakes = jnp.minimum(
        scales * np.sqrt(2 * (1 - np.log(DELTA)) / ROWS) * (1 / risk - 1) ** powers, caps
    )
    rows = (errors, 1), (count - errors, 0), (ROWS - count, sure)
    wealths = sum(n * jnp.log1p(stakes * (risk - loss) / (1 - risk)) for n, loss in rows)
    return jax.nn.logsumexp(wealths, 0, weights) > 0.05 - np.log(DELTA)


def lucky_stages(inequality: str, is_fooled) -> Cell:
    """Each row is a stage. They err at one rate until a hold-out bound is fooled, then settle."""
    count, sure = np.arange(1, GAMBLES + 1)[:, None], SURE_LOSSES
    risks = (RISK * count + sure * (ROWS - count)) / ROWS

    def trial(key):
        errors = jax.random.bernoulli(key, RISK, (GAMBLES,))
        fooled = is_fooled(errors.cumsum()[:, None], count, sure, risks)
        last, choice = jnp.divmod(
            jnp.where(fooled.any(), fooled.argmax(), risks.size - len(sure)), len(sure)
        )
        gambled = jnp.pad(errors, (0, ROWS - GAMBLES))
        losses = jnp.where(jnp.arange(ROWS) <= last, gambled, jnp.asarray(sure)[choice])
        bets = weigh_bets(1.0 * (jnp.arange(100) < 1), 100, ROWS, DELTA, 0.0, 1.0)
        sound = progressive_certificate(losses, ROWS, bets, delta=DELTA, low=0.0, high=1.0)
        unsound = bj.certify(losses, delta=DELTA, inequality=inequality)
        return tuple((each.bound, jnp.asarray(risks)[last, choice]) for each in (sound, unsound))

    name = f"P1: stages that adapt to their luck, to fool the {inequality} bound"
    return Cell(name, f"the {inequality} bound used", trial, least_trials=2000)


@pytree
class Gambler:
    """It knows y, and errs on purpose on a tenth of the rows, until it has been lucky."""

    def fit(self, data, *, loss, key):
        errors = (data[0][20:, 1] < RISK).sum()
        return jnp.where((errors == 0) & (len(data[1]) > 20), 0, RISK)

    def apply(self, rate, x):
        return jnp.where(x[:, 1] < rate, 1 - x[:, 0], x[:, 0])


def told_the_answer() -> World:
    y, coin = np.meshgrid([0.0, 1.0], (np.arange(50) + 0.5) / 50)
    points = np.stack([y.ravel(), coin.ravel()], axis=1).astype(np.float32)
    return World(points, np.array([0, 1], np.float32), np.eye(2)[points[:, 0].astype(int)])


def deployed(world: World, loss, spoil, rows: int):
    """A second model that is worse by all that the triangle inequality allows."""

    def predict(amount, x):
        outputs = spoil(amount, np.asarray(x))
        return outputs if world.labels is None else (outputs > 0).astype(int)

    class Fixed(BaseEstimator):
        def fit(self, x, y):
            return self

        def predict(self, x):
            return predict(0.1, x)

    sample = jax.jit(world.sample, static_argnums=1)
    risk = functools.cache(lambda: world.risk(spoil(0.3, world.points), loss))

    def certify(key):
        first, second = jax.random.split(key)
        result = bj.select([Fixed()], sample(first, 5000), loss=loss, delta=DELTA / 2, key=key)
        other, x = functools.partial(predict, 0.3), sample(second, rows)[0]
        return [(result.certify_other(other, x, delta=DELTA / 2), risk())]

    return certify


def shifted_cut(shift, x):
    return x[:, 0] - 0.2 - 2 * shift


def pulled_to_the_middle(share, x):
    return x[:, 0] + share * (1 - 2 * x[:, 0])


def first_bound_plus_distance(certificate):
    return certificate.inputs["first_bound"] + certificate.empirical


CELLS = [
    lucky_stages("kl", fools_kl),
    lucky_stages("betting", fools_betting),
    selection_cell(
        "Progressive: a learner that adapts to its luck",
        NO_CONFIDENCE,
        told_the_answer(),
        100,
        [Gambler()],
        bj.Progressive(stages=3),
        loss=Absolute(0, 1),
    ),
    selection_cell(
        "Progressive: Brier, with a class that memorises noise",
        NO_CONFIDENCE,
        pure_noise(2, 16),
        40,
        [lookup(16), LONE_TABLES[0]],
        bj.Progressive(stages=1),
        loss=Brier(),
    ),
    selection_cell(
        "Holdout with folds: equally good models",
        NO_UNION,
        pure_noise(),
        300,
        LONE_TABLES,
        bj.Holdout(0.5, folds=2),
        loss=ZeroOne(),
    ),
    selection_cell(
        "Stack: classes that memorise noise",
        NO_CONFIDENCE,
        extremes(),
        200,
        [bj.Stack([lookup(1), lookup(64)], 2)],
        bj.Holdout(0.5),
        loss=Squared(0, 10),
    ),
    certificate_cell(
        "certify_other: the error rate",
        Fault("the distance taken as exact", first_bound_plus_distance),
        deployed(threshold(0.0), ZeroOne(), shifted_cut, 60),
        traceable=False,
    ),
    certificate_cell(
        "certify_other: the squared error",
        with_inputs("the roots dropped", power=jnp.ones_like),
        deployed(told_the_answer(), Squared(0, 1), pulled_to_the_middle, 1000),
        traceable=False,
    ),
]
