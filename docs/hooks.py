"""Hooks for ``mkdocs build``: the README as the first page, the reference, and the code's output.

Each page's code runs as the site is built, and what it prints and draws is shown after it.
"""

import contextlib
import io
import re
import tempfile
import warnings
from pathlib import Path

import matplotlib

matplotlib.use("Agg")

import matplotlib.pyplot as plt
from mkdocs.structure.files import File

import regkit as rk

README = Path(__file__).parent.parent / "README.md"
BLOCK = re.compile(r"```python\n(.*?)```(\n\n```text\n)?", re.DOTALL)
MOST_LINES = 60


def on_config(config):
    """The README's table of pages is the site's menu."""
    pages = re.findall(r"^\| \[(.+?)\]\(docs/(.+?)\)", README.read_text("utf-8"), re.MULTILINE)
    reference = [{"Models and functions": "reference.md"}, {"Results": "results.md"}]
    config.nav = [{"regkit": "index.md"}, *({name: path} for name, path in pages), *reference]


def _entries(objects):
    return "\n\n".join(f"::: {item.__module__}.{item.__qualname__}" for item in objects)


def on_files(files, config):
    index = re.sub(r"\[([^]]+)\]\((?!docs/|http)[^)]*\)", r"\1", README.read_text("utf-8"))
    public = dict.fromkeys(getattr(rk, name) for name in rk.__all__ if name != "Result")
    pages = {
        "index.md": index.replace("](docs/", "]("),
        "reference.md": "# Models and functions\n\n" + _entries(public),
        "results.md": "# Results\n\nA result has the members of each class below that suits its "
        "model; `dir(result)` lists them.\n\n" + _entries([rk.Result, *rk.Result._kinds]),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))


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
