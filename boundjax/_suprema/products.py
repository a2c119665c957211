"""Signed sums as a product, values [width, rows] × signs [rows, draws], tuned by platform."""

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._suprema.result import is_real
from boundjax._suprema.words import WORD, fenced, unpack_signs

_BITS = np.arange(WORD, dtype=np.uint32)

# A sum of this many int8 values fits in int32.
MAX_INT8_ROWS = 2**24 - 1


def product(values: jax.Array, words: jax.Array) -> jax.Array:
    """The signed sums of each row of `values`. Those of int8 or boolean values are exact."""
    if is_real(values):
        return full_product(values, words)
    if values.dtype != bool:
        return integer_product(values, words)
    return jax.lax.platform_dependent(values, words, cpu=counted_product, default=integer_product)


def full_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """A matmul in the values' own type, and never at TF32's precision."""
    return jnp.dot(values, unpack_signs(words, values.dtype), precision="highest")


def integer_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Exact signed sums of int8 or boolean values, as int32."""
    width, rows = values.shape
    # A GPU's int8 matmul needs aligned sizes, and the summed axis last in both operands.
    values = jnp.pad(values.astype(jnp.int8), ((0, -width % 16), (0, -rows % 16)))
    signs = unpack_signs(jnp.pad(words, ((0, -rows % 16), (0, 0))), jnp.int8)
    return jnp.dot(values, signs, preferred_element_type=jnp.int32)[:width]


def counted_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Σ σ v = 2 #(σ = +1 and v) − #v, counted 32 rows at a time by `population_count`."""
    width, rows = values.shape
    if rows % WORD:
        values = _stored(jnp.pad(values, ((0, 0), (0, -rows % WORD))))
    # Packing fuses with whatever made the values, which are then never written out.
    bits = values.reshape(width, -1, WORD).astype(jnp.uint32)
    packed = _stored((bits << _BITS).sum(axis=-1, dtype=jnp.uint32))
    plus = _transpose_bits(jnp.pad(words.T, ((0, 0), (0, -rows % WORD))))
    both = _count_common(
        jnp.pad(packed, ((0, width % 2), (0, 0))), plus.reshape(-1, plus.shape[-1])
    )
    ones = jax.lax.population_count(packed).sum(axis=1, dtype=jnp.int32)
    # Newer compilers run a whole loop on one thread unless it holds a call such as this sort,
    # which adds zero.
    ones += jnp.sort(ones[:2])[0] >> 31
    return 2 * both[:width] - ones[:, None]


@fenced
def _count_common(left: jax.Array, right: jax.Array) -> jax.Array:
    """How many set bits each row of `left` shares with each row of `right`."""

    def add(a: tuple, b: tuple) -> tuple:
        return tuple(map(jnp.add, a, b))

    # XLA runs a reduction of several operands as one loop, which here shares its loads.
    tiles = tuple(
        jax.lax.population_count(some_left[:, None] & some_right[None])
        for some_left in jnp.split(left, 2)
        for some_right in jnp.split(right, 2)
    )
    counts = list(jax.lax.reduce(tiles, (np.uint32(0),) * 4, add, (2,)))
    return jnp.block([counts[:2], counts[2:]]).astype(jnp.int32)


@fenced
def _stored(array: jax.Array) -> jax.Array:
    return array


@fenced
def _transpose_bits(words: jax.Array) -> jax.Array:
    """Words of 32 draws [groups, 32 m] to words of 32 rows [groups, 32, m]."""
    tiles = words.reshape(len(words), 1, -1, WORD)
    return (((tiles >> _BITS[:, None, None]) & 1) << _BITS).sum(axis=-1, dtype=jnp.uint32)
