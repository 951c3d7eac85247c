"""The command as a process of its own, with its cache. `main(argv)` shows neither that nor how the process ends."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from bayes_sysid.cli.process import cache_folder
from bayes_sysid.runtime import programs

SAVED, HEATER = ROOT / "tests/fixtures/format2.nc", ROOT / "examples/heater.csv"
PREDICT = ["predict", SAVED, HEATER, "--inputs", 1, "--outputs", 2, "--out", "out.csv", "--force", "--json"]
pytestmark = pytest.mark.skipif(os.name != "posix", reason="It sets permissions and closes descriptors.")


@pytest.fixture
def command(tmp_path):
    def run(*words, stderr=True, **variables):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "XLA_"))
        }
        return subprocess.run(
            [
                *(() if stderr else ("sh", "-c", 'exec "$@" 2>&-', "sh")),
                sys.executable,
                "-m",
                "bayes_sysid",
                *map(str, words),
            ],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=inherited | {"PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(tmp_path), **variables},
        )

    return run


def entries(folder):
    return {path.name: path.stat().st_size for path in (folder / "bayes-sysid").glob("*-cache")}


@pytest.mark.slow
def test_a_truncated_posterior_ends_with_its_exit_code(command, tmp_path):
    (tmp_path / "cut.nc").write_bytes(SAVED.read_bytes()[: SAVED.stat().st_size // 2])
    done = command("inspect", "cut.nc")
    assert done.returncode == 3 and done.stderr.count("\n") == 1 and "cut short" in done.stderr


@pytest.mark.slow
def test_a_second_fit_on_several_devices_uses_the_cache_and_agrees(command, tmp_path):
    words = [
        "fit",
        HEATER,
        "--inputs",
        1,
        "--outputs",
        2,
        "--dt",
        2,
        "--model",
        "arx",
        "--order",
        8,
        "--json",
    ]
    devices = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    first, kept = command(*words, **devices), entries(tmp_path)
    logged = command(*words, **devices, JAX_LOG_COMPILES="1")
    traced = command(*words, **devices, JAX_LOG_COMPILES="1", XDG_CACHE_HOME=str(tmp_path / "other"))
    assert (first.returncode, first.stderr, logged.returncode) == (0, "", 0)
    assert json.loads(first.stdout) == json.loads(logged.stdout) == json.loads(traced.stdout)
    assert any(name.startswith("trace-") for name in kept) and "tracing flat" in traced.stderr
    assert "Persistent compilation cache hit for 'jit__run'" in logged.stderr
    assert "tracing _run" in logged.stderr and "tracing flat" not in logged.stderr  # which an export would
    assert (tmp_path / "bayes-sysid").stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_the_cache_is_optional_limited_and_private(command, tmp_path):
    folder = tmp_path / "bayes-sysid"
    plain = command(*PREDICT, "--no-cache", JAX_COMPILATION_CACHE_DIR=str(tmp_path))
    assert plain.returncode == 0 and [path.name for path in tmp_path.iterdir()] == ["out.csv"]

    folder.mkdir()
    folder.chmod(0o777)
    shared = command(*PREDICT)
    assert shared.returncode == 0 and "Others can write" in shared.stderr and not list(folder.iterdir())

    folder.chmod(0o700)
    with open(folder / "old-cache", "wb") as file:
        file.truncate(200 * 10**6)
    done = command(*PREDICT)  # that entry lacks its time of last use, as after a run that was killed
    assert (done.returncode, done.stdout) == (0, plain.stdout)
    assert 0 < sum(entries(tmp_path).values()) < 10**6

    for name in entries(tmp_path):
        (folder / name).write_bytes(b"damaged")
    done = command(*PREDICT, stderr=False)  # Python then has no sys.stderr either
    assert (done.returncode, done.stdout) == (0, plain.stdout)


def test_an_error_without_a_stderr_leaves_stdout_empty(command):
    done = command("inspect", "absent.csv", "--json", stderr=False)
    assert (done.returncode, done.stdout) == (3, "")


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
