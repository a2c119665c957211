"""The checks of arguments. A name has one domain, in every formula and every certificate."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import Array
from boundjax._numerics.requirements import safe_width
from boundjax._numerics.rounding import as_float, upper_sum
from boundjax._numerics.settings import refuse_tpu
from boundjax._numerics.status import Status

P = ParamSpec("P")
Check = tuple[ArrayLike, Status | jax.Array]
"""Whether a condition holds, and the status of a certificate if it does not."""

# Weights that sum to 1 may add up to this much in float32.
_TOTAL_WEIGHT = 1 + 1e-5


class _Domain(NamedTuple):
    """The values that a name may take, the status for any other, and a value to use instead."""

    holds: Callable[[Array], Array]
    fault: Status
    stand_in: float = 1


def _is_share(value: Array) -> Array:
    return (value > 0) & (value < 1)


def _is_count(value: Array) -> Array:
    return (value >= 1) & (value < np.inf)


_DOMAINS = {
    name: domain
    for names, domain in {
        "delta sampling_share": _Domain(_is_share, Status.BAD_DELTA, 0.5),
        "share stakes": _Domain(_is_share, Status.BAD_HYPERPARAMETER, 0.5),
        "q": _Domain(lambda x: (x >= 0) & (x <= 1), Status.BAD_PRIOR),
        "n m": _Domain(_is_count, Status.BAD_DATA),
        "passes c0": _Domain(_is_count, Status.BAD_HYPERPARAMETER),
        "draws": _Domain(lambda x: x >= 1, Status.BAD_COMPLEXITY),
        "independent": _Domain(lambda x: (x == 0) | (x == 1), Status.BAD_COMPLEXITY),
        "span gap error rate alpha beta risk_factor bets": _Domain(
            lambda x: x > 0, Status.BAD_HYPERPARAMETER
        ),
        "empirical risk risks": _Domain(lambda x: x > -np.inf, Status.BAD_LOSSES),
        "empirical_complexity divergence cost": _Domain(
            lambda x: x > -np.inf, Status.BAD_COMPLEXITY
        ),
        "complexity kl bits log_count dimension radius squared_norms lipschitz sampled constant "
        "expected penalty penalties penalty_factor deviations factor tolerance": _Domain(
            lambda x: x >= 0, Status.BAD_COMPLEXITY
        ),
    }.items()
    for name in names.split()
}


def in_domain(name: str, value: Array) -> Array:
    """Whether an argument of this name may take each of these values."""
    return _DOMAINS[name].holds(value)


def within(name: str, value: jax.Array) -> Check:
    """The check that a certificate's argument lies in its domain."""
    return in_domain(name, value).all(), _DOMAINS[name].fault


def safe(name: str, value: jax.Array) -> jax.Array:
    """`value`, or a stand-in if it is outside its domain, so that gradients are 0 and not NaN."""
    return jnp.where(in_domain(name, value), value, _DOMAINS[name].stand_in)


def scalar(name: str, value: ArrayLike) -> jax.Array:
    """`value` as one float."""
    if jnp.ndim(value):
        raise ValueError(
            f"`{name}` has shape {jnp.shape(value)}, but a certificate is for one model. Pass one "
            "number, or map the constructor with `jax.vmap`."
        )
    return as_float(value)


def scalars(**values: ArrayLike) -> dict[str, jax.Array]:
    return {name: scalar(name, value) for name, value in values.items()}


def check_range(low: jax.Array, high: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Whether the range is an interval of a safe width, and its ends, or [0, 1] if it is not."""
    valid, _ = safe_width(low, high)
    return jnp.asarray(valid), jnp.where(valid, low, 0), jnp.where(valid, high, 1)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse an option that does not exist."""
    if value not in choices:
        raise ValueError(f"`{name}` is {value!r}. Pass one of {', '.join(map(repr, choices))}.")


def _is_vacuous(name: str, value: jax.Array) -> jax.Array:
    """Whether a valid value leaves nothing to bound: a weight of 0, or an infinite amount."""
    return value == 0 if name == "q" else jnp.isinf(value) & (name != "draws")


def formula(function: Callable[P, jax.Array]) -> Callable[P, jax.Array]:
    """Compile an upper bound whose arguments broadcast, and make it infinite on bad values.

    Bad values are replaced before `function` sees them, so its gradient there is 0 and not NaN.
    """
    signature = inspect.signature(function)

    @compiled()
    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> jax.Array:
        refuse_tpu()
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        valid = jnp.bool_(True)
        for name, given in call.arguments.items():
            value = as_float(given)
            allowed = in_domain(name, value) & ~_is_vacuous(name, value)
            call.arguments[name] = jnp.where(allowed, value, 0.5)
            valid &= allowed
        result = function(*call.args, **call.kwargs)
        return jnp.where(valid & ~jnp.isnan(result), result, jnp.inf)

    return checked


def best_class(guarantees: jax.Array, q: ArrayLike = 0.0) -> jax.Array:
    """The least guarantee along the last axis, or infinity if q is not a valid prior."""
    guarantees, q = jnp.broadcast_arrays(jnp.atleast_1d(guarantees), as_float(q))
    is_prior = (q >= 0).all(-1) & (upper_sum(q) <= _TOTAL_WEIGHT)
    return jnp.where(is_prior, guarantees.min(-1), jnp.inf)


def widest(span: ArrayLike) -> jax.Array:
    """The widest loss range. An oracle inequality needs it, since any class may be chosen."""
    return jnp.atleast_1d(as_float(span)).max(-1, keepdims=True)
