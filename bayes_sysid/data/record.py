"""A logged record of outputs and inputs, checked once where it enters."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import DataError, require_number

MAX_CHANNELS = 64
CHUNK_ROWS = 1 << 18  # long records are always walked in pieces, so they may be memory-mapped


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Data:
    """Outputs `y` (N, ny) and inputs `u` (N, nu), sampled every `dt`. Time is axis 0.

    Without inputs, `u` has shape (N, 0). The arrays are read-only copies; a float64 `numpy.memmap` is
    viewed instead, so that it stays on disk. A unit that is not known is the empty string.
    """

    y: np.ndarray
    u: np.ndarray
    dt: float
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    output_units: tuple[str, ...]
    input_units: tuple[str, ...]
    time_unit: str

    def __init__(
        self,
        y: Any,
        u: Any = None,
        dt: float = 1.0,
        *,
        output_names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        output_units: Sequence[str] | None = None,
        input_units: Sequence[str] | None = None,
        time_unit: str = "",
    ) -> None:
        outputs = as_signal("y", y)
        if outputs.shape[1] == 0:
            raise DataError("`y` has no channels. Give at least one output.")
        inputs = np.empty((len(outputs), 0)) if u is None else as_signal("u", u)
        if len(inputs) != len(outputs):
            raise DataError(
                f"`y` has {len(outputs)} rows and `u` has {len(inputs)}. Give one row of each for every "
                f"sample: `u` should have shape ({len(outputs)}, number of inputs)."
            )
        ny, nu = outputs.shape[1], inputs.shape[1]
        fields = {
            "y": outputs,
            "u": inputs,
            "dt": require_number("dt", dt),
            "output_names": _names("output_names", output_names, y, "y", ny),
            "input_names": _names("input_names", input_names, u, "u", nu),
            "output_units": _labels("output_units", output_units, ny),
            "input_units": _labels("input_units", input_units, nu),
            "time_unit": str(time_unit),
        }
        vars(self).update(fields)
        require_finite("y", self.y, self.output_names)
        require_finite("u", self.u, self.input_names)

    @staticmethod
    def from_frame(
        frame: Any,
        *,
        inputs: str | int | Sequence[str | int] | None = (),
        outputs: str | int | Sequence[str | int],
        time: str | int | Sequence[str | int] | None = None,
        dt: float | None = None,
    ) -> Data:
        """Select columns of a pandas DataFrame as `read` does. An index of dates or durations is the time."""
        from .arrays import frame_table
        from .select import select

        table = frame_table("The frame", "frame", frame)
        remedy = "Use bs.split_at_gaps on a frame that has a row of NaN for each lost sample."
        return select(table, inputs=inputs, outputs=outputs, time=time, dt=dt, remedy=remedy)[0]

    @property
    def ny(self) -> int:
        return self.y.shape[1]

    @property
    def nu(self) -> int:
        return self.u.shape[1]

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice) -> Data:
        """A stretch of consecutive rows, such as `data[100:500]`."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise DataError("Select consecutive rows with a slice, such as data[100:500].")
        part = copy.copy(self)
        vars(part).update(y=self.y[rows], u=self.u[rows])
        return part

    def split(self, fraction: float) -> tuple[Data, Data]:
        """The first `int(fraction * N)` rows, and the rest."""
        cut = int(require_number("fraction", fraction, 0, 1) * len(self))
        if cut == 0:
            raise DataError(f"A fraction of {fraction} of {len(self)} rows is empty. Use a larger one.")
        return self[:cut], self[cut:]

    def __repr__(self) -> str:
        return (
            f"Data({len(self)} rows, inputs={list(self.input_names)}, "
            f"outputs={list(self.output_names)}, dt={self.dt:g})"
        )


def as_records(data: Data | Sequence[Data]) -> tuple[Data, ...]:
    """One record or several experiments on the same plant, as a tuple."""
    records = tuple(data) if isinstance(data, list | tuple) else (data,)
    if not records:
        raise DataError("The list of records is empty. Give at least one `Data`.")
    checked: list[Data] = []
    for index, record in enumerate(records):
        if not isinstance(record, Data):
            raise DataError(
                f"Expected a `Data` or a list of them, but got {type(record).__name__}. "
                "Use bs.Data(y=..., u=...) or bs.read(...)."
            )
        if not len(record):
            raise DataError(f"Record {index} has no rows. Leave it out.")
        first = checked[0] if checked else record
        if (record.ny, record.nu) != (first.ny, first.nu) or abs(record.dt / first.dt - 1) > 1e-3:
            raise DataError(
                f"Record {index} is {record!r} but record 0 is {first!r}. "
                "Records that are fitted together need the same channels and sampling time."
            )
        checked.append(record)
    return tuple(checked)


def as_signal(name: str, values: Any) -> np.ndarray:
    """A read-only float64 array of shape (rows, channels)."""
    if isinstance(values, np.memmap) and values.dtype == np.float64:
        signal = values.view(np.ndarray)
    else:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        try:
            if np.asarray(values).dtype.kind in "cMm":
                raise TypeError("they are complex numbers or dates")
            signal = np.array(values, dtype=np.float64, order="C")
        except (TypeError, ValueError) as error:
            raise DataError(f"`{name}` must be a table of real numbers ({error}).") from None
    if signal.ndim == 1:
        signal = signal[:, None]
    if signal.ndim != 2:
        raise DataError(f"`{name}` has shape {signal.shape}. Expected (N,) or (N, channels).")
    rows, channels = signal.shape
    if rows == 0:
        raise DataError(f"`{name}` is empty. Give one row for every sample.")
    if channels > max(rows, 4):
        raise DataError(
            f"`{name}` has shape {signal.shape}: more channels than rows. Time is axis 0, so the expected "
            f"shape is (N, channels), here probably ({channels}, {rows}). Pass `{name}.T`."
        )
    if channels > MAX_CHANNELS:
        raise DataError(f"`{name}` has {channels} channels and the limit is {MAX_CHANNELS}. Select fewer.")
    signal.flags.writeable = False
    return signal


def require_finite(name: str, signal: np.ndarray, channels: Sequence[str]) -> None:
    for start in range(0, len(signal), CHUNK_ROWS):
        good = np.isfinite(signal[start : start + CHUNK_ROWS])
        if not good.all():
            row, channel = np.argwhere(~good)[0]
            raise DataError(
                f"`{name}` is NaN or infinite at row {start + row}, channel {channel} "
                f"({channels[channel]!r}). Dropping rows would close up time. Use "
                "bs.split_at_gaps(y=..., u=...), which gives a list of records that `fit` accepts."
            )


def _labels(name: str, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return ("",) * count
    labels = (
        tuple(map(str, given))
        if isinstance(given, Iterable) and not isinstance(given, str)
        else (str(given),)
    )
    if len(labels) != count:
        raise DataError(f"`{name}` has {len(labels)} entries for {count} channels. Give one for each.")
    return labels


def _names(name: str, given: Sequence[str] | None, source: Any, letter: str, count: int) -> tuple[str, ...]:
    """The given names, else those of a pandas object, else y0, y1, ..."""
    if given is None:
        found = list(getattr(source, "columns", [getattr(source, "name", None)]))
        usable = len(set(found)) == count and all(isinstance(label, str) for label in found)
        return tuple(found) if usable else tuple(f"{letter}{index}" for index in range(count))
    names = _labels(name, given, count)
    if len(set(names)) < count:
        raise DataError(f"`{name}` repeats a name: {list(names)}. Give each channel its own.")
    return names
