"""Which models have probabilities, and reading them from their scores."""

import jax

from boundjax._classes.learner import Learner
from boundjax._classes.logistic import Logistic
from boundjax._classes.mlp import MLP
from boundjax._classes.parametric import Parametric
from boundjax._classes.scaling import flat, trains_by_log_loss
from boundjax._contracts.capabilities import can
from boundjax._contracts.protocols import HasParts, ModelClass
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array, PyTree
from boundjax.losses import Loss, label_scores


def has_probabilities(member: ModelClass, params: PyTree, loss: Loss) -> bool:
    """Whether a model's scores are log probabilities, and not only margins or marks."""
    if loss.labels is None:
        return False
    # An average calibrates its parts, and a loss on probabilities certifies any scores as such.
    if loss.reads == "probabilities" or can(member, HasParts) or isinstance(member, Logistic):
        return True
    if isinstance(member, Learner):
        return hasattr(params, "predict_proba")
    if inner := getattr(member, "inner", None):
        return has_probabilities(inner, params, loss)
    return isinstance(member, MLP | Parametric) and trains_by_log_loss(loss)


@compiled()
def probabilities(loss: Loss, scores: Array) -> jax.Array:
    scores = flat(scores)
    return jax.nn.sigmoid(scores) if loss.has_tags else jax.nn.softmax(label_scores(scores))
