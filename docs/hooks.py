"""Hooks for ``mkdocs build``: the README as the first page, the reference, and the code's output.

Each page's code runs as the site is built, and what it prints and draws is shown after it.
"""

import contextlib
import io
import re
import runpy
import tempfile
import warnings
from pathlib import Path

import matplotlib

matplotlib.use("Agg")

import matplotlib.pyplot as plt
from mkdocs.structure.files import File
from pygments.formatters import HtmlFormatter

import regkit as rk

README = Path(__file__).parent.parent / "README.md"
BLOCK = re.compile(r"```python\n(.*?)```(\n\n```text\n)?", re.DOTALL)
MOST_LINES = 60
REFERENCE = runpy.run_path(str(Path(__file__).with_name("reference.py")))["pages"]()
SECTIONS = {  # by the page that opens each
    "tutorial.md": "Getting started",
    "estimators.md": "Models",
    "inference.md": "After the fit",
    "large-data.md": "In practice",
    "conventions.md": "Background",
}


def on_config(config):
    """The README's table of pages is the site's menu."""
    pages = re.findall(r"^\| \[(.+?)\]\(docs/(.+?)\)", README.read_text("utf-8"), re.MULTILINE)
    config.nav = [{"regkit": "index.md"}]
    for name, path in pages:
        if path in SECTIONS:
            config.nav.append({SECTIONS[path]: (section := [])})
        section.append({name: path})
    config.nav.append({"Reference": list(REFERENCE)})


def on_files(files, config):
    index = re.sub(r"\[([^]]+)\]\((?!docs/|http)[^)]*\)", r"\1", README.read_text("utf-8"))
    pages = {
        "index.md": index.replace("](docs/", "]("),
        "code.css": HtmlFormatter(style="friendly").get_style_defs(".language-python"),
        **REFERENCE,
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


def on_page_content(html, page, config, files):
    """GitHub needs a bar in a table's code escaped, and Python-Markdown keeps the backslash."""
    return re.sub(r"<td>.*?</td>", lambda cell: cell[0].replace("\\|", "|"), html)


def on_page_markdown(markdown, page, config, files):
    names = {}

    def with_output(block):
        with contextlib.redirect_stdout(io.StringIO()) as printed, warnings.catch_warnings():
            warnings.simplefilter("ignore", rk.RegkitWarning)
            exec(compile(block[1], page.file.src_uri, "exec"), names)
        shown, lines = [f"```python\n{block[1]}```"], printed.getvalue().splitlines()
        if 0 < len(lines) <= MOST_LINES and not block[2]:
            shown.append("\n".join(["```text", *lines, "```"]))
        for number in plt.get_fignums() if page.file.src_uri != "index.md" else ():
            name = f"{page.file.name}-{len(files)}.png"
            plt.figure(number).savefig(picture := io.BytesIO(), format="png", dpi=100)
            files.append(File.generated(config, name, content=picture.getvalue()))
            shown.append(f"![A figure that the code above draws]({name})")
        plt.close("all")
        return "\n\n".join(shown) + (block[2] or "")

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return BLOCK.sub(with_output, markdown)
