"""The classes whose posteriors are exact: finite ones, and labellings of a partition."""

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import Data
from boundjax._data.targets import label_total
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.rounding import epsilon, round_down, upper_sum, with_gradient_of
from boundjax._sampling.smc import TICKETS, as_tickets, draw_tickets
from boundjax.losses import Loss

LEVELS = 64
"""How many values, evenly spread over the range, a regression cell may take."""

_MOST_ENUMERATED = 1024
_MOST_ENTRIES = 2**24


class FiniteSampling:
    """The uniform prior on the models."""

    if TYPE_CHECKING:

        @property
        def params(self) -> PyTree: ...

        @property
        def size(self) -> int: ...

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Every model, each with the weight 1/K."""
        return _enumerated(jax.tree.map(jnp.asarray, self.params), self.size)


class CellSampling:
    """The prior under which cells are independent, and uniform over a few outputs."""

    if TYPE_CHECKING:

        @property
        def cell_count(self) -> int: ...

        def cell_of(self, x: jax.Array) -> jax.Array: ...

    def missing_prior(self, loss: Loss) -> str | None:
        labels = label_total(loss)
        options = LEVELS if loss.predicts == "values" else labels * len(_leads(loss))
        if options * max(self.cell_count, labels) <= _MOST_ENTRIES:
            return None
        return (
            f"a posterior that fits in memory: {options:,} outputs for each cell and label "
            f"are past {_MOST_ENTRIES:,} entries (use fewer)"
        )

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Every labelling if there are few, or else exact draws from the posterior."""
        options, cells = _cell_outputs(loss), self.cell_count
        if cells * math.log(len(options)) <= math.log(_MOST_ENUMERATED + 0.5):
            choices = np.indices((len(options),) * cells).reshape(cells, -1).T
            return _enumerated(options[choices], len(choices))

        cell, y = self.cell_of(data[0]), data[1]

        def summed_losses(output: jax.Array) -> jax.Array:
            losses = loss(jnp.broadcast_to(output, (len(y), *output.shape)), y)
            return jax.ops.segment_sum(losses, cell, cells)

        table = jax.lax.map(summed_losses, options).T
        beta = _best_beta(table, len(y), loss, request) if request.beta is None else request.beta
        log_chances = _log_chances(table, beta)
        count = max(1, min(request.count, _MOST_ENTRIES // table.size))
        # A draw by floats would give a rare output another chance than the one that is paid for.
        tickets = jax.vmap(as_tickets)(jnp.exp(jax.lax.stop_gradient(log_chances)))
        drawn = draw_tickets(key, (count, cells))
        picks = (tickets.cumsum(axis=1, dtype=jnp.int32) <= drawn[..., None]).sum(axis=-1)
        log_chances = with_gradient_of(jnp.log(tickets / TICKETS), log_chances)
        # The slack covers the rounding of the logarithms.
        ratios = log_chances[jnp.arange(cells), picks] + math.log(len(options))
        cost = upper_sum(ratios + (32 + len(options)) * epsilon()) + math.log(count)
        return Particles(options[picks], round_down(-cost), factors=table, sampler="exact draws")


def _enumerated(models: PyTree, count: int) -> Particles:
    log_weights = jnp.full(count, round_down(-math.log(count), 2))
    return Particles(models, log_weights, fixed=True, sampler="enumeration")


def _cell_outputs(loss: Loss) -> jax.Array:
    if loss.target_range is not None:
        low, high = loss.target_range
        return low + (high - low) * (jnp.arange(LEVELS) + 0.5) / LEVELS
    labels = np.eye(label_total(loss))
    return jnp.asarray(np.concatenate([lead * labels for lead in _leads(loss)]), float)


def _leads(loss: Loss) -> tuple[float, ...]:
    """By how much the score of a cell's label may lead the others."""
    return (1.0,) if loss.reads == "labels" else (0.5, 1.0, 2.0, 3.0, 5.0, 8.0)


def _log_chances(table: jax.Array, beta: Scalar) -> jax.Array:
    return jax.nn.log_softmax(-beta * (table - table.min(axis=1, keepdims=True)))


def _best_beta(table: jax.Array, rows: int, loss: Loss, request: Request) -> jax.Array:
    low, high = loss.range

    def bound(beta: jax.Array) -> jax.Array:
        chances = jnp.exp(_log_chances(table, beta))
        kl = jax.scipy.special.xlogy(chances, chances * table.shape[1]).sum()
        return request.objective(((chances * table).sum() / rows - low) / (high - low), kl, rows)

    betas = jnp.geomspace(0.1 / rows, 30, 64) / (high - low)
    return jax.lax.stop_gradient(betas[jnp.argmin(jax.lax.map(bound, betas))])
