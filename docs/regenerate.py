"""Run the tutorials, and rewrite their output, pictures and notebooks: python docs/regenerate.py [PAGE ...]

A tutorial is a Markdown page. What a Python block prints goes into a text block right after it, and each figure that it
shows goes to the next picture that the page names.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import matplotlib.pyplot as plt
import nbformat
from PIL import Image

import bayes_sysid as bs

FOLDER = Path(__file__).parent.resolve() / "tutorials"
CELL = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<printed>.*?)^```\n)?(?P<pictures>(?:\n!\[[^\n]*\n)*)",
    re.DOTALL | re.MULTILINE,
)
PICTURE = re.compile(r"\]\((.*)\)")
STYLE = {"figure.dpi": 90, "figure.figsize": (8, 3.5), "figure.constrained_layout.use": True}
WIDTH = 100  # of a warning, in characters
LARGEST, COLOURS = (1000, 1000), 48  # of a picture


class Result(NamedTuple):
    printed: str
    pictures: list[Image.Image]


@contextlib.contextmanager
def kept_precision() -> Iterator[None]:
    """A page may turn float64 on for its whole program."""
    before = jax.config.jax_enable_x64
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


def run(page: Path) -> list[Result]:
    """One result for each block. They run in a scratch folder that holds the tutorials' records."""
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        plt.rc_context(STYLE),
        kept_precision(),
    ):
        for record in FOLDER.glob("*.csv"):
            shutil.copy(record, scratch)
        return [
            _run_block("\n" * text.count("\n", 0, cell.start("code")) + cell["code"], page, names)
            for cell in CELL.finditer(text)
        ]


def _run_block(code: str, page: Path, names: dict[str, Any]) -> Result:
    printed, pictures = io.StringIO(), []

    def show_figures() -> None:
        for figure in map(plt.figure, plt.get_fignums()):
            figure.savefig(buffer := io.BytesIO(), format="png", bbox_inches="tight")
            picture = Image.open(buffer).convert("RGB")
            picture.thumbnail(LARGEST)
            pictures.append(picture.quantize(COLOURS, Image.Quantize.FASTOCTREE))
        plt.close("all")

    def show_warning(message: Warning, category: type, *_: Any) -> None:
        if issubclass(category, bs.SysIdWarning):
            print(textwrap.fill(f"{category.__name__}: {message}", WIDTH))

    with (
        contextlib.redirect_stdout(printed),
        mock.patch.object(plt, "show", show_figures),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("always", bs.SysIdWarning)
        warnings.showwarning = show_warning
        exec(compile(code, str(page), "exec"), names)
    return Result("".join(line.rstrip() + "\n" for line in printed.getvalue().splitlines()), pictures)


def rewrite(page: Path, results: list[Result]) -> None:
    remaining = iter(results)

    def filled(cell: re.Match[str]) -> str:
        printed, pictures = next(remaining)
        for name, picture in zip(PICTURE.findall(cell["pictures"]), pictures, strict=True):
            picture.save(page.parent / name, optimize=True)
        output = f"\n```text\n{printed}```\n" if printed else ""
        return f"```python\n{cell['code']}```\n{output}{cell['pictures']}"

    page.write_text(CELL.sub(filled, page.read_text(encoding="utf-8")), encoding="utf-8")


def notebook(page: Path) -> nbformat.NotebookNode:
    """The page's prose and code, without the output."""
    parts, cells = CELL.split(page.read_text(encoding="utf-8")), []
    for index, part in enumerate(parts):
        if index % 4 < 2 and part.strip():
            new = nbformat.v4.new_code_cell if index % 4 else nbformat.v4.new_markdown_cell
            cells.append(new(part.strip(), id=f"cell-{len(cells)}"))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


if __name__ == "__main__":
    plt.switch_backend("agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or sorted(FOLDER.glob("*.md")):
        rewrite(page, run(page))
        nbformat.write(notebook(page), page.with_suffix(".ipynb"))
        print(f"Rewrote {page.name}.")
