"""A class that is stacked with others must be the model that it is alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import boundjax as bj

ZERO_ONE = bj.losses.ZeroOne()


@bj.extend.pytree
class Cut:
    """It computes in a narrow type, which a Python scalar adopts and a float32 array would not."""

    cut: float
    dtype: str = bj.extend.static()

    def fit(self, data, *, loss, key):
        return jnp.asarray(0)

    def apply(self, params, x):
        return jnp.where(x[:, 0].astype(self.dtype) - self.cut > params, 1.0, -1.0)


@bj.extend.pytree
class Seeded:
    key: jax.Array

    def fit(self, data, *, loss, key):
        return jax.random.normal(self.key, (1,))

    def apply(self, params, x):
        return x @ params


@pytest.mark.parametrize(
    ("family", "values"),
    [
        ([Cut(0.3, "bfloat16"), Cut(0.1, "bfloat16")], [0.1, 0.2, 0.3, 0.4]),
        ([Cut(100, "uint8"), Cut(200, "uint8"), Cut(99.5, "uint8")], [50, 90, 150, 250]),
        ([Seeded(jax.random.key(seed)) for seed in range(4)], [-2, -1, 1, 2]),
    ],
    ids=["bfloat16", "uint8", "keys"],
)
def test_each_is_certified_as_it_is_alone_and_as_it_predicts(family, values):
    x = np.random.default_rng(0).choice(values, (200, 1))
    y = x[:, 0] > values[1]
    data = bj.Split((x[::-1][:50], y[::-1][:50]), (x, y))
    together = bj.select(dict(zip("abcd", family, strict=False)), data, loss=ZERO_ONE)
    for name, member in zip("abcd", family, strict=False):
        alone = bj.select([member], data, loss=ZERO_ONE)
        errors = np.mean(alone.predict(x) != y)
        assert np.mean(together[name].predict(x) != y) == errors
        assert together[name].certificate.empirical == pytest.approx(errors, abs=1e-5)


def test_a_fit_that_cannot_be_traced_is_told_its_remedy():
    class Centroid:
        def fit(self, data, *, loss, key):
            return data[0][data[1] == 1].mean(axis=0)

        def apply(self, params, x):
            return x @ params

    x = np.linspace(-1, 1, 50)[:, None]
    with pytest.raises(ValueError, match="on_host = True"):
        bj.select([bj.extend.pytree(Centroid)()], (x, x[:, 0] > 0), loss=ZERO_ONE)
    Centroid.on_host = True
    assert bj.select([Centroid()], (x, x[:, 0] > 0), loss=ZERO_ONE).certificate.empirical < 1e-5
