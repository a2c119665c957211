"""Leaving out of a file or a pickle the models that would give the user's rows away."""

import dataclasses
import re
from collections.abc import Collection
from typing import TypeVar

import jax
import numpy as np

from boundjax._contracts.capabilities import on_host, uses_floats
from boundjax._numerics.compiling import holds_users_code
from boundjax._numerics.packing import is_array, is_key
from boundjax._numerics.pytrees import Array, PyTree
from boundjax._results.record import Record

# A class with less posterior weight than this has no effect on an average in float32.
_NEGLIGIBLE = 2.0**-30
_FEWEST_ROWS = 16

Result = TypeVar("Result", bound=Record)


def losers_with_rows(result: Record) -> list[int]:
    """The classes whose models hold rows, and serve neither `predict` nor the posterior's."""
    posterior = result.posterior
    return [
        position
        for position, model in enumerate(zip(result.classes, result.fits, strict=True))
        if position != int(result.index)
        and (posterior is None or posterior.class_weights[position] < _NEGLIGIBLE)
        and _holds_rows(result, *model)
    ]


def _holds_rows(result: Record, member: PyTree, params: PyTree) -> bool:
    leaves = jax.tree.leaves_with_path((member, params))
    if any("['centres']" in jax.tree_util.keystr(path) for path, _ in leaves):
        return True
    if not (holds_users_code((member, params)) and uses_floats(member)):
        return False
    # The user's own model may keep the rows as they are, or keep something for each of them.
    counted = np.size(result.certifying_rows)  # type: ignore[arg-type]
    counts = {counted, (result.total_rows or 0) - counted} - set(range(_FEWEST_ROWS))
    held = params if on_host(member) else (member, params)
    return any(
        not counts.isdisjoint(leaf.shape) or _could_be_rows(result, leaf)
        for leaf in jax.tree.leaves(held)
        if is_array(leaf) and not is_key(leaf)
    )


def _could_be_rows(result: Record, leaf: Array) -> bool:
    if (row_shape := result._features.row_shape) is None:
        # Only whole rows have fingerprints, so any table in the shape of one array of x is suspect.
        parts = jax.tree.leaves(result._features.layout)
        return any(leaf.ndim > 1 and leaf.shape[1:] == part.shape[1:] for part in parts)
    has_shape = leaf.size > 0 and leaf.shape[-len(row_shape) :] == row_shape
    return has_shape and result._seen.holds_any(np.reshape(leaf, (-1, *row_shape)))


def without_models(result: Result, positions: Collection[int]) -> Result:
    """The result with the lines of these classes still in its table, but with no more of them."""

    def kept(each: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        return tuple(None if place in positions else one for place, one in enumerate(each))

    errors = tuple(map(without_values, result._errors))
    shared: dict[str, PyTree] = {
        "classes": kept(result.classes),
        "_guards": kept(result._guards),
        "_errors": errors,
    }
    posterior = result.posterior and dataclasses.replace(
        result.posterior, particles=kept(result.posterior.particles), **shared
    )
    return dataclasses.replace(result, fits=kept(result.fits), posterior=posterior, **shared)


def without_values(error: str | None) -> str | None:
    """An error's text, less whatever it quotes or lists, which may be some row's values."""
    return error and re.sub(r"""\[.*\]|(?<!\w)'.*'|".*\"""", "…", error)
