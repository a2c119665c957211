"""A bound on the true risk, with everything needed to explain it and to compute it again."""

import dataclasses
import textwrap
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from boundjax._numerics.compiling import compiled
from boundjax._numerics.messages import printable
from boundjax._numerics.pytrees import PyTree, pytree, static
from boundjax._numerics.rounding import as_float, round_down
from boundjax._numerics.status import Status
from boundjax.bounds._amendments import AMENDMENTS, amended, amendments_text, clipped_range
from boundjax.bounds._claim import Claim
from boundjax.bounds._json import decode, encode
from boundjax.bounds._setting import Conclusion, check
from boundjax.bounds._text import format_confidence, format_down, format_up
from boundjax.bounds._theorems import INDEPENDENT, Theorem, find_theorem, is_built_in, theorem_name

_FIELDS = ("n", "delta", "low", "high")
_COPIED = (
    "Or else the rows are copies of such draws, of which no two are equal, and the copying did not "
    "look at their values (for recall, specificity, balanced accuracy or AUC, only at labels)."
)


@pytree
class Certificate:
    """A guarantee: with probability at least 1 − `delta`, the true risk is at most `bound`.

    The true risk is the model's expected loss on a new row. The certifying rows are those from
    which the bound was computed. A certificate is *vacuous* if its bound is no better than `high`,
    and *void* if a check of its inputs failed. Print it to see how the bound arose.

    Attributes:
        bound: The certified risk, rounded up; `high` if it is vacuous or void. Only the term
            `"clipping"` can take it higher. Lower is always better: for a score such as recall,
            it bounds 1 less the score. See `score_bound`.
        empirical: The mean loss on the certifying rows, rounded up.
        n: The number of certifying rows, or of groups if the rows come in groups.
        delta: The chance that the certificate fails.
        status: A `Status`; any but `OK` voids the certificate.
        low: The least value of the loss.
        high: The greatest value of the loss.
        inputs: The theorem's other arguments, by name.
        terms: What the theorem adds to `empirical`, before the cap at `high`.
        shares: How much of `delta` each step of this bound spends.
        theorem: The theorem's label in docs/theory.md, such as `"V3 binomial"`, or your own.
        assumptions: What must be true for the bound to hold.

    >>> certificate = bj.certify([False] * 20, delta=0.05)
    >>> certificate.sentence()
    'With confidence 95%, the true risk is at most 0.1392.'
    """

    bound: jax.Array
    empirical: jax.Array
    n: jax.Array
    delta: jax.Array
    status: jax.Array
    low: jax.Array
    high: jax.Array
    inputs: dict[str, jax.Array]
    terms: dict[str, jax.Array]
    shares: dict[str, jax.Array]
    theorem: str = static()
    assumptions: tuple[str, ...] = static(default=())
    _claim: Claim | None = static(default=None, kw_only=True)

    @property
    def score_bound(self) -> jax.Array | None:
        """For a score such as recall, the least that it can be, rounded down; otherwise `None`."""
        is_score = claim_of(self).is_score
        return _least_score(self.bound, self.low, self.high) if is_score else None

    def voided(self, status: ArrayLike) -> "Certificate":
        """Mark the certificate as failed, if a check of your own did not pass.

        Args:
            status: The result of the check, as a `Status`. It may be traced.

        Returns:
            A copy whose bound is `high` unless `status` is `OK`. An earlier failure is kept.
        """
        bound, cause = _void(self.bound, self.high, self.status, status)
        return dataclasses.replace(self, bound=bound, status=cause)

    def assuming(self, *sentences: str) -> "Certificate":
        """Record further conditions on which the bound depends.

        Args:
            *sentences: The conditions, in words.

        Returns:
            A copy with the sentences added to `assumptions`.
        """
        assumptions = tuple(dict.fromkeys(self.assumptions + sentences))
        return dataclasses.replace(self, assumptions=assumptions)

    def recompute(self) -> jax.Array:
        """Compute the bound again from the stored inputs, to check it.

        Returns:
            The bound, or `high` if the certificate is void.
        """
        return _recompute(self)

    def to_json(self) -> str:
        """Return the certificate as strict JSON, with everything that `recompute` needs."""
        return encode(vars(self))

    @classmethod
    def from_json(cls, text: str) -> "Certificate":
        """Read a certificate that was exported. Call `recompute` to check its stored bound.

        Args:
            text: What `to_json` returned.

        Returns:
            The certificate.

        >>> text = bj.certify([False] * 20).to_json()
        >>> bj.bounds.format_up(bj.Certificate.from_json(text).recompute())
        '0.1392'
        """
        return cls(**decode(text))

    def sentence(self, risk: str = "risk") -> str:
        """State the claim in one plain sentence, for a report or a log.

        Args:
            risk: What to call the quantity that is bounded, such as `"error rate"`.

        Returns:
            The sentence. For a void certificate it gives the cause and the remedy.
        """
        if not self._is_readable():
            return repr(self)
        status, claim, n = Status(int(self.status)), claim_of(self), int(self.n)
        if status != Status.OK:
            cause, remedy = status.explanation.rstrip(".").split(". ", 1)
            return f"The certificate is void ({status.name}): {_lower(cause)}; {_lower(remedy)}."
        limit = f"at most {format_up(self.bound)}"
        if self.score_bound is not None:
            limit = f"at least {format_down(self.score_bound)}"
        subject = claim.subject or f"the {'expected' if claim.period else 'true'} {risk}"
        subject += f" {claim.period}" if claim.period else ""
        if (clipped := clipped_range(self.assumptions)) and "clipped" not in subject:
            subject += f" (with values clipped to {clipped})"
        text = f"With confidence {format_confidence(self.delta)}, {subject} is {limit}"
        if claim.unit == "groups":
            text += " for a random row of a new group"
        if self._claim is not None and n:
            text += f" ({n:,} {claim.unit.removesuffix('s') if n == 1 else claim.unit})"
        if (cap := self.inputs.get("heaviest")) is not None and n:
            text += (
                ", with each label's weights cut to the heaviest among its rows"
                if np.ndim(cap)
                else f", with weights cut to {float(cap):g}, the heaviest among those"
            )
        if float(self.bound) - float(self.inputs.get("clipping", 0)) >= float(self.high):
            why = "the score is never lower" if claim.is_score else "the loss is never larger"
            is_short = claim.shortage is not None and (n == 0 or float(self.bound) == np.inf)
            text += f", which is vacuous: {claim.shortage if is_short else why}"
        after = " It promises nothing after that period." if claim.period else ""
        return printable(f"{text}{claim.proviso}.{after}{amendments_text(self.inputs)}")

    def __str__(self) -> str:
        if not self._is_readable():
            return repr(self)
        rows = [
            ("theorem", theorem_name(self.theorem)),
            ("n", f"{int(self.n)} certifying {claim_of(self).unit}"),
            ("loss range", f"[{float(self.low):g}, {float(self.high):g}]"),
            *(
                (name, _plain(value))
                for name, value in self.inputs.items()
                if not np.ndim(value) and name != "clipping"
            ),
            ("empirical", f"{float(self.empirical):.4g}"),
            *((f"+ {name}", f"{float(value):.4g}") for name, value in self.terms.items()),
            ("δ", f"{float(self.delta):g}"),
            *((f"  for {name}", f"{float(value):.4g}") for name, value in self.shares.items()),
            *(("assumes", sentence) for sentence in self.assumptions),
        ]
        width = max(len(name) for name, _ in rows) + 4
        lines = (
            textwrap.fill(
                text, 96, initial_indent=f"  {name}".ljust(width), subsequent_indent=" " * width
            )
            for name, text in rows
        )
        return "\n".join([self.sentence(), *lines])

    def __repr__(self) -> str:
        names = ("bound", "empirical", "n", "delta", "status")
        shown = {name: _plain(getattr(self, name)) for name in names}
        if self._is_readable():
            shown |= {"bound": format_up(self.bound), "status": Status(int(self.status)).name}
        claim = claim_of(self)
        about = {"of": claim.subject, "clipped_to": clipped_range(self.assumptions)}
        about["period"] = claim.period
        about["per"] = "group" if claim.unit == "groups" else None
        shown |= {name: repr(text) for name, text in about.items() if text}
        fields = ", ".join(f"{name}={text}" for name, text in shown.items())
        return f"Certificate(theorem={self.theorem!r}, {fields})"

    def _is_readable(self) -> bool:
        """Whether this is one certificate of known values: no batch, tracer or placeholder."""
        scalars = (self.bound, self.empirical, self.n, self.delta, self.status, self.low, self.high)
        return (
            all(_is_number(leaf) and np.ndim(leaf) == 0 for leaf in scalars)
            and all(map(_is_number, jax.tree.leaves(self)))
            and jnp.issubdtype(np.asarray(self.status).dtype, jnp.integer)
            and 0 <= int(self.status) < len(Status)
            and (int(self.status) != Status.OK or 0 < float(self.delta) < 1)
        )


def certify_by(label: str, empirical: ArrayLike, **numbers: ArrayLike) -> Certificate:
    """The certificate by the theorem with this label."""
    return apply_theorem(label, find_theorem(label), empirical, numbers)


def apply_theorem(
    label: str, theorem: Theorem, empirical: ArrayLike, numbers: Mapping[str, ArrayLike]
) -> Certificate:
    """Check the numbers, derive the bound, and record all that is needed to derive it again."""
    inputs = {name: _as_input(value) for name, value in numbers.items() if name not in _FIELDS}
    q, low, high = numbers.get("q", 1.0), numbers.get("low", 0.0), numbers.get("high", 1.0)
    setting = check(empirical, numbers["n"], numbers["delta"], q, low, high)
    found = theorem.derive(setting, **{name: inputs[name] for name in inputs if name != "q"})
    if not isinstance(found, Conclusion):
        raise TypeError(f"The theorem {label!r} must return `setting.conclude(bound)`.")
    return Certificate(
        bound=found.bound,
        status=found.status,
        inputs=inputs | ({"q": as_float(q)} if "q" in inputs else {}),
        terms=found.terms,
        shares=found.shares,
        theorem=label,
        assumptions=(INDEPENDENT, *theorem.assumptions),
        _claim=None,
        **found.reported,
    )


def _as_input(value: ArrayLike) -> jax.Array:
    """An array of integers or of default floats, which is how JSON brings it back."""
    array = jnp.asarray(value)
    return array if jnp.issubdtype(array.dtype, jnp.integer) else as_float(array)


def claim_of(certificate: Certificate) -> Claim:
    return certificate._claim or Claim()


def restated(certificate: Certificate, **words: PyTree) -> Certificate:
    """The same certificate, with these fields of its `Claim` changed."""
    return dataclasses.replace(
        certificate, _claim=dataclasses.replace(claim_of(certificate), **words)
    )


def under_both_readings(readings: Sequence[Certificate], copies: int) -> Certificate:
    """A certificate that holds whether repeated rows are independent draws or copies (D2).

    Args:
        readings: The certificate on all the rows and, if some were left out, that on the others.
        copies: How many rows were left out.
    """
    if len(readings) == 1:
        return readings[0]
    with_copies, without = readings
    inputs = {"copies": copies, "bound_with_copies": with_copies.bound}
    both = _with_amendment(without, inputs, "repeats").voided(with_copies.status)
    first, *others = both.assumptions
    return dataclasses.replace(both, assumptions=(first, _COPIED, *others))


def allowing_for_clipping(
    certificate: Certificate, rows: ArrayLike, excess: ArrayLike | None
) -> Certificate:
    """Say how many certifying rows were clipped, and add their mean `excess` loss, if any (D3)."""
    inputs = {"clipped_rows": rows} | ({} if excess is None else {"clipping": excess})
    return _with_amendment(certificate, inputs, None if excess is None else "clipping")


def _with_amendment(
    certificate: Certificate, inputs: dict[str, PyTree], term: str | None
) -> Certificate:
    bound, rise, inputs = _amend(certificate.bound, certificate.status, inputs)
    terms = certificate.terms | ({} if term is None else {term: rise})
    return dataclasses.replace(
        certificate, bound=bound, inputs=certificate.inputs | inputs, terms=terms
    )


@compiled()
def _amend(
    bound: jax.Array, status: jax.Array, inputs: dict[str, jax.Array]
) -> tuple[jax.Array, jax.Array, dict[str, jax.Array]]:
    inputs = {name: jnp.broadcast_to(value, bound.shape) for name, value in inputs.items()}
    raised = jnp.where(status == 0, amended(bound, inputs), bound)
    return raised, inputs.get("clipping", jnp.where(raised > bound, raised - bound, 0)), inputs


@compiled()
def _least_score(bound: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    score = round_down(round_down(high - bound, 1) + low, 1)
    # A broken range has no finite end, and then nothing is known of the score.
    return jnp.where(jnp.isfinite(high), jnp.maximum(score, low), -jnp.inf)


@compiled()
def _void(
    bound: jax.Array, high: jax.Array, own: jax.Array, new: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    status = jnp.where(own == 0, jnp.asarray(new, jnp.int32), own)
    return jnp.where(status == 0, bound, high), status


def _is_number(leaf: PyTree) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return False
    is_array = isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array)
    return is_array and np.asarray(leaf).dtype.kind in "iuf"


def _plain(leaf: PyTree) -> str:
    if not _is_number(leaf):
        return repr(leaf)
    array = np.asarray(leaf)
    if array.ndim or array.dtype.kind != "f":
        return np.array2string(array, precision=4, threshold=6, separator=", ")
    return f"{float(array):.4g}"


def _lower(clause: str) -> str:
    return clause[0].lower() + clause[1:]


def rank_by_bound(certificates: Certificate) -> jax.Array:
    """A sort key: the bound, with ties between vacuous bounds broken by the empirical risk."""
    excess = certificates.empirical - certificates.low
    # With no upper end to add the excess to, the bound alone counts, unless all are vacuous.
    base = jnp.where(jnp.isinf(certificates.bound).all(), 0, certificates.bound)
    return base + jnp.where(certificates.bound < certificates.high, 0, excess)


def penalty_alone(certificates: Certificate) -> jax.Array:
    """The bound that each theorem would give to a model whose loss is `low` on every row."""
    if not is_built_in(certificates.theorem):
        return certificates.low
    inputs = _own_inputs(certificates)
    if "errors" in inputs:
        inputs["errors"] = jnp.zeros_like(inputs["errors"])
    if "histogram" in inputs:
        inputs["histogram"] = jnp.zeros_like(inputs["histogram"]).at[..., 0].set(certificates.n)
    return _recompute(dataclasses.replace(certificates, empirical=certificates.low, inputs=inputs))


def _recompute(certificate: Certificate) -> jax.Array:
    # A user's theorem travels as an argument, so that `compiled` never runs a stale trace of it.
    label = certificate.theorem
    return _derive_again(certificate, None if is_built_in(label) else find_theorem(label))


@compiled("theorem")
def _derive_again(certificate: Certificate, theorem: Theorem | None) -> jax.Array:
    if jnp.ndim(certificate.empirical):
        return jax.vmap(lambda each: _derive_again(each, theorem))(certificate)
    label = certificate.theorem
    numbers = _own_inputs(certificate) | {name: getattr(certificate, name) for name in _FIELDS}
    again = apply_theorem(label, theorem or find_theorem(label), certificate.empirical, numbers)
    again = again.voided(certificate.status)
    return jnp.where(again.status == 0, amended(again.bound, certificate.inputs), again.bound)


def _own_inputs(certificate: Certificate) -> dict[str, jax.Array]:
    """The inputs that the theorem itself takes."""
    return {name: value for name, value in certificate.inputs.items() if name not in AMENDMENTS}
