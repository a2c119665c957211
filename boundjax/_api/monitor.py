"""A certificate that may be read after every batch (S1)."""

import jax
import jax.numpy as jnp

from boundjax._data.tables import as_array, refuse_reordered
from boundjax._numerics.compiling import compiled
from boundjax._numerics.integers import unwrapped
from boundjax._numerics.pytrees import Array, RawInput, Scalar, is_traced, pytree, static
from boundjax._numerics.requirements import enforce, one_of, ordered, probability, safe_width
from boundjax._numerics.rounding import as_float, round_up, to_unit
from boundjax._numerics.status import Status, first_fault, joined
from boundjax.bounds import (
    Certificate,
    empty_tally,
    restated,
    running_certificate,
    tallied,
)

State = dict[str, jax.Array]


@pytree
class Monitor:
    """Bound a mean loss while the rows come in. You may look after every batch, and stop at will.

    With probability at least 1 − `q` · `delta`, every bound that it ever gives holds (S1). What is
    bounded is the mean, over the rows so far, of the loss to be expected on each given those before
    it. For a fixed model on independent rows, that is its true risk. The rows may also drift or
    depend on each other, and the model may learn from each row after it has been scored on it.

    The state is a dict of small integer arrays. Every method works under `jit`, `scan` and `vmap`.

    Args:
        low: The least value that the loss can take, on any row.
        high: The greatest value that the loss can take.
        delta: The probability with which any of the bounds may fail.
        q: This monitor's share of `delta`, if you watch several.
        higher_is_better: Whether the values are scores, such as correct answers, and not losses.
            A certificate's `score_bound` is then the least that their mean can be.
        paired: Whether to bound the loss less that of a `baseline` on the same rows.

    >>> monitor = bj.Monitor()
    >>> state = monitor.update(monitor.init(), np.arange(2000) % 5 == 0)
    >>> [round(float(end), 2) for end in monitor.interval(state)]
    [0.17, 0.23]
    """

    low: Scalar = 0.0
    high: Scalar = 1.0
    delta: Scalar = 0.05
    q: Scalar = 1.0
    higher_is_better: bool = static(default=False, kw_only=True)
    paired: bool = static(default=False, kw_only=True)

    def init(self) -> State:
        """The state before any rows."""
        requirements = [
            ordered(self.low, self.high),
            safe_width(self.low, self.high),
            probability("delta", self.delta, 0.05),
            probability("q", self.q, 0.5, closed=True),
            one_of("higher_is_better", self.higher_is_better, (False, True)),
            one_of("paired", self.paired, (False, True)),
        ]
        enforce(requirements, "Monitor")
        return {"n": jnp.int32(0), "status": jnp.int32(0), "tally": jnp.stack([empty_tally()] * 2)}

    def update(
        self, state: State, losses: RawInput, *, baseline: RawInput = None, mask: RawInput = None
    ) -> State:
        """Take in a batch. A loss that is NaN or out of range voids the monitor for good.

        Args:
            state: What `init` or the last `update` returned.
            losses: The loss on each row of the batch.
            baseline: For a `paired` monitor, the other model's loss on each of those rows.
            mask: Booleans that say which rows count. They must not depend on the losses.

        Returns:
            The new state.
        """
        if self.paired != (baseline is not None):
            raise ValueError(
                "baseline= and Monitor(paired=True) go together. Give both or neither."
            )
        given = {"losses": losses, "baseline": baseline, "mask": mask}
        rows = {name: _read(name, each) for name, each in given.items() if each is not None}
        for name, each in rows.items():
            refuse_reordered(name, given[name], losses, peers=True)
            if len(each) != len(rows["losses"]):
                raise ValueError(
                    f"{name} has {len(each):,} entries, but losses has {len(rows['losses']):,}. "
                    "Give one a row."
                )
        return _update(self, state, **rows) if len(rows["losses"]) else state

    def certificate(self, state: State) -> Certificate:
        """The upper bound so far; for scores, its `score_bound` is the lower one."""
        what = "score" if self.higher_is_better else "loss"
        return restated(
            _side(self, state, int(self.higher_is_better), 1.0),
            subject=f"the mean expected {what} so far" + ", less the baseline's," * self.paired,
            is_score=self.higher_is_better,
            shortage="there are no rows yet",
        )

    def interval(self, state: State) -> tuple[jax.Array, jax.Array]:
        """The least and the most that the mean can be. Each end gets half of δ."""
        return _interval(self, state)


def _read(name: str, values: RawInput) -> Array:
    is_jax = isinstance(values, jax.Array) or is_traced(values)
    held = jnp.asarray(values) if is_jax else unwrapped(as_array(values))
    kinds, wanted = ("b", "booleans") if name == "mask" else ("biufV", "numbers or booleans")
    if held.size and held.dtype.kind not in kinds:
        raise TypeError(f"{name} must be {wanted} with no gaps, not {held.dtype}.")
    if held.ndim > 1:
        raise ValueError(
            f"{name} has shape {held.shape}. Pass one value a row, and map several models with "
            "jax.vmap."
        )
    return held.reshape(-1)


@compiled(may_hurry=False)
def _update(
    monitor: Monitor,
    state: State,
    losses: Array,
    baseline: Array | None = None,
    mask: Array | None = None,
) -> State:
    low, high = as_float(monitor.low), as_float(monitor.high)
    counts = jnp.ones(len(losses), bool) if mask is None else jnp.asarray(mask)

    def both_ways(values: Array) -> jax.Array:
        """The values and their mirror images, from 0 to 1 and rounded up; NaN if out of range."""
        values = as_float(values)
        units = jnp.stack([to_unit(values, low, high), to_unit(-values, -high, -low)])
        return jnp.where((values >= low) & (values <= high), units, jnp.nan)

    units = both_ways(losses)
    if baseline is not None:
        units = jnp.minimum(round_up((units + both_ways(baseline)[::-1]) / 2, 1), 1)
    is_bad = jnp.isnan(units)
    n = state["n"] + counts.sum(dtype=jnp.int32)
    fault = first_fault(
        (~(is_bad[0] & counts).any(), Status.BAD_LOSSES), (n >= 0, Status.TOO_MANY_ROWS)
    )
    tally = jax.vmap(tallied, (0, 0, None))(state["tally"], jnp.where(is_bad, 1, units), counts)
    return {"n": n, "status": joined(state["status"], fault), "tally": tally}


@compiled("side")
def _side(monitor: Monitor, state: State, side: int, share: float) -> Certificate:
    """The certificate of the values, or for side 1 of their mirror images, at a share of q."""
    low, high = as_float(monitor.low), as_float(monitor.high)
    low, high = (low - high, high - low) if monitor.paired else (low, high)
    # Halving a q that is out of its domain must not bring it back in.
    q = jnp.where(monitor.q <= 1, monitor.q * share, monitor.q)
    numbers = {"delta": monitor.delta, "q": q, "low": low, "high": high}
    return running_certificate(state["tally"][side], state["n"], state["status"], **numbers)


@compiled()
def _interval(monitor: Monitor, state: State) -> tuple[jax.Array, jax.Array]:
    above, below = (_side(monitor, state, side, 0.5) for side in (0, 1))
    return jnp.asarray(restated(below, is_score=True).score_bound), above.bound
