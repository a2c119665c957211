import pytest


def import_nnx():
    """Flax NNX uses JAX's private names, so it can lag the newest JAX; the test then skips."""
    return pytest.importorskip("flax.nnx", exc_type=ImportError)
