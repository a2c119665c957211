import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax_nnx import import_nnx
from problems import three_labels, two_labels, values

import boundjax as bj
from boundjax.losses import Squared, ZeroOne

X, Y = three_labels(600)
X = 5 + 3 * X  # Far from what batch statistics start at, so that stale ones would show.


class EquinoxNet(eqx.Module):
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout
    body: eqx.nn.MLP

    def __init__(self, key):
        self.norm = eqx.nn.BatchNorm(3, "batch", momentum=0.9, mode="batch")
        self.dropout, self.body = eqx.nn.Dropout(0.05), eqx.nn.MLP(3, 3, 16, 1, key=key)

    def __call__(self, x, state, key=None):
        x, state = self.norm(x, state)
        return self.body(self.dropout(x, key=key)), state


def check_learnt(result):
    assert result.certificate.empirical < 0.25
    together = result.outputs(X[:8])
    np.testing.assert_allclose(result.outputs(X[:1])[0], together[0], atol=1e-4)


def test_flax_nnx_with_dropout_batch_statistics_and_a_schedule():
    nnx = import_nnx()

    class FlaxNet(nnx.Module):
        def __init__(self, rngs):
            self.norm = nnx.BatchNorm(3, momentum=0.9, rngs=rngs)
            self.first, self.last = nnx.Linear(3, 16, rngs=rngs), nnx.Linear(16, 3, rngs=rngs)
            self.dropout = nnx.Dropout(0.1, rngs=rngs)

        def __call__(self, x):
            return self.last(self.dropout(nnx.relu(self.first(self.norm(x)))))

    network = bj.Parametric(
        lambda key, x: FlaxNet(nnx.Rngs(key)),
        lambda model, x: model(x),
        lambda rate: optax.adamw(rate, weight_decay=0.5),
        optax.cosine_decay_schedule(0.03, 200),
        steps=200,
        batch_size=64,
    )
    result = bj.select([network], (X, Y), loss=ZeroOne())
    check_learnt(result)
    model = result.params
    np.testing.assert_allclose(model.norm.mean[...], X.mean(axis=0), atol=0.5)
    assert model.dropout.deterministic and model.dropout.rngs.count[...] >= 200
    np.testing.assert_allclose(model(X[:8]), result.outputs(X[:8]), atol=1e-4)


def test_equinox_with_dropout_and_batch_statistics_in_one_vmap():
    def train_apply(params, x, key):
        model, state = params
        batched = jax.vmap(model, (0, None, 0), (0, None), axis_name="batch")
        outputs, state = batched(x, state, jax.random.split(key, len(x)))
        return outputs, (model, state)

    def apply(params, x):
        model, state = params
        return jax.vmap(lambda row: eqx.nn.inference_mode(model)(row, state)[0])(x)

    def init(key, x):
        return eqx.nn.make_with_state(EquinoxNet)(key)

    family = [
        bj.Parametric(init, apply, learning_rate=rate, steps=200, train_apply=train_apply)
        for rate in (1e-7, 0.02)
    ]
    result = bj.select(family, (X, Y), loss=ZeroOne())
    check_learnt(result)
    assert result.index == 1 and isinstance(result.params[0], EquinoxNet)


@pytest.mark.parametrize(
    "optimizer",
    [
        optax.lbfgs(),
        optax.partition(
            {"fast": optax.sgd(1.0), "slow": optax.sgd(0.3)}, {"b": "fast", "w": "slow"}
        ),
    ],
    ids=["line search", "a rate for each part"],
)
def test_any_optimiser_reaches_least_squares(optimizer):
    x, y = values()
    line = bj.Parametric(
        lambda key, x: {"w": jnp.zeros(3), "b": jnp.zeros(())},
        lambda p, x: x @ p["w"] + p["b"] / 2,
        optimizer,
        steps=40,
        batch_size=None,
    )
    params = line.fit((x, y), loss=Squared(), key=jax.random.key(0))
    expected = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[0]
    np.testing.assert_allclose(params["w"], expected[:3], atol=1e-2)


def test_an_mlp_learns_values_in_any_units():
    x, _ = values(600)
    y = 1e4 + 300 * np.abs(x[:, 0])
    result = bj.select([bj.MLP([32], steps=400)], (x, y), loss=Squared())
    assert result.certificate.empirical < 0.02 * y.var()


def test_the_optimiser_sees_the_models_own_tree():
    def start(key, x):
        return {"frozen": jnp.ones(3), "free": jnp.ones(3), "count": jnp.int32(1), "act": jnp.tanh}

    def apply(params, x):
        return params["act"](x @ params["frozen"] / 99) + x @ params["free"]

    def parts(params):
        return jax.tree.map_with_path(lambda path, _: path[0].key, params)

    optimizer = optax.partition({"frozen": optax.set_to_zero(), "free": optax.sgd(0.01)}, parts)
    params = bj.select(
        [bj.Parametric(start, apply, optimizer, steps=3)], two_labels(), loss=ZeroOne()
    ).params
    assert (params["frozen"] == 1).all() and (params["free"] != 1).all()


def test_the_value_reaches_an_optimiser_inside_a_wrapper():
    optimizer = optax.MultiSteps(optax.chain(optax.sgd(0.01), optax.contrib.reduce_on_plateau()), 2)
    network = bj.Parametric(lambda key, x: jnp.ones(3), lambda w, x: x @ w, optimizer, steps=4)
    assert (bj.select([network], two_labels(), loss=ZeroOne()).params != 1).all()
