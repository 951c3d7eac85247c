"""Chains that follow an `Atlas`, and draw it as they warm up.

An iteration jumps to one of many independent draws from the atlas, as in `nuts.py`. It may then pick a patch k with
a probability r_k(x), and take a step of NUTS on the posterior in that patch's chart and metric. That step stands with
the probability r_k(new) / r_k(old). Both moves leave the posterior invariant whatever the atlas is.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from ..runtime.threads import checkpoint, in_threads
from ..runtime.waiting import time_is_up
from .atlas import Atlas, Places, Points
from .jumps import chosen_try, lands
from .mixture import MAX_COMPONENTS
from .nuts import NO_STEP, Plan, State, Trace, nuts_step
from .sampler import Sampler

STAGES, STAGE_LENGTH = 8, 20
LONGEST_WARMUP = STAGES * STAGE_LENGTH
NEW_PATCHES = 16  # after each stage
SCOUTS = 64  # draws from each new patch. Without them the atlas would follow a ridge by one patch a stage
TRIES = 32  # for each jump
MOSTLY, NEARLY_ALWAYS = 0.75, 0.88  # shares of the jumps that land
NEGLIGIBLE = 0.01  # a share of the posterior
STUCK = 50  # draws without a jump
ACCEPTANCE = 0.75
TEMPERING = 0.1  # of the patches' shares in r_k. A step that leaves its patch would otherwise seldom stand
POOL = 600  # the heaviest tries of a stage, to which the patches are fitted
CUT = 30  # the heaviest of those, whose weights are cut to the least among them
VISITED_SHARE = 0.3  # of the chains' own points in that fit. They alone can find what the atlas misses


class Walker(NamedTuple):
    point: Points  # one row
    log_step: float


class Walkers(Sampler):
    """Its points are x, in no chart."""

    def __init__(self, atlas: Atlas, starts: np.ndarray, rng: np.random.Generator) -> None:
        super().__init__(atlas.charts.densities[0].gradient_in_values, ACCEPTANCE, TRIES)
        self.atlas, self.rng = atlas, rng
        self.may_give_up = False  # once a walker is stuck, since the atlas then has a hole
        self.has_given_up = False
        self.walkers = [Walker(atlas.at(x[None]), -1.0 - np.log(len(x)) / 4) for x in starts]
        self.seen: tuple[Points, Points] | None = None  # tried and visited, since the atlas last changed

    def warm_up(self, stretch: int = 1) -> None:
        """Stages of drawing the atlas, until jumps nearly always land and new patches find no more of the posterior."""
        count, rates, settled = stretch * STAGE_LENGTH, [0.0], 0
        for stage in range(STAGES):
            if time_is_up() or settled == 2:
                self.report((STAGES - stage) * count * len(self.walkers))
                break
            before = self.atlas
            if self.seen:
                self._redraw(*self.seen)
            moves = np.arange(count) % (2 if self.jump_rate > MOSTLY else 1) == 0
            tried, visited, trace = self._run(moves, 3 / (3 + np.arange(count) + stage * count / 4) ** 0.75)
            rates.append(trace.jumped.mean())
            self.jump_rate, self.path_length = (rates[-1] + rates[-2]) / 2, trace.steps[:, moves].mean()
            complete = self.seen and rates[-1] > NEARLY_ALWAYS and _share_missed(before, tried) < NEGLIGIBLE
            self.seen, settled = (tried, visited), settled + 1 if complete else 0

    def follow(self, plan: Plan, repeats: int = 1) -> Trace:
        pieces, visited, idle = [], [], np.zeros(len(self.walkers))
        for start in range(0, len(plan.moves), STAGE_LENGTH):
            part = slice(start, start + STAGE_LENGTH)
            tried, path, trace = self._run(plan.moves[part], plan.gains[part], repeats)
            pieces.append(trace)
            visited.append(path.heaviest(2))
            idle = np.where(trace.jumped.any(axis=1), 0, idle + STAGE_LENGTH)
            self.has_given_up = self.may_give_up and idle.max() > STUCK * repeats
            if self.has_given_up or time_is_up():
                break
        self.seen = tried, Points.joined(visited).heaviest(POOL)
        return Trace(*map(np.hstack, zip(*pieces, strict=True)))

    def _run(self, moves: np.ndarray, gains: np.ndarray, repeats: int = 1) -> tuple[Points, Points, Trace]:
        """All that was tried, all that was visited, and the trace. `repeats` iterations are reported as one."""
        count = len(self.walkers)
        tried = self.atlas.sample(self.rng, count * len(moves) * self.tries)

        def walk(chain: tuple[Walker, np.ndarray, np.random.Generator]) -> tuple[Walker, Points, np.ndarray]:
            (walker, own, rng), path, rows = chain, [], []
            for move, gain, choices in zip(moves, gains, own, strict=True):
                checkpoint()
                landing = _jump(walker.point, tried.take(choices), rng)
                walker = walker._replace(point=landing or walker.point)
                row = np.array(NO_STEP)
                if move and not time_is_up():
                    walker, row = _step(self.atlas, walker, gain, rng)
                path.append(walker.point)
                rows.append([*walker.point.potential, *row, landing is not None])
                self.report(1 / repeats)
            return walker, Points.joined(path), np.array(rows)

        shares = np.arange(len(tried.x)).reshape(count, len(moves), self.tries)
        results = in_threads(walk, zip(self.walkers, shares, self.rng.spawn(count), strict=True))
        self.walkers, paths, rows = map(list, zip(*results, strict=True))
        trace = Trace(np.array([path.x for path in paths]), *np.transpose(rows, (2, 0, 1)))
        return tried, Points.joined(paths), trace

    def _redraw(self, tried: Points, visited: Points) -> None:
        """Refit the patches, and add some where the posterior most exceeds the atlas."""
        best, weights = tried.heaviest(POOL), np.full(len(visited.x), VISITED_SHARE / len(visited.x))
        if len(best.x):
            cut = np.minimum(best.log_weight, best.log_weight[:CUT][-1])
            weights = np.append(weights, (1 - VISITED_SHARE) * softmax(cut))
        pool = Points.joined([visited, best])
        atlas = self.atlas.refit(pool.x, weights)

        pool = pool.take(np.unique(pool.x, axis=0, return_index=True)[1])
        for _ in range(min(NEW_PATCHES, atlas.room)):
            pool = atlas.weighed(pool.x, pool.potential).heaviest(4 * NEW_PATCHES)
            if len(pool.x) < 2 or time_is_up():
                break
            larger, pool = atlas.with_patch(pool.x[0]), pool.take(slice(1, None))
            if larger is not atlas:
                atlas, pool = larger, Points.joined([pool, larger.sample_newest(self.rng, SCOUTS)])

        self.atlas, log_step = atlas, float(np.mean([walker.log_step for walker in self.walkers]))
        self.walkers = [Walker(atlas.weighed(*walker.point[:2]), log_step) for walker in self.walkers]


def _share_missed(atlas: Atlas, tried: Points) -> float:
    """Of the posterior, where a jump on this atlas would seldom land or leave. `tried` are from a later one."""
    best, total = tried.heaviest(POOL), logsumexp(tried.log_weight)
    missed = atlas.weighed(best.x, best.potential).log_weight > total + np.log(4 * TRIES / len(tried.x))
    return np.exp(best.log_weight[missed] - total).sum()


def _jump(point: Points, tries: Points, rng: np.random.Generator) -> Points | None:
    """Where it lands, or None if it is refused."""
    chosen, rivals = chosen_try(tries.log_weight, rng.gumbel(size=len(tries.x)))
    weights = np.append(point.log_weight, tries.log_weight[chosen])
    return tries.take([chosen]) if lands(weights, rivals, rng.exponential()) else None


def _step(atlas: Atlas, walker: Walker, gain: float, rng: np.random.Generator) -> tuple[Walker, np.ndarray]:
    """With the `Trace` from `acceptance` to `step_size`."""
    (point, log_step), here = walker, atlas.places(walker.point.x)
    k = int(np.argmax(_log_chances(here) + rng.gumbel(size=len(here.z))))
    z, steps = here.z[k, 0], np.full(MAX_COMPONENTS, log_step)
    start = State(z, np.asarray(point.potential[0] - here.stretch[k, 0]), np.full_like(z, np.nan), steps)
    end, row = nuts_step(atlas.charts.densities[k], atlas.patches.component(k), start, rng, gain, ACCEPTANCE)

    x, potential = atlas.charts.landed(k, end.x[None])
    if np.isfinite(potential[0]):
        there = atlas.places(x)
        if _log_chances(here)[k] - _log_chances(there)[k] < rng.exponential():
            potential = potential + there.stretch[k]
            point = Points(x, potential, -potential - logsumexp(there.scores, axis=0))
    return Walker(point, float(end.log_steps[0])), row


def _log_chances(place: Places) -> np.ndarray:
    return log_softmax(TEMPERING * place.scores[:, 0])
