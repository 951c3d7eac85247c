"""One structure's fits from many starts, and how their mean simulates rows that they were not fitted to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ...core.offers import Guess, ManyModes
from ...runtime.threads import in_threads
from ...sampling.gauss_newton import FIRST_DAMPING
from ..held_out import BLOCKS
from .descent import Descent, Fit

WORK = 2 * 10**6  # the starts, times the size of the table of slopes
STARTS = 6, 20  # their fewest and their most
MOST_KEPT = 6
HEATS = 20, 40  # turns. After each, a third of the fits drop out
LAST_TURNS, REFIT_TURNS = 60, 15
ALIKE = 0.05  # the share by which the runner-up's errors may exceed the best fit's in any case
STRAY = 2.0  # times the usual distance from the median run
FIRST_ROWS = 20  # of each record, which are always fitted, since they alone show its start


class HeldOut(NamedTuple):
    """Errors (rows, ny) in the data's units, with NaN where nothing was held out. `in_shape` lack each block's mean.

    A refit still remembers the block that it lacks, so those errors flatter a flexible model. `doubt` (ny,) shows that
    flexibility: it is how far the refits' runs lie apart under new inputs. `scatter` is the variance between the
    refits on the rows that they lack.
    """

    errors: np.ndarray
    in_shape: np.ndarray
    doubt: np.ndarray
    scatter: np.ndarray


def best_fits(descent: Descent, rng: np.random.Generator, smaller: Sequence[Guess] = ()) -> list[Fit]:
    """Best first. The heats take the errors as white, since a widening would let the prior stop a poor start early."""
    fits = list(map(descent.started, _guesses(descent, rng, smaller)))
    for turns in HEATS:
        fits = in_threads(lambda fit, turns=turns: descent.descended(fit, turns), fits)  # type: ignore[misc]
        fits = sorted(fits, key=descent.cost)[: -(-2 * len(fits) // 3)]
    has_many = isinstance(descent.problem.design.structure, ManyModes)
    fits = in_threads(
        lambda fit: descent.descended(
            fit._replace(damping=min(fit.damping, FIRST_DAMPING)), LAST_TURNS, True
        ),
        fits[: MOST_KEPT if has_many else 1],
    )
    return _in_agreement(descent, _as_good(descent, [fit for fit in fits if fit.precision is not None]))


def _guesses(descent: Descent, rng: np.random.Generator, smaller: Sequence[Guess]) -> list[Guess]:
    problem, design = descent.problem, descent.problem.design
    if isinstance(design.structure, ManyModes):
        count = int(np.clip(WORK / (descent.seen.size * problem.coordinates.size), *STARTS))
        return design.structure.guesses(problem.records, count, rng, smaller)
    return [Guess(own, np.zeros((design.records, design.states))) for own in design.starts(problem.samples())]


def _as_good(descent: Descent, fits: list[Fit]) -> list[Fit]:
    """The best, and those whose further misfit is at most twice what chance adds to its errors."""
    if not fits:
        return []
    fits = sorted(fits, key=lambda fit: np.log(descent.sizes(fit)).mean())
    behind = np.log([descent.sizes(fit) / descent.sizes(fits[0]) for fit in fits]).mean(axis=1)
    chance = fits[0].determined.sum() * fits[0].widening / descent.seen.sum()
    limits = np.where(np.arange(len(fits)) == 1, max(chance, ALIKE), chance)
    return [fit for fit, own, limit in zip(fits, behind, limits, strict=True) if own <= max(limit, 0.0)]


def _in_agreement(descent: Descent, fits: list[Fit]) -> list[Fit]:
    """Without any that goes its own way under new inputs, as one with a spare oscillation or equilibrium does."""
    if len(fits) < 3:
        return fits
    runs = _runs_backwards(descent, fits) / descent.sizes(fits[0])
    apart = np.sqrt(((runs - np.median(runs, axis=0)) ** 2).mean(axis=(1, 2)))
    return [fit for fit, own in zip(fits, apart, strict=True) if own <= STRAY * np.median(apart) + 1]


def held_out(descent: Descent, fits: Sequence[Fit]) -> HeldOut:
    """The first block is always fitted, as for a linear candidate."""
    ages = np.concatenate([np.arange(len(record)) for record in descent.problem.records])
    blocks = np.arange(len(ages)) * BLOCKS // len(ages)
    masks = [(blocks == block) & (ages >= FIRST_ROWS) for block in range(1, BLOCKS)]

    def refitted(job: tuple[np.ndarray, Fit]) -> Fit:
        unseen, fit = job
        return descent.without(unseen).descended(fit._replace(damping=1e-4), REFIT_TURNS)

    refits = in_threads(refitted, [(mask, fit) for mask in masks for fit in fits])
    each, anew = np.array([fit.errors for fit in refits]), _runs_backwards(descent, refits)
    errors, in_shape, scatter = np.full((3, *descent.seen.shape), np.nan)
    for mask, own in zip(masks, np.split(each, len(masks)), strict=True):
        unseen = descent.seen & mask[:, None]
        mean = own.mean(axis=0)
        errors, scatter = np.where(unseen, mean, errors), np.where(unseen, own.var(axis=0), scatter)
        in_shape = np.where(
            unseen, mean - mean.sum(axis=0, where=unseen) / np.maximum(unseen.sum(axis=0), 1), in_shape
        )
    return HeldOut(errors, in_shape, np.sqrt(anew.var(axis=0).mean(axis=0)), scatter)


def missed_by(held: Sequence[HeldOut], weights: Sequence[float]) -> np.ndarray:
    """(ny,): the deviation that must be added to the fits' scatter, for a 90% band to hold 90% of the held-out rows."""
    errors = np.tensordot(weights, [own.errors for own in held], 1)
    scatter = np.tensordot(weights, [own.scatter + (own.errors - errors) ** 2 for own in held], 1)
    lacking = np.ma.masked_invalid((errors / special.ndtri(0.95)) ** 2 - scatter)
    return np.sqrt(
        [max(np.quantile(own.compressed(), 0.9), 0.0) if own.count() else 0.0 for own in lacking.T]
    )


def _runs_backwards(descent: Descent, fits: Sequence[Fit]) -> np.ndarray:
    backwards = descent.backwards()
    return np.array([backwards.at(fit.x).errors for fit in fits])
