"""The theorems for measures other than a mean loss (M1 to M4), from a summary of the rows.

Each theorem is a function from the level exp(−nats) and a summary to a limit in [0, 1]. No rows
give the limit 1.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from boundjax._numerics.chunks import map_in_chunks
from boundjax._numerics.rounding import as_float, per_row, round_up, upper_sum, upper_total
from boundjax.bounds._betting import betting_limit
from boundjax.bounds._inversions import binomial_limit, kl_inverse
from boundjax.bounds._ratios import ratio_limit
from boundjax.bounds._setting import Conclusion, Setting, check

Summary = dict[str, jax.Array]
Limit = Callable[[jax.Array, jax.Array, Summary], jax.Array]

_LABELS_AT_ONCE = 64


def binomial(nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    return binomial_limit(summary["errors"], n, nats)


def betting(nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    limit = betting_limit(summary["histogram"], jnp.maximum(n, 1), nats)
    return jnp.where(n > 0, limit, 1)


def f1(nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    """With an error rate e among the rows that are or are called positive, 1 − F1 = e / (2 − e)."""
    limit = binomial(nats, n, summary)
    return jnp.minimum(round_up(limit / (2 - limit), 2), 1)


def ratio(nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    return ratio_limit(summary["pairs"], n, nats, jnp.asarray("heaviest" in summary))


def ranking(nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    limit = kl_inverse(summary["misordered"], per_row(nats, jnp.maximum(n, 1)))
    return jnp.where(n > 0, limit, 1)


def _mean_over_labels(limits: jax.Array, summary: Summary) -> jax.Array:
    is_label = summary["is_label"] > 0
    return jnp.minimum(round_up(upper_sum(jnp.where(is_label, limits, 0)) / is_label.sum(), 2), 1)


def each_label(limit: Limit, nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    """The mean of the labels' own limits, which share δ equally."""
    nats = upper_total(nats, jnp.log(as_float((summary["is_label"] > 0).sum())))
    limits = map_in_chunks(lambda own: limit(nats, own["counts"], own), summary, _LABELS_AT_ONCE)
    return _mean_over_labels(limits, summary)


def _all_labels(nats: jax.Array, summary: Summary) -> jax.Array:
    """The balanced error, by one bet on all the rows, whose errors count for less if common."""
    errors, counts = summary["errors"], summary["counts"]
    rows, seen = jnp.maximum(counts.sum(), 1), counts > 0
    fewest = as_float(jnp.where(seen, counts, rows).min())
    points = jnp.append(jnp.minimum(round_up(fewest / jnp.maximum(counts, 1), 2), 1), 0)
    limit = betting_limit(as_float(jnp.append(errors, rows - errors.sum())), rows, nats, points)
    return _mean_over_labels(
        jnp.where(seen, round_up(limit * rows / (fewest * jnp.maximum(seen.sum(), 1)), 4), 1),
        summary,
    )


def balanced(nats: jax.Array, n: jax.Array, summary: Summary) -> jax.Array:
    # One bet suits many labels of like counts, and a split δ suits a rare label. The choice reads
    # only the counts, by supposing that an eighth of each label's rows are errors.
    def both(errors: jax.Array) -> jax.Array:
        given = summary | {"errors": errors}
        return jnp.stack([each_label(binomial, nats, n, given), _all_labels(nats, given)])

    supposed, found = jax.vmap(both)(jnp.stack([summary["counts"] // 8, summary["errors"]]))
    return found[jnp.argmin(supposed)]


def measure(limit: Limit, setting: Setting, **summary: jax.Array) -> Conclusion:
    """Apply one of the limits above. With n = 0 the bound is vacuous, and not void."""
    rows = jnp.asarray(setting.given["n"], jnp.int32)
    setting = check(**setting.given | {"n": jnp.maximum(rows, 1)})
    found = setting.conclude(setting.rescale(limit(setting.nats, rows, summary)))
    return found._replace(reported=found.reported | {"n": rows})
