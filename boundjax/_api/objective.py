"""A penalised objective for your own training loop, and a certificate for its result."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._api.select import refuse_unusable
from boundjax._classes.normed import lipschitz_envelope
from boundjax._classes.parametric import as_it_predicts
from boundjax._compression.layout import Layout
from boundjax._compression.training import smooth_nats
from boundjax._contracts.candidate import Candidate
from boundjax._contracts.capabilities import (
    can,
    on_host,
    requirements_of,
    reserve_of,
)
from boundjax._contracts.family import Family, describe
from boundjax._contracts.protocols import Data, HasCapacity, ModelClass
from boundjax._data.copies import certify_both
from boundjax._data.estimators import earlier_fits
from boundjax._data.reading import Sample, read_sample, with_counted
from boundjax._data.split import Split
from boundjax._methods.method import Method
from boundjax._methods.occam import Occam
from boundjax._methods.srm import RAMP_NOTE, SHARP, SRM, SignDraws, certify_measurements, measure
from boundjax._numerics.compiling import compiled
from boundjax._numerics.keys import library_key
from boundjax._numerics.packing import is_float, pack, unpack
from boundjax._numerics.pytrees import PyTree, RawInput, Scalar, is_traced
from boundjax._numerics.requirements import enforce, one_of, positive, probability
from boundjax._numerics.settings import full_precision
from boundjax._numerics.status import first_fault, joined
from boundjax._results.assumptions import assumptions_for
from boundjax._results.selection import entry
from boundjax._sampling.weights import hide_settings
from boundjax.bounds import Certificate, Status, rademacher_certificate
from boundjax.losses import Loss


def penalty(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    complexity: str = "rademacher",
    n: Scalar | None = None,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: RawInput = None,
    draws: int = 64,
    scale: Scalar = 0.05,
    independent: bool = False,
) -> jax.Array:
    """The penalty for a model's complexity, as a term to add to your own training loss.

    It is differentiable in `params`, and works on minibatches and under `jit` and `vmap`. It is an
    estimate and no certificate: after training, call `compress` or `certify_params`.

    Args:
        model_class: The model's class; for a network of your own, `Parametric(init, apply)`.
        params: The model.
        data: `(x, y)`: all the rows, or a minibatch. A traced y holds label indices, unless
            `labels` is given.
        complexity: `"description"` stands in for the length of the weights' code, and serves any
            model and loss; certify with `compress`. `"rademacher"` is the penalty of `SRM`, which
            grows with the norm of `params`; certify with `certify_params`.
        n: The number of rows in all; by default, those in `data`.
        loss: By default, the one that the class names.
        q: The class's weight.
        delta: The probability with which the later certificate may fail.
        key: The source of the signs, for a class whose Rademacher complexity is sampled.
        labels: As for `select`.
        draws: The number of sign vectors, for such a class.
        scale: For `"description"`: weights much smaller than this count as nearly free.
        independent: As for `rademacher`.

    Returns:
        One number in the loss's units, which is never capped. For a loss whose range is M wide,
        `"description"` gives M √((Σ ln(1 + |w| / scale) + ln(1/(qδ))) / 2n).

    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> params = {"weights": jnp.ones(1), "intercept": jnp.zeros(())}
    >>> cost = bj.penalty(bj.Logistic(1.0), params, (x, x[:, 0] > 0), complexity="description")
    >>> round(float(cost), 3)
    0.055
    """
    sampling = SignDraws(library_key(key, "signs"), draws, independent=independent)
    return _risk_and_penalty(
        model_class, params, data, complexity, n, loss, q, delta, labels, sampling, scale
    )[1]


def objective(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    complexity: str = "rademacher",
    n: Scalar | None = None,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    key: jax.Array | None = None,
    labels: RawInput = None,
    draws: int = 64,
    scale: Scalar = 0.05,
    independent: bool = False,
) -> jax.Array:
    """The penalised training error Q(θ, f, S), to minimise in a training loop of your own.

    The model is run as it will predict, so with no dropout and with its batch statistics fixed. To
    train with either, add `penalty` to a loss of your own. It takes the arguments of `penalty`.

    Returns:
        The mean of the loss's surrogate on `data`, plus `penalty`.

    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> params = {"weights": jnp.zeros(1), "intercept": jnp.zeros(())}
    >>> gradient = jax.grad(bj.objective, argnums=1)(bj.Logistic(1.0), params, (x, x[:, 0] > 0))
    >>> round(float(gradient["weights"][0]), 2)
    -0.5
    """
    sampling = SignDraws(library_key(key, "signs"), draws, independent=independent)
    return jnp.add(
        *_risk_and_penalty(
            model_class, params, data, complexity, n, loss, q, delta, labels, sampling, scale
        )
    )


def certify_params(
    model_class: ModelClass,
    params: PyTree,
    data: RawInput,
    *,
    loss: Loss | None = None,
    q: Scalar = 1.0,
    delta: Scalar = 0.05,
    labels: RawInput = None,
    repeats: str = "auto",
) -> Certificate:
    """Certify your own `params` on the rows that trained them, by the nested-balls bound (R7).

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
        repeats: As for `select`.

    Returns:
        The certificate of `params` as they are. `compress` usually gives a much smaller bound.

    >>> x = np.linspace(-1, 1, 10_000)[:, None]
    >>> params = {"weights": jnp.ones(1), "intercept": jnp.zeros(())}
    >>> bool(bj.certify_params(bj.Logistic(1.0), params, (x, x[:, 0] > 0)).bound < 0.35)
    True
    """
    if Candidate(model_class).suprema:
        raise ValueError(
            f"certify_params cannot check that params lie in {describe(model_class)}. "
            "Use bj.select with method=bj.SRM(), which finds that class's exact minimiser."
        )
    _, loss, status = sample = read_for_model(
        model_class, params, data, SHARP, loss=loss, labels=labels, q=q, delta=delta
    )
    fitted = earlier_fits(
        {describe(model_class): model_class}, is_own_split=isinstance(data, Split)
    )
    rows = with_counted(sample, data, repeats)
    certificate = certify_both(
        rows,
        rows.readings(),
        lambda rows, _: _certify(model_class, pack(params), rows, loss, status, q, delta),
    )
    if not is_traced(certificate.status) and certificate.status != Status.OK:
        raise ValueError(
            f"params cannot be certified. {Status(int(certificate.status)).explanation}"
        )
    notes = [RAMP_NOTE] if loss.is_zero_one else []
    return certificate.assuming(*notes, *fitted, *assumptions_for(loss, [model_class]))


def _risk_and_penalty(
    member: ModelClass,
    params: PyTree,
    data: RawInput,
    complexity: str,
    n: Scalar | None,
    loss: Loss | None,
    q: Scalar,
    delta: Scalar,
    labels: RawInput,
    sampling: SignDraws,
    scale: Scalar,
) -> tuple[jax.Array, jax.Array]:
    enforce(
        [
            one_of("complexity", complexity, ("rademacher", "description")),
            positive("scale", scale),
            *([] if n is None else [positive("n", n)]),
        ]
    )
    method, params = SHARP if complexity == "rademacher" else Occam(), as_it_predicts(params)
    sample = read_for_model(
        member, params, data, method, loss=loss, labels=labels, q=q, delta=delta
    )
    rows = len(sample.data[1]) if n is None else n
    if complexity == "description":
        model = params if hide_settings(params) is params else pack(params)
        return _description_terms(member, model, sample, rows, q, delta, scale)
    return _rademacher_terms(member, pack(params), sample, rows, q, delta, sampling)


@compiled()
def _description_terms(
    member: ModelClass,
    packed: PyTree,
    sample: Sample,
    rows: Scalar,
    q: Scalar,
    delta: Scalar,
    scale: Scalar,
) -> tuple[jax.Array, jax.Array]:
    params, centre = Candidate(member).coded_part(unpack(packed))
    nats = smooth_nats(Layout(params, centre).offsets(params), scale) - jnp.log(q) - jnp.log(delta)
    low, high = sample.loss.range
    return _with_risk((high - low) * jnp.sqrt(nats / (2 * rows)), member, params, sample)


def _with_risk(
    cost: jax.Array, member: ModelClass, params: PyTree, sample: Sample
) -> tuple[jax.Array, jax.Array]:
    """The mean surrogate loss, and the penalty, which is infinite if a traced argument is bad."""
    (x, y), loss, status = sample
    return loss.surrogate(member.apply(params, x), y).mean(), jnp.where(
        status == Status.OK, cost, jnp.inf
    )


def read_for_model(
    member: ModelClass,
    params: PyTree,
    data: RawInput,
    method: Method,
    *,
    loss: Loss | None,
    labels: RawInput,
    q: Scalar,
    delta: Scalar,
) -> Sample:
    """The checked rows for one model of the user's, which is to be bounded as `method` would."""
    if on_host(member) or not can(member, ModelClass):
        raise TypeError(
            "model_class must be a JAX class, such as bj.Logistic(1.0) or "
            f"bj.Parametric(init, apply), not {member!r}."
        )
    enforce([probability("q", q, 0.5, closed=True)])
    family = Family([member])
    if reserve_of(member):
        raise ValueError(
            f"{family.names[0]} must first be shaped on rows that are not certified on. Pass "
            "`model_class.shape(reserved_rows, loss=loss)` in its place, and the rows as "
            "bj.Split(reserved_rows, other_rows)."
        )
    if isinstance(method, Occam):
        _refuse_infinite_weights(params)
    sample = read_sample(data, member.apply, params, family, loss=loss, labels=labels, delta=delta)
    if (
        isinstance(method, SRM)
        and method.obstacle(member, sample.loss)
        and not Occam().obstacle(member, sample.loss)
    ):
        raise ValueError(
            f"{family.names[0]} lacks {method.obstacle(member, sample.loss)}. Any model can be "
            "trained on bj.objective(..., complexity='description'), and certified by bj.compress."
        )
    refuse_unusable(family, method, sample.loss)
    own = first_fault((enforce(requirements_of(member)), Status.BAD_HYPERPARAMETER))
    status = joined(sample.status, own)
    return sample._replace(status=status)


def _refuse_infinite_weights(params: PyTree) -> None:
    for path, leaf in jax.tree.leaves_with_path(params):
        if (
            (is_float(leaf) or isinstance(leaf, float))
            and not is_traced(leaf)
            and not np.isfinite(leaf).all()
        ):
            raise ValueError(
                f"params{jax.tree_util.keystr(path)} has a NaN or infinite weight. Train the model "
                "again, with a lower learning rate or scaled features."
            )


@compiled()
def _rademacher_terms(
    member: ModelClass,
    packed: PyTree,
    sample: Sample,
    rows: Scalar,
    q: Scalar,
    delta: Scalar,
    sampling: SignDraws,
) -> tuple[jax.Array, jax.Array]:
    (data, loss, _), params = sample, unpack(packed)
    if suprema := Candidate(member).suprema:
        complexity: Scalar = suprema(data, loss=loss, **sampling.options).mean
        draws: float = sampling.draws
    else:
        loss = lipschitz_envelope(loss)
        capacity = cast(HasCapacity, member).capacity(params, data, loss=loss)
        complexity, draws, q = capacity.complexity, jnp.inf, q * capacity.weight
    low, high = loss.range
    # A complexity falls as 1/√rows, which carries a minibatch's to the whole sample.
    complexity = complexity * jnp.sqrt(len(data[1]) / rows)
    terms = rademacher_certificate(
        low, complexity, n=rows, draws=draws, delta=delta, q=q, low=low, high=high, independent=True
    ).terms
    cost = terms["complexity"] + terms["confidence"]
    return _with_risk(cost, member, params, sample._replace(loss=loss))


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
    bound = Candidate(member).covering_capacity
    assert bound is not None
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
