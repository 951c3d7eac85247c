"""The command when memory runs out, or when another program holds one of its files."""

import errno
import os
import subprocess
import sys

import jax
import pytest
from helpers import ROOT

import bayes_sysid as bs
from bayes_sysid.cli import files, main

FIT = [
    "fit",
    str(ROOT / "examples/heater.csv"),
    *["--inputs", "1", "--outputs", "2", "--dt", "2", "--order", "2"],
]


def fail_with(error):
    def fail(*args, **options):
        raise error

    return fail


@pytest.fixture
def held(tmp_path, monkeypatch):
    """An earlier result that cannot be renamed or replaced, as on Windows while it is open."""
    (path := tmp_path / "posterior.nc").write_text("earlier")
    replace = os.replace

    def refusing(source, target):
        if path in (source, target):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", refusing)
    return path


def test_a_file_that_is_held_open_stops_the_command_before_the_fit(held, monkeypatch, capsys):
    monkeypatch.setattr(bs, "fit", fail_with(AssertionError("It should have stopped before the fit.")))
    assert main([*FIT, "--out", str(held.parent), "--force"]) == 5
    assert "open in another program" in capsys.readouterr().err and held.read_text() == "earlier"


@pytest.mark.parametrize("force", [True, False])
def test_results_are_kept_if_a_name_was_opened_or_taken_during_the_fit(force, held):
    with pytest.raises(OSError, match="results are kept in") as raised:
        files.write_results({held: b"posterior", held.with_name("report.html"): b"report"}, force)
    (spare,) = set(held.parent.iterdir()) - {held}
    assert str(spare) in raised.value.strerror and held.read_text() == "earlier"
    assert {p.name: p.read_text() for p in spare.iterdir()} == {
        "posterior.nc": "posterior",
        "report.html": "report",
    }


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 800 bytes."),
        RuntimeError("can't start new thread"),
        ImportError("_fblas.so: failed to map segment from shared object"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_running_out_of_memory_ends_in_one_line(error, monkeypatch, capsys):
    monkeypatch.setattr(bs, "fit", fail_with(error))
    assert main(FIT) == 1
    message = capsys.readouterr().err
    assert message.startswith("error: Out of memory.") and message.count("\n") == 1


def test_a_bug_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(bs, "fit", fail_with(RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        main(FIT)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these caps.")
@pytest.mark.parametrize("cap", ["-v 1200000", "-d 300000"])
def test_a_cap_under_which_the_compiler_would_abort_is_refused_at_once(cap):
    command = ["sh", "-c", f'ulimit {cap} && exec "$@"', "sh", sys.executable, "-m", "bayes_sysid", *FIT]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=60)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and f"ulimit {cap[:2]}" in done.stderr
