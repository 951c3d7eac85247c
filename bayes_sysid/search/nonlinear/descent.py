"""Least squares on a nonlinear structure's errors in simulation, which compiles far less than a solver does.

It moves a solver's x, and takes the prior of x as standard normal. Each output's noise is what its errors leave.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ...core.design import Design
from ...core.draws import Draws
from ...core.observations import NOISE_SCALE
from ...core.offers import Guess, ManyModes
from ...core.problem import Problem
from ...core.protocols import Params
from ...core.structure import Coefficients
from ...core.tables import padded_length
from ...data.record import Data
from ...runtime.batches import take_rows
from ...runtime.programs import compiled
from ...runtime.threads import checkpoint
from ...runtime.waiting import time_is_up
from ...sampling.gauss_newton import FIRST_DAMPING, PATIENCE, damped_steps
from .errors import memory_of

SETTLED = 2e-4  # the share by which a turn lowers the errors
EXACT = 1e-7  # of an output's deviation. Smaller errors count as this size
NUDGE = 1.3  # the factor by which a turn may change one of the prior's scales
SCALES = 1e-4, 1.0  # their limits


class Fit(NamedTuple):
    """`errors` (rows, ny) are zero where nothing was measured. `precision` is the posterior's, once a turn was taken.

    Errors that resemble their neighbours say less, so the log likelihood is divided by `widening`.
    """

    x: np.ndarray
    errors: np.ndarray
    damping: float = FIRST_DAMPING
    widening: float = 1.0
    precision: Any = None

    @property
    def determined(self) -> np.ndarray:
        """For each coordinate, the share of it that the rows and not the prior determine."""
        return 1 - np.diag(np.linalg.inv(self.precision))


@dataclass(frozen=True, eq=False)
class Descent:
    """For a problem without a disturbance. Only the `scored` values (rows, ny) count."""

    problem: Problem
    table: Any
    seen: np.ndarray
    scored: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> Descent:
        table = problem.design.table(problem.signals, padded_length(problem.rows))
        seen = ~np.isnan(problem.outputs)
        return cls(problem, jax.device_put(table), seen, seen)

    def backwards(self) -> Descent:
        """With each record's inputs in reverse. Their levels and their speed are as before, but their order is new."""
        records = tuple(Data(np.zeros(own.y.shape), own.u[::-1], own.dt) for own in self.problem.records)
        return Descent.of(replace(self.problem, records=records))

    def without(self, rows: np.ndarray) -> Descent:
        return replace(self, scored=self.seen & ~rows[:, None])

    def at(self, x: np.ndarray) -> Fit:
        errors = np.asarray(_errors(self.problem.design, self.table, x))[: len(self.seen)]
        return Fit(x, np.where(self.seen, np.nan_to_num(errors, nan=1e100).clip(-1e100, 1e100), 0.0))

    def started(self, guess: Guess) -> Fit:
        design = self.problem.design
        states = design.join(Coefficients(np.zeros(0), np.zeros(design.dims.ny), guess.initial))
        return self.at(
            np.r_[self.problem.coordinates.pack(guess.params), states / _coefficient_scales(design)]
        )

    def sizes(self, fit: Fit) -> np.ndarray:
        """The root mean square of each output's scored errors."""
        squares = (fit.errors**2).sum(axis=0, where=self.scored) / np.maximum(self._counts, 1)
        return np.sqrt(squares + self._floor**2)

    def cost(self, fit: Fit, widening: float = 1.0) -> float:
        """-ln of the posterior's density, but for a constant."""
        return float(self._counts @ np.log(self.sizes(fit)) / widening + (fit.x[self.free] ** 2).sum() / 2)

    def costs(self, fit: Fit, reach: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Of the rows of x, and infinite where an output's run is further than its `reach` from that of the `fit`.

        A slight drift in the errors gives a large widening, under which a model that errs tenfold would cost little.
        """
        found = []
        for near in map(self.at, x):
            apart = self.sizes(near._replace(errors=near.errors - fit.errors))
            found.append(np.inf if (apart > reach + self._floor).any() else self.cost(near, fit.widening))
        return np.array(found)

    def descended(self, fit: Fit, turns: int, adapting: bool = False) -> Fit:
        """While `adapting`, the errors set the widening, and the evidence sets the scales of a prior that shrinks."""
        idle = 0
        for _ in range(turns):
            checkpoint()
            if adapting and fit.precision is not None:
                fit = self._rescaled(fit)._replace(widening=memory_of(fit.errors * self.scored))
            before, fit = fit, self._turn(fit)
            gain = (self.cost(before, fit.widening) - self.cost(fit, fit.widening)) * fit.widening
            idle = idle + 1 if gain < SETTLED * self._counts.sum() else 0
            if idle > PATIENCE or fit.x is before.x or time_is_up():
                break
        return fit

    def draws(self, x: np.ndarray, sizes: np.ndarray) -> Draws:
        """The models at the rows of x, with white noise of those `sizes`."""
        problem, count = self.problem, len(x)
        params = problem.log_priors(x)[0] | {NOISE_SCALE: np.tile(sizes, (count, 1))}
        coefficients = x[:, problem.coordinates.size :] * _coefficient_scales(problem.design)
        return Draws(params, coefficients, np.tile(np.diag(sizes**2), (count, 1, 1)))

    def guess(self, fit: Fit) -> Guess:
        """That from which another search can go on."""
        draw = self.draws(fit.x[None], self.sizes(fit))
        params: Params = take_rows(draw.params, 0)
        return Guess(params, self.problem.design.split(draw.coefficients[0]).initial)

    @np.errstate(all="ignore")
    def _turn(self, fit: Fit) -> Fit:
        free, weights = self.free, self.scored / self.sizes(fit) / np.sqrt(fit.widening)
        weights = np.pad(weights, ((0, padded_length(len(weights)) - len(weights)), (0, 0)))
        slopes, errors = map(np.asarray, _slopes(self.problem.design, self.table, fit.x, weights))
        gradient, hessian = errors @ slopes, slopes.T @ slopes  # NumPy knows that this is symmetric
        if not np.isfinite(hessian.sum() + gradient.sum()):
            return fit
        fit = fit._replace(precision=hessian * np.outer(free, free) + np.diag(1 + 1e-14 * np.diag(hessian)))
        gradient, hessian = (gradient + fit.x)[free], fit.precision[np.ix_(free, free)]
        sizes = np.sqrt(np.diag(hessian) + self._counts.sum())
        cost = self.cost(fit, fit.widening)
        for step, damping in damped_steps(gradient, hessian, sizes, fit.damping):
            x = fit.x.copy()
            x[free] += step
            if self.cost(trial := self.at(x), fit.widening) < cost:
                return fit._replace(x=x, errors=trial.errors, damping=damping)
        return fit

    def _rescaled(self, fit: Fit) -> Fit:
        """MacKay's rule: a scale's square is its weights' sum of squares, over how many of them the rows determine."""
        structure, sites = self.problem.design.structure, self.problem.coordinates.sites
        if not isinstance(structure, ManyModes):
            return fit
        *names, groups = structure.shrunk
        (weights, scales), groups, x = (sites[name] for name in names), groups.ravel(), fit.x.copy()
        squares, counts = (np.bincount(groups, own[weights.place]) for own in (x**2, fit.determined))
        old = np.exp(scales.loc.ravel() + scales.scale.ravel() * x[scales.place])
        new = np.clip(old * np.sqrt(squares / np.maximum(counts, 1e-9)).clip(1 / NUDGE, NUDGE), *SCALES)
        x[scales.place] += np.log(new / old) / scales.scale.ravel()
        x[weights.place] *= (old / new)[groups]
        return fit._replace(x=x)

    @cached_property
    def _counts(self) -> np.ndarray:
        return self.scored.sum(axis=0)

    @cached_property
    def _floor(self) -> np.ndarray:
        return (
            EXACT * np.nan_to_num(np.ma.masked_invalid(self.problem.outputs).std(axis=0).filled(0.0)) + 1e-150
        )

    @cached_property
    def free(self) -> np.ndarray:
        """The coordinates that it moves: none of the noise's, and no scale of the prior."""
        problem = self.problem
        names = *problem.design.structure.hyperparameters, *problem.observation.priors(problem.design.dims.ny)
        return ~np.pad(problem.coordinates.mask(names), (0, problem.design.count))


def _coefficient_scales(design: Design) -> np.ndarray:
    return np.repeat([0.0, design.prior.offset_std, design.prior.initial_std], design.sizes)


def _simulated(design: Design, table: Any, x: jax.Array) -> jax.Array:
    coordinates = design.prior.coordinates
    template = design.template(coordinates.unpack(x)[0])
    return table.errors(
        template, design.full_vector(template, x[coordinates.size :] * _coefficient_scales(design))
    )


_errors = compiled(_simulated)


@compiled
def _slopes(design: Design, table: Any, x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Those of the weighted errors, (values, coordinates), and those errors."""
    return jax.jacfwd(lambda x: ((_simulated(design, table, x) * weights).ravel(),) * 2, has_aux=True)(x)
