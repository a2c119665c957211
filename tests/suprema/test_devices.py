"""Meshes, processes, memory caps, and what is compiled for a GPU."""

import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from jax.tree_util import Partial

import boundjax as bj
from boundjax import _suprema as cx
from boundjax._numerics.resources import Resources, resources_for

KEY = jax.random.key(7)
X = np.random.default_rng(0).standard_normal((103, 5), np.float32)


def squashed(weights, x):
    return jnp.tanh(jnp.dot(x, weights, precision="highest"))


def rbf(a, b):
    return jnp.exp(-jnp.square(a[:, None] - b).sum(axis=-1))


def cell(x):
    return (x[:, 0] > 0) + 2 * (x[:, 1] > 0)


def public(draws, key, resources):
    return {"draws": draws, "key": key, "memory": resources.memory, "mesh": resources.mesh}


def models(losses, x, **options):
    return cx.model_suprema(Partial(losses), x[:999], x, centre=0.5, half_range=1.5, **options)


def regression(x, power, **options):
    target = jax.nn.sigmoid(x[:, 2])
    return cx.regression_partition_suprema(cell(x), target, 4, power=power, **options)


def ascent(x, **options):
    init = Partial(lambda key: jax.random.normal(key, x.shape[1:]))
    return cx.ascent_suprema(Partial(squashed), init, Partial(jnp.tanh), x, steps=3, **options)


COUNTED = {
    "boolean matrix": lambda x, **o: bj.rademacher_finite(x.T > 0, **public(**o)),
    "int8 matrix": lambda x, **o: bj.rademacher_finite((9 * x.T).astype(jnp.int8), **public(**o)),
    "boolean models": lambda x, **o: models(lambda w, x: x[:, 0] > w[1], x, **o),
    "stumps": lambda x, **o: cx.stump_suprema(x, x[:, 0] > x[:, 1], **o),
    "intervals": lambda x, **o: cx.interval_suprema(x[:, 0], x[:, 1] > 0, 3, **o),
}
REAL = {
    "real matrix": lambda x, **o: bj.rademacher_finite(x.T, **public(**o)),
    "real models": lambda x, **o: models(squashed, x, **o),
    "linear": lambda x, **o: bj.rademacher_linear(x, **public(**o)),
    "kernel": lambda x, **o: cx.kernel_suprema(Partial(rbf), x, 1.0, **o),
    "partition": lambda x, **o: cx.partition_suprema(cell(x), x[:, 2:4], 4, **o),
    "pruning": lambda x, **o: cx.pruning_suprema(cell(x), x[:, 2:4], 2, 3, **o),
    "absolute": lambda x, **o: regression(x, 1, **o),
    "squared": lambda x, **o: regression(x, 2, **o),
    "ascent": ascent,
}
PATHS = COUNTED | REAL


def estimator(name, draws, resources):
    return lambda x: PATHS[name](x, draws=draws, key=KEY, resources=resources)


def four_devices(**axes):
    if jax.device_count() < 4:
        pytest.skip("needs four devices")
    return jax.make_mesh(tuple(axes.values()), tuple(axes), devices=jax.devices()[:4])


@pytest.mark.parametrize("name", ["boolean models", "stumps", "partition", "ascent"])
def test_a_mesh_changes_nothing(name):
    mesh = four_devices(draws=2, rows=2)
    alone, spread = (jax.jit(estimator(name, 70, Resources(mesh=m)))(X) for m in (None, mesh))
    tolerance = 0 if name in COUNTED else 1e-6
    np.testing.assert_allclose(spread.suprema, alone.suprema, rtol=0, atol=tolerance)
    assert len(spread.suprema.sharding.device_set) == 4


def test_a_mesh_changes_no_gradient():
    alone, spread = (
        jax.jit(jax.grad(lambda x, m=m: estimator("real models", 70, Resources(mesh=m))(x).mean))(X)
        for m in (None, four_devices(rows=2, anything=2))
    )
    np.testing.assert_allclose(spread, alone, atol=1e-6)


def test_data_already_on_the_mesh_or_streamed_to_it():
    mesh, x = four_devices(rows=4), np.tile(X[:100], (10, 1))
    alone = bj.rademacher_linear(x, draws=70).suprema
    placed = jax.device_put(x, NamedSharding(mesh, PartitionSpec("rows")))
    for data, memory in ((placed, 2**28), (x, 2**14)):
        spread = bj.rademacher_linear(data, draws=70, memory=memory, mesh=mesh)
        np.testing.assert_allclose(spread.suprema, alone, rtol=1e-5)
    with jax.set_mesh(mesh):
        within = jax.jit(lambda x: bj.rademacher_linear(2 * x, draws=70, mesh=mesh).suprema)(placed)
    np.testing.assert_allclose(within, 2 * alone, rtol=1e-5)


def test_a_mesh_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="4 devices, but there are only 3 draws"):
        bj.rademacher_linear(X, draws=3, mesh=four_devices(draws=4))
    with pytest.raises(ValueError, match="4 devices, but there are only 2 rows"):
        bj.rademacher_linear(X[:2], mesh=four_devices(rows=4))


WORKER = """
import sys, jax, numpy as np
address, rank, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
from boundjax import rademacher_finite

mesh = jax.make_mesh((2, 2), ("rows", "draws"))
by_rows = jax.NamedSharding(mesh, jax.P(None, "rows"))
own_rows = np.split(np.load(f"{folder}/values.npy"), 2, axis=1)[rank]
values = jax.make_array_from_process_local_data(by_rows, own_rows)
np.save(f"{folder}/{rank}.npy", rademacher_finite(values, draws=70, mesh=mesh).suprema)
"""


def test_two_processes_that_each_hold_half_the_rows(tmp_path):
    values = X[:102].T > 0
    np.save(tmp_path / "values.npy", values)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-c", WORKER, address]
    workers = [subprocess.Popen([*command, rank, tmp_path]) for rank in "01"]
    try:
        assert [worker.wait(timeout=240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    for rank in "01":
        expected = bj.rademacher_finite(values, draws=70).suprema
        np.testing.assert_array_equal(np.load(tmp_path / f"{rank}.npy"), expected)


def scratch_bytes(function, *shapes):
    arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    "name", ["stumps", "intervals", "real matrix", "kernel", "pruning", "absolute", "ascent"]
)
@pytest.mark.parametrize("wide", [False, True], ids=["cpu", "gpu"])
def test_scratch_stays_under_the_cap(name, wide):
    """Unchunked, the signs alone would take a gigabyte. Real paths are checked backward too."""
    cap = 2**24
    estimate = estimator(name, 20_000, Resources(cap, None, wide, _pairwise=not wide))

    def mean(x):
        return estimate(x).mean.sum()

    assert scratch_bytes(jax.value_and_grad(mean) if name in REAL else mean, (50_000, 8)) < cap


def test_the_largest_stated_sizes_fit_the_default_cap():
    def linear(x):
        return bj.rademacher_linear(x, draws=100_000).mean

    def finite(weights, x):
        options = {"draws": 1024, "key": KEY, "resources": Resources(_pairwise=True)}
        return cx.model_suprema(
            Partial(squashed), weights, x, centre=0, half_range=1, **options
        ).mean

    assert scratch_bytes(jax.value_and_grad(linear), (10**6, 32)) < 2**28
    assert scratch_bytes(jax.value_and_grad(finite), (10**5, 32), (10**5, 32)) < 2**28


@pytest.mark.parametrize("name", PATHS)
def test_lowers_for_cuda_with_no_tf32_and_no_host_call(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    estimates = [estimator(name, draws, resources_for(None, None, False)) for draws in (70, 4096)]
    function = jax.jit(lambda *xs: [f(x).suprema for f, x in zip(estimates, xs, strict=True)])
    # The first size takes the direct product, and the second one pass, where there is one.
    text = jax.export.export(function, platforms=["cuda"])(X, np.tile(X, (99, 1))).mlir_module()
    assert "callback" not in text
    assert "_count_common" not in text
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    for line in products:
        operands = re.search(r": \(tensor<(.*?)>, tensor<(.*?)>\)", line).groups()
        if operands[0].endswith("f32"):
            assert "HIGHEST" in line
        if operands[0].endswith("i8"):
            assert all(int(side) % 16 == 0 for shape in operands for side in shape.split("x")[:-1])
    expected = {"boolean matrix": "xi8>", "int8 matrix": "xi8>"}
    assert name not in expected or any(expected[name] in line for line in products)
