"""Random keys that are unrelated to the ones that made the user's data."""

import zlib

import jax


def library_key(key: jax.Array | None, purpose: str) -> jax.Array:
    """Derive the key for one `purpose` from a user's key, or from a fixed one if it is `None`.

    Call it once, where a public function receives its key, and only `split` the result.
    """
    if key is None:
        key = jax.random.key(0)
    elif not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key, not {key!r}: pass jax.random.key(seed).")
    elif not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.wrap_key_data(key)
    # fold_in(key, i) equals split(key, n)[i], so the constant lies above any n that is in use.
    return jax.random.fold_in(key, zlib.crc32(f"boundjax {purpose}".encode()) | 1 << 31)
