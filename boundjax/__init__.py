"""Choose a model, and prove how well it will do."""

import importlib
from types import ModuleType

from boundjax import bounds, extend, families, losses, measures, plots, priors
from boundjax._api.assembly import Interrupted
from boundjax._api.certify import certify, select_losses
from boundjax._api.compare import compare, difference
from boundjax._api.compress import compress
from boundjax._api.countable import select_countable
from boundjax._api.loading import load
from boundjax._api.local import local_objective
from boundjax._api.matrices import rademacher_finite, rademacher_linear
from boundjax._api.monitor import Monitor
from boundjax._api.networks import certify_draw, certify_gaussian
from boundjax._api.objective import certify_params, objective, penalty
from boundjax._api.predictions import certify_predictions
from boundjax._api.race import race
from boundjax._api.rademacher import Ascent, rademacher
from boundjax._api.select import gibbs, select
from boundjax._classes.blends.stack import Stack
from boundjax._classes.centred import Centred
from boundjax._classes.finite import Finite
from boundjax._classes.intervals import Intervals
from boundjax._classes.kernel import Kernel
from boundjax._classes.kernel_ridge import KernelRidge
from boundjax._classes.learner import Learner
from boundjax._classes.linear import Linear
from boundjax._classes.logistic import Logistic
from boundjax._classes.mapped import Mapped
from boundjax._classes.mlp import MLP
from boundjax._classes.parametric import Parametric
from boundjax._classes.partition import Histogram, Partition
from boundjax._classes.pruning import Pruning
from boundjax._classes.ridge import Ridge
from boundjax._classes.stumps import Stumps
from boundjax._classes.tree import Tree
from boundjax._classes.tuned import Tuned
from boundjax._contracts.complexity import Complexity
from boundjax._contracts.family import Family
from boundjax._data.split import Split
from boundjax._methods.gibbs import Gibbs
from boundjax._methods.holdout import Holdout
from boundjax._methods.occam import Occam
from boundjax._methods.progressive import Progressive
from boundjax._methods.srm import SRM
from boundjax._numerics.exports import publish
from boundjax._pickles import pickle_by_schema
from boundjax._results.comparison import Comparison
from boundjax._results.difference import Difference
from boundjax._results.files.migrations import open_released_pickles
from boundjax._results.posterior import Posterior
from boundjax._results.selection import Selection
from boundjax._sampling.gaussian import Gaussian
from boundjax._sampling.scale_mixture import ScaleMixture
from boundjax.bounds import Certificate, Status, pac_bayes_objective

__all__ = [
    "MLP",
    "SRM",
    "Ascent",
    "Centred",
    "Certificate",
    "Comparison",
    "Complexity",
    "Difference",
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
    "Mapped",
    "Monitor",
    "Occam",
    "Parametric",
    "Partition",
    "Posterior",
    "Progressive",
    "Pruning",
    "Ridge",
    "ScaleMixture",
    "Selection",
    "Split",
    "Stack",
    "Status",
    "Stumps",
    "Tree",
    "Tuned",
    "bounds",
    "certify",
    "certify_draw",
    "certify_gaussian",
    "certify_params",
    "certify_predictions",
    "compare",
    "compress",
    "difference",
    "extend",
    "families",
    "gibbs",
    "load",
    "local_objective",
    "losses",
    "measures",
    "objective",
    "pac_bayes_objective",
    "penalty",
    "plots",
    "priors",
    "race",
    "rademacher",
    "rademacher_finite",
    "rademacher_linear",
    "select",
    "select_countable",
    "select_losses",
]

publish(__name__)
pickle_by_schema()
open_released_pickles()


def __getattr__(name: str) -> ModuleType:
    # scikit-learn is an extra, so its estimators are imported on first use.
    if name == "sklearn":
        return importlib.import_module("boundjax.sklearn")
    raise AttributeError(f"module 'boundjax' has no attribute {name!r}")
