"""The checks on a network, its posterior and its prior, before either of their certificates."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._contracts.family import Family
from boundjax._contracts.outputs import Apply
from boundjax._data.arrays import as_features
from boundjax._data.copies import certify_both
from boundjax._data.reading import read_sample, with_counted
from boundjax._data.rows import Rows
from boundjax._numerics.compiling import compiled
from boundjax._numerics.packing import is_traceable
from boundjax._numerics.pytrees import (
    Array,
    PyTree,
    RawInput,
    Scalar,
    is_traced,
    pytree,
    static,
)
from boundjax._numerics.requirements import Requirement, enforce, probability
from boundjax._numerics.settings import full_precision
from boundjax._numerics.status import Status, first_fault
from boundjax._numerics.trees import is_tree, leading
from boundjax._results.assumptions import assumptions_for
from boundjax._sampling.gaussian import (
    Gaussian,
    check_prior,
    draw_weights,
    of_weights,
    weight_leaves,
)
from boundjax._sampling.scale_mixture import ScaleMixture
from boundjax._sampling.weights import as_model
from boundjax.bounds import Certificate
from boundjax.losses import Loss

# Within this, variances and their products stay far from float32's underflow and overflow.
MAX_LOG_SCALE = 30

_PROBE_ROWS = 8
_IN_TRAINING_MODE = (
    "apply's outputs for a row depend on the rest of its batch, so no one model can be certified. "
    "Run batch normalisation and dropout in evaluation mode inside apply."
)


@pytree
class Inputs:
    """Checked arguments, with y encoded for the loss. `status` records invalid traced values."""

    apply: Apply = static()
    posterior: Gaussian
    x: jax.Array
    y: jax.Array
    loss: Loss
    delta: Scalar
    q: Scalar
    status: jax.Array
    counted: Array | None

    def under_both_readings(self, certify: Callable[["Inputs"], Certificate]) -> Certificate:
        """Certify on all the rows, and again without any copies among them."""
        rows = Rows((self.x, self.y), counted=self.counted)
        each = [dataclasses.replace(self, x=x, y=y, counted=None) for x, y in rows.readings()]
        both = certify_both(rows, each, lambda inputs, _: certify(inputs))
        return both.assuming(*assumptions_for(self.loss, [self.apply]))

    def outputs(self, weights: PyTree, x: jax.Array) -> jax.Array:
        """The user's `apply`, for weights in the form that `of_weights` gives them."""
        return self.apply(as_model(weights), x)


def checked_inputs(
    apply: Apply,
    posterior: Gaussian,
    prior: Gaussian | ScaleMixture,
    data: RawInput,
    loss: Loss,
    labels: RawInput,
    delta: Scalar,
    q: Scalar,
    repeats: str,
) -> Inputs:
    if not callable(apply):
        raise TypeError(f"apply must be a function apply(weights, x), not {type(apply).__name__}.")
    q_valid = enforce([probability("q", q, 0.1, closed=True)])
    posterior = _weights_only("posterior", posterior)
    usable = _usable("posterior", posterior)
    if not isinstance(prior, ScaleMixture):
        prior = _weights_only("prior", prior, " or a ScaleMixture(like)")
        usable += _usable("prior", prior)
    gaussians_valid = enforce(usable)
    check_prior(posterior, prior)
    if isinstance(labels, Sequence | np.ndarray) and list(labels) != sorted(labels):
        raise ValueError(
            "The outputs of apply score the labels in sorted order, but labels= is not sorted. "
            "Sort it, and order the outputs to match."
        )
    sample = read_sample(
        data,
        lambda weights, x: apply(as_model(weights), x),
        jax.tree.map(
            lambda leaf: np.asarray(leaf, float) if isinstance(leaf, float) else leaf,
            posterior.mean,
        ),
        Family([]),
        loss=loss,
        labels=labels,
        delta=delta,
        read_x=_rows,
    )
    apart = _keeps_rows_apart(apply, posterior, leading(sample.data[0], _PROBE_ROWS))
    status = first_fault(
        (q_valid, Status.BAD_PRIOR),
        (sample.status == Status.OK, sample.status),
        (gaussians_valid, Status.BAD_COMPLEXITY),
        (enforce([(apart, _IN_TRAINING_MODE)]), Status.BAD_LOSSES),
    )
    counted = with_counted(sample, data, repeats).counted
    return Inputs(apply, posterior, *sample.data, sample.loss, delta, q, status, counted)


@compiled()
def _keeps_rows_apart(apply: Apply, posterior: Gaussian, x: jax.Array) -> jax.Array:
    """Whether a row has the same outputs among other rows as among its own copies.

    Rows are certified one at a time, whereas the user will run `apply` on batches.
    """
    weights = draw_weights(posterior, None)
    with full_precision():
        mixed, copies = (
            jnp.atleast_1d(jnp.asarray(apply(as_model(weights), batch)))
            for batch in (x, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf[0], leaf.shape), x))
        )
    rounding = 4 * float(jnp.finfo(jnp.result_type(mixed, float)).eps)
    mixed, copies = mixed.astype(float), copies.astype(float)
    size = abs(mixed).max(where=jnp.isfinite(mixed), initial=0)
    return ~(abs(copies - mixed[0]) > max(rounding, 1e-3) * size).any()


def _weights_only(name: str, gaussian: Gaussian, other: str = "") -> Gaussian:
    if not isinstance(gaussian, Gaussian):
        raise TypeError(f"{name} must be a Gaussian(mean, log_scale){other}, not {type(gaussian)}.")
    return of_weights(gaussian)


def _usable(name: str, gaussian: Gaussian) -> list[Requirement]:
    for leaf in jax.tree.leaves(gaussian):
        if not is_traceable(leaf):
            raise TypeError(f"{name} holds {leaf!r}, which is not an array. Move it into apply.")
    jax.eval_shape(weight_leaves, gaussian)

    def magnitudes(tree: PyTree) -> list[Array]:
        return [abs(a if is_traced(a) else np.asarray(a)) for a in jax.tree.leaves(tree)]

    diverged = f"{name}.mean has a NaN or infinite weight. Train it with a lower learning rate."
    extreme = (
        f"{name}.log_scale must lie between -{MAX_LOG_SCALE} and {MAX_LOG_SCALE}. To freeze a "
        "weight that does not depend on the certifying rows, move it into apply."
    )
    return [
        *((size < np.inf, diverged) for size in magnitudes(gaussian.mean)),
        *((size <= MAX_LOG_SCALE, extreme) for size in magnitudes(gaussian.log_scale)),
    ]


def _rows(x: RawInput) -> Array:
    """x in the shape that `apply` was trained on; integers, which may be tokens, stay integers."""
    if isinstance(x, jax.Array | np.ndarray) and x.dtype.kind in "iu" and not np.ma.is_masked(x):
        return x
    features = as_features(x)
    return features[:, 0] if not is_tree(x) and np.ndim(x) == 1 else features
