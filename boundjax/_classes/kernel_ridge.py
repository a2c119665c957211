"""Kernel ridge regression, and least-squares classification."""

from boundjax._classes.kernels import (
    KernelFunction,
)
from boundjax._classes.scaling import Scaled
from boundjax._pytree import Scalar, pytree, static


@pytree
class KernelRidge(Scaled):
    """Least squares with a penalty on the norm in a kernel's Hilbert space."""

    bandwidth: Scalar
    penalty: Scalar
    kernel: str | KernelFunction = static(default="rbf", kw_only=True)
    centres: int = static(default=1024, kw_only=True)
