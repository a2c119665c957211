"""`select`: the main job."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._classes.learner import Learner, is_estimator
from boundjax._core.family import Family, as_family
from boundjax._core.features import Features
from boundjax._core.problem import Problem, prepare
from boundjax._core.protocols import ModelClass, takes_raw_rows
from boundjax._core.split import Split
from boundjax._core.targets import resolve_loss
from boundjax._pytree import Scalar, is_traced
from boundjax._requirements import enforce
from boundjax._selection.assumptions import loss_assumptions
from boundjax._selection.gibbs_method import Gibbs
from boundjax._selection.holdout import Holdout
from boundjax._selection.method import Method, Outcome, choose
from boundjax._selection.selection import Selection, entry
from boundjax._selection.srm import SRM
from boundjax.bounds import Status
from boundjax.losses import Loss

BUILT_IN_METHODS = (Holdout(), SRM(), Gibbs())


class Interrupted(KeyboardInterrupt):
    """An interrupt of `select`, whose `result` is a valid `Selection` of the finished classes."""

    def __init__(self, result: Selection) -> None:
        super().__init__(
            "select was interrupted. The finished fits are kept in this exception's `result` "
            "(in an interactive session, `sys.last_value.result`)."
        )
        self.result = result


def select(
    family: Any,
    data: Any,
    prior: Any = None,
    *,
    method: Method = Holdout(),  # noqa: B008
    loss: Loss | None = None,
    delta: Scalar = 0.05,
    labels: Any = None,
    preprocess: Any = None,
    key: jax.Array | None = None,
    progress: bool = True,
) -> Selection:
    """Choose a model from a family of classes, and certify its true risk.

    Args:
        family: A list of model classes, a dict of them by name, or a `Family`.
        data: `(x, y)`, which is shuffled before it is split, or your own `Split`.
        prior: The weights q(θ), which sum to at most 1: an array, a dict by name, or one of
            `bj.priors`. Uniform by default.
        method: `Holdout()`, `SRM()` or `Gibbs()`.
        loss: The bounded loss to certify. By default, the one that the classes name.
        delta: The probability with which the certificate may fail.
        labels: The labels, or their count. Needed when y is traced.
        preprocess: An object with `fit` and `transform`. A copy is fitted on the `fit` rows only,
            and `predict` applies it. Not under `jit`.
        key: The source of all randomness; `None` is a fixed key. Choosing the best of several keys
            voids the certificate, unless you divide `delta` among them.
        progress: Whether long work shows a progress bar on a terminal.

    Raises:
        ValueError: On bad input, before any training; or if no class can be certified. Under
            `jit`, bad values give the vacuous bound and a non-zero `certificate.status`.
        Interrupted: On an interrupt, with the finished fits.

    >>> import numpy as np, boundjax as bj
    >>> x = np.linspace(0, 1, 1000)
    >>> result = bj.select([bj.Stumps(), bj.Intervals(1)], (x, abs(x - 0.5) < 0.2))
    >>> result.name, result.predict([0.1, 0.5]).tolist(), bool(result.bound < 0.03)
    ('Intervals(k=1)', [False, True], True)
    """
    problem = pose(
        family,
        data,
        prior,
        method,
        loss=loss,
        delta=delta,
        labels=labels,
        preprocess=preprocess,
        key=key,
        progress=progress,
    )
    return conclude(problem, method, method.run(problem))


def pose(
    family: Any, data: Any, prior: Any, method: Method, *, loss: Any, **options: Any
) -> Problem:
    """The problem that `method` is to solve, once everything has been checked."""
    if not isinstance(method, Method):
        raise TypeError(
            f"method must be bj.Holdout(), bj.SRM() or bj.Gibbs(), with the parentheses, "
            f"not {method!r}."
        )
    if not isinstance(data, tuple | list | Split):
        raise TypeError(
            f"data must be a pair or a Split, not {type(data).__name__}. Put x and y in "
            "parentheses: select(family, (x, y))."
        )
    family = as_family(family, prior)
    family = Family(map(as_model_class, family), family.names)
    enforce(method.requirements(resolve_loss(loss, family.members)), type(method).__name__)
    if any(map(takes_raw_rows, family)) and is_traced(data, options["key"], jnp.zeros(())):
        raise TypeError("A Learner cannot run under jit. Call select outside jit.")
    problem = prepare(
        family,
        data,
        prior,
        fit_share=method.fit_share,
        trains_on_fit=method.trains_on_fit,
        loss=loss,
        **options,
    )
    refuse_unusable(problem.family, method, problem.task.loss)
    return problem


def as_model_class(member: Any) -> Any:
    if isinstance(member, type):
        raise TypeError(f"family holds the type {member.__name__}. Call it, to make an instance.")
    # Some estimators, such as forests, have an unrelated method named `apply`.
    if is_estimator(member) and (hasattr(member, "get_params") or not hasattr(member, "apply")):
        return Learner(member)
    if not isinstance(member, ModelClass):
        raise TypeError(
            f"family holds {member!r}, which is not a model class. It needs the methods fit and "
            "apply, or fit and predict."
        )
    return member


def refuse_unusable(family: Family, method: Method, loss: Loss) -> None:
    for name, member in zip(family.names, family, strict=True):
        if lack := method.obstacle(member, loss):
            usable = [
                f"bj.{type(other).__name__}()"
                for other in BUILT_IN_METHODS
                if other.obstacle(member, loss) is None
            ]
            remedy = f"It works with {' or '.join(usable)}." if usable else "Change it or the loss."
            raise ValueError(
                f"{type(method).__name__} cannot use {name}, which lacks {lack}. {remedy}"
            )


def conclude(problem: Problem, method: Method, outcome: Outcome) -> Selection:
    name = type(method).__name__
    loss, names = problem.task.loss, problem.family.names
    return as_selection(outcome, names, problem.weights, name, loss, problem.features)


def as_selection(
    outcome: Outcome,
    names: tuple[str, ...],
    weights: Any,
    method: str,
    loss: Loss | None = None,
    features: Features = Features(),  # noqa: B008
) -> Selection:
    """Make the choice and, where values are known, report what went wrong."""
    certificates = outcome.certificates.assuming(*loss_assumptions(loss))
    index = choose(outcome.criterion, weights, outcome.certificates.status)
    result = Selection(
        index,
        entry(certificates, index),
        certificates,
        jnp.asarray(weights),
        outcome.classes,
        outcome.fits,
        loss,
        outcome.posterior,
        names,
        method,
        outcome.errors,
        features,
    )
    if is_traced(certificates.status, index):
        return result
    if (np.asarray(certificates.status) == Status.NOT_RUN).any():
        raise Interrupted(result)
    report = " ".join(f"{name}: {cause}" for name, cause in list(result.failures.items())[:3])
    if int(result.certificate.status) != Status.OK:
        raise ValueError(f"No candidate could be certified. {report}")
    if report:
        message = f"{len(result.failures)} of {len(names)} candidates failed, and lose. {report}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return result
