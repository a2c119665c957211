"""Keeping a result's `predict` the very function that was certified.

A user's code can change its meaning later, by reading a global or by being refitted in place. A
JAX function is therefore recorded as it was, and the record is what predicts. Plain Python cannot
be recorded, so it is run again on a few of the certifying rows, and refused if they come out
differently.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import can, on_host
from boundjax._contracts.outputs import outputs_of
from boundjax._contracts.protocols import Data, HasInnerValues, ModelClass
from boundjax._data.features import Features, batch_fault, changed_error, share_changed_by_batch
from boundjax._data.tables import rounding_tolerance, same_values
from boundjax._numerics.compiling import holds_users_code
from boundjax._numerics.packing import is_traceable, pack, unpack
from boundjax._numerics.programs import Program, record
from boundjax._numerics.pytrees import Array, PyTree, RawInput, is_traced, pytree, under_jit
from boundjax._numerics.settings import float_dtype, full_precision
from boundjax.losses import Loss

# These are part of the file format, as is all of `probe_rows`.
_PROBE_SCALES = np.repeat([1.0, 1.0, 1.0, 1.0, 10.0, 100.0, 1e3, 1e5], 8)
_PROBE_TOLERANCE = 1e-3

# Neighbours at equal distances can rank otherwise in another batch, which changes a few rows.
_HARMLESS_SHARE = 0.2


@pytree
class Recorded:
    """A stand-in for a class, which runs the recorded program in place of its `apply`."""

    program: Program
    own_arrays: list[Array]

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        raise TypeError("A recorded class can only predict.")

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        return self.program(*self.own_arrays, *jax.tree.leaves(pack(params)), x)[0]


class RecordGuard:
    """Holds the program that a JAX class's `apply` traced to when it was certified."""

    def __init__(self, member: ModelClass, params: PyTree, row_shape: tuple[int, ...]) -> None:
        self.row_shape = row_shape
        self.reference = None if is_traced(member, params) else (member, params)
        self.expected: np.ndarray | None = None
        program, again = (_record_apply(member, params, row_shape) for _ in range(2))
        # A function that closes over a tracer cannot outlive the transformation that made it.
        self.program = None if is_traced(program) else program
        self.fingerprint = self.program and program.fingerprint()
        if self.program and self.fingerprint != again.fingerprint():
            raise ValueError(
                "Its apply computes something else each time that it is called, as it does if it "
                "uses NumPy's random numbers. Make it a function of its arguments alone."
            )

    def certified(self, member: ModelClass, name: str) -> ModelClass:
        """The class, or a stand-in for it, as it was certified."""
        if self.program is None and self.reference is not None and self.expected is not None:
            with jax.ensure_compile_time_eval():
                program = _record_apply(*self.reference, self.row_shape)
                if not same_behaviour(self._probe(program), self.expected):
                    raise changed_error(name)
            self.program = program
        return member if self.program is None else Recorded(self.program, _own_arrays(member))

    def _probe(self, program: Program) -> np.ndarray:
        assert self.reference is not None
        member, params = self.reference
        stand_in = Recorded(program, _own_arrays(member))
        return np.asarray(outputs_of(stand_in, params, probe_rows(self.row_shape)), np.float32)

    def __getstate__(self) -> dict[str, object]:
        # A program cannot be pickled. It is recorded again later, and must then behave the same.
        can_probe = self.program is not None and self.reference is not None
        expected = self._probe(cast(Program, self.program)) if can_probe else self.expected
        return vars(self) | {"program": None, "expected": expected}

    # Results with the same program must have equal structures, so that `jit` and `cond` take both.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, RecordGuard) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)


class WitnessGuard:
    """Holds a few rows, and what a plain Python model gave for them when it was certified."""

    def __init__(self, member: ModelClass, params: PyTree, rows: RawInput) -> None:
        self.member, self.params, self.rows = member, params, rows
        self.expected = self._observe()

    def refuse_batch_dependence(self) -> None:
        """Raise if a row's outputs depend on the other rows of its batch."""
        member, params = self.member, self.params
        if can(member, HasInnerValues):
            features = functools.partial(member.inner_features, params)
            made = features(self.rows)
            if made is not None and share_changed_by_batch(features, self.rows, made):
                raise ValueError(batch_fault("A step of its pipeline", "features"))
        if share_changed_by_batch(self._outputs, self.rows, self.expected[0]) > _HARMLESS_SHARE:
            raise ValueError(batch_fault("It", "outputs"))

    def certified(self, member: ModelClass, name: str) -> ModelClass:
        """The class, once it has been seen to behave as it did."""
        with jax.ensure_compile_time_eval():
            found = self._observe()
        if len(found) != len(self.expected) or not all(
            same_values(now, then, rounding_tolerance(then, 1e-4)).all()
            for now, then in zip(found, self.expected, strict=True)
        ):
            raise changed_error(name)
        return member

    def _outputs(self, rows: RawInput) -> np.ndarray:
        return np.asarray(outputs_of(self.member, self.params, rows))

    def _observe(self) -> list[np.ndarray]:
        # Scores change with a refit even where the predicted labels stay the same.
        scores = None
        if can(self.member, HasInnerValues):
            with contextlib.suppress(Exception):
                scores = self.member.inner_scores(self.params, self.rows)
        return [self._outputs(self.rows), *([] if scores is None else [np.arctan(scores)])]


Guard = RecordGuard | WitnessGuard


def guard_for(
    member: ModelClass, params: PyTree, features: Features, rows: RawInput, *, row_by_row: bool
) -> Guard | None:
    """The guard that a model needs, or `None` if none of its code is the user's.

    Args:
        member: The model's class.
        params: The model.
        features: How its rows were read.
        rows: A few rows in the form that the class takes.
        row_by_row: Whether even a plain Python class was traced a row at a time, as by `Gibbs`.
    """
    if on_host(member) and not row_by_row:
        return (
            None if under_jit() or is_traced(params, rows) else WitnessGuard(member, params, rows)
        )
    if features.row_shape is None or not holds_users_code((member, params)):
        return None
    return RecordGuard(member, params, features.row_shape)


def as_certified(
    guards: Sequence[Guard | None], position: int, member: ModelClass, name: str
) -> ModelClass:
    """The class at `position`, as it was when it was certified. Raises if that is lost."""
    guard = guards[position] if guards else None
    return member if guard is None else guard.certified(member, name)


def probe_rows(row_shape: tuple[int, ...]) -> np.ndarray:
    """Fixed, made-up rows of many sizes, on which two functions can be compared."""
    # Unlike NumPy's newer generators, RandomState is promised never to change its stream.
    rows = np.random.RandomState(0).uniform(-1, 2, (*row_shape, len(_PROBE_SCALES)))
    return np.moveaxis((rows * _PROBE_SCALES).astype(np.float32), -1, 0).astype(float_dtype())


def same_behaviour(found: np.ndarray, expected: np.ndarray) -> bool:
    """Whether outputs on `probe_rows` agree, but for what another device may round differently."""
    if found.shape != expected.shape:
        return False
    sizes = np.abs(np.where(np.isfinite(expected), expected, 0)).reshape(8, -1)
    slack = _PROBE_TOLERANCE * sizes.max(axis=1, keepdims=True)
    return np.allclose(found.reshape(8, -1), expected.reshape(8, -1), 0, slack, equal_nan=True)


def _own_arrays(member: ModelClass) -> list[Array]:
    return [] if on_host(member) else [*filter(is_traceable, jax.tree.leaves(member))]


def _record_apply(member: ModelClass, params: PyTree, row_shape: tuple[int, ...]) -> Program:
    leaves, structure = jax.tree.flatten(member)

    def apply(own_arrays: list[jax.Array], packed: PyTree, row: jax.Array) -> jax.Array:
        given = iter(own_arrays)
        filled = (next(given) if is_traceable(leaf) else leaf for leaf in leaves)
        rebuilt = member if on_host(member) else jax.tree.unflatten(structure, filled)
        with full_precision():
            return jnp.asarray(rebuilt.apply(unpack(packed), row))

    row = jax.ShapeDtypeStruct((1, *row_shape), float_dtype())
    return record(apply, _own_arrays(member), pack(params), row)[0]
