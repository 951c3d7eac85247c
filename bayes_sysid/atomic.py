"""Replacing files so that a full disk or Ctrl-C leaves the earlier ones whole."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FilePath = str | os.PathLike[str]


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"`path` must be a file name, but is {path!r}.")
    return Path(path)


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
