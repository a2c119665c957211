"""The parts from which to build a model class, a loss or a selection method of your own."""

from boundjax._api.checking import check_class
from boundjax._contracts.complexity import Capacity
from boundjax._contracts.outputs import outputs_of
from boundjax._contracts.particles import Particles, Request
from boundjax._contracts.protocols import (
    Alignable,
    Climbable,
    Data,
    HasCapacity,
    HasDefaultLoss,
    HasGrowth,
    HasLabelCount,
    HasLearntPrior,
    HasLimits,
    HasName,
    HasOwnObjective,
    HasParticles,
    HasPriorLimits,
    HasRequirements,
    HasSuprema,
    IsFinite,
    ModelClass,
    Reserves,
    Shapeable,
    SharesWork,
)
from boundjax._fitting.problem import Problem, Task
from boundjax._fitting.runs import Runs, run_classes
from boundjax._methods.method import Method, Outcome
from boundjax._numerics.exports import publish
from boundjax._numerics.pytrees import pytree, static
from boundjax._numerics.resources import Resources

__all__ = [
    "Alignable",
    "Capacity",
    "Climbable",
    "Data",
    "HasCapacity",
    "HasDefaultLoss",
    "HasGrowth",
    "HasLabelCount",
    "HasLearntPrior",
    "HasLimits",
    "HasName",
    "HasOwnObjective",
    "HasParticles",
    "HasPriorLimits",
    "HasRequirements",
    "HasSuprema",
    "IsFinite",
    "Method",
    "ModelClass",
    "Outcome",
    "Particles",
    "Problem",
    "Request",
    "Reserves",
    "Resources",
    "Runs",
    "Shapeable",
    "SharesWork",
    "Task",
    "check_class",
    "outputs_of",
    "pytree",
    "run_classes",
    "static",
]

publish(__name__)
