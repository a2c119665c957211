"""A small network for 28 × 28 images, trained on its own bound from the raw pixels.

It warps the image by an affine map that it predicts (a spatial transformer), convolves, pools, and
scores the labels linearly. All three layers are learnt, and no other part of it is fitted.
Inside, the batch is the last axis, which lets a CPU vectorise over it.
"""

import jax
import jax.numpy as jnp
import mnist_training as training
import numpy as np
import optax
from scipy import fft

import boundjax as bj

PIXELS = 28
GLANCE = 4  # The warp is predicted from this many of the lowest frequencies, down and across.
FILTERS, SIZE, STRIDE = 3, 6, 2
CELLS = 6
BATCH = 200


def cosines(side, count=None):
    """The orthonormal cosine basis of square images, with a row for each frequency."""
    waves = fft.dct(np.eye(side, dtype=np.float32), norm="ortho", axis=0)[:count]
    return np.kron(waves, waves)


def bands(side):
    """The frequency of each row of `cosines(side)`, to the nearest whole number."""
    return np.hypot(*np.mgrid[:side, :side]).round().astype(int).ravel()


def normalised(values, axis):
    return values * jax.lax.rsqrt((values**2).sum(axis, keepdims=True) + 1e-6)


def warp(weights, images):
    """Resample each image bilinearly, on a grid that its low frequencies shift and stretch."""
    glance = normalised(cosines(PIXELS, GLANCE) @ images.reshape(len(images), -1).T, 0)
    grid = np.mgrid[:PIXELS, :PIXELS].astype(np.float32)[..., None]
    down, across = (grid - (PIXELS - 1) / 2) / 7
    maps = 2 * (weights @ glance)
    source = [grid[axis] + a + b * down + c * across for axis, (a, b, c) in enumerate(maps)]

    # A black border stands for all that lies outside the image.
    side, padded = PIXELS + 3, jnp.pad(images, [(0, 0), (1, 2), (1, 2)]).ravel()
    rows, columns = (jnp.clip(place + 1, 0, PIXELS + 1) for place in source)
    top, left = rows.astype(int), columns.astype(int)
    corner = (jnp.arange(len(images)) * side + top) * side + left

    def along_row(start):
        first, second = (padded.at[start + i].get(mode="promise_in_bounds") for i in (0, 1))
        return first + (columns - left) * (second - first)

    upper, lower = along_row(corner), along_row(corner + side)
    return upper + (rows - top) * (lower - upper)


def convolve(weights, images):
    """Each filter is used in four rotations, so its weights are paid for once in four channels."""
    # High frequencies are damped, which makes smooth filters the likelier ones under the prior.
    damping = (1 / (1 + (bands(SIZE) / 1.5) ** 2)).astype(np.float32)
    filters = normalised((weights * damping) @ cosines(SIZE), 1).reshape(-1, SIZE, SIZE)
    filters = jnp.concatenate([jnp.rot90(filters, turns, (1, 2)) for turns in range(4)])

    # Patches and a product are faster on a CPU than `lax.conv`, for so few channels.
    border = (SIZE - STRIDE) // 2
    padded = jnp.pad(images, [(border, border), (border, border), (0, 0)])
    strips = jnp.stack([padded[:, i : i + PIXELS : STRIDE] for i in range(SIZE)])
    patches = jnp.concatenate([strips[:, i : i + PIXELS : STRIDE] for i in range(SIZE)])
    outputs = filters.reshape(len(filters), -1) @ patches.reshape(SIZE**2, -1)
    return outputs.reshape(len(filters), -1, images.shape[-1])


def pool(channels):
    """Average over overlapping Gaussian windows."""
    side = PIXELS // STRIDE
    distances = (np.arange(side) + 0.5) * CELLS / side - (np.arange(CELLS)[:, None] + 0.5)
    windows = np.exp(-2 * (distances / 1.2) ** 2, dtype=np.float32)
    windows /= windows.sum(axis=1).max()
    return each_channel(np.kron(windows, windows), channels)


def each_channel(matrix, channels):
    return jnp.broadcast_to(matrix, (len(channels), *matrix.shape)) @ channels


def hidden(weights, images):
    """The last layer's inputs, in order of spatial frequency, where they are less correlated."""
    channels = convolve(weights["filters"], warp(weights["warp"], images))
    cells = jnp.sqrt(pool(jax.nn.relu(channels)) + 0.01)
    cells = normalised(cells - cells.mean(axis=0), (0, 1))
    waves = each_channel(cosines(CELLS)[np.argsort(bands(CELLS), kind="stable")], cells)
    return waves.transpose(2, 1, 0).reshape(len(images), -1)


def apply(weights, images):
    return hidden(weights, images) @ jnp.concatenate(weights["head"])


def start(labels):
    """The first posterior. The head has an array, and so a prior scale, for each band."""
    mean = {
        "warp": jnp.zeros((2, 3, GLANCE**2)),
        "filters": jax.random.normal(jax.random.key(0), (FILTERS, SIZE**2)),
        "head": [jnp.zeros((4 * FILTERS * size, labels)) for size in np.bincount(bands(CELLS))],
    }
    log_scale = jax.tree.broadcast({"warp": -2.5, "filters": -2.5, "head": 0.0}, mean)
    return bj.Gaussian(mean, jax.tree.map(jnp.full_like, mean, log_scale))


def log_chance_right(posterior, x, y, key):
    """For each image, roughly, with the first layers drawn and the head's noise integrated out."""
    inputs = hidden(posterior.sample(key), x)
    means = inputs @ jnp.concatenate(posterior.mean["head"])
    variances = inputs**2 @ jnp.exp(2 * jnp.concatenate(posterior.log_scale["head"]))
    spreads, right = jnp.sqrt(variances + 1e-9), jax.nn.one_hot(y, means.shape[1])

    # Given the right label's score, the rivals are independent. A sigmoid stands in for Φ.
    nodes, masses = np.polynomial.hermite_e.hermegauss(3)
    own = ((means + spreads * nodes[:, None, None]) * right).sum(axis=2, keepdims=True)
    wins = (jax.nn.log_sigmoid(1.702 * (own - means) / spreads) * (1 - right)).sum(axis=2)
    return jax.nn.logsumexp(wins, axis=0, b=masses[:, None] / masses.sum())


def train(data, *, epochs):
    """A posterior that minimises the bound on these rows, and its prior, which saw none of them."""
    posterior = start(labels=data[1].max() + 1)
    prior = bj.ScaleMixture(posterior.mean)

    def optimizer(steps):
        return optax.adam(optax.warmup_cosine_decay_schedule(0, 0.04, steps // 30, steps), b2=0.99)

    def descend(posterior, power, epochs):
        def objective(posterior, x, y, key):
            risk = -jnp.expm1(power * log_chance_right(posterior, x, y, key)).mean() / power
            return bj.pac_bayes_objective(risk, power * posterior.kl(prior), n=len(data[1]))

        return training.minimise(objective, posterior, optimizer, data, epochs=epochs, batch=BATCH)

    # At the power 1, the objective is the bound. Before that, a loss nearer the cross-entropy and
    # a cheaper divergence keep training from giving up on a hard label.
    return descend(descend(posterior, 0.3, 2), 1.0, epochs), prior
