"""`gibbs`: the posterior itself."""

from typing import Any

import jax

from boundjax._pytree import Scalar
from boundjax._selection.gibbs_method import Gibbs
from boundjax._selection.gibbs_posterior import Posterior
from boundjax._selection.select import conclude, pose
from boundjax.losses import Loss


def gibbs(
    family: Any,
    data: Any,
    prior: Any = None,
    *,
    beta: Scalar | None,
    loss: Loss | None = None,
    delta: Scalar = 0.05,
    labels: Any = None,
    preprocess: Any = None,
    key: jax.Array | None = None,
    progress: bool = True,
    **options: Any,
) -> Posterior:
    """The Gibbs posterior ∝ q(θ) π_θ(dg) exp(−β n P_n g) over a family's classes and models.

    Args:
        family: A list of model classes, a dict of them by name, or a `Family`.
        data: `(x, y)`, or a `Split` whose `fit` holds the reserved rows.
        prior: The weights q(θ), as for `select`.
        beta: β, for the loss in its own units. `None` takes the β with the least bound.
        loss: The bounded loss, which both shapes the posterior and is certified.
        delta: The probability with which any of the certificates may fail.
        labels: The labels, or their count. Needed when y is traced.
        preprocess: An object with `fit` and `transform`, as for `select`.
        key: The source of all randomness; `None` is a fixed key.
        progress: Whether long work shows a progress bar on a terminal.
        **options: `reserve`, `particles`, `inequality` and `mesh`, as for `Gibbs`.

    >>> import numpy as np, boundjax as bj
    >>> x = np.linspace(0, 1, 1000)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (3, 11)]
    >>> posterior = bj.gibbs(family, (x, x > 0.3), beta=1.0, loss=bj.losses.ZeroOne())
    >>> posterior.class_weights.round(3).tolist(), posterior.predict([0.2, 0.4]).tolist()
    ([0.0, 1.0], [False, True])
    """
    method = Gibbs(beta, **options)
    problem = pose(
        family,
        data,
        prior,
        method,
        loss=loss,
        delta=delta,
        labels=labels,
        preprocess=preprocess,
        key=key,
        progress=progress,
    )
    return conclude(problem, method, method.run(problem)).posterior
