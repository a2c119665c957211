"""Q(θ, f, S) for a training loop of your own, and the certificate of what it produced."""

from typing import cast

import jax
import jax.numpy as jnp

from boundjax._api.select import refuse_unusable
from boundjax._classes.normed import lipschitz_envelope
from boundjax._contracts.capabilities import (
    can,
    on_host,
    requirements_of,
    reserve_of,
)
from boundjax._contracts.family import Family, describe
from boundjax._contracts.protocols import CoversAnyNorm, Data, HasCapacity, HasSuprema, ModelClass
from boundjax._data.arrays import unpack_pair
from boundjax._data.estimators import earlier_fits
from boundjax._data.problem import Sample, read_sample
from boundjax._data.suspicions import warn_if_copied
from boundjax._methods.srm import RAMP_NOTE, SRM, SignDraws, certify_measurements, measure
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.packing import pack, unpack
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar, is_traced
from boundjax._numerics.requirements import enforce, number, probability
from boundjax._numerics.settings import full_precision
from boundjax._numerics.status import first_fault
from boundjax._results.assumptions import assumptions_for
from boundjax._results.selection import entry
from boundjax.bounds import Certificate, Status, rademacher_certificate
from boundjax.losses import Loss


def penalty(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    n: Scalar | None = None,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: RawInput = None,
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
    sample = _read(model_class, params, data, loss, labels, q, delta)
    return _terms(model_class, pack(params), *sample, n, q, delta, _sampling(key, draws))[1]


def objective(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    n: Scalar | None = None,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: RawInput = None,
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
    sample = _read(model_class, params, data, loss, labels, q, delta)
    return sum(_terms(model_class, pack(params), *sample, n, q, delta, _sampling(key, draws)))  # type: ignore


def certify_params(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    labels: RawInput = None,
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
    if can(model_class, HasSuprema):
        raise ValueError(
            f"certify_params cannot check that params lie in {describe(model_class)}. "
            "Use bj.select with method=bj.SRM(), which finds that class's exact minimiser."
        )
    data, loss, status = _read(model_class, params, data, loss, labels, q, delta)
    warn_if_copied([data])
    certificate = _certify(model_class, pack(params), data, loss, status, q, delta)
    if not is_traced(certificate.status) and certificate.status != Status.OK:
        raise ValueError(
            f"params cannot be certified. {Status(int(certificate.status)).explanation}"
        )
    notes = [RAMP_NOTE] if loss.is_zero_one else []
    notes += earlier_fits({"model_class": model_class}, warns=False)
    return certificate.assuming(*notes, *assumptions_for(loss, [model_class]))


def _sampling(key: jax.Array | None, draws: int) -> SignDraws:
    return SignDraws(library_key(key, "signs"), draws)


def _read(
    member: ModelClass,
    params: PyTree,
    data: RawInput,
    loss: Loss | None,
    labels: RawInput,
    q: Scalar,
    delta: Scalar,
) -> Sample:
    if on_host(member) or not can(member, ModelClass):
        raise TypeError(
            f"model_class must be a JAX class, such as bj.Logistic(1.0), not {member!r}."
        )
    enforce([probability("q", q, 0.5, closed=True)])
    family = Family([member])
    if reserve_of(member):
        raise ValueError(
            f"{family.names[0]} must first be shaped on rows that are not certified on. Pass "
            "`model_class.shape(reserved_rows, loss=loss)` in its place."
        )
    sample = read_sample(
        unpack_pair(data), member.apply, params, family, loss=loss, labels=labels, delta=delta
    )
    refuse_unusable(family, SRM(), sample.loss)
    status = first_fault(
        (sample.status == Status.OK, sample.status),
        (enforce(requirements_of(member)), Status.BAD_HYPERPARAMETER),
    )
    return sample._replace(status=status)


@compiled()
def _terms(
    member: ModelClass,
    packed: PyTree,
    data: Data,
    loss: Loss,
    status: jax.Array,
    n: Scalar | None,
    q: Scalar,
    delta: Scalar,
    sampling: SignDraws,
) -> tuple[jax.Array, jax.Array]:
    """The mean surrogate loss, and the penalty."""
    params, batch = unpack(packed), len(data[1])
    rows = batch if n is None else number("n", n)
    if can(member, HasSuprema):
        complexity: Scalar = member.suprema(data, loss=loss, **sampling.options).mean
        draws: float = sampling.draws
    else:
        loss = lipschitz_envelope(loss)
        capacity = cast(HasCapacity, member).capacity(params, data, loss=loss)
        complexity, draws, q = capacity.complexity, jnp.inf, q * capacity.weight
    low, high = loss.range
    # A complexity falls as 1/√rows, which carries a minibatch's to the whole sample.
    complexity = complexity * jnp.sqrt(batch / rows)
    terms = rademacher_certificate(
        low, complexity, n=rows, draws=draws, delta=delta, q=q, low=low, high=high
    ).terms
    risk = loss.surrogate(member.apply(params, data[0]), data[1]).mean()
    return risk, jnp.where(status == Status.OK, terms["complexity"] + terms["confidence"], jnp.inf)


@compiled()
def _certify(
    member: ModelClass,
    packed: PyTree,
    data: Data,
    loss: Loss,
    status: jax.Array,
    q: Scalar,
    delta: Scalar,
) -> Certificate:
    bound = (
        member.covering_capacity
        if can(member, CoversAnyNorm)
        else cast(HasCapacity, member).capacity
    )
    with full_precision():
        measured = measure(member, packed, data, bound(unpack(packed), data, loss=loss))
    status = jnp.where((q >= 0) & (q <= 1), status, Status.BAD_PRIOR)
    measured, status, weights = jax.tree.map(
        lambda leaf: jnp.asarray(leaf)[None], (measured, status, q)
    )
    certificates = certify_measurements(
        measured, status, weights, len(data[1]), delta, *loss.range, inequality="sharp"
    )
    return entry(certificates, jnp.array(0))
