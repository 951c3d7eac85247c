"""What the user asked of a table, in the words of `read`."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

from ..errors import require_choice, require_number
from .table import Dialect, Key, Keys

Codes = Sequence[float | str] | float | str | None
ONLY_LISTED = "only-listed"  # in `missing`, it turns off the search for codes and for quality columns


class Request(NamedTuple):
    outputs: Keys = ()
    inputs: Keys | None = ()
    time: Keys | None = None
    dt: float | None = None
    gaps: str = "error"
    missing: Any = ()
    resample: float | None = None
    long: Sequence[Key] | None = None
    dialect: Dialect = Dialect()


def checked(request: Request) -> Request:
    require_choice("gaps", request.gaps, ("error", "keep", "split"))
    require_choice("day_first", request.dialect.day_first, (None, True, False))
    require_choice("decimal", request.dialect.decimal, (None, ".", ","))
    if request.long is not None and not (isinstance(request.long, list | tuple) and len(request.long) == 2):
        raise ValueError(
            f"`long` must be a pair: the columns of the tags and of the values. It is {request.long!r}."
        )
    return request._replace(
        dt=None if request.dt is None else require_number("dt", request.dt),
        resample=None if request.resample is None else require_number("resample", request.resample),
        missing=missing_codes(request.missing),
    )


def missing_codes(missing: Any) -> tuple[float | str, ...]:
    """The user's `missing`, checked. A word that spells a number is that number."""
    several = isinstance(missing, Iterable) and not isinstance(missing, str | bytes)
    codes: list[float | str] = []
    for code in () if missing is None else missing if several else [missing]:
        if isinstance(code, bool) or not isinstance(code, Real | str):
            raise ValueError(f"`missing` must list numbers or words, such as [-9999], but holds {code!r}.")
        try:
            codes.append(float(code))
        except ValueError:
            codes.append(str(code).strip())
    return tuple(codes)
