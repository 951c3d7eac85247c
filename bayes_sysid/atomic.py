"""Replacing files so that a full disk, Ctrl-C or a request to terminate leaves the earlier ones whole."""

import contextlib
import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]
WRITING = threading.RLock()  # whoever ends the process abruptly takes this first


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"`path` must be a file name, but is {path!r}.")
    return Path(path)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Put SIGTERM off until the block is over, since it would end the process with temporary files on the disk.

    Only the main thread can do so, and a program that handles the signal itself is left to it.
    """
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    with WRITING:
        if not on_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            yield
            return
        signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if received:
                signal.raise_signal(signal.SIGTERM)


@undisturbed()
def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write each file under a temporary name beside its target, and rename them once all are on the disk."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = Path(os.path.realpath(path))  # a link keeps pointing at the file
            if target.exists() and not target.is_file():
                raise OSError(errno.EINVAL, "It is a folder or a device, not a file")
            staged[target] = target.with_name(f".{secrets.token_hex(8)}.part")
            with open(staged[target], "xb") as file:
                if target.exists():
                    with contextlib.suppress(OSError):  # some file systems have no permissions
                        shutil.copymode(target, staged[target])
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, temporary in staged.items():
            os.replace(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for temporary in staged.values():
            with contextlib.suppress(OSError):
                temporary.unlink()
