"""The Rademacher complexity of any model class."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from boundjax._classes.normed import contraction_factor, lipschitz_envelope
from boundjax._classes.scaling import output_units
from boundjax._complexity import Complexity, ascent_suprema, check_request
from boundjax._core.family import Family
from boundjax._core.keys import library_key
from boundjax._core.packing import is_float, pack, unpack
from boundjax._core.problem import Task, prepare
from boundjax._core.protocols import Climbable, Data, HasCapacity, HasSuprema, declared, on_host
from boundjax._core.resources import DEFAULT_MEMORY, Resources
from boundjax._core.runs import run_one
from boundjax._pytree import PyTree, Scalar, jit_by_type, pytree, static
from boundjax._requirements import enforce, positive, whole
from boundjax._selection.select import as_model_class
from boundjax._selection.srm import Sampling
from boundjax.bounds import Status
from boundjax.losses import Loss, Ramp, ZeroOne


@pytree
class Ascent:
    """The settings of projected gradient ascent.

    Args:
        steps: The steps of each climb.
        restarts: The climbs for each sign vector, of which the best counts.
        learning_rate: The first step's length, relative to the size of the class.
    """

    steps: int = static(default=100)
    restarts: int = static(default=2)
    learning_rate: Scalar = 0.1


def rademacher(
    model_class: Any,
    data: Any,
    *,
    loss: Loss | None = None,
    draws: int = 1024,
    key: jax.Array | None = None,
    labels: Any = None,
    ascent: Ascent | None = None,
    memory: int = DEFAULT_MEMORY,
    mesh: jax.sharding.Mesh | None = None,
) -> Complexity:
    """The empirical Rademacher complexity of a class's centred loss: E sup (1/n) Σ σ_i g(z_i).

    The result's `kind` says what its suprema are:

    - `"exact"`, for finite classes, stumps, intervals and partitions.
    - `"upper"`, for linear and kernel balls: the scores' suprema times the loss's Lipschitz
      constant, which is an upper bound in the mean and not draw by draw.
    - `"lower"`, for all others: the best that projected gradient ascent finds.

    A class with a bound that needs no sampling also reports it, as `upper`. For such a class, a 0-1
    loss is replaced by the ramp loss.

    Args:
        model_class: The class. If it needs shaping, rows are reserved for that as `SRM` would.
        data: `(x, y)`, or a `Split`.
        loss: By default, the one that the class names.
        draws: The number of sign vectors.
        key: The source of the signs; `None` is a fixed key.
        labels: As for `select`.
        ascent: `bj.Ascent(...)` sets the ascent, and asks for it even if there is a closed form.
        memory: The cap on scratch memory, in bytes.
        mesh: Devices to spread the draws and rows over.

    >>> import numpy as np, boundjax as bj
    >>> x = np.linspace(0, 1, 400)
    >>> complexity = bj.rademacher(bj.Stumps(), (x, x > 0.5))
    >>> complexity.kind, round(float(complexity.mean), 2)
    ('exact', 0.05)
    """
    family = Family([as_model_class(model_class)])
    (member,), (name,) = family.members, family.names
    problem = prepare(
        family, data, fit_share=lambda wanted: wanted, loss=loss, labels=labels, key=key
    )
    task = problem.task
    check_request(len(task.certify[1]), draws, Resources(memory, mesh))
    if ascent is not None:
        settings = [whole("steps", ascent.steps), whole("restarts", ascent.restarts)]
        enforce([*settings, positive("learning_rate", ascent.learning_rate)], "ascent")
    lack = declared(member, "missing", "fit", task.loss)
    if not isinstance(member, Climbable):
        lack = lack or declared(member, "missing", "complexity", task.loss)
        if ascent is not None or not isinstance(member, HasSuprema | HasCapacity):
            lack = lack or "the methods initial_params and project, which gradient ascent needs"
    if lack:
        raise ValueError(f"rademacher cannot use {name}, which lacks {lack}.")
    sound = (problem.status == Status.OK) & enforce(declared(member, "requirements", default=()))
    sampling = Sampling(library_key(key, "signs"), draws, memory, mesh)
    work = _estimate if on_host(member) else _compiled_estimate
    return work(member, task, sampling, ascent, sound)


def _estimate(
    member: Any, task: Task, sampling: Sampling, ascent: Ascent | None, sound: jax.Array
) -> Complexity:
    _, complexity = run_one(_complexity_of, member, task, (sampling, ascent))
    upper = None if complexity.upper is None else jnp.where(sound, complexity.upper, jnp.inf)
    suprema = jnp.where(sound, complexity.suprema, jnp.inf)
    return dataclasses.replace(complexity, suprema=suprema, upper=upper)


_compiled_estimate = jit_by_type()(_estimate)


def _complexity_of(
    member: Any, task: Task, sampling: Sampling, ascent: Ascent | None
) -> Complexity:
    data, loss = task.certify, task.loss
    if ascent is None and isinstance(member, HasSuprema):
        return member.suprema(data, loss=loss, **sampling.options)
    if not isinstance(member, Climbable):
        upper = member.capacity(None, data, loss=loss).complexity
        return Complexity(jnp.full(sampling.draws, upper), kind="upper", upper=upper)

    upper = None
    if isinstance(member, HasCapacity) and _has_fixed_bound(member, loss):
        loss = lipschitz_envelope(loss)
        some = member.project(member.initial_params(data, loss=loss, key=task.key), loss=loss)
        upper = member.capacity(some, data, loss=loss).complexity
    if upper is None or ascent is not None or not hasattr(member, "score_suprema"):
        found = _climb(member, data, loss, task.key, sampling, ascent or Ascent())
        return dataclasses.replace(found, upper=upper)
    if loss.width > 1:
        return Complexity(jnp.full(sampling.draws, upper), kind="upper", upper=upper)
    scores = member.score_suprema(data[0], **sampling.options)
    factor = contraction_factor(loss, 1) * output_units(loss)[1]
    return Complexity(
        factor * scores.suprema, kind="upper", rounding=factor * scores.rounding, upper=upper
    )


def _has_fixed_bound(member: Any, loss: Loss) -> bool:
    """Whether one bound covers the whole class, and not only the models of some norm."""
    lack = declared(member, "missing", "complexity", loss)
    return not lack and getattr(member, "fixed_radius", 1) is not None


def _climb(
    member: Any, data: Data, loss: Loss, key: jax.Array, sampling: Sampling, ascent: Ascent
) -> Complexity:
    # Only the floats climb; whatever else a model holds stays as it was made.
    fixed = pack(member.initial_params(data, loss=loss, key=key))
    return ascent_suprema(
        Partial(_centred_losses, member, loss, fixed),
        Partial(_start, member, loss, data),
        Partial(_project, member, loss, fixed),
        data,
        surrogate=Partial(_smooth_losses, member, loss, fixed),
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


def _start(member: Any, loss: Loss, data: Data, key: jax.Array) -> list[jax.Array]:
    return _floats(member.initial_params(data, loss=loss, key=key))


def _project(member: Any, loss: Loss, fixed: PyTree, floats: list[jax.Array]) -> list[jax.Array]:
    return _floats(member.project(_model(fixed, floats), loss=loss))


def _centred_losses(member: Any, loss: Loss, fixed: PyTree, floats: Any, data: Data) -> jax.Array:
    return loss(member.apply(_model(fixed, floats), data[0]), data[1]) - sum(loss.range) / 2


def _smooth_losses(member: Any, loss: Loss, fixed: PyTree, floats: Any, data: Data) -> jax.Array:
    """The loss, or a bounded likeness of it where it is flat: an unbounded one would run away."""
    outputs = member.apply(_model(fixed, floats), data[0])
    if isinstance(loss, ZeroOne | Ramp):
        sharpness = 2 / loss.margin if isinstance(loss, Ramp) else 1
        return -jnp.exp(-ZeroOne().surrogate(sharpness * outputs, data[1]))
    return loss(outputs, data[1])
