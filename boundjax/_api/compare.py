"""Comparisons of models that were scored on the same rows."""

from collections.abc import Iterable

import numpy as np

from boundjax._api.certify import checked_losses, losses_by_group, read_layout
from boundjax._contracts.family import checked_names, resolve_weights
from boundjax._data.arrays import checked_shape
from boundjax._data.tables import most_telling, refuse_reordered
from boundjax._numerics.integers import unwrapped
from boundjax._numerics.pytrees import Array, RawInput, Scalar, is_traced
from boundjax._numerics.requirements import enforce, one_of
from boundjax._numerics.status import Status, first_fault
from boundjax._results.comparison import Comparison, compared, refuse_too_many
from boundjax._results.difference import Difference, differenced


def difference(
    a: RawInput,
    b: RawInput,
    *,
    delta: Scalar = 0.05,
    low: Scalar = 0.0,
    high: Scalar = 1.0,
    higher_is_better: bool = False,
    groups: RawInput = None,
) -> Difference:
    """Give an interval for model a's true risk minus model b's, from their losses on the same rows.

    The more alike the two models' losses are, row by row, the narrower it is. Neither the models
    nor the choice of this pair may depend on the rows: to find the best of several, use `compare`.

    Args:
        a: The first model's loss on each row.
        b: The second model's loss on each row, in the same order.
        delta: The probability with which the interval may miss. Each end gets half.
        low: The least value that the loss can take, on any row.
        high: The greatest value that the loss can take.
        higher_is_better: Whether the values are scores and not losses. The interval is for a's mean
            minus b's either way; this decides which model the sentence calls better.
        groups: Each row's group, if the rows of a group are not independent. Each group's mean then
            counts as one row.

    Returns:
        A `Difference`, whose `low` and `high` are the interval's ends.

    >>> interval = bj.difference(np.arange(500) < 50, np.arange(500) < 80)
    >>> print(f"{interval.low:.2f} to {interval.high:.2f}")
    -0.10 to -0.03
    """
    enforce([one_of("higher_is_better", higher_is_better, (False, True))])
    refuse_reordered("b", b, a, peers=True)
    refuse_reordered("groups", groups, most_telling([a, b]))
    low, high = unwrapped(low), unwrapped(high)
    a, b = (_read(name, each, 1, delta, low, high) for name, each in (("a", a), ("b", b)))
    if len(a) != len(b):
        raise ValueError(
            f"a has {len(a):,} losses and b has {len(b):,}. Score both models on the same rows."
        )
    (a, unit), (b, _) = (_by_unit(each, groups, low, high) for each in (a, b))
    return differenced(
        a, b, delta=delta, low=low, high=high, higher_is_better=bool(higher_is_better), unit=unit
    )


def compare(
    losses: RawInput,
    prior: RawInput = None,
    *,
    model_axis: int,
    delta: Scalar = 0.05,
    low: Scalar = 0.0,
    high: Scalar = 1.0,
    names: Iterable[str] | None = None,
    higher_is_better: bool = False,
    groups: RawInput = None,
) -> Comparison:
    """Bound how far each model can be from the best, and find those that may still be the best.

    The result allows for the choice of the winner. No candidate may depend on the rows.

    Args:
        losses: A matrix of each model's loss on each row, or a dict of each model's losses.
        prior: The weights q, as for `select`. A model with a larger weight gets a tighter regret.
            One with the weight 0 is never the winner, but the others are still compared with it.
        model_axis: The axis of `losses` that runs over the models.
        delta: The probability that any part of the result is wrong.
        low: The least value that the loss can take, on any row.
        high: The greatest value that the loss can take.
        names: The models' names. By default a table's labels, or `"model 0"`, `"model 1"`, ….
        higher_is_better: Whether the values are scores, such as accuracies, and not losses.
        groups: Each row's group, if the rows of a group are not independent. Each group's mean then
            counts as one row.

    Returns:
        A `Comparison`, with the winner's `index` and `regret`, and the `contenders`.

    >>> correct = np.arange(500) >= np.array([[52], [50], [90]])
    >>> result = bj.compare(correct, model_axis=0, higher_is_better=True)
    >>> result.name, round(float(result.regret), 2), result.contenders.tolist()
    ('model 1', 0.01, [True, True, False])
    """
    losses, by_column, names = read_layout(losses, model_axis, names, groups)
    if len(shape := checked_shape(losses, "losses")) == 2:
        refuse_too_many(
            shape[by_column], f"If those are the rows, pass model_axis={int(not by_column)}. "
        )
    enforce([one_of("higher_is_better", higher_is_better, (False, True))])
    low, high = unwrapped(low), unwrapped(high)
    losses = _read("losses", losses, 2, delta, low, high)
    losses, unit = _by_unit(losses.T if by_column else losses, groups, low, high)
    names = checked_names(names, [f"model {position}" for position in range(len(losses))])
    weights, valid = resolve_weights(prior, names)
    return compared(
        losses,
        weights,
        names,
        delta=delta,
        low=low,
        high=high,
        higher_is_better=bool(higher_is_better),
        unit=unit,
        status=first_fault((valid, Status.BAD_PRIOR)),
    )


def _read(
    name: str, losses: RawInput, axes: int, delta: Scalar, low: Scalar, high: Scalar
) -> Array:
    """The checked losses of the argument `name`, none of which may be NaN."""
    losses, _ = checked_losses(
        losses, axes, delta, low, high, "betting", name=name, for_several="bj.compare"
    )
    if not is_traced(losses) and not np.isfinite(losses).all():
        place = np.argwhere(~np.isfinite(losses))[0].tolist()
        raise ValueError(
            f"{name}{place} is NaN or infinite. Count such a row as the worst value that it could "
            "have: dropping it would bias the comparison."
        )
    return losses


def _by_unit(losses: Array, groups: RawInput, low: Scalar, high: Scalar) -> tuple[Array, str]:
    if is_traced(groups):
        raise TypeError("groups sets a shape here, so it cannot be traced. Close over it instead.")
    return losses_by_group(losses, groups, low, high)[0], "rows" if groups is None else "groups"
