"""Plots that return matplotlib axes. For a selection's own, see `Selection.plot`.

Each takes `ax`, the axes to draw on; by default they are those of a new figure.
"""

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np

from boundjax._contracts.complexity import Complexity
from boundjax._numerics.exports import publish
from boundjax._numerics.pytrees import RawInput
from boundjax._results import charts
from boundjax._results.charts import Axes
from boundjax._results.posterior import Posterior
from boundjax._results.selection import Selection
from boundjax.bounds import Certificate, Status

__all__ = ["certificate_against_n", "class_weights", "suprema"]


def class_weights(
    posterior: Posterior | Selection, betas: RawInput = None, *, ax: Axes = None
) -> Axes:
    """Each class's posterior weight, ∝ q(θ) Z_θ, against the inverse temperature β.

    Args:
        posterior: A `Posterior`, or a `Selection` made with `Gibbs`.
        betas: The values of β. By default, three decades up to ten times the posterior's own.
            Sampled classes' weights are reliable only near that β, which is marked.
        ax: The axes to draw on.
    """
    posterior = cast(
        Posterior, posterior.posterior if isinstance(posterior, Selection) else posterior
    )
    if not isinstance(posterior, Posterior):
        raise TypeError(
            "posterior must come from bj.gibbs, or from bj.select with method=bj.Gibbs()."
        )
    own = float(posterior.beta)
    betas = (own or 1) * np.logspace(-2, 1, 61) if betas is None else np.asarray(betas, float)
    if betas.ndim != 1 or len(betas) < 2 or not (np.isfinite(betas) & (betas >= 0)).all():
        raise ValueError("betas must be a list of two or more finite numbers, none below 0.")
    betas = np.sort(betas)
    weights = np.asarray(posterior.class_weights_at(betas))
    return charts.draw_class_weights(posterior.names, betas, weights, own, ax)


def suprema(complexity: Complexity, *, ax: Axes = None) -> Axes:
    """The spread of the suprema over the sign draws, whose mean is the Rademacher complexity.

    Args:
        complexity: What `bj.rademacher` or one of its relatives returned.
        ax: The axes to draw on.

    >>> import boundjax as bj
    >>> suprema(bj.rademacher_finite(np.eye(8))).get_ylabel()
    'draws'
    """
    if not isinstance(complexity, Complexity):
        raise TypeError(f"complexity must come from bj.rademacher, not be {complexity!r}.")
    values = np.asarray(complexity.suprema, float)
    if values.ndim != 1 or not np.isfinite(values).all():
        raise ValueError(
            "complexity must be one estimate, not a batch, and finite. Its suprema are infinite "
            "if it was made under jit from data that is not."
        )
    upper = None if complexity.upper is None else float(complexity.upper)
    return charts.draw_suprema(values, complexity.kind, upper, ax)


def certificate_against_n(
    results: Iterable[Selection | Certificate] | Mapping[str, Iterable[Selection | Certificate]],
    *,
    ax: Axes = None,
) -> Axes:
    """The certificate and the empirical risk against the number n of certifying rows.

    Each point holds with its own confidence: to rely on the lowest, divide δ among them. A void
    certificate leaves a gap.

    Args:
        results: Selections or certificates from samples of several sizes; or a dict of such lists,
            for a curve each.
        ax: The axes to draw on.

    >>> import boundjax as bj
    >>> certificates = [bj.certify(np.zeros(n, bool)) for n in (10, 100)]
    >>> certificate_against_n(certificates).lines[0].get_ydata().round(2).tolist()
    [0.26, 0.03]
    """
    named = results if isinstance(results, Mapping) else {"certificate": results}
    return charts.draw_against_n({str(name): _points(each) for name, each in named.items()}, ax)


def _points(results: RawInput) -> np.ndarray:
    listed = list(results) if isinstance(results, Iterable) else []
    certificates = [r.certificate if isinstance(r, Selection) else r for r in listed]
    if not listed or not all(isinstance(c, Certificate) and c._is_readable() for c in certificates):
        raise TypeError("results must be a list of selections or certificates, one for each n.")
    return np.array(
        [
            (c.n, c.empirical, c.bound) if c.status == Status.OK else (c.n, np.nan, np.nan)
            for c in certificates
        ],
        float,
    )


publish(__name__)
