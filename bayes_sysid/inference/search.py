"""Finding the posterior's modes and its shape at each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import softmax

from ..errors import DataError
from ..structures.base import Filter
from ..structures.stability import feedback_mask
from .draws import points
from .mixture import MAX_COMPONENTS, Mixture
from .problem import Problem
from .runtime import in_threads, map_rows
from .target import Target, potential_and_gradient

NEGLIGIBLE_NATS = 12.0  # a mode this far below the best holds no mass worth visiting
Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class Mode(NamedTuple):
    """Near `x` the posterior is about that of x + factor @ (a standard normal vector)."""

    x: np.ndarray
    potential: float
    factor: np.ndarray

    @property
    def log_mass(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1]) - self.potential


def objective(target: Target, volume: float = 1.0) -> Objective:
    """The potential and its gradient in NumPy. Where either fails, the potential is infinite."""

    def evaluate(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = map_rows(potential_and_gradient, target, x[None], np.full(1, volume))
        return float(value[0]), gradient[0].copy()

    return evaluate


def find_modes(
    problem: Problem, target: Target, rng: np.random.Generator, hints: list[np.ndarray]
) -> list[Mode]:
    """Descend from informed and random starts, and from more of them for as long as they disagree."""
    structure, f = problem.design.structure, objective(target)
    unrestrained = objective(replace(target, restrained=~target.restrained)) if problem.stable else f
    if not target.size:
        return [Mode(np.zeros(0), f(np.zeros(0))[0], np.zeros((0, 0)))]
    guesses = [{}, *structure.starts(problem.samples(), problem.design.dims)]
    starts = [np.pad(problem.parameters.pack(g), (0, target.size - problem.parameters.size)) for g in guesses]
    starts = [*hints, *(x for x in starts if np.isfinite(x).all())]
    f(starts[0])  # compile before the threads start

    def random_start(around: np.ndarray, spread: float) -> np.ndarray:
        moved = rng.standard_normal(target.size) * (np.arange(target.size) < problem.parameters.size)
        return around + spread * moved

    def descend(x: np.ndarray) -> tuple[float, np.ndarray]:
        end = _descend(unrestrained, _with_matching_noise(problem, unrestrained, x), problem.rows)
        return _descend(f, _made_stable(problem, target, end[1]), problem.rows) if problem.stable else end

    has_poles = isinstance(structure, Filter)
    ends = in_threads(
        descend, starts + [random_start(0 * starts[0], 0.6) for _ in range(4 if has_poles else 1)]
    )
    for _ in range(4 if has_poles else 0):
        best, x = min(ends, key=lambda end: end[0])
        if sum(value < best + 0.1 for value, _ in ends) > 0.6 * len(ends) and np.isfinite(best):
            break
        centre = x if np.isfinite(best) else 0 * x
        ends += in_threads(descend, [random_start(centre * (k % 2), 0.8) for k in range(8)])
        if min(value for value, _ in ends) > best - 1 and len(ends) > 20:
            break

    ends.sort(key=lambda end: end[0])
    modes: list[Mode] = []
    for value, x in ends:
        if not value < ends[0][0] + 2 * NEGLIGIBLE_NATS or len(modes) == MAX_COMPONENTS - 2:
            break
        if not _covered(modes, x):
            mode = settle(f, x)
            modes += [] if _covered(modes, mode.x) else [mode]
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE_NATS]


def require_modes(modes: list[Mode]) -> list[Mode]:
    if not modes or not np.isfinite(modes[0].potential):
        raise DataError(
            "The loss is not finite at any starting point. Check the record for extreme values, the "
            "`inverse_temperature`, and that a grey box's priors give predictors that do not diverge, "
            "and stable plants if that is required."
        )
    return modes


def mixture_of(modes: list[Mode]) -> Mixture:
    weights = softmax([mode.log_mass for mode in modes]) + 0.2 / len(modes)
    return Mixture.of(weights, [mode.x for mode in modes], [mode.factor for mode in modes])


def settle(f: Objective, x: np.ndarray, factor: np.ndarray | None = None) -> Mode:
    """Newton's method, with the curvature measured across the posterior's own width.

    Each turn whitens by the curvature found so far, so that widths down to rounding are resolved.
    """
    (value, gradient), factor = f(x), 1e-3 * np.eye(len(x)) if factor is None else factor
    for _ in range(25):
        ahead, behind = ([f(x + side * step) for step in factor.T] for side in (0.3, -0.3))
        blocked = ~np.isfinite([a[0] + b[0] for a, b in zip(ahead, behind, strict=True)])
        if blocked.any():
            factor = factor * np.where(blocked, 0.1, 1.0)
            continue
        hessian = np.array([a[1] - b[1] for a, b in zip(ahead, behind, strict=True)]) @ factor / 0.6
        # No direction may seem wider than twice the prior.
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        curvature = np.maximum(np.abs(curvature), ((factor @ axes) ** 2).sum(axis=0) / 4)
        factor = factor @ axes / np.sqrt(np.clip(curvature, 1e-3, 1e8))
        before, step = value, -factor @ (factor.T @ gradient)
        for shrink in 0.3 ** np.arange(6):
            trial = f(x + shrink * step)
            if trial[0] < value:
                x, (value, gradient) = x + shrink * step, trial
                break
        if before - value < 1e-3 and np.abs(np.log(curvature)).max() < 0.7:
            break
    return Mode(x, value, factor)


def minimize_near(f: Objective, x: np.ndarray, directions: np.ndarray) -> tuple[float, np.ndarray]:
    """Minimise over x + directions @ z, where the columns of `directions` roughly whiten f."""
    start = f(x)[0]
    if not directions.size or not np.isfinite(start):
        return start, x

    def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = f(x + directions @ z)
        return min(value - start, 1e10), directions.T @ gradient

    options = {"maxcor": 40, "maxiter": 300, "ftol": 1e-13, "gtol": 1e-6}
    found = optimize.minimize(
        whitened, np.zeros(directions.shape[1]), jac=True, method="L-BFGS-B", options=options
    )
    return start + found.fun, x + directions @ found.x


def _descend(f: Objective, x: np.ndarray, rows: int) -> tuple[float, np.ndarray]:
    start = f(x)[0]
    if not np.isfinite(start):
        return start, x

    def per_row(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = f(point)
        return (min(value, start + abs(start) + 10 * rows) - start) / rows, gradient / rows

    options = {"maxcor": 40, "maxiter": 100 + 10 * len(x), "ftol": 1e-5 / rows, "gtol": 1e-3 / rows}
    found = optimize.minimize(per_row, x, jac=True, method="L-BFGS-B", options=options)
    return f(found.x)[0], found.x


def _with_matching_noise(problem: Problem, f: Objective, x: np.ndarray) -> np.ndarray:
    """Set the noise to the residuals' size, which the gradient reveals: dU / d ln(s) = N - squares / s^2."""
    site, x = problem.parameters.sites.get("noise_scale"), x.copy()
    if site is not None:
        if site.place.stop < problem.parameters.size:
            x[problem.parameters.sites["noise_coupling"].place] = 0.0
        for _ in range(3):
            ratio = 1 - f(x)[1][site.place] / site.scale / problem.rows
            x[site.place] += np.log(np.maximum(ratio, 1e-3)) / 2 / site.scale
    return x


def _made_stable(problem: Problem, target: Target, x: np.ndarray) -> np.ndarray:
    """x with the coefficients of past outputs shrunk until the plant is stable."""
    shrink = np.r_[0.0, np.geomspace(1e-4, 1, 25)][:, None] * feedback_mask(problem.design)
    trials = np.tile(x, (len(shrink), 1))
    coefficients = points(target, x[None]).drawn * (1 - shrink)
    trials[:, problem.parameters.size :] = points(target, trials, coefficients=coefficients).standardized
    return trials[np.argmin(np.nan_to_num(points(target, trials).potential, nan=np.inf))]


def _covered(modes: list[Mode], x: np.ndarray) -> bool:
    return any(np.linalg.norm(np.linalg.solve(mode.factor, x - mode.x)) < 1.5 for mode in modes)
