"""The result of a Monte Carlo estimate, and the rounding analysis that all estimates share."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._pytree import PyTree, Scalar, is_traced, pytree, static

# The relative error of one float32 operation. Work in float64 only does better.
UNIT_ROUNDOFF = 2.0**-24

_MEANINGS = {
    "exact": "exact suprema",
    "upper": "suprema bounded from above",
    "lower": "suprema bounded from below: not for certificates",
}


@pytree
class Complexity:
    """A Monte Carlo estimate of the empirical Rademacher complexity R̂ = E sup_g Σ σ_i g(z_i) / n.

    Attributes:
        suprema: The supremum for each draw of the signs, on the last axis. They are infinite if
            an input that could not be checked, under `jit`, was not finite.
        kind: Whether each supremum is `"exact"`, an `"upper"` bound or a `"lower"` bound.
        rounding: A bound on how far rounding can have put `mean` below its exact value.
        upper: An upper bound on R̂ that needs no sampling, where one is known.

    Example:
        >>> print(Complexity(jnp.array([0.1, 0.3])))
        Rademacher complexity 0.2 ± 0.1 (2 draws, exact suprema)
    """

    suprema: jax.Array
    kind: str = static(default="exact")
    rounding: Scalar = 0.0
    upper: Scalar | None = None

    @property
    def mean(self) -> jax.Array:
        """The estimate of R̂: the mean of the suprema."""
        return jnp.mean(self.suprema, axis=-1)

    @property
    def stderr(self) -> jax.Array:
        """The standard error of `mean`; zero at one draw, which shows no spread."""
        return _standard_error(self.suprema)

    def __str__(self) -> str:
        if is_traced(self):
            return repr(self)
        mean, stderr = _digits(self.mean, 4), _digits(self.stderr, 2)
        draws = self.suprema.shape[-1]
        text = f"Rademacher complexity {mean} ± {stderr}"
        text += f" ({draws:,} draw{'s' * (draws != 1)}, {_MEANINGS[self.kind]})"
        return text if self.upper is None else f"{text}; at most {_digits(self.upper, 4)}"


def _digits(value: Scalar, count: int) -> str:
    return np.array2string(np.asarray(value), formatter={"all": lambda v: f"{v:.{count}g}"})


@jax.jit
def _standard_error(suprema: jax.Array) -> jax.Array:
    draws = suprema.shape[-1]
    spread = safe_sqrt(jnp.var(suprema, axis=-1) / max(draws - 1, 1))
    return jnp.where(jnp.isfinite(suprema).all(axis=-1), spread, jnp.inf)


def safe_sqrt(value: jax.Array) -> jax.Array:
    """The root of the positive part, with gradient zero at zero. NaN stays NaN."""
    vanishes = value <= 0
    return jnp.where(vanishes, 0, jnp.sqrt(jnp.where(vanishes, 1, value)))


def accumulated(operations: int) -> float:
    """Bounds the error of a sum, over Σ|terms|, if no term meets more than so many roundings."""
    return math.expm1(min(operations * UNIT_ROUNDOFF, 64.0))


def all_finite(tree: PyTree) -> jax.Array:
    """Whether no leaf holds a NaN or an infinity."""
    leaves = [leaf for leaf in jax.tree.leaves(tree) if is_real(leaf)]
    return jnp.array([everywhere(jnp.isfinite(leaf)) for leaf in leaves], bool).all()


def everywhere(condition: jax.Array) -> jax.Array:
    """`condition.all()`, but as a reduction of two operands, which XLA runs with no scratch."""
    count = jnp.atleast_1d(condition).astype(jnp.int32)
    one = np.int32(1)
    both = jax.lax.reduce(
        (count, 1 - count),
        (one, np.int32(0)),
        lambda a, b: (a[0] & b[0], a[1] | b[1]),
        (count.ndim - 1,),
    )
    return (both[0] > both[1]).all()


def is_real(leaf: PyTree) -> bool:
    """Whether a leaf has a floating-point type."""
    return jnp.issubdtype(getattr(leaf, "dtype", type(leaf)), jnp.floating)


def as_real(values: jax.Array) -> jax.Array:
    """Convert to float32, unless the values are float64 already."""
    return values if values.dtype == jnp.float64 else values.astype(jnp.float32)


def conclude(
    suprema: jax.Array,
    error: Scalar = 0.0,
    *,
    valid: jax.Array | bool = True,
    kind: str = "exact",
) -> Complexity:
    """Wrap suprema whose signed sums are off by at most `error`, which may vary with the draw.

    Adds the rounding of their last scaling and of their mean. Whatever is not `valid`, or not
    finite, becomes infinite: unlike NaN, that loses every comparison with a real bound.
    """
    sizes, error = jax.lax.stop_gradient((jnp.abs(suprema), jnp.mean(error)))
    draws = suprema.shape[-1]
    rounding = error + accumulated(draws + 8) * sizes.mean(axis=-1).max()
    # The bound is itself rounded, and hardware may flush the least numbers to zero.
    rounding = rounding * (1.01 + accumulated(draws)) + 4 * np.finfo(np.float32).tiny
    valid &= jnp.isfinite(rounding)
    return Complexity(jnp.where(valid, suprema, jnp.inf), kind, jnp.where(valid, rounding, jnp.inf))
