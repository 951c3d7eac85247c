"""The clipped loss, and the sums over the scored rows from which a sequential bound follows."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .bound import Closeness, Rate, best_rate, closeness_sums, one_model_bound, sequential_excess


class ClippedLoss(NamedTuple):
    """min(|errors / size|^2, clip), in which each output's error is about 1. `price` is that of its `size`."""

    size: np.ndarray
    price: float

    @property
    def centre(self) -> float:
        return float(len(self.size))

    @property
    def clip(self) -> float:
        return self.centre + 8 * math.sqrt(self.centre)

    @property
    def unit(self) -> float:
        """With one output, results are given in its own units."""
        return float(self.size[0]) ** 2 if len(self.size) == 1 else 1.0

    @property
    def weights(self) -> np.ndarray:
        return np.ones(1) if len(self.size) == 1 else 1 / self.size

    def unclipped(self, errors: np.ndarray) -> np.ndarray:
        return ((errors / self.size) ** 2).sum(axis=-1)

    def clipped(self, errors: np.ndarray) -> np.ndarray:
        return np.fmin(self.unclipped(errors), self.clip)  # fmin sends NaN to the clip


class Allowance(NamedTuple):
    """K is `kl + nats`, before the rate's price. `rows` is N / horizon, and `typical_nats` a guess made beforehand."""

    kl: float
    nats: float
    rows: float
    typical_nats: float


class Tally(NamedTuple):
    """Means over the rows. `terms` are those of the draws' bound, and the next three are of what is certified."""

    rate: Rate
    terms: list[float]
    loss: float
    clipped_share: float
    unclipped: float
    closeness: Closeness | None

    @property
    def bound(self) -> float:
        risk = sum(self.terms)
        return risk if self.closeness is None else one_model_bound(risk, self.closeness)


@np.errstate(over="ignore", invalid="ignore")
def tally(
    blocks: Iterable[np.ndarray],
    loss: ClippedLoss,
    allowance: Allowance,
    own: np.ndarray | None = None,
    margin: float = 0.0,
) -> Tally:
    """`blocks` are the draws' errors (draws, rows, ny). `own` (rows, ny) are those of one model to certify instead.

    The draws are then clipped higher, so that one within `margin` of that model is clipped only if the model is.
    """
    clip, centre, (kl, nats, rows, typical) = (math.sqrt(loss.clip) + margin) ** 2, loss.centre, allowance
    guess = math.sqrt(typical / (centre * rows))  # the best rate for Gaussian errors
    rate, sums, near, done = None, np.zeros(5), np.zeros(3), 0
    for errors in blocks:
        squares = loss.unclipped(errors)
        losses = np.fmin(squares, clip)
        rate = rate or best_rate(losses, guess=guess, centre=centre, clip=clip, budget=kl + nats, rows=rows)
        excess = sequential_excess(losses, rate=rate.value, centre=centre)
        if own is not None:
            mine = own[None, done : done + errors.shape[1]]
            squares = loss.unclipped(mine)
            near += closeness_sums((mine - errors) / loss.size, margin=margin, clip=clip)
        parts = losses, excess, np.fmin(squares, loss.clip), ~(squares < loss.clip), squares
        sums, done = sums + [part.mean(axis=0).sum() for part in parts], done + errors.shape[1]

    assert rate is not None
    average, spread, measured, share, unclipped = map(float, sums / done)
    terms = rate.terms(loss=average, excess=spread, kl=kl, nats=nats, rows=rows)
    closeness = None if own is None else Closeness(*map(float, near / done))
    return Tally(rate, terms, measured, share, math.inf if math.isnan(unclipped) else unclipped, closeness)
