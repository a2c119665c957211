"""A diagonal Gaussian over any pytree of weights."""

import dataclasses
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.modules import in_mode
from boundjax._numerics.pytrees import PyTree, Static
from boundjax._numerics.rounding import (
    epsilon,
    exp_remainder,
    round_up,
    stored_as,
    upper_sum,
    upper_total,
    with_gradient_of,
)
from boundjax._sampling.scale_mixture import ScaleMixture, best_log_scale, price
from boundjax._sampling.weights import (
    as_model,
    as_weights,
    check_alike,
    hide_settings,
    hide_streams,
    outline,
)

# More than the relative error of a few exponentials and products, in units of the type's epsilon.
_TERM_ULPS = 32
_BAD_LOG_SCALE = "log_scale must be one number, or a pytree shaped like mean."


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True)
class Gaussian:
    """A prior or posterior over a model's weights, in which each is an independent normal.

    Each weight follows N(mean, exp(log_scale)²). The object is itself a pytree, so `jax.grad` and
    optax can train it. Train it on `pac_bayes_objective`, and then pass it to `certify_gaussian` or
    `certify_draw`.

    Args:
        mean: A pytree of floating-point arrays. It may hold Equinox or Flax NNX modules, whose
            functions and settings stay as they are. NNX's random streams are not kept.
        log_scale: The logarithm of each weight's standard deviation: one number, or a pytree
            like `mean` (or a prefix of it) whose leaves broadcast to the weights' shapes.

    >>> prior = bj.Gaussian({"w": jnp.zeros(8)}, log_scale=0.0)
    >>> posterior = bj.Gaussian({"w": jnp.ones(8)}, log_scale=0.0)
    >>> print(f"{posterior.kl(prior):.3f}", posterior.sample(jax.random.key(0))["w"].shape)
    4.000 (8,)
    """

    mean: PyTree
    log_scale: PyTree

    def sample(self, key: jax.Array | None = None) -> PyTree:
        """Draw one set of weights.

        Args:
            key: A JAX key; `None` is a fixed one.

        Returns:
            A pytree like `mean`, differentiable in `mean` and `log_scale`. A module stays in its
            mode, and NNX's dropout gets new masks from `key`.
        """
        weights = draw_weights(_spread_over_weights(self), key)
        return as_model(weights, library_key(key, "gaussian streams"))

    def kl(self, other: "Gaussian | ScaleMixture") -> jax.Array:
        """Measure how far this distribution is from another, as PAC-Bayes bounds need.

        Args:
            other: A `Gaussian` or a `ScaleMixture` over the same weights, usually the prior.

        Returns:
            The divergence KL(self‖other) in nats, rounded up by about 1e-5 of its value. For a
            `ScaleMixture` it is a smooth upper bound, which includes the price of the scales.
        """
        posterior = of_weights(self)
        if not isinstance(other, ScaleMixture):
            return _kl(posterior, of_weights(other))
        return upper_total(_kl(posterior, _closest(other, posterior)), price(other))

    def log_density_ratio(self, other: "Gaussian | ScaleMixture", weights: PyTree) -> jax.Array:
        """An upper bound on ln self(weights) − ln other(weights), the log ratio of the densities.

        It takes the place of the KL divergence when one draw is certified by the particle
        certificate (G3). A stored weight stands for all the real numbers that round to it, so this
        is the greatest ratio among them. The bound then holds even for a scale below the spacing of
        the floats.

        Args:
            other: A `Gaussian` or a `ScaleMixture` over the same weights, usually the prior.
            weights: One draw, shaped like `mean`.

        Returns:
            The bound, in nats. It may be negative.
        """
        posterior, weights = of_weights(self), as_weights(weights)
        check_alike(posterior.mean, outline(weights), "weights")
        if not isinstance(other, ScaleMixture):
            return _log_density_ratio(posterior, of_weights(other), weights)
        closest = _closest(other, Gaussian(weights, -np.inf))
        return upper_total(_log_density_ratio(posterior, closest, weights), price(other))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[object, PyTree]], bool]:
        # Activations and random streams, which `grad` and optax would refuse, are hidden.
        given = {"mean": self.mean, "log_scale": self.log_scale}
        parts = hide_streams(given)
        if any(map(callable, jax.tree.leaves(parts))):
            parts = jax.tree.map(lambda leaf: Static(leaf) if callable(leaf) else leaf, parts)
        hides = len(jax.tree.leaves(parts)) < len(jax.tree.leaves(given))
        return [
            (jax.tree_util.GetAttrKey(name), parts[name]) for name in ("mean", "log_scale")
        ], hides

    @classmethod
    def tree_unflatten(cls, hides: bool, children: Iterable[PyTree]) -> Self:
        return cls(*(as_model(list(children)) if hides else children))


def of_weights(gaussian: Gaussian) -> Gaussian:
    """The distribution of the models as they predict, with nothing but weights as leaves."""
    if not isinstance(gaussian, Gaussian):
        raise TypeError(f"Expected a Gaussian(mean, log_scale), not {type(gaussian).__name__}.")
    return _spread_over_weights(Gaussian(*in_mode((gaussian.mean, gaussian.log_scale), "eval")))


def _spread_over_weights(gaussian: Gaussian) -> Gaussian:
    mean = hide_settings(hide_streams(gaussian.mean))
    if mean is gaussian.mean:
        return gaussian

    def spread(log_scale: PyTree, part: PyTree) -> PyTree:
        return jax.tree.map(lambda _: log_scale, part)

    try:
        return Gaussian(
            mean, jax.tree.map(spread, gaussian.log_scale, mean, is_leaf=lambda node: node is None)
        )
    except ValueError as error:
        raise ValueError(_BAD_LOG_SCALE) from error


def weight_leaves(gaussian: Gaussian) -> list[tuple[jax.Array, jax.Array]]:
    """The mean and the log scale of each leaf, both in the leaf's shape."""
    try:
        log_scales = jax.tree.leaves(jax.tree.broadcast(gaussian.log_scale, gaussian.mean))
    except ValueError as error:
        raise ValueError(_BAD_LOG_SCALE) from error
    means = jax.tree.leaves_with_path(gaussian.mean)
    if not any(getattr(mean, "size", 1) for _, mean in means) or len(means) != len(log_scales):
        raise ValueError("mean must hold at least one weight, and log_scale a value for each.")
    leaves = []
    for (path, mean), log_scale in zip(means, log_scales, strict=True):
        name, mean = jax.tree_util.keystr(path), jnp.asarray(mean)
        if not jnp.issubdtype(mean.dtype, jnp.floating):
            raise TypeError(
                f"mean{name} holds {mean.dtype}, but weights are floats. Convert it, or move what "
                "is not a weight into apply."
            )
        try:
            leaves.append((mean, jnp.broadcast_to(jnp.asarray(log_scale, float), mean.shape)))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"log_scale{name} has shape {jnp.shape(log_scale)}, which does not broadcast to "
                f"the mean's {mean.shape}. Pass one number, or one for each weight."
            ) from error
    return leaves


def draw_leaf(mean: jax.Array, log_scale: jax.Array, noise: jax.Array) -> jax.Array:
    """Half precision is too coarse for the noise, so only the sum is rounded to the mean's type."""
    return stored_as(mean + jnp.exp(log_scale) * noise.reshape(mean.shape), mean.dtype)


def draw_weights(gaussian: Gaussian, key: jax.Array | None) -> PyTree:
    """One draw from a Gaussian that holds nothing but weights."""
    return _sample(gaussian, library_key(key, "gaussian sample"))


@compiled()
def _sample(gaussian: Gaussian, key: jax.Array) -> PyTree:
    leaves = weight_leaves(gaussian)
    ends = np.cumsum([mean.size for mean, _ in leaves])
    noises = jnp.split(jax.random.normal(key, (ends[-1],), float), ends[:-1])
    drawn = (draw_leaf(*leaf, noise) for leaf, noise in zip(leaves, noises, strict=True))
    return jax.tree.unflatten(jax.tree.structure(gaussian.mean), drawn)


def check_prior(posterior: Gaussian, prior: Gaussian | ScaleMixture) -> None:
    """Refuse a prior over other weights than the posterior's."""
    if isinstance(prior, ScaleMixture):
        check_alike(posterior.mean, prior._outline, "the prior's `like`")
    else:
        check_alike(posterior.mean, outline(prior.mean), "the prior's mean")


@compiled()
def _closest(prior: ScaleMixture, gaussian: Gaussian) -> Gaussian:
    """The Gaussian that stands in for the mixture. G7 holds however its scales are rounded."""
    check_prior(gaussian, prior)
    leaves, structure = weight_leaves(gaussian), jax.tree.structure(gaussian.mean)
    zeros = [jnp.zeros(mean.shape) for mean, _ in leaves]
    best = [best_log_scale(mean, jnp.exp(2 * log_scale)) for mean, log_scale in leaves]
    return Gaussian(jax.tree.unflatten(structure, zeros), jax.tree.unflatten(structure, best))


@compiled()
def _kl(posterior: Gaussian, prior: Gaussian) -> jax.Array:
    def of_leaf(log_ratio: jax.Array, shift: jax.Array) -> jax.Array:
        # Both parts are positive, so nothing cancels however close the two Gaussians are. The
        # factor covers the rounding of a large exponent, which the exponential magnifies.
        widening = exp_remainder(2 * log_ratio) * (1 + epsilon() * jax.nn.relu(log_ratio))
        return _total((widening + shift**2).ravel() / 2)

    sums = [of_leaf(*leaf) for leaf in _differences(posterior, prior) if leaf[0].size]
    return round_up(_total(jnp.stack(sums)), _TERM_ULPS)


@compiled()
def _log_density_ratio(posterior: Gaussian, prior: Gaussian, weights: PyTree) -> jax.Array:
    log_ratio, shift = _joined(_differences(posterior, prior))

    def in_scales(
        leaf: tuple[jax.Array, jax.Array], weight: ArrayLike
    ) -> tuple[jax.Array, jax.Array]:
        (mean, log_scale), weight = leaf, jnp.asarray(weight, float)
        floats = jnp.finfo(mean.dtype)
        spacing = float(floats.eps) * (abs(weight) + float(floats.tiny))
        return (weight - mean) * jnp.exp(-log_scale), spacing * jnp.exp(-log_scale)

    # The weight is z scales from the posterior's mean, and z + gap from the prior's.
    z, spacing = _joined(map(in_scales, weight_leaves(posterior), jax.tree.leaves(weights)))
    stretch, curvature = z * jnp.expm1(log_ratio), jnp.expm1(2 * log_ratio)
    gap = stretch + shift
    ratio = gap * (z + gap / 2) - log_ratio

    # The ratio is a parabola in z. This is the most that it rises within rounding of the weight.
    reach = spacing + 4 * epsilon() * abs(z)
    slope = abs(z * curvature + shift * jnp.exp(log_ratio))
    rise = reach * (slope + jax.nn.relu(curvature) * reach / 2)

    size = abs(stretch) + abs(shift)
    magnitude = abs(log_ratio) + size * (abs(z) + size) + rise
    error = (_TERM_ULPS + 2 * jax.nn.relu(log_ratio)) * epsilon() * magnitude
    return _total(with_gradient_of(ratio + rise + error, ratio))


def _differences(posterior: Gaussian, prior: Gaussian) -> list[tuple[jax.Array, jax.Array]]:
    """For each weight, the log of the scales' ratio, and the means' distance in prior scales."""
    pairs = zip(weight_leaves(posterior), weight_leaves(prior), strict=True)
    check_prior(posterior, prior)
    return [
        (log_scale - log_spread, (mean.astype(float) - centre) * jnp.exp(-log_spread))
        for (mean, log_scale), (centre, log_spread) in pairs
    ]


def _joined(leaves: Iterable[tuple[jax.Array, ...]]) -> list[jax.Array]:
    """One vector for each quantity, so that what follows is compiled once and not once a leaf."""
    return [jnp.concatenate(parts, axis=None) for parts in zip(*leaves, strict=True)]


def _total(terms: jax.Array) -> jax.Array:
    """The sum from above; infinite where it would be NaN."""
    total = with_gradient_of(upper_sum(jax.lax.stop_gradient(terms)), terms.sum())
    return jnp.where(total > -jnp.inf, total, jnp.inf)
