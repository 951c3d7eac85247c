"""The extremes of a measure over a confidence set: screen many slices, then climb from the promising ones.

Every value comes from a member of the set, so the result can only fall short of the true extreme.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import spatial

from ....runtime.batches import take_rows
from .explorer import Members, SetExplorer
from .goals import Anchor, Goal, Measure
from .slices import Member

PEAKS = 4  # from which each goal climbs, unless there are too few goals to fill a round
PROMISING = 0.6  # the least share of the best height at which another start is worth a climb
APART = 1.0  # deviations of the surveyed poles. Closer starts are taken to be on the same hill
SMALLEST_ROUND, LARGEST_ROUND = 48, 1024  # in goals
RESTARTS = 64  # in each round
TURNED = 24  # random members from which a surprising gain is also sought at other phases
MAX_ROUNDS = 12
PROGRESS = 0.005  # of a goal's height. A smaller gain starts no further round
TOLERANCE = 1e-4  # of that height: the gain for each step at which a climb stops
TWISTS = {0.7: 0.1, 2.3: 0.25}  # angles in phase, each tried where a gain spreads by more than this share
NUDGE = 0.05  # of an ellipsoid's radius, for finite differences


class Targets(NamedTuple):
    """The entries of a measure whose extremes are wanted. `evaluate` gives all of them, (members, entries)."""

    measure: Measure
    evaluate: Callable[[Members], np.ndarray]
    output: Sequence[int] | np.ndarray = (0,)
    source: Sequence[int] | np.ndarray = (0,)
    at: Sequence[float] | np.ndarray = (0.0,)


class Climbs(NamedTuple):
    """The goal and the starting point of each."""

    goals: np.ndarray
    starts: np.ndarray


@np.errstate(all="ignore")
def largest(explorer: SetExplorer, targets: Targets, anchor: Anchor, enough: float = np.inf) -> float:
    """It stops at a value of `enough`."""
    return float(_Search(explorer, targets, [1.0], anchor).run(enough)[0])


@np.errstate(all="ignore")
def ranges(explorer: SetExplorer, targets: Targets) -> np.ndarray:
    """The lower and the upper limits, each moved out by what the last steps of a climb may have left."""
    search = _Search(explorer, targets, [-1.0, 1.0], explorer.anchor)
    return search.middle + (1 + PROGRESS) * (search.run(np.inf).reshape(2, -1) - search.middle)


class _Search:
    """A goal is an entry with a sign, and a height is a signed value less that of the set's centre.

    `best` holds each goal's greatest height so far, which was found at `leaders`.
    """

    def __init__(self, explorer: SetExplorer, targets: Targets, sides: list[float], anchor: Anchor) -> None:
        self.explorer, self.targets, self.anchor, count = explorer, targets, anchor, len(targets.at)
        self.entry, self.sign = np.tile(np.arange(count), len(sides)), np.repeat(sides, count)
        self.centres, slices = explorer.survey
        values = self._values(self.centres, slices)
        self.middle = np.nan_to_num(values[0], posinf=0.0, neginf=0.0)

        squares = np.zeros_like(values)  # of each entry's move over each slice's ellipsoid, to first order
        for axis in np.moveaxis(slices.axes, -1, 0):
            nudged = self._values(self.centres, slices._replace(own=slices.own + NUDGE * axis))
            squares += np.nan_to_num((nudged - values) / NUDGE, posinf=0.0, neginf=0.0) ** 2
        heights, reach = self._heights(values), np.sqrt(squares)[:, self.entry]
        self.best, self.leaders = heights.max(axis=0), self.centres[heights.argmax(axis=0)]
        self.promised = np.nan_to_num(heights + reach)
        self.spread = np.median(np.fmin(np.abs(heights) + reach, 1e300), axis=0)

    def run(self, enough: float) -> np.ndarray:
        """A round climbs from the peaks of new goals, from hills that other climbs found, and from random members."""
        rng, fresh = np.random.default_rng(2), np.ones(len(self.entry), dtype=bool)
        surprise, follow_up = np.zeros(len(self.entry)), Climbs(self.entry[:0], self.centres[:0])
        for _ in range(MAX_ROUNDS):
            movable = (self._extremes() * self.sign < enough) & (self.spread > 1e-150) & (self.spread < 1e150)
            new = rng.permutation(np.flatnonzero(fresh & movable))[:LARGEST_ROUND]
            planned = _joined(self._from_peaks(new), take_rows(follow_up, movable[follow_up.goals]))
            if not planned.goals.size:
                break
            ends = self._climb(_joined(planned, self._at_random(rng, (surprise + 0.02) * movable)))
            heights = self._heights(self._values(ends, self.explorer.evaluate(ends)))

            before, expected, found = self.best, self.best.copy(), heights.max(axis=0)
            np.maximum.at(expected, planned.goals, heights[np.arange(len(planned.goals)), planned.goals])
            self.leaders[found > before] = ends[heights.argmax(axis=0)[found > before]]
            self.best = np.maximum(before, found)

            # Where another climb ended higher than a goal's own, it found a hill that was not known.
            overtaken = np.flatnonzero((self.best - expected > PROGRESS * self.best) & movable)
            overtaken = rng.permutation(overtaken)[:LARGEST_ROUND]
            rivals = self._from_rivals(new, ends, heights)
            follow_up = _joined(Climbs(overtaken, self.leaders[overtaken]), rivals)
            # A goal that ends far above its first-order screen is likely to have further hills.
            surprise = np.clip(np.nan_to_num(self.best / self.promised.max(axis=0) - 1.1), 0.0, 1.0)
            if (odds := surprise * fresh * movable).any():
                follow_up = _joined(follow_up, self._from_other_phases(*self._at_random(rng, odds, TURNED)))
            # Of very many goals, the rest need no climb once a random round of them has gained nothing.
            fresh[new] = False
            fresh &= (self.best - before > PROGRESS * self.best)[new].any()
        return self._extremes()

    def _from_peaks(self, goals: np.ndarray) -> Climbs:
        """From the slices that promise more than their neighbours."""
        height = self.promised[:, goals]
        rank = np.where(height >= PROMISING * height.max(axis=0), height, -np.inf)
        for neighbour in self.explorer.neighbours.T:
            rank[height[neighbour] > height] = -np.inf
        chosen = [self._from_other_phases(goals, self.centres[height.argmax(axis=0)])]
        places = self.explorer.places(self.centres)
        for _ in range(max(PEAKS, SMALLEST_ROUND // max(len(goals), 1))):
            rows, left = rank.argmax(axis=0), rank.max(axis=0) > -np.inf
            chosen.append(Climbs(goals[left], self.centres[rows[left]]))
            rank[spatial.distance.cdist(places, places[rows]) <= APART] = -np.inf
        return _joined(*chosen)

    def _from_other_phases(self, goals: np.ndarray, starts: np.ndarray) -> Climbs:
        """A wide gain has hills at other phases too: a slow pole, stable or not, turns it either way."""
        width = self.spread[goals] / self.middle[self.entry[goals]]
        rows, turn = np.nonzero(width[:, None] > [least for least in TWISTS.values() for _ in (-1, 1)])
        if self.targets.measure != Measure.GAIN or not rows.size:
            return Climbs(goals[:0], starts[:0])
        twisted, twists = Climbs(goals[rows], starts[rows]), np.outer(list(TWISTS), [-1, 1]).ravel()
        return twisted._replace(starts=self._climb(twisted, twists[turn]))

    def _from_rivals(self, goals: np.ndarray, ends: np.ndarray, heights: np.ndarray) -> Climbs:
        """From the highest of the other climbs' `ends` that lies far from the goal's leader."""
        places = self.explorer.places(np.vstack([ends, self.leaders[goals]]))
        apart = spatial.distance.cdist(places[: len(ends)], places[len(ends) :]) > APART
        height = np.where(apart, heights[:, goals], -np.inf)
        close = height.max(axis=0) > PROMISING * self.best[goals]
        return Climbs(goals[close], ends[height.argmax(axis=0)[close]])

    def _at_random(self, rng: np.random.Generator, odds: np.ndarray, count: int = RESTARTS) -> Climbs:
        """The screen overlooks hills that rise only near an ellipsoid's surface, as those of unstable plants do."""
        points, size = rng.choice(self.centres, count), self.explorer.slices.size
        points[:, size:] = rng.standard_normal(points[:, size:].shape)
        return Climbs(rng.choice(len(odds), count, p=odds / odds.sum()), points)

    def _climb(self, climbs: Climbs, twist: float | np.ndarray = 0.0) -> np.ndarray:
        """An ellipsoid that shrinks to a point at the set's edge is a wall of its own. Without one, add a wall."""
        goals, starts, targets = climbs.goals, climbs.starts.copy(), self.targets
        entry, tolerance = self.entry[goals], TOLERANCE * (30 if np.any(twist) else 1)
        output, source, at = (np.asarray(v)[entry] for v in (targets.output, targets.source, targets.at))
        spread = self.sign[goals] * self.spread[goals]
        goal = Goal(targets.measure, output, source, at, self.middle[entry], spread, 0.0, twist)

        direction = starts[:, self.explorer.slices.size :]
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        direction[:, -1] += np.copysign(0.02, direction[:, -1])  # lets it leave the ellipsoid's surface
        climb, barriers = partial(self.explorer.climb, anchor=self.anchor, enough=25.0), [0.3, 0.03, 0.002]
        if direction.shape[1] > 1:  # a climb that left the slice before turning would jam at the set's edge
            starts = climb(starts, goal, shape=0 * self.explorer.shape, tolerance=0.01, limit=5).points
            barriers = [3e-4]
        for barrier in barriers:
            starts = climb(starts, goal._replace(barrier=barrier), tolerance=tolerance).points
        return starts

    def _values(self, points: np.ndarray, member: Member) -> np.ndarray:
        states, found = len(self.anchor.predictor.system.A), []
        pieces = 1 + len(points) * states * (states + len(self.targets.at)) // 2**20
        for rows in np.array_split(np.arange(len(points)), min(pieces, len(points))):
            found.append(
                self.targets.evaluate(self.explorer.described(points[rows], take_rows(member, rows)))
            )
        return np.concatenate(found)

    def _heights(self, values: np.ndarray) -> np.ndarray:
        """A value that has overflowed is unbounded on both sides."""
        heights = self.sign * (values - self.middle)[:, self.entry]
        return np.where(np.isnan(heights), np.inf, heights)

    def _extremes(self) -> np.ndarray:
        return self.middle[self.entry] + self.sign * self.best


def _joined(*parts: Climbs) -> Climbs:
    return Climbs(*map(np.concatenate, zip(*parts, strict=True)))
