"""Keeping a regression's certificate in line with the rows whose targets it clips (D3)."""

import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import on_host, takes_raw_rows
from boundjax._contracts.clipping import hidden_losses, is_clipped
from boundjax._contracts.outputs import outputs_of
from boundjax._contracts.protocols import ModelClass
from boundjax._data.tables import take_rows
from boundjax._fitting.problem import Problem
from boundjax._methods.choice import row_shares
from boundjax._methods.method import Outcome
from boundjax._numerics.padding import padded_length
from boundjax._numerics.pytrees import PyTree, Scalar, array_module, is_traced, stack, under_jit
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.trees import as_arrays
from boundjax.bounds import Certificate, allowing_for_clipping
from boundjax.losses import ClippedLoss


def with_clipping(problem: Problem, outcome: Outcome) -> Certificate:
    """The certificates, with the count of clipped rows and, if we chose the range, their excess."""
    loss, certificates, measure = problem.task.loss, outcome.certificates, problem._measure
    is_mean_loss = measure is None or measure.reads == "losses"
    if (
        not (isinstance(loss, ClippedLoss) and is_mean_loss)
        or "clipped_rows" in certificates.inputs
    ):
        return certificates
    y, shares = problem.task.certify[1], row_shares(problem._certify)
    xp = jnp if under_jit() else array_module(y, loss, shares)
    clipped = is_clipped(loss, xp.asarray(y)) & (shares > 0)
    rows = np.arange(len(y)) if is_traced(clipped) else np.flatnonzero(clipped)

    def excess(member: ModelClass, params: PyTree, error: str | None) -> Scalar:
        if params is None or error is not None or not len(rows):
            return float_dtype().type(0)
        # Only the clipped rows are scored again, padded so that few programs are compiled.
        padded = rows if is_traced(clipped) else np.resize(rows, padded_length(len(rows)))
        x = take_rows(problem.task_for(member).certify[0], padded)
        x = as_arrays(x) if on_host(member) and not takes_raw_rows(member) else x
        hidden = hidden_losses(loss, outputs_of(member, params, x), take_rows(y, padded))
        return array_module(hidden).asarray(hidden)[: len(rows)] @ take_rows(shares, rows)

    each = map(excess, outcome.classes, outcome.fits, outcome.errors)
    added = stack(*each) if problem._chose_range else None
    return allowing_for_clipping(certificates, clipped.sum(dtype=np.int32), added)
