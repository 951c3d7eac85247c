"""Read a record from a file of any supported format."""

from __future__ import annotations

import gzip
import io
import os
import zipfile
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

from ..errors import DataError, require_choice, require_count
from . import arrays
from .gaps import MIN_ROWS
from .record import Data
from .select import Keys, select
from .table import Table
from .text import read_text

FilePath = str | os.PathLike[str]


class _Options(TypedDict, total=False):
    inputs: Keys | None
    time: Keys | None
    dt: float | None
    min_rows: int
    decimal: str | None
    day_first: bool | None
    separator: str | None
    encoding: str | None
    skip_rows: int
    sheet: str | int | None


@overload
def read(
    path: FilePath, *, outputs: Keys, gaps: Literal["error"] = ..., **options: Unpack[_Options]
) -> Data: ...
@overload
def read(
    path: FilePath, *, outputs: Keys, gaps: Literal["split"], **options: Unpack[_Options]
) -> list[Data]: ...
@overload
def read(path: FilePath, *, outputs: Keys, gaps: str, **options: Unpack[_Options]) -> Data | list[Data]: ...
def read(
    path: FilePath,
    *,
    inputs: Keys | None = (),
    outputs: Keys,
    time: Keys | None = None,
    dt: float | None = None,
    gaps: str = "error",
    min_rows: int = MIN_ROWS,
    decimal: str | None = None,
    day_first: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    sheet: str | int | None = None,
) -> Data | list[Data]:
    """Read a text table (gzipped or not), or a .mat, .npz, .xlsx or Parquet file.

    Parameters
    ----------
    inputs, outputs
        Columns by name or 0-based position, one or several. A string of digits is a name if a column has
        that name, and otherwise a position.
    time
        The column of numbers or dates that gives `dt` and is checked for gaps, or a pair (date, time of day).
    dt
        The sampling time. With `time` it must agree with the file to 2%. Without either it is 1.
    gaps
        "error" refuses missing values and uneven time. "split" cuts there and returns a list of records,
        leaving out those of fewer than `min_rows` rows.
    decimal, day_first, separator, encoding, skip_rows, sheet
        These are found from the file. Where it is ambiguous, the error names the one to give.
    """
    require_choice("gaps", gaps, ("error", "split"))
    require_choice("day_first", day_first, (None, True, False))
    table = open_table(
        path, decimal=decimal, separator=separator, encoding=encoding, skip_rows=skip_rows, sheet=sheet
    )
    records = select(
        table,
        inputs=inputs,
        outputs=outputs,
        time=time,
        dt=dt,
        remedy='Pass gaps="split" to cut the record there.',
        split=gaps == "split",
        min_rows=min_rows,
        decimal=decimal,
        day_first=day_first,
    )
    return records if gaps == "split" else records[0]


def open_table(
    path: FilePath,
    *,
    decimal: str | None,
    separator: str | None,
    encoding: str | None,
    skip_rows: int,
    sheet: str | int | None,
) -> Table:
    """The file's first bytes decide its format, so a wrong extension does no harm."""
    require_choice("decimal", decimal, (None, ".", ","))
    require_choice("separator", separator, (None, ",", ";", "\t", "|", " "))
    skip_rows = require_count("skip_rows", skip_rows)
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
            return arrays.read_excel(source, stream, sheet=sheet, decimal=decimal, skip_rows=skip_rows)
        if kind != "text":
            return _READERS[kind](source, stream)
    except (DataError, ImportError, Warning):
        raise
    except Exception as error:  # each library fails on a damaged file in ways of its own
        raise DataError(
            f"{source} cannot be read as a {kind} file ({error or type(error).__name__}). "
            "It may be damaged or cut short: save or copy it again."
        ) from error
    return read_text(
        source, content, separator=separator, decimal=decimal, encoding=encoding, skip_rows=skip_rows
    )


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
