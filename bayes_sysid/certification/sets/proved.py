"""The figures that follow from a tap set by proof, in the data's units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import optimize

from ...control.margins import closed
from ...lti.norms import difference, h2_norm, series
from ...lti.predictors import as_predictor
from ...lti.system import System, markov
from ...lti.wiring import static
from .discs import FIRST_EDGES, Cover, Family
from .free_run import free_run_limit
from .loop import LoopFinding
from .tap_set import TapSet, all_of, powered

TUNING_ANGLES = FIRST_EDGES[1:]
WORST_FIRST = 4.0  # the power mean by which an ellipsoid is tuned for a loop
PEAK_SLACK, RADIUS_SLACK = 1.003, 1.05  # what the gaps between frequencies may add to a figure


@dataclass(frozen=True, eq=False)
class ProvedFigures:
    tap_set: TapSet

    @property
    def finite_response(self) -> bool:
        return self.tap_set.taps[:, 0].min() >= self.tap_set.ny

    def discs(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the radius (angles, ny, nu) of a disc that holds the plant's response."""
        shape = (len(angles), *self._gains.shape)
        centre, radius = np.zeros(shape, complex), np.full(shape, np.inf)
        for family in self._open_loops:
            found = family.discs(angles, family.outputs, family.inputs)
            centre, radius = (
                np.where(found.radius < radius, found.centre, centre),
                np.fmin(found.radius, radius),
            )
        return centre * self._gains, radius * self._gains

    def dc_gain(self) -> np.ndarray:
        """The limits (2, ny, nu). With one output they are those of the ellipsoid itself, and not of its disc."""
        centre, radius = (part[0].real for part in self.discs(np.zeros(1)))
        limits = np.array([centre - radius, centre + radius])
        for family in self._open_loops if self.tap_set.ny == 1 else ():
            for j in np.flatnonzero(np.isfinite(radius[0])):
                lower, upper = _ratio_range(family, 1 + int(j)) * self._gains[0, j]
                limits[:, 0, j] = max(limits[0, 0, j], lower), min(limits[1, 0, j], upper)
        return limits

    def response_range(self, lags: int, summed: bool) -> np.ndarray:
        """The limits (2, lags, ny, nu) of the impulse response, or of the step response."""
        taps, (ny, nu), at = self.tap_set.taps, self._gains.shape, np.arange(lags)[:, None]
        if self.finite_response:
            weights = at >= taps[:, 1] if summed else at == taps[:, 1]
            ranges = [self.tap_set.linear_range(1.0 * weights * (taps[:, 0] == ny + j)) for j in range(nu)]
            return np.stack(ranges, axis=-1) * self._gains
        if self._stable_cover is None:
            return np.array([-np.inf, np.inf])[:, None, None, None] * np.ones((lags, ny, nu))
        middle, cover = markov(self._stable_cover[0], lags), self._stable_cover[1]
        # A Fourier coefficient is at most the mean modulus, and a sum of k + 1 of them has Dirichlet's kernel.
        with np.errstate(divide="ignore"):
            kernel = 1 / np.sin(np.maximum(cover.angles - cover.half_widths, 0.0) / 2)
        masses = 2 * cover.half_widths[:, None, None] / np.pi * cover.whole.radius * self._gains
        reach = np.array(
            [np.tensordot(np.minimum(kernel, k + 1 if summed else 1), masses, 1) for k in range(lags)]
        )
        middle = middle.cumsum(axis=0) if summed else middle
        return np.array([middle - reach, middle + reach])

    def plant_distance(self, plant: System) -> float:
        """The largest H2 distance from `plant`. It is infinite unless every member is shown to be stable."""
        if self.finite_response:
            return self.tap_set.distance(as_predictor(plant))
        if self._stable_cover is None:
            return math.inf
        central, cover = self._stable_cover
        squares = ((cover.whole.radius * self._gains) ** 2).sum(axis=(1, 2))
        return h2_norm(difference(central, plant)) + math.sqrt(2 * cover.half_widths @ squares / np.pi)

    def free_run_error(self, plant: System, u: np.ndarray) -> float:
        """The largest norm by which a member's response to `u` differs from that of `plant`."""
        if self._stable_cover is None:
            return math.inf
        central, cover = self._stable_cover
        ends = cover.angles[:, None] + np.outer(cover.half_widths, [-1, 1])
        return free_run_limit(plant, central, ends, cover.whole.radius * self._gains, u)

    def loop(self, controller: System) -> LoopFinding:
        sy, su = np.split(self.tap_set.deviations, [self.tap_set.ny])
        A, B, C, D = controller
        families = self._families(
            System(A, B * sy, C / su[:, None], D * sy / su[:, None]), "outputs", WORST_FIRST
        )
        found = [_loop(family, sy[:, None] / sy) for family in families]
        return min(found, key=lambda f: (f.peak, f.excess), default=LoopFinding("unbounded"))

    @property
    def _gains(self) -> np.ndarray:
        """From the scaled responses to the user's."""
        sy, su = np.split(self.tap_set.deviations, [self.tap_set.ny])
        return sy[:, None] / su

    @cached_property
    def _open_loops(self) -> list[Family]:
        return (
            self._families(static(np.zeros(self._gains.T.shape)), "inputs", 0.0) if self._gains.size else []
        )

    @cached_property
    def _stable_cover(self) -> tuple[System, Cover] | None:
        """The central plant, and discs about it at all frequencies, if every member is stable."""

        def too_wide(cover: Cover) -> np.ndarray:
            return (cover.whole.radius > RADIUS_SLACK * cover.point.radius).any(axis=(1, 2))

        sy, su = np.split(self.tap_set.deviations, [self.tap_set.ny])
        for family in self._open_loops:
            A, B, C, D = family.central_plant
            if np.abs(np.linalg.eigvals(A)).max() < 1:
                cover = family.cover(family.outputs, family.inputs, too_wide)
                if cover.whole.regular.all():
                    return System(A, B / su, sy[:, None] * C, self._gains * D), cover
        return None

    def _families(self, controller: System, sources: str, power: float) -> list[Family]:
        """With ellipsoids that suit the responses to these `sources`."""
        tap_set = self.tap_set
        if tap_set.enclosures is None:
            return []
        first = Family(tap_set.taps, tap_set.enclosures, tap_set.tails.total, controller)
        purpose = partial(powered, first.functionals(TUNING_ANGLES, getattr(first, sources)), power)
        tuned = all_of([region.enclosure(purpose) for region in tap_set.regions])
        return [replace(first, ellipsoids=ellipsoids) for ellipsoids in tap_set.choices(tuned)]


def _loop(family: Family, units: np.ndarray) -> LoopFinding:
    """The set is convex. So if the central loop is stable and no member has a pole on the circle, all are stable."""
    loop = series(family.central_plant, family.controller)
    poles = np.linalg.eigvals(closed(loop, np.ones(len(loop.D))).A)
    if not abs(slowest := poles[np.argmax(np.abs(poles))]) < 1:
        return LoopFinding("central", abs(np.angle(slowest)))

    def peaks(cover: Cover, whole: bool) -> np.ndarray:
        centre, radius, drift, _ = cover.whole if whole else cover.point
        return np.sum(np.linalg.norm([units * centre, units * (radius + drift)], 2, axis=(2, 3)), axis=0)

    cover = family.cover(
        family.measured, family.measured, lambda c: peaks(c, True) > PEAK_SLACK * peaks(c, False).max()
    )
    if not cover.whole.regular.all():
        worst = np.argmax(np.where(cover.whole.regular, 0.0, cover.point.excess))
        return LoopFinding("wide", cover.angles[worst], excess=max(cover.point.excess[worst], 1.0))
    bounds = peaks(cover, True)
    return LoopFinding(None, cover.angles[np.argmax(peaks(cover, False))], float(bounds.max()))


def _ratio_range(family: Family, source: int) -> np.ndarray:
    """The g for which some member has B(1) - g A(1) = 0. The excess below is convex on each side of the centre."""
    (centre, axes), channels = family.ellipsoids[0], family.taps[:, 0]
    past, driven = 1.0 * (channels == 0), 1.0 * (channels == source)

    def excess(g: float) -> float:
        reach = np.linalg.norm((driven + g * past) @ axes) + family.tails[source] + abs(g) * family.tails[0]
        return float(reach - abs((driven + g * past) @ centre - g))

    disc = family.discs(np.zeros(1), family.outputs, family.inputs)
    middle, radius = disc.centre[0, 0, source - 1].real, 1.001 * disc.radius[0, 0, source - 1]
    ends = middle + np.array([-radius, radius])
    if not (np.isfinite(radius) and excess(middle) > 0 > max(map(excess, ends))):
        return ends
    return np.array(
        [optimize.brentq(excess, middle, end, xtol=1e-12 * radius) + 1e-9 * (end - middle) for end in ends]
    )
