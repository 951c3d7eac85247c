"""Cut a log at its gaps into records, so that time is never closed up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import set_fields
from ..readers.codes import AS_DATA
from ..readers.index import check_index, shared_index
from ..readers.request import ONLY_LISTED, Codes
from ..readers.table import warn
from .channels import Clock, channel_names
from .coded import decode
from .record import Data, as_signal
from .stretches import MIN_ROWS, stretches


def split_at_gaps(
    y: Any,
    u: Any = None,
    dt: float | None = None,
    *,
    min_rows: int = MIN_ROWS,
    output_names: Sequence[str] | None = None,
    input_names: Sequence[str] | None = None,
    output_units: Sequence[str] | None = None,
    input_units: Sequence[str] | None = None,
    time_unit: str = "",
    missing: Codes = (),
) -> list[Data]:
    """One `Data` for each stretch of rows in which no value is NaN, infinite, masked or a logger's code.

    It also cuts where the index of a pandas or xarray object jumps.

    Parameters
    ----------
    y, u, dt, output_names, input_names, output_units, input_units, time_unit, missing
        As in `Data`: the outputs are (N, ny) and the inputs (N, nu).
    min_rows
        Shorter stretches are left out, with a warning.

    Returns
    -------
    list of Data
        The stretches in the order of time. `fit` takes them as several experiments on one plant.
    """
    outputs = as_signal("y", y)
    inputs = None if u is None else as_signal("u", u)
    whole = Data(
        np.nan_to_num(outputs),
        None if inputs is None else np.nan_to_num(inputs),
        dt,
        output_names=channel_names("output", output_names, outputs.shape[1], y),
        input_names=channel_names("input", input_names, 0 if inputs is None else inputs.shape[1], u),
        output_units=output_units,
        input_units=input_units,
        time_unit=time_unit,
        missing=ONLY_LISTED,
    )
    good = np.ones(len(outputs), dtype=bool)
    for name, signal, channels in (("y", outputs, whole.output_names), ("u", inputs, whole.input_names)):
        if signal is None:
            continue
        decoded = decode(name, signal, channels, missing)
        good &= np.isfinite(decoded.signal).all(axis=1)
        for loss in decoded.losses:
            warn(f"{loss} These count as missing. {AS_DATA}")
        for doubt in decoded.doubts:
            warn(doubt)
    index = check_index(shared_index(y, u))
    set_fields(whole, _clock=Clock(dt is not None, index.step))
    return [whole[rows] for rows in stretches(good, index.breaks, min_rows)]
