"""What `Gibbs` asks of a class, and the weighted particles that the class returns."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from boundjax._numerics.pytrees import PyTree, Scalar, pytree, static
from boundjax.bounds import pac_bayes_objective
from boundjax.losses import Loss


@pytree
class Particles:
    """A weighted sample of models, which a class's `particles` method returns to `Gibbs`.

    Each model g_j (a particle) has an importance weight u_j. The weights must be *proper* for the
    class's prior π: given the data, E Σ u_j h(g_j) ≤ ∫ h dπ for every function h ≥ 0. For example,
    N independent draws from a density Q have u_j = π(g_j) / (N Q(g_j)). `Gibbs` cannot check this,
    and its certificates depend on it.

    Attributes:
        params: The models, stacked on axis 0.
        log_weights: ln u_j, rounded down. They are *not* normalised, and leave out the class's own
            prior weight q.
        fixed: For each particle, whether it and its u_j were fixed before the certifying rows
            were read, as the models of a finite class are.
        acceptance: The share of Metropolis moves that were accepted; 1 if there were none.
        variance: Any variance of the estimated log evidence, ln Σ u_j exp(−β · total loss of g_j),
            that the spread of the weights does not show.
        factors: Optionally, a table that gives the evidence exactly, as Π_c mean_k exp(−β
            factors[c, k]).
        sampler: The sampler's name. `"enumeration"` promises that the particles are every model of
            the prior.

    >>> thresholds = jax.random.uniform(jax.random.key(0), (64,))  # draws from the prior itself
    >>> particles = bj.extend.Particles(thresholds, log_weights=jnp.full(64, -np.log(64)))
    >>> print(f"{jnp.exp(particles.log_weights).sum():.2f}")
    1.00
    """

    params: PyTree
    log_weights: jax.Array
    fixed: bool | jax.Array = False
    acceptance: Scalar = 1.0
    variance: Scalar = 0.0
    factors: jax.Array | None = None
    sampler: str = static(default="importance sampling")


@pytree
class Request:
    """The settings that `Gibbs` passes to a class's `particles` method.

    Attributes:
        beta: The inverse temperature β of the posterior to sample, or `None` to let the sampler
            choose the β with the least bound.
        delta: The certificate's failure probability, on which the best β depends.
        count: How many particles to draw.
        mesh: Devices to spread the particles over.
    """

    beta: Scalar | None
    delta: Scalar
    count: int = static()
    mesh: Mesh | None = static(default=None)

    def beta_for(
        self, risk: jax.Array, kl: jax.Array, rows: int | jax.Array, loss: Loss
    ) -> jax.Array:
        """Return `beta`, or if it is `None`, the β that minimises the bound near this posterior.

        The posterior has the empirical risk `risk` under `loss` on `rows` rows, and the divergence
        `kl` from the prior.
        """
        if self.beta is not None:
            return jnp.asarray(self.beta, float)
        low, high = loss.range
        by_risk, by_kl = jax.grad(self.objective, (0, 1))((risk - low) / (high - low), kl, rows)
        return jax.lax.stop_gradient(by_risk / by_kl / rows / (high - low))

    def objective(self, risk: jax.Array, kl: jax.Array, rows: int | jax.Array) -> jax.Array:
        """Approximate the bound of a posterior, whose `risk` is on the scale [0, 1]."""
        return pac_bayes_objective(risk, jnp.maximum(kl, 0), n=rows, delta=self.delta)
