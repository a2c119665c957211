"""`MLP` and `Parametric` under priors that have seen no data."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from boundjax._classes.normed import rescaled
from boundjax._classes.priors.linear import unknown_sampler
from boundjax._classes.priors.neighbourhood import Weights, bad_scales, particles_around
from boundjax._classes.scaling import output_units
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data
from boundjax._numerics.packing import pack
from boundjax._numerics.pytrees import PyTree, Scalar, pytree, static
from boundjax._numerics.trees import leading
from boundjax._sampling.gaussian import Gaussian, of_weights, weight_leaves
from boundjax._sampling.samplers import smc_particles
from boundjax._sampling.weights import as_model
from boundjax.losses import Loss

PRIOR_SCALES = (0.3, 1.0, 3.0)

_MOST_WEIGHTS_FOR_SMC = 16


def _blank(data: Data) -> Data:
    """One row of zeros, which shows the data's shape and nothing else about it."""
    return jax.tree.map(jnp.zeros_like, leading(tuple(data), 1))


@pytree
class MLPSampling:
    """A prior around the random initial weights.

    It is the even mixture of Gaussians whose standard deviations are `prior_scales` times the size
    of a layer's initial weights.
    """

    prior_scales: tuple[float, ...] = static(default=PRIOR_SCALES, kw_only=True)

    if TYPE_CHECKING:

        @property
        def radius(self) -> Scalar | None: ...

        @property
        def steps(self) -> int: ...

        def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree: ...

        def apply(self, params: PyTree, x: jax.Array) -> jax.Array: ...

    def missing_prior(self, loss: Loss) -> str | None:
        if self.radius is not None:
            return "a prior on its ball (leave radius=None)"
        return bad_scales("prior_scales", self.prior_scales)

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Draws from a Gaussian for each scale, trained on the bound."""
        start_key, key = jax.random.split(key)
        start = self.initial_params(_blank(data), loss=loss, key=start_key)
        weights, (origin, unit) = Weights(start), output_units(loss)
        return particles_around(
            weights.vector(start),
            weights.typical_sizes(),
            self.prior_scales,
            lambda vector: rescaled(weights.model(vector), unit, 0.0, origin),
            self.apply,
            data,
            sampler="gaussian",
            steps=self.steps,
            loss=loss,
            request=request,
            key=key,
        )


@pytree
class ParametricSampling:
    """A prior on any model. It must not depend on the certifying rows.

    Attributes:
        prior: A `Gaussian` over the params. By default the prior is that of `MLP`, around what
            `init` makes of a row of zeros.
        prior_scales: The scales of that default.
        prior_sample: With `prior_log_density`, any other prior: `prior_sample(key)` draws params.
        prior_log_density: `prior_log_density(params)` is its log density, up to a constant.
        sampler: `"smc"`, `"gaussian"`, or `"auto"`, which is SMC for up to 16 weights.
    """

    prior: Gaussian | None = dataclasses.field(default=None, kw_only=True)
    prior_scales: tuple[float, ...] = static(default=PRIOR_SCALES, kw_only=True)
    prior_sample: Callable[[jax.Array], PyTree] | None = static(default=None, kw_only=True)
    prior_log_density: Callable[[PyTree], jax.Array] | None = static(default=None, kw_only=True)
    sampler: str = static(default="auto", kw_only=True)

    if TYPE_CHECKING:

        @property
        def apply(self) -> Callable[[PyTree, jax.Array], jax.Array]: ...

        @property
        def steps(self) -> int: ...

        def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree: ...

        def project(self, params: PyTree, *, loss: Loss) -> PyTree: ...

    def missing_prior(self, loss: Loss) -> str | None:
        if (self.prior_sample is None) != (self.prior_log_density is None):
            return "half of its prior (pass both prior_sample and prior_log_density)"
        if self.prior_sample is not None and (self.prior is not None or self.sampler == "gaussian"):
            return "one prior (with prior_sample, leave out prior and sampler)"
        if not isinstance(self.prior, Gaussian | None):
            return f"a prior, since prior is a {type(self.prior).__name__} (pass a bj.Gaussian)"
        return unknown_sampler(self.sampler) or bad_scales("prior_scales", self.prior_scales)

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Particles from SMC, or from a Gaussian trained on the bound."""
        start_key, key = jax.random.split(key)
        if self.prior_sample is not None:
            return _from_any_prior(self, data, loss, key, request)
        if self.prior is None:
            start = self.initial_params(_blank(data), loss=loss, key=start_key)
            weights = Weights(start)
            spread, scales = weights.typical_sizes(), self.prior_scales
        else:
            prior = of_weights(self.prior)
            structure, leaves = (
                jax.tree.structure(prior.mean),
                zip(*weight_leaves(prior), strict=True),
            )
            start, log_scales = (as_model(jax.tree.unflatten(structure, each)) for each in leaves)
            weights = Weights(start)
            spread, scales = jnp.exp(weights.vector(log_scales)), (1.0,)
        automatic = "smc" if weights.size <= _MOST_WEIGHTS_FOR_SMC else "gaussian"
        return particles_around(
            weights.vector(start),
            spread,
            scales,
            lambda vector: self.project(weights.model(vector), loss=loss),
            self.apply,
            data,
            sampler=automatic if self.sampler == "auto" else self.sampler,
            steps=self.steps,
            loss=loss,
            request=request,
            key=key,
        )


def _from_any_prior(
    member: PyTree, data: Data, loss: Loss, key: jax.Array, request: Request
) -> Particles:
    example = member.prior_sample(jax.random.key(0))
    weights = Weights(example)
    if len(weights.varied) != len(weights.leaves):
        raise ValueError("prior_sample must return arrays of floats only, and no statistics.")

    def model(vector: jax.Array) -> PyTree:
        return member.project(weights.model(vector), loss=loss)

    particles = smc_particles(
        lambda vector, x: member.apply(model(vector), x),
        lambda key: weights.vector(member.prior_sample(key)),
        data,
        loss=loss,
        request=request,
        key=key,
        log_prior=lambda vector: jnp.sum(member.prior_log_density(weights.model(vector))),
    )
    models = jax.vmap(lambda vector: pack(model(vector)))(particles.params)
    return dataclasses.replace(particles, params=models)
