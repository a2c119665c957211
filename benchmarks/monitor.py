"""What a monitor costs: its gap beside the binomial bound's, and its time beside a training step's.

python benchmarks/monitor.py
"""

import functools
import itertools
import timeit

import jax
import numpy as np
import optax

import boundjax as bj

MONITOR, STEPS, BATCH = bj.Monitor(), 200, 128


def seconds(step, start, batches) -> float:
    run = jax.jit(functools.partial(jax.lax.scan, lambda *given: (step(*given), None)))
    return min(timeit.repeat(lambda: jax.block_until_ready(run(start, batches)), number=1))


def training_seconds(widths: tuple[int, ...], key: jax.Array) -> float:
    shapes, optimizer = itertools.pairwise(widths), optax.adam(1e-3)
    weights = [0.05 * jax.random.normal(key, shape) for shape in shapes]

    def loss(weights, x, y):
        scores = functools.reduce(lambda h, w: jax.nn.relu(h) @ w, weights, x)
        return optax.softmax_cross_entropy_with_integer_labels(scores, y).mean()

    def step(state, batch):
        updates, memory = optimizer.update(jax.grad(loss)(state[0], *batch), state[1])
        return optax.apply_updates(state[0], updates), memory

    x = jax.random.uniform(key, (STEPS, BATCH, widths[0]))
    y = jax.random.randint(key, (STEPS, BATCH), 0, widths[-1])
    return seconds(step, (weights, optimizer.init(weights)), (x, y))


def main() -> None:
    for rows in (200, 2000, 200_000):
        errors = np.arange(rows) % 5 == 0
        running = MONITOR.certificate(MONITOR.update(MONITOR.init(), errors))
        ratio = (running.bound - 0.2) / (bj.certify(errors).bound - 0.2)
        print(f"{rows:,} rows, risk 0.2: {ratio:.2f} times the binomial bound's gap")
    key = jax.random.key(0)
    update = seconds(MONITOR.update, MONITOR.init(), jax.random.uniform(key, (STEPS, BATCH)))
    for widths in ((784, 128, 10), (64, 64, 64, 10)):
        print(
            f"network {widths}: an update is {update / training_seconds(widths, key):.2%} of a step"
        )


if __name__ == "__main__":
    main()
