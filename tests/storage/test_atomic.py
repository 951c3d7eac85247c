"""A request to terminate leaves neither a temporary file nor a changed handler."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT

from bayes_sysid.atomic import write_files

pytestmark = pytest.mark.quick
TERMINATED = """
import os, signal, sys
from pathlib import Path
from bayes_sysid.atomic import write_files

os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGTERM)
write_files({Path(sys.argv[1], name): b"new" for name in "ab"})
"""


@pytest.mark.skipif(os.name != "posix", reason="Windows ends a process without asking.")
def test_sigterm_waits_until_the_files_are_in_place(tmp_path):
    (tmp_path / "a").write_text("old")
    done = subprocess.run([sys.executable, "-c", TERMINATED, tmp_path], cwd=ROOT)
    assert done.returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "new", "b": "new"}


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, print])
def test_any_thread_writes_and_the_handler_stays(handler, tmp_path):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        write_files({tmp_path / "a": b"a"})
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write_files, {tmp_path / "b": b"b"}).result()
        assert signal.getsignal(signal.SIGTERM) == handler
    finally:
        signal.signal(signal.SIGTERM, before)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
