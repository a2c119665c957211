"""The result of a selection."""

import dataclasses
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._core.features import Features
from boundjax._core.packing import unpack
from boundjax._core.protocols import outputs_of, takes_raw_rows
from boundjax._pytree import PyTree, is_traced, pytree, static
from boundjax._report.charts import Axes, draw_selection
from boundjax._report.table import Row, Summary, as_frame, as_html, as_text
from boundjax._requirements import enforce, one_of, positive
from boundjax._selection.method import choose
from boundjax.bounds import Certificate, Status
from boundjax.losses import Loss

_RISK_NAMES = {
    "ZeroOne": "error rate",
    "Squared": "mean squared error",
    "Absolute": "mean absolute error",
}


@pytree
class Selection:
    """The chosen model, its certificate, and how every class did. Print it for a table.

    Attributes:
        index: The position of the chosen class.
        certificate: The chosen model's certificate.
        certificates: Every class's, as one batch. They all hold at once.
        weights: The prior q(θ).
        classes: Every class, as shaped by the `fit` rows.
        fits: Every class's model, or `None` for a class that threw.
        loss: The certified loss, with its labels or its range.
        posterior: With `Gibbs`, the `Posterior`.
        names: The classes' names.
        method: The method's name.
    """

    index: jax.Array
    certificate: Certificate
    certificates: Certificate
    weights: jax.Array
    classes: tuple[Any, ...]
    fits: tuple[PyTree, ...]
    loss: Loss | None
    posterior: Any
    names: tuple[str, ...] = static()
    method: str = static()
    _errors: tuple[str | None, ...] = static()
    _features: Features = static()

    @property
    def bound(self) -> jax.Array:
        """With probability at least 1 − δ, the chosen model's true risk is at most this."""
        return self.certificate.bound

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
    def model_class(self) -> Any:
        """The chosen class, as shaped by the `fit` rows."""
        return self._chosen(self.classes, "model_class")

    @property
    def params(self) -> PyTree:
        """The chosen model. Under `jit`, the classes must all have params of one shape."""
        return unpack(self._chosen(self.fits, "params"))

    @property
    def failures(self) -> dict[str, str]:
        """Why each class that has no certificate has none, by its name."""
        statuses = np.asarray(self.certificates.status).tolist()
        return {
            name: error or Status(status).explanation
            for name, error, status in zip(self.names, self._errors, statuses, strict=True)
            if status != Status.OK
        }

    def predict(self, x: Any) -> Any:
        """The chosen model's labels, as y spelled them, or its values, clipped to the range.

        Text cannot be traced, so under `jit` text labels come as their indices.
        """
        predictions = self._run(x, decode=True)
        assert self.loss is not None
        if self.loss.labels is not None:
            return self.loss.labels.spell(predictions)
        return predictions if is_traced(predictions) else np.asarray(predictions)

    def outputs(self, x: Any) -> jax.Array:
        """The chosen model's scores or values, before the loss decodes them."""
        return self._run(x, decode=False)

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
        return dataclasses.replace(self, index=index, certificate=entry(self.certificates, index))

    def plot(self, ax: Axes = None) -> Axes:
        """Draw each class's empirical risk, penalty and certificate, and return the axes.

        Args:
            ax: The matplotlib axes to draw on. By default, those of a new figure.
        """
        self._position("plot")
        return draw_selection(self._summary(), ax)

    def to_frame(self) -> Any:
        """The table as a pandas `DataFrame`, with a row for each class, indexed by name.

        Its columns are `q`, `empirical`, `penalty`, `bound`, `chosen` and `failure`; with `Gibbs`,
        also `posterior`.
        """
        self._position("to_frame")
        return as_frame(self._summary())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to one file of arrays and JSON, for `bj.load`.

        The file is replaced whole or not at all. Your own functions are not written: `load` takes
        them again.

        Raises:
            TypeError: If a part can be kept only by `pickle`, as a scikit-learn estimator can.
        """
        from boundjax._selection.saving import save  # that module builds a Selection

        self._position("save")
        save(self, path)

    def _repr_html_(self) -> str | None:
        return as_html(self._summary()) if self._is_readable() else None

    def __str__(self) -> str:
        if not self._is_readable():
            return (
                f"Selection(method={self.method!r}, classes={len(self.names)}, traced or batched)"
            )
        return as_text(self._summary())

    def __repr__(self) -> str:
        return str(self)

    def _is_readable(self) -> bool:
        return isinstance(self.index, jax.Array | np.ndarray) and not (
            is_traced(self.index, self.certificates) or self.index.ndim
        )

    def _summary(self) -> Summary:
        failures = self.failures
        columns = (
            np.asarray(c).tolist() for c in (self.weights, self.empirical_risks, self.bounds)
        )
        shares = [None] * len(self.names)
        if self.posterior is not None:
            shares = np.asarray(self.posterior.class_weights).tolist()
        rows = tuple(
            Row(name, q, empirical, bound, failures.get(name), share)
            for name, q, empirical, bound, share in zip(self.names, *columns, shares, strict=True)
        )
        certificate = self.certificate
        heading = f"{self.method} ({certificate.theorem}) on {int(certificate.n):,} certifying rows"
        risk = _RISK_NAMES.get(type(self.loss).__name__, "risk")
        clipping = ""
        if ends := getattr(self.loss, "ends", None):
            clipping = " (with values clipped to [{:g}, {:g}])".format(*map(float, ends))
        return Summary(heading, rows, int(self.index), certificate.sentence(risk + clipping), risk)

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

    def _run(self, x: Any, *, decode: bool) -> jax.Array:
        self._require_models()

        def run(position: int) -> jax.Array:
            member = self.classes[position]
            read = self._features.raw if takes_raw_rows(member) else self._features.numeric
            outputs = outputs_of(member, self.fits[position], read(x))
            if not decode:
                return outputs
            decoded = self.loss.decode(outputs)  # type: ignore[union-attr]
            return decoded[:, 0] if decoded.shape[1:] == (1,) else decoded

        if not is_traced(self.index):
            return run(self._position("predict"))
        fitted = [position for position, fit in enumerate(self.fits) if fit is not None]
        branches = [lambda position=position: run(position) for position in fitted]
        return jax.lax.switch(jnp.searchsorted(jnp.array(fitted), self.index), branches)


def entry(certificates: Certificate, index: jax.Array) -> Certificate:
    """One certificate of a batch."""
    leaves, structure = jax.tree.flatten(certificates)
    return jax.tree.unflatten(structure, _entries(leaves, index))


@jax.jit
def _entries(leaves: list[jax.Array], index: jax.Array) -> list[jax.Array]:
    return [leaf[index] for leaf in leaves]
