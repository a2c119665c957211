"""The result of a selection."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import can
from boundjax._contracts.clipping import hidden_losses
from boundjax._contracts.outputs import (
    Reading,
    as_spelled,
    decoded,
    log_odds,
    outputs_of,
    read_outputs,
)
from boundjax._contracts.protocols import HasInnerValues, ModelClass
from boundjax._data.arrays import unpack_pair
from boundjax._data.extras import measured, refuse_mask
from boundjax._data.layouts import as_rows
from boundjax._data.targets import encoded
from boundjax._numerics.compiling import compiled
from boundjax._numerics.messages import printable
from boundjax._numerics.packing import unpack
from boundjax._numerics.pytrees import (
    Array,
    PyTree,
    RawInput,
    Scalar,
    is_traced,
    pytree,
)
from boundjax._numerics.requirements import enforce, one_of, positive
from boundjax._results.candidates import compare_candidates
from boundjax._results.charts import Axes, draw_selection
from boundjax._results.comparison import Comparison
from boundjax._results.files.saving import write_selection
from boundjax._results.guards import (
    Guard,
    WitnessGuard,
    guards_for_loss,
    single_guards,
)
from boundjax._results.privacy import without_values
from boundjax._results.probabilities import has_probabilities, probabilities
from boundjax._results.record import Record
from boundjax._results.summary import summarised
from boundjax._results.table import as_frame, as_html, as_text
from boundjax._results.transfer import certify_other, read_other_groups, refuse_without_triangle
from boundjax.bounds import Certificate, Status, claim_of
from boundjax.losses import ClippedLoss, Loss
from boundjax.measures import Subgroup

if TYPE_CHECKING:
    import pandas


@pytree
class Selection(Record):
    """The chosen model, its certificate, and how every class did. Print it for a table.

    Attributes:
        index: The position of the chosen class.
        certificate: The chosen model's certificate.
        certificates: Every class's certificate, as one batch. They all hold together.
        weights: The prior q(θ).
        classes: Every class, as set up from the training or reserved rows.
        fits: Every class's model, or `None` if the class threw or was left out of a file.
        loss: The certified loss, with its labels or its range.
        posterior: With `Gibbs`, the `Posterior`.
        names: The classes' names.
        method: The method's name.
        certifying_rows: The positions in x of the rows that the certificates count. With a `Split`,
            they are positions in its `certify`.
        total_rows: The number of rows in all, with those that trained or shaped the classes.
        notes: Remarks, such as that a class was not trained on the loss itself.
        cv_risks: With `Holdout(folds=)`, each class's cross-validated risk, which is an estimate.
        criterion: What the choice minimised, for each class, if that was not its bound.

    >>> x = np.linspace(0, 1, 100)
    >>> family = [bj.Finite(lambda cut, x: x[:, 0] - cut, np.linspace(0, 1, k)) for k in (2, 3)]
    >>> result = bj.select(family, (x, x > 0.5), method=bj.Holdout(), loss=bj.losses.ZeroOne())
    >>> result.name, result.predict([0.1, 0.9]).tolist(), round(float(result.bound), 2)
    ('Finite(3 models)', [False, True], 0.17)
    """

    @property
    def bound(self) -> jax.Array:
        """With probability at least 1 − δ, the chosen model's true risk is at most this."""
        return self.certificate.bound

    @property
    def score_bound(self) -> jax.Array | None:
        """For a score such as recall, the least that the chosen model's can be; else `None`."""
        return self.certificate.score_bound

    @property
    def bounds(self) -> jax.Array:
        """The bound of each class's model; the loss's maximum for a class that failed."""
        return self.certificates.bound

    @property
    def empirical_risks(self) -> jax.Array:
        """The mean loss of each class's model on the certifying rows."""
        return self.certificates.empirical

    @property
    def name(self) -> str:
        """The chosen class's name."""
        return self.names[self._position("name")]

    @property
    def model_class(self) -> ModelClass:
        """The chosen class, as set up from the training or reserved rows."""
        return self._chosen(self.classes, "model_class")

    @property
    def params(self) -> PyTree:
        """The chosen model's parameters, or its fitted estimator.

        The certificate is for `predict`. To run these weights yourself, do so under
        `jax.default_matmul_precision("highest")`. Under `jit`, the classes must all have params
        of one shape.
        """
        # The containers are new, so that training on from here leaves the certified model alone.
        return unpack(jax.tree.map(lambda leaf: leaf, self._chosen(self.fits, "params")))

    def predict(self, x: RawInput) -> RawInput:
        """Predict with the chosen model: labels in the form that y had, or clipped values.

        Values are clipped to the loss's range of targets. Text cannot be traced, so under `jit`
        text labels are returned as their indices.
        """
        loss = cast(Loss, self.loss)
        return as_spelled(loss, self._run(x, functools.partial(decoded, loss)))

    def outputs(self, x: RawInput) -> jax.Array:
        """The chosen model's scores or values, before the loss decodes them."""
        return self._run(x, lambda outputs: outputs)

    def predict_proba(self, x: RawInput) -> RawInput:
        """The chosen classifier's probability of each label, in the order of `loss.labels`.

        For tags, it is the probability of each tag. The certificate covers these numbers only if
        the loss is on probabilities, as `Brier` is.

        Raises:
            ValueError: If the model predicts values, or only labels or margins, as a tree does.

        >>> x = np.linspace(-1, 1, 200)
        >>> bj.select([bj.Logistic(0.1)], (x, x > 0)).predict_proba([-1, 1]).round(1).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
        """
        self._require_models()
        loss = cast(Loss, self.loss)
        positions = range(len(self.fits)) if is_traced(self.index) else [int(self.index)]
        for position in positions:
            if not has_probabilities(self.classes[position], self.fits[position], loss):
                raise ValueError(
                    f"{printable(self.names[position])} gives no probabilities. Use `predict` or "
                    "`outputs`, or select among classifiers that do, such as bj.Logistic."
                )
        chances = probabilities(loss, self._scores(x))
        return chances if is_traced(chances) else np.asarray(chances)

    def log_odds(self, x: RawInput, label: RawInput) -> jax.Array:
        """The chosen classifier's log odds of one label. It is the score that `AUC` certifies."""
        self._require_models()
        if cast(Loss, self.loss).has_tags:
            raise ValueError("log_odds is for one label a row. `outputs` has each tag's score.")
        if (labels := cast(Loss, self.loss).labels) is None or label not in labels.values:
            known = "none" if labels is None else labels.values[:10]
            raise ValueError(f"{label!r} is not among the model's labels, which are {known}.")
        return self._run(x, lambda outputs: log_odds(outputs, labels.values.index(label)))

    def __getitem__(self, name: str | int) -> "Selection":
        """This result with another class as the choice, given by its name or its position.

        All the certificates hold at once, so you may pick any class, for any reason.
        """
        if isinstance(name, str) and name not in self.names:
            raise KeyError(f"There is no class named {name!r}. The names are {list(self.names)}.")
        position = self.names.index(name) if isinstance(name, str) else range(len(self.names))[name]
        if self._is_readable() and (cause := self.failures.get(self.names[position])):
            raise ValueError(printable(f"{self.names[position]} has no certificate. {cause}"))
        return self._choosing(jnp.array(position))

    def evaluate(self, data: RawInput) -> "pandas.DataFrame":
        """Measure every class's risk on test rows, and list it beside the class's bound.

        A test risk is an estimate: by chance alone it may lie above a bound that holds.

        Args:
            data: `(x, y)`: rows that `select` has not seen.

        Returns:
            The table of `to_frame` with one more column, `test`, which is NaN for a failed class.
            It is in the units of `bound`, and gives every row the same weight. If the loss clips
            the targets, `test_unclipped` has the same risk against the targets as they are.
        """
        self._require_models()
        frame, (x, y) = self.to_frame(), unpack_pair(data)
        is_mean_loss = self._measure is None or self._measure.reads == "losses"
        clips = is_mean_loss and isinstance(self.loss, ClippedLoss)
        risks = [
            (np.nan, np.nan) if name in self.failures or fit is None else self[name]._risks_on(x, y)
            for name, fit in zip(self.names, self.fits, strict=True)
        ]
        place = frame.columns.get_loc("bound") + 1
        for offset, column in enumerate(["test", "test_unclipped"][: 1 + clips]):
            frame.insert(place + offset, column, [each[offset] for each in risks])
        return frame

    def compare(self, *, delta: Scalar | None = None) -> Comparison:
        """Bound how far each class's model can be from the best, and find which may be the best.

        It needs the losses on validation rows, which `Holdout` and `select_losses` keep.

        Args:
            delta: The probability that the comparison is wrong; by default the result's own δ. It
                is a separate claim, so it holds together with the certificates with one minus the
                sum of the two.

        Returns:
            A `Comparison`. Its winner has the least regret, and need not have the least bound.

        >>> errors = np.arange(500) % np.array([[5], [50], [10]]) == 0
        >>> bj.select_losses(errors, model_axis=0).compare().contenders.tolist()
        [False, True, False]
        """
        return compare_candidates(self, delta)

    def certify_other(
        self,
        predict: Callable[[RawInput], RawInput],
        x: RawInput,
        *,
        delta: Scalar = 0.05,
        groups: RawInput = None,
    ) -> Certificate:
        """Certify the model that you really deploy, from how it agrees with this one (P3).

        It may be this model refitted on every row, distilled or quantised. No labels are needed.

        Args:
            predict: The other model's function from x to labels or values. For `Brier` it returns
                probabilities, as `predict_proba` does. Values count as clipped to the loss's range.
            x: Rows from the same distribution that neither model was trained or chosen on.
            delta: The probability of failure that this step adds to the result's own δ.
            groups: Each row's group, which is needed if the result was certified on groups.

        Returns:
            A `Certificate` of the other model's true risk, whose `delta` is the total.

        >>> x, new = np.linspace(0, 1, 2000), np.random.default_rng(0).uniform(size=5000)
        >>> result = bj.select([bj.Stumps()], (x, x > 0.5))
        >>> other = result.certify_other(lambda x: x > 0.51, new)
        >>> round(float(other.delta), 2), bool(result.bound + 0.005 < other.bound < 0.04)
        (0.1, True)
        """
        self._position("certify_other")
        self._require_models()
        if claim_of(self.certificate).subject is not None:
            raise ValueError(
                "certify_other is for a mean loss, and this result is for a measure or weights. "
                "Use bj.certify_predictions on labelled rows that neither model has seen."
            )
        if claim_of(self.certificate).period is not None:
            raise ValueError(
                "This certificate is for a period that has passed, so new rows cannot carry it to "
                "another model. Give that model's losses to bj.Monitor as they come."
            )
        refuse_without_triangle(loss := cast(Loss, self.loss))
        x = as_rows(x, has_parts=self._features.has_parts)
        outputs, groups = self.outputs(x), read_other_groups(self.certificate, groups, x)
        counted = self._seen.new_among(self._features.in_order(x), groups)
        return certify_other(self.certificate, loss, outputs, predict, x, delta, groups, counted)

    def simplest(self, tolerance: float, *, by: str = "empirical") -> "Selection":
        """This result with another choice: the simplest class within `tolerance` of the best.

        The simplest has the largest q, and then comes first. It keeps its own certificate.

        Args:
            tolerance: How much more risk is acceptable, in the loss's units.
            by: The risk to compare: `"empirical"` or `"bound"`.
        """
        enforce(
            [
                positive("tolerance", tolerance, or_zero=True),
                one_of("by", by, ("empirical", "bound")),
            ]
        )
        status = self.certificates.status
        risks = getattr(self.certificates, by)
        best = risks[choose(risks, self.weights, status)]
        index = choose(jnp.where(risks <= best + tolerance, 0.0, 1.0), self.weights, status)
        return self._choosing(index)

    def plot(self, ax: Axes = None) -> Axes:
        """Draw each class's empirical risk, penalty and certificate, and return the axes.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.
        """
        self._position("plot")
        return draw_selection(summarised(self), ax)

    def to_frame(self) -> "pandas.DataFrame":
        """The table as a pandas `DataFrame`, with a row for each class, indexed by name.

        Its columns are `q`, `empirical`, `penalty`, `bound`, `chosen` and `failure`; with `Gibbs`,
        also `posterior`; with `Occam`, `bits`; with folds, `cv_risk`; for a score, `score` and
        `score_bound`; and `criterion` if the least bound did not choose. Then comes a column for
        each term of the penalty. They are not capped, so for a vacuous bound their sum is larger.
        """
        self._position("to_frame")
        return as_frame(summarised(self))

    def save(self, path: str | os.PathLike[str], *, models: str = "auto") -> None:
        """Write this result to one file of arrays and JSON, for `bj.load`.

        The file is replaced whole or not at all. Your own functions are not written: `load` takes
        them again.

        Args:
            path: The file.
            models: `"auto"` leaves out each losing class's model if it holds rows, as a kernel's
                does, and keeps its line in the table. `"all"` writes every model.

        Raises:
            TypeError: If a part can be kept only by `pickle`, as a scikit-learn estimator can.
        """
        self._position("save")
        write_selection(self, path, models)

    def _choosing(self, index: jax.Array) -> "Selection":
        return dataclasses.replace(self, index=index, certificate=entry(self.certificates, index))

    def _risks_on(self, x: RawInput, y: Array) -> tuple[float, float]:
        """The test risk, with the targets clipped as the certificate clips them, and without."""
        outputs, loss = self.outputs(x), cast(Loss, self.loss)
        if self._measure is None and claim_of(self.certificate).subject is not None:
            raise ValueError(
                "The measure was your own code, which a file does not hold. Use "
                "bj.certify_predictions, whose `empirical` is the test value."
            )
        y = encoded(loss, y)
        values = np.asarray(read_outputs(Reading.of(self._measure, loss), loss, outputs, y)[0])
        hidden = np.zeros(len(y))
        if isinstance(loss, ClippedLoss):
            hidden = np.asarray(hidden_losses(loss, outputs, y), float)
        if self._measure is None:
            return float(values.mean(dtype=float)), float((values + hidden).mean())
        refuse_mask(self._measure)
        risk = measured(self._measure, x, y, values, loss.labels)
        belongs = self._measure.covariates(x) if isinstance(self._measure, Subgroup) else None
        hidden = hidden if belongs is None else hidden[np.asarray(belongs)]
        return risk, risk + hidden.sum() / max(len(hidden), 1)

    def _repr_html_(self) -> str | None:
        return as_html(summarised(self)) if self._is_readable() else None

    def __str__(self) -> str:
        if not self._is_readable():
            return (
                f"Selection(method={self.method!r}, classes={len(self.names)}, traced or batched)"
            )
        return as_text(summarised(self))

    def __repr__(self) -> str:
        return str(self)

    def _is_readable(self) -> bool:
        return isinstance(self.index, jax.Array | np.ndarray) and not (
            is_traced(self.index, self.certificates) or self.index.ndim
        )

    def _position(self, wanted: str) -> int:
        if is_traced(self.index) or np.ndim(self.index):
            raise TypeError(
                f"`{wanted}` needs one known choice, but this Selection is traced or batched. "
                "Use `index`, or take one of a batch with jax.tree.map(lambda a: a[i], result)."
            )
        return int(self.index)

    def _chosen(self, each: tuple[PyTree, ...], wanted: str) -> PyTree:
        self._require_models()
        layouts = (
            {(jax.tree.structure(t), *map(np.shape, jax.tree.leaves(t))) for t in each}
            if is_traced(self.index)
            else ()
        )
        if len(layouts) == 1:
            return jax.tree.map(lambda *leaves: jnp.asarray(leaves)[self.index], *each)
        return each[self._position(wanted)]

    def _require_models(self) -> None:
        if not self.fits:
            raise ValueError(
                "This Selection was made from losses alone, so it holds no model. Use its `index` "
                "to pick yours."
            )
        if self._is_readable() and self.classes[int(self.index)] is None:
            raise ValueError(
                f"The model of {printable(self.name)} lost, and was left out so as not to give "
                "rows away. To keep every model, call save(path, models='all') on the result of "
                "select, or pickle that result."
            )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_errors": tuple(map(without_values, self._errors))}

    def _run(self, x: RawInput, finish: Callable[[jax.Array], jax.Array]) -> jax.Array:
        self._require_models()

        def run(position: int) -> jax.Array:
            member, rows = self._class_and_rows(position, x)
            return finish(outputs_of(member, self.fits[position], rows))

        if not is_traced(self.index):
            return run(self._position("predict"))
        fitted = [position for position, fit in enumerate(self.fits) if fit is not None]
        branches = [functools.partial(run, position) for position in fitted]
        return jax.lax.switch(jnp.searchsorted(jnp.array(fitted), self.index), branches)

    def _scores(self, x: RawInput) -> jax.Array:
        """The outputs, or the scores behind them, as a `Learner`'s may only mark its label."""
        if not is_traced(self.index) and can(self.model_class, HasInnerValues):
            member, rows = self._class_and_rows(int(self.index), x)
            if can(member, HasInnerValues):
                own = member.inner_scores(self.params, rows)
                return self.outputs(x) if own is None else own
        return self.outputs(x)

    def _class_and_rows(self, position: int, x: RawInput) -> tuple[ModelClass, RawInput]:
        """A class as it was certified, and x as it takes it. Every prediction starts here."""
        member = self._certified_class(position)
        if self._features.preprocess is None:
            for guard in single_guards(self._guards[position : position + 1], WitnessGuard):
                guard.refuse_coarser_floats(x)
        return member, self._features.for_class(self.classes[position], x)


def entry(certificates: Certificate, index: jax.Array) -> Certificate:
    """One certificate of a batch."""
    leaves, structure = jax.tree.flatten(certificates)
    return jax.tree.unflatten(structure, _entries(leaves, index))


@compiled()
def _entries(leaves: list[jax.Array], index: jax.Array) -> list[jax.Array]:
    return [leaf[index] for leaf in leaves]


@compiled()
def choose(criterion: jax.Array, weights: Array, status: jax.Array) -> jax.Array:
    """Return the index of the certified class with the least criterion.

    A tie goes to the larger q, and then to the earlier class.
    """
    weighted = weights > 0
    eligible = weighted & (status == Status.OK)
    tied = jnp.where(eligible.any(), eligible, weighted)
    for rank in (jnp.nan_to_num(criterion, nan=jnp.inf), -weights):
        tied &= rank == jnp.where(tied, rank, jnp.inf).min()
    return jnp.argmax(tied)


def with_guards(result: Selection, guards: tuple[Guard | None, ...]) -> Selection:
    """The result, and its posterior, predicting through these guards."""
    guards += guards_for_loss(result.loss)
    if not any(guards):
        return result
    posterior = result.posterior and dataclasses.replace(result.posterior, _guards=guards)
    return dataclasses.replace(result, posterior=posterior, _guards=guards)
