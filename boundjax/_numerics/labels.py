"""The labels of a classification problem, as the user spells them, and their indices."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._numerics.integers import USE_64_BITS, wraps
from boundjax._numerics.pytrees import Array, RawInput, is_traced, unfolded

UNKNOWN = -1
"""The index of a label outside the set. No model predicts it, so it always counts as an error."""


@dataclasses.dataclass(frozen=True)
class Labels:
    """Distinct labels in sorted order, as `values`. It is hashable, to serve as a static field."""

    values: tuple[RawInput, ...]
    dtype: str

    @classmethod
    def of(cls, y: RawInput) -> "Labels":
        try:
            distinct = np.unique(np.asarray(y))
        except TypeError as error:
            raise TypeError(
                "The labels mix types that have no common order, such as text and numbers. "
                "Convert them to one type."
            ) from error
        dtype = np.dtype(object) if distinct.dtype.kind == "T" else distinct.dtype
        return cls(tuple(distinct.tolist()), dtype.str)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def array(self) -> np.ndarray:
        return np.array(self.values, dtype=self.dtype)

    @property
    def numeric(self) -> bool:
        return np.dtype(self.dtype).kind in "biuf"

    def on_device(self) -> jax.Array:
        """The numeric labels as a JAX array, unless that would change or merge them."""
        narrowed = self.array.astype(jax.dtypes.canonicalize_dtype(self.dtype))
        if wraps(self.array) or len(np.unique(narrowed)) < len(self):
            raise ValueError(
                f"The labels do not fit JAX's {narrowed.dtype}, as jit and a Bounded loss need "
                f"them to. Number them from 0, or {USE_64_BITS}."
            )
        return jnp.asarray(narrowed)

    def encode(self, y: RawInput) -> Array:
        """The index of each label in `y`, or `UNKNOWN`."""
        if is_traced(y):
            known = self.on_device()
            index = jnp.searchsorted(known, unfolded(y)).clip(max=len(self) - 1)
            return jnp.where(known[index] == y, index, UNKNOWN).astype(jnp.int32)
        distinct, position = np.unique(np.asarray(y), return_inverse=True)
        indices = {label: index for index, label in enumerate(self.values)}
        found = np.array([indices.get(v, UNKNOWN) for v in distinct.tolist()], np.int32)
        return found[position].reshape(np.shape(y))

    def spell(self, index: Array) -> Array:
        """The label at each index. Text has no traced form, so under `jit` it stays an index."""
        if not is_traced(index):
            return self.array[np.asarray(index)]
        return self.on_device()[index] if self.numeric else index
