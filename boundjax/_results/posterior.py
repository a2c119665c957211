"""The Gibbs posterior over classes and models: weights, evidences, draws and averages."""

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.capabilities import innermost
from boundjax._contracts.outputs import as_spelled, decoded
from boundjax._contracts.protocols import ModelClass
from boundjax._data.features import Features
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import PyTree, RawInput, is_traced, pytree, static
from boundjax._numerics.requirements import enforce
from boundjax._results.guards import Guard, as_certified
from boundjax._results.privacy import without_values
from boundjax._results.selection import Selection, entry
from boundjax._sampling.averaging import average_outputs, certify_average, pooled_outputs
from boundjax._sampling.scored import ScoredParticles, certify_particles
from boundjax.bounds import MEAN_RISK, Certificate, Status
from boundjax.losses import Loss


@pytree
class Posterior:
    """A distribution over classes and models that favours those with a low training loss.

    `bj.gibbs` returns it. Use it to compare classes, to predict by averaging, or to draw a model.
    It gives a model g a weight proportional to prior(g) · exp(−β · total loss of g), and is stored
    as a weighted sample of models, called particles. The loss is always the certified one, in its
    own units. A class's *evidence* is the mean of that exponential under the class's prior.

    `expected_certificate`, `average_certificate`, the certificates of all draws and those of the
    `Selection` that holds this posterior all hold together with probability 1 − δ, at every β.

    Attributes:
        beta: The inverse temperature β, as given or as chosen.
        class_weights: Each class's probability, proportional to its prior weight times its
            evidence.
        log_evidence: The logarithm of each class's evidence. It is exact for `Finite`, `Stumps`
            and partitions. Otherwise it is the logarithm of an unbiased estimate, and so tends to
            be too low.
        evidence_error: The estimated standard error of `log_evidence`; 0 where it is exact. From
            about 1 upwards the estimate may be far too low, and by much more than this.
        effective_sample_size: For each class, how many equally weighted particles its sample is
            worth.
        acceptance: The share of each class's Metropolis moves that were accepted; 1 if none ran.
        expected_certificate: The certificate of the mean risk over draws. It does not cover any
            single draw.
        weights: The probability of each particle, with a row for each class.
        particles: Each class's models, stacked on axis 0, or `None` if the class raised an error.
        classes: Every class, after any preparation on the reserved rows.
        loss: The certified loss, with its labels or its range.
        names: The classes' names.
        samplers: How each class's particles were made.

    >>> x = np.linspace(0, 1, 1000)
    >>> cuts = bj.Finite(lambda cut, x: x[:, 0] - cut, np.array([0.25, 0.5, 0.75]))
    >>> posterior = bj.gibbs([cuts], (x, x > 0.5), beta=1.0, loss=bj.losses.ZeroOne())
    >>> posterior.predict([0.4, 0.6]).tolist(), bool(posterior.expected_certificate.bound < 0.02)
    ([False, True], True)
    """

    beta: jax.Array
    class_weights: jax.Array
    log_evidence: jax.Array
    evidence_error: jax.Array
    effective_sample_size: jax.Array
    acceptance: jax.Array
    expected_certificate: Certificate
    weights: jax.Array
    particles: tuple[PyTree, ...]
    classes: tuple[ModelClass, ...]
    loss: Loss
    _scored: ScoredParticles
    _tandem: Certificate | None
    names: tuple[str, ...] = static()
    samplers: tuple[str, ...] = static()
    _errors: tuple[str | None, ...] = static()
    _features: Features = static()
    _guards: tuple[Guard | None, ...] = static(default=())

    @property
    def average_certificate(self) -> Certificate:
        """The certificate of `predict`.

        For a convex loss, its bound is that of `expected_certificate`. For a majority vote it is
        twice that, by the factor-two bound (G5).
        """
        return certify_average(self.expected_certificate, self.loss)

    @property
    def tandem_certificate(self) -> Certificate:
        """Another certificate of the majority vote, from how often two voters err together.

        This is the tandem bound (G5), and holds with probability 1 − δ. If you also report another
        certificate of the same posterior, the two hold together with probability 1 − 2δ.
        """
        if self._tandem is None:
            raise ValueError(
                "The tandem bound needs the loss ZeroOne, and classes whose models are all listed "
                "in advance, such as Finite. Use average_certificate."
            )
        return self._tandem

    def predict(self, x: RawInput) -> RawInput:
        """Predict for the rows `x` by the particles' weighted vote or average.

        Returns:
            Labels in the form that y had, or values clipped to the loss's range.
        """
        return as_spelled(self.loss, decoded(self.loss, self.outputs(x)))

    def outputs(self, x: RawInput) -> jax.Array:
        """Compute the averaged outputs for the rows `x`, in the form that the loss scores.

        Returns:
            The average for each row. For a vote, it is the logarithm of each label's share.
        """
        parts = []
        for position, models in enumerate(self.particles):
            if models is not None and (is_traced(self.weights) or self.class_weights[position] > 0):
                member, name = self.classes[position], self.names[position]
                rows = self._features.for_class(member, x)
                member, rows = innermost(as_certified(self._guards, position, member, name), rows)
                parts.append(
                    pooled_outputs(member, models, self.weights[position], self.loss, rows)
                )
        if not parts:
            raise ValueError("Every class of this posterior is void, so it cannot predict.")
        return average_outputs(parts, self.loss)

    def sample(self, key: jax.Array | None = None) -> Selection:
        """Draw one model from the posterior, with a certificate of its own.

        Args:
            key: A JAX key; `None` is a fixed one.

        Returns:
            A `Selection` whose `index` is the class that was drawn. Its other rows hold one draw
            from each of the other classes.
        """
        index, columns, certificates = _draw(
            self._scored, self.beta, library_key(key, "posterior draw")
        )
        certificates = certificates.assuming(
            *(text for text in self.expected_certificate.assumptions if text != MEAN_RISK)
        )
        return Selection(
            index=index,
            certificate=entry(certificates, index),
            certificates=certificates,
            weights=jnp.asarray(self._scored.q),
            classes=self.classes,
            fits=picked(self.particles, columns),
            loss=self.loss,
            posterior=self,
            names=self.names,
            method="Gibbs",
            _errors=self._errors,
            _features=self._features,
            _guards=self._guards,
        )

    def class_weights_at(self, betas: RawInput) -> jax.Array:
        """Compute the class weights at other inverse temperatures, without sampling again.

        They are exact where `log_evidence` is. Elsewhere the particles are reweighted, which is
        reliable only near `beta`.

        Args:
            betas: A list of values of β, each finite and at least 0.

        Returns:
            An array of shape `[len(betas), classes]`.
        """
        betas = jnp.asarray(betas, float) if is_traced(betas) else np.asarray(betas, float)
        valid = (betas >= 0) & (betas < np.inf)
        enforce([(betas.ndim == 1, "betas must be a list of numbers."), (valid, _BAD_BETAS)])
        return _class_weights_at(self._scored, betas)

    def __str__(self) -> str:
        if not isinstance(self.beta, jax.Array | np.ndarray) or is_traced(self) or self.beta.ndim:
            return f"Posterior(classes={len(self.names)}, traced or batched)"
        header = ("class", "weight", "ln evidence", "±", "ESS", "accepted", "sampler")
        columns = (
            self.class_weights,
            self.log_evidence,
            self.evidence_error,
            self.effective_sample_size,
            self.acceptance,
        )
        cells = [header]
        for position, name in enumerate(self.names):
            status = Status(int(self._scored.status[position]))
            numbers = (
                format(float(column[position]), style)
                for column, style in zip(columns, (".4f", ".2f", ".2f", ".1f", ".2f"), strict=True)
            )
            sampler = self.samplers[position] if status == Status.OK else f"failed: {status.name}"
            cells.append((printable(name), *numbers, sampler))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = (
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), sampler])
            for name, *numbers, sampler in cells
        )
        heading = f"Gibbs posterior at β = {float(self.beta):.4g}, on {self._scored.rows:,} rows"
        return "\n".join(
            [heading, *lines, self.expected_certificate.sentence("mean risk of draws")]
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_errors": tuple(map(without_values, self._errors))}

    def __repr__(self) -> str:
        return str(self)


_BAD_BETAS = "Each of betas must be finite and at least 0."


@compiled()
def picked(particles: tuple[PyTree, ...], columns: jax.Array) -> tuple[PyTree, ...]:
    """One model of each class."""
    return tuple(
        jax.tree.map(lambda leaf, position=position: leaf[columns[position]], models)
        for position, models in enumerate(particles)
    )


@compiled()
def _draw(
    scored: ScoredParticles, beta: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array, Certificate]:
    class_key, model_key = jax.random.split(key)
    within, _, class_weights = scored.tilted(beta)
    columns = jax.random.categorical(model_key, within - within.max(axis=1, keepdims=True))
    index = jax.random.categorical(class_key, jnp.log(class_weights))
    return index, columns, certify_particles(scored, columns)


@compiled()
def _class_weights_at(scored: ScoredParticles, betas: jax.Array) -> jax.Array:
    return jax.lax.map(lambda beta: scored.tilted(beta)[2], betas)
