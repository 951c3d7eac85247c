"""What a plant alone, without its noise model, leaves of a record."""

import numpy as np

from ..data.record import Data
from .model import Model
from .system import observability

MOST_STATES = (
    60  # for which the best start is found. A longer state is a line of taps, which soon forgets its start
)


def plant_errors(model: Model, record: Data) -> np.ndarray:
    """After the dead time, and from the plant's best start and level. They are NaN in the gaps."""
    (A, _, C, _), w = model._core.plant, model._deviations(record)
    errors = (w[:, : model.ny] - model._run_free(w, model._start(w, 0)))[model._longest_delay :]
    if len(A) > MOST_STATES:
        return errors[len(A) :] - np.nanmean(errors[len(A) :], axis=0)
    table = np.concatenate(
        [observability(A, C, len(errors)), np.tile(np.eye(model.ny), (len(errors), 1, 1))], axis=-1
    )
    seen, sizes = ~np.isnan(errors), np.broadcast_to(model._noise_scale, errors.shape)
    if not (np.isfinite(table).all() and np.isfinite(errors[seen]).all()):
        return np.full(errors.shape, np.inf)
    return (
        errors
        - table @ np.linalg.lstsq(table[seen] / sizes[seen, None], (errors / sizes)[seen], rcond=1e-9)[0]
    )
