"""`select`, which is the main job, and `gibbs`, which returns its posterior."""

import dataclasses
from typing import cast

import jax

from boundjax._api.assembly import assemble
from boundjax._classes.learner import as_model_class
from boundjax._contracts.capabilities import takes_raw_rows
from boundjax._contracts.family import Family, as_family
from boundjax._contracts.protocols import FamilyLike
from boundjax._data.estimators import earlier_fits
from boundjax._data.extras import read_scoring, refuse_misaligned
from boundjax._data.split import Split, read_pairs
from boundjax._data.targets import loss_for_measure
from boundjax._data.timeline import read_times, unread_column, without_column
from boundjax._fitting.problem import Problem, posed
from boundjax._methods.gibbs import Gibbs
from boundjax._methods.holdout import Holdout
from boundjax._methods.method import Method
from boundjax._methods.occam import Occam
from boundjax._methods.srm import SRM
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import RawInput, Scalar, is_traced, under_jit
from boundjax._numerics.requirements import enforce
from boundjax._numerics.settings import refuse_tpu
from boundjax._results.posterior import Posterior
from boundjax._results.selection import Selection
from boundjax.losses import Loss
from boundjax.measures import Measure

BUILT_IN_METHODS = {
    "bj.Holdout()": Holdout(),
    "bj.SRM()": SRM(),
    "bj.SRM(inequality='counting')": SRM(inequality="counting"),
    "bj.Gibbs()": Gibbs(),
    "bj.Occam()": Occam(),
}


def select(
    family: FamilyLike,
    data: RawInput,
    prior: RawInput = None,
    *,
    method: Method = Holdout(),  # noqa: B008
    loss: Loss | None = None,
    delta: Scalar = 0.05,
    labels: RawInput = None,
    preprocess: RawInput = None,
    key: jax.Array | None = None,
    progress: bool = True,
    measure: Measure | None = None,
    groups: RawInput = None,
    weights: RawInput = None,
    max_weight: Scalar | None = None,
    repeats: str = "auto",
    time: RawInput = None,
) -> Selection:
    """Choose a model from a family of classes, and certify its true risk.

    Args:
        family: A list of model classes, a dict of them by name, or a `Family`.
        data: `(x, y)`, which is shuffled before it is split, or your own `Split`.
        prior: The weights q(θ), which sum to at most 1: an array, a dict by name, or one of
            `bj.priors`. Uniform by default.
        method: `Holdout()`, `Progressive()`, `SRM()`, `Occam()` or `Gibbs()`.
        loss: The bounded loss to certify. By default, the one that the classes name.
        delta: The probability with which the certificate may fail.
        labels: The labels, or their count. Needed when y is traced.
        preprocess: An object with `fit` and `transform`. A copy is fitted on the `fit` rows only,
            and `predict` applies it. Not under `jit`.
        key: The source of all randomness; `None` is a fixed key. Choosing the best of several keys
            voids the certificate, unless you divide `delta` among them.
        progress: Whether long work shows a progress bar on a terminal.
        measure: One of `bj.measures`, to choose by and to certify in place of the mean loss. The
            classes are still trained on the loss. Only for `Holdout`.
        groups: Each row's group, such as its patient, if the rows of a group are not independent.
            Groups are never divided, and the risk is that of a random row of a new group. With a
            `Split`, give a pair of arrays. Not for `Occam`, `Gibbs` or a class-wide `SRM`, nor
            under `jit`.
        weights: Each row's weight in the certified risk. Training ignores them. Only for `Holdout`.
        max_weight: The largest weight that any row can have. Without it, the certificate is for
            weights that are cut to the heaviest seen, and says so.
        repeats: With `"auto"`, rows that repeat more than chance explains are taken for copies,
            and count once. `"real"` declares that every row is an independent draw.
        time: The rows' times, or their column's name. The earlier rows then train, and the
            certificate is for the period of the later ones. By default they come from a pandas time
            index, or a column of dates that the table is in the order of. `False` declares the
            rows independent. Only for `Holdout`, without `groups`.

    Returns:
        A `Selection`: the chosen model, which can `predict`, its `bound`, and how each class did.

    Raises:
        ValueError: On bad input, before any training; or if no class can be certified. Under
            `jit`, bad values give the vacuous bound and a non-zero `certificate.status`.
        Interrupted: On an interrupt, with the finished fits.

    >>> x = np.linspace(0, 1, 1000)
    >>> result = bj.select([bj.Stumps(), bj.Intervals(1)], (x, abs(x - 0.5) < 0.2))
    >>> result.name, result.predict([0.1, 0.5]).tolist(), bool(result.bound < 0.03)
    ('Intervals(k=1)', [False, True], True)
    """
    problem = build_problem(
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
        measure=measure,
        groups=groups,
        weights=weights,
        max_weight=max_weight,
        repeats=repeats,
        time=time,
    )
    return assemble(problem, method, method.run(problem))


def build_problem(
    family: FamilyLike,
    data: RawInput,
    prior: RawInput,
    method: Method,
    *,
    loss: Loss | None,
    is_our_split: bool = False,
    measure: Measure | None = None,
    groups: RawInput = None,
    weights: RawInput = None,
    max_weight: Scalar | None = None,
    time: RawInput = None,
    **options: RawInput,
) -> Problem:
    """The problem that `method` is to solve, once everything has been checked.

    `is_our_split` says that `data` is a `Split` that the user did not make.
    """
    if not isinstance(method, Method):
        raise TypeError(
            "method must be bj.Holdout(), bj.Progressive(), bj.SRM(), bj.Occam() or bj.Gibbs(), "
            f"with the parentheses, not {method!r}."
        )
    if not isinstance(data, tuple | list | Split):
        raise TypeError(
            f"data must be a pair or a Split, not {type(data).__name__}. Put x and y in "
            "parentheses: select(family, (x, y))."
        )
    refuse_tpu()
    named = as_family(family, prior)
    family = Family((method.adapted(as_model_class(member)) for member in named), named.names)
    scoring = read_scoring(measure, groups, weights, max_weight)
    sides: RawInput = (data.fit, data.certify) if isinstance(data, Split) else (data,)
    refuse_misaligned(
        scoring, *(part for side in sides if isinstance(side, tuple | list) for part in side[:2])
    )
    loss = loss_for_measure(scoring.measure, loss, family.members, read_pairs(data)[-1][1])
    if times := read_times(time, [side for side in sides if side is not None]):
        scoring = dataclasses.replace(scoring, times=times)
        column = unread_column(times, family.members, options.get("preprocess"))
        if column is not None:
            sides = tuple(side and (without_column(side[0], column), side[1]) for side in sides)
            data = Split(*sides) if isinstance(data, Split) else sides[0]
    if isinstance(measure, Loss) and weights is None:
        scoring = dataclasses.replace(scoring, measure=None)
    method = method._settled(family, loss, grouped=groups is not None)
    if refusal := method._refusal(scoring):
        raise ValueError(refusal)
    enforce(method.requirements(loss), type(method).__name__)
    if any(map(takes_raw_rows, family)) and (under_jit() or is_traced(data, options["key"])):
        raise TypeError("A Learner cannot run under jit. Call select outside jit.")
    problem = posed(
        family,
        data,
        prior,
        fit_share=method.fit_share,
        trains_on_fit=method.trains_on_fit,
        classes_reserve=method._reserves_for_classes,
        is_our_split=is_our_split,
        loss=loss,
        scoring=scoring,
        **options,
    )
    refuse_unusable(problem.family, method, problem.task.loss)
    parts = {
        **dict(zip(family.names, family, strict=True)),
        "preprocess": options.get("preprocess"),
    }
    assumptions = earlier_fits(parts, is_own_split=isinstance(data, Split) and not is_our_split)
    return dataclasses.replace(problem, assumptions=assumptions)


def refuse_unusable(family: Family, method: Method, loss: Loss) -> None:
    for name, member in zip(family.names, family, strict=True):
        if lack := method.obstacle(member, loss):
            usable = [
                spelling
                for spelling, other in BUILT_IN_METHODS.items()
                if other.obstacle(other.adapted(member), loss) is None
            ]
            remedy = f"It works with {' or '.join(usable)}." if usable else "Change it or the loss."
            fault = f"{type(method).__name__} cannot use {name}, which lacks {lack}."
            raise ValueError(printable(f"{fault} {remedy}"))


def gibbs(
    family: FamilyLike,
    data: RawInput,
    prior: RawInput = None,
    *,
    beta: Scalar | None,
    loss: Loss | None = None,
    delta: Scalar = 0.05,
    labels: RawInput = None,
    preprocess: RawInput = None,
    key: jax.Array | None = None,
    progress: bool = True,
    repeats: str = "auto",
    time: RawInput = None,
    **options: RawInput,
) -> Posterior:
    """Compute a posterior over a family's classes and models, with PAC-Bayes certificates.

    The Gibbs posterior weights a model by its class's weight q, times its prior probability within
    the class, times exp(−β · its total loss on the certifying rows).

    Args:
        family: A list of model classes, a dict of them by name, or a `Family`.
        data: `(x, y)`, or a `Split` whose `fit` holds the reserved rows.
        prior: The weights q(θ), as for `select`.
        beta: The inverse temperature β, for the loss in its own units. `None` takes the β with the
            least bound.
        loss: The bounded loss, which both shapes the posterior and is certified.
        delta: The probability with which any of the certificates may fail.
        labels: The labels, or their count. Needed when y is traced.
        preprocess: An object with `fit` and `transform`, as for `select`.
        key: The source of all randomness; `None` is a fixed key.
        progress: Whether long work shows a progress bar on a terminal.
        repeats: As for `select`.
        time: `False` declares that rows with a time index are independent, as they must be here.
        **options: `reserve`, `particles`, `inequality` and `mesh`, as for `Gibbs`.

    Returns:
        A `Posterior`, with the class weights, the sampled models and their certificates.

    >>> x = np.linspace(0, 1, 1000)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (3, 11)]
    >>> posterior = bj.gibbs(family, (x, x > 0.3), beta=1.0, loss=bj.losses.ZeroOne())
    >>> posterior.class_weights.round(3).tolist(), posterior.predict([0.2, 0.4]).tolist()
    ([0.0, 1.0], [False, True])
    """
    method = Gibbs(beta, **options)
    problem = build_problem(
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
        repeats=repeats,
        time=time,
    )
    return cast(Posterior, assemble(problem, method, method.run(problem)).posterior)
