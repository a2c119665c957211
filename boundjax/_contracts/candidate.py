"""A class's abilities, resolved once, with a default wherever one exists."""

from collections.abc import Callable
from typing import cast

import jax

from boundjax._contracts import protocols
from boundjax._contracts.capabilities import can, on_host
from boundjax._contracts.complexity import Capacity, Complexity
from boundjax._contracts.outputs import portable
from boundjax._contracts.particles import Particles
from boundjax._contracts.protocols import Data, ModelClass
from boundjax._numerics.pytrees import PyTree, Scalar, T
from boundjax.losses import Loss


class Candidate:
    """What the methods may ask of a model class, whether it is ours, the user's or an estimator.

    Each attribute is the class's method of that name, which `protocols` describes. If the class
    lacks it, it is a stand-in that changes nothing or, where none could serve, `None`.
    """

    def __init__(self, member: ModelClass) -> None:
        def own(protocol: Callable[..., object], name: str, default: T) -> T:
            return cast(T, getattr(member, name)) if can(member, protocol) else default

        self.member, self.on_host = member, on_host(member)

        self.initial_params: Callable[..., PyTree] | None
        self.suprema: Callable[..., Complexity] | None
        self.score_suprema: Callable[..., Complexity] | None
        self.capacity: Callable[..., Capacity] | None
        self.log_growth: Callable[..., Scalar] | None
        self.log_size: Callable[..., Scalar] | None
        self.particles: Callable[..., Particles] | None
        self.trains_on: Callable[[Loss], str | None] | None
        self.initial_params = own(protocols.Climbable, "initial_params", None)
        self.suprema = own(protocols.HasSuprema, "suprema", None)
        self.score_suprema = own(protocols.HasScoreSuprema, "score_suprema", None)
        self.capacity = own(protocols.HasCapacity, "capacity", None)
        self.log_growth = own(protocols.HasGrowth, "log_growth", None)
        self.log_size = own(protocols.IsFinite, "log_size", None)
        self.particles = own(protocols.HasParticles, "particles", None)
        self.trains_on = own(protocols.HasOwnObjective, "trains_on", None)

        self.covering_capacity = own(protocols.CoversAnyNorm, "covering_capacity", self.capacity)
        self.project = own(protocols.Climbable, "project", lambda params, loss: params)
        self.coded_part = own(protocols.HasCodedPart, "coded_part", lambda params: (params, None))
        self.with_prior = own(protocols.TakesPrior, "with_prior", lambda: member)
        self.missing_prior = own(protocols.HasPriorLimits, "missing_prior", lambda loss: None)
        self.has_learnt_prior = own(protocols.HasLearntPrior, "has_learnt_prior", lambda: False)
        self.takes_padding = own(protocols.TakesPadding, "takes_padding", lambda *_: False)

    def fit_inside(self, data: Data, loss: Loss, key: jax.Array) -> tuple[PyTree, PyTree]:
        """A fit that lies in the class, as a bound on the class needs, and its portable form."""
        params = self.project(self.member.fit(data, loss=loss, key=key), loss=loss)
        return params, portable(self.member, params)
