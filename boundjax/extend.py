"""The parts from which to build a model class, a loss or a selection method of your own."""

from boundjax._core.problem import Problem, Task
from boundjax._core.protocols import Capacity, outputs_of
from boundjax._core.resources import Resources
from boundjax._core.runs import Runs, run_classes
from boundjax._posterior.particles import Particles, Request
from boundjax._pytree import pytree, static
from boundjax._selection.method import Method, Outcome

__all__ = [
    "Capacity",
    "Method",
    "Outcome",
    "Particles",
    "Problem",
    "Request",
    "Resources",
    "Runs",
    "Task",
    "outputs_of",
    "pytree",
    "run_classes",
    "static",
]
