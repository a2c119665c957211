"""Certificates for a Gaussian trained in the user's own loop: of its mean risk, or of one draw."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import subjaxprs

from boundjax._core.keys import library_key
from boundjax._core.resources import DEFAULT_MEMORY
from boundjax._core.rows import map_in_chunks, row_outputs
from boundjax._posterior.gaussian import Gaussian
from boundjax._posterior.gaussian_forward import Apply, sampled_forward
from boundjax._posterior.gaussian_inputs import Inputs, checked_inputs
from boundjax._pytree import PyTree, Scalar
from boundjax._requirements import enforce, whole
from boundjax.bounds import (
    Certificate,
    Status,
    gaussian_certificate,
    pac_bayes_certificate,
    upper_mean,
)
from boundjax.bounds._rounding import log_inverse, upper_total
from boundjax.losses import Loss

DEFAULT_DRAWS = 2**19
MAX_PASSES = 2**24
SAMPLING_SHARE = 0.2

_MOST_AT_ONCE = 4096


def certify_gaussian(
    apply: Apply,
    posterior: Gaussian,
    prior: Gaussian,
    data: Any,
    *,
    loss: Loss,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    passes: int | None = None,
    labels: Any = None,
    q: Scalar = 1.0,
    memory: int = DEFAULT_MEMORY,
) -> Certificate:
    """Certify the mean risk of a network whose weights are drawn from `posterior` (G4).

    Every row of every pass has its own draw. With δ' = δ/5, the mean loss gives
    r = kl⁻¹(mean, ln(1/(qδ')) / (n·passes)), and the bound is
    kl⁻¹(r, (KL + ln(2√n / (q(δ − δ')))) / n). Any `apply` is valid. Dense layers are recognised,
    and cost a draw for each output in place of one for each weight.

    Args:
        apply: `apply(weights, x) -> outputs`, for a batch of rows.
        posterior: The trained Gaussian; it may depend on the rows in any way.
        prior: A Gaussian over the same weights that does not depend on these rows.
        data: The certifying rows `(x, y)`, or a `Split`, whose `certify` rows are used.
        loss: The bounded loss to certify. A regression loss needs its range.
        delta: The chance that the certificate fails, the sampling included.
        key: For the draws.
        passes: Draws for each row; by default enough for about half a million in all.
        labels: The labels that the outputs score, if they are not 0, 1, … or those in y.
        q: This call's weight among all that you make on these rows; the weights sum to at most 1.
            Its price is included in the certificate's `inputs["kl"]`.
        memory: Roughly how many bytes of scratch space to use. The draws do not depend on it.

    >>> from boundjax.losses import ZeroOne
    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> posterior, prior = Gaussian(jnp.array([3.0]), 0.0), Gaussian(jnp.zeros(1), 0.0)
    >>> certificate = certify_gaussian(
    ...     lambda w, x: x @ w, posterior, prior, (x, x[:, 0] > 0), loss=ZeroOne()
    ... )
    >>> print(f"{certificate.bound:.2f}")
    0.02
    """
    enforce([whole("memory", memory)])
    if passes is not None:
        enforce([whole("passes", passes, 1, MAX_PASSES)])
    inputs = checked_inputs(apply, posterior, prior, data, loss, labels, delta, q)
    passes = passes or -(-DEFAULT_DRAWS // len(inputs.y))
    return _certify_gaussian(inputs, library_key(key, "gaussian passes"), passes, memory)


def certify_draw(
    apply: Apply,
    posterior: Gaussian,
    prior: Gaussian,
    data: Any,
    *,
    loss: Loss,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: Any = None,
    q: Scalar = 1.0,
) -> tuple[PyTree, Certificate]:
    """Draw one network from `posterior`, and certify that ordinary, deterministic model (G3).

    The bound is kl⁻¹(P_n g, (ln(posterior(w) / prior(w)) + ln(2√n / (qδ))) / n) for the drawn
    weights w, and takes one pass over the rows. The arguments are those of `certify_gaussian`.
    To keep the best of k draws, pass `q=1/k` for each.

    Returns:
        The weights, and their certificate.

    >>> from boundjax.losses import ZeroOne
    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> posterior, prior = Gaussian(jnp.array([3.0]), 0.0), Gaussian(jnp.zeros(1), 0.0)
    >>> weights, certificate = certify_draw(
    ...     lambda w, x: x @ w, posterior, prior, (x, x[:, 0] > 0), loss=ZeroOne()
    ... )
    >>> weights.shape, bool(certificate.bound < 0.03)
    ((1,), True)
    """
    inputs = checked_inputs(apply, posterior, prior, data, loss, labels, delta, q)
    return _certify_draw(inputs, library_key(key, "gaussian draw"))


@functools.partial(jax.jit, static_argnames=("passes", "memory"))
def _certify_gaussian(inputs: Inputs, key: jax.Array, passes: int, memory: int) -> Certificate:
    forward = sampled_forward(inputs.apply, inputs.posterior, inputs.x[0])
    at_once = min(memory // _bytes_per_draw(forward, key, inputs.x[0]), _MOST_AT_ONCE)

    def mean_over_passes(item: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        row_key, row, target = item

        def loss_of_draw(key: jax.Array) -> jax.Array:
            return _checked_losses(inputs.loss, jnp.atleast_1d(forward(key, row)), target[None])[0]

        # The passes share the row, so a dense first layer's products are computed only once.
        return upper_mean(map_in_chunks(loss_of_draw, jax.random.split(row_key, passes), at_once))

    n, (low, high) = len(inputs.y), inputs.loss.range
    items = jax.random.split(key, n), inputs.x, inputs.y
    mean = upper_mean(map_in_chunks(mean_over_passes, items, at_once // passes))

    # Both steps must run at q times their level. The sampling's share takes its factor directly;
    # what that leaves over for G2 is taken back, with G2's own factor, through the divergence.
    share = SAMPLING_SHARE * jnp.where(inputs.q > 0, inputs.q, 1)
    left_over = jnp.log1p((SAMPLING_SHARE - share) / (1 - SAMPLING_SHARE))
    kl = upper_total(inputs.posterior.kl(inputs.prior), _price(inputs.q), left_over)
    certificate = gaussian_certificate(
        mean, kl, n=n, passes=passes, delta=inputs.delta, sampling_share=share, low=low, high=high
    )
    return _voided(certificate, inputs.status)


@jax.jit
def _certify_draw(inputs: Inputs, key: jax.Array) -> tuple[PyTree, Certificate]:
    # The barrier makes the weights that are scored the very ones that are returned.
    weights = jax.lax.optimization_barrier(inputs.posterior.sample(key))
    losses = _checked_losses(inputs.loss, row_outputs(inputs.apply, weights, inputs.x), inputs.y)
    cost = upper_total(inputs.posterior.log_density_ratio(inputs.prior, weights), _price(inputs.q))
    low, high = inputs.loss.range
    certificate = pac_bayes_certificate(
        upper_mean(losses),
        cost,
        n=len(losses),
        delta=inputs.delta,
        low=low,
        high=high,
        theorem="G3",
    )
    return weights, _voided(certificate, inputs.status)


def _price(q: Scalar) -> jax.Array:
    return log_inverse(jnp.asarray(q, float))


def _checked_losses(loss: Loss, outputs: jax.Array, y: jax.Array) -> jax.Array:
    """Each row's loss, or NaN if it is out of range, so that no mean can hide it."""
    losses, (low, high) = loss(outputs, y), loss.range
    return jnp.where((losses >= low) & (losses <= high), losses, jnp.nan)


def _voided(certificate: Certificate, status: jax.Array) -> Certificate:
    """A bad argument is the cause, whatever else it made fail."""
    own = jnp.where(status == Status.OK, certificate.status, Status.OK)
    return dataclasses.replace(certificate, status=own).voided(status)


def _bytes_per_draw(forward: Callable[..., jax.Array], key: jax.Array, row: jax.Array) -> int:
    """The size of every intermediate value of one draw: more than is ever held at one time."""

    def size(jaxpr: Any) -> int:
        results = [variable.aval for equation in jaxpr.eqns for variable in equation.outvars]
        own = sum(
            result.size * result.dtype.itemsize for result in results if hasattr(result, "size")
        )
        return own + sum(map(size, subjaxprs(jaxpr)))

    batch = [jax.ShapeDtypeStruct((_MOST_AT_ONCE, *part.shape), part.dtype) for part in (key, row)]
    return max(size(jax.make_jaxpr(jax.vmap(forward))(*batch).jaxpr) // _MOST_AT_ONCE, 1)
