"""Kernels, and what the classes built on them share: outputs Σ_j w_j k(c_j, x) + b."""

from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.pytrees import ByColumn, is_traced
from boundjax._numerics.requirements import (
    Requirement,
    for_columns,
    one_of,
    positive_by_column,
    whole,
)
from boundjax._numerics.rounding import with_gradient_of
from boundjax._numerics.settings import full_precision

KernelFunction = Callable[[jax.Array, jax.Array], jax.Array]

MAX_CENTRES = 2**14
MAX_GRAM_ENTRIES = 2**31

UNCODED_CENTRES = "a short code, as its centres are rows (bj.Centred takes them from reserved rows)"

# A shift of the squared distance keeps a kernel positive definite, and makes it smooth at 0.
_SHIFT = 1e-4


def _matern(squares: jax.Array) -> jax.Array:
    distance = jnp.sqrt(3 * (squares + _SHIFT))
    return (1 + distance) * jnp.exp(-distance)


PROFILES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "rbf": lambda squares: jnp.exp(-squares / 2),
    "laplace": lambda squares: jnp.exp(-jnp.sqrt(squares + _SHIFT)),
    "matern": _matern,
}


def gram(
    kernel: str | KernelFunction, bandwidth: ByColumn, a: jax.Array, b: jax.Array
) -> jax.Array:
    """The kernel between the rows of a and of b, each entry right to a few roundings."""
    bandwidth, a, b = _in_one_unit(bandwidth, a, b)
    if callable(kernel):
        with full_precision():
            return kernel(a / bandwidth, b / bandwidth)
    return PROFILES[kernel](jnp.square(a[:, None] - b).sum(axis=2) / bandwidth**2)


def gram_by_feature(kernel: str, bandwidth: ByColumn, a: jax.Array, b: jax.Array) -> jax.Array:
    """`gram` with the sum over features written out, so that it vectorises along the rows of b."""
    bandwidth, a, b = _in_one_unit(bandwidth, a, b)
    columns = zip(a.T, jax.lax.optimization_barrier(b.T), strict=True)
    squares = sum(jnp.square(left[:, None] - right) for left, right in columns)
    return PROFILES[kernel](jnp.asarray(squares) / bandwidth**2)


def quick_gram(
    kernel: str | KernelFunction, bandwidth: ByColumn, a: jax.Array, b: jax.Array
) -> jax.Array:
    """`gram` by one matmul, unless that cancels too many digits: for fitting, not predicting."""
    if callable(kernel):
        return gram(kernel, bandwidth, a, b)
    origin, bandwidth = b.mean(axis=0), for_columns("bandwidth", bandwidth, a.shape[1])
    a, b = (a - origin) / bandwidth, (b - origin) / bandwidth
    products = jnp.matmul(a, b.T, precision="highest")
    squares = jnp.square(a).sum(axis=1)[:, None] + jnp.square(b).sum(axis=1) - 2 * products
    mended = _mended(*jax.lax.stop_gradient((jax.nn.relu(squares), a, b)))
    return PROFILES[kernel](with_gradient_of(mended, squares))


# A plain `vmap` would run both branches.
@jax.custom_batching.sequential_vmap
def _mended(squares: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """The squared distances, taken afresh if their rounding could make the kernel indefinite."""
    is_rough = jnp.finfo(squares.dtype).eps * jnp.square(b).sum(axis=1).max() > _SHIFT / 8
    return jax.lax.cond(is_rough, lambda: jnp.square(a[:, None] - b).sum(axis=2), lambda: squares)


def _in_one_unit(
    bandwidth: ByColumn, a: jax.Array, b: jax.Array
) -> tuple[ByColumn, jax.Array, jax.Array]:
    """A single bandwidth, and rows to match it."""
    lengths = for_columns("bandwidth", bandwidth, a.shape[1])
    return (1.0, a / lengths, b / lengths) if jnp.ndim(lengths) else (bandwidth, a, b)


def pick_centres(inputs: jax.Array, most: int, key: jax.Array | None) -> jax.Array:
    """Every row if there are few enough, or else a sample spread evenly over them."""
    rows = len(inputs)
    if rows * min(rows, most) > MAX_GRAM_ENTRIES:
        raise ValueError(
            f"{rows:,} rows by {min(rows, most):,} centres is past the limit of "
            f"{MAX_GRAM_ENTRIES:,} kernel entries. Lower centres=."
        )
    if rows <= most:
        return inputs
    offset = 0.0 if key is None else jax.random.uniform(key)
    return inputs[((jnp.arange(most) + offset) * (rows / most)).astype(int).clip(max=rows - 1)]


def kernel_requirements(
    kernel: str | KernelFunction, bandwidth: ByColumn, centres: int
) -> list[Requirement]:
    named = [] if callable(kernel) else [one_of("kernel", kernel, tuple(PROFILES))]
    return [
        positive_by_column("bandwidth", bandwidth),
        whole("centres", centres, 1, MAX_CENTRES),
        *named,
    ]


def bandwidth_key(bandwidth: ByColumn) -> Hashable:
    """Equal for the classes that can share a Gram matrix."""
    return id(bandwidth) if is_traced(bandwidth) else np.asarray(bandwidth, float).tobytes()
