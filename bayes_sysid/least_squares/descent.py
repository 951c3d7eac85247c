"""Minimising a form's prediction errors by Levenberg-Marquardt steps, with its linear coefficients solved exactly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import signal

from ..core.disturbance import MAX_POLE, MAX_ZERO
from ..runtime.threads import checkpoint
from ..runtime.waiting import time_is_up
from .rows import Rows

STEPS, FEW_STEPS = 40, 4
SETTLED = 0.02  # nats
NUDGE = 1e-5
EXACT = 1e-7  # of an output's scale. Smaller errors count as this size
COEFFICIENT_STD = 1e3  # of a prior which only keeps the equations solvable
COLOURED = np.array([-0.3, -1.5, 0.0])  # a first guess of a disturbance's coordinates
LIMIT = 6.0  # of any pole's coordinate


class Form(Protocol):
    """A prediction that is linear in some coefficients, given the parameters x."""

    def columns(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        """(coefficients, ny, records, rows)."""

    def slopes(self, rows: Rows, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The prediction's derivatives, (parameters, ny, records, rows)."""

    def bounded(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        """The nearest x that is allowed."""

    def spreads(self, x: np.ndarray) -> np.ndarray:
        """How far each parameter may lie from x if the rows say nothing of it."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A form at x. `noise` has a row for each output, with the coordinates of its disturbance.

    A coloured one has three, for a zero and two poles. A slow one has two, and white noise none.
    """

    form: Form
    rows: Rows
    x: np.ndarray
    noise: np.ndarray
    coefficients: np.ndarray  # the form's, the offsets, and the disturbance's starts
    offsets: np.ndarray
    residuals: np.ndarray  # (ny, records, rows), before the noise filter
    errors: np.ndarray  # (ny, values), after it, and zero where nothing is scored

    @cached_property
    def whitener(self) -> np.ndarray:
        return np.linalg.inv(np.linalg.cholesky(covariance(self.errors, self.rows)))

    @cached_property
    def cost(self) -> float:
        """-ln of the likelihood, but for a constant."""
        finite = np.isfinite(self.errors).all()
        return float(-self.rows.values @ np.log(np.diag(self.whitener))) if finite else np.inf


def covariance(errors: np.ndarray, rows: Rows) -> np.ndarray:
    """Outputs that are scored on different rows are taken as independent."""
    products = errors @ errors.T / np.maximum(rows.scored.sum(axis=(1, 2)), 1)
    own = np.diag(np.diag(products))
    return (
        (products if (rows.scored == rows.scored[0]).all() else own)
        + 1e-9 * own
        + EXACT**2 * np.eye(len(own))
    )


def first_noise(ny: int, coloured: bool) -> np.ndarray:
    return np.tile(COLOURED, (ny, 1))[:, : 3 * coloured]


def slow_roots(noise: np.ndarray) -> tuple[Any, Any]:
    """The zero and the pole of a slow level in white noise, where 0 < zero < pole."""
    share, pole = (1 + np.tanh(noise.T)) / 2
    return MAX_ZERO * share * pole, MAX_POLE * pole


def trial_at(form: Form, rows: Rows, x: np.ndarray, noise: np.ndarray) -> Trial:
    return _Linear(form, rows, form.bounded(rows, x), noise, np.eye(len(rows.y))).trial


def descend(start: Trial, steps: int = STEPS) -> Trial:
    here, damping = _Linear(start.form, start.rows, start.x, start.noise, start.whitener), 1e-3
    form, rows = start.form, start.rows
    limits = np.array([np.arctanh(rows.noise_radius), LIMIT, LIMIT])[: start.noise.shape[1]]
    for _ in range(steps):
        checkpoint()
        now = here.trial
        curvature, pull = here.reduced()
        if time_is_up() or not len(pull) or not np.isfinite(curvature).all():
            break
        for _ in range(6):
            step = np.linalg.solve(curvature + np.diag(damping * (np.abs(np.diag(curvature)) + 1)), pull)
            x, noise = np.split(np.r_[now.x, now.noise.ravel()] + step, [len(now.x)])
            noise = np.clip(noise.reshape(now.noise.shape), -limits, limits)
            there = _Linear(form, rows, form.bounded(rows, x), noise, now.whitener)
            if there.trial.cost < now.cost:
                here, damping = there, max(damping / 10, 1e-12)
                break
            damping = max(10 * damping, 1e-6)
        if not now.cost - here.trial.cost > SETTLED:
            break
    return here.trial


def best_descent(starts: list[Trial], kept: int = 2) -> Trial:
    """All take a few steps, and the best go on."""
    early = sorted(
        (descend(start, FEW_STEPS) for start in starts if start.cost < np.inf), key=lambda trial: trial.cost
    )
    return min((descend(trial) for trial in early[:kept]), key=lambda trial: trial.cost, default=starts[0])


def drawn_near(
    best: Trial, widening: float, count: int, rng: np.random.Generator, stretch: float = 1.0
) -> list[Trial]:
    """From a Gaussian for x, and then from the exact one for the coefficients, which follows their curved ridge.

    The log likelihood is divided by `widening`. A draw that fits far worse than the Gaussian expects is moved inwards.
    The coefficients' own variance is `stretch` times larger still, which moves the gains evenly to both sides.
    """
    here, size = _Linear(best.form, best.rows, best.x, best.noise, best.whitener), len(best.x)
    spreads = np.r_[best.form.spreads(best.x), np.ones(best.noise.size)]
    values, axes = np.linalg.eigh(np.nan_to_num(here.reduced()[0]) * spreads * spreads[:, None] / widening)
    factor = (spreads[:, None] * axes / np.sqrt(np.maximum(values, 0) + 1))[:size]
    found, units = [], rng.standard_normal((count, len(here.gram)))
    units[1::2] = -units[: count - 1 : 2]  # in opposite pairs, so that chance moves a wide band's middle less
    for z, unit in zip(rng.standard_normal((count, len(spreads))), units, strict=True):
        for share in 0.5 ** np.arange(8):
            x = best.form.bounded(best.rows, best.x + share * factor @ z)
            there = _Linear(best.form, best.rows, x, best.noise, best.whitener)
            if there.trial.cost - best.cost < widening * (z @ z + 2):
                break
        else:
            there = here
        moves = np.linalg.solve(np.linalg.cholesky(there.gram).T, unit)
        found.append(there.at(there.trial.coefficients + np.sqrt(widening * stretch) * moves))
    return found


class _Linear:
    """The least-squares problem in the coefficients, at one x."""

    def __init__(
        self, form: Form, rows: Rows, x: np.ndarray, noise: np.ndarray, whitener: np.ndarray
    ) -> None:
        ny, self.whitener = len(rows.y), whitener
        own = form.columns(rows, x)
        columns = np.concatenate([own, np.eye(ny)[:, :, None, None] * np.ones(rows.y.shape[1:])])
        self.starts = _noise_starts(rows, noise)
        table = np.concatenate([_filtered(columns, rows, noise), self.starts])
        target = _filtered(rows.y[None], rows, noise)[0]
        self.table, self.own = self._white(table), len(own)
        self.gram = self.table @ self.table.T
        self.gram += np.diag(1e-13 * np.diag(self.gram) + COEFFICIENT_STD**-2)
        self.parts = form, rows, x, noise, columns, table, target
        self.trial = self.at(np.linalg.solve(self.gram, self.table @ (whitener @ target).ravel()))

    def at(self, coefficients: np.ndarray) -> Trial:
        form, rows, x, noise, columns, table, target = self.parts
        residuals = rows.y - (coefficients[: len(columns)] @ columns.reshape(len(columns), -1)).reshape(
            rows.y.shape
        )
        errors = target - (coefficients @ table.reshape(len(table), -1)).reshape(target.shape)
        return Trial(
            form, rows, x, noise, coefficients, coefficients[self.own : len(columns)], residuals, errors
        )

    def reduced(self) -> tuple[np.ndarray, np.ndarray]:
        """The Gauss-Newton curvature and pull for x and the noise, with the coefficients following."""
        at = self.trial
        slopes = [_filtered(at.form.slopes(at.rows, at.x, at.coefficients[: self.own]), at.rows, at.noise)]
        for nudge in NUDGE * np.eye(at.noise.shape[1]):  # each output's errors follow its own noise alone
            errors = _filtered(at.residuals[None], at.rows, at.noise + nudge)[0]
            errors -= np.tensordot(
                at.coefficients[len(at.coefficients) - len(self.starts) :],
                _noise_starts(at.rows, at.noise + nudge),
                1,
            )
            slopes.append(np.eye(len(errors))[:, :, None] * (at.errors - errors) / NUDGE)
        of_noise = [np.stack(slopes[1:], axis=1).reshape(-1, *at.errors.shape)] if at.noise.size else []
        table = self._white(np.concatenate([slopes[0], *of_noise]))
        table -= np.linalg.solve(self.gram, self.table @ table.T).T @ self.table
        return table @ table.T, table @ (self.whitener @ at.errors).ravel()

    def _white(self, table: np.ndarray) -> np.ndarray:
        white = table * self.whitener if len(self.whitener) == 1 else self.whitener @ table
        return white.reshape(len(table), table.shape[1] * table.shape[2])


def _filtered(signals: np.ndarray, rows: Rows, noise: np.ndarray) -> np.ndarray:
    """(..., ny, values): held across the gaps, through each output's noise filter, and zero unless scored."""
    if noise.size and rows.has_gaps:
        signals = np.take_along_axis(signals, rows.last[None], axis=-1)
    if noise.size:
        signals = np.stack(
            [signal.lfilter(*noise_polynomials(own), signals[:, i]) for i, own in enumerate(noise)], 1
        )
    return (signals * rows.scored).reshape(*signals.shape[:2], rows.scored[0].size)


def _noise_starts(rows: Rows, noise: np.ndarray) -> np.ndarray:
    """The free response of each output's noise filter in each record."""
    if not noise.size or rows.has_baseline:
        return np.zeros((0, len(rows.y), rows.scored[0].size))
    free = np.stack([signal.lfilter([1.0], noise_polynomials(own)[1], rows.pulses) for own in noise], axis=1)
    apart = np.eye(len(noise))[:, None, :, None, None] * (free * rows.scored)
    return apart.reshape(-1, len(noise), rows.scored[0].size)


def noise_polynomials(noise: np.ndarray) -> tuple[list[float], list[float]]:
    """D and C. A coloured disturbance has the reflection coefficients that `stable_polynomial` takes."""
    if len(noise) == 2:
        zero, pole = slow_roots(noise)
        return [1.0, -pole], [1.0, -zero]
    zero, first, second = np.tanh(noise)
    return [1.0, MAX_POLE * first * (1 + second), MAX_POLE**2 * second], [1.0, MAX_ZERO * zero]
