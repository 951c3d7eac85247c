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


def compilation_cache(enabled: bool) -> contextlib.AbstractContextManager[None]:
    """Keep compiled programs on the disk between runs. Only for a process that ends with the command."""
    import jax

    from ..inference.programs import stored_in

    # The store takes the place of JAX's cache, whose programs cannot be written out a second time.
    jax.config.update("jax_enable_compilation_cache", False)
    folder = cache_folder() if enabled else None
    return stored_in(folder) if folder else contextlib.nullcontext()


def cache_folder() -> Path | None:
    if given := os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        return None if "://" in given else Path(given, "bayes-sysid")
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    try:
        return (base if base.is_absolute() else Path.home() / ".cache") / "bayes-sysid"
    except RuntimeError:
        return None
