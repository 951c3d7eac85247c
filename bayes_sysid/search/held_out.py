"""How a candidate simulates blocks of rows that it was not fitted to, and how far its response moves without them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..least_squares.candidate import Candidate
from ..least_squares.descent import FEW_STEPS, descend, trial_at

BLOCKS = 5  # of which the first is always fitted, since it alone shows how the record began


class HeldOut(NamedTuple):
    """`errors` (ny, records, rows) are in scaled units, and NaN where nothing was held out."""

    errors: np.ndarray
    refits: list[Candidate]


@np.errstate(all="ignore")
def held_out(candidate: Candidate) -> HeldOut:
    rows = candidate.rows
    blocks, found, refits = rows.blocks(BLOCKS), np.full(rows.y.shape, np.nan), []
    for block in range(1, BLOCKS):
        kept = blocks != block
        starts = [
            trial_at(t.form, replace(t.rows, scored=t.rows.scored & kept), t.x, t.noise)
            for t in candidate.trials
        ]
        refits.append(type(candidate)(rows, [descend(start, FEW_STEPS) for start in starts]))
        errors = np.nan_to_num(refits[-1].simulation_errors(), nan=1e6).clip(-1e6, 1e6)
        # A noise model says little of the level, so that is set by the fitted rows.
        errors -= np.nan_to_num(errors.mean(axis=(1, 2), keepdims=True, where=rows.scored & kept))
        found = np.where(rows.scored & ~kept, errors, found)
    return HeldOut(found, refits)


def root_mean_squares(errors: np.ndarray) -> np.ndarray:
    """Of each output. It is NaN if it has no errors."""
    return np.sqrt(np.ma.masked_invalid(errors.reshape(len(errors), -1) ** 2).mean(axis=1).filled(np.nan))
