"""A process model of one output, as a form for least squares. Each path's response is a sum of exponentials."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import signal, special

from ...least_squares.descent import NUDGE
from ...least_squares.rows import Rows, late
from .sampled import INTEGRATION

# A path's parameters: its dead time, ln of its lags' sum and of their two gaps, ln frequency, and logit damping.
DEAD_TIME, LAG_SUM, FIRST_GAP, SECOND_GAP, FREQUENCY, DAMPING = range(6)
SPAN = 10.0  # rows: a usual time, by which dead times and a zero's term are measured


class Shape(NamedTuple):
    """The arguments of `ProcessModel`, for one path."""

    lags: int
    zero: bool = False
    integrator: bool = False
    underdamped: bool = False

    @property
    def real_lags(self) -> int:
        return self.lags - 2 * self.underdamped

    @property
    def used(self) -> np.ndarray:
        """Which of a path's parameters it has."""
        return np.array([True, *(self.real_lags > np.arange(3)), self.underdamped, self.underdamped])

    def real_times(self, x: np.ndarray) -> np.ndarray:
        """The real lags, slowest first."""
        shares = np.cumprod([1.0, *special.expit(-x[[FIRST_GAP, SECOND_GAP]])])[: self.real_lags]
        return math.exp(x[LAG_SUM]) * shares / shares.sum()

    def rates(self, x: np.ndarray) -> np.ndarray:
        """The poles in continuous time."""
        real = -1 / self.real_times(x)
        if not self.underdamped:
            return real
        damping = special.expit(x[DAMPING])
        return np.r_[
            real, math.exp(x[FREQUENCY]) * (-damping + np.array([1j, -1j]) * math.sqrt(1 - damping**2))
        ]

    def forced(self, x: np.ndarray, u: np.ndarray) -> np.ndarray:
        """The responses to `u` of the unit gain and of the zero's term, if there is one."""
        rows = math.floor(x[DEAD_TIME]) + 1  # the first to show a step, which is then `early` rows old
        early, rates, level = rows - x[DEAD_TIME], self.rates(x), late(u, rows)
        moves = level - late(level, 1)
        gain, slope = level, np.zeros(1)
        if self.integrator:
            gain, slope = level.cumsum(axis=-1) + level * (early - 1 + (1 / rates).sum()), level
        for k, rate in enumerate(rates.tolist()):
            share = math.prod(other / (other - rate) for j, other in enumerate(rates.tolist()) if j != k)
            weight = -share * np.exp(rate * early) / (rate if self.integrator else 1)
            mode = weight * signal.lfilter([1.0], [1.0, -np.exp(rate)], moves)
            gain, slope = gain + mode, slope + rate * mode
        both = np.array([gain, SPAN * slope] if self.zero else [gain]).real
        return both / INTEGRATION if self.integrator else both

    def free(self, x: np.ndarray, size: int) -> np.ndarray:
        """What the state, and the input before the record, can add."""
        time, rates = np.arange(size), self.rates(x)
        modes = np.exp(np.maximum(np.outer(rates.real, time), -50)) * np.cos(
            np.outer(rates.imag, time) + (rates.imag < 0)[:, None] * np.pi / 2
        )
        earlier = np.maximum(1 - time / (x[DEAD_TIME] + 1), 0.0)
        slowest = math.exp(rates.real.max(initial=-50.0)) if not self.integrator else 1.0
        return np.vstack([modes, signal.lfilter([0.0, 0.1], [1.0, -slowest], earlier)])


@dataclass(frozen=True)
class PathForm:
    """A shape for each input, or None. x has the parameters that they use, path by path."""

    shapes: tuple[Shape | None, ...]

    @property
    def paths(self) -> list[tuple[int, Shape]]:
        return [(j, shape) for j, shape in enumerate(self.shapes) if shape]

    @cached_property
    def used(self) -> np.ndarray:
        return np.array([shape.used if shape else np.zeros(6, bool) for shape in self.shapes])

    def table(self, x: np.ndarray) -> np.ndarray:
        """(inputs, 6), with zeros for what is not used."""
        table = np.zeros((len(self.shapes), 6))
        table[self.used] = x
        return table

    def bounded(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        low = [0.01, math.log(0.1), -3.0, -3.0, math.log(0.5 / rows.size), -7.0]
        high = [rows.size / 2 - 1, math.log(3 * rows.size), 6.0, 6.0, math.log(3.0), 4.0]
        return np.clip(self.table(x), low, high)[self.used]

    def spreads(self, x: np.ndarray) -> np.ndarray:
        table = np.full(self.used.shape, 1.5)
        table[:, DEAD_TIME] = SPAN + self.table(x)[:, DEAD_TIME] / 2
        return table[self.used]

    def columns(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        table, found = self.table(x), [np.zeros((0, *rows.y.shape[1:]))]
        found += [self._of_path(rows, j, shape, table[j]) for j, shape in self.paths]
        if any(shape.integrator for _, shape in self.paths):  # the inputs need not start in balance
            records = rows.pulses.sum(axis=-1, keepdims=True) * (not rows.has_baseline)
            found += [records * np.arange(rows.size) / INTEGRATION]
        found += [rows.pulses[1:].cumsum(axis=-1)]  # each record was measured from its own first row
        return np.concatenate(found)[:, None]

    def slopes(self, rows: Rows, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        table, found = self.table(x), [np.zeros((0, *rows.y.shape[1:]))]
        for (j, shape), own in zip(self.paths, self.split(rows, coefficients), strict=True):
            nudged = table[j] + NUDGE * np.vstack([np.zeros(6), np.eye(6)[shape.used]])
            responses = np.array([np.tensordot(own, self._of_path(rows, j, shape, p), 1) for p in nudged])
            found.append((responses[1:] - responses[0]) / NUDGE)
        return np.concatenate(found)[:, None]

    def split(self, rows: Rows, coefficients: np.ndarray) -> list[np.ndarray]:
        """Those of each path."""
        counts = [1 + s.zero + (s.lags + 1) * len(rows.lengths) * (not rows.steady) for _, s in self.paths]
        return np.split(coefficients, np.cumsum(counts, dtype=int))[:-1]

    def responses(self, rows: Rows, x: np.ndarray, coefficients: np.ndarray, u: np.ndarray) -> np.ndarray:
        """What each path makes of its own input in `u`, from rest."""
        table, found = self.table(x), np.zeros(u.shape)
        for (j, shape), own in zip(self.paths, self.split(rows, coefficients), strict=True):
            found[j] = np.tensordot(own[: 1 + shape.zero], shape.forced(table[j], u[j]), 1)
        return found

    def _of_path(self, rows: Rows, j: int, shape: Shape, x: np.ndarray) -> np.ndarray:
        forced = shape.forced(x, rows.u[j])
        if rows.steady:
            return forced
        starts = rows.pulses.sum(axis=-1)[:, None, :, None] * shape.free(x, rows.size)[None, :, None]
        return np.concatenate([forced, starts.reshape(-1, *forced.shape[1:])])
