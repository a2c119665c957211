"""Signed sums as a product, values [width, rows] × signs [rows, draws], tuned by platform."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.resources import Resources
from boundjax._numerics.settings import standard_promotion
from boundjax._suprema.result import accumulated
from boundjax._suprema.words import WORD, fenced, unpack_signs

_BITS = np.arange(WORD, dtype=np.uint32)

# A sum of this many int8 values fits in int32.
MAX_INT8_ROWS = 2**24 - 1
# In fixed point, a row's largest value becomes this integer, which three int8 digits hold.
_LEVELS = 2**22


@dataclasses.dataclass(frozen=True)
class RealSums:
    """How blocks of real values are summed, and what that can cost in rounding.

    A float32 matmul errs in proportion to its length, which keeps its blocks short. That suits a
    CPU's cache. For a GPU the values become int8 digits, whose sums are exact at any length.
    """

    in_digits: bool

    @classmethod
    def of(cls, dtype: jnp.dtype, resources: Resources) -> Self:
        return cls(resources._wide and dtype != jnp.float64)

    def most_rows(self, n: int) -> int:
        """The most rows in a block. For floats, the error grows as rows + n / rows."""
        return MAX_INT8_ROWS if self.in_digits else max(1024, math.isqrt(n))

    def product(self, values: jax.Array, words: jax.Array) -> jax.Array:
        """The signed sums of each row of `values`, never at TF32's precision."""
        return (digit_product if self.in_digits else full_product)(values, words)

    def masses(self, values: jax.Array) -> jax.Array:
        """For each row of `values`, the size to which the error of its sums is proportional."""
        sizes = jnp.abs(jax.lax.stop_gradient(values))
        if not self.in_digits:
            return sizes.sum(axis=1)
        # Fixed point moves each value by up to 2^−23 of the scale, however small the value is.
        scale = _scale(values)
        return jnp.where(scale < 1e37, sizes.sum(axis=1) + scale * (values.shape[1] / 4), jnp.inf)

    def error(self, rows: int, additions: int) -> float:
        """The error, as a share of the mass, of a block of `rows` and then so many additions."""
        return accumulated((12 if self.in_digits else rows + 2) + additions)


@jax.custom_jvp
def digit_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Signed sums of float32 values, from one int8 matmul of their three digits in base 256."""
    scale = _scale(values)[:, None]
    whole = jnp.round(values / scale * _LEVELS).astype(jnp.int32)
    # Adding 128 at each place makes every byte a digit from −128 to 127, plus 128.
    shifts = np.arange(0, 24, 8, dtype=np.int32)[:, None, None]
    digits = ((((whole + 0x808080) >> shifts) & 255) - 128).astype(jnp.int8)
    sums = integer_product(digits.reshape(-1, values.shape[1]), words)
    low, middle, high = sums.reshape(3, len(values), -1).astype(jnp.float32)
    return (low + 2**8 * middle + 2**16 * high) * (scale / _LEVELS)


@digit_product.defjvp
@standard_promotion()
def _digit_product_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return digit_product(*primals), full_product(tangents[0], primals[1])


def _scale(values: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.abs(jax.lax.stop_gradient(values)).max(axis=1), 1e-30)


def full_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """A matmul in the values' own type."""
    return jnp.dot(values, unpack_signs(words, values.dtype), precision="highest")


def integer_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Exact signed sums of int8 or boolean values, as int32."""
    width, rows = values.shape
    # A GPU's int8 matmul needs aligned sizes, and the summed axis last in both operands.
    values = jnp.pad(values.astype(jnp.int8), ((0, -width % 16), (0, -rows % 16)))
    signs = unpack_signs(jnp.pad(words, ((0, -rows % 16), (0, 0))), jnp.int8)
    return jnp.dot(values, signs, preferred_element_type=jnp.int32)[:width]


def boolean_product(values: jax.Array, words: jax.Array) -> jax.Array:
    """Exact signed sums of boolean values, as int32."""
    return jax.lax.platform_dependent(values, words, cpu=counted_product, default=integer_product)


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
