"""The package as a whole: its layers, its exports and what importing it does."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import bayes_sysid as bs
import bayes_sysid.certification

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"data", "lti", "kernels", "losses", "errors", "atomic"},
    {"structures"},
    {"risk"},
    {"inference"},
    {"certification", "validation"},
    {"cli", "reporting", "plots", "storage", "__main__", "__init__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


def test_imports_point_down_the_layers():
    upward, seen = [], 0
    for path in (ROOT / "bayes_sysid").rglob("*.py"):
        parts = path.relative_to(ROOT / "bayes_sysid").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts) and node.module:
                seen += 1
                if LEVEL[node.module.split(".")[0]] > LEVEL[parts[0]]:
                    upward.append((str(path), node.module))
    assert seen > 100 and not upward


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


def test_links_between_pages_lead_somewhere():
    links = [
        (page.parent / target)
        for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|py))[)#]", page.read_text())
    ]
    assert links and not [link for link in links if not link.exists()]
