"""What the arguments of `GridSearchCV` mean to a search that certifies its choice."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real

import jax
import numpy as np
from sklearn import model_selection

from boundjax._contracts.family import checked_names
from boundjax._data.split import forward_splits, random_split
from boundjax._data.tables import row_count, take_rows
from boundjax._data.timeline import Times, read_times
from boundjax._methods.holdout import Holdout
from boundjax._numerics.keys import library_key
from boundjax._numerics.messages import warn
from boundjax._numerics.pytrees import Array, RawInput
from boundjax._sklearn.conventions import key_from

_BY_ROW = (
    model_selection.KFold,
    model_selection.RepeatedKFold,
    model_selection.ShuffleSplit,
    model_selection.LeavePOut,
)
_STRATIFIED = (
    model_selection.StratifiedKFold,
    model_selection.RepeatedStratifiedKFold,
    model_selection.StratifiedShuffleSplit,
    model_selection.StratifiedGroupKFold,
)
_GROUPED = (
    model_selection.GroupKFold,
    model_selection.GroupShuffleSplit,
    model_selection.LeavePGroupsOut,
    model_selection.StratifiedGroupKFold,
)


def is_own_split(cv: RawInput) -> bool:
    """Whether the user has said which rows are the validation rows."""
    return isinstance(cv, model_selection.PredefinedSplit | Iterable) and not isinstance(cv, str)


def is_forward(cv: RawInput) -> bool:
    return type(cv) is model_selection.TimeSeriesSplit


def search_times(cv: RawInput, time: RawInput, X: RawInput, y: RawInput) -> Times | None:
    """The rows' times. A `TimeSeriesSplit` says that rows which have none are in order."""
    if is_forward(cv) and time is False:
        raise ValueError("cv=TimeSeriesSplit and time=False contradict each other. Leave one out.")
    times = read_times(time, [(X, y)])
    if times is None and is_forward(cv):
        return Times(np.arange(row_count(X)), "cv=TimeSeriesSplit")
    return times


def split_rows(
    cv: RawInput, y: np.ndarray, groups: Array | None, times: Times | None, key: jax.Array | None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the training rows and of the validation rows."""
    if is_own_split(cv):
        return _own_split(list(cv if isinstance(cv, Iterable) else cv.split()), len(y))
    if times is not None and is_forward(cv):
        return _last_split(cv, times.values)
    if times is None and (seed := getattr(cv, "random_state", None)) is not None:
        if type(cv) in (_BY_ROW if groups is None else _GROUPED) and type(cv) not in _STRATIFIED:
            # It shuffles, and is blind to the data, so its split is as good as ours.
            return _first_split(cv, len(y), groups)
        key = key_from(seed)
    share = _validation_share(cv, len(y), groups)
    if not 0 < share < 1:
        raise ValueError(
            f"cv={cv!r} leaves no rows to train on or none to validate on. Pass a number of folds "
            "of at least 2, or a share of the rows such as 0.2."
        )
    if times is None:
        training, validation = random_split(len(y), 1 - share, library_key(key, "split"), groups)
    else:
        ((training, validation),) = forward_splits(times.values, 1 - share)
    return np.asarray(training), np.asarray(validation)


def _validation_share(cv: RawInput, rows: int, groups: Array | None) -> float:
    if cv is None:
        return Holdout().fraction
    if isinstance(cv, Real):
        return 1 / max(int(cv), 1) if isinstance(cv, Integral) else float(cv)
    if type(cv) in (model_selection.LeaveOneOut, model_selection.LeaveOneGroupOut):
        raise ValueError(
            f"cv={type(cv).__name__} validates each model on one row or group, which is too few "
            "for a certificate. Pass a share such as cv=0.2, which keeps any groups whole."
        )
    if type(cv) in _GROUPED and groups is None:
        raise ValueError(f"cv={type(cv).__name__} needs each row's group. Pass groups= to fit.")
    if type(cv) in _STRATIFIED:
        message = f"A stratified split voids a certificate, so cv={type(cv).__name__} sets only the"
        warn(f"{message} size of one split.")
    elif type(cv) not in (*_BY_ROW, *_GROUPED):
        raise ValueError(
            f"cv={type(cv).__name__} cannot be used: a certificate needs one split that ignores "
            "the labels. Pass a number of folds, a share of the rows, a TimeSeriesSplit, or a list "
            "of one (train, validation) pair."
        )
    if groups is None or type(cv) not in _GROUPED:
        return len(_first_split(cv, rows, None)[1]) / rows
    if isinstance(cv, model_selection.GroupKFold | model_selection.StratifiedGroupKFold):
        # Their own folds go by the groups' sizes, and may hold a single large group.
        return 1 / cv.n_splits
    return len(np.unique(groups[_first_split(cv, rows, groups)[1]])) / (int(groups.max()) + 1)


def _first_split(cv: RawInput, rows: int, groups: Array | None) -> tuple[np.ndarray, np.ndarray]:
    blank = np.zeros(rows, int)
    return next(iter(cv.split(blank, blank, groups)))


def _last_split(cv: RawInput, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The splitter's last split of the rows in time, moved so as not to part rows of one time."""
    *_, (_, validation) = cv.split(times)
    ((earlier, later),) = forward_splits(times, validation[0] / len(times))
    if len(earlier) <= cv.gap:
        raise ValueError("The gap of cv leaves no rows to train on. Make it smaller.")
    return earlier[: len(earlier) - cv.gap][-(cv.max_train_size or len(earlier)) :], later


def _own_split(splits: Sequence[RawInput], rows: int) -> tuple[np.ndarray, np.ndarray]:
    if len(splits) != 1:
        raise ValueError(
            f"cv holds {len(splits)} splits, but a certificate is for one model and so for one "
            "split. Pass a list of one (train, validation) pair, or cv=None."
            + " A generator is used up by the first fit."
            * (not splits)
        )
    training, validation = (np.arange(rows)[np.asarray(part)] for part in splits[0])
    if len(np.setdiff1d(validation, training)) < len(validation):
        raise ValueError(
            "cv has a validation row that is also a training row, or is listed twice, which voids "
            "the certificate. Give each row to one side, once."
        )
    return training, validation


def training_params(
    params: Mapping[str, RawInput], index: np.ndarray, rows: int
) -> dict[str, RawInput]:
    """The arguments for `fit`, with those that have an entry a row cut down to these rows."""

    def cut(value: RawInput) -> RawInput:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        return take_rows(value, index) if shape[:1] == (rows,) else value

    return {name: cut(value) for name, value in params.items()}


def candidate_names(settings: Sequence[Mapping[str, RawInput]]) -> tuple[str, ...]:
    def shown(value: object) -> str:
        return f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())

    names = [", ".join(f"{k}={shown(v)}" for k, v in each.items()) for each in settings]
    return checked_names(None, [name or "as given" for name in names])
