"""How hard the prior leans against slow poles: the weight on a structure's `log_tilt` (docs/priors.md).

A slow pole multiplies any error in the model by its memory. The likelihood prices that error well only if the
record has tested the model, so the weight rises where it has not.

For a model with a noise model it rises as the square of how few moves an input makes. For one without, it rises if the
best model's errors are coloured. The prior then depends on the record, which harms no certificate, since those use a
prior of their own. A calibrated temperature is no substitute: it widens the bands, but hardly moves the slow pole.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..data.excitation import autocorrelation_sums, input_moves
from ..data.record import Data
from ..lti.colour import matter

ENOUGH_MOVES = 25
MAX_WEIGHT_FOR_MOVES = 8.0
MAX_WEIGHT_FOR_COLOUR = 128.0
MISFIT = 0.2  # of an output's deviation: what a simulation of a real plant typically misses on new rows
_LAGS = 1024


def weight_for_inputs(records: Sequence[Data]) -> float:
    """For a predictor's poles. A few steps leave untried most of the input levels at which it will be used."""
    if not records[0].nu:
        return 1.0
    return float(
        np.clip(
            (ENOUGH_MOVES / input_moves([record.u for record in records]).min()) ** 2,
            1.0,
            MAX_WEIGHT_FOR_MOVES,
        )
    )


def weight_for_residuals(records: Sequence[Data], blocks: Iterable[np.ndarray]) -> float:
    """For a plant's poles, from its scaled output errors (rows, ny). It is 1 unless those are coloured.

    Coloured errors show a drift or a misfit, which a likelihood for white noise lets a slow pole absorb. The
    weight is the number of the inputs' moves that one correlation time of the errors spans. It is also enough
    that errors below `MISFIT` count for no more than that: a model known to be wrong will not carry over so well.
    A power of 2 keeps it the same for every seed.
    """
    sums, rows = np.zeros(()), 0
    for block in blocks:
        block = measured_rows(block)
        sums, rows = sums + autocorrelation_sums(block, _LAGS), rows + len(block)
    variance = np.maximum(sums[0] / rows, 1e-300)
    correlation = sums / rows / variance
    coloured = matter(correlation[1], rows) & (correlation[1] > 0)
    time = 2 * (correlation * np.logical_and.accumulate(correlation > 0)).sum(axis=0) - 1
    weights = np.maximum(
        time * input_moves([record.u for record in records]).max() / rows, MISFIT**2 / variance
    )
    return float(2 ** np.round(np.log2(min(weights[coloured].max(initial=1.0), MAX_WEIGHT_FOR_COLOUR))))


def measured_rows(errors: np.ndarray) -> np.ndarray:
    """Without the rows that have no value. Closing them up can only make the errors look whiter."""
    return np.nan_to_num(errors[~np.isnan(errors).all(axis=1)])
