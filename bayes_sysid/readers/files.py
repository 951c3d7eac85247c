"""From a file of any supported format to a table."""

import gzip
import io
import os
import re
import zipfile

from ..atomic import FilePath
from ..errors import DataError, require_choice, require_count
from . import arrays
from .table import LIMITS, Dialect, Table, require_size
from .text import read_text

_SIGNATURES = {b"\x1f\x8b": "gzip", b"PK\3\4": "zip", b"PK\5\6": "zip", b"\xd0\xcf\x11\xe0": "old Excel"}
_SIGNATURES |= {b"PAR1\x15": "Parquet", b"\x93NUMPY": "NumPy"}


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
        with open(os.path.expanduser(source), "rb") as file:
            kind, size = _kind(source, file.peek(1024)), os.fstat(file.fileno()).st_size
            content = file.read() if kind != "text" or size <= LIMITS["bytes"] else b""
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot open {source}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None

    require_size(source, size if kind == "text" else 0, "bytes")
    try:
        if kind == "gzip":
            require_size(source, gzip.open(io.BytesIO(content)).seek(LIMITS["bytes"] + 1), "bytes")
            content = gzip.decompress(content)
        if _kind(source, content) == "zip":
            kind, content = _open_zip(source, content)
        if not content or content.isspace():
            raise DataError(f"{source} is empty. Check that the export finished.")
        kind = kind if kind in ("Excel", "NumPy") else _kind(source, content)
        stream = io.BytesIO(content)
        if kind == "old Excel":
            raise DataError(f"{source} is an old or encrypted Excel file. Save it as plain .xlsx or as CSV.")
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


def _open_zip(source: str, content: bytes) -> tuple[str, bytes]:
    """A workbook, NumPy's archive, or one file that was zipped."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    require_size(source, sum(member.file_size for member in archive.infolist()), "bytes")
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if "[Content_Types].xml" in names:
        return "Excel", content
    if any(name.endswith(".npy") for name in names):
        return "NumPy", content
    if len(names) != 1 or _kind(source, inner := archive.read(names[0])) in ("zip", "gzip"):
        raise DataError(f"{source} is an archive of the files {names[:10]}. Unpack the one to read.")
    return "zip", inner


def _kind(source: str, content: bytes) -> str:
    if content.startswith(b"MATLAB 7.3 MAT") or content[512:516] == b"\x89HDF":
        return "MATLAB 7.3"
    version_4 = source.lower().endswith(".mat") and b"\0" in content[:4]
    if content.startswith(b"MATLAB 5.0 MAT") or content[124:128] in (b"\0\1IM", b"\1\0MI") or version_4:
        return "MATLAB"
    return next((kind for start, kind in _SIGNATURES.items() if content.startswith(start)), "text")
