"""The package as a whole: its layers, its exports and what importing it does."""

import ast
import inspect
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from types import ModuleType

import pytest
from helpers import ROOT

import bayes_sysid as bs
import bayes_sysid.certification
from bayes_sysid.core.nonlinear_model import NonlinearModel

pytestmark = pytest.mark.quick

LAYERS = [
    {"errors", "atomic", "markup", "runtime"},
    {"readers"},
    {"data"},
    {"lti"},
    {"core", "sampling"},
    {"solvers", "cleaning"},
    {"least_squares"},
    {"families"},
    {"search"},
    {"inference"},
    {"checks", "control"},
    {"certification"},
    {"cli", "reporting", "plots", "storage", "__main__", "__init__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
MODULES = {
    path.relative_to(ROOT / "bayes_sysid").with_suffix("").parts: path.read_text()
    for path in (ROOT / "bayes_sysid").rglob("*.py")
}


def imports_of(module):
    """The package's modules that it imports, at any place in the file."""
    for node in ast.walk(ast.parse(MODULES[module])):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*module[: -node.level], *(node.module.split(".") if node.module else ()))
            yield from {base, *((*base, alias.name) for alias in node.names)} & MODULES.keys()


def test_imports_point_down_the_layers():
    pairs = [(module, other) for module in MODULES for other in imports_of(module)]
    assert len(pairs) > 300 and not [pair for pair in pairs if LEVEL[pair[1][0]] > LEVEL[pair[0][0]]]


def test_solvers_sampling_and_inference_know_no_family():
    layers = ("solvers", "sampling", "inference")
    known = {other for m in MODULES if m[0] in layers for other in imports_of(m) if other[0] == "families"}
    assert known == {("families", "own", "adapter")}  # which takes any prior and predictor


def test_no_imports_go_round_in_a_circle():
    assert len(list(TopologicalSorter({m: imports_of(m) for m in MODULES}).static_order())) == len(MODULES)


def test_only_the_posterior_reads_its_private_member():
    assert [m for m, text in MODULES.items() if re.search(r"\._sample\b(?!\()", text)] == [
        ("inference", "posterior")
    ]


def private_members(kind):
    names = {*vars(kind), *inspect.get_annotations(kind)}
    return {name for name in names if name.startswith("_") and not name.startswith("__")}


def private_uses(text):
    """Each (owner, member) that is read, or set by a keyword or a string, from outside its own class."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and (owner := ast.unparse(node.value)) not in ("self", "super()"):
            yield owner, node.attr
        elif (
            isinstance(node, ast.Call) and (owner := ast.unparse(node.args[0]) if node.args else "") != "self"
        ):
            yield from ((owner, keyword.arg) for keyword in node.keywords)
            yield from ((owner, item.value) for item in node.args if isinstance(item, ast.Constant))


def test_nothing_outside_a_models_folder_reads_its_private_members():
    for name in bs.__all__:
        getattr(bs, name)  # which loads every family
    kinds = [bs.Model, bs.Generator, NonlinearModel]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    homes = {}
    for kind in kinds:
        for name in private_members(kind):
            homes.setdefault(name, set()).add(tuple(kind.__module__.split(".")[1:-1]))
    assert ("lti",) in homes["_simulator"] and ("families", "kernel") in homes["_centers"]

    of_records = private_members(bs.Data)
    found = [
        (module, owner, name)
        for module, text in MODULES.items()
        for owner, name in private_uses(text)
        if name in homes and module[:-1] not in homes[name] and f"self.{name}" not in text
        # A record has a few members of the same names, so those are told apart by what their owner is called.
        if name not in of_records or re.search("model|draw|best|posterior$|generator|linear", owner)
    ]
    assert not found


@pytest.mark.parametrize("package", [bs, bayes_sysid.certification])
def test_every_export_loads_and_is_described(package):
    assert all(getattr(package, name).__doc__ for name in package.__all__)


def test_importing_is_light_and_changes_no_setting():
    program = """
import os, sys
import bayes_sysid as bs
assert "jax" not in sys.modules
import jax, matplotlib, numpy, numpyro
def settings(): return dict(jax.config.values), numpy.geterr(), dict(dict.items(matplotlib.rcParams)), dict(os.environ)
before = settings()
[getattr(bs, name) for name in bs.__all__]
assert settings() == before
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == 0


@pytest.mark.slow
def test_a_factor_works_when_arviz_was_imported_before_the_first_fit():
    code = "import bayes_sysid as bs, arviz; bs.fit; import numpyro; numpyro.factor('loss', 1.0)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_name_in_the_manual_loads_in_a_fresh_process():
    """Only an export does. Any other attribute is there only if something else has imported it already."""
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").glob("*.py")]
    names = {
        name for page in pages for name in re.findall(r"\bbs\.([a-zA-Z]\w*(?:\.\w+)*)", page.read_text())
    }
    assert "certification.ridge_certificate" in names
    for name in names:
        owner = bs
        for part in name.split("."):
            if isinstance(owner, ModuleType):
                assert part in owner.__all__, f"bs.{name}"
                owner = getattr(owner, part)


def test_links_between_pages_lead_somewhere():
    links = [
        (page.parent / target)
        for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|py))[)#]", page.read_text())
    ]
    assert links and not [link for link in links if not link.exists()]
