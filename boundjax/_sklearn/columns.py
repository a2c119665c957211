"""The columns of a search's `cv_results_`."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real

import numpy as np
import scipy.stats

from boundjax._data.split import Split
from boundjax._data.tables import take_rows
from boundjax._numerics.pytrees import Array, RawInput
from boundjax._numerics.status import Status
from boundjax._results.selection import Selection
from boundjax._sklearn.parallel import Trial

Score = Callable[[RawInput, RawInput, np.ndarray, np.ndarray], float]
"""Scores outputs, given their rows' x, y and positions in the split."""


def cv_results(
    result: Selection,
    score: Score,
    error_score: float | str,
    *,
    with_training: bool,
    settings: list[RawInput],
    trials: Sequence[Trial],
    split: Split,
    criterion: np.ndarray,
    counted: Array | None,
) -> dict[str, RawInput]:
    sound = np.asarray(result.certificates.status) == Status.OK
    failed = np.nan if error_score == "raise" else error_score
    columns: dict[str, RawInput] = {}

    def add(name: str, values: list[RawInput]) -> None:
        columns[f"mean_{name}"] = np.array(values, float)
        columns[f"std_{name}"] = np.zeros(len(values))

    def add_scores(
        name: str, outputs: list[RawInput], side: RawInput, first: int, index: Array | None
    ) -> None:
        given = [take_rows(part, index) for part in (*side, first + np.arange(len(side[1])))]
        pairs = zip(outputs, sound, strict=True)
        scores = [score(take_rows(each, index), *given) if ok else failed for each, ok in pairs]
        columns[f"split0_{name}"] = np.array(scores, float)
        add(name, scores)

    add("fit_time", [trial.fit_time for trial in trials])
    add("score_time", [trial.score_time for trial in trials])
    columns |= {**parameter_columns(settings), "params": settings}
    add_scores(
        "test_score", [trial.outputs for trial in trials], split.certify, len(split.fit[1]), counted
    )
    ranked = np.where(sound & (np.asarray(result.weights) > 0), criterion, np.inf)
    columns["rank_test_score"] = scipy.stats.rankdata(ranked, "min").astype(np.int32)
    if with_training:
        add_scores("train_score", [trial.training_outputs for trial in trials], split.fit, 0, None)
    if result.cv_risks is not None:
        columns["cv_risk"] = np.asarray(result.cv_risks, float)
    failures = result.failures
    return columns | {
        "q": np.asarray(result.weights, float),
        "empirical_risk": np.where(sound, np.asarray(result.empirical_risks, float), np.nan),
        "bound": np.asarray(result.bounds, float),
        "failure": [failures.get(name) for name in result.names],
    }


def parameter_columns(settings: Sequence[Mapping[str, RawInput]]) -> dict[str, np.ma.MaskedArray]:
    """A `param_<name>` column for each parameter, masked where a grid does not set it."""
    columns = {}
    for name in dict.fromkeys(name for each in settings for name in each):
        values = {row: each[name] for row, each in enumerate(settings) if name in each}
        numeric = all(isinstance(value, Real) for value in values.values())
        dtype = np.array(list(values.values())).dtype if numeric else object
        column = np.ma.MaskedArray(np.zeros(len(settings), dtype), mask=True)
        for row, value in values.items():
            column[row] = value
        columns[f"param_{name}"] = column
    return columns
