"""The tutorials run, and do what their pages show. `python docs/regenerate.py` brings a page up to date."""

import re

import nbformat
import pytest
import regenerate

PAGES = sorted(regenerate.FOLDER.glob("*.md"))
WARNING = re.compile(r"^\w+Warning(?=:)", re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def test_the_tutorials_are_found():
    assert len(PAGES) == 6


@each_page
@pytest.mark.slow
def test_each_block_prints_warns_and_draws_as_its_page_shows(page):
    shown = [
        (bool(cell["printed"]), WARNING.findall(cell["printed"] or ""), cell["pictures"].count("!["))
        for cell in regenerate.CELL.finditer(page.read_text(encoding="utf-8"))
    ]
    done = [
        (bool(printed), WARNING.findall(printed), len(pictures)) for printed, pictures in regenerate.run(page)
    ]
    assert done == shown


@each_page
def test_the_notebook_has_the_pages_text_and_code(page):
    assert nbformat.read(page.with_suffix(".ipynb"), as_version=4) == regenerate.notebook(page)


def test_the_pictures_are_those_that_the_pages_name_and_are_small():
    named = {
        name for page in PAGES for name in re.findall(r"\(pictures/(.*)\)", page.read_text(encoding="utf-8"))
    }
    sizes = {path.name: path.stat().st_size for path in (regenerate.FOLDER / "pictures").iterdir()}
    assert sizes.keys() == named and max(sizes.values()) < 60_000
