"""What a plant alone, without its noise model, leaves of a record."""

import numpy as np

from .system import System, observability

MOST_STATES = 60  # for which the best start is found. A longer state is a line of taps, which soon forgets it


def less_the_best_start(errors: np.ndarray, plant: System, noise_scale: np.ndarray) -> np.ndarray:
    """The `errors` of a free run, less what another initial state and level would explain. They are NaN in the gaps."""
    A, _, C, _ = plant
    if len(A) > MOST_STATES:
        return errors[len(A) :] - np.nanmean(errors[len(A) :], axis=0)
    table = np.concatenate(
        [observability(A, C, len(errors)), np.tile(np.eye(len(C)), (len(errors), 1, 1))], axis=-1
    )
    seen, sizes = ~np.isnan(errors), np.broadcast_to(noise_scale, errors.shape)
    if not (np.isfinite(table).all() and np.isfinite(errors[seen]).all()):
        return np.full(errors.shape, np.inf)
    weights = np.linalg.lstsq(table[seen] / sizes[seen, None], (errors / sizes)[seen], rcond=1e-9)[0]
    return errors - table @ weights
