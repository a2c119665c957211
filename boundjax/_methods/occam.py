"""Selection by description length, or Occam's razor (N2)."""

import dataclasses
import math
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp

from boundjax._compression.layout import Layout, Subspace
from boundjax._compression.search import Search, best_code
from boundjax._compression.training import sparse_vectors
from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import missing_for, on_host
from boundjax._contracts.outputs import losses_of, outputs_of
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.copies import certify_both
from boundjax._data.rows import Rows
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import Runs, run_classes
from boundjax._methods.method import Method, Outcome, reserve_requirement
from boundjax._methods.validation import rank, resolve_inequality
from boundjax._numerics.compiling import compiled
from boundjax._numerics.packing import pack, unpack
from boundjax._numerics.pytrees import Array, PyTree, Scalar, pytree, static
from boundjax._numerics.requirements import Requirement, whole
from boundjax._numerics.rounding import round_up
from boundjax._numerics.status import Status, first_fault
from boundjax.bounds import Certificate, description_certificate, summarise_losses
from boundjax.losses import Loss


@pytree
class Occam(Method):
    """Train every class on the certifying rows, and charge each model for its length in bits.

    Each model is fitted, trained on towards few and coarse weights, and rounded to a code. The
    class with the least bound is chosen. It works for any JAX model and any bounded loss, and is
    tightest where a few dozen weights do well.

    Args:
        reserve: The share of rows set aside to shape the classes; `None` takes what they ask for.
        steps: The number of minibatches that train the weights towards a short code.
        subspace: If given, the weights move from their random start in only this many random
            directions, so that a large network is described by few numbers.

    >>> x = np.linspace(-1, 1, 1000)
    >>> result = bj.select([bj.Logistic(1.0)], (x, x > 0), method=bj.Occam(steps=0))
    >>> bool(result.certificate.inputs["bits"] < 16), bool(result.bound < 0.02)
    (True, True)
    """

    reserve: float | None = static(default=None)
    steps: int = static(default=1500, kw_only=True)
    subspace: int | None = static(default=None, kw_only=True)

    retrains: ClassVar[bool] = True

    scores_every_row: ClassVar[bool] = True

    def fit_share(self, wanted: float) -> float:
        return wanted if self.reserve is None else self.reserve

    def requirements(self, loss: Loss) -> list[Requirement]:
        dimension = (
            []
            if self.subspace is None
            else [whole("subspace", self.subspace), whole("steps", self.steps)]
        )
        return [reserve_requirement(self.reserve), whole("steps", self.steps, 0), *dimension]

    def obstacle(self, member: ModelClass, loss: Loss) -> str | None:
        if lack := super().obstacle(member, loss) or lacks_code(member, loss):
            return lack
        if self.subspace is not None and Candidate(member).initial_params is None:
            return "random initial weights for a subspace to pass through (leave subspace=None)"
        return None

    def run(self, problem: Problem) -> Outcome:
        return certify_codes(problem, run_classes(problem, _train_and_code, self))


class Described(NamedTuple):
    """All that the certificate needs to know of one coded model."""

    bits: jax.Array
    empirical: jax.Array
    summary: dict[str, jax.Array]
    status: jax.Array


def lacks_code(member: ModelClass, loss: Loss) -> str | None:
    """What keeps a class's models from being coded, if anything."""
    if on_host(member) or Candidate(member).suprema:
        return "weights in JAX that can be trained and rounded"
    return missing_for(member, "description", loss)


def round_and_score(
    member: ModelClass, task: Task, packed: PyTree
) -> tuple[PyTree, list[Described]]:
    """The best code near a given model, with no training."""
    candidate = Candidate(member)
    task, readings = _on_all_rows(task)
    params, centre = candidate.coded_part(unpack(packed))
    layout = Layout(params, centre)
    search = Search(layout, layout.model, member.apply, task)
    return _best_of(member, search, layout.offsets(params)[None], readings)


def certify_codes(problem: Problem, runs: Runs) -> Outcome:
    task = problem.task

    def certify(described: Described, n: int) -> Certificate:
        given = runs.status, problem.weights, n, task.delta, *task.loss.range
        return _certify(described, *given, inequality=_inequality(task.loss))

    described = runs.stacked(lambda result: result[1])
    certificates = certify_both(problem._certify, described, certify)
    criterion = rank(certificates)
    return Outcome(
        runs.classes, runs.each(lambda result: result[0]), certificates, criterion, runs.errors
    )


def _inequality(loss: Loss) -> str:
    return resolve_inequality("auto", counts_errors=loss.is_zero_one)


def _train_and_code(
    member: ModelClass, task: Task, method: Occam
) -> tuple[PyTree, list[Described]]:
    candidate = Candidate(member)
    task, readings = _on_all_rows(task)
    start_key, subspace_key, training_key = jax.random.split(task.key, 3)
    if method.subspace is None:
        params, centre = candidate.coded_part(
            member.fit(task.certify, loss=task.loss, key=start_key)
        )
        layout = Layout(params, centre)
        search, start = Search(layout, layout.model, member.apply, task), layout.offsets(params)
        sizes = layout.typical_sizes(Layout(params).offsets(params))
        units = layout.spread(jnp.where(sizes > 0, sizes, 1))
    else:
        # The subspace is no part of the code, so it must be made without a look at the rows.
        blank = cast(Data, tuple(jnp.zeros_like(part[:1]) for part in task.certify))
        assert candidate.initial_params is not None
        origin = candidate.initial_params(blank, loss=task.loss, key=start_key)
        subspace = Subspace(candidate.coded_part(origin)[0], method.subspace, subspace_key)
        start, units = jnp.zeros(method.subspace), jnp.ones(method.subspace)
        search = Search(Layout(start), subspace.model, member.apply, task)
    vectors = sparse_vectors(search, start, units, method.steps, training_key)
    return _best_of(member, search, vectors, readings)


def _on_all_rows(task: Task) -> tuple[Task, list[Data]]:
    """The task to train on, which ignores copies, and the rows to score on."""
    readings = Rows(task.certify).readings()
    return dataclasses.replace(task, certify=readings[0]), readings


def _best_of(
    member: ModelClass, search: Search, vectors: jax.Array, readings: list[Data]
) -> tuple[PyTree, list[Described]]:
    loss = search.task.loss
    coded = jax.lax.stop_gradient(
        best_code(search, jax.lax.stop_gradient(vectors), search.task.key)
    )
    # The barrier makes the weights that are scored the very ones that are returned.
    params = jax.lax.optimization_barrier(pack(search.model(search.vector(coded))))
    bits = round_up(search.nats(coded) / math.log(2))

    def described(x: jax.Array, y: jax.Array) -> Described:
        losses, diverged = losses_of(loss, outputs_of(member, params, x), y)
        mean, summary, in_range = summarise_losses(losses, len(y), *loss.range, _inequality(loss))
        status = first_fault(
            (jnp.isfinite(vectors[0]).all() & ~diverged, Status.FIT_FAILED),
            (in_range, Status.BAD_LOSSES),
        )
        return Described(bits, mean, summary, status)

    return params, [described(*data) for data in readings]


@compiled("inequality")
def _certify(
    described: Described,
    status: jax.Array,
    weights: Array,
    rows: int,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    *,
    inequality: str,
) -> Certificate:
    def certify(one: Described, status: jax.Array, q: Array) -> Certificate:
        certificate = description_certificate(
            one.empirical,
            one.bits,
            n=rows,
            delta=delta,
            q=q,
            low=low,
            high=high,
            inequality=inequality,
            **one.summary,
        )
        return certificate.voided(status).voided(one.status)

    return jax.vmap(certify)(described, status, weights)
