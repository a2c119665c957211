"""Weighted particles, which is what every sampler returns (G3), and the request for them."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, PartitionSpec

from boundjax._core.protocols import Data
from boundjax._posterior.gaussian import pac_bayes_objective
from boundjax._pytree import PyTree, Scalar, pytree, static
from boundjax.losses import Loss

BLOCK = 16
"""How many particles are computed together."""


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


@runtime_checkable
class HasParticles(Protocol):
    """A class with a prior, from whose posterior it can sample."""

    def particles(
        self, data: Data, *, loss: Loss, key: jax.Array, request: Request
    ) -> Particles: ...


def map_particles(
    function: Callable[[Any], Any], items: PyTree, mesh: Mesh | None, block: int = BLOCK
) -> PyTree:
    """`vmap(function)(items)`, a block at a time, spread over a mesh."""
    count = len(jax.tree.leaves(items)[0])
    block = min(block, count)
    stride = block * (1 if mesh is None else mesh.size)
    if count % stride:
        repeated = jnp.arange(-(-count // stride) * stride) % count
        items = jax.tree.map(lambda leaf: jnp.asarray(leaf)[repeated], items)

    def run(items: PyTree) -> PyTree:
        blocks = jax.tree.map(lambda leaf: leaf.reshape(-1, block, *leaf.shape[1:]), items)
        results = jax.lax.map(jax.vmap(function), blocks)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), results)

    if mesh is None:
        return jax.tree.map(lambda leaf: leaf[:count], run(items))
    line, spread = Mesh(mesh.devices.ravel(), "particles"), PartitionSpec("particles")
    sharded = jax.shard_map(run, mesh=line, in_specs=spread, out_specs=spread, check_vma=False)
    # Every device holds every particle in between, so that sums over them are taken in one order.
    everywhere = jax.NamedSharding(line, PartitionSpec())
    items = jax.lax.with_sharding_constraint(items, everywhere)
    results = jax.lax.with_sharding_constraint(sharded(items), everywhere)
    return jax.tree.map(lambda leaf: leaf[:count], results)


def effective_size(log_weights: jax.Array) -> jax.Array:
    """(Σw)² / Σw² along the last axis; 0 if every weight is 0."""
    squares = jnp.square(normalised(log_weights)).sum(axis=-1)
    return jnp.where(squares > 0, 1 / jnp.where(squares > 0, squares, 1), 0)


def normalised(log_weights: jax.Array) -> jax.Array:
    """The softmax along the last axis; all 0, and with no NaN in its gradient, if there is none."""
    some = (log_weights > -jnp.inf).any(axis=-1, keepdims=True)
    return jnp.where(some, jax.nn.softmax(jnp.where(some, log_weights, 0)), 0)


def log_total(log_weights: jax.Array) -> jax.Array:
    """ln Σw along the last axis, with no NaN in its gradient if every weight is 0."""
    some = (log_weights > -jnp.inf).any(axis=-1)
    total = jax.nn.logsumexp(jnp.where(some[..., None], log_weights, 0), axis=-1)
    return jnp.where(some, total, -jnp.inf)
