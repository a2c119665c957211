"""`check_class`: trying out everything that a model class says it can do."""

import contextlib
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._api.matrices import rademacher_finite
from boundjax._api.select import build_problem, select
from boundjax._classes.learner import as_model_class
from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import (
    aligned,
    can,
    default_loss_of,
    missing_for,
    on_host,
    reserve_of,
    shaped_on,
    sharing_key_of,
    takes_raw_rows,
)
from boundjax._contracts.complexity import Capacity, Complexity
from boundjax._contracts.family import describe
from boundjax._contracts.outputs import losses_of, outputs_of
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import (
    Climbable,
    HasCapacity,
    HasParticles,
    HasSuprema,
    Member,
    ModelClass,
    Shapeable,
    TakesPrior,
)
from boundjax._data.features import batch_fault, first_rows, share_changed_by_batch
from boundjax._data.tables import row_count
from boundjax._fitting.batches import run_one
from boundjax._fitting.problem import Task
from boundjax._methods.gibbs import Gibbs
from boundjax._methods.holdout import Holdout
from boundjax._methods.method import Method
from boundjax._methods.occam import Occam
from boundjax._methods.srm import SHARP, SRM
from boundjax._numerics.compiling import compiled
from boundjax._numerics.messages import error_text
from boundjax._numerics.pytrees import Flag, PyTree, RawInput, Scalar
from boundjax._numerics.requirements import enforce
from boundjax._numerics.resources import Resources
from boundjax._numerics.settings import full_precision
from boundjax._numerics.trees import as_arrays
from boundjax._results.posterior import Posterior
from boundjax.losses import Loss

_DRAWS = 64
_COUNTING = SRM(inequality="counting")


def check_class(
    model_class: Member, data: RawInput, *, loss: Loss | None = None, key: jax.Array | None = None
) -> tuple[str, ...]:
    """Test a model class of your own, as scikit-learn's `check_estimator` tests an estimator.

    Each thing that the class can do is tried, under `jit` too, and what it returns is checked. A
    complexity is compared with a lower bound on it, which exposes gross errors but proves nothing.

    Args:
        model_class: An instance of the class.
        data: A few hundred rows `(x, y)` of the kind that the class is for.
        loss: The loss to try it with. By default, the one that the class names.
        key: The source of all randomness; `None` is a fixed key.

    Returns:
        The names of the checks that applied to the class, all of which it passed.

    Raises:
        ValueError: If a check fails. The message names the check and the cause.

    >>> x = np.linspace(0, 1, 200)
    >>> bj.extend.check_class(bj.Intervals(1), (x, x > 0.5))
    ('declarations', 'fit and apply', 'jit', 'suprema', 'Holdout', 'SRM', 'counting')
    """
    passed = []

    @contextlib.contextmanager
    def checking(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fault = f"{type(model_class).__name__} fails the check of {name}"
            raise ValueError(f"{fault}. {error_text(error)}") from error
        passed.append(name)

    with checking("declarations"):
        member = as_model_class(model_class)
        problem = build_problem([member], data, None, Holdout(0.5), loss=loss, key=key, time=False)
        task = problem.task_for(member)
        _check_declarations(member, task.loss)
    shaped = member
    if can(member, Shapeable):
        with checking("shape"):
            shaped = shaped_on(member, task.fit, task.loss, task.key)
            _require(can(shaped, ModelClass), "shape must return the completed class.")
    with checking("fit and apply"):
        params = _check_fit(shaped, task)
    if not on_host(member):
        with checking("jit"):
            _check_jit(member, task)
    for name, applies, check in _optional_checks(member, task.loss):
        if applies:
            with checking(name), full_precision():
                check(shaped, params, task)
    for method in (Holdout(), SRM(_DRAWS, "sharp"), _COUNTING, Occam(steps=2), Gibbs(particles=16)):
        if _applies(method, member, task.loss):
            with checking("counting" if method is _COUNTING else type(method).__name__):
                result = select(
                    [member], data, method=method, loss=loss, key=key, progress=False, time=False
                )
                if result.posterior is not None:
                    _check_weights(result.posterior)
    return tuple(passed)


def _optional_checks(
    member: ModelClass, loss: Loss
) -> list[tuple[str, bool, Callable[[PyTree, PyTree, Task], None]]]:
    has_bound, has_prior = (_applies(method, member, loss) for method in (SHARP, Gibbs()))
    return [
        ("suprema", has_bound and can(member, HasSuprema), _check_suprema),
        ("capacity", has_bound and can(member, HasCapacity), _check_capacity),
        ("initial_params and project", can(member, Climbable), _check_projection),
        ("particles", has_prior and not can(member, TakesPrior), _check_particles),
    ]


def _applies(method: Method, member: ModelClass, loss: Loss) -> bool:
    is_valid = all(holds for holds, _ in method.requirements(loss))
    return is_valid and method.obstacle(method.adapted(member), loss) is None


def _require(holds: Flag, message: str) -> None:
    enforce([(holds, message)])


def _check_declarations(member: ModelClass, loss: Loss) -> None:
    _require(isinstance(describe(member), str), "describe must return text.")
    _require(
        isinstance(default_loss_of(member), Loss | None),
        "default_loss must return a loss, such as bj.losses.ZeroOne().",
    )
    _require(0 <= reserve_of(member) < 1, "reserve must return a share of at least 0 and below 1.")
    _require(
        can(member, Shapeable) or not reserve_of(member),
        "It has reserve, but no shape to use the rows.",
    )
    _require(
        isinstance(missing_for(member, "complexity", loss), str | None),
        "missing must return text or None.",
    )
    hash(sharing_key_of(member))
    _require(can(aligned([member])[0], ModelClass), "aligned_with must return a model class.")


def _fitted(member: ModelClass, task: Task, y: jax.Array | None = None) -> PyTree:
    """The model that `SRM` would fit to the certifying rows, or to other targets for them."""
    data = task.certify[0], task.certify[1] if y is None else y
    params = member.fit(data, loss=task.loss, key=task.key)
    return Candidate(member).project(params, loss=task.loss)


def _check_fit(member: ModelClass, task: Task) -> PyTree:
    (x, y), params = task.certify, _fitted(member, task)
    outputs = outputs_of(member, params, x)
    losses, diverged = losses_of(task.loss, outputs, y)
    _require(not diverged, "Its outputs are NaN or infinite.")
    _require(np.isfinite(losses).all(), "Its losses leave the loss's range.")
    # A JAX class is certified a row at a time, so `apply` on a batch is what could differ.
    rows = first_rows(x)
    together = np.asarray(outputs[: row_count(rows)])

    def apply(rows: RawInput) -> np.ndarray:
        with full_precision():
            return np.asarray(
                member.apply(params, rows if takes_raw_rows(member) else as_arrays(rows))
            )

    _require(not share_changed_by_batch(apply, rows, together), batch_fault("apply", "outputs"))
    again = outputs_of(member, _fitted(member, task), x)
    _require(
        np.allclose(again, outputs, 1e-3, 1e-5),
        "Two fits with one key differ. Draw all random numbers from `key`.",
    )
    return params


def _check_jit(member: ModelClass, task: Task) -> None:
    def work(member: ModelClass, task: Task) -> jax.Array:
        return outputs_of(member, _fitted(member, task), task.certify[0])

    # Tracing finds every step that needs a known value, at a fraction of the cost of compiling.
    jax.eval_shape(
        compiled()(lambda member, task: run_one(work, member, task, ())[1]), member, task
    )


def _least_complexity(
    member: ModelClass, task: Task, loss: Loss, keeps: Callable[[PyTree], bool]
) -> float:
    """A number that the class's complexity all but surely exceeds, from a few of its models."""
    (x, y), keys = task.certify, jax.random.split(task.key, 4)
    models = (_fitted(member, task, jax.random.permutation(key, y)) for key in keys)
    losses = [losses_of(loss, outputs_of(member, m, x), y)[0] for m in models if keeps(m)]
    if len(losses) < 2:
        return 0.0
    table = np.array(losses, float)
    sampled = rademacher_finite(table - table.mean(axis=0), key=task.key)
    return float(sampled.mean - 5 * sampled.stderr)


def _check_suprema(member: PyTree, params: PyTree, task: Task) -> None:
    found = member.suprema(
        task.certify, loss=task.loss, draws=_DRAWS, key=task.key, resources=Resources()
    )
    _require(isinstance(found, Complexity), "suprema must return a bj.Complexity.")
    _require(found.suprema.shape == (_DRAWS,), "suprema must give one value for each draw.")
    _require(found.kind in ("exact", "upper"), 'Their kind must be "exact" or "upper".')
    low, high = task.loss.range
    _require(
        np.abs(found.suprema) <= (1.001 if found.kind == "exact" else np.inf) * (high - low) / 2,
        "They lie outside what a centred loss can reach.",
    )
    least = _least_complexity(member, task, task.loss, lambda _: True)
    _require(found.mean + 5 * found.stderr >= least, _too_small(found.mean, least))


def _check_capacity(member: PyTree, params: PyTree, task: Task) -> None:
    found = member.capacity(params, task.certify, loss=task.loss)
    _require(isinstance(found, Capacity), "capacity must return a bj.extend.Capacity.")
    _require(found.holds_model, "The model that fit returns lies outside the class.")
    _require(0 < found.weight <= 1, "Its weight must be above 0 and at most 1.")
    outputs, y = outputs_of(member, params, task.certify[0]), task.certify[1]
    certified, asked = (losses_of(each, outputs, y)[0] for each in (found.loss, task.loss))
    _require(certified + 1e-6 >= asked, "Its loss must lie on or above the one that was asked for.")

    def is_covered(model: PyTree) -> bool:
        other = member.capacity(model, task.certify, loss=task.loss)
        return other.complexity == found.complexity and other.holds_model

    least = _least_complexity(member, task, found.loss, is_covered)
    _require(found.complexity >= least, _too_small(found.complexity, least))


def _too_small(claimed: Scalar, least: float) -> str:
    return f"It claims a complexity of {float(claimed):.3g}, but its own models reach {least:.3g}."


def _check_projection(member: PyTree, params: PyTree, task: Task) -> None:
    start = member.initial_params(task.certify, loss=task.loss, key=task.key)
    once = member.project(start, loss=task.loss)
    outputs = [
        outputs_of(member, each, task.certify[0])
        for each in (once, member.project(once, loss=task.loss))
    ]
    _require(
        np.allclose(outputs[0], outputs[1], rtol=1e-2, atol=1e-5),
        "project moves a model that is already in the class.",
    )


def _check_particles(member: PyTree, params: PyTree, task: Task) -> None:
    def draw(member: HasParticles, task: Task) -> Particles:
        return member.particles(
            task.certify, loss=task.loss, key=task.key, request=Request(None, 0.05, 16)
        )

    # The selection by `Gibbs` that follows runs the sampler, and checks the particles' shapes.
    found = jax.eval_shape(lambda: draw(member, task))
    _require(isinstance(found, Particles), "particles must return a bj.extend.Particles.")


def _check_weights(posterior: Posterior) -> None:
    """Proper weights have an expected total of at most 1, and fixed ones a total of at most 1."""
    scored = posterior._scored
    fixed = float(jnp.exp(scored.log_weights).sum(where=scored.fixed))
    _require(fixed <= 1.001, f"The fixed particles' weights sum to {fixed:.3g}, which is above 1.")
    total = float(jnp.exp(scored.log_weights).sum())
    _require(
        total <= 1e4, f"The particles' weights sum to {total:.3g}, but its mean must be at most 1."
    )
