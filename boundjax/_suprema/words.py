"""Random signs, packed 32 to a word. The 32 draws that share words are a *group*.

Threefry-2x32(key, (t, i)) gives 32 bits r to row i in table t, so any block of signs can be made
anywhere, in any order. With independent draws, t is a group and r is its word: a set bit is +1.
With pairwise independent ones (H1), draw b of table t has the sign e (−1)^⟨b, r⟩, where e is the
top bit of r.
"""

import functools
import inspect
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from boundjax._numerics.pytrees import Function, PyTree, pytree, static
from boundjax._numerics.resources import Resources

WORD = 32
# With fewer rows than this to a bucket, an estimate's error has heavy tails.
_ROWS_A_BUCKET = 6
# So many words of a row are worth a loop of their own for the random bits that they share.
_WORTH_SHARING = 8
_TOP_BIT = np.uint32(1 << 31)
# Word j has bit b set if b has bit j set.
_WALSH_WORDS = np.array([0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00, 0xFFFF0000], np.uint32)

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


@pytree
class Signs:
    """The sign of every row in every draw. It depends on the key and on the number of rows alone.

    `table` is the number of draws in a table, or 1 if they are independent. If some rows are
    padding, it is only an upper bound, and the `count` of the others decides.
    """

    seed: jax.Array
    count: jax.Array | None
    table: int = static()
    has_one_table: bool = static()

    @classmethod
    def of(
        cls,
        key: jax.Array,
        n: int,
        draws: int,
        resources: Resources,
        count: jax.Array | None = None,
    ) -> Self:
        table = power_below(n // _ROWS_A_BUCKET)
        table = table if resources._pairwise and table >= WORD else 1
        return cls(seed_of(key), count, table, count is None and draws <= table)

    def words(self, rows: jax.Array, groups: jax.Array) -> jax.Array:
        """The words of the given rows and groups of draws, as uint32 [rows, groups]."""
        if self.table == 1:
            return _random_words(self.seed, rows, groups)
        if self.has_one_table and len(groups) >= _WORTH_SHARING:
            random = _random_words(self.seed, rows, jnp.zeros(1, int))
            return _fenced_walsh_words(random, groups)
        return _words_of_tables(self.seed, rows, groups, self.count, table=self.table)

    def slots(self, rows: jax.Array, firsts: jax.Array, buckets: int) -> jax.Array:
        """For runs of draws that begin at `firsts`, each row's place in [runs, 2, buckets].

        The middle index is its sign in the run's first draw. A run's length is a power of two that
        divides that draw's number, so the other signs follow from the bucket.
        """
        return _slots(self.seed, rows, firsts, table=self.table, buckets=buckets)


def _random_bits(seed: jax.Array, rows: jax.Array, tables: jax.Array) -> jax.Array:
    left, right = threefry(
        seed, tables.astype(jnp.uint32) | _SIGN_COUNTERS, rows.astype(jnp.uint32)
    )
    return left ^ right


def _is_plus(random: jax.Array, draws: jax.Array) -> jax.Array:
    return jax.lax.population_count(random & (draws.astype(jnp.uint32) | _TOP_BIT)) & 1


@fenced
def _random_words(seed: jax.Array, rows: jax.Array, tables: jax.Array) -> jax.Array:
    return _random_bits(seed, rows[:, None], tables[None])


def _walsh_words(random: jax.Array, groups: jax.Array) -> jax.Array:
    """The words of these groups of a table, from the random bits that it gives to each row."""
    words = -_is_plus(random, WORD * groups[None])
    for bit, word in enumerate(_WALSH_WORDS):
        words ^= (random >> bit & 1) * word
    return words


_fenced_walsh_words = fenced(_walsh_words)


@fenced
def _words_of_tables(
    seed: jax.Array, rows: jax.Array, groups: jax.Array, count: jax.Array | None, *, table: int
) -> jax.Array:
    most = table // WORD if count is None else count // (_ROWS_A_BUCKET * WORD)
    size = _TOP_BIT >> jax.lax.clz(jnp.maximum(most, 1).astype(jnp.uint32))
    tables, places = jnp.divmod(groups.astype(jnp.uint32), size)
    random = _random_bits(seed, rows[:, None], tables[None])
    return jnp.where(most > 0, _walsh_words(random, places), random)


@fenced
def _slots(
    seed: jax.Array, rows: jax.Array, firsts: jax.Array, *, table: int, buckets: int
) -> jax.Array:
    random = _random_bits(seed, rows[None], firsts[:, None] // table)
    halves = 2 * jnp.arange(len(firsts), dtype=jnp.uint32)[:, None]
    halves += _is_plus(random, firsts[:, None] % table)
    return (halves * buckets + random % buckets).astype(jnp.int32)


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


def power_below(count: int) -> int:
    """The greatest power of two that is at most `count`, or 1."""
    return 1 << max(int(count), 1).bit_length() - 1


def power_above(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << int(count - 1).bit_length()


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def signs(key: jax.Array, draws: int, n: int, independent: bool = False) -> jax.Array:
    """The signs that every supremum uses with this key, as int8 [draws, n]."""
    every = Signs.of(key, n, draws, Resources(_pairwise=not independent))
    words = every.words(jnp.arange(n), jnp.arange(group_count(draws)))
    return unpack_signs(words, jnp.int8).T[:draws]
