"""Finding the weights of an average, from its members' outputs on rows that they never saw."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from boundjax._classes.blends.blend import average_of, unequal_widths
from boundjax._contracts.pooling import contribution, pools_labels
from boundjax._numerics.compiling import compiled
from boundjax._numerics.padding import padded_length, with_padding
from boundjax._numerics.pytrees import Array, PyTree, array_module, is_traced
from boundjax._numerics.settings import float_dtype
from boundjax.losses import Loss

_STEPS = 200
_MOST_ENTRIES = 2**19
# A model with less weight than this is dropped, as it would only slow `predict` down.
_LEAST_WEIGHT = 0.02
# So many rows' worth of belief go to the prior weights, and to the scores as they are.
_PRIOR_ROWS = 1.0


class Record:
    """The members' outputs on rows that they were not trained on, with those rows' targets."""

    def __init__(self, loss: Loss, rows: int) -> None:
        """Make room for so many rows. Beyond what memory allows, only the latest are kept."""
        self.loss, self.rows = loss, rows
        self.blocks: list[tuple[Array, Array, Array]] = []

    def add(
        self, outputs: Sequence[Array | None], y: Array, importance: float | np.ndarray = 1.0
    ) -> None:
        """Add some rows. A member that gave no outputs for them counts as the others' mean."""
        xp = array_module(outputs, y)
        given = {
            k: self._comparable(each, xp) for k, each in enumerate(outputs) if each is not None
        }
        if len(widths := sorted({each.shape[1] for each in given.values()})) > 1:
            raise ValueError(unequal_widths(*widths[:2]))
        if given:
            mean = sum(each / len(given) for each in given.values())
            table = xp.stack([given.get(k, mean) for k in range(len(outputs))], axis=1)
            self.blocks.append((table, xp.asarray(y), xp.full(len(y), importance, float_dtype())))

    def weights(self, prior: Array) -> tuple[Array, Array]:
        """Each member's weight and sharpness. A member whose `prior` is 0 gets no weight."""
        xp = array_module(self.blocks, prior)
        if not self.blocks:
            return prior / prior.sum(), xp.ones(len(prior))
        most = max(_MOST_ENTRIES // self.blocks[0][0][0].size, 1024)
        outputs, y, importance = (xp.concatenate(p)[-most:] for p in zip(*self.blocks, strict=True))
        if xp is np:
            length = padded_length(min(self.rows, most))
            outputs, y = with_padding(outputs, length), with_padding(y, length)
            importance = np.pad(importance, (0, length - len(importance)))
        found = _best_weights(outputs, y, importance, prior, self.loss)
        return found if is_traced(found) else jax.device_get(found)

    def _comparable(self, outputs: Array, xp: PyTree) -> Array:
        outputs = xp.nan_to_num(xp.asarray(outputs, float_dtype()).reshape(len(outputs), -1))
        is_lone_score = pools_labels(self.loss) and outputs.shape[1] == 1
        return xp.hstack([xp.zeros_like(outputs), outputs]) if is_lone_score else outputs


@compiled()
def _best_weights(
    outputs: jax.Array, y: jax.Array, importance: jax.Array, prior: Array, loss: Loss
) -> tuple[jax.Array, jax.Array]:
    """Minimise the average's loss on the simplex, from `outputs[row, member]`."""
    outputs, y, prior, loss = jax.lax.stop_gradient((outputs, y, prior, loss))
    outputs, shares = outputs.swapaxes(0, 1), importance / importance.sum()
    pull = _PRIOR_ROWS * jnp.square(shares).sum()
    prior, usable = prior / prior.sum(), prior > 0
    log_prior = jnp.log(jnp.where(usable, prior, 1))

    def contributions(log_sharpness: jax.Array) -> jax.Array:
        each = jax.vmap(lambda own, factor: contribution(own, loss, factor))
        found = each(outputs, jnp.exp(log_sharpness)).reshape(*outputs.shape[:2], -1)
        return jnp.where(usable[:, None, None], found, 0)

    def cost(total: jax.Array, weights: jax.Array) -> jax.Array:
        divergence = weights @ (jnp.log(jnp.maximum(weights, 1e-30)) - log_prior)
        return jnp.log(shares @ _training_losses(total, y, loss) + 1e-30) + 2 * pull * divergence

    def weights_of(logits: jax.Array) -> jax.Array:
        return jax.nn.softmax(logits, where=usable)

    def objective(point: tuple[jax.Array, jax.Array]) -> jax.Array:
        weights, log_sharpness = weights_of(point[0]), point[1]
        total = jnp.tensordot(weights, contributions(log_sharpness), 1)
        return cost(total, weights) + pull * jnp.square(log_sharpness).mean()

    optimizer = optax.adam(optax.linear_schedule(0.3, 0.02, _STEPS), b2=0.9)

    def step(_: int, state: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        slopes = jax.tree.map(jnp.nan_to_num, jax.grad(objective)(state[0]))
        update, memory = optimizer.update(slopes, state[1])
        return optax.apply_updates(state[0], update), memory

    start = log_prior, jnp.zeros_like(log_prior)
    (logits, log_sharpness), _ = jax.lax.fori_loop(0, _STEPS, step, (start, optimizer.init(start)))

    # A loss with no slope gives descent nothing to follow, so each member alone is tried too.
    each, found = contributions(log_sharpness), weights_of(logits)
    tried = jnp.vstack([found, jnp.eye(len(prior))])
    totals = jnp.concatenate([jnp.tensordot(found, each, 1)[None], each])
    costs = jnp.where(jnp.append(True, usable), jax.vmap(cost)(totals, tried), jnp.inf)
    best = tried[jnp.argmin(jnp.nan_to_num(costs, nan=jnp.inf))]
    best = jnp.where(best >= _LEAST_WEIGHT * best.max(), best, 0)
    return best / best.sum(), jnp.exp(log_sharpness)


def _training_losses(total: jax.Array, y: jax.Array, loss: Loss) -> jax.Array:
    """What the weights minimise on each row. It is never negative."""
    if pools_labels(loss) and not loss.convex:
        # The Brier score has a slope where the 0-1 loss has none, and favours the same predictions.
        right = y.reshape(total.shape) if loss.has_tags else jax.nn.one_hot(y, total.shape[1])
        return jnp.square(total - right).sum(axis=1)
    outputs = average_of(total, loss)
    if loss.convex:
        return jnp.asarray(loss(outputs, y), float) - loss.range[0]
    return jnp.maximum(loss.surrogate(outputs, y) - jnp.minimum(loss.range[0], 0), 0)
