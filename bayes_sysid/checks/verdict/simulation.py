"""Whether the plant alone, without its noise model, does what the fitted rows did."""

from collections.abc import Sequence

import numpy as np

from ...core.fitted import Fitted
from ...data.record import Data
from .result import Check

POOR = 50.0  # a fit in percent, at which the inputs explain three quarters of the variance


def of_fitted_rows(model: Fitted, records: Sequence[Data]) -> Check:
    """A constant error does not count, since the level is the disturbance's to set."""
    parts = [model.plant_errors(record) for record in records]
    y = np.concatenate(
        [r.y[-len(part) :] - np.nanmean(r.y, axis=0) for r, part in zip(records, parts, strict=True)]
    )
    errors = np.concatenate(parts)
    fits = 100 * (1 - np.nanstd(errors, axis=0) / np.nanstd(y, axis=0))
    worst, names = float(np.nan_to_num(fits, nan=-np.inf).min()), records[0].output_names
    whose = f" of {names[np.nan_to_num(fits, nan=-np.inf).argmin()]!r}" if len(names) > 1 else ""
    if worst >= POOR:
        least = "at least " if whose else ""
        return Check(
            "simulation",
            "good",
            f"The plant alone simulates the fitted rows with a fit of {least}{worst:.0f}%.",
        )
    outcome = f"with a fit of only {worst:.0f}%" if worst > 0 else "no better than a constant"
    text = (
        f"The plant alone simulates the fitted rows{whose} {outcome}, so the model puts much of the record down to "
        "noise. Look for an input that was not logged, or move the inputs more."
    )
    return Check("simulation", "bad" if worst < -POOR and model.stable else "care", text)
