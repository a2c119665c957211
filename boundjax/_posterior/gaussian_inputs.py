"""The checks on a network, its two Gaussians and its data, before either certificate."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from boundjax._core.arrays import as_features, unpack_pair
from boundjax._core.split import Split
from boundjax._core.targets import classifies, encoded, resolve_loss, with_labels
from boundjax._posterior.gaussian import Gaussian, check_alike, weight_leaves
from boundjax._posterior.gaussian_forward import Apply
from boundjax._pytree import Scalar, is_traced, pytree, static
from boundjax._requirements import Requirement, enforce, probability
from boundjax.bounds import Status
from boundjax.bounds._status import first_fault
from boundjax.losses import ClassificationLoss, Loss

# Within this, variances and their products stay far from float32's underflow and overflow.
MAX_LOG_SCALE = 30


@pytree
class Inputs:
    """Checked arguments, with y encoded for the loss. A bad traced one leaves a `status`."""

    apply: Apply = static()
    posterior: Gaussian
    prior: Gaussian
    x: jax.Array
    y: jax.Array
    loss: Loss
    delta: Scalar
    q: Scalar
    status: jax.Array


def checked_inputs(
    apply: Apply,
    posterior: Gaussian,
    prior: Gaussian,
    data: Any,
    loss: Loss,
    labels: Any,
    delta: Scalar,
    q: Scalar,
) -> Inputs:
    if not callable(apply):
        raise TypeError(f"apply must be a function apply(weights, x), not {type(apply).__name__}.")
    try:
        hash(apply)
    except TypeError:
        apply = functools.partial(apply)
    enforce([probability("delta", delta, 0.05)])
    q_valid = enforce([probability("q", q, 0.1, closed=True)])
    gaussians_valid = enforce([*_usable("posterior", posterior), *_usable("prior", prior)])
    check_alike(posterior.mean, prior.mean, "the prior's mean")

    x, y = unpack_pair(data.certify if isinstance(data, Split) else data)
    x = _rows(x)
    loss = _settled(resolve_loss(loss, ()), labels, y, _output_width(apply, posterior, x))
    loss_valid = enforce(loss.requirements(), type(loss).__name__)
    y = encoded(loss, y)
    data_valid = enforce((jnp.isfinite(rows), "") for rows in (x, y) if is_traced(rows))
    status = first_fault(
        (q_valid, Status.BAD_PRIOR),
        (data_valid, Status.BAD_DATA),
        (loss_valid, Status.BAD_RANGE),
        (gaussians_valid, Status.BAD_COMPLEXITY),
    )
    return Inputs(apply, posterior, prior, x, y, loss, delta, q, status)


def _usable(name: str, gaussian: Gaussian) -> list[Requirement]:
    if not isinstance(gaussian, Gaussian):
        raise TypeError(f"{name} must be a Gaussian(mean, log_scale), not {type(gaussian)}.")
    for leaf in jax.tree.leaves(gaussian):
        if not hasattr(leaf, "dtype") and not isinstance(leaf, int | float):
            raise TypeError(
                f"{name} holds {leaf!r}, which is not an array. Move what is not a weight into "
                "apply (for Equinox, with eqx.partition and eqx.combine)."
            )
    jax.eval_shape(weight_leaves, gaussian)

    def magnitudes(tree: Any) -> list[Any]:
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


def _rows(x: Any) -> Any:
    """x in the shape that `apply` was trained on; integers, which may be tokens, stay integers."""
    if isinstance(x, jax.Array | np.ndarray) and x.dtype.kind in "iu" and not np.ma.is_masked(x):
        return x
    features = as_features(x)
    return features[:, 0] if np.ndim(x) == 1 else features


def _output_width(apply: Apply, posterior: Gaussian, x: Any) -> int:
    row = jax.ShapeDtypeStruct((1, *x.shape[1:]), jax.dtypes.canonicalize_dtype(x.dtype))
    outputs = jax.eval_shape(lambda weights, row: apply(weights, row), posterior.mean, row)
    if not isinstance(outputs, jax.ShapeDtypeStruct):
        raise TypeError(f"apply must return one array of outputs, not {type(outputs).__name__}.")
    if outputs.shape[:1] != (1,) and outputs.size != 1:
        raise ValueError(
            f"apply must keep the batch axis first, but gave shape {outputs.shape} for one row."
        )
    return outputs.size


def _settled(loss: Loss, labels: Any, y: Any, width: int) -> Loss:
    """The loss with its labels, of which a classifier's outputs tell the count."""
    if not classifies(loss, (), labels):
        return loss
    counts = {max(width, 2)} if isinstance(loss, ClassificationLoss) else set()
    if labels is None and loss.labels is None:
        labels = max(width, 2)
    return with_labels(loss, labels, [y], counts)
