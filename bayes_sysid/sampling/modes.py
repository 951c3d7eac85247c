"""Finding the posterior's modes and its shape at each."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import softmax

from ..runtime.threads import checkpoint, in_threads
from ..runtime.waiting import time_is_up
from .density import Gradients, Objective
from .mixture import MAX_COMPONENTS, Mixture

NEGLIGIBLE_NATS = 12.0  # a mode this far below the best holds no mass worth visiting
NUDGE = 1e-6  # across which the curvature at a point is measured


class Mode(NamedTuple):
    """Near `x` the posterior is about that of x + factor @ (a standard normal vector)."""

    x: np.ndarray
    potential: float
    factor: np.ndarray

    @property
    def log_mass(self) -> float:
        return float(np.linalg.slogdet(self.factor)[1]) - self.potential


def find_modes(
    descend: Callable[[np.ndarray], tuple[float, np.ndarray]],
    starts: list[np.ndarray],
    scatter: Callable[[], np.ndarray],
    multimodal: bool,
    measure: Callable[[np.ndarray], Mode],
    trusted: int = 0,
) -> list[Mode]:
    """Descend from `starts` and from random points, and from more of them for as long as they disagree.

    The last `trusted` starts come from wide searches of their own. If they all end at the best mode, that is enough.
    """
    ends = in_threads(descend, starts) if trusted else []
    if ends and max(value for value, _ in ends[-trusted:]) < min(value for value, _ in ends) + 0.1:
        return modes_among(ends, measure)
    ends += in_threads(
        descend, starts[len(ends) :] + [0.6 * scatter() for _ in range(4 if multimodal else 1)]
    )
    for _ in range(4 if multimodal else 0):
        best, x = min(ends, key=lambda end: end[0])
        agree = sum(value < best + 0.1 for value, _ in ends) > 0.6 * len(ends)
        if agree and np.isfinite(best) or time_is_up():
            break
        centre = x if np.isfinite(best) else 0 * x
        ends += in_threads(descend, [centre * (k % 2) + 0.8 * scatter() for k in range(8)])
        if min(value for value, _ in ends) > best - 1 and len(ends) > 20:
            break
    return modes_among(ends, measure)


def modes_among(ends: list[tuple[float, np.ndarray]], measure: Callable[[np.ndarray], Mode]) -> list[Mode]:
    """The distinct ones, heaviest first, at the `ends` of some descents. `measure` finds the mode near a point."""
    ends = sorted(ends, key=lambda end: end[0])
    modes: list[Mode] = []
    for value, x in ends:
        if not value < ends[0][0] + 2 * NEGLIGIBLE_NATS or len(modes) == MAX_COMPONENTS - 2:
            break
        if modes and time_is_up():
            break
        if not _is_known(modes, x):
            mode = measure(x)
            if not _is_known(modes, mode.x):
                modes.append(mode)
    return distinct(modes)


def distinct(found: list[Mode]) -> list[Mode]:
    """Heaviest first, without repeats and without those of negligible mass."""
    modes: list[Mode] = []
    for mode in found:
        if not _is_known(modes, mode.x):
            modes.append(mode)
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - NEGLIGIBLE_NATS]


def mixture_of(modes: list[Mode], df: float | None = None) -> Mixture:
    weights = softmax([mode.log_mass for mode in modes]) + 0.2 / len(modes)
    return Mixture.of(weights, [mode.x for mode in modes], [mode.factor for mode in modes], df)


def laplace_mode(gradients: Gradients, x: np.ndarray, widest: np.ndarray, shape: Any = None) -> Mode:
    """Newton's method, with the curvature measured across the posterior's own width.

    Each turn whitens by the curvature found so far, so that widths down to rounding are resolved. No direction may
    seem wider than `widest` allows its coordinates. `shape` is a guess of the mode's factor.
    """

    def f(point: np.ndarray) -> tuple[float, np.ndarray]:
        values, slopes = gradients(point[None])
        return float(values[0]), slopes[0]

    (value, gradient), factor = f(x), 1e-3 * np.eye(len(x)) if shape is None else shape
    for turn in range(25):
        ahead, behind = in_threads(gradients, (x + 0.3 * factor.T, x - 0.3 * factor.T))
        blocked = ~np.isfinite(ahead[0] + behind[0])
        if blocked.any():
            factor = factor * np.where(blocked, 0.1, 1.0)
            continue
        hessian = (ahead[1] - behind[1]) @ factor / 0.6
        curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        curvature = np.maximum(np.abs(curvature), ((factor @ axes / widest[:, None]) ** 2).sum(axis=0))
        factor = factor @ axes / np.sqrt(np.clip(curvature, 1e-3, 1e8))
        before, step = value, -factor @ (factor.T @ gradient)
        for shrink in 0.3 ** np.arange(6):
            trial = f(x + shrink * step)
            if trial[0] < value:
                x, (value, gradient) = x + shrink * step, trial
                break
        if before - value < 1e-3 and np.abs(np.log(curvature)).max() < 0.7 or turn >= 2 and time_is_up():
            break
    return Mode(x, value, factor)


def curvature_at(
    gradients: Gradients, x: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray] | None:
    """The potential, its gradient, and its curvature's sizes and axes (columns). None at the density's edge."""
    values, slopes = gradients(np.vstack([x, x + NUDGE * np.eye(len(x))]))
    if not np.isfinite(values).all():
        return None
    hessian = (slopes[1:] - slopes[0]) / NUDGE
    curvature, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    return values[0], slopes[0], np.abs(curvature), axes


def minimize_near(f: Objective, x: np.ndarray, directions: np.ndarray) -> tuple[float, np.ndarray]:
    """Minimise over x + directions @ z, where the columns of `directions` roughly whiten f."""
    start = f(x)[0]
    if not directions.size or not np.isfinite(start):
        return start, x

    def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = f(x + directions @ z)
        return min(value - start, 1e10), directions.T @ gradient

    found = _lbfgs(whitened, np.zeros(directions.shape[1]), maxiter=300, ftol=1e-13, gtol=1e-6)
    return start + found.fun, x + directions @ found.x


def descend_from(f: Objective, x: np.ndarray, rows: int) -> tuple[float, np.ndarray]:
    start = f(x)[0]
    if not np.isfinite(start):
        return start, x

    def per_row(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = f(point)
        return (min(value, start + abs(start) + 10 * rows) - start) / rows, gradient / rows

    found = _lbfgs(per_row, x, maxiter=100 + 10 * len(x), ftol=1e-5 / rows, gtol=1e-3 / rows)
    return f(found.x)[0], found.x


def _lbfgs(f: Objective, x: np.ndarray, **limits: float) -> optimize.OptimizeResult:
    options = {"maxcor": 40, **limits}
    return optimize.minimize(f, x, jac=True, method="L-BFGS-B", options=options, callback=_in_time)


def _in_time(_: np.ndarray) -> None:
    checkpoint()
    if time_is_up():
        raise StopIteration  # SciPy then returns the point that it has reached


def _is_known(modes: list[Mode], x: np.ndarray) -> bool:
    return any(np.linalg.norm(np.linalg.solve(mode.factor, x - mode.x)) < 1.5 for mode in modes)
