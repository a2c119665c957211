"""Plots that return matplotlib axes. For a selection's own, see `Selection.plot`.

Each takes `ax`, the axes to draw on; by default they are those of a new figure.
"""

from collections.abc import Iterable, Mapping
from typing import cast

import jax
import numpy as np

from boundjax._api.monitor import Monitor
from boundjax._contracts.complexity import Complexity
from boundjax._data.arrays import unpack_pair
from boundjax._numerics.exports import publish
from boundjax._numerics.pytrees import Array, RawInput, Scalar
from boundjax._numerics.requirements import enforce, one_of
from boundjax._results import charts
from boundjax._results.charts import Axes
from boundjax._results.posterior import Posterior
from boundjax._results.selection import Selection
from boundjax.bounds import Certificate, Status, mirrored

__all__ = ["certificate_against_n", "class_weights", "interval_against_n", "suprema"]


def class_weights(
    posterior: Posterior | Selection, betas: RawInput = None, *, ax: Axes = None
) -> Axes:
    """Plot how the posterior weight of each class changes with the inverse temperature β.

    A class's weight is proportional to its prior weight q times its evidence Z.

    Args:
        posterior: A `Posterior`, or a `Selection` made with `Gibbs`.
        betas: The values of β. By default, three decades up to ten times the posterior's own.
            Sampled classes' weights are reliable only near that β, which is marked.
        ax: The axes to draw on.

    Returns:
        The axes.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> result = bj.select(family, (x, x > 0.5), method=bj.Gibbs(), loss=bj.losses.ZeroOne())
    >>> ax = bj.plots.class_weights(result)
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
    """Plot a histogram of the random draws behind an estimate of Rademacher complexity.

    Each draw of random signs gives one supremum, and the estimate is their mean.

    Args:
        complexity: What `bj.rademacher` or one of its relatives returned.
        ax: The axes to draw on.

    Returns:
        The axes.

    >>> bj.plots.suprema(bj.rademacher_finite(np.eye(8))).get_ylabel()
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
    rows: str = "certifying",
    test: RawInput = None,
    ax: Axes = None,
) -> Axes:
    """Plot how the certificate and the empirical risk change with the size of the sample.

    Each point holds with its own confidence: to rely on the lowest, divide δ among them. A void
    certificate leaves a gap.

    Args:
        results: Selections or certificates from samples of several sizes; or a dict of such lists,
            for a curve each.
        rows: What the horizontal axis counts. `"certifying"` is the certificate's n. `"all"` also
            counts training and reserved rows, which is the fair way to compare methods.
        test: Rows `(x, y)` that no result has seen, on which each chosen model's risk is plotted.
        ax: The axes to draw on.

    Returns:
        The axes.

    >>> certificates = [bj.certify(np.zeros(n, bool)) for n in (10, 100)]
    >>> bj.plots.certificate_against_n(certificates).lines[0].get_ydata().round(2).tolist()
    [0.26, 0.03]
    """
    enforce([one_of("rows", rows, ("certifying", "all"))])
    named = results if isinstance(results, Mapping) else {"certificate": results}
    pair = None if test is None else unpack_pair(test, "test")
    curves = {str(name): _points(each, rows == "all", pair) for name, each in named.items()}
    return charts.draw_against_n(
        curves, "rows in all" if rows == "all" else "certifying rows n", ax
    )


def _points(results: RawInput, counts_all: bool, test: tuple[RawInput, Array] | None) -> np.ndarray:
    listed = list(results) if isinstance(results, Iterable) else []
    if not listed or not all(
        isinstance(r, Selection | Certificate) and r._is_readable() for r in listed
    ):
        raise TypeError("results must be a list of selections or certificates, one for each n.")

    def point(result: Selection | Certificate) -> tuple[Scalar, ...]:
        certificate = result if isinstance(result, Certificate) else result.certificate
        n, risk = int(certificate.n), np.nan
        if counts_all or test is not None:
            if not isinstance(result, Selection) or result.total_rows is None:
                raise ValueError(
                    "rows='all' and test= need results of select that know their models and rows. "
                    "Leave both out for these."
                )
            n = result.total_rows if counts_all else n
            risk = np.nan if test is None else result._risks_on(*test)[0]
        is_sound = certificate.status == Status.OK
        return (
            (n, certificate.empirical, certificate.bound, risk) if is_sound else (n, *[np.nan] * 3)
        )

    return np.array([point(result) for result in listed], float)


def interval_against_n(monitor: Monitor, states: RawInput, *, ax: Axes = None) -> Axes:
    """Plot a monitor's interval against the number of rows. The whole band holds at once.

    Args:
        monitor: The monitor.
        states: Its states after some of the batches: a list, or stacked, as `scan` returns them.
        ax: The axes to draw on.

    Returns:
        The axes.

    >>> monitor = bj.Monitor()
    >>> states = [monitor.update(monitor.init(), np.arange(n) % 5 == 0) for n in (100, 1000)]
    >>> bj.plots.interval_against_n(monitor, states).lines[0].get_ydata().round(2).tolist()
    [0.2, 0.2]
    """
    if isinstance(states, list | tuple) and states:
        states = jax.tree.map(lambda *each: np.stack(each), *states)
    if not (isinstance(states, dict) and np.ndim(states.get("n", 0)) == 1):
        raise TypeError("states must be a list of one monitor's states, or a stack of them.")
    each, ends = jax.vmap(lambda s: (monitor.certificate(s), monitor.interval(s)))(states)
    score = mirrored(each.empirical, each.low, each.high)
    points = np.array([each.n, score if monitor.higher_is_better else each.empirical, *ends], float)
    points = points[:, (each.status == Status.OK) & (each.n > 0)]
    label = "mean score" if monitor.higher_is_better else "mean loss"
    return charts.draw_band(points, label + ", less the baseline's" * monitor.paired, ax)


publish(__name__)
