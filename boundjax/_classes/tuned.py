"""Tuning a class's real hyperparameters by gradient descent on the local penalty's Q (L3)."""

import dataclasses
import typing
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import optax

from boundjax._classes.forwarding import Forwarding
from boundjax._classes.scaling import flat
from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import (
    can,
    innermost,
    on_host,
    requirements_of,
    reserve_of,
    shaped_on,
)
from boundjax._contracts.family import describe
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._data.rows import Rows
from boundjax._data.tables import take_rows
from boundjax._numerics.descent import differentiating
from boundjax._numerics.interrupts import repeat
from boundjax._numerics.packing import is_float, is_traceable
from boundjax._numerics.pytrees import FROM_ROWS, PyTree, RawInput, fields_of, pytree, static
from boundjax._numerics.requirements import Requirement, positive, whole
from boundjax._numerics.trees import as_arrays
from boundjax.losses import Loss

_RESERVE = 0.3
# A step costs a fit, which for a kernel grows with the cube of its rows.
_ROWS_A_STEP = 2048
# Left free, a value for each of many columns would fit the noise in a few rows.
_POOLING = 3.0


@pytree
class Tuned(Forwarding):
    """Another class, whose real hyperparameters are tuned by gradient descent before it is fitted.

    Each step fits `inner` on a new random half of the training rows, at most 1,024, and lowers the
    logarithm of its loss on as many others, as `local_objective` measures it. Adam moves the
    hyperparameters' logarithms, so each keeps its sign, and a 0 stays. Unlike a grid, this can set
    a bandwidth or a penalty for each column. The fewer the rows, the more those move as one.

    No certifying row is read: methods that train on those rows reserve 30% for tuning. In a result,
    `model_class.inner` is the tuned class.

    Args:
        inner: A JAX class, whose hyperparameters are the starting point. An array with a single
            entry is first repeated for each column.
        over: The name, or the names, of the fields to tune. By default, all the real ones.
        steps: The number of steps.
        learning_rate: About how far a logarithm moves in the first steps.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(200, 2))
    >>> kernel = bj.Tuned(bj.KernelRidge(jnp.ones(2), 0.1))
    >>> result = bj.select([kernel], (x, np.sin(2 * x[:, 0])), loss=bj.losses.Squared())
    >>> used, ignored = result.model_class.inner.bandwidth
    >>> bool(ignored > 10 * used)
    True
    """

    inner: ModelClass
    over: tuple[str, ...] | str | None = static(default=None)
    steps: int = static(default=60)
    learning_rate: float = static(default=0.3, kw_only=True)
    _is_tuned: bool | None = dataclasses.field(
        default=None, kw_only=True, repr=False, metadata={"static": True} | FROM_ROWS
    )

    halves_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.over is not None:
            names = (self.over,) if isinstance(self.over, str) else tuple(self.over)
            object.__setattr__(self, "over", names)

    def describe(self) -> str:
        return f"Tuned({describe(self.inner)})"

    def requirements(self) -> list[Requirement]:
        if not can(self.inner, ModelClass) or on_host(self.inner):
            return [(False, "inner must be a JAX class. Tune any other by a family of settings.")]
        known = _names(_hyperparameters(self.inner, None))
        message = f"over must name real hyperparameters of inner, which has {known or 'none'}."
        return [
            (bool(names := self.over or known) and set(names) <= set(known), message),
            whole("steps", self.steps, 0),
            positive("learning_rate", self.learning_rate),
            *requirements_of(self.inner),
        ]

    def takes_padding(self, ability: str, rows: int) -> bool:
        sizes = rows, min(rows, _ROWS_A_STEP) // 2
        return ability == "fit" and all(
            Candidate(self.inner).takes_padding("fit", n) for n in sizes
        )

    def reserve(self) -> float:
        """The share of rows that the class asks to have set aside for `shape`."""
        return max(0.0 if self._is_tuned else _RESERVE, reserve_of(self.inner))

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array) -> Self:
        """Return a copy whose inner class is tuned on `data`.

        Do not certify on `data`: the class depends on those rows.
        """
        if self._is_tuned or data is None:
            return dataclasses.replace(self, inner=shaped_on(self.inner, data, loss, key))
        shaping_key, tuning_key = jax.random.split(key)
        rows = Rows(data).replace(as_arrays(data[0]), jnp.asarray(data[1]))
        inner = self._tune(shaped_on(self.inner, data, loss, shaping_key), rows, loss, tuning_key)
        return dataclasses.replace(self, inner=inner, _is_tuned=True)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """The inner class's fit. If `shape` has not tuned it, this does, and returns both.

        They are then the entries `"tuned"` and `"params"` of a dict.
        """
        if self._is_tuned:
            return self.inner.fit(data, loss=loss, key=key)
        tuning_key, fit_key = jax.random.split(key)
        tuned = self.shape(data, loss=loss, key=tuning_key).inner
        return {"tuned": tuned, "params": tuned.fit(data, loss=loss, key=fit_key)}

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        """The tuned class's outputs."""
        if self._is_tuned:
            return self.inner.apply(params, x)
        return params["tuned"].apply(params["params"], x)

    def inner_rows(self, x: RawInput) -> jax.Array:
        return x

    def fit_map(self, data: Data | None, key: jax.Array | None) -> tuple[Self, Data | None]:
        return self, data

    def _tune(self, member: ModelClass, rows: Rows, loss: Loss, key: jax.Array) -> ModelClass:
        if (room := min(len(rows.y), _ROWS_A_STEP) // 2) < 1:
            raise ValueError("Tuning needs at least 2 rows, but has 1. Use more data.")
        half = None if rows.real is None else jnp.minimum(rows.real // 2, room)
        start = _hyperparameters(member, self.over)
        start = jax.tree.map(lambda value: _spread(value, member, rows.x), start)

        def at(logs: PyTree) -> ModelClass:
            return _with(member, jax.tree.map(lambda a, b: a * jnp.exp(b), start, logs["factors"]))

        def log_objective(logs: PyTree, key: jax.Array) -> jax.Array:
            sign_key, fit_key = jax.random.split(key)
            order = _shuffled(rows, sign_key)
            first, second = (
                order[at + jnp.arange(room)] for at in (0, room if half is None else half)
            )
            plus, minus = (Rows(take_rows(tuple(rows), i), real=half) for i in (first, second))
            tried = at(logs)
            with differentiating():
                outputs = tried.apply(tried.fit(plus.bare(), loss=loss, key=fit_key), minus.x)
            # Labels do not depend on the size of the scores, so their surrogate should not either.
            if loss.reads == "labels" or loss.is_zero_one:
                outputs = outputs * jnp.exp(logs["sharpness"])
            mean = smooth_losses(loss, outputs, minus.y).mean(where=minus.mask)
            # This has the logarithm's slope, and still descends if a surrogate is below the range.
            size = jnp.where(mean >= loss.range[0], mean - loss.range[0], abs(mean))
            fit = mean / jax.lax.stop_gradient(size + 1e-30)
            scatter = sum(each.var() * each.size for each in jax.tree.leaves(logs["factors"]))
            return fit + _POOLING * scatter / rows.size

        rate = optax.linear_schedule(self.learning_rate, 0, self.steps)
        optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate, b1=0.7))

        def step(carry: tuple[PyTree, PyTree], key: jax.Array) -> tuple[PyTree, PyTree]:
            logs, state = carry
            # A fit that diverges on one half says nothing, and must not end the descent.
            slopes = jax.tree.map(_finite, jax.grad(log_objective)(logs, key))
            update, state = optimizer.update(slopes, state)
            return optax.apply_updates(logs, update), state

        logs = {"factors": jax.tree.map(jnp.zeros_like, start), "sharpness": jnp.zeros(())}
        keys = jax.random.split(key, self.steps)
        return at(repeat(step, (logs, optimizer.init(logs)), keys)[0])


def smooth_losses(loss: Loss, outputs: jax.Array, y: jax.Array) -> jax.Array:
    """Each row's loss or, if that is not known to have a slope, its surrogate."""
    outputs = jnp.asarray(outputs, float)
    has_slope = loss.convex or loss.lipschitz(loss.width) is not None
    return loss(outputs, y) if has_slope else loss.surrogate(outputs, y)


def _shuffled(rows: Rows, key: jax.Array) -> jax.Array:
    """A random order that keeps a group, or a row's copies, side by side, and padding last."""
    places = jax.random.uniform(key, (len(rows.y),))
    places = places if rows.together is None else places[rows.together]
    return jnp.argsort(rows.masked(places, 2))


def _finite(slopes: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(slopes), slopes, 0)


def _hyperparameters(member: object, over: tuple[str, ...] | str | None) -> dict[str, PyTree]:
    """The real fields of a class by name, with a dict of the same kind for each class in it."""
    found: dict[str, PyTree] = {}
    for field in fields_of(member):
        value = getattr(member, field.name)
        if field.metadata.get("static") or FROM_ROWS.items() <= field.metadata.items():
            continue
        # An integer may stand for a float, as in `Ridge(1)`.
        may_be_real = float in (field.type, *typing.get_args(field.type))
        is_real = (
            isinstance(value, float) or is_float(value) or (may_be_real and is_traceable(value))
        )
        if can(value, ModelClass):
            found[field.name] = _hyperparameters(value, over)
        elif is_real and (over is None or field.name in over):
            found[field.name] = value
    return found


def _names(values: dict[str, PyTree]) -> list[str]:
    return sorted({path[-1].key for path, _ in jax.tree.leaves_with_path(values)})


def _spread(value: RawInput, member: ModelClass, x: PyTree) -> jax.Array:
    value = jnp.asarray(value, float)
    return (
        jnp.repeat(value, flat(innermost(member, x)[1]).shape[1]) if value.shape == (1,) else value
    )


def _with(member: PyTree, values: dict[str, PyTree]) -> ModelClass:
    changes = {
        name: _with(getattr(member, name), value) if isinstance(value, dict) else value
        for name, value in values.items()
    }
    return dataclasses.replace(member, **changes) if changes else member
