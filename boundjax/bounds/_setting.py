"""What every theorem starts from, and what it ends with."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.rounding import as_float, from_unit, log_inverse, to_unit, with_gradient_of
from boundjax._numerics.settings import refuse_tpu
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds._checks import Check, check_range, in_domain, safe, scalar, within

# Rounding may push a mean outside the loss's range, by up to this share of |low| + |high|.
_OVERSHOOT = 1e-4


class Conclusion(NamedTuple):
    """The numbers of a certificate. `reported` holds those that were given to the theorem."""

    bound: jax.Array
    status: jax.Array
    terms: dict[str, jax.Array]
    shares: dict[str, jax.Array]
    reported: dict[str, jax.Array]


@dataclasses.dataclass(frozen=True)
class Setting:
    """The numbers that every `Theorem` receives, with safe values in place of invalid ones.

    Attributes:
        empirical: The mean loss on the certifying rows.
        n: The number of certifying rows, as a float.
        delta: The chance that any certificate of the family fails.
        q: This model's prior weight. Its bound may fail with the chance q·δ.
        low: The least value of the loss.
        high: The greatest value of the loss.
        status: The first check that failed, as a `Status`.

    >>> def hoeffding(setting):
    ...     gap = setting.span * jnp.sqrt(setting.nats / (2 * setting.n))
    ...     return setting.conclude(bj.bounds.round_up(setting.empirical + gap))
    """

    empirical: jax.Array
    n: jax.Array
    delta: jax.Array
    q: jax.Array
    low: jax.Array
    high: jax.Array
    status: jax.Array
    given: dict[str, ArrayLike] = dataclasses.field(repr=False)
    reported: dict[str, jax.Array] = dataclasses.field(repr=False)

    @property
    def span(self) -> jax.Array:
        """The length of the loss's range."""
        return self.high - self.low

    @property
    def unit_empirical(self) -> jax.Array:
        """The mean loss on a scale from 0 to 1, rounded up."""
        return to_unit(self.empirical, self.low, self.high)

    @property
    def nats(self) -> jax.Array:
        """An upper bound on ln(1/(qδ)). The logarithms are added, since qδ may underflow."""
        return log_inverse(self.q) + log_inverse(self.delta)

    def rescale(self, unit: jax.Array) -> jax.Array:
        """Map a risk on a scale from 0 to 1 back to the loss's range, rounding up."""
        return from_unit(unit, self.low, self.high)

    def requiring(self, *checks: Check) -> "Setting":
        """Add checks, each a pair of a condition and the `Status` to report if it is false."""
        status = jnp.where(self.status == 0, first_fault(*checks), self.status)
        return dataclasses.replace(self, status=status)

    def conclude(
        self,
        bound: ArrayLike,
        terms: dict[str, jax.Array] | None = None,
        shares: dict[str, jax.Array] | str = "this model",
    ) -> Conclusion:
        """Cap a bound at `high`, and void it if a check failed. NaN gives the vacuous bound.

        Args:
            bound: The bound on the true risk, rounded up.
            terms: What it adds to `empirical`, by name. By default it is all `"confidence"`.
            shares: How much of δ each step spends, or the name of one step that spends q·δ.

        Returns:
            What a theorem's `derive` must return.
        """
        bound = scalar("bound", bound)
        terms = terms or {"confidence": bound - self.empirical}
        shares = {shares: self.q * self.delta} if isinstance(shares, str) else shares
        stands, high = self.status == 0, self.reported["high"]
        informative = stands & (bound < high)
        return Conclusion(
            bound=jnp.where(informative, jnp.where(bound < self.low, self.low, bound), high),
            status=self.status,
            terms={name: jnp.where(stands, term, jnp.inf) for name, term in terms.items()},
            shares={name: jnp.where(stands, share, 0) for name, share in shares.items()},
            reported=self.reported,
        )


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
    given = {"empirical": empirical, "n": n, "delta": delta, "q": q, "low": low, "high": high}
    empirical, rows, delta, q, low, high = (scalar(*each) for each in given.items())
    good_range, safe_low, safe_high = check_range(low, high)
    overshoot = _OVERSHOOT * (jnp.abs(safe_low) + jnp.abs(safe_high))
    good_mean = (empirical >= safe_low - overshoot) & (empirical <= safe_high + overshoot)
    status = first_fault(
        (good_range, Status.BAD_RANGE),
        within("delta", delta),
        within("q", q),
        within("n", rows),
        (good_mean, Status.BAD_LOSSES),
    )
    # Even a broken range must not yield a small bound, or NaN.
    ceiling = jnp.where(good_range, high, jnp.inf)
    empirical = with_gradient_of(jnp.clip(empirical, safe_low, safe_high), empirical)
    good_n = in_domain("n", rows)
    count = jnp.where(good_n, jnp.asarray(n), 0).astype(jnp.int32)
    return Setting(
        empirical=jnp.where(good_mean, empirical, safe_high),
        n=jnp.where(good_n, with_gradient_of(as_float(count), rows), 1),
        delta=safe("delta", delta),
        q=safe("q", q),
        low=safe_low,
        high=safe_high,
        status=status,
        given=given,
        reported={
            "empirical": jnp.where(good_mean & good_range, empirical, ceiling),
            "n": count,
            "delta": delta,
            "low": low,
            "high": ceiling,
        },
    )
