"""The Rademacher complexity of any model class."""

import dataclasses

import jax
import jax.numpy as jnp

from boundjax._api.local import plus_and_minus
from boundjax._classes.learner import as_model_class
from boundjax._classes.normed import Normed, contracted, lipschitz_envelope
from boundjax._classes.scaling import output_units
from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import innermost, missing_for, on_host
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import (
    Data,
    Member,
)
from boundjax._fitting.batches import run_one
from boundjax._fitting.problem import Task, posed
from boundjax._methods.local import DRAWS
from boundjax._methods.srm import SignDraws
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.packing import bound_to, is_float, pack, unpack
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar, pytree, static
from boundjax._numerics.requirements import enforce, positive, whole
from boundjax._numerics.resources import resources_for
from boundjax._suprema import ascent_suprema, check_request
from boundjax.bounds import Status
from boundjax.losses import Loss, Ramp, ZeroOne


@pytree
class Ascent:
    """Settings for `rademacher`, when it estimates a complexity by projected gradient ascent.

    Args:
        steps: The number of gradient steps in each run.
        restarts: The number of runs for each draw of the signs. The best one counts.
        learning_rate: The first step's length, relative to the size of the class.

    >>> ascent = bj.Ascent(steps=300, restarts=4)  # pass it as bj.rademacher(..., ascent=ascent)
    >>> ascent.learning_rate
    0.1
    """

    steps: int = static(default=100)
    restarts: int = static(default=2)
    learning_rate: Scalar = 0.1


def rademacher(
    model_class: Member,
    data: RawInput,
    *,
    loss: Loss | None = None,
    draws: int | None = None,
    key: jax.Array | None = None,
    labels: RawInput = None,
    ascent: Ascent | None = None,
    memory: int | None = None,
    mesh: jax.sharding.Mesh | None = None,
    independent: bool = False,
    local: bool = False,
) -> Complexity:
    """Measure how well a model class can fit random noise: its empirical Rademacher complexity.

    The complexity is E sup (1/n) Σ σ_i g(z_i), where the σ_i are random signs and g is a model's
    loss less the middle of its range. The result's `kind` says how each supremum was found:

    - `"exact"`, for finite classes, stumps, intervals and partitions.
    - `"upper"`, for linear and kernel balls: the scores' suprema times the loss's Lipschitz
      constant, which bounds the mean over the draws but not each draw.
    - `"lower"`, for all others: the best that projected gradient ascent finds.
    - `"local"`, if you ask for it: no supremum, but the class's own fit to the rows with a plus.

    If the class has a bound that needs no sampling, the result also holds it, as `upper`. For such
    a class, the 0-1 loss is replaced by the ramp loss.

    Args:
        model_class: The class to measure. If it needs reserved rows, for example to scale the
            features, they are set aside as `SRM` would do.
        data: `(x, y)`, or a `Split`.
        loss: The loss. By default it is the class's own default.
        draws: The number of sign vectors: by default 1,024, or 8 if `local`.
        key: The source of the signs; `None` is a fixed key.
        labels: As for `select`.
        ascent: The settings of gradient ascent. Passing them forces the ascent, even if the class
            has a closed form.
        memory: The cap on each device's scratch memory, in bytes. By default it is 256 MiB on a
            CPU, and up to 4 GiB on a GPU.
        mesh: Devices to spread the draws and rows over.
        independent: Whether the draws are wholly independent, and not only in pairs. The estimate's
            mean and variance are the same, but its cost then grows with `draws`. Local draws
            always come in opposite pairs.
        local: Whether to measure the local complexity, which any class has: half of what its fit
            loses more on the rows with a minus than on those that it was trained on.

    Returns:
        A `Complexity`, with the estimate as `mean` and its standard error as `stderr`.

    >>> x = np.linspace(0, 1, 400)
    >>> complexity = bj.rademacher(bj.Stumps(), (x, x > 0.5))
    >>> complexity.kind, round(float(complexity.mean), 2)
    ('exact', 0.05)
    """
    draws = (DRAWS if local else 1024) if draws is None else draws
    if local:
        enforce([(ascent is None, "The local complexity needs no ascent. Leave one of them out.")])
        resources = resources_for(memory, mesh)
        plus, minus = plus_and_minus(model_class, data, loss, labels, draws, key, resources)
        return Complexity((minus - plus) / 2, kind="local")
    family = Family([as_model_class(model_class)])
    (member,), (name,) = family.members, family.names
    problem = posed(
        family,
        data,
        fit_share=lambda wanted: wanted,
        certifies=False,
        loss=loss,
        labels=labels,
        key=key,
    )
    task, candidate = problem.task_for(member), Candidate(member)
    check_request(len(task.certify[1]), draws, resources_for(memory, mesh))
    if ascent is not None:
        settings = [whole("steps", ascent.steps), whole("restarts", ascent.restarts)]
        enforce([*settings, positive("learning_rate", ascent.learning_rate)], "ascent")
    lack = missing_for(member, "complexity" if task.loss.target_shape else "fit", task.loss)
    if candidate.initial_params is None:
        lack = lack or missing_for(member, "complexity", task.loss)
        if ascent is not None or not (candidate.suprema or candidate.capacity):
            lack = lack or "the methods initial_params and project, which gradient ascent needs"
    if lack:
        raise ValueError(f"rademacher cannot use {name}, which lacks {lack}.")
    sound = problem._statuses[0] == Status.OK
    sampling = SignDraws(library_key(key, "signs"), draws, memory, mesh, independent)
    work = _estimate if on_host(member) else _compiled_estimate
    return work(member, task, sampling, ascent, sound)


def _estimate(
    member: PyTree, task: Task, sampling: SignDraws, ascent: Ascent | None, sound: jax.Array
) -> Complexity:
    _, complexity = run_one(_complexity_of, member, task, (sampling, ascent))
    upper = None if complexity.upper is None else jnp.where(sound, complexity.upper, jnp.inf)
    suprema = jnp.where(sound, complexity.suprema, jnp.inf)
    return dataclasses.replace(complexity, suprema=suprema, upper=upper)


_compiled_estimate = compiled(may_hurry=False)(_estimate)


def _complexity_of(
    member: PyTree, task: Task, sampling: SignDraws, ascent: Ascent | None
) -> Complexity:
    member, x = innermost(member, task.certify[0])
    data, loss, candidate = (x, task.certify[1]), task.loss, Candidate(member)
    if ascent is None and candidate.suprema:
        return member.suprema(data, loss=loss, **sampling.options)
    if candidate.initial_params is None:
        upper = member.capacity(None, data, loss=loss).complexity
        return Complexity(jnp.full(sampling.draws, upper), kind="upper", upper=upper)

    upper = None
    if _has_fixed_bound(member, loss):
        loss = lipschitz_envelope(loss)
        some = member.project(member.initial_params(data, loss=loss, key=task.key), loss=loss)
        upper = member.capacity(some, data, loss=loss).complexity
    if upper is None or ascent is not None or candidate.score_suprema is None:
        found = _climb(member, data, loss, task.key, sampling, ascent or Ascent())
        return dataclasses.replace(found, upper=upper)
    if loss.width > 1:
        return Complexity(jnp.full(sampling.draws, upper), kind="upper", upper=upper)
    scores = member.score_suprema(data[0], **sampling.options)
    factor = contracted(output_units(loss)[1], loss, 1)
    return Complexity(
        factor * scores.suprema, kind="upper", rounding=factor * scores.rounding, upper=upper
    )


def _has_fixed_bound(member: PyTree, loss: Loss) -> bool:
    """Whether one bound covers the whole class, and not only the models of some norm."""
    lack = missing_for(member, "complexity", loss)
    holds_any_norm = isinstance(member, Normed) and member.fixed_radius is None
    return bool(Candidate(member).capacity) and not lack and not holds_any_norm


def _climb(
    member: PyTree, data: Data, loss: Loss, key: jax.Array, sampling: SignDraws, ascent: Ascent
) -> Complexity:
    # The ascent changes only the float leaves. The others keep their initial values.
    fixed = pack(member.initial_params(data, loss=loss, key=key))
    return ascent_suprema(
        bound_to(_centred_losses, member, loss, fixed),
        bound_to(_start, member, loss, data),
        bound_to(_project, member, loss, fixed),
        data,
        surrogate=bound_to(_smooth_losses, member, loss, fixed),
        steps=ascent.steps,
        restarts=ascent.restarts,
        learning_rate=ascent.learning_rate,
        **sampling.options,
    )


def _floats(params: PyTree) -> list[jax.Array]:
    return [leaf for leaf in jax.tree.leaves(pack(params)) if is_float(leaf)]


def _model(fixed: PyTree, floats: list[jax.Array]) -> PyTree:
    climbed = iter(floats)
    return unpack(jax.tree.map(lambda leaf: next(climbed) if is_float(leaf) else leaf, fixed))


def _start(member: PyTree, loss: Loss, data: Data, key: jax.Array) -> list[jax.Array]:
    return _floats(member.initial_params(data, loss=loss, key=key))


def _project(member: PyTree, loss: Loss, fixed: PyTree, floats: list[jax.Array]) -> list[jax.Array]:
    return _floats(member.project(_model(fixed, floats), loss=loss))


def _centred_losses(
    member: PyTree, loss: Loss, fixed: PyTree, floats: list[jax.Array], data: Data
) -> jax.Array:
    return loss(member.apply(_model(fixed, floats), data[0]), data[1]) - sum(loss.range) / 2


def _smooth_losses(
    member: PyTree, loss: Loss, fixed: PyTree, floats: list[jax.Array], data: Data
) -> jax.Array:
    """The loss, or a smooth stand-in where it is flat. An unbounded stand-in would diverge."""
    outputs = member.apply(_model(fixed, floats), data[0])
    if loss.bounds_error_rate:
        sharpness = 2 / loss.margin if isinstance(loss, Ramp) else 1
        return -jnp.exp(-ZeroOne().surrogate(sharpness * outputs, data[1]))
    return loss(outputs, data[1])
