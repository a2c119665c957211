"""Any learning algorithm with `fit` and `predict`, such as scikit-learn's."""

import copy
import dataclasses
from typing import Any, ClassVar

import jax
import numpy as np

from boundjax._core.family import describe
from boundjax._core.features import unfitted_copy
from boundjax._core.protocols import Capacity, Data
from boundjax._labels import UNKNOWN, Labels
from boundjax._pytree import pytree, static
from boundjax._requirements import Requirement, whole
from boundjax.bounds import vc_complexity
from boundjax.losses import Loss, Squared, ZeroOne


@pytree
class Learner:
    """An estimator or a pipeline, fitted outside `jit` on x and labels as you hold them.

    A copy is fitted, and it is the chosen model's `params`. Its prediction for a row must not
    depend on the other rows of the batch.

    Args:
        estimator: Has `fit(x, y)` and `predict(x)`; for a loss on scores, also `predict_proba` or
            `decision_function`.
        vc_dimension: For `SRM`: a bound on the VC dimension of all the binary classifiers that the
            estimator can return, which is taken on trust.
    """

    estimator: Any = static()
    vc_dimension: int | None = static(default=None)
    labels: Labels | None = static(default=None, kw_only=True)
    scores: bool = static(default=False, kw_only=True)

    on_host: ClassVar[bool] = True
    raw_rows: ClassVar[bool] = True

    def describe(self) -> str:
        return describe(self.estimator)

    def default_loss(self) -> Loss | None:
        try:
            kind = self.estimator.__sklearn_tags__().estimator_type
        except AttributeError:
            return None
        return {"classifier": ZeroOne(), "regressor": Squared()}.get(kind)

    def requirements(self) -> list[Requirement]:
        dimension = [] if self.vc_dimension is None else [whole("vc_dimension", self.vc_dimension)]
        return [(is_estimator(self.estimator), "estimator must have fit and predict."), *dimension]

    def missing(self, ability: str, loss: Loss) -> str | None:
        if ability == "fit" and _needs_scores(loss) and self._scorer() is None:
            return f"predict_proba or decision_function, which {type(loss).__name__} needs"
        if ability == "complexity" and self.vc_dimension is None:
            return "a bound on its complexity (pass bj.Learner(estimator, vc_dimension=d))"
        if ability == "complexity" and not (isinstance(loss, ZeroOne) and loss.width == 1):
            return "a bound for this loss: a VC dimension serves ZeroOne on two labels only"
        return None

    def shape(self, data: Any, *, loss: Loss, key: Any = None) -> "Learner":
        """This class, knowing the labels and the kind of outputs that `loss` takes."""
        return dataclasses.replace(self, labels=loss.labels, scores=_needs_scores(loss))

    def fit(self, data: Data, *, loss: Loss, key: jax.Array | None = None) -> Any:
        """A copy of the estimator, fitted on `data`. A `random_state` of `None` is set by `key`."""
        y = np.asarray(data[1])
        seed = None if key is None else int(jax.random.bits(key, dtype=np.uint16))
        return self._fitted(data[0], y if loss.labels is None else loss.labels.spell(y), seed)

    def _fitted(self, x: Any, y: Any, seed: int | None, /, **fit_params: Any) -> Any:
        estimator = unfitted_copy(self.estimator)
        if hasattr(estimator, "get_params"):
            unseeded = [
                name
                for name, value in estimator.get_params().items()
                if name.split("__")[-1] == "random_state" and value is None
            ]
            estimator.set_params(**dict.fromkeys(unseeded, seed))
        estimator.fit(_own_copy(x), _own_copy(y), **fit_params)
        return estimator

    def apply(self, params: Any, x: Any) -> np.ndarray:
        """The fitted estimator's predictions, as values or as a score for each label."""
        x = _own_copy(x)
        if self.labels is None:
            return np.asarray(params.predict(x), float)
        if not self.scores:
            index = self.labels.encode(np.ravel(params.predict(x)))
            if (index == UNKNOWN).any():
                raise ValueError("The estimator predicted something that is not one of the labels.")
            return np.where(index[:, None] == np.arange(len(self.labels)), 1.0, 0.0)
        own = np.asarray(getattr(params, str(self._scorer()))(x), float)
        if self._scorer() == "predict_proba":
            own = np.log(np.maximum(own, 1e-30))
        elif own.ndim == 1:
            own = np.stack([np.zeros_like(own), own], axis=1)
        scores = np.full((len(own), len(self.labels)), -np.inf)
        scores[:, self.labels.encode(getattr(params, "classes_", self.labels.array))] = own
        return scores

    def capacity(self, params: Any, data: Data, *, loss: Loss) -> Capacity:
        """The complexity that the VC dimension implies."""
        assert self.vc_dimension is not None
        return Capacity(vc_complexity(self.vc_dimension, len(data[1])), loss)

    def _scorer(self) -> str | None:
        names = ("predict_proba", "decision_function")
        return next((name for name in names if hasattr(self.estimator, name)), None)


def is_estimator(candidate: Any) -> bool:
    return hasattr(candidate, "fit") and hasattr(candidate, "predict")


def _needs_scores(loss: Loss) -> bool:
    return loss.labels is not None and not isinstance(loss, ZeroOne)


def _own_copy(rows: Any) -> Any:
    """An estimator may write to its input (`copy=False`), and the next must not see that."""
    return np.array(rows) if isinstance(rows, jax.Array) else copy.deepcopy(rows)
