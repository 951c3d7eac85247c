"""Chains that follow an `Atlas`, and draw it as they warm up.

An iteration jumps to one of many independent draws from the atlas, as in `chain.py`. It may then pick a patch k with
a probability r_k(x), and take a step of NUTS on the posterior in that patch's chart and metric. That step stands with
the probability r_k(new) / r_k(old). Both moves leave the posterior invariant whatever the atlas is.

The atlas earns its place with several outputs. Where one state too many converges on it in a minute or so, neither
longer runs on a mixture nor parallel tempering do.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from ..runtime.threads import in_threads
from ..runtime.waiting import time_is_up
from .atlas import Atlas, Places, Points
from .diagnostics import MAX_DIVERGENT_SHARE
from .jumps import chosen_tries
from .nuts import Step, nuts_step
from .sampler import Sampler
from .trace import Plan, Trace

STAGES, STAGE_LENGTH = 8, 20
LONGEST_WARMUP = STAGES * STAGE_LENGTH
NEW_PATCHES = 16  # after each stage
SCOUTS = 64  # draws from each new patch. Without them the atlas would follow a ridge by one patch a stage
TRIES, FEWEST_TRIES = 32, 16  # for each jump. With fewer, and so with fewer steps of NUTS, runs miss tails
ODDS = 5.0  # on a jump. After warm-up the tries are cut, as long as they leave these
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
        super().__init__(ACCEPTANCE, TRIES)
        self.atlas, self.rng = atlas, rng
        self.may_give_up = False  # once a walker is stuck in a hole of the atlas, or too many steps diverge
        self.has_given_up = self.has_diverged = False  # in the last run
        self.walkers = [Walker(atlas.at(x[None]), -1.0 - np.log(len(x)) / 4) for x in starts]
        self.seen: tuple[Points, Points] | None = None  # tried and visited, since the atlas last changed

    def warm_up(self, stretch: int = 1) -> None:
        """Stages of drawing the atlas, until jumps nearly always land and new patches find no more of the posterior."""
        count, rates, settled, self.tries = stretch * STAGE_LENGTH, [0.0], 0, TRIES
        for stage in range(STAGES):
            if time_is_up() or settled == 2:
                self.report((STAGES - stage) * count * len(self.walkers))
                break
            before = self.atlas
            if self.seen:
                self._redraw(*self.seen)
            moves = np.arange(count) % (self.period if self.jump_rate > MOSTLY else 2) == 0
            tried, visited, trace = self._run(moves, 3 / (3 + np.arange(count) + stage * count / 4) ** 0.75)
            rates.append(trace.jumped.mean())
            self.jump_rate, self.path_length = (rates[-1] + rates[-2]) / 2, trace.steps[:, moves].mean()
            complete = self.seen and rates[-1] > NEARLY_ALWAYS and _share_missed(before, tried) < NEGLIGIBLE
            self.seen, settled = (tried, visited), settled + 1 if complete else 0
        odds = self.jump_rate / max(1 - self.jump_rate, 0.01)  # which grow about in proportion to the tries
        if stretch == 1:
            self.tries = max(int(TRIES * ODDS / max(odds, ODDS)), FEWEST_TRIES)

    def follow(self, plan: Plan, repeats: int = 1) -> Trace:
        pieces, visited, idle = [], [], np.zeros(len(self.walkers))
        allowed = MAX_DIVERGENT_SHARE * len(self.walkers) * plan.moves.sum()
        for start in range(0, len(plan.moves), STAGE_LENGTH):
            part = slice(start, start + STAGE_LENGTH)
            tried, path, trace = self._run(plan.moves[part], plan.gains[part], repeats)
            pieces.append(trace)
            visited.append(path.heaviest(2))
            idle = np.where(trace.jumped.any(axis=1), 0, idle + STAGE_LENGTH)
            allowed -= trace.diverging.sum()
            self.has_diverged = allowed < 0
            self.has_given_up = self.may_give_up and (self.has_diverged or idle.max() > STUCK * repeats)
            if self.has_given_up or time_is_up():
                break
        self.seen = tried, Points.joined(visited).heaviest(POOL)
        return Trace(*map(np.hstack, zip(*pieces, strict=True)))

    def _run(self, moves: np.ndarray, gains: np.ndarray, repeats: int = 1) -> tuple[Points, Points, Trace]:
        """All that was tried, all that was visited, and the trace. `repeats` iterations are reported as one."""
        count = len(self.walkers)
        tried = self.atlas.sample(self.rng, count * len(moves) * self.tries)
        chosen, limits = chosen_tries(tried.log_weight, self.tries, self.rng)

        def walk(chain: tuple[Walker, np.ndarray, np.random.Generator]) -> tuple[Walker, Points, np.ndarray]:
            (walker, own, rng), path, rows = chain, [], []
            for move, gain, jump in zip(moves, gains, own, strict=True):
                if jumped := walker.point.log_weight[0] < limits[jump]:
                    walker = walker._replace(point=tried.take([chosen[jump]]))
                step = Step()
                if move and not time_is_up():
                    walker, step = _step(self.atlas, walker, gain, rng)
                path.append(walker.point)
                rows.append([*walker.point.potential, *step, jumped])
                self.report(1 / repeats)
            return walker, Points.joined(path), np.array(rows)

        shares = np.arange(len(chosen)).reshape(count, len(moves))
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


def _step(atlas: Atlas, walker: Walker, gain: float, rng: np.random.Generator) -> tuple[Walker, Step]:
    (point, log_step), here = walker, atlas.places(walker.point.x)
    k = int(np.argmax(_log_chances(here) + rng.gumbel(size=len(here.z))))
    patch = atlas.patches.component(k).padded()
    z, potential, step = nuts_step(atlas.charts.densities[k], patch, 0, here.z[k, 0], np.exp(log_step), rng)

    x = atlas.charts.mapped(k, z[None])[0]
    if np.isfinite(x.sum() + potential):
        there = atlas.places(x)
        if _log_chances(here)[k] - _log_chances(there)[k] < rng.exponential():
            shared = potential + there.stretch[k]
            point = Points(x, shared, -shared - there.total)
    return Walker(point, log_step + gain * (step.acceptance - ACCEPTANCE)), step


def _log_chances(place: Places) -> np.ndarray:
    return log_softmax(TEMPERING * place.scores[:, 0])
