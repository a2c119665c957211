"""How a user's own theorem joins the table, and makes certificates."""

from collections.abc import Callable

from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax.bounds._amendments import AMENDMENTS
from boundjax.bounds._certificate import Certificate, apply_theorem
from boundjax.bounds._theorems import Theorem, add_theorem, find_theorem

_apply_theorem = compiled("label", "theorem")(apply_theorem)


def register_theorem(label: str, theorem: Theorem) -> Callable[..., Certificate]:
    """Add a theorem of your own, so that its certificates print and recompute as built-in ones do.

    JSON and files hold the label, and never the code. They open anywhere, but `recompute` needs the
    theorem to be registered in that program too.

    Args:
        label: What its certificates hold as their `theorem`. A built-in label is refused, and one
            that you registered before gets the new theorem.
        theorem: The theorem.

    Returns:
        A function `certify(empirical, *, n, delta, q=1.0, low=0.0, high=1.0, **inputs)`. It checks
        those numbers, passes the `inputs` to `derive` as arrays, and returns a `Certificate`.

    >>> def hoeffding(setting):
    ...     gap = setting.span * jnp.sqrt(setting.nats / (2 * setting.n))
    ...     return setting.conclude(bj.bounds.round_up(setting.empirical + gap))
    >>> theorem = bj.extend.Theorem("Hoeffding's inequality with one root", hoeffding)
    >>> certify = bj.extend.register_theorem("one root", theorem)
    >>> bj.bounds.format_up(certify(0.1, n=1000, delta=0.05).recompute())
    '0.1388'
    """
    add_theorem(label, theorem)

    def certify(
        empirical: ArrayLike,
        *,
        n: ArrayLike,
        delta: ArrayLike,
        q: ArrayLike = 1.0,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        **inputs: ArrayLike,
    ) -> Certificate:
        if taken := sorted(inputs.keys() & {*AMENDMENTS, "heaviest"}):
            raise ValueError(f"boundjax keeps the names {taken} for itself. Rename those inputs.")
        numbers = {"n": n, "delta": delta, "q": q, "low": low, "high": high, **inputs}
        return _apply_theorem(label, find_theorem(label), empirical, numbers)

    return certify
