"""Argument checks that all closed-form bounds share."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.rounding import as_float, upper_sum
from boundjax._numerics.settings import refuse_tpu

P = ParamSpec("P")

_AT_LEAST_ONE = ("n", "m", "passes", "c0")
_POSITIVE = ("span", "alpha", "beta", "rate", "risk_factor", "gap", "error")
_SIGNED = ("empirical", "risk", "risks", "empirical_complexity", "divergence")

# Weights that sum to 1 may add up to this much in float32.
_TOTAL_WEIGHT = 1 + 1e-5


def _in_domain(name: str, value: jax.Array) -> jax.Array:
    """Whether an argument may take this value: a name means the same in every statement."""
    if name == "delta":
        return (value > 0) & (value < 1)
    if name == "q":
        return (value > 0) & (value <= 1)
    if name == "draws":
        return value >= 1
    if name in _SIGNED:
        return jnp.isfinite(value)
    above = value > 0 if name in _POSITIVE else value >= (1 if name in _AT_LEAST_ONE else 0)
    return above & jnp.isfinite(value)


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
            allowed = _in_domain(name, value)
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
