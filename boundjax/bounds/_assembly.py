"""The checks and the bookkeeping that all certificate constructors share."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.requirements import safe_width
from boundjax._numerics.rounding import as_float, from_unit, log_inverse, to_unit, with_gradient_of
from boundjax._numerics.settings import refuse_tpu
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds._certificate import Certificate

INDEPENDENT = "The certifying rows are independent draws from the distribution of future data."

# Rounding may push a mean outside the loss's range, by up to this share of |low| + |high|.
_OVERSHOOT = 1e-4


class Setting(NamedTuple):
    """The arguments that every theorem takes, with safe values in place of invalid ones."""

    empirical: jax.Array
    n: jax.Array
    delta: jax.Array
    q: jax.Array
    low: jax.Array
    high: jax.Array
    status: jax.Array
    reported: dict[str, jax.Array]

    @property
    def span(self) -> jax.Array:
        return self.high - self.low

    @property
    def unit_empirical(self) -> jax.Array:
        return to_unit(self.empirical, self.low, self.high)

    @property
    def nats(self) -> jax.Array:
        """An upper bound on ln(1/(qδ)). The logarithms are added, since qδ may underflow."""
        return log_inverse(self.q) + log_inverse(self.delta)

    def rescale(self, unit: jax.Array) -> jax.Array:
        return from_unit(unit, self.low, self.high)

    def requiring(self, *checks: tuple[ArrayLike, Status | jax.Array]) -> "Setting":
        status = jnp.where(self.status == 0, first_fault(*checks), self.status)
        return self._replace(status=status)

    def certificate(
        self,
        theorem: str,
        bound: jax.Array,
        *,
        inputs: dict[str, jax.Array],
        terms: dict[str, jax.Array],
        shares: dict[str, jax.Array],
        assumptions: Sequence[str],
    ) -> Certificate:
        """Cap the bound, and void it if a check failed."""
        stands, high = self.status == 0, self.reported["high"]
        informative = stands & (bound < high)
        return Certificate(
            bound=jnp.where(informative, jnp.where(bound < self.low, self.low, bound), high),
            status=self.status,
            inputs=inputs,
            terms={name: jnp.where(stands, term, jnp.inf) for name, term in terms.items()},
            shares={name: jnp.where(stands, share, 0) for name, share in shares.items()},
            theorem=theorem,
            assumptions=(INDEPENDENT, *assumptions),
            _claim=None,
            **self.reported,
        )


def scalar(name: str, value: ArrayLike) -> jax.Array:
    """`value` as one float."""
    if jnp.ndim(value):
        raise ValueError(
            f"`{name}` has shape {jnp.shape(value)}, but a certificate is for one model. Pass one "
            "number, or map the constructor with `jax.vmap`."
        )
    return as_float(value)


def check_range(low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether the range is an interval of a safe width, and its ends, or [0, 1] if it is not."""
    valid, _ = safe_width(low, high)
    return jnp.asarray(valid), jnp.where(valid, low, 0), jnp.where(valid, high, 1)


def check(
    empirical: ArrayLike,
    n: ArrayLike,
    delta: ArrayLike,
    q: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
) -> Setting:
    """Check the numbers that every theorem takes."""
    refuse_tpu()
    empirical, delta, q = scalar("empirical", empirical), scalar("delta", delta), scalar("q", q)
    low, high, rows = scalar("low", low), scalar("high", high), scalar("n", n)
    good_range, safe_low, safe_high = check_range(low, high)
    overshoot = _OVERSHOOT * (jnp.abs(safe_low) + jnp.abs(safe_high))
    good_mean = (empirical >= safe_low - overshoot) & (empirical <= safe_high + overshoot)
    good_delta, good_q = (delta > 0) & (delta < 1), (q >= 0) & (q <= 1)
    good_n = (rows >= 1) & jnp.isfinite(rows)
    status = first_fault(
        (good_range, Status.BAD_RANGE),
        (good_delta, Status.BAD_DELTA),
        (good_q, Status.BAD_PRIOR),
        (good_n, Status.BAD_DATA),
        (good_mean, Status.BAD_LOSSES),
    )
    # Even a broken range must not yield a small bound, or NaN.
    ceiling = jnp.where(good_range, high, jnp.inf)
    empirical = with_gradient_of(jnp.clip(empirical, safe_low, safe_high), empirical)
    count = jnp.where(good_n, jnp.asarray(n), 0).astype(jnp.int32)
    return Setting(
        empirical=jnp.where(good_mean, empirical, safe_high),
        n=jnp.where(good_n, with_gradient_of(as_float(count), rows), 1),
        delta=jnp.where(good_delta, delta, 0.5),
        q=jnp.where(good_q, q, 1),
        low=safe_low,
        high=safe_high,
        status=status,
        reported={
            "empirical": jnp.where(good_mean & good_range, empirical, ceiling),
            "n": count,
            "delta": delta,
            "low": low,
            "high": ceiling,
        },
    )


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    """Refuse an option that does not exist."""
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}. Pass one of {', '.join(map(repr, choices))}.")
