"""Lower estimates of suprema over any parametric class, by projected gradient ascent."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.resources import Resources
from boundjax._suprema.driver import check_request, sharded_jit, spread
from boundjax._suprema.result import all_finite, as_real, conclude
from boundjax._suprema.words import WORD, Signs

# A step is `rate` times the size of the parameters, so neither the radius nor the scale of the
# features matters. The rate falls when the objective does. It grows only while the gradient keeps
# its direction, which soon reaches a ball's corner and does not saturate a network.
_GROWTH, _DECAY = 1.5, 0.8
_STRAIGHT = 0.9  # The least cosine between the gradient and its running mean.
_MAX_RATE = 16.0  # Projections of points much farther out lose their precision.
_MOMENTUM = 0.8


class _Climb(NamedTuple):
    proposal: PyTree  # The parameters before projection.
    momentum: optax.EmaState
    rate: jax.Array
    reach: jax.Array
    last_height: jax.Array
    best_value: jax.Array
    best_proposal: PyTree


def _length(tree: PyTree) -> jax.Array:
    """The Euclidean norm, scaled so that the squares neither overflow nor vanish."""
    leaves = [as_real(leaf) for leaf in jax.tree.leaves(tree)]
    scale = jnp.max(jnp.array([jnp.abs(leaf).max(initial=1e-30) for leaf in leaves]))
    return scale * optax.tree.norm([leaf / scale for leaf in leaves])


def _unit(tree: PyTree) -> PyTree:
    tree = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), tree)
    length = jnp.maximum(_length(tree), 1e-30)
    return jax.tree.map(lambda leaf: (leaf / length).astype(leaf.dtype), tree)


def _climb(
    objective: Callable[[PyTree], tuple[jax.Array, jax.Array]],
    project: Partial,
    start: PyTree,
    steps: int,
    rate: Scalar,
) -> tuple[jax.Array, PyTree]:
    """The best value met, and its point before projection; `objective` gives (height, value)."""
    smoothing = optax.ema(_MOMENTUM)

    def step(state: _Climb, _: None) -> tuple[_Climb, None]:
        params = project(state.proposal)
        (height, value), gradient = jax.value_and_grad(objective, has_aux=True)(params)
        is_best = value > state.best_value
        gradient = _unit(gradient)
        direction, momentum = smoothing.update(gradient, state.momentum)
        past = state.momentum.ema
        is_straight = optax.tree.vdot(gradient, past) > _STRAIGHT * optax.tree.norm(past)
        factor = jnp.where(height > state.last_height, jnp.where(is_straight, _GROWTH, 1), _DECAY)
        rate = jnp.minimum(state.rate * factor, _MAX_RATE)
        reach = jnp.maximum(state.reach, _length(params))
        return _Climb(
            optax.apply_updates(params, optax.tree.scale(rate * reach, direction)),
            momentum,
            rate,
            reach,
            height,
            jnp.where(is_best, value, state.best_value),
            optax.tree.where(is_best, state.proposal, state.best_proposal),
        ), None

    start = project(start)
    reach = _length(start)
    # A start at zero has no size: take that of a unit vector, once it is within the class.
    probe = _length(project(_unit(jax.tree.map(jnp.ones_like, start))))
    reach = jnp.where(reach > 0, reach, jnp.maximum(probe, 1e-8))
    lowest = jnp.full((), -jnp.inf, jax.eval_shape(objective, start)[1].dtype)
    rate = jnp.asarray(rate, reach.dtype)
    state = _Climb(start, smoothing.init(start), rate, reach, lowest, lowest, start)
    state = jax.lax.scan(step, state, length=steps + 1)[0]
    return state.best_value, state.best_proposal


def _climb_bytes(climbed: Partial, params: PyTree, data: PyTree) -> int:
    """Estimate the memory of one ascent: copies of the parameters, and the saved activations."""

    def saved(params: PyTree) -> PyTree:
        return jax.vjp(lambda params: as_real(climbed(params, data)), params)

    def size(tree: PyTree) -> int:
        return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    return 12 * size(params) + 4 * size(jax.eval_shape(saved, params))


@sharded_jit("restarts", "steps")
def ascent_suprema(
    values: Partial,
    init: Partial,
    project: Partial,
    data: PyTree,
    *,
    restarts: int = 2,
    steps: int = 100,
    learning_rate: Scalar = 0.1,
    surrogate: Partial | None = None,
    draws: int,
    key: jax.Array,
    resources: Resources,
) -> Complexity:
    """The best Σ σ_i values(params, data)[i] / n that ascent meets: never above the supremum.

    Each draw climbs from `restarts` points `init(key)`, and `project` keeps it in the class. If a
    `surrogate` is given, its gradient is followed instead. `learning_rate` is the first step's
    length relative to the parameters'; later steps adapt.
    """
    n = jax.tree.leaves(data)[0].shape[0]
    check_request(n, draws, resources)
    if restarts < 1 or steps < 0:
        raise ValueError(f"Ascent needs restarts ≥ 1 and steps ≥ 0, not {restarts} and {steps}.")
    climbed = values if surrogate is None else surrogate
    at_once = resources.memory // _climb_bytes(climbed, jax.eval_shape(lambda: init(key)), data)

    def work(groups: jax.Array, shared: tuple) -> jax.Array:
        key, rate, live = shared
        values, surrogate, init, project, data = jax.lax.stop_gradient(live)

        def of_draw(draw: jax.Array) -> jax.Array:
            words = Signs.of(key, n, draws, resources).words(jnp.arange(n), (draw // WORD)[None])[
                :, 0
            ]
            is_plus = (words >> (draw % WORD).astype(jnp.uint32)) & 1 == 1

            def signed_mean(terms: jax.Array) -> jax.Array:
                return jnp.where(is_plus, as_real(terms), -as_real(terms)).mean()

            def objective(params: PyTree) -> tuple[jax.Array, jax.Array]:
                value = signed_mean(values(params, data))
                height = value if surrogate is None else signed_mean(surrogate(params, data))
                return height.astype(value.dtype), value

            def restart(key: jax.Array) -> tuple[jax.Array, PyTree]:
                return _climb(objective, project, init(key), steps, rate)

            keys = jax.random.split(jax.random.fold_in(key, draw), restarts)
            reached, points = map_in_chunks(restart, keys, at_once)
            best = jax.tree.map(lambda leaf: leaf[reached.argmax()], points)
            # By Danskin's theorem, the gradient of a maximum is the gradient at the maximiser, so
            # only this last evaluation is differentiated. Its projection carries the gradient with
            # respect to the class's radius.
            live_values, _, _, live_project, live_data = live
            return signed_mean(live_values(live_project(best), live_data))

        numbers = (WORD * groups[:, None] + jnp.arange(WORD)).ravel()
        wanted = min(len(numbers), draws)
        suprema = map_in_chunks(of_draw, numbers[:wanted], at_once // restarts)
        return jnp.pad(suprema, (0, len(numbers) - wanted))

    shared = key, jax.lax.stop_gradient(learning_rate), (values, surrogate, init, project, data)
    suprema = spread(work, shared, draws=draws, resources=resources)
    return conclude(suprema, valid=all_finite(data), kind="lower")
