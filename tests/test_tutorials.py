"""The tutorials run, and do what their pages show. `python docs/regenerate.py` brings a page up to date."""

import math
import re
import shlex

import nbformat
import pytest
import regenerate
from helpers import ROOT

from bayes_sysid.cli import main

PAGES = sorted(regenerate.FOLDER.glob("*.md"))
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")
TOLERANCE = 0.1  # another processor rounds differently, and its draws are then like those of another seed
BY_CHANCE = re.compile(  # what differs by more from one seed to the next
    r"""\d+\ effective\ draws | ESS\ \d+,\ \d+\ divergences\ in\ \d+\ steps
    | \d{3,4}\.0(?=(?:\ \d{3,4}\.0)?\ 1\.\d)  # ArviZ's effective sample sizes, which stand before R-hat
    | (?<=not\ converged\.).*(?=Parameters\ that)  # how badly a fit fails
    | (?<=\ \d\.\d{3}\ \d\.\d{3}\ )\d+\.\d{3}(?=\ (?:30|1000)\ )  # a single draw's risk at a low temperature
    """,
    re.VERBOSE,
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def test_the_tutorials_are_found():
    assert len(PAGES) == 6


def agree(shown, printed):
    """The words are the same, and each number is within the tolerance or a unit of its last digit."""
    first, second = (NUMBER.split(BY_CHANCE.sub("", " ".join(text.split()))) for text in (shown, printed))
    return first[::2] == second[::2] and all(
        math.isclose(float(a), float(b), rel_tol=TOLERANCE, abs_tol=1.01 * 10.0 ** -len(a.partition(".")[2]))
        for a, b in zip(first[1::2], second[1::2], strict=True)
    )


def test_only_the_same_words_and_nearly_the_same_numbers_agree():
    shown = "good gain 0.785 (2.6%), with 1209 effective draws"
    assert agree(shown, "good  gain 0.79\n(2.8%), with 700 effective draws")
    for old, new in [("good", "bad"), ("0.785", "-0.785"), ("0.785", "0.9"), ("2.6", "inf"), (" (2.6%)", "")]:
        assert not agree(shown, shown.replace(old, new))


def test_a_round_score_is_not_taken_for_an_effective_sample_size():
    assert agree("lp 1049.0 656.0 1.01", "lp 2100.0 980.0 1.00")
    assert agree("order 1 446.2 18.8", "order 1 446.0 18.8")
    assert not agree("order 1 446.0 18.8", "order 1 900.0 18.8")


@each_page
@pytest.mark.slow
def test_each_block_prints_and_draws_what_its_page_shows(page):
    cells, wrong = regenerate.CELL.finditer(page.read_text(encoding="utf-8")), []
    for cell, (printed, pictures) in zip(cells, regenerate.run(page), strict=True):
        if not agree(cell["printed"] or "", printed) or cell["pictures"].count("![") != len(pictures):
            wrong.append(f"The page shows\n{cell['printed']}but its block prints\n{printed}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.slow
def test_the_readme_shows_lines_that_its_command_prints(tmp_path, monkeypatch, capsys):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    words, shown = re.search(
        r"bin/bayes-sysid (.*?) run/\n```\n\n```text\n(.*?)```", text, re.DOTALL
    ).groups()
    monkeypatch.chdir(ROOT)
    assert main([*shlex.split(words), str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert "--no-robust" in output and "robust=False" not in output  # advice is in the command's own terms
    printed = iter(output.splitlines())
    for line in shown.replace("...\n", "").splitlines():
        assert any(agree(line, later) for later in printed), line


@each_page
def test_the_notebook_has_the_pages_text_and_code(page):
    assert nbformat.read(page.with_suffix(".ipynb"), as_version=4) == regenerate.notebook(page)


def test_the_pictures_are_those_that_the_pages_name_and_are_small():
    named = {
        name for page in PAGES for name in re.findall(r"\(pictures/(.*)\)", page.read_text(encoding="utf-8"))
    }
    sizes = {path.name: path.stat().st_size for path in (regenerate.FOLDER / "pictures").iterdir()}
    assert sizes.keys() == named and max(sizes.values()) < 60_000
