"""Every `python` block of the README and the manual runs, in order, page by page."""

import re
from pathlib import Path

import matplotlib
import pytest
from flax_nnx import import_nnx

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(p.read_text("utf-8"))
]
NUMBER = re.compile(r"\d+\.\d+")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("brief_search")
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.findall(text):
        if "import nnx" in block:
            import_nnx()
        exec(compile(block, page.name, "exec"), namespace)

    if page.name == "README.md":
        # Its output is real, but for the digits that differ between processors and versions.
        shown, printed = (
            re.search(r"```text\n(.*?)```", text, re.DOTALL)[1],
            capsys.readouterr().out,
        )
        assert (
            NUMBER.sub("", shown).replace("*", " ").split()
            == NUMBER.sub("", printed).replace("*", " ").split()
        )
        figures = [list(map(float, NUMBER.findall(output))) for output in (shown, printed)]
        assert figures[0] == pytest.approx(figures[1], abs=0.02)
