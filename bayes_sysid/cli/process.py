"""Process-wide settings that make the command start and stop faster. The library never changes any."""

import contextlib
import gc
import importlib
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GRACE = 1.0  # seconds


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    """What is safe only when the process ends with the command."""
    finished = threading.Event()
    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=_leave_after_interrupt, args=(_signals(), finished), daemon=True).start()
    gc.set_threshold(200_000)  # imports and tracing make many objects that live to the end
    try:
        yield
    finally:
        finished.set()
        gc.freeze()


def _signals() -> socket.socket:
    """A socket on which each signal's number arrives at once, even while the main thread is inside XLA."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())
    return reader


def _leave_after_interrupt(signals: socket.socket, finished: threading.Event) -> None:
    """Compiling cannot be interrupted, so Ctrl-C gets a moment to unwind and then the process just ends."""
    while signals.recv(1)[0] != signal.SIGINT:
        pass
    time.sleep(GRACE)
    if not finished.is_set():
        with contextlib.suppress(OSError):
            os.write(2, b"error: Interrupted.\n")
    os._exit(128 + signal.SIGINT)


def import_meanwhile(*modules: str) -> None:
    """Import in the background what is needed later. Compiling and sampling leave the interpreter free."""

    def work() -> None:
        with contextlib.suppress(Exception):  # the import that needs the module reports it
            for name in modules:
                importlib.import_module(name)

    threading.Thread(target=work).start()


@contextlib.contextmanager
def compilation_cache(enabled: bool) -> Iterator[None]:
    """Keep compiled code on the disk between runs, and put JAX's settings back afterwards."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()

    given = jax.config.values["jax_compilation_cache_dir"]  # from JAX_COMPILATION_CACHE_DIR
    folder = (given or _own_folder()) if enabled else None
    wanted = {"jax_compilation_cache_dir": folder, "jax_persistent_cache_min_compile_time_secs": 0.0}
    before = {name: jax.config.values[name] for name in wanted}
    apply(wanted)
    try:
        yield
    finally:
        apply(before)


def _own_folder() -> str | None:
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "bayes-sysid"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, since its content is run
    except (OSError, RuntimeError):
        return None
    return str(folder)
