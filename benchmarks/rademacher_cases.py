"""The workloads: their data, the call to boundjax, the plain formula and the goal."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import rademacher_plain as plain

import boundjax as bj


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    shapes: dict[str, tuple[int, int, int]]  # (draws, rows, width), for each size of run.
    make: Callable  # (rng, rows, width) -> arrays
    ours: Callable  # (key, draws, *arrays, **settings) -> suprema, or a gradient
    formula: Callable
    goals: tuple[float | None, float | None] = (None, None)  # Over plain JAX, on CPU and GPU.
    wide: bool = False  # Whether the formula holds rows × width numbers for each draw.
    presorted: bool = False  # Whether the plain versions are spared their sort.
    gradient: bool = False
    exact: bool = True


def _shapes(cpu, gpu):
    _, rows, width = cpu
    return {"quick": (64, rows // 16 + 1, min(width, 64)), "cpu": cpu, "gpu": gpu}


def _errors(rng, rows, width):
    return (rng.random((width, rows), np.float32) < 0.3,)


def _losses(rng, rows, width):
    return (rng.random((width, rows), np.float32) - 0.5,)


def _features(rng, rows, width):
    return (rng.standard_normal((rows, width), np.float32),)


def _labelled(rng, rows, width):
    """Rounded, so that some rows tie."""
    return _features(rng, rows, width)[0].round(3), rng.integers(2, size=rows, dtype=np.int32)


def _one_feature(rng, rows, _):
    return _labelled(rng, rows, 1)


def _cells(rng, rows, width):
    return rng.integers(width, size=(rows, 1)).astype(np.float32), _one_feature(rng, rows, 1)[1]


def _targets(rng, rows, _):
    return *_features(rng, rows, 16), rng.uniform(-1, 1, rows).astype(np.float32)


def _finite(key, draws, values, **settings):
    return bj.rademacher_finite(values, draws=draws, key=key, **settings).suprema


def _linear(key, draws, x, **settings):
    return bj.rademacher_linear(x, draws=draws, key=key, **settings).suprema


def _linear_gradient(key, draws, x, **settings):
    return jax.grad(lambda x: _linear(key, draws, x, **settings).sum())(x)


def _of_class(model_class, **options):
    def suprema(key, draws, x, y, **settings):
        return bj.rademacher(
            model_class, (x, y), draws=draws, key=key, **options | settings
        ).suprema

    return suprema


_FINITE = _shapes((512, 16_384, 1_024), (4_096, 65_536, 8_192))
_LINEAR = _shapes((512, 131_072, 64), (4_096, 1_048_576, 64))
_STUMPS = _of_class(bj.Stumps(), labels=2)

CASES = [
    Case("finite, 0-1", _FINITE, _errors, _finite, plain.finite, (6, 3)),
    Case(
        "finite, 0-1, odd sizes",
        _shapes((500, 16_001, 1_001), (4_001, 65_001, 8_001)),
        _errors,
        _finite,
        plain.finite,
    ),
    Case("finite, real", _FINITE, _losses, _finite, plain.finite, (2.5, 20)),
    Case("linear", _LINEAR, _features, _linear, plain.linear, (10, 50)),
    Case(
        "stumps",
        _shapes((1_024, 16_384, 16), (2_048, 65_536, 32)),
        _labelled,
        _STUMPS,
        plain.stumps,
        (20, 10),
        wide=True,
    ),
    Case(
        "stumps, others presorted",
        _shapes((256, 16_384, 16), (256, 65_536, 32)),
        _labelled,
        _STUMPS,
        plain.sorted_stumps,
        (20, None),
        wide=True,
        presorted=True,
    ),
    Case(
        "kernel ball",
        _shapes((512, 4_096, 16), (4_096, 16_384, 16)),
        _labelled,
        # This ramp's slope is 1, so the suprema are those of the scores.
        _of_class(bj.Kernel(plain.BANDWIDTH, 1.0), loss=bj.losses.Ramp(1.0), labels=2),
        plain.kernel,
    ),
    Case(
        "intervals",
        _shapes((512, 16_384, plain.INTERVALS), (2_048, 65_536, plain.INTERVALS)),
        _one_feature,
        _of_class(bj.Intervals(plain.INTERVALS), labels=2),
        plain.intervals,
        (None, 10),
    ),
    Case(
        "partition",
        _shapes((512, 65_536, plain.CELLS), (4_096, 1_048_576, plain.CELLS)),
        _cells,
        _of_class(
            bj.Partition(lambda x: x[:, 0].astype(jnp.int32), plain.CELLS),
            loss=bj.losses.ZeroOne(),
            labels=2,
        ),
        plain.partition,
    ),
    Case(
        "ascent on an MLP",
        _shapes((64, 1_024, plain.HIDDEN), (1_024, 8_192, plain.HIDDEN)),
        _targets,
        _of_class(
            bj.MLP((plain.HIDDEN,)),
            loss=bj.losses.Squared(-1.0, 1.0),
            ascent=bj.Ascent(steps=plain.STEPS, restarts=1),
        ),
        plain.network,
        wide=True,
        exact=False,
    ),
    Case(
        "gradient of linear",
        _LINEAR,
        _features,
        _linear_gradient,
        plain.linear_gradient,
        gradient=True,
    ),
]

NAMED = {case.name: case for case in CASES}

# The work that one pass serves: its rows and width, and the goal over 4,096 independent draws.
IN_ONE_PASS = {
    "finite, real": (32_768, 1_024, 25),
    "finite, 0-1": (32_768, 1_024, 8),
    "linear": (131_072, 64, 200),
    "gradient of linear": (131_072, 64, 250),
    "partition": (65_536, plain.CELLS, 60),
    "kernel ball": (8_192, 16, 6),
}
CURVES = {"finite, real": (32_768, 256), "linear": (131_072, 64)}
