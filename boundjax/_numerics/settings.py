"""The JAX settings under which our code runs. Each is set for one call, and never globally."""

import contextlib
import contextvars
from collections.abc import Iterator

import jax
import numpy as np

_CALLERS_PRECISION: contextvars.ContextVar[tuple[str | None]] = contextvars.ContextVar("precision")


def float_dtype() -> np.dtype:
    """JAX's default float type, which is float32 unless the user has enabled 64 bits."""
    return np.dtype(jax.dtypes.canonicalize_dtype(float))


@contextlib.contextmanager
def standard_promotion() -> Iterator[None]:
    """Allow NumPy's broadcasting and type promotion, which the caller may have switched off."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keep a GPU from rounding the inputs of matrix products to TF32, which has only 11 bits."""
    token = _CALLERS_PRECISION.set(_callers_precision())
    try:
        with jax.default_matmul_precision("highest"):
            yield
    finally:
        _CALLERS_PRECISION.reset(token)


def training_precision() -> contextlib.AbstractContextManager[None]:
    """Go back to the caller's own precision, for training steps, on which no proof rests."""
    return jax.default_matmul_precision(*_callers_precision())


def _callers_precision() -> tuple[str | None]:
    return _CALLERS_PRECISION.get((jax.default_matmul_precision.value,))


def refuse_tpu() -> None:
    """Raise on a TPU, whose logarithm can err by far more than our rounding margins allow for."""
    if _platform() == "tpu":
        raise RuntimeError(
            "boundjax does not compute bounds on a TPU, whose logarithm can be too inexact for "
            "them to hold. Make this call inside `with jax.default_device(jax.devices('cpu')[0]):`."
        )


def prefers_wide_steps() -> bool:
    """Whether loops should take few steps as wide as memory allows, and not many that fit a cache.

    An accelerator pays for each kernel that it launches, and a CPU for each miss of its cache.
    """
    return _platform() != "cpu"


def _platform() -> str:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device)
