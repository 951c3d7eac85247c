"""A record's frequency response and coherence, estimated without any model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from ..errors import DataError, require_count
from .missing import has_gaps, held, neighbour_share
from .record import Data, as_records
from .scaling import Scaling, Signals

SILENT = 1e-4  # of an input's peak power, which is 40 dB down
SHORTEST = 8  # rows of a segment


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum:
    """The result of `spectrum`, at each of its `frequencies`, in radians per unit of time.

    `response` (frequencies, ny, nu) is complex, in the data's units. `coherence` (frequencies, ny) is the share of each
    output's power that the inputs explain. `input_power` (frequencies, nu) is the one-sided density of what each
    input has that the others lack, per cycle per unit of time. `segments` is how many stretches were averaged.
    """

    frequencies: np.ndarray
    response: np.ndarray
    coherence: np.ndarray
    input_power: np.ndarray
    segments: int
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def excited(self) -> np.ndarray:
        """Whether each input's power is within 40 dB of its peak, (frequencies, nu)."""
        return self.input_power > SILENT * self.input_power.max(axis=0)

    def to_frame(self) -> Any:
        """A pandas table of each path's gain and phase in degrees, and each output's coherence."""
        import pandas as pd

        columns = {}
        for i, output in enumerate(self.outputs):
            for path, source in zip(self.response[:, i].T, self.inputs, strict=True):
                columns[f"gain[{output}, {source}]"] = np.abs(path)
                columns[f"phase[{output}, {source}]"] = np.unwrap(np.angle(path, deg=True), period=360)
            columns[f"coherence[{output}]"] = self.coherence[:, i]
        return pd.DataFrame(columns, index=pd.Index(self.frequencies, name="frequency"))

    def __repr__(self) -> str:
        low, high = self.frequencies[[0, -1]]
        lines = [
            f"{len(self.frequencies)} frequencies from {low:.3g} to {high:.3g} rad per unit of time, "
            f"from {self.segments} segments."
        ]
        lines += [
            f"  {name!r} has power at {share:.0%} of them."
            for name, share in zip(self.inputs, self.excited.mean(axis=0), strict=True)
        ]
        shares = (self.coherence > 0.8).mean(axis=0)
        lines += [
            f"  The coherence of {name!r} is above 0.8 at {share:.0%} of them."
            for name, share in zip(self.outputs, shares, strict=True)
        ]
        return "\n".join([*lines, *self.notes])


def spectrum(data: Data | Sequence[Data], *, segment: int | None = None) -> Spectrum:
    """Welch's estimate of a record's frequency response and coherence, which needs no model.

    Parameters
    ----------
    data
        A record, or a list of records.
    segment
        The rows in each of the half-overlapping stretches that are averaged. A longer segment shows slower dynamics
        and longer dead times, and a shorter one averages away more noise.

    Returns
    -------
    Spectrum
        The response in the data's units, against radians per unit of time.

    Notes
    -----
    Slow inputs are whitened first, together with the outputs, so that their power does not leak to other frequencies.
    In a closed loop the estimate is drawn towards the inverse of the controller.
    """
    records = as_records(data)
    first, longest = records[0], max(map(len, records))
    if not first.nu:
        raise DataError("A frequency response needs an input. Give a record that has `u`.")
    usual = int(min(longest / (3 + first.nu), max(256, 10 * math.sqrt(longest))))
    if longest < SHORTEST * (3 + first.nu):
        raise DataError(
            f"A spectrum needs at least {SHORTEST * (3 + first.nu)} rows in one record, and there are {longest}."
        )
    segment = (
        usual if segment is None else require_count("segment", segment, SHORTEST, longest // (1 + first.nu))
    )
    center, scale = vars(Scaling.of(records)).values()
    for name in np.array([*first.output_names, *first.input_names])[scale <= 1e-14 * np.abs(center)]:
        raise DataError(f"Channel {str(name)!r} is constant, so it has no spectrum. Leave it out.")
    parts = [
        Signals(record, Scaling(center, scale)).rows(0, len(record))
        for record in records
        if len(record) > segment
    ]
    ny, pole = first.ny, _whitening_pole(parts, first.ny) if neighbour_share(records) > 0.5 else 0.0
    cycles, table, count = _cross_spectra([_whitened(z, pole, segment) for z in parts], segment)

    inputs = table[:, ny:, ny:]
    inverse = np.linalg.inv(
        inputs
        + 1e-12 * np.trace(inputs, axis1=1, axis2=2)[:, None, None] * np.eye(first.nu)
        + 1e-300 * np.eye(first.nu)
    )
    response = table[:, :ny, ny:] @ inverse
    explained = (response * table[:, :ny, ny:].conj()).sum(axis=2).real
    coherence = np.clip(explained / np.maximum(np.diagonal(table, 0, 1, 2)[:, :ny].real, 1e-300), 0.0, 1.0)
    whitening = np.abs(1 - pole * np.exp(-2j * np.pi * cycles[:, None])) ** 2
    power = scale[ny:] ** 2 * first.dt / (np.diagonal(inverse, 0, 1, 2).real * whitening)
    notes = ["In a feedback loop this estimate is drawn towards the inverse of the controller."]
    if has_gaps(records):
        notes.append(
            "Missing outputs add nothing to the sums. That makes the response noisier, and lowers the coherence."
        )
    names = first.output_names, first.input_names
    return Spectrum(
        2 * np.pi * cycles / first.dt,
        response * scale[:ny, None] / scale[ny:],
        coherence,
        power,
        count,
        *names,
        tuple(notes),
    )


def _whitening_pole(parts: list[np.ndarray], ny: int) -> float:
    """The inputs' correlation from one row to the next. Filtering it out keeps slow power from leaking upwards."""
    moves, whole = (sum((np.diff(z[:, ny:], k, axis=0) ** 2).mean() for z in parts) for k in (1, 0))
    pole = 1 - moves / (2 * whole)
    return float(min(pole, 0.999)) if pole > 0.3 else 0.0


def _whitened(z: np.ndarray, pole: float, segment: int) -> np.ndarray:
    """About its mean, with zeros in the gaps.

    The window would hide a step in the first rows. So a slow input's record is taken to have rested before them.
    """
    white = z[1:] - pole * z[:-1] if pole else z
    share = np.maximum((~np.isnan(white)).mean(axis=0), 1e-12)
    mean = np.nansum(white, axis=0) / (share * len(white))
    rest = np.tile((1 - pole) * held(z)[0] - mean, (segment // 2 * (pole > 0.8), 1))
    return np.vstack([rest, np.nan_to_num(white - mean) / share])


def _cross_spectra(parts: list[np.ndarray], segment: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The frequencies above zero in cycles for each row, Welch's matrix at each, and the number of segments.

    These are the figures of scipy.signal.csd, which takes longer to import than a report takes to draw them.
    """
    total, count, cycles, window = 0.0, 0, fft.rfftfreq(segment), np.hanning(segment + 1)[:-1]
    for z in parts:
        pieces = sliding_window_view(z, segment, axis=0)[:: segment - segment // 2]
        spectra = fft.rfft(pieces * window).T  # (frequencies, channels, segments)
        total, count = total + spectra @ spectra.conj().mT, count + len(pieces)
    sides = np.where(np.arange(len(cycles)) == segment / 2, 1, 2)[:, None, None]
    return cycles[1:], (sides * total)[1:] / (count * window @ window), count
