"""The units of what is worked out from a record. One that is not known is the empty string."""

from .record import Data


def time_unit(record: Data) -> str:
    return record.time_unit or ("samples" if record.dt == 1 else "")


def one_time(record: Data) -> str:
    """As in "per second"."""
    return record.time_unit or ("sample" if record.dt == 1 else "unit of time")


def ratio_unit(above: str, below: str) -> str:
    return f"{above} per {below}" if above and below else ""


def amount(value: float, unit: str, digits: int = 4) -> str:
    return f"{value:.{digits}g} {unit}".rstrip()
