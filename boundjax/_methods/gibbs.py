"""Selection by the Gibbs posterior (G1), with the particle certificate (G3)."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple, cast

import chex
import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import innermost
from boundjax._contracts.clipping import clipped_count, hidden_losses
from boundjax._contracts.outputs import losses_of, row_outputs
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import (
    Data,
    HasParticles,
    ModelClass,
)
from boundjax._data.copies import certify_both
from boundjax._data.rows import Rows
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import Job, Runs, fit_all
from boundjax._methods.method import Method, Outcome, reserve_requirement
from boundjax._methods.validation import resolve_inequality
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, PyTree, Scalar, is_traced, pytree, stack, static
from boundjax._numerics.requirements import Requirement, enforce, one_of, positive, whole
from boundjax._numerics.rounding import epsilon, upper_mean_of_first
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import first_fault, joined
from boundjax._results.assumptions import assumptions_for
from boundjax._results.posterior import Posterior, picked
from boundjax._sampling.averaging import erring_weight
from boundjax._sampling.particles import BLOCK, effective_size, map_particles, normalised
from boundjax._sampling.scored import ScoredParticles, best_beta, certify_best, certify_mean
from boundjax.bounds import (
    Certificate,
    Status,
    rank_by_bound,
    round_up,
    summarise_losses,
    tandem_certificate,
    upper_mean,
)
from boundjax.losses import ClippedLoss, Loss

MAX_PARTICLES = 2**16

_LOSSES_AT_ONCE = 2**18
_OWN_DELTA = (
    "This certificate holds with probability 1 − δ. If you also report another certificate of the "
    "same posterior, the two hold together with probability 1 − 2δ."
)


@pytree
class Gibbs(Method):
    """Select by PAC-Bayes: sample models that fit the data well, and choose the best certified.

    Models are drawn from the Gibbs posterior, which weights a model by its prior probability times
    exp(−β · its total loss on the certifying rows). The result's `posterior` holds the class
    weights, the evidences, the draws and their average. Its certificates and the `Selection`'s all
    hold together, even if a sampler mixed badly.

    Args:
        beta: The inverse temperature β, for the loss in its own units. A larger β favours low loss
            over the prior. `None` takes the β with the least bound.
        reserve: The share of rows set aside to set up the classes, such as their scaling, grid or
            prior. `None` takes the share that the classes ask for.
        particles: How many models a sampler draws from each class.
        inequality: How single models are certified. `"kl"` is the particle certificate (G3).
            `"tail"` is the single-particle bound (G6), which is tighter but leaves only a tenth of
            δ for the certificates of posterior means. `"auto"` is `"tail"` if a class has a prior
            that is centred on the reserved rows, and `"kl"` otherwise.
        mesh: Devices to spread the particles over.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> result = bj.select(family, (x, x > 0.5), method=bj.Gibbs(), loss=bj.losses.ZeroOne())
    >>> int(result.posterior.class_weights.argmax())
    1
    """

    beta: Scalar | None = None
    reserve: float | None = static(default=None)
    particles: int = static(default=64, kw_only=True)
    inequality: str = static(default="auto", kw_only=True)
    mesh: jax.sharding.Mesh | None = static(default=None, kw_only=True)

    retrains: ClassVar[bool] = True

    def adapted(self, member: ModelClass) -> ModelClass:
        return Candidate(member).with_prior()

    scores_every_row: ClassVar[bool] = True

    def fit_share(self, wanted: float) -> float:
        return wanted if self.reserve is None else self.reserve

    def requirements(self, loss: Loss) -> list[Requirement]:
        is_mesh = self.mesh is None or isinstance(self.mesh, jax.sharding.Mesh)
        return [
            *([] if self.beta is None else [positive("beta", self.beta, or_zero=True)]),
            reserve_requirement(self.reserve),
            whole("particles", self.particles, 1, MAX_PARTICLES),
            one_of("inequality", self.inequality, ("auto", "kl", "tail")),
            (is_mesh, f"mesh must be a jax.sharding.Mesh or None, but it is {self.mesh!r}."),
        ]

    def obstacle(self, member: ModelClass, loss: Loss) -> str | None:
        if lack := super().obstacle(member, loss):
            return lack
        if (candidate := Candidate(member)).particles:
            return candidate.missing_prior(loss)
        if candidate.on_host:
            return "a prior over its models"
        return "a prior over its models (bj.Centred gives one to any class with weights)"

    def run(self, problem: Problem) -> Outcome:
        task = problem.task
        valid = enforce(self.requirements(task.loss))
        status = joined(problem.status, first_fault((valid, Status.BAD_HYPERPARAMETER)))
        problem = dataclasses.replace(problem, status=status)
        beta = self.beta
        if is_traced(beta):
            beta = jnp.where(valid, beta, 1.0)  # type: ignore[arg-type]
        elif beta is not None:
            beta = min(float(beta), float(np.finfo(float_dtype()).max))
        request = Request(beta, task.delta, self.particles, self.mesh)
        inequality = self._inequality(problem)
        sampling = _Sampling(request, inequality, problem._chose_range)
        runs = fit_all(Job.of(problem), _sample_and_score, sampling, ability="particles")
        scored = _gather_scores(runs, problem, inequality)
        numbers, certificates, columns = _summarise(
            scored,
            beta,
            runs.stacked(lambda result: (result[0].acceptance, result[0].variance)),
            np.array([result is not None and _is_exact(result[0]) for result in runs.results]),
        )
        expected = numbers.pop("expected_certificate").assuming(
            *assumptions_for(task.loss, runs.classes), *problem.assumptions
        )
        particles = runs.each(lambda result: result[0].params)
        tandem = None
        if scored.enumerated and task.loss.is_zero_one:
            tandem = _tandem(scored, numbers["weights"], runs.classes, particles, problem)
        posterior = Posterior(
            **numbers,
            expected_certificate=expected,
            particles=particles,
            classes=runs.classes,
            loss=task.loss,
            _scored=scored,
            _tandem=tandem,
            names=problem.family.names,
            samplers=tuple(name or "none" for name in runs.each(lambda result: result[0].sampler)),
            _errors=runs.errors,
            _features=problem.features,
        )
        fits, criterion = picked(particles, columns), rank_by_bound(certificates)
        return Outcome(runs.classes, fits, certificates, criterion, runs.errors, posterior)

    def _inequality(self, problem: Problem) -> str:
        centred = any(Candidate(member).has_learnt_prior() for member in problem.family)
        if self.inequality == "kl" or (self.inequality == "auto" and not centred):
            return "kl"
        return resolve_inequality("auto", counts_errors=problem.task.loss.is_zero_one)


@pytree
class _Sampling:
    request: Request
    inequality: str = static()
    chose_range: bool = static()


class _Scores(NamedTuple):
    """One class's row of `ScoredParticles`."""

    log_weights: jax.Array
    risks: jax.Array
    fixed: jax.Array
    summaries: dict[str, jax.Array]
    distinct: tuple[jax.Array, dict[str, jax.Array]] | None
    clipping: jax.Array | None


def _sample_and_score(
    member: ModelClass, task: Task, sampling: _Sampling
) -> tuple[Particles, _Scores, jax.Array]:
    data, loss = Rows(task.certify), task.loss
    (x, y), rows = data, data.size
    particles = cast(HasParticles, member).particles(
        data.readings()[0], loss=loss, key=task.key, request=sampling.request
    )
    log_weights = jnp.asarray(particles.log_weights, float)
    counts = {np.shape(leaf)[:1] for leaf in jax.tree.leaves(particles.params)}
    if log_weights.ndim != 1 or counts != {log_weights.shape}:
        raise ValueError("Particles needs params stacked on axis 0, and one log weight for each.")

    def summarised(losses: jax.Array, n: int | jax.Array) -> tuple[PyTree, jax.Array]:
        risk, summary, in_range = summarise_losses(losses, n, *loss.range, sampling.inequality)
        # Errors are counted exactly, which also spares the longer way to a mean.
        return (upper_mean_of_first(losses, n) if losses.dtype == bool else risk, summary), in_range

    def score(model: PyTree) -> tuple[PyTree, ...]:
        outputs = row_outputs(member.apply, model, x)
        losses, diverged = losses_of(loss, outputs, y)
        distinct = excess = None
        if data.counted is not None:
            distinct = summarised(losses[data.counted], len(data.counted))[0]
        if sampling.chose_range:
            excess = upper_mean_of_first(hidden_losses(cast(ClippedLoss, loss), outputs, y), rows)
        return *summarised(losses, rows), diverged, distinct, excess

    block = max(BLOCK, _LOSSES_AT_ONCE // len(y)) if _is_exact(particles) else BLOCK
    (risks, summaries), in_range, diverged, *amendments = map_particles(
        score, particles.params, sampling.request.mesh, block
    )
    # Dropping a particle is safe, because the others remain properly weighted.
    kept = ~diverged & jnp.isfinite(log_weights)
    status = first_fault(
        (kept.any(), Status.FIT_FAILED), ((in_range | ~kept).all(), Status.BAD_LOSSES)
    )
    fixed = jnp.broadcast_to(particles.fixed, kept.shape)
    scores = _Scores(jnp.where(kept, log_weights, -jnp.inf), risks, fixed, summaries, *amendments)
    return particles, scores, status


def _is_exact(particles: Particles) -> bool:
    return particles.sampler == "enumeration" or particles.factors is not None


def _gather_scores(runs: Runs, problem: Problem, inequality: str) -> ScoredParticles:
    found = [result for result in runs.results if result is not None]
    width = max(len(scores.risks) for _, scores, _ in found)

    def padded(values: Array, fill: float) -> Array:
        pad: Callable[..., Array] = jnp.pad if is_traced(values) else np.pad
        widths = [(0, width - len(values))] + [(0, 0)] * (values.ndim - 1)
        return pad(values, widths, constant_values=fill)

    def row(result: PyTree) -> _Scores:
        rest = jax.tree.map(lambda values: padded(values, 0), result[1])
        return rest._replace(log_weights=padded(result[1].log_weights, -np.inf))

    task, counted, scores = problem.task, problem._certify.counted, runs.stacked(row)
    own = stack(
        *(np.int32(0) if status is None else status for status in runs.each(lambda r: r[2]))
    )
    scored = ScoredParticles(
        **scores._asdict(),
        factors=runs.each(lambda result: result[0].factors),
        q=problem.weights,
        status=joined(runs.status, own),
        delta=task.delta,
        low=task.loss.range[0],
        high=task.loss.range[1],
        rows=len(task.certify[1]),
        inequality=inequality,
        enumerated=all(particles.sampler == "enumeration" for particles, _, _ in found),
        distinct_rows=None if counted is None else len(counted),
        clipped_rows=clipped_count(task.loss, task.certify[1]),
    )
    return _without_void_classes(scored)


@compiled()
def _without_void_classes(scored: ScoredParticles) -> ScoredParticles:
    """The same table with no particle left in a void class, and in arrays throughout."""
    chex.assert_equal_shape([scored.log_weights, scored.risks, scored.fixed])
    chex.assert_shape([scored.q, scored.status], scored.risks.shape[:1])
    valid_delta = (scored.delta > 0) & (scored.delta < 1)
    status = jnp.where(valid_delta, scored.status, Status.BAD_DELTA)
    kept = (status == Status.OK)[:, None] & (scored.log_weights > -jnp.inf)
    return dataclasses.replace(
        scored,
        status=status,
        log_weights=jnp.where(kept, scored.log_weights, -jnp.inf),
        risks=jnp.where(kept, scored.risks, scored.high),
    )


@compiled()
def _summarise(
    scored: ScoredParticles,
    beta: Scalar | None,
    diagnostics: tuple[jax.Array, jax.Array],
    exact: Array,
) -> tuple[dict[str, PyTree], Certificate, jax.Array]:
    beta = best_beta(scored) if beta is None else jnp.asarray(beta, float)
    within, log_evidence, class_weights = scored.tilted(beta)
    weights, sizes = class_weights[:, None] * normalised(within), effective_size(within)
    acceptance, variance = diagnostics
    # Importance sampling's delta-method variance, to which fixed particles add nothing.
    drawn = (scored.log_weights > -jnp.inf) & ~scored.fixed
    shares = jnp.where(drawn, normalised(within), 0)
    spread = jnp.square(shares).sum(axis=1) - shares.sum(axis=1) ** 2 / drawn.sum(axis=1).clip(1)
    error = jnp.sqrt(jax.lax.stop_gradient(jnp.maximum(spread, 0) + variance))
    numbers = {
        "beta": beta,
        "class_weights": class_weights,
        "log_evidence": log_evidence,
        "evidence_error": jnp.where(sizes > 0, jnp.where(exact, 0, error), jnp.inf),
        "effective_sample_size": sizes,
        "acceptance": jnp.where(sizes > 0, acceptance, 0),
        "expected_certificate": certify_mean(scored, weights),
        "weights": weights,
    }
    return numbers, *certify_best(scored)


def _tandem(
    scored: ScoredParticles,
    weights: jax.Array,
    classes: Sequence[ModelClass],
    particles: Sequence[PyTree],
    problem: Problem,
) -> Certificate:
    def certify(index: int, reading: ScoredParticles) -> Certificate:
        parts = [
            _erring_weight(
                member,
                models,
                row,
                problem._certify.for_class(member).readings()[index],
            )
            for member, models, row in zip(classes, particles, weights, strict=True)
            if models is not None
        ]
        return _certify_tandem(reading, weights, parts)

    readings = [*enumerate(scored.readings)]
    return certify_both(problem._certify, readings, lambda each, _: certify(*each))


@compiled()
def _certify_tandem(
    scored: ScoredParticles, weights: jax.Array, parts: list[jax.Array]
) -> Certificate:
    # This factor covers the rounding in summing the weights, in any order, and in their total.
    erring = functools.reduce(jnp.add, parts) * (1 + (weights.size + 16) * epsilon())
    shared = upper_mean(round_up(jnp.square(erring)).clip(max=1))
    certificate = tandem_certificate(
        shared, scored.moments(weights)[1], n=scored.rows, delta=scored.delta
    )
    return certificate.voided(scored.overall_status).assuming(_OWN_DELTA)


def _erring_weight(member: ModelClass, models: PyTree, weights: jax.Array, data: Data) -> jax.Array:
    member, x = innermost(member, data[0])
    return erring_weight(member, models, weights, (x, data[1]))
