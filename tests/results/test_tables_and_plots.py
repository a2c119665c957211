import importlib
import sys
import warnings
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest

import boundjax as bj
from boundjax import plots

NAMES = ["<b>bold</b> & co", r"from $5 to $\nonsense", "long " * 40, "diverged"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def chosen_among(risks, names=None):
    losses = np.tile(np.asarray(risks)[:, None], 400)
    with warnings.catch_warnings(action="ignore"):
        return bj.select_losses(losses, model_axis=0, names=names, inequality="hoeffding")


@pytest.fixture(scope="module")
def result():
    return chosen_among([0.5, 0.125, 0.25, np.nan], NAMES)


def test_html_shows_names_as_they_are_and_marks_the_winner(result):
    page = ElementTree.fromstring(result._repr_html_())
    rows = [[cell.text for cell in row] for row in page.findall("table/tbody/tr")]
    assert [row[1] for row in rows] == NAMES and not page.findall(".//b")
    assert [row[0] for row in rows] == [None, "★", None, None]
    assert 0 <= float(rows[1][-1]) - result.bound < 1e-4 and rows[3][-1] == "failed"


def test_the_frame_has_a_row_a_class(result):
    frame = result.to_frame()
    penalty = (np.log(4) ** 0.5 + np.log(20) ** 0.5) / 800**0.5
    assert frame.index.tolist() == NAMES and frame["chosen"].idxmax() == result.name
    np.testing.assert_allclose(frame["penalty"], [penalty] * 3 + [np.nan], rtol=1e-4)
    np.testing.assert_array_equal(frame["bound"], result.bounds)
    assert frame["failure"].notna().tolist() == [False, False, False, True]


def test_long_names_keep_the_part_that_tells_them_apart():
    settings = ["C=1,", "C=10,", "C=100,"]
    result = chosen_among([0.5, 0.25, 0.125], [f"{'a' * 50} {c} {'z' * 50}" for c in settings])
    labels = [label.get_text() for label in result.plot().get_yticklabels()]
    for shown in (str(result).splitlines()[2:5], labels):
        assert all(c in line and len(line) < 110 for c, line in zip(settings, shown, strict=True))


def test_a_batch_of_results_has_no_table(result):
    batch = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), result)
    assert batch._repr_html_() is None
    for show in (batch.plot, batch.to_frame):
        with pytest.raises(TypeError, match="batched"):
            show()


def test_the_bars_end_at_the_risks_and_the_bounds(result):
    given = plt.subplots()[1]
    assert result.plot(given) is given
    given.figure.canvas.draw()  # Fails if a name is read as a formula.
    ends = [[bar.get_x() + bar.get_width() for bar in bars] for bars in given.containers]
    np.testing.assert_allclose(ends, [[0.5, 0.125, 0.25], result.bounds[:3]], rtol=1e-5)
    assert [label.get_text()[0] for label in given.get_yticklabels()] == ["<", "★", "l", "d"]


def test_a_hundred_names_never_overlap_and_the_winner_is_named():
    ax = chosen_among(0.1 + np.abs(np.arange(100) - 37) / 100).plot()
    ax.figure.canvas.draw()
    labels = ax.get_yticklabels()
    assert "★ model 37" in [label.get_text() for label in labels]
    boxes = [label.get_window_extent() for label in labels]
    assert len(boxes) > 20 and all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize("values", [np.arange(90) / 700, np.zeros(5), np.array([0.3])])
def test_suprema_on_a_lattice_fill_the_bins_evenly(values):
    ax = plots.suprema(bj.Complexity(jnp.asarray(values)))
    heights = [bar.get_height() for bar in ax.patches if bar.get_height()]
    assert sum(heights) == len(values) and len(set(heights)) == 1
    assert ax.lines[0].get_xdata()[0] == pytest.approx(values.mean())


def test_certificates_are_drawn_in_the_order_of_n(result):
    small = bj.certify(np.zeros(40), inequality="hoeffding")
    ax = plots.certificate_against_n({"_a": [result, small], "$b$": [small.voided(8)]})
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[40, small.bound], [400, result.bound]])
    assert np.isnan(ax.lines[2].get_ydata()).all()
    assert [text.get_text() for text in ax.get_legend().texts][:2] == [" _a", r"\$b\$"]


def test_class_weights_are_those_of_enumeration():
    x = np.linspace(-1, 1, 40)
    cuts = {"near": np.array([0.1, 0.2]), "far": np.array([0.5, 0.9])}
    family = {name: bj.Finite(lambda cut, x: x[:, 0] - cut, each) for name, each in cuts.items()}
    result = bj.select(family, (x, x > 0), method=bj.Gibbs(beta=1.0), loss=bj.losses.ZeroOne())
    lines = plots.class_weights(result).lines
    betas = lines[0].get_xdata()
    errors = [((x > 0) & (x < each[:, None])).sum(axis=1) for each in cuts.values()]
    near, far = (np.exp(-np.outer(betas, each)).sum(axis=1) for each in errors)
    np.testing.assert_allclose(lines[0].get_ydata(), near / (near + far), atol=1e-4)
    np.testing.assert_array_equal(result.to_frame()["posterior"], result.posterior.class_weights)


@pytest.mark.parametrize("plot", [plots.class_weights, plots.suprema, plots.certificate_against_n])
def test_a_plot_says_what_it_takes(plot, result):
    with pytest.raises(TypeError, match="must"):
        plot(result)


def test_a_missing_extra_names_its_install_command(result, monkeypatch):
    for name in ("matplotlib.pyplot", "pandas"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        result.plot()
    with pytest.raises(ImportError, match="pip install pandas"):
        result.to_frame()
    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.delitem(sys.modules, "boundjax.sklearn", raising=False)
    with pytest.raises(ImportError, match="pip install scikit-learn"):
        importlib.import_module("boundjax.sklearn")
