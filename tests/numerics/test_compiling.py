import dataclasses
import gc

import jax
import numpy as np
import pytest

import boundjax as bj
from boundjax._numerics import compiling
from boundjax._numerics.compiling import compiled
from boundjax.losses import Absolute, Squared


def test_types_with_the_same_fields_never_share_compiled_code():
    assert jax.tree.structure(Squared(0, 2)) != jax.tree.structure(Absolute(0, 2))
    kinds = [dataclasses.make_dataclass(f"Kind{i}", ["x"], namespace={"tag": i}) for i in range(40)]
    tag = compiled()(lambda node: node.tag)
    assert [tag(jax.tree_util.register_dataclass(kind)(1.0)) for kind in kinds] == list(range(40))


def test_a_function_is_traced_again_and_compiled_only_if_it_changed():
    scale = [2.0]

    def times(x):
        return jax.nn.relu(x * scale[0]) @ weights

    run, weights = compiled()(lambda function, x: function(x)), np.ones(3)
    assert run(times, np.ones(3)) == 6
    compilations = compiling._kept.cache_info().misses
    weights[:] = 5
    assert run(times, np.ones(3)) == 30
    assert compiling._kept.cache_info().misses == compilations
    scale[0] = 3.0
    assert run(times, np.ones(3)) == 45


def test_functions_that_differ_only_in_their_gradients_are_told_apart():
    def with_slope(slope):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvp(lambda primals, tangents: (primals[0], slope * tangents[0]))
        return identity

    run = compiled()(lambda function, x: function(x))
    assert [jax.grad(run, 1)(with_slope(slope), 1.0) for slope in (2, 3)] == [2, 3]


def test_programs_for_old_row_counts_are_freed():
    backend, negate = jax.devices()[0].client, compiled()(lambda x: -x)

    def live_programs(sizes):
        for size in sizes:
            negate(np.ones(size))
        gc.collect()
        return len(backend.live_executables())

    most = compiling.MAX_PROGRAMS
    assert live_programs(range(most)) >= live_programs(range(most, 2 * most))


def test_a_tpu_is_refused_and_a_program_exported_to_one_is_vacuous(monkeypatch):
    def exported_to(platform):
        anywhere = [jax.export.DisabledSafetyCheck.platform()]
        export = jax.export.export(
            jax.jit(bj.bounds.kl_inverse), platforms=[platform], disabled_checks=anywhere
        )
        return export(0.0, 0.1).call(0.0, 0.1)

    assert exported_to("cpu") == pytest.approx(1 - np.exp(-0.1), rel=1e-4)
    assert exported_to("tpu") == 1
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    with pytest.raises(RuntimeError, match="TPU"):
        bj.select([bj.Stumps()], (np.arange(9), np.arange(9) > 4))
    with pytest.raises(RuntimeError, match="TPU"):
        bj.bounds.kl_inverse(np.zeros(77), 0.1)
