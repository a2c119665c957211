"""Rademacher complexities that are computed from a bare matrix, with no model class."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from boundjax._contracts.complexity import Complexity, SupremaOptions
from boundjax._numerics.keys import library_key
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar, is_traced
from boundjax._numerics.resources import resources_for
from boundjax._suprema.driver import check_request
from boundjax._suprema.finite import matrix_suprema
from boundjax._suprema.linear import check_norm, linear_suprema
from boundjax._suprema.streaming import (
    safe_dtype,
    streamed_linear_suprema,
    streamed_matrix_suprema,
)

Matrix = np.ndarray | jax.Array


def rademacher_finite(
    values: RawInput,
    *,
    draws: int = 1024,
    key: jax.Array | None = None,
    memory: int | None = None,
    mesh: Mesh | None = None,
    independent: bool = False,
) -> Complexity:
    """Estimate the Rademacher complexity of finitely many functions, from their values.

    The complexity is E max_k Σ σ_i g_k(z_i) / n, over random signs σ_i = ±1. The values are taken
    as given, and are not centred. Booleans, int8 and matrices of just two levels (0 and 1, or ±1/2)
    are summed exactly.

    Args:
        values: A matrix with `values[k, i] = g_k(z_i)`. A NumPy array or memory map larger than
            `memory` is streamed to the device.
        draws: How many sign vectors to draw.
        key: A JAX key; `None` means a fixed one.
        memory: The cap on each device's scratch memory, in bytes. By default it is 256 MiB on a
            CPU, and up to 4 GiB on a GPU.
        mesh: Devices to work on. An axis named `"rows"` splits the rows; others split the draws.
        independent: Whether the draws are wholly independent, and not only in pairs. The estimate's
            mean and variance are the same, but its cost then grows with `draws`.

    Returns:
        A `Complexity` of kind `"exact"`, differentiable in `values`.

    >>> every_labelling = [[-1, -1], [-1, 1], [1, -1], [1, 1]]
    >>> print(bj.rademacher_finite(every_labelling))
    Rademacher complexity 1 ± 0 (1,024 draws, exact suprema)
    """
    values = _as_matrix(values, "values", "[functions, rows]")
    resources = resources_for(memory, mesh, independent)
    check_request(values.shape[1], draws, resources)
    key = library_key(key, "signs")
    options: SupremaOptions = {"draws": draws, "key": key, "resources": resources}
    if isinstance(values, np.ndarray) and _streams(values, key, resources.memory):
        result = streamed_matrix_suprema(values, **options)
    else:
        result = matrix_suprema(_whole(values), **options)
    return _checked(result, values, "values")


def rademacher_linear(
    x: RawInput,
    *,
    radius: Scalar = 1.0,
    norm: float = 2,
    draws: int = 1024,
    key: jax.Array | None = None,
    memory: int | None = None,
    mesh: Mesh | None = None,
    independent: bool = False,
) -> Complexity:
    """Estimate the Rademacher complexity of the linear scores w·x with ‖w‖ ≤ `radius`.

    For each draw of the signs σ, the supremum is `radius` · ‖Σ σ_i x_i‖_* / n, where ‖·‖_* is the
    dual norm.

    Args:
        x: A matrix [rows, features]. A NumPy array or memory map larger than `memory` is
            streamed to the device.
        radius: The ball's radius.
        norm: The ball's norm: 1, 2 or `math.inf`.
        draws: How many sign vectors to draw.
        key: A JAX key; `None` means a fixed one.
        memory: The cap on each device's scratch memory, in bytes. By default it is 256 MiB on a
            CPU, and up to 4 GiB on a GPU.
        mesh: Devices to work on. An axis named `"rows"` splits the rows; others split the draws.
        independent: Whether the draws are wholly independent, and not only in pairs. The estimate's
            mean and variance are the same, but its cost then grows with `draws`.

    Returns:
        A `Complexity` of kind `"exact"`, differentiable in `x` and `radius`.

    >>> print(bj.rademacher_linear(jnp.eye(4), radius=3.0))
    Rademacher complexity 1.5 ± 0 (1,024 draws, exact suprema)
    """
    x = _as_matrix(x, "x", "[rows, features]")
    resources = resources_for(memory, mesh, independent)
    check_request(len(x), draws, resources)
    check_norm(norm)
    radius = _as_radius(radius)
    key = library_key(key, "signs")
    options: SupremaOptions = {"draws": draws, "key": key, "resources": resources}
    if isinstance(x, np.ndarray) and _streams(x, key, resources.memory):
        result = streamed_linear_suprema(x, radius, float(norm), **options)
    else:
        result = linear_suprema(_whole(x), radius, float(norm), **options)
    return _checked(result, x, "x")


def _as_matrix(array: RawInput, name: str, layout: str) -> Matrix:
    if is_traced(array):
        array = jnp.asarray(array)
    elif not isinstance(array, jax.Array):
        try:
            array = np.asarray(array)
            array = array.astype(float) if array.dtype == object else array
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must be a dense matrix of numbers: {error}") from error
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (bool, jnp.integer, jnp.floating)):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}: encode it first.")
    if array.ndim != 2 or 0 in array.shape:
        raise ValueError(f"{name} must be a non-empty matrix {layout}, but is {array.shape}.")
    return array


def _as_radius(radius: RawInput) -> Scalar:
    if np.shape(radius) != ():
        raise ValueError(f"radius must be one number, but is {np.shape(radius)}: use jax.vmap.")
    if is_traced(radius):
        return radius
    if not 0 <= float(radius) < np.inf:
        raise ValueError(f"radius must be finite and at least 0, but is {radius}.")
    return float(radius)


def _streams(array: np.ndarray, key: jax.Array, memory: int) -> bool:
    # Under a trace, even the key is a tracer, and the tiles would only pile up as constants.
    return array.nbytes > memory and not is_traced(key)


def _whole(array: Matrix) -> PyTree:
    return array.astype(safe_dtype(array), copy=False) if isinstance(array, np.ndarray) else array


def _checked(result: Complexity, array: Matrix, name: str) -> Complexity:
    """Explain an infinite result. The sums notice bad entries, which saves a pass over the data."""
    if is_traced(result.rounding, array) or np.isfinite(result.rounding):
        return result
    if isinstance(array, np.ndarray) or array.is_fully_addressable:
        step = max(1, 2**22 // array.shape[1])
        for first in range(0, len(array), step):
            block = np.asarray(array[first : first + step], float)
            for row, column in np.argwhere(~np.isfinite(block))[:1]:
                raise ValueError(
                    f"{name}[{first + row}, {column}] is {block[row, column]}: "
                    "remove or impute the entries that are not finite."
                )
    raise ValueError(f"The signed sums of {name} are not finite in float32: rescale {name}.")
