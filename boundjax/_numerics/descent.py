"""The optax loops that fit models. Each is one compiled loop."""

import contextlib
import contextvars
import functools
import inspect
import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from boundjax._numerics.interrupts import repeat, should_stop
from boundjax._numerics.pytrees import Array, PyTree, Scalar, T
from boundjax._numerics.rounding import stored_as
from boundjax._numerics.settings import training_precision

Objective = Callable[[PyTree], jax.Array]

_DIFFERENTIATING = contextvars.ContextVar("differentiating", default=False)


@contextlib.contextmanager
def differentiating() -> Iterator[None]:
    """Prepare what is traced in this block for a gradient through a whole fit, as an estimate."""
    token = _DIFFERENTIATING.set(True)
    try:
        yield
    finally:
        _DIFFERENTIATING.reset(token)


def is_differentiating() -> bool:
    return _DIFFERENTIATING.get()


def _loop(advance: Callable[[T, jax.Array], T], state: T, inputs: jax.Array) -> T:
    """`repeat`. A gradient through k steps keeps about 2√k states, and computes the rest again."""
    if not is_differentiating() or not len(inputs):
        return repeat(advance, state, inputs)
    size = math.isqrt(len(inputs))
    blocks, rest = divmod(len(inputs), size)
    block = jax.checkpoint(functools.partial(repeat, jax.checkpoint(advance)))
    state = repeat(block, state, inputs[: blocks * size].reshape(blocks, size))
    return block(state, inputs[blocks * size :]) if rest else state


def _guarded(gradient: jax.Array) -> jax.Array:
    """Adam takes the root of a squared gradient, whose slope at 0 would spread NaN."""
    return jnp.where(abs(gradient) < 1e-15, jax.lax.stop_gradient(gradient), gradient)


def minimise_convex(objective: Objective, start: PyTree, *, steps: int = 300) -> PyTree:
    """The minimiser of a smooth, strictly convex function, by L-BFGS.

    It stops when a step no longer lowers the value. Gradients come from the implicit function
    theorem, not from the iterations.
    """
    vector, unravel = ravel_pytree(start)
    solver = optax.lbfgs(
        linesearch=optax.scale_by_backtracking_linesearch(
            max_backtracking_steps=12, decrease_factor=0.4, increase_factor=2.5
        )
    )

    def value_of(vector: jax.Array) -> jax.Array:
        return objective(unravel(vector))

    def continues(carry: tuple[PyTree, ...]) -> jax.Array:
        *_, falling, count = carry
        return falling & (count < steps) & ~should_stop(count)

    def step(carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        vector, state, last, _, count = carry
        value, gradient = jax.value_and_grad(value_of)(vector)
        update, state = solver.update(
            gradient, state, vector, value=value, grad=gradient, value_fn=value_of
        )
        falling = (value < last) & jnp.isfinite(update).all()
        return jnp.where(falling, vector + update, vector), state, value, falling, count + 1

    def solve(_: object, vector: jax.Array) -> jax.Array:
        start = (vector, solver.init(vector), jnp.array(jnp.inf, vector.dtype), True, 0)
        return jax.lax.while_loop(continues, step, start)[0]

    def solve_tangent(hessian: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
        def by_cg(product: Objective, right: jax.Array) -> jax.Array:
            return jax.scipy.sparse.linalg.cg(product, right)[0]

        # `cg` alone cannot be transposed here: its start counts as a function of `right`.
        return jax.lax.custom_linear_solve(hessian, right, by_cg, symmetric=True)

    return unravel(jax.lax.custom_root(jax.grad(value_of), vector, solve, solve_tangent))


def minimise_projected(
    objective: Objective,
    start: PyTree,
    project: Callable[[PyTree], PyTree],
    *,
    smoothness: Scalar,
    steps: int,
) -> PyTree:
    """The minimiser of a convex function over a convex set, by accelerated projected descent."""
    descent = optax.sgd(1 / smoothness)

    def step(carry: tuple[PyTree, PyTree], count: jax.Array) -> tuple[PyTree, PyTree]:
        point, previous = carry
        momentum = count / (count + 3)
        ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), point, previous)
        update, _ = descent.update(jax.grad(objective)(ahead), descent.init(ahead))
        return project(optax.apply_updates(ahead, update)), point

    return _loop(step, (start, start), jnp.arange(steps))[0]


def minimise_stochastic(
    objective: Callable[[PyTree, PyTree, PyTree, jax.Array], tuple[jax.Array, PyTree]],
    weights: PyTree,
    state: PyTree,
    data: PyTree,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None,
    key: jax.Array,
    project: Callable[[PyTree], PyTree] = lambda weights: weights,
    real: int | Array | None = None,
) -> tuple[PyTree, PyTree]:
    """Train on minibatches drawn with replacement, or on all the rows if they fit in one.

    `objective(weights, state, batch, key)` returns its value and the next `state`: whatever changes
    without a gradient, such as batch statistics. Only the first `real` rows are drawn.

    A small step is lost on a half-precision weight, so the optimiser moves a float32 copy. The
    objective and the caller get that copy rounded to the weight's own type.
    """
    given = weights

    def rounded(weights: PyTree) -> PyTree:
        return jax.tree.map(lambda new, old: stored_as(new, jnp.result_type(old)), weights, given)

    def evaluate(weights: PyTree, *rest: PyTree) -> tuple[jax.Array, PyTree]:
        value, state = objective(rounded(weights), *rest)
        return _widened(value), state

    rows = len(jax.tree.leaves(data)[0])
    # Wrappers such as `MultiSteps` take extra arguments without being of the type that says so.
    parameters = inspect.signature(optimizer.update).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: tuple[PyTree, ...], key: jax.Array) -> tuple[PyTree, ...]:
        weights, state, optimizer_state = carry
        batch_key, model_key = jax.random.split(key)
        batch = data
        if batch_size is not None and batch_size < rows:
            words = jax.random.bits(batch_key, (batch_size,), jnp.uint32)
            index = words % jnp.uint32(rows if real is None else real)
            batch = jax.tree.map(lambda leaf: leaf[index], tuple(data))
        (value, next_state), gradient = jax.value_and_grad(evaluate, has_aux=True)(
            weights, state, batch, model_key
        )
        gradient = jax.tree.map(_guarded, gradient) if is_differentiating() else gradient
        update, optimizer_state = optimizer.update(
            gradient,
            optimizer_state,
            weights,
            value=value,
            grad=gradient,
            value_fn=lambda weights: evaluate(weights, state, batch, model_key)[0],
        )
        return _widened(project(optax.apply_updates(weights, update))), next_state, optimizer_state

    start: tuple[PyTree, ...] = (_widened(project(given)), state, optimizer.init(_widened(given)))
    with training_precision():
        weights, state, _ = _loop(step, start, jax.random.split(key, steps))
    if any(map(_is_half, jax.tree.leaves(given))):
        # Rounding may have carried the weights out of their class.
        weights = rounded(project(rounded(weights)))
    return weights, state


def _is_half(leaf: jax.Array) -> bool:
    return jnp.result_type(leaf).itemsize < 4


def _widened(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.astype(jnp.float32) if _is_half(leaf) else leaf, tree)
