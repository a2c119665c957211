"""What `Gibbs` asks of a class, and the weighted particles that the class returns."""

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from boundjax._numerics.pytrees import PyTree, Scalar, pytree, static
from boundjax.bounds import pac_bayes_objective
from boundjax.losses import Loss


@pytree
class Particles:
    """Models g_j with numbers u_j that are properly weighted for a class's prior π.

    That is, given the data, E Σ u_j h(g_j) ≤ ∫ h dπ for every h ≥ 0. `Gibbs` takes this on trust
    from a class's method `particles(data, *, loss, key, request)`, and does all the rest.

    Attributes:
        params: The models, stacked on axis 0.
        log_weights: ln u_j, from below. They are *not* normalised, and leave out q(θ).
        fixed: For each particle, whether it and its u_j were fixed before the certifying rows
            were read, as the models of a finite class are.
        acceptance: The share of Metropolis moves that were accepted; 1 if there were none.
        variance: The variance of ln Σ u_j exp(−β n P_n g_j), beyond what the weights show.
        factors: If the evidence is Π_c mean_k exp(−β factors[c, k]), that table.
        sampler: The sampler's name. `"enumeration"` promises that the particles are all of π.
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
    """What `Gibbs` asks of a sampler.

    Attributes:
        beta: The β to aim at, or `None` for the one with the least bound.
        delta: The certificate's δ, which the best β depends on.
        count: How many particles to draw.
        mesh: Devices to spread the particles over.
    """

    beta: Scalar | None
    delta: Scalar
    count: int = static()
    mesh: Mesh | None = static(default=None)

    def beta_for(self, risk: jax.Array, kl: jax.Array, rows: int, loss: Loss) -> jax.Array:
        """The β to aim at, for a posterior of about this empirical risk and divergence."""
        if self.beta is not None:
            return jnp.asarray(self.beta, float)
        low, high = loss.range
        by_risk, by_kl = jax.grad(self.objective, (0, 1))((risk - low) / (high - low), kl, rows)
        return jax.lax.stop_gradient(by_risk / by_kl / rows / (high - low))

    def objective(self, risk: jax.Array, kl: jax.Array, rows: int) -> jax.Array:
        """About the bound of a posterior, for a risk on the scale [0, 1]."""
        return pac_bayes_objective(risk, jnp.maximum(kl, 0), n=rows, delta=self.delta)
