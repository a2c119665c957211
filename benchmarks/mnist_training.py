"""The models of the MNIST benchmark, and the loops that train them."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import boundjax as bj


class CNN(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = images[..., None]
        for features, size, stride in ((32, 6, 2), (64, 4, 2), (128, 3, 1)):
            x = nn.relu(nn.Conv(features, (size, size), stride, padding="VALID")(x))
        x = nn.relu(nn.Dense(256)(x.reshape(len(x), -1)))
        return nn.Dense(10)(x)


class Dense(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = images.reshape(len(images), -1)
        for _ in range(3):
            x = nn.relu(nn.Dense(600)(x))
        return nn.Dense(10)(x)


def linear(weights, x):
    return x @ weights


def distort(key, image):
    """A random affine map of the image, with a smooth warp on top."""
    linear_key, shift_key, warp_key = jax.random.split(key, 3)
    grid = jnp.mgrid[:28, :28] - 13.5
    linear = jnp.eye(2) + 0.09 * jax.random.normal(linear_key, (2, 2))
    shift = jax.random.normal(shift_key, (2, 1, 1))
    warp = jax.image.resize(0.9 * jax.random.normal(warp_key, (2, 4, 4)), (2, 28, 28), "cubic")
    source = jnp.tensordot(linear, grid, 1) + shift + warp + 13.5
    return jax.scipy.ndimage.map_coordinates(image, list(source), order=1)


def minimise(objective, params, optimizer, data, *, epochs, batch):
    """Descend `objective(params, x, y, key)`; `optimizer` is a function of the number of steps."""
    x, y = data
    steps = len(y) // batch
    optimizer = optimizer(epochs * steps)

    @jax.jit
    def step(params, state, x, y, count):
        gradient = jax.grad(objective)(params, x, y, jax.random.fold_in(jax.random.key(1), count))
        updates, state = optimizer.update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    rng, state = np.random.default_rng(1), optimizer.init(params)
    orders = [rng.permutation(len(y))[: steps * batch] for _ in range(epochs)]
    for count, rows in enumerate(np.reshape(orders, (-1, batch))):
        params, state = step(params, state, x[rows], y[rows], count)
    return jax.block_until_ready(params)


def train_network(model, data, *, epochs, batch):
    """Ordinary training, on distorted images."""

    def objective(params, x, y, key):
        x = jax.vmap(distort)(jax.random.split(key, len(x)), x)
        targets = optax.smooth_labels(jax.nn.one_hot(y, 10), 0.05)
        return optax.softmax_cross_entropy(model.apply(params, x), targets).mean()

    def optimizer(steps):
        schedule = optax.warmup_cosine_decay_schedule(0, 3e-3, steps // 20, steps)
        return optax.adamw(schedule, weight_decay=0.05)

    params = jax.jit(model.init)(jax.random.key(0), data[0][:1])
    return minimise(objective, params, optimizer, data, epochs=epochs, batch=batch)


def prior_around(params, spread):
    """A Gaussian whose scale in each array is `spread` times that array's root mean square."""
    return bj.Gaussian(
        params, jax.tree.map(lambda w: np.log(spread * np.mean(w**2) ** 0.5), params)
    )


def train_posterior(model, prior, data, *, delta, epochs):
    """Minimise the bound from the prior, with a sigmoid of the margin for the error."""
    n = len(data[1])

    # The mean moves in units of the prior's scale, in which the divergence is round.
    def posterior(change):
        shift = jax.tree.map(lambda u, log: u * jnp.exp(log), change.mean, prior.log_scale)
        return jax.tree.map(jnp.add, prior, bj.Gaussian(shift, change.log_scale))

    def objective(change, x, y, key):
        gaussian, right = posterior(change), jax.nn.one_hot(y, 10, dtype=bool)
        scores = model.apply(gaussian.sample(key), x)
        margins = scores.sum(1, where=right) - scores.max(1, where=~right, initial=-jnp.inf)
        risk = jax.nn.sigmoid(-4 * margins).mean()
        return n * bj.pac_bayes_objective(risk, gaussian.kl(prior), n=n, delta=delta)

    def optimizer(steps):
        return optax.sgd(optax.linear_schedule(1 / steps, 0, steps))

    zeros = jax.tree.map(jnp.zeros_like, prior.mean)
    start = bj.Gaussian(zeros, zeros)
    return posterior(minimise(objective, start, optimizer, data, epochs=epochs, batch=250))


def train_linear_posterior(prior, data, *, epochs):
    """Minimise the bound over a linear classifier's means and scales."""
    n = len(data[1])

    def objective(gaussian, x, y, _):
        # Each score is normal, so the chance that the right one beats each rival is known.
        right = jax.nn.one_hot(y, 10, dtype=bool)
        means, variances = x @ gaussian.mean, x**2 @ jnp.exp(2 * gaussian.log_scale)
        leads = means.sum(1, where=right, keepdims=True) - means
        spreads = jnp.sqrt(variances.sum(1, where=right, keepdims=True) + variances)
        wins = jnp.where(right, 1, jax.scipy.special.ndtr(leads / spreads))
        return bj.pac_bayes_objective(1 - wins.prod(axis=1).mean(), gaussian.kl(prior), n=n)

    start = bj.Gaussian(prior.mean, jnp.zeros_like(prior.mean))
    return minimise(objective, start, _adam(0.1), data, epochs=epochs, batch=1000)


def train_logistic(data, *, epochs):
    def objective(weights, x, y, _):
        return optax.softmax_cross_entropy_with_integer_labels(x @ weights, y).mean()

    start = jnp.zeros((data[0].shape[1], 10))
    return minimise(objective, start, _adam(0.3), data, epochs=epochs, batch=500)


def _adam(rate):
    return lambda steps: optax.adam(optax.cosine_decay_schedule(rate, steps))
