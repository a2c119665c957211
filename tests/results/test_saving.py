import dataclasses
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax_nnx import import_nnx
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import boundjax as bj
from boundjax._results.files.tree import Decoder, Encoder

X = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32)
Y = np.where(X.sum(axis=1) > 0, "yes", "no")
TABLE = pd.DataFrame(X, columns=["a", "b"])


def first_feature(threshold, x):
    return x[:, 0] - threshold


def second_feature(threshold, x):
    return x[:, 1] - threshold


def quadrant(x):
    return 2 * (x[:, 0] > 0) + (x[:, 1] > 0)


def wrong_sign(outputs, y):
    return (outputs.reshape(len(y), -1)[:, -1] > 0) != (y == 1)


def each_row(model, x):
    return jax.vmap(model)(x)


def squash(value):
    return jnp.tanh(value)


def equinox_network(key, x):
    return eqx.nn.MLP(2, 1, 3, 1, squash, squash, key=key)


def equinox_layer(key, x):
    return eqx.nn.Linear(2, 1, key=key)


def flax_layer(key, x):
    nnx = import_nnx()
    return nnx.Linear(2, 1, rngs=nnx.Rngs(key))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Centred:
    """A class of the user's, whose structure changes when it is shaped."""

    centre: jax.Array | None = None
    sign: int = dataclasses.field(default=1, metadata={"static": True})

    def shape(self, data, *, loss, key):
        return dataclasses.replace(self, centre=data[0].mean(axis=0))

    def fit(self, data, *, loss, key):
        return (data[0] - self.centre).T @ (2.0 * data[1] - 1)

    def apply(self, params, x):
        return self.sign * (x - self.centre) @ params


def own_family(**changes):
    return {
        "finite": bj.Finite(first_feature, jnp.linspace(-1, 1, 5)),
        "cells": bj.Partition(quadrant, 4),
        "equinox": bj.Parametric(equinox_network, each_row, steps=2),
        "layer": bj.Parametric(equinox_layer, each_row, steps=2),
        "own": Centred(),
    } | changes


OWN_LOSS = bj.losses.Bounded(wrong_sign)


@pytest.fixture(scope="module")
def result():
    return bj.select([bj.Stumps(), bj.Histogram(2, (0, 1))], (TABLE, Y))


@pytest.fixture(scope="module")
def own_result():
    return bj.select(own_family(), (X, (Y == "yes").astype(int)), loss=OWN_LOSS, labels=2)


@pytest.fixture(scope="module")
def own_path(own_result, tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "result.bjx"
    own_result.save(path)
    return path


@pytest.fixture
def path(result, tmp_path):
    result.save(tmp_path / "result.bjx")
    return tmp_path / "result.bjx"


def assert_same(loaded, result):
    assert jax.tree.structure(loaded) == jax.tree.structure(result)
    for new, old in zip(jax.tree.leaves(loaded), jax.tree.leaves(result), strict=True):
        assert type(new) is type(old)
        np.testing.assert_array_equal(new, old, strict=True)


def rewrite(path, edit=lambda document: None, compression=zipfile.ZIP_STORED, **entries):
    with zipfile.ZipFile(path) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(contents["selection.json"])
    edit(document)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in (
            contents | {"selection.json": json.dumps(document)} | entries
        ).items():
            archive.writestr(name, content)


def fields(document, *steps):
    node = document["selection"]["fields"]
    for step in steps:
        node = node[step]
    return node


def test_built_in_classes_load_alone(result, path):
    loaded = bj.load(str(path))
    assert_same(loaded, result)
    assert str(loaded) == str(result)
    np.testing.assert_array_equal(loaded.predict(TABLE[["b", "a"]]), result.predict(TABLE))


def test_equal_results_make_equal_files_that_numpy_can_open(path):
    bj.load(path).save(path.with_name("again"))
    assert path.read_bytes() == path.with_name("again").read_bytes()
    with np.load(path) as archive:
        assert isinstance(archive["arrays/0"], np.ndarray)


def test_a_result_from_losses_alone_keeps_its_failures(tmp_path):
    with pytest.warns(RuntimeWarning):
        result = bj.select_losses([[0.5] * 40, [np.nan] * 40], model_axis=0, inequality="hoeffding")
    result.save(tmp_path / "losses")
    assert_same(bj.load(tmp_path / "losses"), result)


def test_awkward_values_survive():
    values = [
        np.inf,
        "naïve",
        {(1, "a"): [None, True]},
        np.float64(0.1),
        np.array(["a", "bc"]),
        2**70,
    ]
    arrays = [jnp.array([1.5, -2], jnp.bfloat16), jnp.zeros((0, 3)), np.eye(3, 2).T]
    encoder = Encoder({})
    text = json.dumps(encoder.encode((values, arrays, jax.random.key(3))), allow_nan=False)
    *back, key = Decoder(encoder.arrays).decode(json.loads(text))
    assert_same(back, [values, arrays])
    assert key == jax.random.key(3)


def test_own_functions_classes_and_networks_are_passed_in_again(own_result, own_path):
    reordered = dict(reversed(own_family().items()))
    for family in (reordered, list(own_family().values())):
        assert_same(bj.load(own_path, family, loss=OWN_LOSS), own_result)


def test_a_flax_module_is_saved_and_pickled(tmp_path):
    import_nnx()
    family = [bj.Parametric(flax_layer, each_row, steps=2)]
    result = bj.select(family, (X, Y), loss=bj.losses.ZeroOne())
    result.save(tmp_path / "flax.bjx")
    assert_same(bj.load(tmp_path / "flax.bjx", family), result)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)).outputs(X), result.outputs(X))


@pytest.mark.parametrize(
    ("family", "loss", "cause"),
    [
        (None, OWN_LOSS, "finite has functions of your own"),
        (own_family(), None, "its loss is your own"),
        (own_family(), bj.losses.ZeroOne(), "the loss was Bounded"),
        (own_family(), bj.losses.Bounded(lambda o, y: ~wrong_sign(o, y)), "the loss no longer"),
        (own_family(more=bj.Stumps()), OWN_LOSS, "6 classes, but 5"),
        (own_family(cells=bj.Stumps()), OWN_LOSS, "cells was a Partition"),
        (own_family(finite=bj.Finite(second_feature, [0.0])), OWN_LOSS, "finite no longer"),
        (own_family(own=Centred(sign=-1)), OWN_LOSS, "own no longer"),
        (own_family(layer=own_family()["equinox"]), OWN_LOSS, "holds 4 arrays or numbers, but 2"),
    ],
)
def test_a_missing_or_wrong_family_or_loss_is_refused(own_path, family, loss, cause):
    with pytest.raises(ValueError, match=f"{cause}.*family= and loss="):
        bj.load(own_path, family, loss=loss)


def test_what_only_pickle_can_keep_is_refused_and_pickles_across_processes(own_result, tmp_path):
    learnt = bj.select([LogisticRegression(), bj.Stumps()], (TABLE, Y))
    scaled = bj.select([bj.Stumps()], (TABLE, Y), preprocess=StandardScaler())
    for result in (learnt, scaled):
        with pytest.raises(TypeError, match=r"pickle\.dump"):
            result.save(tmp_path / "result.bjx")
    assert not list(tmp_path.iterdir())
    again = pickle.loads(pickle.dumps(own_result))
    assert_same(jax.tree.leaves(again), jax.tree.leaves(own_result))
    np.testing.assert_array_equal(again.outputs(X), own_result.outputs(X))

    program = (
        "import pickle, sys; results, x = pickle.load(sys.stdin.buffer); "
        "pickle.dump([(str(r), r.predict(x).tolist()) for r in results], sys.stdout.buffer)"
    )
    sent = pickle.dumps(([learnt, scaled], TABLE))
    child = subprocess.run([sys.executable, "-c", program], input=sent, stdout=-1, check=True)
    expected = [(str(result), result.predict(TABLE).tolist()) for result in (learnt, scaled)]
    assert pickle.loads(child.stdout) == expected


def test_a_failed_write_leaves_the_old_file_and_no_other(result, path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        result.save(path)
    assert [(each, each.read_bytes()) for each in path.parent.iterdir()] == [(path, b"old")]


def test_a_traced_result_and_a_missing_folder_are_refused(result, tmp_path):
    with pytest.raises(TypeError, match="traced"):
        jax.jit(lambda traced: traced.save(tmp_path / "result"))(result)
    with pytest.raises(FileNotFoundError, match="no folder"):
        result.save(tmp_path / "absent" / "result")


def test_every_truncation_is_reported(path):
    whole = path.read_bytes()
    for length in [*range(2, len(whole), 211), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            bj.load(path)


def test_a_flipped_bit_is_reported_or_harmless(result, path):
    whole = path.read_bytes()
    for position in range(0, len(whole), 97):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            assert_same(bj.load(path), result)
        except ValueError as error:
            assert "cannot be loaded" in str(error)


def test_foreign_files_are_named_as_such(tmp_path):
    np.savez(tmp_path / "arrays.npz", X)
    (tmp_path / "pickle").write_bytes(pickle.dumps(X))
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"not (a file|one) that Selection\.save wrote"):
            bj.load(path)


def npy(array=None, **header):
    stream = io.BytesIO()
    if array is None:
        np.lib.format.write_array_header_1_0(stream, {"fortran_order": False, **header})
    else:
        np.save(stream, array)
    return {"arrays/0.npy": stream.getvalue()}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edit": lambda d: d.update(version=2)}, "newer format version 2"),
        ({"edit": lambda d: d["selection"].update(type="pathlib.Path")}, "type 'pathlib.Path'"),
        ({"edit": lambda d: d["selection"].update(type="select")}, "type 'select'"),
        ({"edit": lambda d: fields(d).update(colour=1)}, "field 'colour'.*upgrade"),
        ({"edit": lambda d: fields(d).pop("weights")}, "damaged"),
        ({"edit": lambda d: fields(d, "names", "tuple").pop()}, "do not agree"),
        ({"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        ({"selection.json": "[" * 100_000}, "damaged"),
        (npy(descr="<f4", shape=(10**6, 10**6)), "claims to hold 4,000,000,000,000"),
        (npy(np.array([None])), "damaged.*Object arrays"),
        (npy(np.int64(0)), "64-bit mode"),
    ],
)
def test_a_file_that_asks_for_too_much_is_refused(path, change, cause):
    rewrite(path, **change)
    with pytest.raises(ValueError, match=cause):
        bj.load(path)


def test_a_field_that_an_older_file_lacks_takes_its_default(path):
    rewrite(path, lambda d: fields(d, "certificate", "fields").pop("assumptions"))
    assert bj.load(path).certificate.assumptions == ()


def test_saving_over_a_file_keeps_its_permissions(result, path):
    result.save(path)
    path.chmod(0o600)
    result.save(path)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        result.save(path)


def test_an_error_names_the_path_that_was_given(result, path, monkeypatch):
    def refuse(source, target):
        raise PermissionError(13, "Permission denied", str(source))

    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(PermissionError) as caught:
        result.save(path)
    assert caught.value.filename == str(path) and ".part" not in str(caught.value)
