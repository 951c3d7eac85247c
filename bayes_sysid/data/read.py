"""Read a record from a file of any supported format."""

from typing import Literal, TypedDict, Unpack, overload

from ..atomic import FilePath
from ..errors import require_choice
from ..readers.columns import Keys, choose_columns
from ..readers.files import open_table
from ..readers.table import Dialect
from .gaps import MIN_ROWS, cut
from .record import Data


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
    dialect = Dialect(decimal, day_first, separator, encoding, skip_rows, sheet)
    split, remedy = gaps == "split", 'Pass gaps="split" to cut the record there.'
    chosen = choose_columns(open_table(path, dialect), (inputs, outputs, time), dt, remedy, split, dialect)
    whole = Data._from_columns(chosen)
    return cut(whole, chosen.good, chosen.breaks, min_rows) if split else whole
