"""Comparing the candidates of a selection, on the losses that it has kept."""

from boundjax._data.losses import reversed_scale
from boundjax._numerics.pytrees import Scalar, array_module
from boundjax._numerics.requirements import enforce, probability
from boundjax._numerics.settings import float_dtype
from boundjax._numerics.status import Status
from boundjax._results.comparison import Comparison, compared
from boundjax._results.record import Record
from boundjax.bounds import claim_of


def compare_candidates(result: Record, delta: Scalar | None) -> Comparison:
    if result._losses is None:
        raise ValueError(
            "compare needs the models' losses on rows that none of them has seen, and this "
            "result has none. Select by bj.Holdout() with no measure or weights, or pass the "
            "losses on new rows to bj.compare."
        )
    each, claim = result.certificates, claim_of(result.certificate)
    if claim.period is not None:
        raise ValueError(
            "compare has no proof for rows in time. Give each pair's losses to "
            "bj.Monitor(paired=True), or, if the rows are independent, select with time=False."
        )
    delta = result.certificate.delta if delta is None else delta
    enforce([probability("delta", delta, 0.05)])
    low, high, xp = result.certificate.low, result.certificate.high, array_module(result)
    # A row that a model fails on costs it the most. So does every row, if there is no model.
    lacks_model = [error is not None for error in result._errors]
    is_missing = xp.asarray(lacks_model) | (xp.asarray(each.status) == Status.NOT_RUN)
    losses = xp.asarray(result._losses, float_dtype())
    losses = xp.where(is_missing[:, None] | ~xp.isfinite(losses), high, losses)
    return compared(
        reversed_scale(losses, low, high) if claim.is_score else losses,
        xp.where(xp.asarray(each.status) == Status.OK, result.weights, 0),
        result.names,
        delta=delta,
        low=low,
        high=high,
        higher_is_better=claim.is_score,
        unit=claim.unit,
        status=result.certificate.status,
    )
