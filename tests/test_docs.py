"""Every Python block of the README and the manual runs as written. A page's blocks run in order, and alone.

The tutorials show warnings on purpose, and have tests of their own.
"""

import re
import shutil
import warnings

import matplotlib.pyplot as plt
import pytest
from helpers import ROOT
from regenerate import kept_precision

import bayes_sysid as bs

BLOCK = re.compile(r"^ *```(?:python|py)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text()) and page.parent.name != "tutorials"
]


def test_the_pages_are_found():
    assert len(PAGES) >= 12 and ROOT / "README.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
@pytest.mark.slow
def test_the_blocks_of_a_page_run_without_a_warning(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": "__main__"}
    with warnings.catch_warnings(), kept_precision():
        warnings.simplefilter("error", bs.SysIdWarning)
        for block in BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start(1))  # a traceback then shows the page's own line
            exec(compile(padding + block[1], str(page), "exec"), names)
    plt.close("all")
