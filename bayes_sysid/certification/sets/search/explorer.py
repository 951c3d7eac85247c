"""Finding every part of a confidence set, and moving about in it."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import spatial

from ....core.draws import Draws
from ....core.offers import RECURSION
from ....core.protocols import Params
from ....errors import DataError
from ....families.taps.regression import Regression
from ....inference.sample import Sample
from ....lti.delays import Delayed
from ....lti.system import System
from ....runtime.batches import map_rows, take_rows
from ....runtime.threads import cores, float64, in_threads
from ....solvers.choice import LAG_SUMS
from ..level_set import LevelSet
from .ascent import Ascended, ascend
from .goals import Anchor, Goal, Measure, climb
from .slices import POLE_REACH, Member, slices_of

DRAWS = 48  # of the posterior, from which the exploration starts
SCATTERED, MAX_SCATTERED = 64, 384  # further starts for each pole coordinate, and in all
WALKERS, WALK = 128, 16  # of the random walk that spreads the slices out
MAX_MODELS = 8000  # slices x (coefficients + 1) in the survey
NEIGHBOURS = 12
MAX_HESSIANS = 2**23  # entries of all those that are held at once
ESCAPED = 50.0  # prior deviations. A parameter that gets this far is taken to be unbounded


class Members(NamedTuple):
    """Models of the set. The predictors are in the data's units, and lack the delay that all inputs share."""

    predictors: Delayed
    parameters: np.ndarray
    escaped: np.ndarray


class SetExplorer:
    """`room` is the most that any model was found to have to spare, in nats: NaN if the numerics failed.

    `bounded` is False if the scored rows leave some combination of the coefficients free.
    """

    @float64
    def __init__(self, sample: Sample, region: LevelSet) -> None:
        self.problem, best = sample.problem, sample.point("map")
        self.room, self.bounded = np.nan, False
        # Only rows can be left out. And sums of products cannot tell a process model's longest lags from a level.
        by_rows = self.problem.has_gaps or self.problem.design.structure.rows_run
        first = RECURSION if by_rows else sample.diagnostics.evaluator
        for evaluator in dict.fromkeys([first, RECURSION]):
            try:
                self.slices = slices_of(region, evaluator, best.noise_cov[0], self._units)
            except DataError:  # too long to go through row by row
                return
            self.origin, self.anchor = self._centres(best.params, 1)[0], self.anchor_at(best)
            member = self.evaluate(self.origin[None])
            # Sums of products keep half as many digits as the rows themselves.
            self.bounded = member.pivot[0] > (1e-5 if evaluator == LAG_SUMS else 1e-10)
            if self.bounded:
                break
        if np.isfinite(member.room[0]):
            drawn = sample.draws.spread_out(DRAWS)
            modes = self._centres(sample.centres(), len(sample.proposal.means))
            near = modes, self._centres(drawn.params, len(drawn))
            self._explore(np.vstack([self.origin, *near]), max(member.room[0], 1.0))

    def anchor_at(self, estimate: Draws) -> Anchor:
        design = self.problem.design
        params = estimate.params
        template = take_rows(self.problem.templates(estimate), 0)
        own = design.split(estimate.coefficients).own[0]
        if design.structure.bounded:  # its coefficients are parameters, and so part of the template
            own = params["bounded_coefficients"][0]
            if isinstance(template, System):
                template = template._replace(B=0 * template.B, D=0 * template.D)
        flat = [params[name].ravel() for name in self.slices.parameters.sites]
        joined = np.concatenate([np.zeros(0), *flat])
        return Anchor(*self.slices.described(joined, template, own, self.problem.scaling.scale, self._units))

    def evaluate(self, points: np.ndarray) -> Member:
        return self._call(points, np.zeros((len(points), len(Goal._fields))), self.anchor)[2]

    def described(self, points: np.ndarray, member: Member) -> Members:
        scale, poles = self.problem.scaling.scale, self.slices.parameters.size
        return Members(
            *self.slices.described(member.parameters, member.template, member.own, scale, self._units),
            np.abs(points - self.origin)[:, :poles].max(axis=1, initial=0.0) > ESCAPED,
        )

    @float64
    def climb(
        self,
        starts: np.ndarray,
        goal: Goal,
        anchor: Anchor,
        *,
        shape: np.ndarray | None = None,
        **stopping: Any,
    ) -> Ascended:
        """Ascend in coordinates in which the set is about the unit ball. `shape` replaces that of the slices."""
        numbers = np.column_stack(np.broadcast_arrays(*goal, np.zeros(len(starts)))[:-1]).astype(float)
        size, anchor, shape = self.slices.size, jax.device_put(anchor), self.shape if shape is None else shape

        def moved(rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
            return starts[rows] + np.hstack([steps[:, :size] @ shape.T, steps[:, size:]])

        def ascended(group: np.ndarray) -> Ascended:
            def objective(rows: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                values, slopes, _ = self._call(moved(group[rows], steps), numbers[group[rows]], anchor)
                return values, np.hstack([slopes[:, :size] @ shape, slopes[:, size:]])

            steps, values = ascend(objective, np.zeros_like(starts[group]), **stopping)
            return Ascended(moved(group, steps), values)

        count = min(1 + starts.size * starts.shape[1] // MAX_HESSIANS, len(starts))
        ends = map(ascended, np.array_split(np.arange(len(starts)), count))
        return Ascended(*map(np.concatenate, zip(*ends, strict=True)))

    @cached_property
    def survey(self) -> tuple[np.ndarray, Member]:
        """The centres of slices from all over the set, the best first.

        Walkers start where the descents entered. Each steps by a share of the difference of two others, which
        follows the set's shape.
        """
        rng, size, found = np.random.default_rng(1), self.slices.size, []
        walkers = self.entered[np.resize(rng.permutation(len(self.entered)), WALKERS)]
        for _ in range(WALK if size else 0):
            apart = rng.permutation(walkers) - rng.permutation(walkers)
            apart[:, :size] += 0.1 * rng.standard_normal((WALKERS, size)) @ self.shape.T
            trials = walkers + apart * 10 ** rng.uniform(-1.0, 0, (WALKERS, 1))
            inside = (self.evaluate(trials).room > 0) & (np.abs(trials - self.origin).max(axis=1) < 5)
            walkers[inside] = trials[inside]
            found.append(trials[inside])
        room = MAX_MODELS // (len(self._units) + 1) if size else 0
        others = rng.permutation(np.vstack([self.entered, *found]))[:room]
        points = np.vstack([self.centre, others])
        return points, self.evaluate(points)

    def places(self, points: np.ndarray) -> np.ndarray:
        """Where the points' poles lie, in deviations of the survey's. Poles next to the unit circle are alike."""
        both = np.vstack([self.survey[0], points])[:, : self.slices.parameters.size]
        if not self.slices.named:
            both = np.tanh(both * POLE_REACH / self.slices.reach)
        surveyed, count = both[: -len(points)], len(both) - len(points)
        _, widths, axes = np.linalg.svd(surveyed - surveyed.mean(axis=0), full_matrices=False)
        return both[count:] @ axes.T / (widths / np.sqrt(count) + 1e-100)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """For each slice of the survey, the nearest ones."""
        places = self.places(self.survey[0])
        if len(places) <= NEIGHBOURS or not places.size:
            return np.zeros((len(places), 0), dtype=int)
        return spatial.KDTree(places).query(places, NEIGHBOURS)[1]

    def _explore(self, near: np.ndarray, room: float) -> None:
        """Descend into the set from the posterior's modes and draws, and from poles all over their range."""
        rng, poles = np.random.default_rng(0), self.slices.parameters.size
        self.shape, points = self._shape(near, room), self.origin[None]
        if self.slices.size:
            scattered = near[rng.integers(len(near), size=np.clip(SCATTERED * poles, 1, MAX_SCATTERED))]
            redrawn = rng.random((len(scattered), poles)) < rng.uniform(0.3, 1.5, (len(scattered), 1))
            anywhere = rng.uniform(-1, 1, redrawn.shape) * self.slices.reach
            scattered[:, :poles] = np.where(redrawn, anywhere, scattered[:, :poles])
            goal = Goal(Measure.ROOM, 0, 0, 0, 0.0, room, 0.0)
            wide = self.shape.copy()
            wide[:poles, :poles] = np.diag(self.slices.reach / 5)
            far = self.climb(scattered, goal, self.anchor, shape=wide, tolerance=3e-3, enough=0.1, limit=80)
            starts = np.vstack([near, far.points[far.values > np.arcsinh(-3)]])
            entered = self.climb(starts, goal, self.anchor, tolerance=1e-3, enough=0.1)
            chosen = np.union1d(np.argsort(-entered.values)[:4], np.arange(0, len(entered.values), 12))
            ends = self.climb(entered.points[chosen], goal, self.anchor, tolerance=1e-5)
            points = np.vstack([ends.points, entered.points])
        rooms = np.nan_to_num(self.evaluate(points).room, nan=-np.inf)
        self.room, self.centre, self.entered = float(rooms.max()), points[np.argmax(rooms)], points[rooms > 0]

    def _shape(self, near: np.ndarray, room: float) -> np.ndarray:
        """The posterior's own shape, blown up to the set's size but to no more than the prior's."""
        size, poles = self.slices.size, self.slices.parameters.size
        shape = np.eye(size) * np.sqrt(2 * room / float(self.slices.rows))
        if poles:
            _, widths, axes = np.linalg.svd(near[:, :poles] - near[:, :poles].mean(axis=0))
            widths = np.pad(widths, (0, poles - len(widths)), mode="edge") * np.sqrt(2 * room / len(near))
            shape[:poles, :poles] = axes.T * np.clip(widths, 1e-12, 1.0)
        return shape

    def _call(
        self, points: np.ndarray, numbers: np.ndarray, anchor: Anchor
    ) -> tuple[np.ndarray, np.ndarray, Member]:
        def part(rows: np.ndarray) -> Any:
            return map_rows(climb, (self.slices, anchor), points[rows], numbers[rows])

        shares = np.array_split(np.arange(len(points)), min(cores(), 1 + len(points) // 16))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *in_threads(part, shares))

    def _centres(self, params: Params, count: int) -> np.ndarray:
        """The centres of the slices at `count` values of the posterior's parameters."""
        own, points = self.slices.parameters, np.zeros((count, self.slices.size + len(self._units) + 1))
        points[:, : own.size] = own.pack({name: params[name] for name in own.sites}, (count,))
        points[:, -1] = 1
        return points

    @cached_property
    def _units(self) -> np.ndarray:
        """An FIR or ARX model's taps are measured in the data's units, and other coefficients as scaled."""
        structure, dims = self.problem.design.linear.unrestricted(), self.problem.design.dims
        if not isinstance(structure, Regression) or self.problem.design.disturbance:
            return np.ones(structure.size(dims))
        scale = self.problem.scaling.scale
        return (scale[: dims.ny, None] / scale[structure.taps(dims)[:, 0]]).ravel()
