"""What was written against a release, or saved with one, still works."""

import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from released import make_release
from released.make_fixtures import SUPPLIED, observed

import boundjax as bj

HERE = Path(__file__).parent
RELEASE = HERE / "e90f231"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())

# Their default for `memory` is `None`, which on a CPU stands for the released number.
MEMORY_BY_DEVICE = {
    f"boundjax.{name}" for name in ("SRM", "rademacher", "rademacher_finite", "rademacher_linear")
}

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def unpickled(name):
    with zipfile.ZipFile(RELEASE / "saved.zip") as archive:
        return pickle.loads(archive.read(f"{name}.pickle"))


def assert_same(found, expected):
    for what, values in expected.items():
        is_text = np.asarray(values).dtype.kind == "U"
        assert found[what] == (values if is_text else pytest.approx(values, 1e-4, 1e-5)), what


@pytest.mark.parametrize("name", ["holdout", "srm", "gibbs", "own"])
def test_a_version_1_file_loads(name):
    found = observed(bj.load(HERE / "version_1" / f"{name}.bjx", **SUPPLIED.get(name, {})))
    assert_same(found, json.loads((HERE / "version_1" / f"{name}.json").read_text()))


@pytest.mark.parametrize("name", ["votes", "exact"])
def test_a_released_file_loads(name):
    loaded = bj.load(RELEASE / f"{name}.bjx", **make_release.FAMILIES.get(name, {}))
    assert_same(observed(loaded), EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_released_pickle_opens_and_can_be_pickled_again(name):
    opened = unpickled(name)
    observe = observed if isinstance(opened, bj.Selection) else make_release.observed_estimator
    assert_same(observe(opened), EXPECTED[name])
    assert_same(observe(pickle.loads(pickle.dumps(opened))), EXPECTED[name])


def test_the_other_public_objects_unpickle():
    for old, new in zip(unpickled("parts"), make_release.parts(), strict=True):
        assert type(old) is type(new) and repr(old) == repr(new)


def test_no_public_name_or_argument_is_lost():
    today = make_release.surface()
    for path, released in json.loads((RELEASE / "surface.json").read_text()).items():
        assert path in today
        if released is not None:
            if path in MEMORY_BY_DEVICE:
                released = [
                    [*each[:2], "None"] if each[0] == "memory" else each for each in released
                ]
            kept = [each for each in today[path] if each[0] in [name for name, *_ in released]]
            assert kept == released, path
            positional = [each for each in released if each[1].startswith("POSITIONAL")]
            assert today[path][: len(positional)] == positional, path
            added = [each for each in today[path] if each not in released]
            assert all(default is not None for *_, default in added), path


def test_the_released_examples_of_extensions_run(capsys):
    namespace = {"__name__": "__main__"}
    text = (RELEASE / "extending.txt").read_text("utf-8")
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(block, namespace)
    assert capsys.readouterr().out.count("* Disc(radius=1)") == 2
