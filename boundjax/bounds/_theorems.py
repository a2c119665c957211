"""The table of the theorems that a certificate can name, with their titles and assumptions."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial

from boundjax._numerics.messages import printable
from boundjax.bounds._counting import counting
from boundjax.bounds._local import local
from boundjax.bounds._measures import (
    Limit,
    balanced,
    betting,
    binomial,
    each_label,
    f1,
    measure,
    ranking,
    ratio,
)
from boundjax.bounds._pac_bayes import pac_bayes, sampled, tandem, vote
from boundjax.bounds._progressive import progressive, running
from boundjax.bounds._quantiles import quantile
from boundjax.bounds._rademacher import rademacher
from boundjax.bounds._setting import Conclusion
from boundjax.bounds._tails import description, hoeffding, particle, tail, transfer


@dataclasses.dataclass(frozen=True)
class Theorem:
    """A way to bound the true risk, which a certificate names by a label such as `"V3 kl"`.

    Add your own with `register_theorem`. Its mathematics and its rounding are taken on trust.

    Attributes:
        title: The theorem's name in words.
        derive: A JAX function `derive(setting, **inputs)` of a `Setting` and the certificate's
            other inputs, which returns `setting.conclude(bound)`. The bound may fail with the
            chance q·δ at most, so take its level from `setting.nats`.
        assumptions: What must be true for the bound to hold, besides that rows are independent.

    >>> bj.extend.Theorem("the trivial bound", lambda setting: setting.conclude(setting.high)).title
    'the trivial bound'
    """

    title: str
    derive: Callable[..., Conclusion]
    assumptions: tuple[str, ...] = ()


INDEPENDENT = "The certifying rows are independent draws from the distribution of future data."
MEAN_RISK = "The risk is the mean over models drawn from the posterior, not that of any one."
VOTE = "The risk is the error rate of the posterior's weighted majority vote over labels."
_UNSEEN = "The model, the loss and the weight q do not depend on the certifying rows."
_FIXED_PRIOR = "The prior and the loss do not depend on the certifying rows."
_PROPER_WEIGHTS = "The particles are properly weighted for the prior."
_OWN_DRAWS = "In each pass every row had its own draw from the posterior, made after training."
_COUNTING = (
    "The model lies in its class; the class and the weight q do not depend on the certifying rows.",
    "The class labels no set of rows in more ways than its growth function says.",
)
_DESCRIPTION = (
    "The code, the loss and the weight q do not depend on the certifying rows, and neither does "
    "the model's architecture: its shapes, its functions and the static fields of its modules.",
)
_STAGES = (
    "Each stage's predictor depends only on the rows before its block, and the bets and the loss "
    "only on the rows before the first block.",
    "The risk is that of the stages' average prediction, in which the loss is convex.",
)
_SIGNS = (
    "The signs do not depend on the rows, and each draw's model depends on none of its minus rows. "
    "The loss and the weight q depend on no certifying row."
)
_BAGGED = "The risk is that of the draws' average prediction, in which the loss is convex."
_FIRST = "The risk is that of the first draw's model, and n counts that draw's minus rows."
_IN_TIME = (
    "The bound is on the mean, over the rows that it counts, of the loss to be expected on each "
    "given all the rows before it. That is a model's true risk if they are new, independent draws."
)
_UNSTEERED = "The loss's range, δ, q and which rows count were each fixed before the losses came."
_TRANSFER = (
    "The first model's own certificate holds, on its own assumptions.",
    "Neither model depends on the unlabelled rows.",
)
_PARTICLES = (_FIXED_PRIOR, _PROPER_WEIGHTS)


def _held_out(title: str, inequality: str) -> Theorem:
    return Theorem(title, partial(tail, inequality), (_UNSEEN,))


def _first_draw(inequality: str) -> Theorem:
    derive = partial(local, partial(tail, inequality))
    return Theorem("the local Rademacher penalty, on its first draw", derive, (_SIGNS, _FIRST))


def _rademacher(title: str, inequality: str, draws: str) -> Theorem:
    assumptions = (
        "The model lies in its class; the class, the loss and the weight q do not depend on the "
        "certifying rows.",
        "The complexity is an upper bound, or a mean of exact suprema of the centred loss over a "
        f"number of {draws} sign draws that was fixed in advance.",
    )
    return Theorem(title, partial(rademacher, inequality), assumptions)


def _measure(title: str, limit: Limit) -> Theorem:
    return Theorem(title, partial(measure, limit), (_UNSEEN,))


_BUILT_IN: Mapping[str, Theorem] = {
    "V1": Theorem("Hoeffding's inequality", hoeffding, (_UNSEEN,)),
    "V3 kl": _held_out("the Chernoff bound", "kl"),
    "V3 binomial": _held_out("the exact binomial tail", "binomial"),
    "V3 betting": _held_out("a mixture of constant bets", "betting"),
    "R4": _rademacher("the textbook Rademacher bound", "textbook", "pairwise independent"),
    "R5": _rademacher("the sharp Rademacher bound", "sharp", "independent"),
    "H2": _rademacher(
        "the Rademacher bound for pairwise independent draws", "pairwise", "pairwise independent"
    ),
    "L1": Theorem("the local Rademacher penalty", partial(local, progressive), (_SIGNS, _BAGGED)),
    "L2 binomial": _first_draw("binomial"),
    "L2 betting": _first_draw("betting"),
    "N1": Theorem("the counting bound", counting, _COUNTING),
    "N2 binomial": Theorem(
        "Occam's razor with the binomial tail", partial(description, "binomial"), _DESCRIPTION
    ),
    "N2 betting": Theorem(
        "Occam's razor with a mixture of bets", partial(description, "betting"), _DESCRIPTION
    ),
    "G2": Theorem("the PAC-Bayes-kl bound", partial(pac_bayes, "kl"), (_FIXED_PRIOR, MEAN_RISK)),
    "G3": Theorem(
        "the PAC-Bayes-kl bound for weighted particles",
        partial(pac_bayes, "divergence"),
        _PARTICLES,
    ),
    "G4": Theorem(
        "the PAC-Bayes-kl bound with a sampled empirical risk",
        sampled,
        (_FIXED_PRIOR, MEAN_RISK, _OWN_DRAWS),
    ),
    "G5 tandem": Theorem(
        "a majority vote, by the errors that two voters share", tandem, (_FIXED_PRIOR, VOTE)
    ),
    "G6 binomial": Theorem(
        "the binomial tail of one weighted particle", partial(particle, "binomial"), _PARTICLES
    ),
    "G6 betting": Theorem(
        "bets against one weighted particle", partial(particle, "betting"), _PARTICLES
    ),
    "P1": Theorem("progressive validation", progressive, _STAGES),
    "P3 binomial": Theorem(
        "the distance to a certified model", partial(transfer, "binomial"), _TRANSFER
    ),
    "P3 betting": Theorem(
        "the distance to a certified model", partial(transfer, "betting"), _TRANSFER
    ),
    "S1": Theorem("a running mixture of bets", running, (_IN_TIME, _UNSTEERED)),
    "S2": Theorem("bets on the later rows", running, (_IN_TIME, _UNSEEN)),
    "M1 binomial": _measure("the exact binomial tail on the rows that count", binomial),
    "M1 betting": _measure("a mixture of constant bets on the rows that count", betting),
    "M1 F1": _measure("the exact binomial tail of the Jaccard index", f1),
    "M2 balanced": _measure("a bound on the mean of the labels' error rates", balanced),
    "M2 F1": _measure("an exact binomial tail for each label", partial(each_label, f1)),
    "M2 ratio": _measure("bets on each label's ratio", partial(each_label, ratio)),
    "M3": _measure("bets on a ratio of two means", ratio),
    "M4": _measure("the Chernoff bound on disjoint pairs", ranking),
    "M5": Theorem("an order statistic", quantile, (_UNSEEN,)),
}
_THEOREMS = dict(_BUILT_IN)

VOTE_OF = "G5 vote of "
"""Before any theorem's label, this names the bound on a majority vote that follows from it."""


def is_vote(label: str) -> bool:
    return label.startswith(VOTE_OF) or label == "G5 tandem"


def is_built_in(label: str) -> bool:
    return label.removeprefix(VOTE_OF) in _BUILT_IN


def find_theorem(label: str) -> Theorem:
    """The theorem that a label stands for."""
    if label in _THEOREMS:
        return _THEOREMS[label]
    voters = label.removeprefix(VOTE_OF)
    if voters not in _THEOREMS or is_vote(voters):
        raise ValueError(
            f"The certificate's theorem {label!r} is unknown. Upgrade boundjax, or, if it is a "
            "user's theorem, first add it with `bj.extend.register_theorem`."
        )
    mean = _THEOREMS[voters]
    return Theorem(f"a majority vote, at twice {mean.title}", partial(vote, mean.derive))


def theorem_name(label: str) -> str:
    """The theorem in words, followed by its label."""
    try:
        title = find_theorem(label).title
    except ValueError:
        title = "a theorem unknown to this boundjax"
    return printable(f"{title} ({label})")


def add_theorem(label: str, theorem: Theorem) -> None:
    """Put a user's theorem in the table."""
    if not (isinstance(label, str) and isinstance(theorem, Theorem)):
        raise TypeError("Pass a label, as a string, and then a `bj.extend.Theorem`.")
    if not isinstance(theorem.assumptions, tuple):
        raise TypeError("A theorem's `assumptions` must be a tuple of sentences.")
    if is_built_in(label) or is_vote(label):
        raise ValueError(f"The label {label!r} belongs to boundjax. Choose another.")
    _THEOREMS[label] = theorem
