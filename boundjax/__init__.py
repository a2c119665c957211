"""Choose a model, and prove how well it will do."""

import importlib
from types import ModuleType

from boundjax import bounds, extend, families, losses, plots, priors
from boundjax._classes.centred import Centred
from boundjax._classes.finite import Finite
from boundjax._classes.intervals import Intervals
from boundjax._classes.kernel import Kernel
from boundjax._classes.kernel_ridge import KernelRidge
from boundjax._classes.learner import Learner
from boundjax._classes.linear import Linear
from boundjax._classes.logistic import Logistic
from boundjax._classes.mlp import MLP
from boundjax._classes.parametric import Parametric
from boundjax._classes.partition import Histogram, Partition
from boundjax._classes.pruning import Pruning
from boundjax._classes.ridge import Ridge
from boundjax._classes.stumps import Stumps
from boundjax._complexity import Complexity, rademacher_finite, rademacher_linear
from boundjax._core.family import Family
from boundjax._core.split import Split
from boundjax._posterior.gaussian import Gaussian, pac_bayes_objective
from boundjax._posterior.gaussian_certificates import certify_draw, certify_gaussian
from boundjax._selection.complexity import Ascent, rademacher
from boundjax._selection.countable import select_countable
from boundjax._selection.external import certify, select_losses
from boundjax._selection.gibbs import gibbs
from boundjax._selection.gibbs_method import Gibbs
from boundjax._selection.gibbs_posterior import Posterior
from boundjax._selection.holdout import Holdout
from boundjax._selection.objectives import certify_params, objective, penalty
from boundjax._selection.saving import load
from boundjax._selection.select import Interrupted, select
from boundjax._selection.selection import Selection
from boundjax._selection.srm import SRM
from boundjax.bounds import Certificate, Status

__all__ = [
    "MLP",
    "SRM",
    "Ascent",
    "Centred",
    "Certificate",
    "Complexity",
    "Family",
    "Finite",
    "Gaussian",
    "Gibbs",
    "Histogram",
    "Holdout",
    "Interrupted",
    "Intervals",
    "Kernel",
    "KernelRidge",
    "Learner",
    "Linear",
    "Logistic",
    "Parametric",
    "Partition",
    "Posterior",
    "Pruning",
    "Ridge",
    "Selection",
    "Split",
    "Status",
    "Stumps",
    "bounds",
    "certify",
    "certify_draw",
    "certify_gaussian",
    "certify_params",
    "extend",
    "families",
    "gibbs",
    "load",
    "losses",
    "objective",
    "pac_bayes_objective",
    "penalty",
    "plots",
    "priors",
    "rademacher",
    "rademacher_finite",
    "rademacher_linear",
    "select",
    "select_countable",
    "select_losses",
]


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is an extra, so its estimators are imported on first use.
    if name == "sklearn":
        return importlib.import_module("boundjax.sklearn")
    raise AttributeError(f"module 'boundjax' has no attribute {name!r}")
