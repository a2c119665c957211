"""What was written against a release, or saved with one, still works."""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from released import make_release
from released.make_fixtures import SUPPLIED
from released.make_release import observed
from sklearn.linear_model import LogisticRegression

import boundjax as bj

HERE = Path(__file__).parent
RELEASES = ["e90f231", "b497bf8"]
EXPECTED = {name: json.loads((HERE / name / "expected.json").read_text()) for name in RELEASES}

# These defaults now leave the choice to the library, as the changelog says where it matters.
NEW_DEFAULTS = {
    "boundjax.SRM": {"memory": "None", "draws": "None", "inequality": "'auto'"},
    "boundjax.rademacher": {"memory": "None", "draws": "None"},
    "boundjax.rademacher_finite": {"memory": "None"},
    "boundjax.rademacher_linear": {"memory": "None"},
}

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def saved(release, name):
    with zipfile.ZipFile(HERE / release / "saved.zip") as archive:
        return archive.read(name)


class Strict(pickle.Unpickler):
    """It opens only what would survive a move of our private code."""

    def find_class(self, module, name):
        is_private = module.startswith("boundjax") and "._" in f"{module}.{name}"
        assert not is_private or (module, name) == ("boundjax._pickles", "restore"), (module, name)
        return super().find_class(module, name)


def pickled_again(value):
    return Strict(io.BytesIO(pickle.dumps(value))).load()


def assert_same(found, expected):
    for what, values in expected.items():
        is_text = np.asarray(values).dtype.kind == "U"
        assert found[what] == (values if is_text else pytest.approx(values, 1e-4, 1e-5)), what


@pytest.mark.parametrize("name", ["holdout", "srm", "gibbs", "own"])
def test_a_version_1_file_loads(name):
    found = observed(bj.load(HERE / "version_1" / f"{name}.bjx", **SUPPLIED.get(name, {})))
    assert_same(found, json.loads((HERE / "version_1" / f"{name}.json").read_text()))


@pytest.mark.parametrize(
    ("release", "name"),
    [
        (release, path.stem)
        for release in RELEASES
        for path in sorted(HERE.glob(f"{release}/*.bjx"))
    ],
)
def test_a_released_file_loads(release, name):
    loaded = bj.load(HERE / release / f"{name}.bjx", **make_release.FAMILIES.get(name, {}))
    assert_same(observed(loaded), EXPECTED[release][name])


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in RELEASES for name in EXPECTED[release]]
)
def test_a_released_pickle_opens_and_can_be_pickled_again(release, name, monkeypatch):
    pickled = saved(release, f"{name}.pickle")
    # scikit-learn does not promise to open its own estimators in an older version.
    if b"_sklearn_version" in pickled:
        pytest.importorskip("sklearn", "1.9")
    # Nor does it give an old estimator the parameters that a later version added.
    for parameter, default in LogisticRegression().get_params().items():
        monkeypatch.setattr(LogisticRegression, parameter, default, raising=False)
    opened = pickle.loads(pickled)
    assert_same(observed(opened), EXPECTED[release][name])
    assert_same(observed(pickled_again(opened)), EXPECTED[release][name])
    assert str(opened)


@pytest.mark.parametrize("name", ["gaussian", "draw", "f1", "other", "vote", "tandem"])
def test_a_released_certificate_is_read_from_json(name):
    certificate = bj.Certificate.from_json(saved("b497bf8", f"{name}.json").decode())
    assert_same(observed(certificate), EXPECTED["b497bf8"][name])


@pytest.mark.parametrize(("release", "count"), [("e90f231", 14), ("b497bf8", 20)])
def test_the_other_public_objects_unpickle(release, count):
    released = pickle.loads(saved(release, "parts.pickle"))
    for old, new in zip(released, make_release.parts()[:count], strict=True):
        assert type(old) is type(new) and repr(old) == repr(new) == repr(pickled_again(new))


def test_a_pickle_of_a_newer_version_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("boundjax._pickles.VERSION", 99)
        newer = pickle.dumps(bj.certify([True, False]))
    with pytest.raises(ValueError, match="Upgrade boundjax"):
        pickle.loads(newer)


@pytest.mark.parametrize("release", RELEASES)
def test_no_public_name_or_argument_is_lost(release):
    today = make_release.surface()
    for path, released in json.loads((HERE / release / "surface.json").read_text()).items():
        assert path in today
        if released is not None:
            changed = NEW_DEFAULTS.get(path, {})
            released = [[name, kind, changed.get(name, value)] for name, kind, value in released]
            kept = [each for each in today[path] if each[0] in [name for name, *_ in released]]
            assert kept == released, path
            positional = [each for each in released if each[1].startswith("POSITIONAL")]
            assert today[path][: len(positional)] == positional, path
            added = [each for each in today[path] if each not in released]
            assert all(default is not None for *_, default in added), path


@pytest.mark.parametrize("release", RELEASES)
def test_the_released_examples_of_extensions_run(release, capsys):
    namespace = {"__name__": "__main__"}
    text = (HERE / release / "extending.txt").read_text("utf-8")
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(block, namespace)
    assert capsys.readouterr().out.count("* Disc(radius=1)") == 2
