"""One block of signed sums, values [width, rows] × signs [rows, draws], by each platform's best."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._complexity.result import accumulated
from boundjax._complexity.words import WORD, materialised, unpack

# What two bfloat16 parts leave of a float32, relative to it.
_SPLIT_ERROR = 2.0**-16


def real_block_rows(n: int) -> int:
    """The most rows in a block of real sums: the bound on rounding grows as rows + n / rows."""
    return max(1024, math.isqrt(n))


def real_error(rows: int, additions: int) -> jax.Array:
    """Bounds the error, over Σ|values|, of a `real_product` followed by so many additions."""
    # Tensor cores truncate where IEEE rounds, and here they add two parts a row.
    split = _SPLIT_ERROR + accumulated(8 * rows + additions + 2)
    return jax.lax.platform_dependent(
        cuda=lambda: jnp.float32(split),
        default=lambda: jnp.float32(accumulated(rows + additions + 2)),
    )


@jax.custom_jvp
def real_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Signed sums of float32 or float64 values, never at TF32's precision."""
    if values.dtype == jnp.float64:
        return full_product(values, words)
    return jax.lax.platform_dependent(values, words, cuda=split_product, default=full_product)


@real_product.defjvp
def _real_product_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return real_product(*primals), full_product(tangents[0], primals[1])


def full_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """A matmul in the values' own type."""
    return jnp.dot(values, unpack(words, values.dtype), precision="highest")


def split_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Signs are exact in bfloat16, so two parts of the values give 16 bits on tensor cores."""
    # Unlike a cast there and back, `reduce_precision` is never optimised away.
    high = jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7)
    parts = jnp.concatenate([high, values - high]).astype(jnp.bfloat16)
    sums = jnp.dot(parts, unpack(words, jnp.bfloat16), preferred_element_type=jnp.float32)
    return sums[: len(values)] + sums[len(values) :]


def integer_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Exact signed sums of int8 or boolean values, as int32."""
    width, rows = values.shape
    # A GPU's int8 matmul needs aligned sizes, and the summed axis last in both operands.
    values = jnp.pad(values.astype(jnp.int8), ((0, -width % 16), (0, -rows % 16)))
    signs = unpack(jnp.pad(words, ((0, -rows % 16), (0, 0))), jnp.int8)
    return jnp.dot(values, signs, preferred_element_type=jnp.int32)[:width]


def boolean_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Exact signed sums of boolean values, as int32."""
    return jax.lax.platform_dependent(values, words, cpu=counted_product, default=integer_product)


def counted_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Σ σ v = 2 #(σ = +1 and v) − #v, counted 32 rows at a time by `population_count`."""
    width, rows = values.shape
    values = jnp.pad(values, ((0, -width % 2), (0, -rows % WORD)))
    packed = materialised(_pack(values))
    plus = materialised(_transpose_bits(jnp.pad(words, ((0, -rows % WORD), (0, 0)))))
    # XLA fuses a reduction of several operands into one loop, with each word loaded once.
    tiles = [
        jax.lax.population_count(some_values[:, None] & some_signs[None])
        for some_values in jnp.split(packed, 2)
        for some_signs in jnp.split(plus, 2)
    ]
    counts = _sum_each(tiles)
    both = jnp.block([list(counts[:2]), list(counts[2:])]).astype(jnp.int32)
    ones = jax.lax.population_count(packed).sum(axis=1, dtype=jnp.int32)
    return (2 * both - ones[:, None])[:width]


def _sum_each(terms: list[jax.Array]) -> tuple[jax.Array, ...]:
    def add(a: tuple, b: tuple) -> tuple:
        return tuple(map(jnp.add, a, b))

    return jax.lax.reduce(tuple(terms), (np.uint32(0),) * len(terms), add, (terms[0].ndim - 1,))


def _pack(bits: jax.Array) -> jax.Array:
    """Booleans [width, 32 m] to words [width, m]."""
    bits = bits.reshape(len(bits), -1, WORD).astype(jnp.uint32)
    return (bits << np.arange(WORD, dtype=np.uint32)).sum(axis=-1, dtype=jnp.uint32)


def _transpose_bits(words: jax.Array) -> jax.Array:
    """Words of 32 draws [32 m, groups] to words of 32 rows [32 groups, m]."""
    bit = np.arange(WORD, dtype=np.uint32)
    tiles = materialised(words.T).reshape(words.shape[1], 1, -1, WORD)
    moved = ((tiles >> bit[:, None, None]) & 1) << bit
    return moved.sum(axis=-1, dtype=jnp.uint32).reshape(WORD * words.shape[1], -1)
