"""A class on features that are computed from x."""

import dataclasses
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.forwarding import Forwarding
from boundjax._classes.learner import as_model_class, is_estimator
from boundjax._contracts.capabilities import (
    can,
    on_host,
    requirements_of,
    reserve_of,
    shaped_on,
    takes_raw_rows,
)
from boundjax._contracts.family import describe
from boundjax._contracts.outputs import outputs_of, row_outputs
from boundjax._contracts.protocols import SMALL_RESERVE, Data, HasInnerValues, ModelClass
from boundjax._data.arrays import as_features
from boundjax._data.estimators import seed_from
from boundjax._data.features import Features, with_preprocessor
from boundjax._data.rows import Rows
from boundjax._numerics.compiling import compiled
from boundjax._numerics.pytrees import FROM_ROWS, PyTree, RawInput, pytree, static
from boundjax._numerics.requirements import Requirement
from boundjax.losses import Loss


@pytree
class Mapped(Forwarding):
    """Another class, on features of your choice: polynomials, the first k columns, Fourier terms.

    It can do whatever `inner` can, under every method. Its params are those of `inner`.

    Args:
        features: A JAX function from a batch of rows to their features. It is given one row at a
            time, and must not depend on the certifying rows. For features that need statistics,
            pass an object with `fit` and `transform`: a copy is fitted on the training or reserved
            rows only, and the result is then saved by `pickle`.
        inner: The class that is fitted on the features.

    >>> x = np.linspace(-1, 1, 1000)
    >>> squares = bj.Mapped(jnp.square, bj.Stumps())
    >>> bj.select([bj.Stumps(), squares], (x, abs(x) < 0.5)).name
    'Mapped(square, Stumps())'
    """

    features: RawInput = static()
    inner: ModelClass = dataclasses.field()
    _fitted: Features | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata={"static": True} | FROM_ROWS
    )

    def __post_init__(self) -> None:
        if is_estimator(self.inner) and not isinstance(self.inner, type):
            object.__setattr__(self, "inner", as_model_class(self.inner))

    @property
    def raw_rows(self) -> bool:
        return hasattr(self.features, "transform")

    @property
    def on_host(self) -> bool:
        return self.raw_rows or on_host(self.inner)

    def describe(self) -> str:
        name = (
            describe(self.features)
            if self.raw_rows
            else getattr(self.features, "__name__", "features")
        )
        return f"Mapped({name}, {describe(self.inner)})"

    def requirements(self) -> list[Requirement]:
        is_map = not isinstance(self.features, type) and (self.raw_rows or callable(self.features))
        is_class = can(self.inner, ModelClass) and not isinstance(self.inner, type)
        return [
            (is_map, "features must be a JAX function, or an instance with fit and transform."),
            (is_class, "inner must be an instance of a model class, such as bj.Ridge(1.0)."),
            *(requirements_of(self.inner) if is_class else ()),
        ]

    def reserve(self) -> float:
        """The share of rows that the class asks to have set aside for `shape`."""
        return max(SMALL_RESERVE * self._is_unfitted(), reserve_of(self.inner))

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array) -> Self:
        """Return a copy whose feature map and inner class are set up from `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        fitted, rows = self.fit_map(data, key)
        return dataclasses.replace(fitted, inner=shaped_on(self.inner, rows, loss, key))

    def fit_map(self, data: Data | None, key: jax.Array | None) -> tuple[Self, Data | None]:
        if data is None or not self._is_unfitted():
            return self, data and self._inner_data(data)
        x, y = data[0], np.asarray(data[1])
        seed = 0 if key is None else seed_from(key)
        fitted, made = with_preprocessor(Features.of(x), self.features, x, y, seed)
        return dataclasses.replace(self, _fitted=fitted), Rows(data).replace(
            self._as_input(made)
        ).bare()

    def inner_rows(self, x: RawInput) -> jax.Array:
        if self._is_unfitted():
            raise ValueError("The features are not fitted yet. Use the class that `shape` returns.")
        if self._fitted is not None:
            return self._as_input(self._fitted.transformed(x))
        return _features_of(dataclasses.replace(self, inner=cast(ModelClass, None)), x)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The inner class's fit to the features."""
        return self.inner.fit(self._inner_data(data), loss=loss, key=key)

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The inner class's outputs on the features."""
        if self.on_host:
            return outputs_of(self.inner, params, self.inner_rows(x))
        return self.inner.apply(params, self.inner_rows(x))

    def inner_features(self, params: PyTree, x: RawInput) -> list[RawInput]:
        return [self.inner_rows(x)]

    def inner_scores(self, params: PyTree, x: RawInput) -> RawInput:
        return (
            self.inner.inner_scores(params, self.inner_rows(x))
            if can(self.inner, HasInnerValues)
            else None
        )

    def _is_unfitted(self) -> bool:
        return self.raw_rows and self._fitted is None

    def _as_input(self, made: RawInput) -> RawInput:
        return made if takes_raw_rows(self.inner) else jax.device_put(as_features(made))

    def _map(self, x: jax.Array) -> jax.Array:
        return self.features(x)


@compiled()
def _features_of(mapped: Mapped, x: jax.Array) -> jax.Array:
    features = jnp.asarray(row_outputs(lambda _, rows: mapped._map(rows), None, x), float)
    return features[:, None] if features.ndim == 1 else features
