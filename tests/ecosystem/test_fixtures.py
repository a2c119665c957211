"""Files that an earlier boundjax wrote still load, and give what they gave."""

import json
from pathlib import Path

import numpy as np
import pytest
from ecosystem.make_fixtures import SUPPLIED, observed

import boundjax as bj

VERSION_1 = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("name", ["holdout", "srm", "gibbs", "own"])
def test_a_version_1_file_loads(name):
    found = observed(bj.load(VERSION_1 / f"{name}.bjx", **SUPPLIED.get(name, {})))
    for what, expected in json.loads((VERSION_1 / f"{name}.json").read_text()).items():
        is_text = np.asarray(expected).dtype.kind == "U"
        close = expected if is_text else pytest.approx(expected, rel=1e-4, abs=1e-5)
        assert found[what] == close, what
