"""The search for the coded model with the least bound.

The certificate holds for every code at once, so nothing here can make it false.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from boundjax._compression.code import MAX_EXPONENT, MAX_LEVEL, code_nats, step_sizes
from boundjax._compression.layout import Layout
from boundjax._contracts.outputs import Apply, row_losses, row_outputs
from boundjax._contracts.protocols import Data
from boundjax._fitting.problem import Task
from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.interrupts import repeat
from boundjax._numerics.packing import pack
from boundjax._numerics.pytrees import PyTree, Scalar
from boundjax._numerics.resources import largest_array
from boundjax._numerics.rounding import as_float
from boundjax._numerics.trees import leading, length_of
from boundjax.bounds import pac_bayes_objective

# The steps that rounding tries, as exponents relative to each array's typical size.
_COARSENESS = np.arange(-20, 4)
_MOVES_AT_ONCE = 32
_MOST_ROUNDS = 1200
# About how many multiplications the moves may take in all.
_BUDGET = 2e11


class Coded(NamedTuple):
    """The integers k of all the arrays as one vector of floats, and each array's exponent."""

    levels: jax.Array
    exponents: jax.Array


@dataclasses.dataclass(frozen=True)
class Search:
    """One model's weights, and the rows that its codes are scored on.

    Attributes:
        layout: How the vector that is coded is cut into arrays.
        model: The class's params, from that vector.
        apply: The class's `apply`.
        task: The certifying rows, the loss and δ.
    """

    layout: Layout
    model: Callable[[jax.Array], PyTree]
    apply: Apply
    task: Task

    @property
    def rows(self) -> int:
        return len(self.task.certify[1])

    def vector(self, coded: Coded) -> jax.Array:
        # Through integers, because a float 0 has a sign that the code does not pay for.
        return as_float(coded.levels.astype(jnp.int32)) * self.layout.spread(
            step_sizes(coded.exponents)
        )

    def nats(self, coded: Coded) -> jax.Array:
        return code_nats(self.layout.arrays(coded.levels), coded.exponents) + self.layout.fixed_nats

    def score(self, coded: Coded) -> jax.Array:
        """Close to the bound, on the scale [0, 1]."""
        (x, y), loss = self.task.certify, self.task.loss
        losses = row_losses(
            loss, row_outputs(self.apply, self.model(self.vector(coded)), x, len(y)), y
        )
        return self.bound(losses.mean(dtype=float) - loss.range[0], self.nats(coded))

    def bound(self, excess: jax.Array, nats: jax.Array) -> jax.Array:
        """A smooth likeness of the bound, for a risk that lies `excess` above the loss's least."""
        low, high = self.task.loss.range
        # The PAC-Bayes objective has the same form, with a term that one model does not pay.
        nats = jnp.maximum(nats - math.log(2 * math.sqrt(self.rows)), 0)
        value = pac_bayes_objective(excess / (high - low), nats, n=self.rows, delta=self.task.delta)
        return jnp.nan_to_num(value, nan=jnp.inf, posinf=jnp.inf)

    def guide(self, vector: jax.Array, batch: Data, sharpness: Scalar = 0.0) -> jax.Array:
        """The mean of a smooth loss. For labels it nears the error rate as `sharpness` nears 1."""
        loss = self.task.loss
        losses = loss.surrogate(row_outputs(self.apply, self.model(vector), batch[0]), batch[1])
        if loss.is_zero_one:
            losses = (1 - sharpness) * losses / 2 - sharpness * jnp.expm1(-losses)
        return losses.mean()


def best_code(search: Search, vectors: jax.Array, key: jax.Array) -> Coded:
    """Round each of these vectors at many steps, and improve the best codes a move at a time."""
    work = _work_of_a_pass(search)
    at_once = int(max(1, min(_MOVES_AT_ONCE, 2**27 // work)))
    coded, scores = jax.lax.map(lambda vector: _rounded(search, vector, at_once), vectors)
    rounds = int(min(_MOST_ROUNDS, 100 * search.layout.size, _BUDGET / work / at_once))
    if len(vectors) > 1 and rounds >= 100:
        # A poor rounding may lead to a better end, so every start gets a short trial first.
        trial = functools.partial(
            _improved, search, at_once=at_once, rounds=rounds // 2 // len(vectors), key=key
        )
        coded, scores = jax.lax.map(trial, coded)
        rounds //= 2
    best = jax.tree.map(lambda leaf: leaf[scores.argmin()], coded)
    return _improved(search, best, at_once=at_once, rounds=rounds, key=jax.random.fold_in(key, 1))[
        0
    ]


def _work_of_a_pass(search: Search) -> int:
    """A rough count of the multiplications that score one code."""
    x = search.task.certify[0]
    model = pack(search.model(jnp.zeros(search.layout.size)))
    traced = jax.make_jaxpr(lambda: row_outputs(search.apply, model, leading(x, 1)))()
    weights = sum(leaf.size for leaf in jax.tree.leaves(model))
    width = sum(leaf[0].size for leaf in jax.tree.leaves(x))
    return length_of(x) * (weights + 2 * min(largest_array(traced.jaxpr), 4 * weights * width) + 32)


def _rounded(search: Search, vector: jax.Array, at_once: int) -> tuple[Coded, jax.Array]:
    layout = search.layout
    sizes = layout.typical_sizes(vector)
    own = jnp.round(2 * jnp.log2(jnp.where(sizes > 0, sizes, 1)))
    largest = np.argmax([*map(math.prod, layout.shapes)])
    # Arrays of one size can share a step, which is cheaper than a step for each.
    grids = jnp.concatenate(
        [base + _COARSENESS[:, None] for base in (own, jnp.full_like(own, own[largest]))]
    )

    def at(exponents: jax.Array) -> Coded:
        return _within_limits(vector / layout.spread(step_sizes(exponents)), exponents)

    scores = map_in_chunks(lambda exponents: search.score(at(exponents)), grids, at_once)
    return at(grids[scores.argmin()]), scores.min()


def _within_limits(levels: jax.Array, exponents: jax.Array) -> Coded:
    levels = jnp.nan_to_num(jnp.round(levels)).clip(-MAX_LEVEL, MAX_LEVEL)
    return Coded(levels, jnp.nan_to_num(exponents).clip(-MAX_EXPONENT, MAX_EXPONENT))


def _improved(
    search: Search, start: Coded, *, at_once: int, rounds: int, key: jax.Array
) -> tuple[Coded, jax.Array]:
    """Simulated annealing: each round takes the best of some moves, unless it is much worse."""

    def advance(state: PyTree, count: jax.Array) -> PyTree:
        (current, score), best = state
        noise = jax.random.uniform(jax.random.fold_in(key, count), (at_once, 12))
        moves = jax.vmap(
            functools.partial(_moved, search.layout, current, _chances(search, current, count))
        )(noise)
        is_new = (moves.levels != current.levels).any(axis=1) | (
            moves.exponents != current.exponents
        ).any(axis=1)
        scores = jnp.where(is_new, jax.vmap(search.score)(moves), jnp.inf)
        found = jax.tree.map(lambda leaf: leaf[scores.argmin()], (moves, scores))
        tolerance = -jnp.log(noise[0, -1]) * (1 - count / rounds) / search.rows
        kept = optax.tree.where(found[1] < score + tolerance, found, (current, score))
        return kept, optax.tree.where(found[1] < best[1], found, best)

    first = start, search.score(start)
    return repeat(advance, (first, first), jnp.arange(rounds))[1]


def _chances(search: Search, coded: Coded, count: jax.Array) -> jax.Array:
    """The running total of each weight's chance to be moved: mostly those in use or much wanted."""
    rows = (count * 1024 + jnp.arange(min(search.rows, 1024))) % search.rows
    batch = jax.tree.map(lambda part: part[rows], search.task.certify)
    slope = jax.grad(search.guide)(search.vector(coded), batch)
    pull = jnp.nan_to_num(jnp.abs(slope) * search.layout.spread(step_sizes(coded.exponents)))
    wanted = jnp.where(coded.levels == 0, (pull / (pull.max() + 1e-30)) ** 2 + 1e-6, 0)
    used = coded.levels != 0
    chances = (3 * used / used.sum().clip(1) + wanted / wanted.sum().clip(1e-30)).cumsum()
    return chances / chances[-1]


def _moved(layout: Layout, coded: Coded, chances: jax.Array, noise: jax.Array) -> Coded:
    """A random neighbour: one or two weights changed, or another step for one array or for all."""
    levels = coded.levels
    for (place, kind, reach), is_made in ((noise[:3], True), (noise[3:6], noise[6] < 0.4)):
        index = jnp.searchsorted(chances, place, method="compare_all").clip(max=len(levels) - 1)
        stride = jnp.ceil(reach**3 * jnp.maximum(jnp.abs(levels[index]) / 2, 1.5))
        change = jnp.where(kind < 0.2, -levels[index], jnp.where(kind < 0.6, stride, -stride))
        levels = jnp.where(jnp.arange(len(levels)) == index, levels + is_made * change, levels)

    arrays = len(layout.shapes)
    chosen = jnp.floor(noise[8] * 2 * arrays)
    shift = ((jnp.arange(arrays) == chosen) | (chosen >= arrays)) * (jnp.floor(4 * noise[9]) - 1.5)
    shift = jnp.sign(shift) * jnp.ceil(jnp.abs(shift))
    # The levels either follow the step, which keeps the model, or stay, which rescales it.
    follow = jnp.where(noise[10] < 0.6, layout.spread(step_sizes(-shift)), 1)
    rescales = noise[7] < 0.15
    return _within_limits(
        jnp.where(rescales, coded.levels * follow, levels), coded.exponents + rescales * shift
    )
