"""The local Rademacher penalty (L1, L2), whose certificates rest on the draws' minus rows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from boundjax.bounds._setting import Conclusion, Setting

# No rows are spared for a trial, so there is a bet for each of these spreads of the unit losses.
_SPREADS = np.geomspace(0.01, 0.5, 12)
_LARGEST_STAKE = 0.99


def local(
    derive: Callable[..., Conclusion], setting: Setting, complexity: jax.Array, **inputs: jax.Array
) -> Conclusion:
    """A bound from the minus rows, told as the training loss plus twice the local complexity."""
    found = derive(setting, **inputs)
    gap = jnp.where(found.status == 0, 2 * complexity, 0)
    terms = {"complexity": jnp.where(found.status == 0, gap, jnp.inf)}
    return found._replace(terms=terms | {"confidence": found.terms["confidence"] - gap})


def fixed_bets(n: jax.Array, nats: jax.Array) -> dict[str, jax.Array]:
    """Stakes and their weights for n losses, which depend on none of them."""
    stakes = jnp.tanh(jnp.sqrt(2 * (jnp.nan_to_num(nats, posinf=0) + 1) / n) / _SPREADS)
    stakes = jax.lax.stop_gradient(stakes.clip(max=_LARGEST_STAKE))
    return {"stakes": stakes, "bets": jnp.full(len(stakes), 1 / len(stakes))}
