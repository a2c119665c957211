"""Gaussian priors around one model, for params of any structure."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data
from boundjax._numerics.packing import is_float, pack
from boundjax._numerics.pytrees import PyTree
from boundjax._numerics.rounding import round_down, stored_as
from boundjax._sampling.gaussian import Gaussian
from boundjax._sampling.samplers import smc_particles, trained_particles
from boundjax.losses import Loss

# Running statistics are not weights, and a variance must not turn negative.
_STATISTICS = {"batch_stats", "var"}


class Weights:
    """A model's weights as one vector. Its other leaves stay as they are."""

    def __init__(self, model: PyTree) -> None:
        paths = jax.tree.leaves_with_path(model)
        self.structure: jax.tree_util.PyTreeDef = jax.tree.structure(model)
        self.leaves = [leaf for _, leaf in paths]
        floats = [position for position, leaf in enumerate(self.leaves) if is_float(leaf)]
        self.varied = [i for i in floats if not is_statistic(paths[i][0])] or floats
        self.sizes = [math.prod(self.leaves[position].shape) for position in self.varied]
        if not sum(self.sizes):
            raise ValueError("The model has no arrays of floats to put a prior on.")

    @property
    def size(self) -> int:
        return sum(self.sizes)

    def vector(self, model: PyTree) -> jax.Array:
        leaves = jax.tree.leaves(model)
        return jnp.concatenate([jnp.asarray(leaves[i], float).ravel() for i in self.varied])

    def model(self, vector: jax.Array) -> PyTree:
        leaves = list(self.leaves)
        parts = jnp.split(vector, np.cumsum(self.sizes)[:-1])
        for position, part in zip(self.varied, parts, strict=True):
            like = leaves[position]
            leaves[position] = stored_as(part.reshape(like.shape), like.dtype)
        return self.structure.unflatten(leaves)

    def each(self, values: jax.Array) -> jax.Array:
        """Expand one number for each array of weights into one number for each weight."""
        return jnp.concatenate([jnp.full(size, values[i]) for i, size in enumerate(self.sizes)])

    def typical_sizes(self) -> jax.Array:
        """The root mean square of each weight's array. An array of zeros takes the others' mean."""
        arrays = (jnp.asarray(self.leaves[position], float) for position in self.varied)
        sizes = jnp.stack([jnp.linalg.norm(a.ravel()) / max(a.size, 1) ** 0.5 for a in arrays])
        usual = jnp.where(sizes.any(), sizes.sum() / jnp.count_nonzero(sizes).clip(1), 1)
        return self.each(jnp.where(sizes > 0, sizes, usual))


def particles_around(
    centre: jax.Array,
    spread: jax.Array,
    scales: Sequence[float],
    model_of: Callable[[jax.Array], PyTree],
    apply: Callable[[PyTree, jax.Array], jax.Array],
    data: Data,
    *,
    sampler: str,
    steps: int,
    loss: Loss,
    request: Request,
    key: jax.Array,
) -> Particles:
    """Particles for the even mixture, over `scales`, of the priors N(centre, (scale · spread)²)."""
    centre, spread = jax.lax.stop_gradient((centre, spread))
    request = dataclasses.replace(request, count=max(request.count // len(scales), 1))

    def at_scale(scale: jax.Array, key: jax.Array) -> Particles:
        def model(position: jax.Array) -> PyTree:
            return model_of(centre + scale * spread * position)

        def outputs(position: jax.Array, x: jax.Array) -> jax.Array:
            return apply(model(position), x)

        if sampler == "smc":
            particles = smc_particles(
                outputs,
                lambda key: jax.random.normal(key, centre.shape),
                data,
                loss=loss,
                request=request,
                key=key,
            )
        else:
            prior = Gaussian(jnp.zeros_like(centre), jnp.zeros_like(centre))
            particles = trained_particles(
                outputs, prior, data, loss=loss, request=request, steps=steps, key=key
            )
        models = jax.vmap(lambda position: pack(model(position)))(particles.params)
        return dataclasses.replace(particles, params=models)

    # One key for all scales lets them share their minibatches, and work that no weight touches.
    each = jax.vmap(at_scale, (0, None))(jnp.asarray(scales, float), key)
    return Particles(
        jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), each.params),
        round_down(each.log_weights.ravel() - math.log(len(scales)) * (1 + 1e-6), 2),
        acceptance=jnp.mean(each.acceptance),
        variance=jnp.max(each.variance),
        sampler=each.sampler,
    )


def bad_scales(name: str, scales: object) -> str | None:
    listed = isinstance(scales, tuple) and all(isinstance(scale, int | float) for scale in scales)
    if listed and scales and all(0 < scale < math.inf for scale in scales):  # type: ignore
        return None
    return f"a prior, since {name} is {scales!r} (pass a tuple of finite numbers above 0)"


def is_statistic(path: Sequence[object]) -> bool:
    names = (getattr(entry, "key", getattr(entry, "name", None)) for entry in path)
    return any(isinstance(name, str) and name in _STATISTICS for name in names)
