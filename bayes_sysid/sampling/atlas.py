"""A map of a posterior that no one set of coordinates suits (docs/theory/sampling.md).

It is a mixture of many patches. Each is a Student-t density in a chart of its own, which is centred on the patch.
Densities here are taken against one measure that all charts share, so that their ratios do not depend on the chart.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy.special import logsumexp, softmax

from ..lti.system import triangular_factor
from ..runtime.batches import BATCH
from ..runtime.threads import in_threads
from .density import LogDensity
from .mixture import Mixture, moved_towards
from .modes import curvature_at

MAX_PATCHES = 192
TAILS = 20.0  # degrees of freedom
STIFF = 100.0  # a curvature. Along stiffer axes a new patch slides to the valley's floor
LOOSENING = (0.4, 0.9)  # of a new patch's curvature along its soft axes, and along its stiff ones
POINTS_PER_AXIS = 3  # that it takes to refit one more axis of a patch
EVEN_SHARE = 0.3  # of the weight, which all patches have alike


class Charts(Protocol):
    """Several sets of coordinates z for the points x of one posterior."""

    @property
    def densities(self) -> tuple[LogDensity, ...]:
        """The posterior in each."""

    @property
    def widest(self) -> np.ndarray:
        """The largest deviation of each entry of z over which a chart stays useful."""

    def with_centre(self, x: np.ndarray) -> Self:
        """With one more chart, which suits the neighbourhood of x."""

    def mapped(self, k: int, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The x of each row in chart k, and ln |det dx / dz|. They are NaN outside the chart."""

    def potentials(self, x: np.ndarray) -> np.ndarray:
        """Of the posterior of x."""

    def located(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """z (charts, rows, size), and ln |det dx / dz| (charts, rows) up to a term that is the same for all charts."""


class Places(NamedTuple):
    """Some points as each patch sees them. The first two axes are the patches and the points."""

    z: np.ndarray
    stretch: np.ndarray  # a chart's potential plus this is the potential against the shared measure
    standard: np.ndarray  # z, whitened by the patch
    scores: np.ndarray  # ln of the patch's weight times its density, up to a constant

    @property
    def total(self) -> np.ndarray:
        """ln of the atlas's density at each point, up to that constant."""
        return logsumexp(self.scores, axis=0)


class Points(NamedTuple):
    x: np.ndarray
    potential: np.ndarray
    log_weight: np.ndarray  # of the posterior over the atlas

    @classmethod
    def joined(cls, parts: Iterable["Points"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Any) -> Self:
        return type(self)(*[values[rows] for values in self])

    def heaviest(self, count: int) -> Self:
        """Without those of no weight."""
        return self.take(np.argsort(-self.log_weight)[: min(count, np.isfinite(self.log_weight).sum())])


class Atlas(NamedTuple):
    charts: Charts
    patches: Mixture  # whose component k is in chart k

    @classmethod
    def about(cls, charts: Charts, points: list[np.ndarray]) -> Self | None:
        """With a patch near each of the points. None if they are all at the posterior's edge."""
        for index, x in enumerate(points):
            if found := _patch_near(charts, x):
                atlas = cls(found[0], Mixture.of([1.0], [found[1]], [found[2]], TAILS))
                return reduce(cls.with_patch, points[index + 1 :], atlas)
        return None

    def places(self, x: np.ndarray) -> Places:
        (z, stretch), patches = self.charts.located(x), self.patches
        with np.errstate(all="ignore"):  # a point can lie infinitely far out in a chart
            standard = (z - patches.means[:, None]) @ patches.inverses.mT
            scores = patches.scores_of(standard.swapaxes(0, 1)).T - stretch
        return Places(z, stretch, standard, np.where(np.isfinite(scores), scores, -np.inf))

    def weighed(self, x: np.ndarray, potential: np.ndarray) -> Points:
        return Points(x, potential, -potential - self.places(x).total)

    def at(self, x: np.ndarray) -> Points:
        """Each point is evaluated in the chart that covers it best."""
        places = self.places(x)
        which = np.argmax(places.scores, axis=0)
        return self._landed(which, places.z[which, np.arange(len(x))])

    def sample(self, rng: np.random.Generator, count: int) -> Points:
        """Independent draws. Those outside the posterior have no weight."""
        return self._landed(*self.patches.labelled_sample(rng, count))

    def sample_newest(self, rng: np.random.Generator, count: int) -> Points:
        """Draws from the last patch alone, without those outside the posterior."""
        last = len(self.patches.means) - 1
        z = self.patches.component(last).sample(rng, count)
        return self._landed(np.full(count, last), z).heaviest(count)

    def _landed(self, which: np.ndarray, z: np.ndarray) -> Points:
        """Each row of z is in the chart that `which` gives."""
        x, log_jacobian = np.zeros_like(z), np.zeros(len(z))
        for k in np.unique(which):
            x[which == k], log_jacobian[which == k] = self.charts.mapped(k, z[which == k])
        drawn = Points(np.zeros_like(z), np.full(len(z), np.inf), np.full(len(z), -np.inf))

        def weigh(rows: np.ndarray) -> None:
            potential = self.charts.potentials(x[rows]) - log_jacobian[rows]
            if len(rows := rows[inside := np.isfinite(potential)]):
                places = self.places(x[rows])
                potential = potential[inside] + places.stretch[which[rows], np.arange(len(rows))]
                drawn.x[rows], drawn.potential[rows] = x[rows], potential
                drawn.log_weight[rows] = -potential - places.total

        usable = np.flatnonzero(np.isfinite(x.sum(axis=1) + log_jacobian))
        in_threads(weigh, (usable[start : start + BATCH] for start in range(0, len(usable), BATCH)))
        return drawn._replace(log_weight=np.where(np.isfinite(drawn.log_weight), drawn.log_weight, -np.inf))

    def refit(self, x: np.ndarray, weights: np.ndarray) -> Self:
        """A step of EM towards weighted points. A patch that has few of them changes only along its widest axes."""
        places, patches = self.places(x), self.patches
        shares, means, factors = softmax(places.scores, axis=0) * weights, [], []
        for mean, factor, standard, share in zip(*patches[1:3], places.standard, shares, strict=True):
            near = share > 1e-6 * share.max()
            share = share[near] * share[near].sum() / max((share[near] ** 2).sum(), 1e-300)  # in points
            axes = np.linalg.svd(factor / self.charts.widest[:, None])[2].T
            factor, count = factor @ axes, min(int(share.sum() / POINTS_PER_AXIS), len(mean))
            if count:
                middle, change = moved_towards(standard[near] @ axes[:, :count], share, count + 2.0)
                mean = mean + factor[:, :count] @ middle
                factor[:, :count] = factor[:, :count] @ change
            means.append(mean)
            factors.append(factor)
        masses = (1 - EVEN_SHARE) * shares.sum(axis=1) / weights.sum() + EVEN_SHARE / len(means)
        return self._replace(patches=Mixture.of(masses, means, factors, patches.df))

    @property
    def room(self) -> int:
        """How many more patches it may have."""
        return MAX_PATCHES - len(self.patches.means)

    def with_patch(self, x: np.ndarray) -> Self:
        """With one more patch of average weight. It is this same atlas if it is full, or x is at the edge."""
        old, masses = self.patches, np.exp(self.patches.log_weights)
        if not self.room or not (found := _patch_near(self.charts, x)):
            return self
        new = Mixture.of([1.0], [found[1]], [found[2]], old.df)
        parts = [np.concatenate(pair) for pair in zip(old[1:5], new[1:5], strict=True)]
        masses = np.append(masses, masses.mean()) / (1 + masses.mean())
        return self._replace(charts=found[0], patches=Mixture._make([np.log(masses), *parts, old.df]))


def _patch_near(charts: Charts, x: np.ndarray) -> tuple[Charts, np.ndarray, np.ndarray] | None:
    """The charts with one more, and a mean and a factor in it, from the curvature on the floor of the valley."""
    charts = charts.with_centre(x)
    gradients, z = charts.densities[-1].gradients, charts.located(x[None])[0][-1, 0]
    if not (found := curvature_at(gradients, z)):
        return None
    value, slope, curvature, axes = found
    for shrink in (1.0, 0.3):
        lower = z - shrink * axes @ (slope @ axes / (curvature + STIFF))
        if (there := curvature_at(gradients, lower)) and there[0] < value:
            z, (_, _, curvature, axes) = lower, there
            break
    curvature = curvature * np.interp(curvature / (curvature + STIFF), (0, 1), LOOSENING)
    root = triangular_factor(np.vstack([np.sqrt(curvature)[:, None] * axes.T, np.diag(1 / charts.widest)]))
    return charts, z, np.linalg.inv(root)
