"""`difference`, `compare` and `race`, on candidates whose true risks are known."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import boundjax as bj
from boundjax.bounds import POWERS, racing_limits
from boundjax.bounds._betting import CELLS as GRID_CELLS
from boundjax.bounds._betting import betting_limit

from .trials import DELTA, Cell

_ONE_TAIL, _TWO_TAILS = stats.norm.isf([DELTA, DELTA / 2])
_LOOKS = np.round(np.geomspace(20, 10**7, 200)).astype(int) + np.arange(200)


def cell(name, fault, trial):
    """A cell whose trials call the library as users do, and so share its compiled programs."""

    def seeded(key):
        return trial(np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist()))

    return Cell(name, fault, seeded, traceable=False)


def errors(rng, risks, rows, correlation):
    shared, own = rng.normal(size=rows), rng.normal(size=(len(risks), rows))
    hardness = math.sqrt(correlation) * shared + math.sqrt(1 - correlation) * own
    return (hardness < special.ndtri(risks)[:, None]).astype(float)


def normal_limits(losses, deviations):
    """Limits on each pair's difference, by the normal approximation."""
    differences = losses[:, None] - losses
    return differences.mean(-1) + deviations * differences.std(-1) / math.sqrt(losses.shape[1])


def pair(name, draw, truth):
    def trial(rng):
        a, b = draw(rng)
        found, normal = (
            bj.difference(a, b, delta=DELTA),
            normal_limits(np.stack([a, b]), _TWO_TAILS),
        )
        ends = np.array([truth, -truth])
        sound = np.array([float(found.high), -float(found.low)])
        return (sound, ends), (normal[[0, 1], [1, 0]], ends)

    return cell(f"comparisons, difference: {name}", "the normal approximation", trial)


def rare_differences(rng):
    """Two models that err on the same rows, but for one in 250."""
    hardness = rng.uniform(size=200)
    return 1.0 * (hardness < 0.204), 1.0 * (hardness < 0.2)


def rare_disasters(rng):
    """The first model is a little better on most rows, and far worse on one in 200."""
    shared, noise, rare = rng.uniform(size=(3, 200))
    return np.where(rare < 0.005, 1, 0.1 * shared), 0.1 * shared + 0.004 * noise


def claim(regrets, contenders, risks):
    """Every regret holds, and the first of the best candidates is a contender."""
    is_kept = np.asarray(contenders)[risks.argmin()]
    return np.append(regrets, is_kept), np.append(risks - risks.min(), 1)


def normal_claim(limits, risks):
    return claim(limits.max(axis=1), ~(limits < 0).any(axis=0), risks)


def field(name, risks, correlation):
    def trial(rng):
        losses = errors(rng, risks, 200, correlation)
        found = bj.compare(losses, model_axis=0, delta=DELTA)
        sound = claim(found.regrets, found.contenders, risks)
        return sound, normal_claim(normal_limits(losses, _ONE_TAIL), risks)

    return cell(f"comparisons, compare: {name}", "no union over the candidates", trial)


def racing(name, risks, correlation, regret):
    def trial(rng):
        losses = errors(rng, risks, 160, correlation)
        found = bj.race(np.take, losses, 160, regret=regret, delta=DELTA, batch_size=40)
        union = stats.norm.isf(DELTA / (len(risks) - 1))
        looks = [normal_limits(losses[:, :n], union) for n in range(4, 161, 4)]
        sound = claim(found.regrets, found.contenders, risks)
        return sound, normal_claim(np.min(looks, axis=0), risks)

    return cell(f"comparisons, race: {name}", "a test for one look, used at every look", trial)


@jax.jit
def _least_limits(ups, luckiest):
    """The race's least limit at any look, and the betting bound at the luckiest."""
    n = jnp.asarray(_LOOKS)

    def limit(ups, n):
        sums = jnp.where(np.arange(1, POWERS + 1) % 2, 2 * ups - n, n)[None]
        options = {"most_rows": _LOOKS[-1], "delta": DELTA, "low": 0.0, "high": 1.0}
        return racing_limits(sums, jnp.zeros(1), n=n, **options)

    counts = jnp.array([n - ups, ups], float)[:, luckiest]
    histogram = jnp.zeros(GRID_CELLS + 1).at[np.array([0, GRID_CELLS])].set(counts)
    betting = betting_limit(histogram, n[luckiest], jnp.array(-math.log(DELTA)))
    return jax.vmap(limit)(ups, n).min(), 2 * betting - 1


def luckiest_moment(rng):
    """Two equally good models that never agree, looked at 200 times in ten million rows."""
    ups = rng.binomial(np.diff(_LOOKS, prepend=0), 0.5).cumsum()
    sound, unsound = _least_limits(ups, np.argmin((2 * ups - _LOOKS) / np.sqrt(_LOOKS)))
    return (sound, 0.0), (unsound, 0.0)


_NEARLY_EQUAL = np.append(0.3, np.full(9, 0.302))

CELLS = [
    pair("rare differences", rare_differences, 0.004),
    pair("rare disasters", rare_disasters, 0.005 * 0.95 - 0.002),
    field("10 tied candidates", np.full(10, 0.3), 0.0),
    field("10 nearly equal, strongly correlated", _NEARLY_EQUAL, 0.9),
    racing("6 tied candidates", np.full(6, 0.3), 0.5, 0.0),
    racing(
        "poor ones leave, and it stops when lucky",
        np.array([30, 31, 31, 31, 70, 80]) / 100,
        0.5,
        0.1,
    ),
    cell(
        "comparisons, race: the luckiest of 200 looks",
        "the betting bound, whose bets change with n",
        luckiest_moment,
    ),
]
