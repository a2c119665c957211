"""What a model class must provide, and each further thing that it may be able to do.

A class never has to inherit from these protocols: having the methods is enough. Inheriting from
one, or annotating with it, lets a type checker compare the signatures.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Protocol

import jax

from boundjax._contracts.complexity import Capacity, Complexity
from boundjax._contracts.particles import Particles, Request
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar
from boundjax._numerics.requirements import Requirement
from boundjax._numerics.resources import Resources
from boundjax.losses import Loss

Data = tuple[jax.Array, jax.Array]
"""Float features, and targets: label indices for a classifier, floats otherwise."""

SMALL_RESERVE = 0.1
"""The share of rows that scaling, a loss's range or a preprocessor asks to have reserved."""


class ModelClass(Protocol):
    """A set of models, and a way to pick one of them. `Holdout` needs nothing more."""

    def fit(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """Train on `data`, and return the model's parameters."""

    def apply(self, params: PyTree, x: jax.Array, /) -> jax.Array:
        """Return the model's outputs for a batch of rows, with no randomness."""


class Estimator(Protocol):
    """An object in scikit-learn's style, which `select` wraps in a `Learner`."""

    def fit(self, x: RawInput, y: RawInput, /) -> object:
        """Train on the rows, and keep the result in this object."""

    def predict(self, x: RawInput, /) -> RawInput:
        """Return a label or a value for each row."""


class HasName(ModelClass, Protocol):
    """A class that chooses how it is named in tables and messages."""

    def describe(self) -> str:
        """Return the name. By default it is made from the type and its fields."""


class HasDefaultLoss(ModelClass, Protocol):
    """A class that suggests a loss, so that the user need not name one."""

    def default_loss(self) -> Loss | None:
        """Return the loss to certify when the user passes none."""


class HasRequirements(ModelClass, Protocol):
    """A class that checks its own arguments."""

    def requirements(self) -> Sequence[Requirement]:
        """Return `(holds, message)` pairs. A failed one raises, or under `jit` voids the class."""


class HasLimits(ModelClass, Protocol):
    """A class that cannot do everything under every loss."""

    def missing(self, ability: str, loss: Loss) -> str | None:
        """Say what the class lacks for an ability, or return `None` if nothing.

        The abilities are `"fit"`, `"complexity"`, `"growth"` and `"description"`. The text
        completes the sentence "The class lacks …".
        """


class HasLabelCount(ModelClass, Protocol):
    """A classifier whose outputs are made for one fixed number of labels."""

    def label_count(self, x: jax.Array, /) -> int | None:
        """Return that number, reading only the shape of `x`."""


class Shapeable(ModelClass, Protocol):
    """A class that takes its final form, such as a scaling or a grid, from rows of the data."""

    def shape(self, data: Data | None, *, loss: Loss, key: jax.Array) -> ModelClass:
        """Return a copy of the class with its data-dependent parts, such as a scaling, fixed.

        The name has nothing to do with array shapes. `select` calls this before `fit`, with the
        training or reserved rows, on which no certificate is computed. `data` is `None` if there
        are no such rows.
        """


class Reserves(ModelClass, Protocol):
    """A `Shapeable` class that needs rows to be set aside, even by methods that train on all."""

    def reserve(self) -> float:
        """Return the share of rows to set aside for `shape`, or 0 once it needs none."""


class HasSuprema(ModelClass, Protocol):
    """A class whose Rademacher complexity `SRM` can sample."""

    def suprema(
        self, data: Data, *, loss: Loss, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """For each draw of random signs σ, return the largest mean of σ · loss over the class.

        The loss must be centred, by subtracting the middle of its range. Each value must be exact
        or an upper bound.
        """


class HasCapacity(ModelClass, Protocol):
    """A class that gives `SRM` a formula for its Rademacher complexity."""

    def capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity:
        """Bound the complexity on `data` of a class that holds the model `params`."""


class HasGrowth(ModelClass, Protocol):
    """A class of classifiers that `SRM(inequality="counting")` can use."""

    def log_growth(self, rows: int, x: jax.Array, loss: Loss, /) -> Scalar:
        """Return the logarithm of the most ways in which the class can label any `rows` rows.

        An upper bound will do. Only the shape of `x` may be read.
        """


class IsFinite(ModelClass, Protocol):
    """A class of finitely many classifiers, for which the counting bound is tighter still."""

    def log_size(self, loss: Loss, /) -> Scalar:
        """Return the logarithm of their number, or an upper bound on it."""


class HasOwnObjective(ModelClass, Protocol):
    """A class whose `fit` may minimise something other than the loss that it is given."""

    def trains_on(self, loss: Loss, /) -> str | None:
        """Name what it minimises, so that the result can say so, or return `None` for the loss."""


class HasCodedPart(ModelClass, Protocol):
    """A class that knows some of a model in advance, so that a code need not describe that."""

    def coded_part(self, params: PyTree, /) -> tuple[PyTree, PyTree]:
        """Return the params that `apply` needs, and a centre to code them around or `None`."""


class TakesPadding(ModelClass, Protocol):
    """A built-in class that leaves out the padding of `Rows`."""

    def takes_padding(self, ability: str, rows: int, /) -> bool:
        """Return whether it does for `"fit"`, `"complexity"` or `"particles"` on so many rows."""


class TakesPrior(ModelClass, Protocol):
    """A class whose prior needs reserved rows, which it asks for only under `Gibbs`."""

    def with_prior(self) -> ModelClass:
        """Return the class in the form that asks for those rows."""


class CoversAnyNorm(ModelClass, Protocol):
    """A class of nested balls, which can bound a model of any norm, whatever its own radius."""

    def covering_capacity(self, params: PyTree, data: Data, *, loss: Loss) -> Capacity:
        """Return the complexity and the weight of the smallest ball that holds `params`."""


class HasScoreSuprema(ModelClass, Protocol):
    """A ball whose scores, though not its losses, have suprema in closed form."""

    def score_suprema(
        self, x: jax.Array, *, draws: int, key: jax.Array, resources: Resources
    ) -> Complexity:
        """Return the suprema of one score over the ball."""


class Climbable(ModelClass, Protocol):
    """A class whose complexity `bj.rademacher` can estimate by projected gradient ascent."""

    def initial_params(self, data: Data, *, loss: Loss, key: jax.Array) -> PyTree:
        """Return a random model to start from."""

    def project(self, params: PyTree, *, loss: Loss) -> PyTree:
        """Return a nearby model that lies in the class."""


class HasParticles(ModelClass, Protocol):
    """A class with a prior over its models, which `Gibbs` needs."""

    def particles(self, data: Data, *, loss: Loss, key: jax.Array, request: Request) -> Particles:
        """Return models from near the posterior, each with its weight under the prior."""


class HasPriorLimits(ModelClass, Protocol):
    """A class whose prior does not exist for all its arguments, or under every loss."""

    def missing_prior(self, loss: Loss) -> str | None:
        """Say what the class lacks for `Gibbs`, or return `None` if nothing."""


class HasLearntPrior(ModelClass, Protocol):
    """A class whose prior may be centred on a model that was fitted to the reserved rows."""

    def has_learnt_prior(self) -> bool:
        """Return whether it is. `Gibbs` then uses the bound that is tightest for such a model."""


class SharesWork(ModelClass, Protocol):
    """A class whose instances should be trained in one batch only if they have a key in common."""

    def sharing_key(self) -> Hashable:
        """Return a value that is equal for instances that can share costly work."""


class Alignable(ModelClass, Protocol):
    """A class that can pad its arrays, so that instances of several sizes run in one batch."""

    def aligned_with(self, members: Sequence[object], /) -> ModelClass:
        """Return the same set of models, in the shape that its relatives among `members` take."""


class HasInnerValues(ModelClass, Protocol):
    """A plain Python class that exposes its intermediate values, for more sensitive checks."""

    def inner_features(self, params: PyTree, x: RawInput) -> list[RawInput]:
        """Return each table that the model turns the rows into before it predicts."""

    def inner_scores(self, params: PyTree, x: RawInput) -> RawInput:
        """Return the scores behind the predicted labels, or `None`."""


class HasParts(ModelClass, Protocol):
    """A built-in class whose models are weighted averages of other classes' models."""

    def member_classes(self) -> Sequence[ModelClass]:
        """Return those classes."""


Member = ModelClass | Estimator
FamilyLike = Iterable[Member] | Mapping[str, Member]
