"""The reference lists every public name, and the docstrings from which it is made describe every argument."""

import ast
import inspect
import pkgutil
import re

import pytest
from helpers import ROOT

import bayes_sysid as bs
import bayes_sysid.certification
from bayes_sysid.sampling.walkers import Walker

PUBLIC = {
    name: getattr(package, name)
    for package in (bs, bayes_sysid.certification, bs.plots)
    for name in package.__all__
    if callable(getattr(package, name))
}
INDEX = (ROOT / "docs/reference/index.md").read_text()
RESULTS = {name: pkgutil.resolve_name(f"bayes_sysid.{name}") for name in re.findall(r"~([\w.]+)", INDEX)}
NOT_CALLED = {
    "Posterior",
    "Structure",
    "DataError",
    "NotApplicableError",
    "SysIdWarning",
    "ConvergenceWarning",
}


def test_every_public_name_is_listed():
    listed = set(re.findall(r"^   (\w+)$", INDEX, re.MULTILINE))
    assert len(PUBLIC) > 70 and listed == PUBLIC.keys()


def written_docstring(value):
    """From the source, since Python makes one up for a dataclass or a named tuple."""
    return ast.get_docstring(ast.parse(inspect.getsource(value)).body[0])


def test_every_export_and_every_result_has_a_docstring_that_was_written():
    assert Walker.__doc__ and not written_docstring(Walker)  # an inner class that has only such a one
    assert len(RESULTS) > 30
    assert not [name for name, value in (PUBLIC | RESULTS).items() if not written_docstring(value)]


@pytest.mark.parametrize("name", sorted(PUBLIC.keys() - NOT_CALLED))
def test_the_docstring_has_an_entry_for_each_argument_and_no_other(name):
    section = re.search(
        r"^(?:Parameters|Attributes)\n-+\n(.*?)(?:\n\n|\Z)", inspect.getdoc(PUBLIC[name]), re.M | re.S
    )
    entries = [line for line in section[1].splitlines() if not line.startswith(" ")]
    arguments = [key for key in inspect.signature(PUBLIC[name]).parameters if not key.startswith("_")]
    assert sorted(re.findall(r"\w+", " ".join(entries))) == sorted(arguments)
