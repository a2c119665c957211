"""Every notebook runs at a small size, and is committed with its outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_the_plots_that_it_shows(path, tmp_path, monkeypatch):
    monkeypatch.setenv("BOUNDJAX_SMALL", "1")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # Compiling is most of the work.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    shown = count_plots(notebook)
    assert all(output.get("name") != "stderr" for output in outputs(notebook))
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    assert count_plots(notebook) == shown > 0
