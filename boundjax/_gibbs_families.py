"""The default families for `Gibbs`: good models, each under a prior centred on its own fit."""

from typing import Any

from boundjax._classes.centred import Centred
from boundjax._classes.kernel_ridge import KernelRidge
from boundjax._classes.logistic import Logistic
from boundjax._classes.mlp import MLP
from boundjax._classes.ridge import Ridge
from boundjax._core.family import Family

_CENTRES = 1024


def classifiers() -> Family:
    """Linear, kernel and network classifiers for a numeric table, scaled or not."""
    return _centred(Logistic(1.0, standardize=True))


def regressors() -> Family:
    """Linear, kernel and network regressors for a numeric table, scaled or not."""
    return _centred(Ridge(1.0, standardize=True))


def _centred(linear: Any) -> Family:
    kernel = KernelRidge(1.0, 0.1, kernel="laplace", centres=_CENTRES, standardize=True)
    network = MLP((64, 64), weight_decay=0.1, standardize=True)
    members = {"linear": linear, "kernel": kernel, "network": network}
    return Family({name: Centred(member) for name, member in members.items()})
