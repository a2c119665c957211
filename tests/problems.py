"""Small data sets that tests share. Few shapes, because each new one costs a compilation."""

import numpy as np


def two_labels(rows=200, seed=0):
    """Small whole numbers, which every dtype holds exactly, and labels that mostly follow them."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 20, (rows, 3)).astype(np.float32)
    return x, (x[:, 0] + 0.5 * x[:, 1] + rng.normal(0, 2, rows) > 14).astype(np.int32)


def three_labels(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    return x, (x + 0.3 * rng.normal(size=x.shape)).argmax(axis=1).astype(np.int32)


def values(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 3)).astype(np.float32)
    return x, (50 + x @ [3, -2, 0] + rng.normal(size=rows)).astype(np.float32)


def halves(x, y):
    middle = len(y) // 2
    return (x[:middle], y[:middle]), (x[middle:], y[middle:])
