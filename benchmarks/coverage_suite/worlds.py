"""Distributions on finitely many points, so that any model's true risk is a finite sum."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

import boundjax as bj

from .faults import Fault
from .trials import DELTA, Cell, certificate_cell


@dataclasses.dataclass(frozen=True)
class World:
    """x is uniform on `points`, and y is `outcomes[v]` with probability `chances[point, v]`."""

    points: np.ndarray
    outcomes: np.ndarray
    chances: np.ndarray

    @property
    def labels(self) -> int | None:
        return len(self.outcomes) if self.outcomes.dtype.kind == "i" else None

    def sample(self, key: jax.Array, n: int) -> tuple[jax.Array, jax.Array]:
        where, which = jax.random.uniform(key, (2, n))
        point = (where * len(self.points)).astype(int)
        thresholds = jnp.asarray(self.chances.cumsum(axis=1)[:, :-1])[point]
        outcome = (which[:, None] >= thresholds).sum(axis=1)
        return jnp.asarray(self.points)[point], jnp.asarray(self.outcomes)[outcome]

    def risk(self, outputs: jax.Array, loss: bj.losses.Loss) -> jax.Array:
        """The true risk of the model whose outputs on `points` are given."""
        each = jax.vmap(lambda y: loss(outputs, jnp.full(len(outputs), y)), out_axes=1)
        return (each(jnp.asarray(self.outcomes)) * self.chances).sum(axis=1).mean()

    def risks(self, result: bj.Selection) -> jax.Array:
        """The true risk of every class's model."""
        models = zip(result.classes, result.fits, strict=True)
        return jnp.stack([self.risk(c.apply(fit, self.points), result.loss) for c, fit in models])


def grid(count: int = 512) -> np.ndarray:
    """Two features in (−1, 1): the first in order, and the second shuffled."""
    first = (2 * np.arange(count) + 1) / count - 1
    return np.stack([first, np.random.default_rng(0).permutation(first)], 1).astype(np.float32)


def labelled(rule: Callable[[np.ndarray], np.ndarray], noise: float, labels: int = 2) -> World:
    """Labels follow `rule`, but with probability `noise` are uniform among the others."""
    points = grid()
    right = np.eye(labels)[rule(points).astype(int)]
    return World(
        points, np.arange(labels), right * (1 - noise) + (1 - right) * noise / (labels - 1)
    )


def pure_noise(labels: int = 2, points: int = 512) -> World:
    return World(grid(points), np.arange(labels), np.full((points, labels), 1 / labels))


def threshold(noise: float) -> World:
    return labelled(lambda x: x[:, 0] > 0.2, noise)


def wide_margin(noise: float) -> World:
    """No point lies near the boundary, so a ramp loss is hardly above the 0-1 loss."""
    world = labelled(lambda x: x[:, 0] > 0, noise)
    first, second = world.points.T
    return dataclasses.replace(world, points=np.stack([np.sign(first) + first / 4, second], 1))


def one_hot(points: int) -> World:
    """Nearly pure noise, with a feature for each point, so that a linear model can memorise it."""
    ones = np.linspace(0.4, 0.6, points)
    return World(np.eye(points, dtype=np.float32), np.arange(2), np.stack([1 - ones, ones], 1))


def three_bands(noise: float) -> World:
    return labelled(lambda x: np.digitize(x[:, 0], (-0.3, 0.4)), noise, labels=3)


def trend(outliers: float = 0.01) -> World:
    """Values near a line in the first feature, with a few anywhere in [0, 10]."""
    points, outcomes = grid(), np.linspace(0, 10, 21, dtype=np.float32)
    near = np.exp(-2 * (outcomes - 5 - 3 * points[:, :1]) ** 2)
    chances = (1 - outliers) * near / near.sum(axis=1, keepdims=True) + outliers / len(outcomes)
    return World(points, outcomes, chances)


def extremes() -> World:
    """Values of 0 or 10, whose mean is a line: no noise in that range invites more overfitting."""
    points = grid()
    tens = 0.5 + 0.3 * points[:, 0]
    return World(points, np.array([0, 10], np.float32), np.stack([1 - tens, tens], 1))


def selection_cell(
    name: str,
    fault: Fault,
    world: World,
    n: int,
    family,
    method,
    *,
    sort=False,
    traceable=True,
    **options,
) -> Cell:
    """`select` on n rows of `world`. Every class's bound must hold, and none may be void.

    The key that makes the data is also passed to `select`, as a careless user would.
    """

    def certify(key: jax.Array) -> list[tuple[bj.Certificate, jax.Array]]:
        x, y = world.sample(key, n)
        if sort:
            x, y = x[jnp.argsort(y)], jnp.sort(y)
        result = bj.select(
            family, (x, y), method=method, delta=DELTA, labels=world.labels, key=key, **options
        )
        return [(result.certificates, world.risks(result))]

    return certificate_cell(name, fault, certify, traceable=traceable)
