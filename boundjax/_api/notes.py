"""Telling the user when a class was not trained on the loss that was certified."""

import jax
import jax.numpy as jnp

from boundjax._contracts.candidate import Candidate
from boundjax._contracts.outputs import outputs_of, row_losses
from boundjax._contracts.protocols import ModelClass
from boundjax._fitting.problem import Problem, Task
from boundjax._methods.method import Outcome
from boundjax._numerics.compiling import compiled, holds_users_code
from boundjax._numerics.pytrees import PyTree, is_traced, under_jit
from boundjax.losses import Loss


def training_notes(problem: Problem, outcome: Outcome) -> tuple[str, ...]:
    """A sentence for each class that minimised something else, or could not follow the loss."""
    notes, loss = [], type(problem.task.loss).__name__
    models = zip(problem.family.names, outcome.classes, outcome.fits, strict=True)
    for name, member, params in (model for model in models if model[2] is not None):
        if (candidate := Candidate(member)).trains_on:
            if objective := candidate.trains_on(problem.task.loss):
                notes.append(f"{name} was trained on {objective}, and not on {loss}.")
        elif candidate.initial_params and _is_stuck(member, params, problem.task_for(member)):
            notes.append(
                f"{name} may not have trained, as {loss} has no slope on many of the rows that it "
                "gets wrong. Give the loss a surrogate that has one."
            )
    return tuple(notes)


def _is_stuck(member: ModelClass, params: PyTree, task: Task) -> bool:
    if not holds_users_code(task.loss) or under_jit() or is_traced(params, task):
        return False
    outputs = outputs_of(member, params, task.certify[0])
    return bool(_share_stuck(task.loss, outputs, task.certify[1]) > 0.25)


@compiled()
def _share_stuck(loss: Loss, outputs: jax.Array, y: jax.Array) -> jax.Array:
    outputs = jnp.asarray(outputs, float)
    slopes = jax.grad(lambda outputs: jnp.asarray(loss.surrogate(outputs, y), float).sum())(outputs)
    is_flat = ~slopes.reshape(len(y), -1).any(axis=1)
    return (is_flat & (row_losses(loss, outputs, y) > loss.range[0])).mean()
