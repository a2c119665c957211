"""Ready families of model classes."""

from collections.abc import Iterable, Sequence

from boundjax._classes.logistic import Logistic
from boundjax._classes.mlp import MLP
from boundjax._classes.partition import Histogram
from boundjax._classes.pruning import Pruning
from boundjax._classes.ridge import Ridge
from boundjax._core.family import Family
from boundjax._selection.holdout import Holdout
from boundjax._selection.method import Method

__all__ = ["classifiers", "histograms", "prunings", "regressors"]


def classifiers(method: Method = Holdout()) -> Family:  # noqa: B008
    """Good classifiers for a numeric table, scaled or not."""
    return Family(
        [*(Logistic(p, standardize=True) for p in (10.0, 0.1)), MLP((64,), standardize=True)]
    )


def regressors(method: Method = Holdout()) -> Family:  # noqa: B008
    """Good regressors for a numeric table, scaled or not."""
    return Family(
        [*(Ridge(p, standardize=True) for p in (10.0, 0.1)), MLP((64,), standardize=True)]
    )


def histograms(
    bins: Iterable[int] = (1, 2, 4, 8, 16, 32), features: Sequence[int] = (0,)
) -> Family:
    """Regular grids over `features`, one for each number of `bins` along a feature."""
    return Family(Histogram(count, features) for count in bins)


def prunings(leaves: Iterable[int] = (1, 2, 4, 8, 16, 32, 64), depth: int = 6) -> Family:
    """The prunings of one tree, grown on the `fit` rows: a class for each number of `leaves`."""
    return Family(Pruning(count, depth) for count in leaves)
