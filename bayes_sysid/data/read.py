"""Read a record from a file of any supported format."""

from collections.abc import Sequence
from typing import Literal, TypedDict, Unpack, overload

from ..atomic import FilePath
from ..readers.files import open_table
from ..readers.request import Codes, Request, checked
from ..readers.table import Dialect, Key, Keys
from .record import Data
from .stretches import MIN_ROWS


class _Options(TypedDict, total=False):
    inputs: Keys | None
    time: Keys | None
    dt: float | None
    min_rows: int
    missing: Codes
    resample: float | None
    long: Sequence[Key] | None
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
    missing: Codes = (),
    resample: float | None = None,
    long: Sequence[Key] | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    skip_rows: int = 0,
    sheet: str | int | None = None,
) -> Data | list[Data]:
    """Read a text table (plain, gzipped or zipped), or a .mat, .npz, .xlsx or Parquet file.

    Parameters
    ----------
    path
        The file. Its content decides the format, whatever the extension.
    inputs, outputs
        Columns by name or 0-based position, one or several. A string of digits is a name if a column has that name,
        and otherwise a position.
    time
        The column of numbers or dates that gives `dt` and is checked for gaps, or a pair (date, time of day). If each
        signal has its own time column, list them all. Without `time` and `dt`, the columns that evidently hold the time
        are used.
    dt
        The sampling time. With `time` it must agree with the file to 2%. Alone, it takes the rows as evenly
        spaced. If neither you nor the file gives one, it is 1.
    gaps
        "error" refuses missing values and uneven time. "keep" marks a missing output as NaN and holds a missing input,
        so that only a long gap in an input cuts the record. "split" cuts at every gap.
    min_rows
        After a cut, shorter stretches are left out.
    missing
        Numbers or words that stand for a missing value, such as [-1, "E4"]. Well-known codes such as -9999, and values
        that a quality column marks as bad, are missing too, unless the list holds "only-listed".
    resample
        The step of an even grid for the signals, in the unit of `time`, which is seconds for dates.
    long
        The columns of the tags and of the values, if each row holds one value. `inputs` and `outputs` then name tags.
    decimal, day_first, separator, encoding, skip_rows, sheet
        These are found from the file. Where it is ambiguous, the error names the one to give.

    Returns
    -------
    Data or list of Data
        A list if the record was cut, and always with `gaps="split"`.
    """
    dialect = Dialect(decimal, day_first, separator, encoding, skip_rows, sheet)
    request = checked(Request(outputs, inputs, time, dt, gaps, missing, resample, long, dialect))
    return Data._from_table(open_table(path, dialect), request, min_rows)
