"""What a user would write without boundjax, once for JAX, NumPy and PyTorch alike.

A formula takes an array library and the data, does what can be done before any sign is drawn, and
returns a function of signs [..., rows]. JAX maps it over single draws; the others pass batches.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

INTERVALS = 8
CELLS = 64
BANDWIDTH = 4.0
HIDDEN = 32
STEPS = 50

JAX = SimpleNamespace(
    lib=jnp,
    array=jnp.asarray,
    max=lambda a: a.max(-1),
    sort=lambda a: (jnp.take_along_axis(a, order := jnp.argsort(a), -1), order),
    running_max=lambda a: jax.lax.cummax(a, a.ndim - 1),
    gather=lambda a, index: a[..., index],
    like=lambda a, other: a.astype(other.dtype),
)
NUMPY = SimpleNamespace(
    lib=np,
    array=np.asarray,
    max=lambda a: a.max(-1),
    sort=lambda a: (np.take_along_axis(a, order := np.argsort(a), -1), order),
    running_max=lambda a: np.maximum.accumulate(a, -1),
    gather=lambda a, index: np.take(a, index, -1),
    like=lambda a, other: a.astype(other.dtype, copy=False),
)


def torch_library():
    """PyTorch, on a GPU if JAX is on one, or None if it is not installed."""
    try:
        import torch
    except ImportError:
        return None
    on_gpu = jax.default_backend() == "gpu" and torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    return SimpleNamespace(
        lib=torch,
        device=device,
        array=lambda a: torch.as_tensor(a, device=device),
        max=lambda a: a.amax(-1),
        sort=torch.sort,
        running_max=lambda a: a.cummax(-1).values,
        gather=lambda a, index: a[..., index],
        like=lambda a, other: a.to(other.dtype),
    )


def finite(xp, values):
    return lambda signs: xp.max(signs @ values.T) / values.shape[1]


def linear(xp, x):
    return lambda signs: xp.lib.sqrt(((signs @ x) ** 2).sum(-1)) / len(x)


def linear_gradient(xp, x):
    """The gradient of the summed suprema, by hand: JAX differentiates `linear` instead."""

    def gradient(signs):
        sums = signs @ x
        return signs.T @ (sums / xp.lib.sqrt((sums**2).sum(-1))[:, None] / len(x))

    return gradient


def sort_features(xp, x):
    """Each feature's order, and whether a threshold can fall after each of its sorted rows."""
    values, order = xp.sort(x.T)
    return order, (values != xp.lib.roll(values, -1, -1))


def stumps(xp, x, y):
    return sorted_stumps(xp, *sort_features(xp, x), y)


def sorted_stumps(xp, order, cuts, y):
    def suprema(signs):
        sums = xp.gather(signs * (1 - 2 * y), order).cumsum(-1)
        return xp.max(xp.max(abs(2 * sums * cuts - sums[..., -1:]))) / (2 * len(y))

    return suprema


def intervals(xp, x, y):
    order, cuts = (part[0] for part in sort_features(xp, x))

    def suprema(signs):
        sums = xp.gather(signs * (1 - 2 * y), order).cumsum(-1)
        best = 0 * sums
        for _ in range(INTERVALS):
            opened = xp.running_max((best - sums) * cuts).clip(0, None)
            best = xp.running_max((opened + sums) * cuts).clip(0, None)
        return (2 * best[..., -1] - sums[..., -1]) / (2 * len(y))

    return suprema


def partition(xp, x, y):
    members = xp.like(x == xp.array(np.arange(CELLS, dtype=np.float32)), x) * (y - 0.5)[:, None]
    return lambda signs: abs(signs @ members).sum(-1) / len(y)


def kernel(xp, x, y):
    squares = (x**2).sum(-1)
    distances = squares[:, None] + squares - 2 * x @ x.T
    gram = xp.lib.exp(distances / (-2 * BANDWIDTH**2)) + 1  # The 1 is the intercept.
    return lambda signs: xp.lib.sqrt(((signs @ gram) * signs).sum(-1)) / len(x)


def network(xp, x, y):
    """Adam on the signed squared error of a ReLU layer, with outputs clipped to [-1, 1]."""
    rng = np.random.default_rng(0)
    shapes = (x.shape[1], HIDDEN), (1, HIDDEN), (HIDDEN, 1), (1, 1)
    start = [rng.standard_normal(s, np.float32) * (s[0] > 1) / s[0] ** 0.5 for s in shapes]
    start, y = [xp.array(part) for part in start], y[:, None]

    def step(state, signs):
        count, params, means, squares, best = state
        hidden = (x @ params[0] + params[1]).clip(0, None)
        outputs = hidden @ params[2] + params[3]
        errors = outputs.clip(-1, 1) - y
        best = xp.lib.maximum(best, (signs * (errors**2 - 2)).mean((-2, -1)))
        outer = signs * errors * (abs(outputs) < 1)
        inner = outer * params[2].mT * (hidden > 0)
        slopes = x.T @ inner, inner.sum(-2)[..., None, :], hidden.mT @ outer
        slopes += (outer.sum(-2)[..., None, :],)
        means = [0.9 * m + 0.1 * g for m, g in zip(means, slopes, strict=True)]
        squares = [0.999 * v + 0.001 * g * g for v, g in zip(squares, slopes, strict=True)]
        rate = 0.03 * (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
        moved = zip(params, means, squares, strict=True)
        params = [p + rate * m / (v**0.5 + 1e-8) for p, m, v in moved]
        return count + 1.0, params, means, squares, best

    def suprema(signs):
        zeros = [0 * part for part in start]
        state = 1.0, start, zeros, zeros, 0 * signs[..., 0] - 4
        if xp is JAX:
            return jax.lax.fori_loop(0, STEPS, lambda _, s: step(s, signs[:, None]), state)[-1]
        for _ in range(STEPS):
            state = step(state, signs[..., None])
        return state[-1]

    return suprema
