"""Every class's particles with their losses, from which weights and certificates follow."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.pytrees import Array, PyTree, Scalar, pytree, static
from boundjax._numerics.rounding import (
    log_inverse,
    round_down,
    to_unit,
    upper_total,
)
from boundjax._sampling.particles import log_total, normalised
from boundjax.bounds import (
    Certificate,
    Status,
    allowing_for_clipping,
    pac_bayes_certificate,
    pac_bayes_limit,
    particle_certificate,
    particle_moments,
    rank_by_bound,
    under_both_readings,
)

SINGLE_SHARE = 0.9
"""The share of δ for the single-particle bound (G6). The rest is for means over models."""

_BETAS_TRIED = 192
_SPLIT_NOTE = "Single models spend 90% of δ, through q, and means over models 10%, through kl."


@pytree
class ScoredParticles:
    """The weights and losses of all particles, with a row for each class.

    Short rows are padded with particles of weight 0.

    Attributes:
        log_weights: ln u within the class; −∞ throughout a class that is void.
        risks: Each particle's mean loss, rounded up.
        fixed: Whether the particle was fixed before the certifying rows were read.
        summaries: Each particle's error count or histogram of losses, for the single-particle bound
            (G6). It is empty if that bound is not used.
        factors: For each class, the table that gives its evidence exactly, or `None`.
        q: The classes' weights.
        status: Non-zero for a class that is void.
        inequality: `"kl"` for the particle certificate (G3), or else the inequality that the
            single-particle bound uses.
        enumerated: Whether the particles are the whole prior.
        distinct: If some rows are copies, the risks and summaries on the other rows (D2).
        distinct_rows: The number of those.
        clipped_rows: For a loss that clips, how many rows have a target beyond its range.
        clipping: If the library chose that range, each particle's mean excess loss there (D3).
    """

    log_weights: jax.Array
    risks: jax.Array
    fixed: jax.Array
    summaries: dict[str, jax.Array]
    factors: tuple[jax.Array | None, ...]
    q: Array
    status: jax.Array
    delta: Scalar
    low: Scalar
    high: Scalar
    rows: int = static()
    inequality: str = static()
    enumerated: bool = static()
    distinct: tuple[jax.Array, dict[str, jax.Array]] | None = None
    distinct_rows: int | None = static(default=None)
    clipped_rows: jax.Array | None = None
    clipping: jax.Array | None = None

    @property
    def readings(self) -> list["ScoredParticles"]:
        """This table and, if some rows are copies, the same without those."""
        if self.distinct is None or self.distinct_rows is None:
            return [self]
        risks, summaries = self.distinct
        risks = jnp.where(self.log_weights > -jnp.inf, risks, self.high)
        changes = {"risks": risks, "summaries": summaries, "rows": self.distinct_rows}
        return [self, dataclasses.replace(self, **changes)]  # type: ignore[arg-type]

    def amended(
        self,
        certify: Callable[["ScoredParticles"], Certificate],
        excess: Callable[[jax.Array], jax.Array],
    ) -> Certificate:
        """Certify under each reading of repeated rows, and add an `excess` from `clipping`."""
        readings = self.readings
        both = under_both_readings([*map(certify, readings)], self.rows - readings[-1].rows)
        if self.clipped_rows is None:
            return both
        added = None if self.clipping is None else excess(self.clipping)
        return allowing_for_clipping(both, self.clipped_rows, added)

    def tilted(self, beta: Scalar) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The posterior at β: log weights within each class, log evidences, and class weights.

        The first are known only up to a constant. The least loss is subtracted first, so that a
        huge β multiplies 0 rather than giving ∞ − ∞.
        """
        present = self.log_weights > -jnp.inf
        least = jax.lax.stop_gradient(jnp.where(present, self.risks, self.high).min(axis=1))
        excess = jnp.where(present, self.rows * (self.risks - least[:, None]), 0)
        within = self.log_weights - beta * excess
        floor, rest = self.rows * least, log_total(within)
        for position, table in enumerate(self.factors):
            if table is not None:
                cell_floor = table.min(axis=1)
                cells = jax.nn.logsumexp(-beta * (table - cell_floor[:, None]), axis=1)
                floor = floor.at[position].set(cell_floor.sum())
                rest = rest.at[position].set((cells - math.log(table.shape[1])).sum())
        sound = present.any(axis=1)
        floor, rest = jnp.where(sound, floor, 0), jnp.where(sound, rest, -jnp.inf)
        eligible = sound & (self.q > 0)
        behind = jnp.where(eligible, floor - jnp.where(eligible, floor, jnp.inf).min(), 0)
        logits = jnp.log(jnp.where(eligible, self.q, 1)) + rest - beta * behind
        return within, rest - beta * floor, normalised(jnp.where(eligible, logits, -jnp.inf))

    def weights(self, beta: Scalar) -> jax.Array:
        """The posterior ρ over all particles."""
        within, _, class_weights = self.tilted(beta)
        return class_weights[:, None] * normalised(within)

    @property
    def costs(self) -> jax.Array:
        """Each particle's cost ln(1/(q u)), rounded up, plus the cost of any split of δ."""
        share = 0.0 if self.inequality == "kl" else -math.log(1 - SINGLE_SHARE)
        return upper_total(log_inverse(self.q)[:, None], -self.log_weights, share)

    def moments(self, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean empirical risk and the divergence from the prior, under `weights`."""
        return particle_moments(self.risks.ravel(), weights.ravel(), self.costs.ravel())

    @property
    def overall_status(self) -> jax.Array:
        """`OK` if any class of positive weight is sound, or else the first fault."""
        sound = ((self.status == Status.OK) & (self.q > 0)).any()
        fault = self.status[jnp.argmax(self.status != Status.OK)]
        return jnp.where(sound, Status.OK, jnp.where(fault == Status.OK, Status.BAD_PRIOR, fault))

    def noted(self, certificate: Certificate) -> Certificate:
        return certificate if self.inequality == "kl" else certificate.assuming(_SPLIT_NOTE)

    @property
    def setting(self) -> dict[str, PyTree]:
        return {"n": self.rows, "delta": self.delta, "low": self.low, "high": self.high}


def best_beta(scored: ScoredParticles) -> jax.Array:
    """The β whose posterior has the least bound.

    The PAC-Bayes bounds hold for all posteriors at once, so this choice costs nothing.
    """
    scored = jax.lax.stop_gradient(scored)
    counted = scored.readings[-1]
    betas = jnp.geomspace(0.1 / scored.rows, 30, _BETAS_TRIED) / (scored.high - scored.low)
    betas = jnp.where(jnp.isfinite(betas) & (betas > 0), betas, 1)

    def moments(beta: jax.Array) -> jax.Array:
        rho = scored.weights(beta)
        values = jnp.stack([counted.risks, jnp.log(rho) + scored.costs])
        return jnp.where(rho > 0, rho * values, 0).sum(axis=(1, 2))

    risks, kls = jax.lax.map(moments, betas).T
    unit = to_unit(risks, jnp.asarray(scored.low, float), jnp.asarray(scored.high, float))
    return betas[jnp.argmin(pac_bayes_limit(unit, kls, counted.rows, scored.delta))]


def certify_mean(scored: ScoredParticles, weights: jax.Array) -> Certificate:
    """The certificate of the mean risk over draws from `weights`."""
    return scored.amended(
        lambda reading: _certify_mean(reading, weights),
        lambda excess: jnp.where(weights > 0, weights * excess, 0).sum(),
    )


def _certify_mean(scored: ScoredParticles, weights: jax.Array) -> Certificate:
    theorem = "G2" if scored.enumerated else "G3"
    certificate = pac_bayes_certificate(*scored.moments(weights), theorem=theorem, **scored.setting)
    if scored.inequality != "kl":  # The costs have already paid for the smaller share.
        shares = {name: (1 - SINGLE_SHARE) * share for name, share in certificate.shares.items()}
        certificate = dataclasses.replace(certificate, shares=shares)
    return scored.noted(certificate.voided(scored.overall_status))


def certify_particles(scored: ScoredParticles, columns: jax.Array) -> Certificate:
    """For each class, the certificate of its particle in `columns`."""
    classes = jnp.arange(len(columns))
    return jax.vmap(functools.partial(_certify_particle, scored))(classes, columns)


def certify_best(scored: ScoredParticles) -> tuple[Certificate, jax.Array]:
    """For each class, the least of its particles' certificates, and that particle's column."""
    classes, width = scored.risks.shape
    positions = tuple(axis.ravel() for axis in jnp.indices((classes, width)))
    every = map_in_chunks(lambda position: _certify_particle(scored, *position), positions, 4096)
    ranks = rank_by_bound(every).reshape(classes, width)
    columns = jnp.argmin(jnp.where(scored.log_weights > -jnp.inf, ranks, jnp.inf), axis=1)
    return jax.tree.map(lambda leaf: leaf[np.arange(classes) * width + columns], every), columns


def _certify_particle(scored: ScoredParticles, row: jax.Array, column: jax.Array) -> Certificate:
    return scored.amended(
        lambda reading: _certify_once(reading, row, column), lambda excess: excess[row, column]
    )


def _certify_once(scored: ScoredParticles, row: jax.Array, column: jax.Array) -> Certificate:
    risk = scored.risks[row, column]
    if scored.inequality == "kl":
        cost = scored.costs[row, column]
        certificate = pac_bayes_certificate(risk, cost, theorem="G3", **scored.setting)
    else:
        certificate = particle_certificate(
            risk,
            -scored.log_weights[row, column],
            q=round_down(SINGLE_SHARE * scored.q[row]),
            fixed=scored.fixed[row, column],
            inequality=scored.inequality,
            **scored.setting,
            **{name: summary[row, column] for name, summary in scored.summaries.items()},
        )
    return scored.noted(certificate.voided(scored.status[row]))
