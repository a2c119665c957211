"""The single-particle bound (G6), which docs/theory.md proves."""

import functools
import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, upper_total
from boundjax._numerics.status import Status
from boundjax.bounds._assembly import check, check_choice, scalar
from boundjax.bounds._certificate import Certificate
from boundjax.bounds._holdout import tail_limit
from boundjax.bounds._theorems import THEOREMS, Theorem

# A cost that is not known in advance adds a surcharge. This constant suits costs near 16 nats.
_TYPICAL_COST = 16.0

_ASSUMPTIONS = (
    "The prior and the loss do not depend on the certifying rows.",
    "The particles are properly weighted for the prior.",
)


@compiled("inequality")
def particle_certificate(
    empirical: ArrayLike,
    cost: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    inequality: str,
    q: ArrayLike = 1.0,
    fixed: ArrayLike = False,
    low: ArrayLike = 0.0,
    high: ArrayLike = 1.0,
    **summary: jax.Array,
) -> Certificate:
    """Certify one model that a sampler returned (a particle), from its own losses.

    The single-particle bound (G6) is the binomial or betting bound with the failure probability
    q·δ·16·e^−c / (c + 17)², where c = max(`cost`, 0). A `fixed` particle uses q·δ·e^−c. The
    certificates of all particles hold together with probability 1 − δ.

    Args:
        empirical: The particle's mean loss on the certifying rows.
        cost: ln(1/u), where u is the particle's importance weight for its class's prior, as
            `bj.extend.Particles` defines it.
        n: The number of certifying rows.
        delta: The chance that the certificate of any particle fails.
        inequality: `"binomial"` or `"betting"`. Choose it before seeing the losses.
        q: The weight of its class.
        fixed: Whether the particle and u were fixed before the certifying rows were read.
        low: The least value that the loss can take.
        high: The greatest value that the loss can take.
        **summary: The count `errors` for the binomial bound, or the `histogram` for the betting
            bound. Both are among the `inputs` of a `holdout_certificate`.

    Returns:
        A `Certificate`. If a value is invalid, its bound is `high` and its `status` says why.

    >>> options = dict(n=10_000, delta=0.05, inequality="binomial", errors=1000)
    >>> bj.bounds.particle_certificate(0.1, 20.0, **options).sentence()
    'With confidence 95%, the true risk is at most 0.1224.'
    """
    check_choice("inequality", inequality, ("binomial", "betting"))
    cost, fixed = scalar("cost", cost), scalar("fixed", fixed)
    setting = check(empirical, n, delta, q, low, high)
    setting = setting.requiring((cost > -jnp.inf, Status.BAD_COMPLEXITY))
    finite = jnp.where(jnp.isfinite(cost), jnp.maximum(cost, 0), 0)
    price = 2 * jnp.log(finite + 1 + _TYPICAL_COST) - math.log(_TYPICAL_COST)
    nats = upper_total(setting.nats, finite, jnp.where(fixed == 1, 0, price))
    nats = jnp.where(cost == jnp.inf, jnp.inf, nats)
    bound = setting.rescale(tail_limit(inequality, setting, summary, nats))
    return setting.certificate(
        f"G6 {inequality}",
        bound,
        inputs={"cost": cost, "q": as_float(q), "fixed": fixed, **summary},
        terms={"complexity and confidence": bound - setting.empirical},
        shares={"this class's particles": setting.q * setting.delta},
        assumptions=_ASSUMPTIONS,
    )


THEOREMS.update(
    (f"G6 {name}", Theorem(title, functools.partial(particle_certificate, inequality=name)))
    for name, title in {
        "binomial": "the binomial tail of one weighted particle",
        "betting": "bets against one weighted particle",
    }.items()
)
