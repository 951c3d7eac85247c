"""From a file of any supported format to a table."""

import gzip
import io
import os
import zipfile
from pathlib import Path

from ..atomic import FilePath
from ..errors import DataError, require_choice, require_count
from . import arrays
from .table import Dialect, Table
from .text import read_text


def open_table(path: FilePath, dialect: Dialect) -> Table:
    """The file's first bytes decide its format, so a wrong extension does no harm."""
    decimal, day_first, separator, encoding, skip_rows, _ = dialect
    require_choice("day_first", day_first, (None, True, False))
    require_choice("decimal", decimal, (None, ".", ","))
    require_choice("separator", separator, (None, ",", ";", "\t", "|", " "))
    require_count("skip_rows", skip_rows)
    if not isinstance(encoding, str | None):
        raise ValueError(f'`encoding` must be a name such as "cp1252", but is {encoding!r}.')
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected a file's path, but got {type(path).__name__}. See bs.Data.from_frame.")
    source = os.fspath(path)
    try:
        content = Path(os.path.expanduser(source)).read_bytes()
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot open {source}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None

    kind = "gzip"
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        if not content or content.isspace():
            raise DataError(f"{source} is empty. Check that the export finished.")
        kind = _kind(source, content)
        stream = io.BytesIO(content)
        if kind == "zip":
            kind = "Excel" if "[Content_Types].xml" in zipfile.ZipFile(stream).namelist() else "NumPy"
            stream.seek(0)
        if kind == "Excel":
            return arrays.read_excel(source, stream, dialect)
        if kind != "text":
            return _READERS[kind](source, stream)
    except (DataError, ImportError, Warning):
        raise
    except Exception as error:  # each library fails on a damaged file in ways of its own
        raise DataError(
            f"{source} cannot be read as a {kind} file ({error or type(error).__name__}). "
            "It may be damaged or cut short: save or copy it again."
        ) from error
    return read_text(source, content, dialect)


_READERS = {
    "MATLAB": arrays.read_mat,
    "MATLAB 7.3": arrays.read_hdf5_mat,
    "NumPy": arrays.read_numpy,
    "Parquet": arrays.read_parquet,
}


def _kind(source: str, content: bytes) -> str:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(f"{source} is an old or encrypted Excel file. Save it as plain .xlsx or as CSV.")
    if content.startswith(b"MATLAB 7.3 MAT") or content[512:516] == b"\x89HDF":
        return "MATLAB 7.3"
    version_4 = source.lower().endswith(".mat") and b"\0" in content[:4]
    if content.startswith(b"MATLAB 5.0 MAT") or content[124:128] in (b"\0\1IM", b"\1\0MI") or version_4:
        return "MATLAB"
    if content.startswith(b"PAR1\x15"):
        return "Parquet"
    if content.startswith(b"\x93NUMPY"):
        return "NumPy"
    return "zip" if content.startswith((b"PK\3\4", b"PK\5\6")) else "text"
