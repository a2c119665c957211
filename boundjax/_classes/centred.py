"""A prior centred on a fit to the reserved rows."""

import dataclasses
import math
from collections.abc import Hashable
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from boundjax._classes.priors.neighbourhood import Weights, bad_scales, particles_around
from boundjax._contracts.capabilities import (
    can,
    default_loss_of,
    label_count_of,
    missing_for,
    on_host,
    requirements_of,
    shaped_on,
    sharing_key_of,
)
from boundjax._contracts.family import describe
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data, HasOwnObjective, ModelClass
from boundjax._numerics.packing import pack, unpack
from boundjax._numerics.pytrees import FROM_ROWS, PyTree, pytree, static
from boundjax._numerics.requirements import Requirement, probability, whole
from boundjax._numerics.rounding import round_down
from boundjax._numerics.trees import leading
from boundjax.losses import Loss

CENTRE_WEIGHT = 0.75
"""The prior's mass on the fit itself."""

# Entries of a built-in class's params that are not weights. All particles share the centre's.
_SHARED = ("scaler", "centres")
_PROBE_ROWS = 256
_SCALES = (0.05, 0.2)


@pytree
class Centred:
    """Give any class with weights a prior for `Gibbs`, centred on a fit to the reserved rows.

    The prior puts weight 3/4 on that fit itself, and shares the rest evenly among Gaussians around
    it, one for each of `scales`. `Gibbs` trains a posterior for each Gaussian on the certifying
    rows, so a model moves away from the fit only if that lowers its bound. Under `Holdout`, this
    class behaves like the inner class.

    Args:
        inner: A JAX model class, such as `Logistic`, `KernelRidge`, `MLP` or `Parametric`.
        scales: How far a draw from each Gaussian moves the outputs on the reserved rows, relative
            to the size of the scores, or for values to that of the fit's errors.
        share: The share of rows that it asks to have reserved.
        steps: The number of minibatches that train each posterior.

    >>> import boundjax as bj
    >>> bj.Family([bj.Centred(bj.Logistic(1.0))]).names
    ('Centred(Logistic(penalty=1))',)
    """

    inner: ModelClass
    scales: tuple[float, ...] = static(default=_SCALES, kw_only=True)
    share: float = static(default=0.6, kw_only=True)
    steps: int = static(default=300, kw_only=True)
    centre: PyTree = dataclasses.field(default=None, kw_only=True, repr=False, metadata=FROM_ROWS)
    spreads: jax.Array | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata=FROM_ROWS
    )

    centred: ClassVar[bool] = True

    def has_learnt_prior(self) -> bool:
        return self.centred

    def trains_on(self, loss: Loss) -> str | None:
        return self.inner.trains_on(loss) if can(self.inner, HasOwnObjective) else None

    def coded_part(self, params: PyTree) -> tuple[PyTree, PyTree]:
        """A model's own weights, which are coded as their differences from the centre's."""
        centre = self._own_part()
        return {name: params[name] for name in centre} if type(centre) is dict else params, centre

    def describe(self) -> str:
        scales = "" if self.scales == _SCALES else f", scales={self.scales}"
        return f"Centred({describe(self.inner)}{scales})"

    def requirements(self) -> list[Requirement]:
        in_jax = can(self.inner, ModelClass) and not on_host(self.inner)
        return [
            (in_jax, "inner must be a JAX model class. For any other, use bj.Holdout()."),
            probability("share", self.share, 0.5),
            whole("steps", self.steps, 0),
            *requirements_of(self.inner),
        ]

    def default_loss(self) -> Loss | None:
        return default_loss_of(self.inner)

    def label_count(self, x: jax.Array) -> int | None:
        return label_count_of(self.inner, x)

    def sharing_key(self) -> Hashable:
        return sharing_key_of(self.inner)

    def missing(self, ability: str, loss: Loss) -> str | None:
        return missing_for(self.inner, ability, loss) if ability == "fit" else None

    def missing_prior(self, loss: Loss) -> str | None:
        return bad_scales("scales", self.scales)

    def reserve(self) -> float:
        """The share of rows that the class asks to have set aside for `shape`."""
        return self.share if self.centre is None else 0.0

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array) -> Self:
        """Return a copy whose prior is centred on a fit to `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        if self.centre is not None or data is None:
            return self
        shaping_key, fit_key, probe_key = jax.random.split(key, 3)
        inner = shaped_on(self.inner, data, loss, shaping_key)
        centre = pack(inner.fit(data, loss=loss, key=fit_key))
        fitted = dataclasses.replace(self, inner=inner, centre=centre)
        return dataclasses.replace(fitted, spreads=fitted._spreads(data, loss, probe_key))

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The inner class's fit: to the rows that shaped this class, if any did."""
        if self.centre is None:
            return self.inner.fit(data, loss=loss, key=key)
        return unpack(self.centre)

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The inner class's outputs."""
        both_dicts = type(params) is dict and type(self.centre) is dict
        return self.inner.apply(self.centre | params if both_dicts else params, x)

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """The centre, and draws from a Gaussian for each scale, trained on the bound."""
        if self.spreads is None:
            raise ValueError(
                "The prior is not fixed yet. Use the class that `shape(rows)` returns."
            )
        start = self._own_part()
        weights = Weights(start)
        drawn = particles_around(
            weights.vector(start),
            weights.each(self.spreads),
            self.scales,
            weights.model,
            self.apply,
            data,
            sampler="gaussian",
            steps=self.steps,
            loss=loss,
            request=dataclasses.replace(request, count=request.count - 1),
            key=key,
        )
        params = jax.tree.map(
            lambda one, others: jnp.concatenate([one[None], others]), pack(start), drawn.params
        )
        log_weights = jnp.append(
            math.log(CENTRE_WEIGHT), drawn.log_weights + math.log(1 - CENTRE_WEIGHT)
        )
        fixed = jnp.arange(len(log_weights)) == 0
        return Particles(params, round_down(log_weights) - 1e-6, fixed, sampler=drawn.sampler)

    def _own_part(self) -> PyTree:
        centre = unpack(self.centre)
        if type(centre) is not dict:
            return centre
        return {name: part for name, part in centre.items() if name not in _SHARED} or centre

    def _spreads(self, data: Data, loss: Loss, key: jax.Array) -> jax.Array:
        """A standard deviation for each array of weights, so that all move the outputs equally."""
        x, y = leading(tuple(data), _PROBE_ROWS)
        start = self._own_part()
        weights = Weights(start)
        direction = jax.random.rademacher(key, (weights.size,), float)

        def outputs(amounts: jax.Array) -> tuple[jax.Array, jax.Array]:
            moved = weights.model(weights.vector(start) + weights.each(amounts) * direction)
            values = jnp.asarray(self.apply(moved, x), float).reshape(len(y), -1)
            return values, values

        slopes, values = jax.jacfwd(outputs, has_aux=True)(jnp.zeros(len(weights.sizes)))
        is_value = loss.labels is None and values.size == y.size
        size = jnp.square(values - y.reshape(values.shape) if is_value else values).mean()
        effects = len(weights.sizes) * jnp.square(slopes).mean(axis=(0, 1))
        return jax.lax.stop_gradient(jnp.where(effects > 0, jnp.sqrt(size / effects), 0))
