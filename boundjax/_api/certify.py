"""Certificates for models that were trained elsewhere, from their losses alone."""

from collections.abc import Iterable, Mapping, ValuesView

import jax
import jax.numpy as jnp
import narwhals.stable.v2 as nw
import numpy as np

from boundjax._api.assembly import choose_from, reported
from boundjax._contracts.family import checked_names, resolve_weights
from boundjax._data.arrays import checked_shape
from boundjax._data.extras import read_groups
from boundjax._data.losses import padded_losses, reversed_scale, unit_losses
from boundjax._data.tables import as_array, as_table, most_telling, refuse_reordered
from boundjax._methods.method import Outcome
from boundjax._methods.validation import (
    INEQUALITIES,
    certify_candidates,
    resolve_inequality,
)
from boundjax._numerics.compiling import compiled
from boundjax._numerics.integers import unwrapped
from boundjax._numerics.pytrees import Array, RawInput, Scalar, is_traced, stack
from boundjax._numerics.requirements import enforce, one_of, ordered, probability, safe_width
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import first_fault
from boundjax._results.selection import Selection
from boundjax.bounds import Certificate, Status, by_group, holdout_of_first, restated


def certify(
    losses: RawInput,
    *,
    delta: Scalar = 0.05,
    q: Scalar = 1.0,
    low: Scalar = 0.0,
    high: Scalar = 1.0,
    inequality: str = "auto",
    groups: RawInput = None,
    higher_is_better: bool = False,
) -> Certificate:
    """Bound one model's true risk, from its losses on rows that it has never seen.

    The true risk is the expected loss on a new row. The rows must be independent draws from the
    distribution that the model will meet.

    Args:
        losses: The loss on each row. Pass errors as booleans to get the exact binomial bound.
        delta: The probability with which the certificate may fail.
        q: This model's share of `delta`, if you certify several models on the same rows.
            Certificates whose weights sum to at most 1 hold together with probability 1 − `delta`.
            With `q=bj.priors.telescoping.weight(step)` you can stop at any step.
        low: The least value that the loss can take, on any row.
        high: The greatest value that the loss can take.
        inequality: `"hoeffding"`, `"kl"`, `"binomial"` or `"betting"`. `"auto"` is binomial for a
            boolean dtype and betting otherwise; it never looks at the values.
        groups: Each row's group, such as its patient, if the rows of a group are not independent.
            Each group's mean loss then counts as one row, and the risk is that of a random row of
            a new group.
        higher_is_better: Whether the values are scores, such as correct answers, and not losses.
            `score_bound` is then the least that the true mean score can be.

    Returns:
        A `Certificate`: with probability at least 1 − `delta`, the true risk is at most `bound`.

    >>> print(bj.certify([False] * 20).sentence())
    With confidence 95%, the true risk is at most 0.1392.
    """
    refuse_reordered("groups", groups, losses)
    low, high = unwrapped(low), unwrapped(high)
    losses, inequality = checked_losses(losses, 1, delta, low, high, inequality, groups is not None)
    enforce([probability("q", q, 0.5, closed=True)])
    enforce([one_of("higher_is_better", higher_is_better, (False, True))])
    if not is_traced(losses) and not np.isfinite(losses).all():
        row, worst = np.argmin(np.isfinite(losses)), "low" if higher_is_better else "high"
        raise ValueError(f"losses is NaN or infinite in row {row}. Count such a row as `{worst}`.")
    losses = reversed_scale(losses, low, high) if higher_is_better else losses
    losses, count = losses_by_group(losses, groups, low, high)
    losses, n = padded_losses(losses)
    certificate = _certify_padded(
        losses,
        n if count is None else count,
        delta=delta,
        q=q,
        low=low,
        high=high,
        inequality=inequality,
    )
    if higher_is_better:
        certificate = restated(certificate, subject="the true mean score", is_score=True)
    return certificate if groups is None else by_group(certificate)


def select_losses(
    losses: RawInput,
    prior: RawInput = None,
    *,
    model_axis: int,
    delta: Scalar = 0.05,
    low: Scalar = 0.0,
    high: Scalar = 1.0,
    inequality: str = "auto",
    names: Iterable[str] | None = None,
    groups: RawInput = None,
    higher_is_better: bool = False,
) -> Selection:
    """Choose among models trained elsewhere, such as checkpoints or prompts, by their losses.

    The certificate allows for the choice. No candidate may depend on the rows. A candidate with a
    NaN or infinite loss is reported as failed, and is not chosen.

    Args:
        losses: A matrix of each model's loss on each row, or a dict of each model's losses.
        prior: The weights q, as for `select`.
        model_axis: The axis of `losses` that runs over the models.
        delta: The probability that any of the certificates fails.
        low: The least value that the loss can take, on any row.
        high: The greatest value that the loss can take.
        inequality: As for `certify`.
        names: The models' names. By default a table's labels, or `"model 0"`, `"model 1"`, ….
        groups: As for `certify`.
        higher_is_better: Whether the matrix holds scores, such as correct answers, and not losses.
            `score_bound` is then the least that the chosen model's true mean score can be.

    Returns:
        A `Selection` with the chosen `index` and every model's certificate. It holds no models, so
        it cannot predict.

    >>> errors = np.arange(500) % np.array([[5], [50], [10]]) == 0
    >>> int(bj.select_losses(errors, model_axis=0).index)
    1
    """
    losses, by_column, names = read_layout(losses, model_axis, names, groups)
    low, high = unwrapped(low), unwrapped(high)
    losses, inequality = checked_losses(losses, 2, delta, low, high, inequality, groups is not None)
    losses = losses.T if by_column else losses
    losses = reversed_scale(losses, low, high) if higher_is_better else losses
    is_zero_one = losses.dtype == bool
    losses, count = losses_by_group(losses, groups, low, high)
    names = checked_names(names, [f"model {position}" for position in range(len(losses))])
    weights, valid = resolve_weights(prior, names)
    status = stack(*[first_fault((valid, Status.BAD_PRIOR))] * len(names))
    given = losses, status, weights, delta, low, high
    certificates, criterion, rule, _ = certify_candidates(
        *given, inequality=inequality, is_zero_one=is_zero_one, count=count
    )
    certificates = certificates if groups is None else by_group(certificates)
    if higher_is_better:
        certificates = restated(certificates, subject="the true mean score", is_score=True)
    kept = losses.copy() if count is None else None
    outcome = Outcome(
        (), (), certificates, criterion, (None,) * len(names), _losses=kept, rule=rule
    )
    return reported(choose_from(outcome, names, weights, "Holdout"))


def read_layout(
    losses: RawInput, model_axis: int, names: Iterable[str] | None, groups: RawInput
) -> tuple[RawInput, bool, Iterable[str] | None]:
    """The matrix, whether it has a column for each model, and the names given or found in it."""
    enforce([one_of("model_axis", model_axis, (0, 1, -1, -2))])
    by_column = model_axis in (1, -1)
    if isinstance(losses, Mapping):
        enforce([(not by_column, "A dict's keys are taken for the models. Pass model_axis=0.")])
        losses, names = losses.values(), list(losses) if names is None else names
    rows = losses = list(losses) if isinstance(losses, ValuesView) else losses
    checked_shape(losses, "losses")
    if isinstance(losses, list | tuple):
        telling = most_telling(losses)
        for position, each in enumerate(losses):
            refuse_reordered(f"losses[{position}]", each, telling, peers=True)
        rows = None if by_column else telling
    elif not by_column:
        rows = losses.head(0).T if hasattr(losses, "iloc") else None
    refuse_reordered("groups", groups, rows)
    if names is None and (table := as_table(losses)) is not None:
        names = table.columns if by_column else nw.maybe_get_index(table)
    return losses, by_column, names


def losses_by_group(
    losses: Array, groups: RawInput, low: Scalar, high: Scalar
) -> tuple[Array, jax.Array | None]:
    """The independent losses, and their count if the groups are traced and so leave padding."""
    if groups is None:
        return losses, None
    numbers = read_groups(groups, losses.shape[-1])
    count = jnp.max(numbers) + 1 if is_traced(numbers) else None
    return unit_losses(losses, numbers, low, high), count


def checked_losses(
    losses: RawInput,
    axes: int,
    delta: Scalar,
    low: Scalar,
    high: Scalar,
    inequality: str,
    grouped: bool = False,
    *,
    name: str = "losses",
    for_several: str = "bj.select_losses",
) -> tuple[Array, str]:
    """The losses as an array with so many axes, and the inequality that suits them.

    The errors call the argument `name`, and point to `for_several` if it holds several models.
    """
    enforce(
        [
            probability("delta", delta, 0.05),
            ordered(low, high),
            safe_width(low, high),
            one_of("inequality", inequality, INEQUALITIES),
        ]
    )
    checked_shape(losses, name)
    losses = jnp.asarray(losses) if is_traced(losses) else unwrapped(as_array(losses))
    if losses.dtype.kind not in "biufV":
        raise TypeError(f"{name} must be numbers or booleans with no gaps, not {losses.dtype}.")
    if losses.ndim != axes or not losses.size:
        wanted = (
            f"one model's losses, one a row (for several models, use {for_several})"
            if axes == 1
            else "a matrix with a loss for each model and row (for one model, use bj.certify)"
        )
        raise ValueError(f"{name} has shape {losses.shape}. Pass {wanted}.")
    unit_range = is_traced(low, high) or (float(low), float(high)) == (0, 1)
    inequality = resolve_inequality(
        inequality, losses.dtype == bool and unit_range, grouped=grouped
    )
    if is_traced(losses, low, high) or (losses.dtype == bool and unit_range):
        return losses, inequality

    # Compared as the certificate will see them, so that float32(0.1) lies within high=0.1.
    losses, least, most = (
        np.asarray(v).astype(float_dtype(), copy=False) for v in (losses, low, high)
    )
    if inequality == "binomial":
        wrong, remedy = (losses != least) & (losses != most), "The binomial bound takes only these"
        cause = f"neither low={least:g} nor high={most:g}. {remedy} two values: use 'betting'."
    else:
        wrong = (losses < least) | (losses > most)
        cause = (
            f"outside [{least:g}, {most:g}]. Set low and high to the loss's true range, or clip it."
        )
    if (wrong := wrong & np.isfinite(losses)).any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise ValueError(f"{name}{list(place)} is {losses[place]:g}, which is {cause}")
    return losses, inequality


_certify_padded = compiled("inequality")(holdout_of_first)
