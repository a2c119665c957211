"""Certificates for a Gaussian that the user trained: of its mean risk, or of one draw."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from boundjax._api.network_inputs import Inputs, checked_inputs
from boundjax._contracts.outputs import Apply, row_losses, row_outputs
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar, is_traced
from boundjax._numerics.requirements import enforce, whole
from boundjax._numerics.resources import DEFAULT_MEMORY, largest_array
from boundjax._numerics.rounding import as_float, log_inverse, upper_total
from boundjax._sampling.gaussian import Gaussian, draw_weights
from boundjax._sampling.gaussian_forward import sampled_forward
from boundjax._sampling.scale_mixture import ScaleMixture
from boundjax._sampling.weights import as_model
from boundjax.bounds import (
    Certificate,
    Status,
    gaussian_certificate,
    pac_bayes_certificate,
    upper_mean,
)
from boundjax.losses import Loss

DEFAULT_DRAWS = 2**19
MAX_PASSES = 2**24
SAMPLING_SHARE = 0.2

_MOST_AT_ONCE = 1024
_HELD_AT_ONCE = 8


def certify_gaussian(
    apply: Apply,
    posterior: Gaussian,
    prior: Gaussian | ScaleMixture,
    data: RawInput,
    *,
    loss: Loss,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    passes: int | None = None,
    labels: RawInput = None,
    q: Scalar = 1.0,
    memory: int = DEFAULT_MEMORY,
    repeats: str = "auto",
) -> Certificate:
    """Certify a stochastic network, which draws new weights from `posterior` for each prediction.

    This is the sampled PAC-Bayes bound (G4). The network is run `passes` times on every row, each
    time with its own draw. A fifth of `delta` covers the error of that sampling, and the rest goes
    to the PAC-Bayes-kl bound (G2). Any `apply` is valid. Dense layers are faster, because they need
    one random number for each output rather than one for each weight.

    Args:
        apply: `apply(weights, x) -> outputs`, for a batch of rows, each on its own. Flax NNX and
            Equinox modules reach it in evaluation mode.
        posterior: The trained Gaussian; it may depend on the rows in any way.
        prior: A `ScaleMixture` over the same weights, or a Gaussian that did not see these rows.
        data: The certifying rows `(x, y)`, or a `Split`, whose `certify` rows are used.
        loss: The bounded loss to certify. A regression loss needs its range.
        delta: The chance that the certificate fails, the sampling included.
        key: The JAX key for the draws; `None` is a fixed key.
        passes: The number of draws for each row. The default gives about half a million in all.
        labels: The labels that the outputs score, if they are not 0, 1, … or those in y.
        q: This call's share of `delta`, if you make several calls on these rows. The shares must
            sum to at most 1. The cost is included in the certificate's `inputs["kl"]`.
        memory: Roughly how many bytes of scratch space to use. The draws do not depend on it.
        repeats: As for `select`.

    Returns:
        A `Certificate` of the true risk, averaged over draws of the weights.

    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> posterior, prior = bj.Gaussian(jnp.array([3.0]), 0.0), bj.Gaussian(jnp.zeros(1), 0.0)
    >>> certificate = bj.certify_gaussian(
    ...     lambda w, x: x @ w, posterior, prior, (x, x[:, 0] > 0), loss=bj.losses.ZeroOne()
    ... )
    >>> print(f"{certificate.bound:.2f}")
    0.02
    """
    enforce([whole("memory", memory)])
    if passes is not None:
        enforce([whole("passes", passes, 1, MAX_PASSES)])
    inputs = checked_inputs(apply, posterior, prior, data, loss, labels, delta, q, repeats)
    key, kl = library_key(key, "gaussian passes"), posterior.kl(prior)

    def certify(inputs: Inputs) -> Certificate:
        count = passes or -(-DEFAULT_DRAWS // len(inputs.y))
        mean = _sampled_mean(inputs, key, count, memory)
        return _of_mean_risk(mean, kl, count, _setting(inputs))

    return inputs.under_both_readings(certify)


def certify_draw(
    apply: Apply,
    posterior: Gaussian,
    prior: Gaussian | ScaleMixture,
    data: RawInput,
    *,
    loss: Loss,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: RawInput = None,
    q: Scalar = 1.0,
    repeats: str = "auto",
) -> tuple[PyTree, Certificate]:
    """Draw one network from `posterior`, and certify that ordinary, deterministic model.

    This is the particle certificate (G3) for one draw w. It is the PAC-Bayes-kl bound with
    ln(posterior(w) / prior(w)) + ln(1/q) as the divergence, and takes one pass over the rows.

    The arguments are those of `certify_gaussian`. To keep the best of k draws, give each `q=1/k`.

    The certificate is for `apply` at full precision. On a GPU, predict under
    `jax.default_matmul_precision("highest")`, or the outputs may differ from the certified ones.

    Returns:
        The weights, with any modules in evaluation mode, and their certificate.

    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> posterior, prior = bj.Gaussian(jnp.array([3.0]), 0.0), bj.Gaussian(jnp.zeros(1), 0.0)
    >>> weights, certificate = bj.certify_draw(
    ...     lambda w, x: x @ w, posterior, prior, (x, x[:, 0] > 0), loss=bj.losses.ZeroOne()
    ... )
    >>> weights.shape, bool(certificate.bound < 0.03)
    ((1,), True)
    """
    inputs = checked_inputs(apply, posterior, prior, data, loss, labels, delta, q, repeats)
    posterior = inputs.posterior
    weights = draw_weights(posterior, _own_key(posterior, library_key(key, "gaussian draw")))
    # Under jit, the barrier makes the weights that are scored the very ones that are returned.
    weights = jax.lax.optimization_barrier(weights) if is_traced(weights) else weights
    cost = posterior.log_density_ratio(prior, weights)
    return as_model(weights), inputs.under_both_readings(
        lambda inputs: _of_draw(_mean_loss(inputs, weights), cost, _setting(inputs))
    )


@compiled()
def _own_key(posterior: Gaussian, key: jax.Array) -> jax.Array:
    """A key that depends on the posterior, so that training cannot fit one known draw."""
    leaves = (jnp.asarray(leaf, jnp.float32) for leaf in jax.tree.leaves(posterior))
    return jax.random.fold_in(key, sum(leaf.view(jnp.uint32).sum() for leaf in leaves))


@compiled("passes", "memory", may_hurry=False)
def _sampled_mean(inputs: Inputs, key: jax.Array, passes: int, memory: int) -> jax.Array:
    first = jax.tree.map(lambda leaf: leaf[0], inputs.x)
    forward = sampled_forward(inputs.outputs, inputs.posterior, first)
    at_once = min(memory // _bytes_per_draw(forward, key, first), _MOST_AT_ONCE)

    def mean_over_passes(item: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        row_key, row, target = item

        def loss_of_draw(key: jax.Array) -> jax.Array:
            return row_losses(inputs.loss, jnp.atleast_1d(forward(key, row)), target[None])[0]

        # The passes share the row, so a dense first layer's products are computed only once.
        return upper_mean(map_in_chunks(loss_of_draw, jax.random.split(row_key, passes), at_once))

    items = jax.random.split(key, len(inputs.y)), inputs.x, inputs.y
    return upper_mean(map_in_chunks(mean_over_passes, items, at_once // passes))


@compiled()
def _mean_loss(inputs: Inputs, weights: PyTree) -> jax.Array:
    outputs = row_outputs(inputs.outputs, weights, inputs.x)
    return upper_mean(row_losses(inputs.loss, outputs, inputs.y))


class _Setting(NamedTuple):
    """What the theorems take besides the network's numbers, so that they are compiled only once."""

    shared: dict[str, PyTree]
    q: Scalar
    status: jax.Array


def _setting(inputs: Inputs) -> _Setting:
    low, high = inputs.loss.range
    shared = {"n": len(inputs.y), "delta": inputs.delta, "low": low, "high": high}
    return _Setting(shared, inputs.q, inputs.status)


@compiled()
def _of_mean_risk(mean: jax.Array, kl: jax.Array, passes: int, setting: _Setting) -> Certificate:
    # Both steps must fail with q times their usual probability. The sampling step's share is
    # multiplied by q directly. That leaves too much of δ for the PAC-Bayes step, so the surplus and
    # ln(1/q) are both added to the divergence.
    share = SAMPLING_SHARE * jnp.where(setting.q > 0, setting.q, 1)
    left_over = jnp.log1p((SAMPLING_SHARE - share) / (1 - SAMPLING_SHARE))
    kl = upper_total(kl, log_inverse(as_float(setting.q)), left_over)
    certificate = gaussian_certificate(
        mean, kl, passes=passes, sampling_share=share, **setting.shared
    )
    return _voided(certificate, setting.status)


@compiled()
def _of_draw(mean: jax.Array, cost: jax.Array, setting: _Setting) -> Certificate:
    cost = upper_total(cost, log_inverse(as_float(setting.q)))
    return _voided(
        pac_bayes_certificate(mean, cost, theorem="G3", **setting.shared), setting.status
    )


def _voided(certificate: Certificate, status: jax.Array) -> Certificate:
    """Void the certificate if an argument was bad, and report that as the cause."""
    own = jnp.where(status == Status.OK, certificate.status, Status.OK)
    return dataclasses.replace(certificate, status=own).voided(status)


def _bytes_per_draw(forward: Callable[..., jax.Array], key: jax.Array, row: jax.Array) -> int:
    """Estimate the memory that one draw needs, as a multiple of its largest array."""
    # Trace a whole batch, so that arrays which the draws share are divided among them.
    batch = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct((_MOST_AT_ONCE, *a.shape), a.dtype), (key, row)
    )
    program = jax.make_jaxpr(jax.vmap(forward))(*batch)
    return max(_HELD_AT_ONCE * largest_array(program.jaxpr) // _MOST_AT_ONCE, 1)
