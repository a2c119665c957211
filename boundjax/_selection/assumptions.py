"""What a certificate assumes of the loss, in words."""

from boundjax._pytree import is_traced
from boundjax.losses import Loss, RegressionLoss


def loss_assumptions(loss: Loss | None) -> list[str]:
    if isinstance(loss, RegressionLoss):
        span = "the loss's range"
        if not is_traced(loss):
            span = f"[{float(loss.low):g}, {float(loss.high):g}]"  # type: ignore[arg-type]
        return [f"Predictions and targets are clipped to {span}."]
    if loss is not None and loss.labels is not None:
        return ["The set of labels is known in advance; any other label counts as an error."]
    return []
