"""Process-wide settings that make the command start and stop faster. The library never changes any."""

import contextlib
import gc
import importlib
import os
import signal
import socket
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

from ..atomic import WRITING
from ..errors import SysIdWarning

GRACE = 1.0  # seconds
CACHE_BYTES = 200 * 10**6


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    """What is safe only when the process ends with the command."""
    finished = threading.Event()
    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=_leave_after_interrupt, args=(_signals(), finished), daemon=True).start()
    gc.set_threshold(200_000)  # imports and tracing make many objects that live to the end
    try:
        yield
        # Collecting them on leaving takes half a second. After an error it is needed, to close HDF5's files in time.
        gc.freeze()
    finally:
        finished.set()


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
    with WRITING:
        os._exit(128 + signal.SIGINT)


def import_meanwhile(*modules: str) -> None:
    """Import in the background what is needed later. Compiling and sampling leave the interpreter free."""

    def work() -> None:
        with contextlib.suppress(Exception):  # the import that needs the module reports it
            for name in modules:
                importlib.import_module(name)

    threading.Thread(target=work).start()


def use_compilation_cache(enabled: bool) -> None:
    """Turn the cache of traced and compiled programs on or off. Only for a process that ends with the command."""
    import jax

    from ..runtime import kept_traces

    folder = cache_folder() if enabled else None
    usable = folder is not None and _made_private(folder)
    jax.config.update("jax_enable_compilation_cache", usable)
    if folder is not None and usable:
        _date_entries(folder)
        kept_traces.folder = folder
        jax.config.update("jax_compilation_cache_dir", str(folder))
        # JAX trims the folder only when it adds to it, so it must add even the quickest program beside its trace.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)


def _date_entries(folder: Path) -> None:
    """JAX adds nothing to a cache in which an entry lacks its time of last use, as after a run that was killed.

    It reads an empty file as the earliest time.
    """
    for entry in folder.glob("*-cache"):
        with contextlib.suppress(OSError):  # most exist already
            (folder / f"{entry.name.removesuffix('-cache')}-atime").touch(exist_ok=False)


def _made_private(folder: Path) -> bool:
    """What the folder holds is run, so nobody else may be able to write there."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
            message = f"Others can write to {folder}, so no compiled code is kept there. Delete that folder."
            warnings.warn(message, SysIdWarning, stacklevel=1)
            return False
    except OSError:  # that costs only the time to compile
        return False
    return True


def cache_folder() -> Path | None:
    if given := os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        return None if "://" in given else Path(given, "bayes-sysid")
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    try:
        return (base if base.is_absolute() else Path.home() / ".cache") / "bayes-sysid"
    except RuntimeError:
        return None
