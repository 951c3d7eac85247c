"""The store of compiled programs. Each run is a new process, as each command is."""

import subprocess
import sys
from pathlib import Path

import pytest

from bayes_sysid.cli.process import cache_folder
from bayes_sysid.inference import programs

PROGRAM = """
import sys
import jax, numpy as np
from bayes_sysid.cli.process import compilation_cache
from bayes_sysid.inference.runtime import map_rows

def root(scale, matrix):
    print("traced")
    return jax.scipy.linalg.solve_triangular(jax.numpy.linalg.cholesky(scale * matrix), matrix[0], lower=True)

with compilation_cache(sys.argv[1] == "on"):
    print(map_rows(root, np.asarray(4.0), 9 * np.eye(int(sys.argv[2]))[None])[0, 0])
"""


def test_a_stored_program_is_run_without_tracing_and_a_damaged_one_is_replaced(tmp_path, monkeypatch):
    def traced(cache="on", size=2):
        command = [sys.executable, "-c", PROGRAM, cache, str(size)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
        assert (done.returncode, done.stderr, done.stdout.split()[-1]) == (0, "", "1.5")
        return "traced" in done.stdout

    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    assert traced("off") and not list(tmp_path.iterdir())
    assert [traced(), traced()] == [True, False]
    (stored,) = (tmp_path / "bayes-sysid").iterdir()
    stored.write_bytes(stored.read_bytes()[:-100] + bytes(100))
    assert [traced(), traced(), traced(size=3)] == [True, False, True]
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(stored))  # no folder can be made in a file
    assert traced()


@pytest.mark.parametrize(("given", "expected"), [("/data", "/data"), ("relative", "/home/user/.cache")])
def test_the_folder_follows_the_environment(monkeypatch, given, expected):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.setenv("XDG_CACHE_HOME", given)
    assert cache_folder() == Path(expected, "bayes-sysid")


def test_compiler_options_are_used_only_if_jax_knows_them(monkeypatch):
    assert programs.known_options() == programs.COMPILER_OPTIONS
    monkeypatch.setattr(programs, "COMPILER_OPTIONS", {"xla_cpu_no_such_option": True})
    assert programs.known_options.__wrapped__() == {}
