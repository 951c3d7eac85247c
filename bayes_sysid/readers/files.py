"""From a file of any supported format to a table."""

import io
import os

from ..atomic import FilePath
from ..errors import DataError, require_choice, require_count
from . import arrays
from .archives import GZIP, ZIP, require_size, unpack
from .table import Dialect, Table
from .text import read_text

_READERS = {
    "MATLAB": arrays.read_mat,
    "MATLAB 7.3": arrays.read_hdf5_mat,
    "NumPy": arrays.read_numpy,
    "Parquet": arrays.read_parquet,
}
_SIGNATURES = {(GZIP,): "gzip", ZIP: "zip", (b"PAR1\x15",): "Parquet", (b"\x93NUMPY",): "NumPy"}


def open_table(path: FilePath, dialect: Dialect) -> Table:
    """The file's first bytes decide its format, so a wrong extension does no harm."""
    _, _, separator, encoding, skip_rows, _ = dialect
    require_choice("separator", separator, (None, ",", ";", "\t", "|", " "))
    require_count("skip_rows", skip_rows)
    if not isinstance(encoding, str | None):
        raise ValueError(f'`encoding` must be a name such as "cp1252", but is {encoding!r}.')
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected a file's path, but got {type(path).__name__}. See bs.Data.from_frame.")
    source, kind = os.fspath(path), ""
    try:
        with open(os.path.expanduser(source), "rb") as file:
            kind = _kind(source, file.peek(1024))
            require_size(source, os.fstat(file.fileno()).st_size if kind == "text" else 0, "bytes")
            kind, content = unpack(source, file.read())
        if not content or content.isspace():
            raise DataError(f"{source} is empty. Check that the export finished.")
        kind = kind or _kind(source, content)
        if kind == "Excel":
            return arrays.read_excel(source, io.BytesIO(content), dialect)
        if kind != "text":
            return _READERS[kind](source, io.BytesIO(content))
    except (DataError, ImportError, Warning):
        raise
    except Exception as error:  # each library fails on a damaged file in ways of its own
        if not kind:
            reason = getattr(error, "strerror", error)
            raise DataError(f"Cannot open {source}: {reason}. Check the path.") from None
        raise DataError(
            f"{source} cannot be read as a {kind} file ({error or type(error).__name__}). "
            "It may be damaged or cut short: save or copy it again."
        ) from error
    return read_text(source, content, dialect)


def _kind(source: str, content: bytes) -> str:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{source} is an old or encrypted Excel file. Save it as plain .xlsx or as CSV.")
    if content.startswith(b"MATLAB 7.3 MAT") or content[512:516] == b"\x89HDF":
        return "MATLAB 7.3"
    version_4 = source.lower().endswith(".mat") and b"\0" in content[:4]
    if content.startswith(b"MATLAB 5.0 MAT") or content[124:128] in (b"\0\1IM", b"\1\0MI") or version_4:
        return "MATLAB"
    return next((kind for start, kind in _SIGNATURES.items() if content.startswith(start)), "text")
