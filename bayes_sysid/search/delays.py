"""A first guess of each input's delay, at any lag up to half of the record.

What is new in an output is an all-pass image of what was new in the input. So their correlation peaks where the
response begins, however slow or resonant the plant is.
"""

import numpy as np
from scipy import signal

from ..cleaning.chance import chance_limit
from ..cleaning.readings import LAGS
from ..least_squares.rows import Rows
from ..lti.autoregression import arx_errors


def delay_guess(rows: Rows) -> tuple[int, ...]:
    z, ny = max(rows.samples(), key=len), len(rows.y)
    news, found = np.array([_unpredicted(column) for column in z.T]), []
    clear = chance_limit(len(z) // 2 + 1)
    for u in news[ny:]:
        onsets = []
        for y in news[:ny]:
            from_lag_one = signal.correlate(y, u)[len(u) :]
            sizes = np.abs(from_lag_one[: max(len(u) // 2, 1)]) * np.sqrt(len(u))
            peak = int(sizes.argmax())
            if sizes[peak] > clear:
                first = max(peak - LAGS, 0)
                onsets.append(first + int(np.argmax(sizes[first:] > max(clear - 1, sizes[peak] / 8))))
        found.append(min(onsets, default=0))
    return tuple(found)


def _unpredicted(values: np.ndarray) -> np.ndarray:
    """The errors of an autoregression, with length 1."""
    errors = arx_errors((values - values.mean())[:, None], 1, max(min(LAGS, len(values) // 4), 1))[:, 0]
    return errors / (np.linalg.norm(errors) + 1e-300)
