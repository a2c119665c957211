"""Structural risk minimisation: the method, and its class-wide Rademacher bounds (R4, R5)."""

import dataclasses
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp

from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import missing_for
from boundjax._contracts.complexity import Capacity, SupremaOptions
from boundjax._contracts.family import Family
from boundjax._contracts.outputs import losses_of, outputs_of
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.copies import certify_both
from boundjax._data.extras import Scoring
from boundjax._data.rows import Rows
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import Job, Runs, fit_all
from boundjax._methods.counting import fit_and_count, lacks_growth
from boundjax._methods.local import DRAWS, run_local
from boundjax._methods.method import Method, Outcome, reserve_requirement
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.pytrees import Array, PyTree, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, enforce, one_of, positive, whole
from boundjax._numerics.resources import certifying, resources_for
from boundjax._numerics.rounding import upper_mean_of_first
from boundjax._numerics.status import first_fault, joined
from boundjax._suprema import check_request
from boundjax.bounds import Certificate, Status, rademacher_certificate, round_up, upper_mean
from boundjax.losses import Loss

RAMP_NOTE = (
    "For a norm ball, the empirical risk is that of a ramp loss, which lies above the 0-1 loss."
)
NO_UPPER_BOUND = "an exact supremum or an upper bound on its complexity"

_INEQUALITIES = ("auto", "local", "sharp", "textbook", "counting")
_CLASS_WIDE_DRAWS = 256
# These rows train every draw, so they cost less than other reserved rows, and give a wider range.
_LOCAL_RESERVE = 0.2


@pytree
class SRM(Method):
    """Select by structural risk minimisation, which needs no validation rows.

    The class with the least training loss plus complexity penalty is chosen. The *local* penalty
    measures how much a class's own fit overfits: it fits on random halves of the rows, and compares
    the loss there with that on the other halves. It serves any class and any loss. The *class-wide*
    penalties measure the worst model of a class instead, and hold for all its models at once.

    Args:
        draws: The number of random sign vectors. By default it is 8 for the local penalty, which
            fits every class once for each, and 256 for a class-wide one.
        inequality: `"local"` certifies the average of the draws' models if the loss is convex (L1),
            and otherwise the first of them (L2). `"sharp"` is the sharp class-wide bound (R5), and
            `"textbook"` the textbook one (R4). `"counting"` is the counting bound (N1), which is
            for the error rate only and is much tighter when the training error is low. `"auto"` is
            sharp for the error rate if every class's complexity can be bounded and there are no
            groups, and whenever `penalty_scale` is set. Otherwise it is local.
        reserve: The share of rows set aside to set up the classes, such as their scaling, grid or
            prior. `None` takes the share that the classes ask for. The local penalty needs rows
            only for a loss's range or a preprocessor, and then trains every draw on them too.
        penalty_scale: The choice minimises the training loss plus this multiple of the penalty. At
            1 it has the least bound; smaller values tend to give a better model and a looser bound.
            `"slope"` uses the slope heuristic, which needs at least 4 classes, of which the larger
            half must overfit. It measures how fast their training loss falls with complexity, clips
            that slope to [0.001, 0.5], and penalises complexity by twice the slope. It leaves out
            the confidence term, and with it the prior weights q.
        memory: The cap on the scratch memory for the draws, in bytes. By default it is 256 MiB on
            a CPU, and up to 4 GiB on a GPU.
        mesh: Devices to spread the draws and rows over.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> result = bj.select(family, (x, x > 0.5), method=bj.SRM(), loss=bj.losses.ZeroOne())
    >>> int(result.index), int(result.certificate.n)
    (1, 100)
    """

    draws: int | None = static(default=None)
    inequality: str = static(default="auto")
    reserve: float | None = static(default=None)
    penalty_scale: float | str = static(default=1.0, kw_only=True)
    memory: int | None = static(default=None, kw_only=True)
    mesh: jax.sharding.Mesh | None = static(default=None, kw_only=True)

    scores_every_row: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = True

    def fit_share(self, wanted: float) -> float:
        if self.reserve is not None:
            return self.reserve
        return _LOCAL_RESERVE if wanted and self.inequality == "local" else wanted

    def _settled(self, family: Family, loss: Loss, *, grouped: bool) -> Self:
        if self.inequality != "auto":
            return self
        lacks = (_lacks_bound(member, loss) for member in family)
        is_sharp = self.penalty_scale != 1 or (loss.is_zero_one and not (grouped or any(lacks)))
        return dataclasses.replace(self, inequality="sharp" if is_sharp else "local")

    @property
    def _reserves_for_classes(self) -> bool:
        return self.inequality != "local"

    def _refusal(self, scoring: Scoring) -> str | None:
        if scoring.groups is not None and self.inequality != "local":
            return "A class-wide penalty has no proof for groups. Use bj.SRM(inequality='local')."
        return super()._refusal(scoring)

    def requirements(self, loss: Loss) -> list[Requirement]:
        scale = self.penalty_scale
        return [
            *([] if self.draws is None else [whole("draws", self.draws)]),
            one_of("inequality", self.inequality, _INEQUALITIES),
            (
                self.inequality != "local" or scale == 1,
                "penalty_scale is for a class-wide penalty. Leave it out, or the inequality.",
            ),
            (
                self.inequality != "counting" or loss.is_zero_one,
                "the counting bound is for ZeroOne only. Use inequality='local', or bj.Occam().",
            ),
            reserve_requirement(self.reserve),
            one_of("penalty_scale", scale, ("slope",))
            if isinstance(scale, str)
            else positive("penalty_scale", scale, or_zero=True),
        ]

    def obstacle(self, member: ModelClass, loss: Loss) -> str | None:
        if self.inequality in ("auto", "local"):
            return super().obstacle(member, loss)
        if self.inequality == "counting":
            return super().obstacle(member, loss) or lacks_growth(member, loss)
        return super().obstacle(member, loss) or _lacks_bound(member, loss)

    def run(self, problem: Problem) -> Outcome:
        grouped = problem._certify.groups is not None
        method = self._settled(problem.family, problem.task.loss, grouped=grouped)
        if method.inequality == "local":
            return run_local(problem, self.draws or DRAWS, resources_for(self.memory, self.mesh))
        return method._run_class_wide(problem)

    def _run_class_wide(self, problem: Problem) -> Outcome:
        if self.penalty_scale == "slope":
            message = "The slope heuristic needs at least 4 classes. Add larger ones."
            enforce([(len(problem.family) >= 4, message)])
        runs, certificates = (
            fit_and_count(problem)
            if self.inequality == "counting"
            else self._fit_and_measure(problem)
        )
        criterion = _criterion(certificates, self.penalty_scale)
        fits = runs.each(lambda result: result[0])
        return Outcome(runs.classes, fits, certificates, criterion, runs.errors, rule=self._rule())

    def _rule(self) -> str | None:
        if isinstance(self.penalty_scale, str):
            return "the empirical risk + the slope heuristic's penalty"
        is_bound = self.penalty_scale == 1
        return None if is_bound else f"the empirical risk + {self.penalty_scale:g} × the penalty"

    def _fit_and_measure(self, problem: Problem) -> tuple[Runs, Certificate]:
        task, candidates = problem.task, [*map(Candidate, problem.family)]
        draws = self.draws or _CLASS_WIDE_DRAWS
        if any(candidate.suprema for candidate in candidates):
            check_request(len(task.certify[1]), draws, resources_for(self.memory, self.mesh))
        sampling = SignDraws(library_key(problem.key, "signs"), draws, self.memory, self.mesh)
        runs = fit_all(Job.of(problem), _train_and_measure, sampling, ability="complexity")
        certificates = certify_both(
            problem._certify,
            runs.stacked(lambda result: result[1]),
            lambda measurements, n: certify_measurements(
                measurements,
                runs.status,
                problem.weights,
                n,
                task.delta,
                *task.loss.range,
                inequality=self.inequality,
            ),
        )
        if task.loss.is_zero_one and any(candidate.initial_params for candidate in candidates):
            certificates = certificates.assuming(RAMP_NOTE)
        return runs, certificates


SHARP = SRM(inequality="sharp")


def _lacks_bound(member: ModelClass, loss: Loss) -> str | None:
    candidate = Candidate(member)
    has_bound = candidate.suprema or candidate.capacity
    return missing_for(member, "complexity", loss) or (None if has_bound else NO_UPPER_BOUND)


@pytree
class SignDraws:
    """The settings for drawing random signs and computing their suprema."""

    key: jax.Array
    draws: int = static()
    memory: int | None = static(default=None)
    mesh: jax.sharding.Mesh | None = static(default=None)
    independent: bool = static(default=True)

    @property
    def options(self) -> SupremaOptions:
        return {
            "draws": self.draws,
            "key": self.key,
            "resources": resources_for(self.memory, self.mesh, self.independent),
        }


class Measurement(NamedTuple):
    """What the Rademacher bounds (R4, R5) need to know about one model and its class."""

    empirical: jax.Array
    complexity: jax.Array
    draws: jax.Array
    weight: jax.Array
    status: jax.Array


def measure(
    member: ModelClass, params: PyTree, data: Data, capacity: Capacity, draws: float = jnp.inf
) -> Measurement:
    losses, diverged = losses_of(capacity.loss, outputs_of(member, params, data[0]), data[1])
    low, high = capacity.loss.range
    status = first_fault(
        (~diverged, Status.FIT_FAILED),
        (((losses >= low) & (losses <= high)).all(), Status.BAD_LOSSES),
        (capacity.holds_model, Status.OUTSIDE_CLASS),
    )
    numbers = (
        upper_mean_of_first(losses, Rows(data).size),
        capacity.complexity,
        draws,
        capacity.weight,
    )
    return Measurement(*(jnp.asarray(value, float) for value in numbers), status)  # type: ignore


def _train_and_measure(
    member: ModelClass, task: Task, sampling: SignDraws
) -> tuple[PyTree, list[Measurement]]:
    candidate, readings = Candidate(member), Rows(task.certify).readings()
    params, model = candidate.fit_inside(readings[0], task.loss, task.key)
    return model, [
        measure(member, model, data, *_capacity(candidate, params, data, task.loss, sampling))
        for data in readings
    ]


def _capacity(
    candidate: Candidate, params: PyTree, data: Data, loss: Loss, sampling: SignDraws
) -> tuple[Capacity, float]:
    """A bound on the class's complexity, and the number of sign draws that it is a mean of."""
    if candidate.suprema is None:
        assert candidate.capacity is not None
        return candidate.capacity(params, data, loss=loss), jnp.inf
    with certifying(True):
        sampled = candidate.suprema(data, loss=loss, **sampling.options)
    if sampled.kind not in ("exact", "upper"):
        raise ValueError(
            f"Its suprema are {sampled.kind} estimates, and a class-wide penalty needs "
            f"{NO_UPPER_BOUND}. Use bj.SRM(inequality='local'), or bj.Holdout()."
        )
    capacity = Capacity(round_up(upper_mean(sampled.suprema) + sampled.rounding), loss)
    return capacity, sampled.suprema.shape[-1]


@compiled("inequality")
def certify_measurements(
    measurements: Measurement,
    status: jax.Array,
    weights: Array,
    rows: int,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    *,
    inequality: str,
) -> Certificate:
    def certify(measured: Measurement, status: jax.Array, q: Array) -> Certificate:
        status = joined(status, measured.status)
        sound = status == Status.OK
        return rademacher_certificate(
            jnp.where(sound, measured.empirical, high),
            jnp.where(sound, measured.complexity, 0),
            n=rows,
            draws=measured.draws,
            delta=delta,
            q=jnp.where(sound, q * measured.weight, 0),
            low=low,
            high=high,
            inequality=inequality,
            independent=True,
        ).voided(status)

    return jax.vmap(certify)(measurements, status, weights)


@compiled("scale")
def _criterion(certificates: Certificate, scale: float | str) -> jax.Array:
    complexity, confidence = (certificates.terms[name] for name in ("complexity", "confidence"))
    if isinstance(scale, str):
        sound = (certificates.status == Status.OK) & jnp.isfinite(complexity)
        slope = _overfitting_slope(certificates.empirical, complexity, sound)
        return certificates.empirical + 2 * slope * complexity
    return certificates.empirical + scale * (complexity + confidence)


def _overfitting_slope(empirical: jax.Array, complexity: jax.Array, sound: jax.Array) -> jax.Array:
    """How fast the training loss falls with complexity in the larger half of the classes.

    There it falls by overfitting alone. Twice that penalty is the slope heuristic's.
    """
    larger = sound & (complexity >= jnp.nanmedian(jnp.where(sound, complexity, jnp.nan)))
    offsets = jnp.where(larger, complexity - complexity.mean(where=larger), 0)
    slope = -(offsets * empirical).sum() / jnp.square(offsets).sum()
    # Classes of one complexity show no slope: they get the full penalty.
    return jnp.where(jnp.isfinite(slope), jnp.clip(slope, 1e-3, 0.5), 0.5)
