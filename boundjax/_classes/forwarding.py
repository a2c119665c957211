"""What a class that wraps another passes on to it."""

import dataclasses
from collections.abc import Hashable
from typing import Self, cast

import jax

from boundjax._contracts.capabilities import (
    Wrapper,
    default_loss_of,
    label_count_of,
    missing_for,
    sharing_key_of,
)
from boundjax._contracts.complexity import Capacity, Complexity
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data
from boundjax._data.rows import Rows
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.resources import Resources
from boundjax._numerics.trees import leading
from boundjax.losses import Loss


class Forwarding(Wrapper):
    """It passes each question on. `can` offers a method only if the inner class has it."""

    def default_loss(self) -> Loss | None:
        return default_loss_of(self.inner)

    def missing(self, ability: str, loss: Loss) -> str | None:
        return missing_for(self.inner, ability, loss)

    def missing_prior(self, loss: Loss) -> str | None:
        return self._inner.missing_prior(loss)

    def has_learnt_prior(self) -> bool:
        return self._inner.has_learnt_prior()

    def with_prior(self) -> Self:
        return dataclasses.replace(cast(PyTree, self), inner=self._inner.with_prior())

    def sharing_key(self) -> Hashable:
        return sharing_key_of(self.inner)

    def trains_on(self, loss: Loss) -> str | None:
        return self._inner.trains_on(loss)

    def label_count(self, x: jax.Array) -> int | None:
        return label_count_of(self.inner, self.inner_rows(leading(x, 1)))

    def coded_part(self, params: PyTree) -> tuple[PyTree, PyTree]:
        return self._inner.coded_part(params)

    def log_size(self, loss: Loss) -> Scalar:
        return self._inner.log_size(loss)

    def log_growth(self, rows: int, x: jax.Array, loss: Loss) -> Scalar:
        return self._inner.log_growth(rows, self.inner_rows(x), loss)

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        return self._inner.initial_params(self._inner_data(data), loss=loss, key=key)

    def project(self, params: PyTree, *, loss: Loss) -> PyTree:
        return self._inner.project(params, loss=loss)

    def capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity:
        return self._inner.capacity(params, self._inner_data(data), loss=loss)

    def covering_capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity:
        return self._inner.covering_capacity(params, self._inner_data(data), loss=loss)

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        return self._inner.suprema(
            self._inner_data(data), loss=loss, draws=draws, key=key, resources=resources
        )

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        return self._inner.particles(self._inner_data(data), loss=loss, key=key, request=request)

    @property
    def _inner(self) -> PyTree:
        return self.inner

    def _inner_data(self, data: Data) -> Data:
        return Rows(data).replace(self.inner_rows(data[0])).bare()
