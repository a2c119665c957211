"""Ready families of model classes."""

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from boundjax._classes.centred import Centred
from boundjax._classes.kernel_ridge import KernelRidge
from boundjax._classes.logistic import Logistic
from boundjax._classes.mlp import MLP
from boundjax._classes.partition import Histogram
from boundjax._classes.polynomial import Polynomial
from boundjax._classes.pruning import Pruning
from boundjax._classes.ridge import Ridge
from boundjax._classes.tree import Tree
from boundjax._classes.tuned import Tuned
from boundjax._contracts.family import Family
from boundjax._contracts.protocols import ModelClass
from boundjax._methods.gibbs import Gibbs
from boundjax._methods.holdout import Holdout
from boundjax._methods.method import Method
from boundjax._methods.occam import Occam
from boundjax._methods.srm import SRM
from boundjax._numerics.exports import publish
from boundjax.losses import Squared

__all__ = ["classifiers", "histograms", "polynomials", "prunings", "regressors"]

# Enough for an exact kernel solve on tables of up to 8,000 rows.
_CENTRES = 2200


def classifiers(method: Method = Holdout()) -> Family:  # noqa: B008
    """A good default family of classifiers for a numeric table, scaled or not.

    Args:
        method: The method that the family should suit. Pass the same one to `select`.

    Returns:
        Logistic regression, a Matérn kernel and a network. For `Holdout`, the kernel is `Tuned`,
        with a bandwidth for each column. For `SRM`, unless it is local: logistic regression and
        pruned trees, or only `Tree`s with the counting bound. For `Occam`: logistic regression and
        a small network. For `Gibbs`: linear, kernel and network models, under priors centred on a
        fit to the reserved rows.

    >>> bj.families.classifiers().names
    ('logistic, strong penalty', 'logistic, weak penalty', 'kernel', 'network')
    """
    if isinstance(method, SRM) and method.inequality != "local":
        if method.inequality == "counting":
            return Family(Tree(leaves) for leaves in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32))
        return Family([Logistic(10.0, standardize=True), *prunings()])
    if isinstance(method, Occam):
        return Family(
            {"logistic": Logistic(1.0, standardize=True), "network": MLP((16,), standardize=True)}
        )
    curved: dict[str, ModelClass] = {
        "kernel": _kernel("matern", 0.03, method),
        "network": MLP((128,), weight_decay=0.03, steps=_steps(method), standardize=True),
    }
    if isinstance(method, Gibbs):
        return _centred({"logistic": Logistic(1.0, standardize=True)} | curved)
    straight = {
        "logistic, strong penalty": Logistic(10.0, standardize=True),
        "logistic, weak penalty": Logistic(0.1, standardize=True),
    }
    return Family(straight | curved)


def regressors(method: Method = Holdout()) -> Family:  # noqa: B008
    """A good default family of regressors for a numeric table, scaled or not.

    Args:
        method: The method that the family should suit. Pass the same one to `select`.

    Returns:
        Ridge regression, a Laplace kernel and a network. For `Holdout`, the kernel is `Tuned`, with
        a bandwidth for each column. For a class-wide `SRM`: ridge regression and pruned trees. For
        `Occam`: ridge regression and a small network. For `Gibbs`: linear, kernel and network
        models, under priors centred on a fit to the reserved rows.

    >>> bj.families.regressors().names
    ('ridge, strong penalty', 'ridge, weak penalty', 'kernel', 'network')
    """
    if isinstance(method, SRM) and not _is_local_for_values(method):
        return Family([Ridge(10.0, standardize=True), *prunings()])
    if isinstance(method, Occam):
        return Family(
            {"ridge": Ridge(1.0, standardize=True), "network": MLP((16,), standardize=True)}
        )
    curved: dict[str, ModelClass] = {
        "kernel": _kernel("laplace", 0.1, method),
        "network": MLP((128, 128), weight_decay=0.1, steps=_steps(method), standardize=True),
    }
    if isinstance(method, Gibbs):
        return _centred({"ridge": Ridge(1.0, standardize=True)} | curved)
    straight = {
        "ridge, strong penalty": Ridge(30.0, standardize=True),
        "ridge, weak penalty": Ridge(0.1, standardize=True),
    }
    return Family(straight | curved)


def histograms(
    bins: Iterable[int] = (1, 2, 4, 8, 16, 32), features: Sequence[int] = (0,)
) -> Family:
    """Histograms on finer and finer grids, for choosing the number of bins.

    Args:
        bins: The number of bins along each feature, for each class.
        features: The columns of x to divide.

    Returns:
        A `Histogram` for each entry of `bins`.

    >>> [grid.cell_count for grid in bj.families.histograms([2, 4], features=(0, 1))]
    [4, 16]
    """
    return Family(Histogram(count, features) for count in bins)


def polynomials(degrees: Iterable[int], *, inner: ModelClass = Ridge(1e-3)) -> Family:  # noqa: B008
    """Polynomials of rising degree, the textbook family for model selection.

    The basis is orthogonal over the range of the training or reserved rows, so high degrees fit
    well in float32. With several columns, a degree is the total degree of a term.

    Args:
        degrees: The greatest degree of each class.
        inner: The class that is fitted on the terms, such as `Logistic(1.0)` for labels.

    Returns:
        A class for each degree.

    >>> bj.families.polynomials(range(1, 4)).names
    ('degree 1', 'degree 2', 'degree 3')
    """
    return Family(Polynomial(degree, inner) for degree in degrees)


def prunings(leaves: Iterable[int] | None = None, depth: int = 6) -> Family:
    """Prunings of one decision tree, for choosing the size of the tree.

    Args:
        leaves: The maximum number of leaves of each class. By default 1, 2, 4, … up to the whole
            tree.
        depth: The depth of the tree, which is grown on the training or reserved rows.

    Returns:
        A `Pruning` for each entry of `leaves`.

    >>> [tree.leaves for tree in bj.families.prunings(depth=3)]
    [1, 2, 4, 8]
    """
    leaves = (2**level for level in range(depth + 1)) if leaves is None else leaves
    return Family(Pruning(count, depth) for count in leaves)


def _kernel(name: str, penalty: float, method: Method) -> ModelClass:
    kernel = functools.partial(KernelRidge, kernel=name, centres=_CENTRES, standardize=True)
    if not isinstance(method, Holdout):  # The others would tune it many times, or on few rows.
        return kernel(1.0, penalty)
    return Tuned(kernel(np.ones(1), 0.1), steps=40)


def _steps(method: Method) -> int:
    """The local penalty trains eight times, on half as many rows."""
    return 600 if isinstance(method, SRM) else 1500


def _is_local_for_values(method: SRM) -> bool:
    return method._settled(Family([]), Squared(), grouped=False).inequality == "local"


def _centred(members: Mapping[str, ModelClass]) -> Family:
    return Family({name: Centred(member) for name, member in members.items()})


publish(__name__)
