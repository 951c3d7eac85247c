"""Whether any nonlinear candidate beats the linear pool, and how those that do share the weight (docs/nonlinear.md)."""

from collections.abc import Sequence

import numpy as np

from ...cleaning.chance import DECISIVE
from ...core.offers import ManyModes
from ..held_out import root_mean_squares
from ..weights import NEGLIGIBLE
from .candidates import Curved
from .errors import surprise

GAIN = 0.02  # the least share of the linear pool's held-out errors that is worth a nonlinear model
FLEXIBILITY = 2.0  # nats for each parameter that the rows determine
FAR_AHEAD = 0.7  # of the linear pool's held-out errors
FAR_BEHIND = 2.0
LOOP_SHARE = 1 / 3  # of those errors, which is the most that may be left if the record seems to be of a loop
MOST_MEMBERS = 4
TEMPERING, LEAST_POWER = 4, 4  # of a weight's power, which would be the number of independent errors


def gain_over(linear: np.ndarray, errors: np.ndarray) -> float:
    """The share of the `linear` pool's held-out errors (rows, ny) that these save."""
    linear, errors = _on_the_same_rows(linear, errors)
    ratios = root_mean_squares(errors.T) / (root_mean_squares(linear.T) + 1e-300)
    return float(1 - np.exp(np.ma.log(np.ma.masked_invalid(ratios)).mean()))


def is_clearly_better(candidate: Curved, linear: np.ndarray, errors: np.ndarray) -> bool:
    """A flexible model can follow a drift by luck, so its held-out `errors` must also be smaller once whitened.

    Whitening hides a slow misfit, though. So less of that is asked of a candidate that is far ahead after all doubt.
    One that is far behind then has only learned a stray value or a drift by heart.
    """
    gain, (before, after) = gain_over(linear, errors), map(surprise, _on_the_same_rows(linear, errors))
    doubted = (1 - gain) * np.nanmean(candidate.sizes / (root_mean_squares(errors.T) + 1e-300))
    price = 0.0 if doubted < FAR_AHEAD else FLEXIBILITY * candidate.fits[0].determined.sum()
    return gain > GAIN and doubted < FAR_BEHIND and before - after > DECISIVE + price


def _on_the_same_rows(linear: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(linear + errors), [linear, errors], np.nan)


def outweighs_a_loop(gain: float, best: Curved, rng: np.random.Generator) -> bool:
    """Whether a `gain` is too large to come from feedback, under which a biased model simulates best.

    A network can also invert the controller, but so can the linear fit from which it starts.
    """
    problem, structure = best.descent.problem, best.descent.problem.design.structure
    if gain < 1 - LOOP_SHARE:
        return False
    if not isinstance(structure, ManyModes):
        return True
    linear = best.descent.started(structure.guesses(problem.records, 1, rng)[0])
    later = np.isfinite(best.held.errors)  # on the first rows its start, which is only a guess, still shows
    return bool((best.sizes < LOOP_SHARE * linear.errors.std(axis=0, where=later)).any())


def weighed(candidates: Sequence[Curved]) -> list[tuple[Curved, float]]:
    """The heaviest. The more independent errors the held-out rows hold, the more a small advantage counts."""
    ranked = sorted(candidates, key=lambda own: own.size)[:MOST_MEMBERS]
    power = max(ranked[0].independent / TEMPERING, LEAST_POWER)
    weights = np.array([(ranked[0].size / own.size) ** power for own in ranked])
    weights = weights[weights > NEGLIGIBLE]
    return list(zip(ranked, (weights / weights.sum()).tolist(), strict=False))
