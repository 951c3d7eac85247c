"""A confidence set of predictors that are given by their taps, and its exact distances.

There are two kinds: that of an FIR or ARX structure, and that of all predictors with a fading memory.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ...data.scaling import Scaling
from ...families.taps.regression import Regression
from ...families.taps.sums import factored_rows
from ...lti.norms import h2_norm
from ...lti.system import System, markov, orbit, triangular_factor
from ..assumption_tests import FALSE_ALARM
from .ellipsoid import Ellipsoid, farthest
from .fading_memory import FadingMemory, envelope
from .level_set import LevelSet
from .tap_region import TapRegion


class Tails(NamedTuple):
    """Limits on the sum, and on the root of the summed squares, of each channel's weights beyond the taps."""

    total: np.ndarray
    norm: np.ndarray


@dataclass(frozen=True, eq=False)
class TapSet:
    """One region for each output, over the `taps` (channel, lag) of the signals divided by their `deviations`.

    `radius` is in standard errors. If the outputs' regions come from one ellipsoid, its members differ from the
    centre by coupling @ Z @ axes.T with |Z|_F <= 1, where `axes` are those of the first output's region.
    """

    taps: np.ndarray
    regions: tuple[TapRegion, ...]
    deviations: np.ndarray
    tails: Tails
    radius: float
    coupling: np.ndarray | None = None

    @property
    def ny(self) -> int:
        return len(self.regions)

    @property
    def empty(self) -> bool:
        return any(region.empty for region in self.regions)

    @property
    def least_loss(self) -> float:
        """That of the least-squares model, in the data's units."""
        return float(np.array([r.least / r.rows for r in self.regions]) @ self.deviations[: self.ny] ** 2)

    @property
    def strains_the_box(self) -> bool:
        """Whether it costs more squared error than the true taps would, by chance, if they were inside."""
        spare = max(self.regions[0].rows - len(self.taps), 1)
        limit = len(self.taps) * special.fdtri(len(self.taps), spare, 1 - FALSE_ALARM / self.ny)
        return spare > 1 and any((r.least_in_box - r.least) * spare > limit * r.least for r in self.regions)

    @cached_property
    def enclosures(self) -> list[Ellipsoid] | None:
        """Ellipsoids that are small for the taps in the data's units. None if the set is unbounded or empty."""
        return all_of([region.enclosure(partial(_longest, self._units)) for region in self.regions])

    def choices(self, tuned: list[Ellipsoid] | None) -> list[list[Ellipsoid]]:
        """Each of these holds the set, so the best figure from any of them is valid."""
        plain = all_of([region.plain for region in self.regions]) if self.regions[0].box is not None else None
        return [] if tuned is None else [tuned] if plain is None else [tuned, plain]

    def distance(self, predictor: System, counts: np.ndarray | None = None) -> float:
        """The largest H2 distance from `predictor`, which maps (y, u) to y, in the data's units.

        With `counts`, the squared weights at lag k count `counts[k]` times, and later ones not at all.
        """
        if self.enclosures is None or not math.isfinite(h2_norm(predictor)):
            return math.inf
        (channels, lags), sy = self.taps.T, self.deviations[: self.ny]
        weights = markov(predictor, max(lags.max() + 1, 2)) * self.deviations / sy[:, None]
        own, units = weights[lags, :, channels].T, self._units
        if counts is not None:
            units = units * np.sqrt(np.pad(counts, (0, len(weights)))[lags])
        squares = [e.farthest_from(row, units) ** 2 for e, row in zip(self.enclosures, own, strict=True)]
        inside = min(math.sqrt(sy**2 @ squares), self._coupled_distance(own, units))

        weights[lags, :, channels] = 0.0
        A, B, C, D = predictor
        later = h2_norm(System(A, orbit(A, B, len(weights))[-1], C, 0 * D))
        others = math.hypot(np.linalg.norm(weights * sy[:, None] / self.deviations), later)
        outside = others + np.linalg.norm(sy) * np.linalg.norm(self.tails.norm / self.deviations)
        return math.hypot(inside, outside * (1.0 if counts is None else math.sqrt(counts.max())))

    def linear_range(self, functionals: np.ndarray) -> np.ndarray:
        """The limits (2, rows, ny) of real `functionals` (rows, taps) of each output's taps."""
        reach = np.where(functionals.any(axis=1), np.inf, 0.0)
        if (box := self.regions[0].box) is not None and not self.empty:
            reach = np.abs(functionals) @ box
        lower, upper = np.tile(-reach[:, None], self.ny), np.tile(reach[:, None], self.ny)
        tuned = all_of([region.enclosure(partial(_typical, functionals)) for region in self.regions])
        for ellipsoids in self.choices(tuned):
            middle = np.column_stack([functionals @ e.centre for e in ellipsoids])
            spread = np.column_stack([np.linalg.norm(functionals @ e.axes, axis=1) for e in ellipsoids])
            lower, upper = np.maximum(lower, middle - spread), np.minimum(upper, middle + spread)
        return np.array([lower, upper])

    @property
    def _units(self) -> np.ndarray:
        return 1 / self.deviations[self.taps[:, 0]]

    def _coupled_distance(self, own: np.ndarray, units: np.ndarray) -> float:
        plain, sy = all_of([region.plain for region in self.regions]), self.deviations[: self.ny, None]
        if self.coupling is None or plain is None:
            return math.inf
        (U, rows, _), (V, columns, _) = map(
            np.linalg.svd, (sy * self.coupling, units[:, None] * plain[0].axes)
        )
        offset = U.T @ (sy * (np.array([e.centre for e in plain]) - own) * units) @ V
        return farthest(offset.ravel(), np.outer(rows, columns).ravel())


def all_of(parts: list[Any]) -> list[Any] | None:
    return None if any(part is None for part in parts) else parts


def powered(functionals: np.ndarray, power: float, ellipsoid: Ellipsoid) -> tuple[float, np.ndarray]:
    """The purpose of a small power mean of the complex `functionals`' squared reaches. 0 is their geometric mean."""
    squares = (np.abs(functionals @ ellipsoid.axes) ** 2).sum(axis=1) + 1e-300
    logs = np.log(squares)
    rows = functionals * (np.exp(power * (logs - logs.max())) / squares)[:, None] ** 0.5
    cost = special.logsumexp(power * logs) / power if power else logs.mean()
    return float(cost), np.vstack([rows.real, rows.imag])


def _typical(functionals: np.ndarray, ellipsoid: Ellipsoid) -> tuple[float, np.ndarray]:
    return powered(functionals[:: 1 + len(functionals) // 200], 1.0, ellipsoid)


def _longest(units: np.ndarray, ellipsoid: Ellipsoid) -> tuple[float, np.ndarray]:
    directions, lengths, _ = np.linalg.svd(units[:, None] / units.max() * ellipsoid.axes)
    return lengths[0], (lengths[:, None] / lengths[0]) ** 3 * directions.T * units / units.max()


def unit_deviations(records: Any) -> Scaling:
    """The scaling to which a `FadingMemory` refers. A constant channel is left as it is."""
    scaling = Scaling.of(records)
    return Scaling(
        scaling.center, np.where(scaling.scale > 1e-14 * np.abs(scaling.center), scaling.scale, 1.0)
    )


def output_roots(root: np.ndarray, width: int, constant: bool) -> list[np.ndarray]:
    """For each output, the factor of (taps, output) with any constant minimised over. `root` has them in `Rows`."""
    first = [width] if constant else []
    factors = (triangular_factor(root[:, [*first, *range(width), y]]) for y in range(width + 1, len(root)))
    return [factor[len(first) :, len(first) :] for factor in factors]


def structure_set(region: LevelSet, memory: FadingMemory | None, delays: np.ndarray) -> TapSet:
    """The set of an FIR or ARX structure. With several outputs and unknown noise, it encloses the level set."""
    problem, design = region.problem, region.problem.design
    structure, ny, deviations = design.structure, design.dims.ny, unit_deviations(problem.records).scale
    assert isinstance(structure, Regression)
    taps, ratio = structure.taps(design.dims), problem.scaling.scale / deviations
    root = factored_rows(structure, design.dims, region.scored_signals).rows
    regressors, targets = root[:, : len(taps) + design.offset], root[:, -ny:]
    errors = targets - regressors @ np.linalg.lstsq(regressors, targets, rcond=1e-11)[0]
    covariance = errors.T @ errors / region.rows

    room = region.threshold - float(region.statistic(covariance))
    if region.noise_std is None:
        squared = region.rows * math.expm1(min(2 * room / region.rows, 700))
        left = ratio[:ny, None] * np.linalg.cholesky(covariance + 1e-30 * np.eye(ny))
    else:
        squared, left = 2 * room, np.diag(region.noise_std / deviations[:ny])
    limits = region.rows * np.diag(covariance) * ratio[:ny] ** 2 + squared * (left**2).sum(axis=1)
    roots = output_roots(root * np.r_[ratio[taps[:, 0]], 1.0, ratio[:ny]], len(taps), design.offset)
    box = None if memory is None else envelope(memory, taps[:, 1], delays[taps[:, 0]])
    regions = tuple(
        TapRegion(r, float(limit), region.rows, box) for r, limit in zip(roots, limits, strict=True)
    )
    nothing = Tails(np.zeros(len(deviations)), np.zeros(len(deviations)))
    return TapSet(
        taps, regions, deviations, nothing, math.sqrt(max(squared, 0.0)), left / np.linalg.norm(left[0])
    )
