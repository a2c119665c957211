"""A diagonal Gaussian over any pytree of weights."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.modules import in_mode, is_random_state
from boundjax._numerics.packing import is_array
from boundjax._numerics.pytrees import PyTree, Static, is_static, pytree, static
from boundjax._numerics.rounding import (
    epsilon,
    exp_remainder,
    round_up,
    stored_as,
    upper_sum,
    with_gradient_of,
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

    def kl(self, other: "Gaussian") -> jax.Array:
        """Measure how far this distribution is from another, as PAC-Bayes bounds need.

        Args:
            other: A Gaussian over the same weights, usually the prior.

        Returns:
            The divergence KL(self‖other) in nats, rounded up by about 1e-5 of its value.
        """
        return _kl(of_weights(self), of_weights(other))

    def log_density_ratio(self, other: "Gaussian", weights: PyTree) -> jax.Array:
        """An upper bound on ln self(weights) − ln other(weights), the log ratio of the densities.

        It takes the place of the KL divergence when one draw is certified by the particle
        certificate (G3). A stored weight stands for all the real numbers that round to it, so this
        is the greatest ratio among them. The bound then holds even for a scale below the spacing of
        the floats.

        Args:
            other: A Gaussian over the same weights, usually the prior.
            weights: One draw, shaped like `mean`.

        Returns:
            The bound, in nats. It may be negative.
        """
        weights = hide_settings(_hide_streams(in_mode(weights, "eval")))
        return _log_density_ratio(of_weights(self), of_weights(other), weights)

    def tree_flatten_with_keys(self) -> tuple[list[tuple[object, PyTree]], bool]:
        # Activations and random streams, which `grad` and optax would refuse, are hidden.
        given = {"mean": self.mean, "log_scale": self.log_scale}
        parts = _hide_streams(given)
        if any(map(callable, jax.tree.leaves(parts))):
            parts = jax.tree.map(lambda leaf: Static(leaf) if callable(leaf) else leaf, parts)
        hides = len(jax.tree.leaves(parts)) < len(jax.tree.leaves(given))
        return [
            (jax.tree_util.GetAttrKey(name), parts[name]) for name in ("mean", "log_scale")
        ], hides

    @classmethod
    def tree_unflatten(cls, hides: bool, children: Iterable[PyTree]) -> Self:
        return cls(*(as_model(list(children)) if hides else children))


@pytree
class _Stream:
    """The place of a random key or counter. Its value is dropped, as the rows may have set it."""

    shape: tuple[int, ...] = static()
    dtype: np.dtype = static()


def _hide_streams(model: PyTree) -> PyTree:
    def hidden(node: PyTree) -> PyTree:
        if not is_random_state(node):
            return node
        return jax.tree.map(lambda leaf: _Stream(jnp.shape(leaf), jax.typeof(leaf).dtype), node)

    has_streams = any(map(is_random_state, jax.tree.leaves(model, is_random_state)))
    return jax.tree.map(hidden, model, is_leaf=is_random_state) if has_streams else model


def as_model(weights: PyTree, key: jax.Array | None = None) -> PyTree:
    """The model with its settings back, and with random streams that start at 0 or from `key`."""
    streams = itertools.count()

    def shown(node: PyTree) -> PyTree:
        if not isinstance(node, _Stream):
            return node.value if is_static(node) else node
        if key is None or node.dtype != jnp.uint32:
            return jnp.zeros(node.shape, node.dtype)
        return jax.random.bits(jax.random.fold_in(key, next(streams)), node.shape, node.dtype)

    return jax.tree.map(shown, weights, is_leaf=lambda node: isinstance(node, Static | _Stream))


def hide_settings(model: PyTree) -> PyTree:
    """The model with only its weights as leaves.

    If any leaf is a function, a flag or text, the model follows Equinox's rule, under which a
    Python number is a setting too, such as a rate of dropout.
    """
    if not any(callable(leaf) or isinstance(leaf, bool | str) for leaf in jax.tree.leaves(model)):
        return model
    return jax.tree.map(lambda leaf: leaf if is_array(leaf) else Static(leaf), model)


def of_weights(gaussian: Gaussian) -> Gaussian:
    """The distribution of the models as they predict, with nothing but weights as leaves."""
    if not isinstance(gaussian, Gaussian):
        raise TypeError(f"Expected a Gaussian(mean, log_scale), not {type(gaussian).__name__}.")
    return _spread_over_weights(Gaussian(*in_mode((gaussian.mean, gaussian.log_scale), "eval")))


def _spread_over_weights(gaussian: Gaussian) -> Gaussian:
    mean = hide_settings(_hide_streams(gaussian.mean))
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
    check_alike(posterior.mean, weights, "weights")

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
    check_alike(posterior.mean, prior.mean, "the prior's mean")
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


def check_alike(mean: PyTree, other: PyTree, name: str) -> None:
    ours, theirs = (
        (jax.tree.structure(tree), [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)])
        for tree in (mean, other)
    )
    if ours != theirs:
        raise ValueError(
            f"The structure and shapes of {name} must be those of the posterior's mean, "
            f"{ours}, but they are {theirs}."
        )
