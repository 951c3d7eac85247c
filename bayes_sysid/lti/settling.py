"""Over how many lags a step response is worth looking at."""

import numpy as np

EXPLOSIVE = 1e6  # the growth of a free run over a record

SETTLED = 0.02  # of a path's largest value. A single lag gets there in four time constants
FEWEST_LAGS = 10
RISEN = 1 - np.exp(-1)


def settled_after(steps: np.ndarray, within: float = SETTLED) -> int:
    """The lags until `steps` (lags, ny, nu) stay near their last values. A ramp takes nearly all of them."""
    steps = np.nan_to_num(steps, posinf=0.0, neginf=0.0)
    moving = np.abs(steps - steps[-1]) > within * np.abs(steps).max(axis=0)
    return min(max(int(np.flatnonzero(moving.any(axis=(1, 2))).max(initial=0)) + 2, FEWEST_LAGS), len(steps))


def rise_and_dead_time(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """When the sizes (draws, lags) of step responses reach 63%, and when their steepest early tangents meet zero."""
    risen = (sizes >= RISEN * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    slopes = np.diff(sizes, axis=1, prepend=0.0) * (np.arange(sizes.shape[1]) <= risen[:, None])
    steepest = np.arange(len(sizes)), slopes.argmax(axis=1)
    return risen, np.maximum(steepest[1] - sizes[steepest] / np.maximum(slopes[steepest], 1e-300), 0.0)


def rings_out_of_hand(A: np.ndarray, rows: int) -> bool:
    """Whether a mode explodes within `rows` and swings in under four of them.

    A controller can hold a plant that is unstable, but not from so few samples for each swing. In a model of a bounded
    record, such a mode comes from the noise or from the controller.
    """
    poles = np.linalg.eigvals(A)
    return bool((np.abs(poles[poles.real < 0]) > EXPLOSIVE ** (1 / rows)).any())
