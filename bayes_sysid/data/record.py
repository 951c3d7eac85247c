"""A logged record of outputs and inputs, checked once where it enters."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..errors import DataError, require_choice, require_count, require_number, set_fields
from ..readers.arrays import frame_table
from ..readers.codes import AS_DATA
from ..readers.index import even_step, shared_index
from ..readers.request import ONLY_LISTED, Codes, Request, checked
from ..readers.table import Dialect, Key, Keys, Table, UnevenError, warn
from .advice import KEEP, array_remedies, choose_or_advise
from .channels import Channels, Clock, Order, channel_names, default_names, labels, order_of
from .coded import decode
from .keep import RowPlaces, fill, place_rows
from .stretches import MIN_ROWS, stretches

MAX_CHANNELS = 64
CHUNK_ROWS = 1 << 18  # long records are always walked in pieces, so they may be memory-mapped


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Data:
    """One evenly sampled record of outputs and inputs. Time is axis 0, and `data[a:b]` is a stretch of its rows.

    The arrays are kept as read-only copies. A float64 `numpy.memmap` is viewed instead, so that it stays on disk.
    pandas and xarray objects lend their names, and their indexes must agree and have no gap.

    Parameters
    ----------
    y
        The outputs, (N, ny), or (N,) for one.
    u
        The inputs, (N, nu), or (N,) for one. Without inputs it has the shape (N, 0).
    dt
        The time between two rows, in `time_unit`. It is 1 unless it is given.
    output_names, input_names
        One name for each channel. A model checks them against those of each record that it meets.
    output_units, input_units, time_unit
        Labels for plots and reports. Nothing is converted. A unit that is not known is the empty string.
    gaps
        "error" refuses missing values. With "keep", a missing output is NaN in `y`, and the samples that an index
        skips are added as such. A missing input is held over a short gap, with a warning, so `u` is always finite.
    missing
        Numbers that stand for a missing value. Well-known codes such as -9999 do so too where they lie far from a
        signal's other values, unless the list holds "only-listed".

    Notes
    -----
    A model matches a record's inputs by name, ignoring case, blanks and units. Outputs in another order, or only some
    of its names, are an error. Wholly other names go by position with a warning, and no names without one. A `dt` that
    differs by over 2% is an error, or a warning if one of the two was left at its default.

    An index of dates, durations or floats, or one that is named like time, must rise evenly. One of other whole numbers
    that skip gets a warning. Only `from_frame` takes `dt` from an index. To have rows taken as they stand, pass plain
    arrays. A channel's size may be from 1e-152 to 1e152.
    """

    y: np.ndarray
    u: np.ndarray
    dt: float
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]
    output_units: tuple[str, ...]
    input_units: tuple[str, ...]
    time_unit: str
    _clock: Clock | None = field(default=None, init=False)

    def __init__(
        self,
        y: Any,
        u: Any = None,
        dt: float | None = None,
        *,
        output_names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
        output_units: Sequence[str] | None = None,
        input_units: Sequence[str] | None = None,
        time_unit: str = "",
        gaps: str = "error",
        missing: Codes = (),
    ) -> None:
        require_choice("gaps", gaps, ("error", "keep"))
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
        index = shared_index(y, u)
        fields = {
            "y": outputs,
            "u": inputs,
            "dt": 1.0 if dt is None else require_number("dt", dt),
            "output_names": channel_names("output", output_names, ny, y),
            "input_names": channel_names("input", input_names, nu, u),
            "output_units": labels("output_units", output_units, ny),
            "input_units": labels("input_units", input_units, nu),
            "time_unit": str(time_unit),
        }
        set_fields(self, **fields)
        decoded_y = decode("y", outputs, self.output_names, missing)
        decoded_u = decode("u", inputs, self.input_names, missing)
        set_fields(self, y=decoded_y.signal, u=decoded_u.signal)
        losses = decoded_y.losses + decoded_u.losses
        try:
            step = self._keep_gaps(place_rows(index)) if gaps == "keep" else self._refuse_gaps(index, losses)
        except UnevenError as error:
            remedies = array_remedies(self.y, self.u, self.output_names + self.input_names, index)
            raise error.with_remedies(remedies) from None
        set_fields(self, _clock=Clock(dt is not None, step))
        for loss in losses:
            warn(f"{loss} These count as missing. {AS_DATA}")
        for doubt in decoded_y.doubts + decoded_u.doubts:
            warn(doubt)

    def _refuse_gaps(self, index: Any, losses: list[str]) -> float | None:
        """It returns the step of the index, as `_keep_gaps` does."""
        step = even_step(index, "the record", KEEP)
        if losses:
            raise UnevenError(losses[0], otherwise=AS_DATA)
        for name, signal, channels in (("y", self.y, self.output_names), ("u", self.u, self.input_names)):
            if found := _first_missing(name, signal, channels):
                raise UnevenError(f"{found} Dropping rows would close up time.")
        return step

    def _keep_gaps(self, rows: RowPlaces) -> float | None:
        """A signal that needs no change is not copied."""
        names = self.output_names + self.input_names
        for name, values in zip(names, [*self.y.T, *self.u.T], strict=True):
            if _first_where(np.isfinite, values[:, None]) is None:
                raise DataError(f"The channel {name!r} has no value in any row. Leave it out.")
        new_outputs = rows.numbers is not None or _first_where(np.isinf, self.y) is not None
        new_inputs = rows.numbers is not None or _first_where(_not_finite, self.u) is not None
        if new_outputs or new_inputs:
            y, u, notes = fill(self.y, self.u, names, rows)
            y.flags.writeable = u.flags.writeable = False
            set_fields(self, y=y if new_outputs else self.y, u=u if new_inputs else self.u)
            for note in notes:
                warn(note)
        return rows.step

    @staticmethod
    def from_frame(
        frame: Any,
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
    ) -> Any:
        """Select columns of a pandas DataFrame as `read` does. An index of dates or durations is the time.

        It returns one `Data`, or a list of them where `read` would.
        """
        dialect = Dialect(decimal, day_first)
        request = checked(Request(outputs, inputs, time, dt, gaps, missing, resample, long, dialect))
        return Data._from_table(frame_table("The frame", "frame", frame), request, min_rows)

    @staticmethod
    def _from_table(table: Table, request: Request, min_rows: int) -> Data | list[Data]:
        chosen, gaps = choose_or_advise(table, request, require_count("min_rows", min_rows, 1)), request.gaps
        whole = Data(**chosen.arguments, missing=ONLY_LISTED)  # the table's codes are dealt with
        set_fields(whole, _clock=Clock(chosen.arguments["dt"] is not None, chosen.index_step))
        for doubt in chosen.doubts:
            warn(doubt)
        if gaps == "error" or gaps == "keep" and not chosen.breaks:
            return whole
        parts = [whole[rows] for rows in stretches(chosen.good, chosen.breaks, min_rows)]
        return parts[0] if gaps == "keep" and len(parts) == 1 else parts

    @property
    def ny(self) -> int:
        """The number of outputs."""
        return self.y.shape[1]

    @property
    def nu(self) -> int:
        """The number of inputs."""
        return self.u.shape[1]

    def _with_outputs(self, y: np.ndarray) -> Data:
        """The same record with other values, which are not checked."""
        changed = copy.copy(self)
        y.flags.writeable = False
        set_fields(changed, y=y)
        return changed

    @property
    def _channels(self) -> Channels:
        return Channels(self.output_names, self.input_names, self.dt, self._clock)

    def _in_order(self, order: Order) -> Data:
        if order.unchanged:
            return self
        moved = copy.copy(self)
        for signal, side, columns in (("y", "output", order.outputs), ("u", "input", order.inputs)):
            values = np.ascontiguousarray(getattr(self, signal)[:, columns])
            values.flags.writeable = False
            set_fields(moved, **{signal: values})
            for name in (f"{side}_names", f"{side}_units"):
                set_fields(moved, **{name: tuple(getattr(self, name)[column] for column in columns)})
        return moved

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice) -> Data:
        """A stretch of consecutive rows, such as `data[100:500]`."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise DataError("Select consecutive rows with a slice, such as data[100:500].")
        part = copy.copy(self)
        set_fields(part, y=self.y[rows], u=self.u[rows])
        return part

    def split(self, fraction: float) -> tuple[Data, Data]:
        """The first `int(fraction * N)` rows, and the rest."""
        cut = int(require_number("fraction", fraction, 0, 1) * len(self))
        if cut == 0:
            raise DataError(f"A fraction of {fraction} of {len(self)} rows is empty. Use a larger one.")
        return self[:cut], self[cut:]

    def __repr__(self) -> str:
        channels = f"inputs={list(self.input_names)}, outputs={list(self.output_names)}"
        return f"Data({len(self)} rows, {channels}, dt={self.dt:g})"


def as_records(data: Data | Sequence[Data]) -> tuple[Data, ...]:
    """One record or several experiments on the same plant, as a tuple, with named channels in one order."""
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
    named = max(range(len(checked)), key=lambda index: _named_sides(checked[index]))
    wanted = checked[named]._channels
    return tuple(
        record._in_order(order_of(record._channels, wanted, f"record {index}", f"record {named}"))
        for index, record in enumerate(checked)
    )


def matched(data: Data, wanted: Channels) -> Data:
    """`data` with its inputs in the order of the model that has the channels `wanted`."""
    if not isinstance(data, Data):
        raise DataError(f"Expected a `Data`, but got {type(data).__name__}. Use bs.Data(y=..., u=...).")
    ny, nu = len(wanted.outputs), len(wanted.inputs)
    if (data.ny, data.nu) != (ny, nu) or not len(data):
        raise DataError(
            f"The model has {nu} inputs and {ny} outputs, but the record is {data!r}. "
            "Give a record with rows, and with the model's channels."
        )
    if data._channels == wanted:
        return data
    order = order_of(data._channels, wanted, "the record", "the model")
    if order.outputs != sorted(order.outputs):  # a result's columns could then be read in either order
        raise DataError(
            f"The record's outputs are in the order {list(data.output_names)}, but the model gives them in the "
            f"order {list(wanted.outputs)}. Select them in the model's order."
        )
    return data._in_order(order)


def _named_sides(record: Data) -> int:
    names = record.output_names, record.input_names
    return sum(
        own != default_names(side, len(own)) for side, own in zip(("output", "input"), names, strict=True)
    )


def as_signal(name: str, values: Any) -> np.ndarray:
    """A read-only float64 array of shape (rows, channels)."""
    if isinstance(values, np.memmap) and values.dtype == np.float64:
        signal = values.view(np.ndarray)
    else:
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(float), np.nan)
        if hasattr(values, "iloc") and np.asarray(values).dtype == object:  # pandas' NA is no float
            values = values.astype(object).where(values.notna(), np.nan)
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
    if found := _first_missing(name, signal, channels):
        raise DataError(f"{found} Give a value for every row.")


def _first_missing(name: str, signal: np.ndarray, channels: Sequence[str]) -> str | None:
    if found := _first_where(_not_finite, signal):
        row, channel = found
        return f"`{name}` is NaN or infinite at row {row}, channel {channel} ({channels[channel]!r})."
    return None


def _not_finite(values: np.ndarray) -> np.ndarray:
    return ~np.isfinite(values)


def _first_where(test: Callable[[np.ndarray], np.ndarray], signal: np.ndarray) -> tuple[int, int] | None:
    """The row and channel of the first value that meets the `test`."""
    for start in range(0, len(signal), CHUNK_ROWS):
        met = test(signal[start : start + CHUNK_ROWS])
        if met.any():
            row, channel = np.argwhere(met)[0]
            return start + int(row), int(channel)
    return None
