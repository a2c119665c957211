"""Random signs, packed 32 to a word.

The sign of row i in draw b is bit b % 32 of Threefry-2x32(key, (b // 32, i)): +1 if it is set. So
any block of signs can be made anywhere, in any order. The 32 draws that share words are a *group*.
"""

import functools
import inspect
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from boundjax._numerics.pytrees import Function, PyTree

WORD = 32


_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
# `jax.random.split` and `bits` never set this bit in their counters, so the signs stay independent
# of anything else that is drawn from the same key.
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


def fenced(function: Function) -> Function:
    """Keep XLA from fusing `function` with its neighbours. Keyword arguments are static.

    Fused, a random word would be made anew for each of its bits, and loops that find their
    operands through a reshape would not vectorise.
    """

    @functools.wraps(function)
    def call(*operands: jax.Array, **options: object) -> PyTree:
        inner = jax.jit(functools.partial(function, **options))
        barrier = jax.lax.optimization_barrier

        def behind_branch() -> PyTree:
            # Older CPU compilers drop barriers before they fuse, but cannot fuse across a branch.
            def blank(*operands: jax.Array) -> PyTree:
                return jax.tree.map(jnp.zeros_like, inner.eval_shape(*operands))

            return jax.lax.cond(barrier(True), inner, blank, *operands)

        def between_barriers() -> PyTree:
            return barrier(inner(*barrier(operands)))

        return jax.lax.platform_dependent(cpu=behind_branch, default=between_barriers)

    parameters = inspect.signature(function).parameters.values()
    static = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return cast(Function, jax.jit(call, static_argnames=static))


@fenced
def sign_words(seed: jax.Array, rows: jax.Array, groups: jax.Array) -> jax.Array:
    """The words of the given rows and groups of draws, as uint32 [rows, groups]."""
    counters = groups.astype(jnp.uint32)[None] | _SIGN_COUNTERS, rows.astype(jnp.uint32)[:, None]
    left, right = threefry(seed, *counters)
    return left ^ right


def unpack_signs(words: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Turn words [..., groups] into ±1 [..., 32 groups]."""
    # A GPU is left free to unpack the signs inside the matmul that reads the signs.
    signs = jax.lax.platform_dependent(
        cpu=lambda: _fenced_signs_of_bits(words, dtype=dtype),
        default=lambda: _signs_of_bits(words, dtype=dtype),
    )
    return signs.reshape(*words.shape[:-1], -1)


def _signs_of_bits(words: jax.Array, *, dtype: DTypeLike) -> jax.Array:
    is_set = words[..., None] & (np.uint32(1) << np.arange(WORD, dtype=np.uint32)) != 0
    return jnp.where(is_set, jnp.ones((), dtype), -1)


_fenced_signs_of_bits = fenced(_signs_of_bits)


def group_count(draws: int) -> int:
    """How many groups hold this many draws."""
    return -(-draws // WORD)


@functools.partial(jax.jit, static_argnums=(1, 2))
def signs(key: jax.Array, draws: int, n: int) -> jax.Array:
    """The signs that every supremum uses with this key, as int8 [draws, n]."""
    words = sign_words(seed_of(key), jnp.arange(n), jnp.arange(group_count(draws)))
    return unpack_signs(words, jnp.int8).T[:draws]
