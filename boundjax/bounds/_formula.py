"""What every closed-form statement shares: its arguments' domains, and its answer outside them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp

from boundjax.bounds._rounding import as_float

P = ParamSpec("P")

_DOMAINS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "delta": lambda x: (x > 0) & (x < 1),
    "q": lambda x: (x > 0) & (x <= 1),
    "draws": lambda x: x >= 1,
    **dict.fromkeys(("n", "m", "passes", "c0", "depth"), lambda x: (x >= 1) & jnp.isfinite(x)),
    **dict.fromkeys(
        ("span", "alpha", "beta", "rate", "gap", "error", "risk_factor"),
        lambda x: (x > 0) & jnp.isfinite(x),
    ),
    **dict.fromkeys(
        ("empirical", "risk", "risks", "sampled", "penalty", "penalties", "deviations", "estimate"),
        jnp.isfinite,
    ),
}


def in_domain(name: str, value: jax.Array) -> jax.Array:
    """Whether an argument may take this value. One with no rule is finite and not negative."""
    if name in _DOMAINS:
        return _DOMAINS[name](value)
    return (value >= 0) & jnp.isfinite(value)


def formula(function: Callable[P, jax.Array]) -> Callable[P, jax.Array]:
    """Compile an upper bound whose arguments broadcast, and make it infinite on bad values.

    Bad values are replaced before `function` sees them, so its gradient there is 0 and not NaN.
    """
    signature = inspect.signature(function)

    @jax.jit
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> jax.Array:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        valid = jnp.bool_(True)
        for name, given in call.arguments.items():
            value = as_float(given)
            allowed = in_domain(name, value)
            call.arguments[name] = jnp.where(allowed, value, 0.5)
            valid &= allowed
        result = function(*call.args, **call.kwargs)
        return jnp.where(valid & ~jnp.isnan(result), result, jnp.inf)

    return checked
