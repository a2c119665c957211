"""Keeping a result's `predict` the very function that was certified.

A user's code can change its meaning later, by reading a global or by being refitted in place. A
JAX function is therefore recorded as it was, and the record is what predicts. Plain Python cannot
be recorded, so it is run again on a few of the certifying rows, and refused if they come out
differently.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.extend.core import subjaxprs

from boundjax._contracts.capabilities import Wrapper, can, on_host, takes_raw_rows
from boundjax._contracts.family import describe
from boundjax._contracts.outputs import decoded, outputs_of
from boundjax._contracts.protocols import Data, HasInnerValues, HasParts, ModelClass
from boundjax._data.arrays import as_features
from boundjax._data.features import (
    batch_fault,
    changed_error,
    refuse_changed,
    refuse_coarser_floats,
    share_changed_by_batch,
    telling_rows,
)
from boundjax._data.made_up import made_up_witness
from boundjax._data.tables import joined_rows, rounding_tolerance, same_values
from boundjax._data.targets import label_total
from boundjax._numerics.compiling import holds_users_code
from boundjax._numerics.packing import is_key, is_traceable, pack, unpack
from boundjax._numerics.programs import Program, record
from boundjax._numerics.pytrees import (
    Array,
    PyTree,
    RawInput,
    T,
    defining_class,
    is_ours,
    is_traced,
    pytree,
    under_jit,
)
from boundjax._numerics.settings import full_precision
from boundjax._results.probes import probe_rows, rows_spread_over, same_behaviour, shape_of
from boundjax.losses import Loss

# Ties between neighbours, and iterative solvers, may come out a little differently in another
# batch. So this share of the rows may change, and any number may move by this share of its spread.
_HARMLESS_SHARE, _HARMLESS_SHIFT = 0.2, 0.05
_CROWD = 256
_CALLBACKS = {"pure_callback", "io_callback"}


@pytree
class Recorded:
    """A stand-in for a class, which runs the recorded program in place of its `apply`."""

    program: Program
    own_arrays: list[Array]

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        raise TypeError("A recorded class can only predict.")

    def apply(self, params: PyTree, x: jax.Array) -> jax.Array:
        given = [*self.own_arrays, *jax.tree.leaves((pack(params), x))]
        # The record keeps its types, even if JAX's 64-bit mode has been turned on since.
        wanted: list[PyTree] = [variable.aval for variable in self.program.code.jaxpr.invars]
        pairs = zip(given, wanted, strict=True)
        return self.program(*(a if is_key(a) else jnp.asarray(a, w.dtype) for a, w in pairs))[0]


class RecordGuard:
    """Holds the program that a JAX class's `apply` traced to when it was certified."""

    def __init__(self, member: ModelClass, params: PyTree, probes: PyTree) -> None:
        self.probes = probes
        self.reference = None if is_traced(member, params) else (member, params)
        self.expected: np.ndarray | None = None
        program, again = (_record_apply(member, params, probes) for _ in range(2))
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
                program = _record_apply(*self.reference, self.probes)
                if not same_behaviour(self._probe(program), self.expected):
                    raise changed_error(name)
            self.program = program
        return member if self.program is None else Recorded(self.program, _own_arrays(member))

    def _probe(self, program: Program) -> np.ndarray:
        assert self.reference is not None
        member, params = self.reference
        stand_in = Recorded(program, _own_arrays(member))
        return np.asarray(outputs_of(stand_in, params, self.probes), np.float32)

    def __deepcopy__(self, memo: object) -> Self:
        return self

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
    """Holds a few rows, and what a plain Python model gave for them when it was certified.

    A pickle holds made-up rows in their place, or none if the model refuses those.
    """

    def __init__(self, member: ModelClass, params: PyTree, rows: RawInput) -> None:
        self.member, self.params, self.rows = member, params, rows
        self.expected = self._observe(rows)

    def refuse_batch_dependence(self, data: Data, loss: Loss) -> None:
        """Raise if a row's outputs depend on the other rows of its batch, such as `data`'s."""
        member, params = self.member, self.params
        if can(member, HasInnerValues):

            def features(place: int, rows: RawInput) -> RawInput:
                return member.inner_features(params, rows)[place]

            for place, made in enumerate(member.inner_features(params, self.rows)):
                one = functools.partial(features, place)
                if share_changed_by_batch(one, self.rows, made, _HARMLESS_SHIFT):
                    raise ValueError(batch_fault("A step of its pipeline", "features"))
        in_smaller = share_changed_by_batch(
            self._observe, self.rows, self.expected, _HARMLESS_SHIFT
        )
        crowd = _as_taken(member, telling_rows(*data, loss, followed_by=_CROWD))
        tolerance = rounding_tolerance(self.expected, _HARMLESS_SHIFT)
        in_larger = ~same_values(
            self._observe(crowd)[: len(self.expected)], self.expected, tolerance
        )
        if max(in_smaller, in_larger.mean()) > _HARMLESS_SHARE:
            raise ValueError(batch_fault("It", "outputs"))

    def refuse_coarser_floats(self, x: RawInput) -> None:
        if takes_raw_rows(self.member) and self.rows is not None:
            refuse_coarser_floats(self._observe, self.rows, self.expected, x)

    def certified(self, member: ModelClass, name: str) -> ModelClass:
        """The class, once it has been seen to behave as it did."""
        if self.rows is not None:
            with jax.ensure_compile_time_eval():
                refuse_changed(name, self._observe, self.rows, self.expected)
        return member

    def __getstate__(self) -> dict[str, object]:
        if self.rows is None:
            return vars(self)
        self.certified(self.member, describe(self.member))
        rows, expected = made_up_witness(self._observe, self.rows) or (None, None)
        return vars(self) | {"rows": rows, "expected": expected}

    def _observe(self, rows: RawInput) -> np.ndarray:
        parts = [np.asarray(outputs_of(self.member, self.params, rows), float)]
        # Scores change with a refit, or with the batch, even where the labels stay the same.
        if can(self.member, HasInnerValues):
            with contextlib.suppress(Exception):
                scores = self.member.inner_scores(self.params, rows)
                parts += [] if scores is None else [scipy.special.expit(scores)]
        return np.hstack([part.reshape(len(part), -1) for part in parts])


class DecodeGuard:
    """Holds what a user's own `decode` made of many outputs when it was certified."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.expected = self._observe()

    def certified(self, member: ModelClass, name: str) -> ModelClass:
        """The class as it is, once the loss has been seen to behave as it did."""
        if not all(map(np.allclose, self._observe(), self.expected)):
            raise changed_error("The loss's decode")
        return member

    def _observe(self) -> list[np.ndarray]:
        labels, found = label_total(self.loss), []
        scores = np.sinh(np.random.RandomState(0).normal(0, 2, (2048, labels)))
        for outputs in (scores[:, 0], scores):
            with contextlib.suppress(Exception), jax.ensure_compile_time_eval():
                found.append(np.asarray(decoded(self.loss, jnp.asarray(outputs, float)), float))
        return found


@dataclasses.dataclass(frozen=True)
class PartsGuard:
    """Holds a guard, or `None`, for each model in an average."""

    guards: "tuple[Guard | None, ...]"
    members: tuple[ModelClass, ...] = dataclasses.field(compare=False)

    def certified(self, member: ModelClass, name: str) -> ModelClass:
        """A stand-in for the class, which runs each model's class as it was certified."""
        pairs = zip(self.guards, self.members, strict=True)
        members = [own if guard is None else guard.certified(own, name) for guard, own in pairs]
        return _Guarded(member, members)


class _Guarded:
    def __init__(self, blend: ModelClass, members: list[ModelClass]) -> None:
        self.blend, self.members, self.raw_rows = blend, members, takes_raw_rows(blend)

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        raise TypeError("A guarded class can only predict.")

    def apply(self, params: PyTree, x: RawInput) -> jax.Array:
        pairs = zip(params["parts"], self.members, strict=True)
        parts = [dataclasses.replace(part, member=member) for part, member in pairs]
        return self.blend.apply(params | {"parts": parts}, x)


Guard = RecordGuard | WitnessGuard | DecodeGuard | PartsGuard


def single_guards(guards: Iterable[Guard | None], kind: type[T]) -> list[T]:
    """The guards of one kind, with those for the models inside averages."""
    found = []
    for guard in guards:
        if isinstance(guard, PartsGuard):
            found += single_guards(guard.guards, kind)
        elif isinstance(guard, kind):
            found.append(guard)
    return found


def guards_for_loss(loss: Loss | None) -> tuple[Guard, ...]:
    """What follows the classes' guards: one for a `decode` of the user's, if there is one."""
    is_own = loss is not None and not is_ours(defining_class(type(loss), "decode"))
    return (DecodeGuard(loss),) if loss is not None and is_own and not is_traced(loss) else ()


def freeze(
    member: ModelClass, params: PyTree, data: Data, loss: Loss, *, row_by_row: bool
) -> Guard | None:
    """Tie a model to what it computes now, or raise if that is no function of one row.

    It takes the arguments of `guard_for`.
    """
    guard = guard_for(member, params, data, loss, row_by_row=row_by_row)
    for witness in single_guards([guard], WitnessGuard):
        witness.refuse_batch_dependence(data, loss)
    return guard


def guard_for(
    member: ModelClass, params: PyTree, data: Data, loss: Loss, *, row_by_row: bool
) -> Guard | None:
    """The guard that a model needs, or `None` if none of its code is the user's.

    Args:
        member: The model's class.
        params: The model.
        data: The certifying rows, in the form that the class takes.
        loss: The certified loss.
        row_by_row: Whether even a plain Python class was traced a row at a time, as by `Gibbs`.
    """
    x, y = data
    if can(member, HasParts):
        members = tuple(part.member for part in params["parts"])
        floats = x if all(map(takes_raw_rows, members)) else cast(jax.Array, as_features(x))
        guards = tuple(
            guard_for(
                p.member,
                p.fit,
                (x if takes_raw_rows(p.member) else floats, y),
                loss,
                row_by_row=False,
            )
            for p in params["parts"]
        )
        return PartsGuard(guards, members) if any(guards) else None
    if not on_host(member) or (row_by_row and not isinstance(member, Wrapper)):
        if not holds_users_code((member, params)):
            return None
        guard = RecordGuard(member, params, joined_rows(probe_rows(x), rows_spread_over(x)))
        # A record says that a callback is made, and nothing of what it computes.
        if guard.program is None or not _calls_python(guard.program.code.jaxpr):
            return guard
    if under_jit() or is_traced(params, x):
        return None
    return WitnessGuard(member, params, _as_taken(member, telling_rows(x, y, loss)))


def _as_taken(member: ModelClass, rows: RawInput) -> RawInput:
    return rows if takes_raw_rows(member) else jax.device_put(as_features(rows))


def _calls_python(jaxpr: PyTree) -> bool:
    names = {equation.primitive.name for equation in jaxpr.eqns}
    return bool(names & _CALLBACKS) or any(map(_calls_python, subjaxprs(jaxpr)))


def as_certified(
    guards: Sequence[Guard | None], position: int, member: ModelClass, name: str
) -> ModelClass:
    """The class at `position`, as it was when it was certified. Raises if that is lost."""
    for index, guard in enumerate(guards):
        if guard is not None and (index == position or isinstance(guard, DecodeGuard)):
            member = guard.certified(member, name)
    return member


def _own_arrays(member: ModelClass) -> list[Array]:
    return [] if on_host(member) else [*filter(is_traceable, jax.tree.leaves(member))]


def _record_apply(member: ModelClass, params: PyTree, form: PyTree) -> Program:
    leaves, structure = jax.tree.flatten(member)

    def apply(own_arrays: list[jax.Array], packed: PyTree, row: jax.Array) -> jax.Array:
        given = iter(own_arrays)
        filled = (next(given) if is_traceable(leaf) else leaf for leaf in leaves)
        rebuilt = member if on_host(member) else jax.tree.unflatten(structure, filled)
        with full_precision():
            return jnp.asarray(rebuilt.apply(unpack(packed), row))

    return record(apply, _own_arrays(member), pack(params), shape_of(form, 1))[0]
