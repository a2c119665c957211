"""What the arguments of `GridSearchCV` mean to a search that certifies its choice."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real

import jax
import numpy as np
from sklearn import model_selection

from boundjax._contracts.family import checked_names
from boundjax._data.split import random_split
from boundjax._data.tables import take_rows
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


def split_rows(
    cv: RawInput, y: np.ndarray, groups: Array | None, key: jax.Array | None
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the training rows and of the validation rows."""
    if is_own_split(cv):
        return _own_split(list(cv if isinstance(cv, Iterable) else cv.split()), len(y))
    if (seed := getattr(cv, "random_state", None)) is not None:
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
    training, validation = random_split(len(y), 1 - share, library_key(key, "split"), groups)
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
        warn(f"{message} size of one random split.")
    elif type(cv) not in (*_BY_ROW, *_GROUPED):
        raise ValueError(
            f"cv={type(cv).__name__} cannot be used: a certificate needs independent rows or "
            "groups (no time order), and one split that ignores the labels. Pass a number of "
            "folds, a share of the rows, or a list of one (train, validation) pair."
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
