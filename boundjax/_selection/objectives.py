"""Q(θ, f, S) for a training loop of your own, and the certificate of what it produced."""

from typing import Any

import jax
import jax.numpy as jnp

from boundjax._classes.normed import lipschitz_envelope
from boundjax._core.arrays import as_features, unpack_pair
from boundjax._core.family import Family, describe
from boundjax._core.keys import library_key
from boundjax._core.packing import pack, unpack
from boundjax._core.protocols import Data, HasSuprema, declared, on_host
from boundjax._core.rows import label_count_of
from boundjax._core.targets import classifies, encoded, resolve_loss, with_labels
from boundjax._pytree import PyTree, Scalar, is_traced, jit_by_type
from boundjax._requirements import enforce, number, probability
from boundjax._selection.assumptions import loss_assumptions
from boundjax._selection.select import refuse_unusable
from boundjax._selection.selection import entry
from boundjax._selection.srm import RAMP_NOTE, SRM, Sampling, certify_measurements, measure
from boundjax.bounds import Certificate, Status, rademacher_certificate
from boundjax.bounds._status import first_fault
from boundjax.losses import Loss, ZeroOne


def penalty(
    model_class: Any,
    params: PyTree,
    data: Any,
    *,
    n: Scalar | None = None,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: Any = None,
    draws: int = 64,
) -> jax.Array:
    """R̃(θ, f, S) = 2 R̂ + M √(2 (1 + 1/B) ln(1/(qδ)) / n), as a term to train with (R5, R7).

    It is an estimate and no certificate: see `certify_params`. It is never capped.

    Args:
        model_class: A class that `SRM` can use. If it has no radius, R̂ grows with the norm of
            `params`, and q falls (R7).
        params: The model.
        data: `(x, y)`: all the rows, or a minibatch. A traced y holds label indices, unless
            `labels` is given.
        n: The number of rows in all; by default, those in `data`.
        loss: By default, the one that the class names.
        q: The class's weight.
        delta: The probability with which the later certificate may fail.
        key: The source of the signs, for a class whose suprema are sampled.
        labels: As for `select`.
        draws: The number of sign vectors, for such a class.
    """
    setting = _setting(model_class, params, data, loss, labels, q, delta)
    return _terms(model_class, pack(params), *setting, n, q, delta, _sampling(key, draws))[1]


def objective(
    model_class: Any,
    params: PyTree,
    data: Any,
    *,
    n: Scalar | None = None,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: Any = None,
    draws: int = 64,
) -> jax.Array:
    """Q(θ, f, S): the mean surrogate loss on `data`, plus `penalty`, whose arguments it takes.

    >>> import boundjax as bj
    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> params = {"weights": jnp.zeros(1), "intercept": jnp.zeros(())}
    >>> gradient = jax.grad(objective, argnums=1)(bj.Logistic(1.0), params, (x, x[:, 0] > 0))
    >>> round(float(gradient["weights"][0]), 2)
    -0.5
    """
    setting = _setting(model_class, params, data, loss, labels, q, delta)
    return sum(_terms(model_class, pack(params), *setting, n, q, delta, _sampling(key, draws)))  # type: ignore


def certify_params(
    model_class: Any,
    params: PyTree,
    data: Any,
    *,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    labels: Any = None,
) -> Certificate:
    """Certify your own `params` on the very rows that they were trained on (R7).

    The certificate holds for all weights at once, so they may come from any loop, and a class's
    radius or penalty may have been tuned: the bound goes by the norm of `params`. Nothing else
    about the class (its bandwidth, scaling, depth or feature map) may depend on `data`, unless it
    is one of a countable set that `q` pays for.

    Args:
        model_class: `Linear`, `Logistic`, `Ridge`, `Kernel`, `MLP`, or a `Parametric` with a bound.
        params: The model.
        data: `(x, y)`: all the certifying rows.
        loss: By default, the one that the class names. A regression loss needs its range.
        q: The class's weight.
        delta: The probability with which the certificate may fail.
        labels: As for `select`.
    """
    if isinstance(model_class, HasSuprema):
        raise ValueError(
            f"certify_params cannot check that params lie in {describe(model_class)}. "
            "Use bj.select with method=bj.SRM(), which finds that class's exact minimiser."
        )
    data, loss, status = _setting(model_class, params, data, loss, labels, q, delta)
    certificate = _certify(model_class, pack(params), data, loss, status, q, delta)
    if not is_traced(certificate.status) and certificate.status != Status.OK:
        raise ValueError(
            f"params cannot be certified. {Status(int(certificate.status)).explanation}"
        )
    notes = [RAMP_NOTE] if isinstance(loss, ZeroOne) else []
    return certificate.assuming(*notes, *loss_assumptions(loss))


def _sampling(key: jax.Array | None, draws: int) -> Sampling:
    return Sampling(library_key(key, "signs"), draws)


def _setting(
    member: Any, params: PyTree, data: Any, loss: Any, labels: Any, q: Scalar, delta: Scalar
) -> tuple[Data, Loss, Any]:
    """The encoded rows, the settled loss, and the status of whatever is traced."""
    if on_host(member) or not hasattr(member, "apply"):
        raise TypeError(
            f"model_class must be a JAX class, such as bj.Logistic(1.0), not {member!r}."
        )
    name, loss = describe(member), resolve_loss(loss, [member])
    enforce([probability("delta", delta, 0.05), probability("q", q, 0.5, closed=True)])
    loss_valid = enforce(loss.requirements(), type(loss).__name__)
    member_valid = enforce(declared(member, "requirements", default=()), name)
    if declared(member, "reserve"):
        raise ValueError(
            f"{name} must first be shaped on rows that are not certified on. Pass "
            "`model_class.shape(reserved_rows, loss=loss)` in its place."
        )
    x, y = unpack_pair(data)
    x = as_features(x)
    if classifies(loss, [member], labels):
        count = label_count_of(lambda packed, x: member.apply(unpack(packed), x), pack(params), x)
        given = count if labels is None and loss.labels is None else labels
        loss = with_labels(loss, given, [y], {count})
    refuse_unusable(Family([member]), SRM(), loss)
    y = encoded(loss, y)
    status = first_fault(
        (enforce((jnp.isfinite(part), "") for part in (x, y) if is_traced(part)), Status.BAD_DATA),
        (loss_valid, Status.BAD_RANGE),
        (member_valid, Status.BAD_HYPERPARAMETER),
    )
    return (x, y), loss, status


@jit_by_type()
def _terms(
    member: Any,
    packed: PyTree,
    data: Data,
    loss: Loss,
    status: jax.Array,
    n: Scalar | None,
    q: Scalar,
    delta: Scalar,
    sampling: Sampling,
) -> tuple[jax.Array, jax.Array]:
    """The mean surrogate loss, and the penalty."""
    params, batch = unpack(packed), len(data[1])
    rows = batch if n is None else number("n", n)
    if isinstance(member, HasSuprema):
        complexity = member.suprema(data, loss=loss, **sampling.options).mean
        draws: float = sampling.draws
    else:
        loss = lipschitz_envelope(loss)
        capacity = member.capacity(params, data, loss=loss)
        complexity, draws, q = capacity.complexity, jnp.inf, q * capacity.weight
    low, high = loss.range
    # A complexity falls as 1/√rows, which carries a minibatch's to the whole sample.
    complexity = complexity * jnp.sqrt(batch / rows)
    terms = rademacher_certificate(
        low, complexity, n=rows, draws=draws, delta=delta, q=q, low=low, high=high
    ).terms
    risk = loss.surrogate(member.apply(params, data[0]), data[1]).mean()
    return risk, jnp.where(status == Status.OK, terms["complexity"] + terms["confidence"], jnp.inf)


@jit_by_type()
def _certify(
    member: Any, packed: PyTree, data: Data, loss: Loss, status: jax.Array, q: Scalar, delta: Scalar
) -> Certificate:
    covering = getattr(member, "covering_capacity", member.capacity)
    measured = measure(member, packed, data, covering(unpack(packed), data, loss=loss))
    status = jnp.where((q >= 0) & (q <= 1), status, Status.BAD_PRIOR)
    batch = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (measured, status, q))
    certificates = certify_measurements(
        *batch, len(data[1]), delta, *loss.range, inequality="sharp"
    )
    return entry(certificates, jnp.array(0))
