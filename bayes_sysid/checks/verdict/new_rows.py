"""Whether a model does as well on rows that it has not seen."""

from typing import Any

import numpy as np

from ...data.record import Data
from ...errors import DataError
from ...inference.posterior import Posterior
from ..predictive import predict, simulate
from ..runs import has_free_run, without_its_faults
from ..scores import compare
from .result import Check
from .simulation import POOR

WORSE = 2.0  # the factor by which the one-step errors may grow
HOLDS = 0.75  # of the values, for a 90% band. Slow errors make that share vary much
FEWEST_VALUES, MOST_ROWS = 20, 10_000
LIVELY = 0.5  # of an output's deviation. Where the model expects less of a response, a poor fit says nothing
AT_REST = 0.1  # of its deviation in the whole record


def held_by_the_band(posterior: Posterior, record: Data, start: int) -> list[Check]:
    """That of the simulation, or of the one-step prediction if there is no free run to speak of."""
    if start >= MOST_ROWS:
        record, start = record[start:], 0
    record = record[: start + MOST_ROWS]
    band = (simulate if has_free_run(posterior) else predict)(posterior, record)
    first = max(start, band.start)
    y = without_its_faults(posterior, record)[0].y[first:]
    counts = (~np.isnan(y)).sum(axis=0)
    inside = ((band.lower[first:] <= y) & (y <= band.upper[first:])).sum(axis=0)
    if counts.min() < FEWEST_VALUES:
        return []
    shares = inside / counts
    text = f"The 90% band of the {band.kind} holds {shares.min():.0%} of the held-out values"
    text += (
        f" of {record.output_names[shares.argmin()]!r}, the fewest of any output." if record.ny > 1 else "."
    )
    if shares.min() >= HOLDS:
        return [Check("new bands", "good", text)]
    remedy = "Expect larger errors than it shows, or fit a record that covers these rows' conditions."
    return [Check("new bands", "care", f"{text} {remedy}")]


def scored(model: Any, record: Data, start: int, start_up: int) -> Check:
    start = max(start, start_up)
    try:
        found = compare(model, record, start=start)
    except DataError as error:
        return Check("new rows", "care", f"It was not tested on new rows. {error}")
    names, simulation, faults = np.array(found.outputs), found.simulation["model"], []
    growth = np.sqrt(found.mean_squared_error["model"] / np.diag(model.noise_cov))
    if not (growth <= WORSE).all() and not np.isnan(record.y).any():  # errors are larger after a gap
        name = str(names[growth.argmax()])
        faults.append(
            f"Its one-step errors in {name!r} are {growth.max():.3g} times as large as on the fitted rows."
        )
    if record.nu and model.stable is not False:
        # Deviations are about the mean, since a disturbance that moved the level is no fault of the plant's model.
        y, free = record.y[start:], model.run(record, horizon=None, start_up=start_up).mean[start:]
        size, expected, missed = (np.nanstd(x, axis=0) for x in (y, free, y - free))
        if len(weak := names[~(expected < LIVELY * size) & ~(missed < size)]):
            faults.append(
                f"It does not simulate {', '.join(map(repr, weak.tolist()))}: a constant does as well."
            )
    if not record.nu and (found.one_step["model"] < found.persistence).all():
        faults.append("Repeating the last sample predicts them better.")
    if faults:
        remedy = "The plant or its noise may have changed, or the fitted rows may have moved it too little."
        return Check(
            "new rows", "care", f"The model does poorly on the held-out rows. {' '.join(faults)} {remedy}"
        )
    if record.nu and simulation.mean() > 0:
        text = f"It simulates {found.rows} held-out rows with a fit of {simulation.mean():.1f}%."
        if simulation.mean() >= POOR:
            return Check("new rows", "good", text)
        cause = "So the inputs explain little of them, or the plant has changed."
        if (np.nanstd(record.y[start:], axis=0) < AT_REST * np.nanstd(record.y, axis=0)).all():
            cause = "They hardly move, so they test little. Hold out rows in which an input moves."
        return Check("new rows", "care", f"{text} {cause}")
    return Check(
        "new rows", "good", f"It predicts {found.rows} held-out rows about as well as the fitted ones."
    )
