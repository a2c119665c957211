"""The local Rademacher penalty as pure functions: its draws' losses, and Q for your own loop."""

from typing import cast

import jax
import jax.numpy as jnp

from boundjax._classes.learner import as_model_class
from boundjax._classes.tuned import smooth_losses
from boundjax._contracts.capabilities import missing_for, on_host
from boundjax._contracts.family import Family
from boundjax._contracts.outputs import losses_of, outputs_of, portable, row_outputs
from boundjax._contracts.protocols import Data, Member, ModelClass
from boundjax._data.reading import checked_loss
from boundjax._data.split import read_pairs
from boundjax._data.targets import encoded, for_targets, lacks_range
from boundjax._fitting.problem import Task, Work, posed
from boundjax._methods.local import fit_draws
from boundjax._methods.validation import train_and_read
from boundjax._numerics.descent import differentiating
from boundjax._numerics.pytrees import PyTree, RawInput
from boundjax._numerics.resources import Resources, resources_for
from boundjax.losses import Loss


def local_objective(
    model_class: Member,
    data: RawInput,
    *,
    loss: Loss | None = None,
    draws: int = 2,
    key: jax.Array | None = None,
    labels: RawInput = None,
) -> jax.Array:
    """Estimate a class's risk as its training loss plus twice its local complexity: Q(θ).

    The class is fitted on a random half of the rows for each draw, and Q is its mean loss on the
    other halves. Q is differentiable in a JAX class's real hyperparameters and in x, through the
    fit. Descend on its logarithm, with a new key at each step, as `Tuned` does.

    It is an estimate, which tuning flatters. Certify a tuned class on rows that Q has not seen.

    Args:
        model_class: Any class or estimator.
        data: `(x, y)`, or a `Split` whose `fit` rows train every draw.
        loss: By default, the one that the class names. A range that is not given is that of y. A
            loss that is neither convex nor Lipschitz, such as the error rate, may have no slope,
            and is replaced by its surrogate.
        draws: The number of sign vectors, which come in opposite pairs.
        key: The source of the signs and of training; `None` is a fixed key.
        labels: As for `select`.

    Returns:
        One number. Under `jit` it is infinite if an argument is bad, or if a fit diverges.

    >>> rng = np.random.default_rng(0)
    >>> x, noise = rng.normal(size=(200, 20)), rng.normal(size=200)
    >>> slope = jax.grad(lambda penalty: bj.local_objective(bj.Ridge(penalty), (x, noise)))(1.0)
    >>> bool(slope < 0)  # There is nothing to learn, so a stronger penalty is better.
    True
    """
    resources = resources_for(None, None)
    _, minus = plus_and_minus(
        model_class, data, loss, labels, draws, key, resources, _train_smoothly
    )
    return minus.mean()


def plus_and_minus(
    member: Member,
    data: RawInput,
    loss: Loss | None,
    labels: RawInput,
    draws: int,
    key: jax.Array | None,
    resources: Resources,
    work: Work = train_and_read,
) -> tuple[jax.Array, jax.Array]:
    """Each draw's mean loss on its plus rows, and on its minus rows."""
    family = Family([as_model_class(member)])
    loss = checked_loss(loss, family, 0.5, data)
    if lacks_range(loss):  # Nothing is certified, so the range may come from the rows themselves.
        y = read_pairs(data)[-1][1]
        loss = loss.with_ends_of(encoded(for_targets(loss, [y]), y))
    reading = {"fit_share": float, "classes_reserve": False, "certifies": False, "labels": labels}
    problem = posed(family, data, loss=loss, key=key, progress=False, **reading)
    if lack := missing_for(family[0], "fit", problem.task.loss):
        raise ValueError(f"{family.names[0]} lacks {lack}.")
    each = fit_draws(problem, draws, resources, work)
    losses, plus, minus, status = (
        jnp.stack([getattr(draw, name) for draw in each])
        for name in ("losses", "plus", "minus", "status")
    )
    plus, minus = (jnp.take_along_axis(losses[:, 0], i, 1).mean(axis=1) for i in (plus, minus))
    is_sound = (status[:, 0] == 0) & ~jnp.isnan(plus + minus)
    return jnp.where(is_sound, plus, 0), jnp.where(is_sound, minus, jnp.inf)


def _train_smoothly(member: ModelClass, task: Task) -> tuple[PyTree, ...]:
    x, y = task.certify
    with differentiating():
        params = portable(member, member.fit(cast(Data, task.fit), loss=task.loss, key=task.key))
        # `outputs_of` may reuse a trace from outside this block.
        is_jax = not on_host(member)
        outputs = row_outputs(member.apply, params, x) if is_jax else outputs_of(member, params, x)
    return None, smooth_losses(task.loss, outputs, y), losses_of(task.loss, outputs, y)[1]
