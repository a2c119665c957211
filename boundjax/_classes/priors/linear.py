"""`Logistic` and `Ridge` under the prior N(0, I/penalty), which covers the intercept too."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from boundjax._classes.affine import with_ones
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._numerics.factors import constant_svd
from boundjax._numerics.pytrees import PyTree, Scalar, is_traced, pytree, static
from boundjax._numerics.rounding import epsilon
from boundjax._numerics.settings import full_precision
from boundjax._sampling.gaussian import Gaussian
from boundjax._sampling.samplers import gaussian_draws, smc_particles, trained_particles
from boundjax.losses import Loss

SAMPLERS = ("auto", "smc", "gaussian")

# Past this many rows × (weights + 64 × outputs), SMC takes minutes on a CPU.
_MOST_FOR_SMC = 1_500_000
_TRAINING_STEPS = 1000


def unknown_sampler(sampler: str) -> str | None:
    return None if sampler in SAMPLERS else f"a sampler named {sampler!r} (use one of {SAMPLERS})"


def _improper(penalty: Scalar) -> str | None:
    if jnp.ndim(penalty):
        return "a prior for a penalty that differs by column (wrap it in bj.Centred)"
    if is_traced(penalty) or penalty > 0:
        return None
    return "a proper prior N(0, I/penalty) (set its penalty above 0)"


@pytree
class LogisticSampling:
    """The posterior sampler of `Logistic`.

    `sampler` is `"smc"` for sequential Monte Carlo, `"gaussian"` for a trained Gaussian, or
    `"auto"`, which uses sequential Monte Carlo unless the data is large.
    """

    sampler: str = static(default="auto", kw_only=True)

    if TYPE_CHECKING:

        @property
        def penalty(self) -> PyTree: ...

        def inputs(self, x: jax.Array, params: PyTree = None) -> jax.Array: ...

    def missing_prior(self, loss: Loss) -> str | None:
        return unknown_sampler(self.sampler) or _improper(self.penalty)

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Particles from SMC or a trained Gaussian, both along the axes of the loss's curvature."""
        frozen: PyTree = jax.lax.stop_gradient(self)
        inputs, y = jax.lax.stop_gradient(with_ones(self.inputs(data[0]))), data[1]
        inputs = Rows(data).masked(inputs)
        guess = 0.5 if request.beta is None else jax.lax.stop_gradient(request.beta)
        heat = jnp.clip(guess / 2, 1e-6, 1e3)
        mode = dataclasses.replace(frozen, penalty=frozen.penalty / heat).fit(data, loss=loss)
        centre = jnp.nan_to_num(jnp.concatenate([mode["weights"], mode["intercept"][None]]))
        scores = inputs @ centre
        chances = (
            jax.nn.sigmoid(scores) if scores.ndim == 1 or y.ndim > 1 else jax.nn.softmax(scores)
        )
        curvature = chances * (1 - chances)
        curvature += 0.05 * curvature.mean() + 1e-6
        row_weights = curvature.reshape(len(y), -1).mean(axis=1)
        basis = _axes(inputs * jnp.sqrt(row_weights)[:, None])[2]
        rotated = inputs @ basis * jax.lax.rsqrt(frozen.penalty)

        def outputs(position: jax.Array, rows: jax.Array) -> jax.Array:
            return rows @ position.reshape(centre.shape)

        options: dict[str, PyTree] = {"loss": loss, "request": request, "key": key}
        is_small = len(y) * (centre.size + 64 * loss.width) <= _MOST_FOR_SMC
        if self.sampler == "smc" or (self.sampler == "auto" and is_small):
            particles = smc_particles(
                outputs,
                lambda key: jax.random.normal(key, (centre.size,)),
                Rows(data).replace(rotated),
                **options,
            )
        else:
            precision = 1 + heat * jnp.square(rotated).T @ curvature
            mean = basis.T @ centre * jnp.sqrt(frozen.penalty)
            laplace = Gaussian(mean.ravel(), -jnp.log(precision).ravel() / 2)
            particles = trained_particles(
                outputs, laplace, Rows(data).replace(rotated), steps=_TRAINING_STEPS, **options
            )
        return _as_models(particles, basis, frozen.penalty, centre.shape)


class RidgeSampling:
    """The conjugate posterior of the squared error, reweighted for the loss's clipping."""

    if TYPE_CHECKING:

        @property
        def penalty(self) -> PyTree: ...

        def inputs(self, x: jax.Array, params: PyTree = None) -> jax.Array: ...

    def missing_prior(self, loss: Loss) -> str | None:
        if loss.target_shape:
            return "a posterior for several targets a row (wrap it in bj.Centred)"
        return _improper(self.penalty)

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Conjugate draws for `Squared`; for another loss, a Gaussian trained from there."""
        inputs, y = with_ones(self.inputs(data[0])), jnp.asarray(data[1], float)
        y = y if loss.target_range is None else jnp.clip(y, *loss.target_range)
        left, singular, basis = _axes(inputs)
        along = jnp.matmul(y, left, precision="highest")
        unexplained = jnp.square(y - jnp.matmul(left, along, precision="highest")).sum()
        gains = singular * jax.lax.rsqrt(self.penalty)

        def conjugate(beta: jax.Array) -> Gaussian:
            # In logarithms, since β · gain² may pass the largest float.
            live = (gains > 0) & (beta > 0)
            safe = jnp.where(live, gains, 1)
            log_ratio = jnp.log(jnp.where(beta > 0, beta, 1)) + jnp.log(2) + 2 * jnp.log(safe)
            mean = jnp.where(live, jax.nn.sigmoid(log_ratio) * along / safe, 0)
            return Gaussian(mean, jnp.where(live, -jax.nn.softplus(log_ratio) / 2, 0))

        def squared_error_and_kl(beta: jax.Array) -> tuple[jax.Array, jax.Array]:
            posterior = conjugate(beta)
            scale = jnp.exp(posterior.log_scale)
            missed = jnp.square(along - gains * posterior.mean) + jnp.square(gains * scale)
            kl = ((scale**2 + posterior.mean**2 - 1) / 2 - posterior.log_scale).sum()
            return (unexplained + missed.sum()) / len(y), kl

        span = loss.range[1] if loss.error_power == 2 else jnp.ptp(y) ** 2 + 1e-12
        beta = request.beta
        if beta is None or loss.error_power != 2:
            betas = jnp.geomspace(0.1 / len(y), 30, 96) / span
            errors, kls = jax.vmap(squared_error_and_kl)(betas)
            bounds = jax.vmap(request.objective, (0, 0, None))(errors / span, kls, len(y))
            beta = jax.lax.stop_gradient(betas[jnp.argmin(bounds)])
        posterior = conjugate(jnp.asarray(beta, float))
        if loss.error_power == 2:
            particles = gaussian_draws(posterior, request.count, key, "conjugate")
        else:
            rotated = jax.lax.stop_gradient(inputs @ basis * jax.lax.rsqrt(self.penalty))
            particles = trained_particles(
                lambda position, rows: rows @ position,
                posterior,
                (rotated, data[1]),
                loss=loss,
                request=request,
                steps=_TRAINING_STEPS,
                key=key,
            )
        return _as_models(particles, basis, self.penalty, singular.shape)


def _axes(inputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The SVD, with a full set of right vectors as columns even if there are few rows."""
    rows, columns = inputs.shape
    padded = jnp.pad(inputs, ((0, max(columns - rows, 0)), (0, 0)))
    left, singular, right = constant_svd(padded)
    return left[:rows], singular, right.T


def _as_models(
    particles: Particles, basis: jax.Array, penalty: Scalar, shape: tuple[int, ...]
) -> Particles:
    """Convert particles from the coordinates of `basis` to params of the class.

    The prior is the same in every orthonormal basis, so the basis may depend on the data. Rounding
    leaves it not quite orthonormal, and the log weights are lowered to cover that.
    """
    positions = particles.params
    with full_precision():
        skew = jnp.linalg.norm(basis.T @ basis - jnp.eye(len(basis))) + 8 * epsilon()
        weights = jnp.einsum("ij,nj...->ni...", basis, positions.reshape(-1, *shape))
    slack = skew * (jnp.square(jax.lax.stop_gradient(positions)).sum(axis=1) + positions.shape[1])
    weights *= jax.lax.rsqrt(penalty)
    return dataclasses.replace(
        particles,
        params={"weights": weights[:, :-1], "intercept": weights[:, -1]},
        log_weights=particles.log_weights - slack,
    )
