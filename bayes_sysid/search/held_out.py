"""How a candidate simulates blocks of rows that it was not fitted to, and how far its response moves without them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..least_squares.candidate import Candidate
from ..least_squares.descent import FEW_STEPS, descend, trial_at

BLOCKS = 5  # of which the first is always fitted, since it alone shows how the record began


class HeldOut(NamedTuple):
    """`errors` (ny, records, rows) are in scaled units, and NaN where nothing was held out.

    `in_shape` are the same less each block's own mean. A load or a drift moves that, whatever the plant is like.
    """

    errors: np.ndarray
    in_shape: np.ndarray
    refits: list[Candidate]


@np.errstate(all="ignore")
def held_out(candidate: Candidate) -> HeldOut:
    rows = candidate.rows
    blocks, refits = rows.blocks(BLOCKS), []
    found, in_shape = np.full((2, *rows.y.shape), np.nan)
    for block in range(1, BLOCKS):
        kept = blocks != block
        unseen = rows.scored & ~kept
        starts = [
            trial_at(t.form, replace(t.rows, scored=t.rows.scored & kept), t.x, t.noise)
            for t in candidate.trials
        ]
        refits.append(type(candidate)(rows, [descend(start, FEW_STEPS) for start in starts]))
        errors = np.nan_to_num(refits[-1].simulation_errors(), nan=1e6).clip(-1e6, 1e6)
        # A noise model says little of the level, so that is set by the fitted rows.
        found = np.where(unseen, _centred(errors, rows.scored & kept), found)
        in_shape = np.where(unseen, _centred(errors, unseen), in_shape)
    return HeldOut(found, in_shape, refits)


def _centred(errors: np.ndarray, where: np.ndarray) -> np.ndarray:
    total = errors.sum(axis=(1, 2), keepdims=True, where=where)
    return errors - total / np.maximum(where.sum(axis=(1, 2), keepdims=True), 1)


def root_mean_squares(errors: np.ndarray) -> np.ndarray:
    """Of each output. It is NaN if it has no errors."""
    return np.sqrt(np.ma.masked_invalid(errors.reshape(len(errors), -1) ** 2).mean(axis=1).filled(np.nan))
