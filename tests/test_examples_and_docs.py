"""The examples run, and so does the code in the README and the manual."""

import re
import runpy
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(path, tmp_path, capsys):
    runpy.run_path(shutil.copy(path, tmp_path), run_name="__main__")
    assert "====" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    """Each block runs after those above it. A text block straight after one is its output."""
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for code, shown in re.findall(
        r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text, re.DOTALL
    ):
        exec(compile(code, page.name, "exec"), names)
        assert shown in capsys.readouterr().out
    for target in re.findall(r"\]\((?!http)([\w./-]+)", text):
        assert (page.parent / target).exists()
