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

    Notes
    -----
    **Columns.** "Valve (%)", "Valve" and "valve" all select the column with the name Valve and the unit %. Case, blanks
    and underscores matter only to break a tie. A unit that every number of a column bears, as in "19.5 °C", becomes the
    column's. The words true and false, or on and off, are read as 1 and 0. A message counts a file's rows from 1, as an
    editor does, and those of NumPy, Parquet and pandas from 0.

    **Formats.**

    - Text may have titles, comments, a row of units and any line ending. Rows such as Min and Max under the header, and
      a last row of totals, are left out with a warning. So are R's row labels, and a serial log's incomplete first or
      last line. A file that was cut inside its very last number looks complete.
    - In a .mat (up to v7.3), .npz or .npy file, an array's longer side is time, and a scalar `Ts` or `dt` is the
      default sampling time. Simulink's signals are selected as "out.signals(2).values", and those of an older iddata as
      "InputData" and "OutputData". Nothing is unpickled. Of Octave's text format, a single matrix is read.
    - A sampling time that LabVIEW or an oscilloscope states is the default. A spreadsheet's times that are plain
      numbers are in days. Strict Open XML, .xls, .xlsb and .ods files must be saved as a plain workbook first.
    - Text needs about eight times its size in memory. A table may have about 100 million cells, and a file 1 GB.

    **Time.** `dt` is the mean of the regular steps, in seconds for dates. A column named T is taken for a temperature.
    A step within 20% of the usual one is jitter, one within 50% gets a warning, and any other is a gap or an error.
    Stamps that are rounded to a thousandth may vary more. Dates pass a change of the clocks if they have an offset or a
    zone. A log with its newest row first is turned round. A stamp that appears just before and just after an input's
    step counts as two samples, unless you resample. Dates such as 01/02/2024, and numbers such as 1,234, are settled by
    the other cells or else refused.

    **Gaps.** With "keep", skipped samples are added as missing, and a row that repeats the one before or has no time is
    left out. An input that is logged at a slower rate, or only when it changes, is held, and that is no gap.

    **Missing values.** An empty cell, NaN, an infinity, a spreadsheet's error, a status word and a row with the wrong
    number of fields are missing. What may be a mistyped number, such as "1O.5", is an error. A well-known code counts
    as data where the signal could reach it, and gets a warning if that is in doubt.

    **Quality.** A column named quality, status, good, valid or questionable says which values to trust, unless you
    select it. It applies to the signal whose name it includes. Otherwise a single one applies to the whole row, and
    each of several to the signals before it. It may hold words such as Bad or Uncertain, or the codes of OPC DA or UA.
    Unless it is named status, it may also hold true and false, or 0 beside 1 or 100. There 0 is bad, but good if a
    quality column is 0 in 90% of the rows. A share from 50% to 90% is refused.

    **Resampling.** The grid passes through the first output's first reading, and begins once every input has a value.
    An input has its last logged value, or its mean over the following step if it moves several times in that. A grid
    may add 100 rows for each logged time and 100,000 more, up to ten million. A long table's rows may be in any order,
    and its column "unit" gives the tags' units. Without `resample`, its step is that of the fastest output, or of an
    input that is logged much more often. Each signal takes the time column before it, unless `time` lists one for each.
    """
    dialect = Dialect(decimal, day_first, separator, encoding, skip_rows, sheet)
    request = checked(Request(outputs, inputs, time, dt, gaps, missing, resample, long, dialect))
    return Data._from_table(open_table(path, dialect), request, min_rows)
