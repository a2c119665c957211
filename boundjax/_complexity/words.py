"""Random signs, packed 32 to a word.

The sign of row i in draw b is bit b % 32 of Threefry-2x32(key, (b // 32, i)): +1 if it is set. So
any block of signs can be made anywhere, in any order. The 32 draws that share words are a *group*.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from boundjax._pytree import PyTree

WORD = 32

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
# Counters of `jax.random.split` and `bits` never have this bit, so the key may serve them too.
_SIGN_COUNTERS = np.uint32(1 << 31)


def seed_of(key: jax.Array) -> jax.Array:
    """The two words that key Threefry, from a JAX key of any implementation."""
    data = jax.random.key_data(key)
    return data if data.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


def threefry(seed: jax.Array, left: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Threefry-2x32 with all 20 rounds: JAX's own generator, which on CPU it does not unroll."""
    keys = (seed[0], seed[1], seed[0] ^ seed[1] ^ _KEY_PARITY)
    left, right = left + keys[0], right + keys[1]
    for stage in range(1, 6):
        for rotation in _ROTATIONS[(stage - 1) % 2]:
            left = left + right
            right = ((right << rotation) | (right >> (WORD - rotation))) ^ left
        left, right = left + keys[stage % 3], right + (keys[(stage + 1) % 3] + stage)
    return left, right


@jax.jit
def sign_words(seed: jax.Array, rows: jax.Array, groups: jax.Array) -> jax.Array:
    """The words of the given rows and groups of draws, as uint32 [rows, groups]."""
    # One long axis vectorises, however few the groups are.
    left = jnp.tile(groups.astype(jnp.uint32) | _SIGN_COUNTERS, len(rows))
    right = jnp.repeat(rows.astype(jnp.uint32), len(groups))
    left, right = threefry(seed, *materialised((left, right)))
    return materialised(left ^ right).reshape(len(rows), len(groups))


def materialised(value: PyTree) -> PyTree:
    """Keep XLA from recomputing `value` inside each of its consumers, once for every bit."""
    return jax.lax.optimization_barrier(value)


def unpack(words: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Turn words [..., groups] into ±1 [..., 32 groups]."""
    is_set = words[..., None] & (np.uint32(1) << np.arange(WORD, dtype=np.uint32)) != 0
    return jnp.where(is_set, jnp.ones((), dtype), -1).reshape(*words.shape[:-1], -1)


def group_count(draws: int) -> int:
    """How many groups hold this many draws."""
    return -(-draws // WORD)


@functools.partial(jax.jit, static_argnums=(1, 2))
def signs(key: jax.Array, draws: int, n: int) -> jax.Array:
    """The signs that every supremum uses with this key, as int8 [draws, n]."""
    words = sign_words(seed_of(key), jnp.arange(n), jnp.arange(group_count(draws)))
    return unpack(words, jnp.int8).T[:draws]
