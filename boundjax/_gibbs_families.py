"""The default families for `Gibbs`: good models, each under a prior centred on its own fit."""

from boundjax._classes.centred import Centred
from boundjax._classes.kernel_ridge import KernelRidge
from boundjax._classes.logistic import Logistic
from boundjax._classes.mlp import MLP
from boundjax._classes.ridge import Ridge
from boundjax._core.family import Family

_CENTRES = 2200


def classifiers() -> Family:
    """Linear, kernel and network classifiers for a numeric table, scaled or not."""
    kernel = KernelRidge(1.0, 0.03, kernel="matern", centres=_CENTRES, standardize=True)
    return Family(
        {
            "logistic": Centred(Logistic(1.0, standardize=True)),
            "kernel": Centred(kernel),
            "network": Centred(MLP((128,), weight_decay=0.03, standardize=True)),
        }
    )


def regressors() -> Family:
    """Linear, kernel and network regressors for a numeric table, scaled or not."""
    kernel = KernelRidge(1.0, 0.1, kernel="laplace", centres=_CENTRES, standardize=True)
    return Family(
        {
            "ridge": Centred(Ridge(1.0, standardize=True)),
            "kernel": Centred(kernel),
            "network": Centred(MLP((128, 128), weight_decay=0.1, standardize=True)),
        }
    )
