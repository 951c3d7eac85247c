"""Running a posterior's models over a record, all with an initial state from the same first rows."""

from typing import Any

import numpy as np

from ..data.record import Data
from ..lti.model import Model
from ..lti.start_up import fewest_rows


def start_up_rows(model: Any, data: Data) -> int:
    """The rows that set the initial state. A slow model gets at most half of a short record."""
    if not isinstance(model, Model):
        return model.initial_rows
    return min(model.initial_rows, max(fewest_rows(model.order), len(data) // 2))


def short_start_note(model: Any, rows: int) -> list[str]:
    if rows >= model.initial_rows:
        return []
    return [
        f"This slow model needs {model.initial_rows} rows to find its initial state, and got {rows}, which adds "
        "to its errors. Give a longer record, or one that starts with the fitted rows."
    ]


def run(model: Any, data: Data, horizon: int | None, start_up: int) -> np.ndarray:
    """The prediction `horizon` steps ahead, or the free run if that is None."""
    start = {}
    if isinstance(model, Model):
        start["initial_state"] = model._state(model._deviations(data, start_up))
    return model.simulate(data, **start) if horizon is None else model.predict(data, horizon, **start)
