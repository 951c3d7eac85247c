"""Which paths a process model has, the form of each, and where its coefficients and states lie."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

MAX_LAGS = 3
KNOTS = 2  # of the broken line that stands for an input's unknown course during the dead time before a record


@dataclass(frozen=True, eq=False)
class Paths:
    """Each array has one entry for each path that is present, output by output.

    A path is a chain of states of unit gain: its underdamped pair, its real lags, and last its integrator. The
    coefficients are the gains, the zeros' terms and, with `ramps`, the slope of each integrating output while the
    inputs are at their centre. An initial state is each such output's level, the lags' states and the knots.
    """

    shape: tuple[int, int]
    output: np.ndarray
    source: np.ndarray
    lags: np.ndarray
    dead_time: np.ndarray
    zero: np.ndarray
    integrator: np.ndarray
    underdamped: np.ndarray
    ramps: bool

    def __len__(self) -> int:
        return len(self.output)

    @property
    def real_lags(self) -> np.ndarray:
        return self.lags - 2 * self.underdamped

    @property
    def orders(self) -> np.ndarray:
        return self.lags + self.integrator

    @property
    def width(self) -> int:
        """Shorter chains are padded to this length."""
        return int(self.orders.max())

    @cached_property
    def used(self) -> np.ndarray:
        """(paths, width)."""
        return np.arange(self.width) < self.orders[:, None]

    @cached_property
    def last(self) -> np.ndarray:
        """(paths, width), with a 1 at the state that is the path's output."""
        return np.eye(self.width)[self.orders - 1]

    @cached_property
    def levels(self) -> np.ndarray:
        """The outputs that have an integrator."""
        return np.unique(self.output[self.integrator])

    @cached_property
    def starting(self) -> tuple[np.ndarray, np.ndarray]:
        """The path of each initial state after the levels, and its place among that path's states and knots."""
        lags = np.arange(self.width) < self.lags[:, None]
        path, place = np.nonzero(np.hstack([lags, np.repeat(self.dead_time[:, None], KNOTS, axis=1)]))
        return path, place

    @cached_property
    def coefficient_outputs(self) -> np.ndarray:
        return np.r_[self.output, self.output[self.zero], self.levels[: len(self) * self.ramps]]

    @cached_property
    def state_outputs(self) -> np.ndarray:
        return np.r_[self.levels, self.output[self.starting[0]]]

    def split(self, own: Any) -> tuple[Any, Any, Any]:
        """Each path's gain and zero term (..., paths), and each output's ramp (..., ny)."""
        zeros = len(self) + self.zero.sum()
        ramps = np.eye(self.shape[0])[self.coefficient_outputs[zeros:]]
        return (
            own[..., : len(self)],
            own[..., len(self) : zeros] @ np.eye(len(self))[self.zero],
            own[..., zeros:] @ ramps,
        )

    def table(self, values: Any) -> Any:
        """From (..., paths) to (..., ny, nu), with zeros for the absent ones. In NumPy or JAX."""
        xp, place = values.__array_namespace__(), np.zeros(self.shape, int)
        place[self.output, self.source] = 1 + np.arange(len(self))
        return xp.concat([xp.zeros((*values.shape[:-1], 1), values.dtype), values], axis=-1)[..., place]


def path_in_words(lags: int, zero: bool, integrator: bool, underdamped: bool, dead_time: bool = True) -> str:
    parts = ["an integrator"] * integrator + ["an oscillating pair"] * underdamped
    parts += filter(None, [["", "one lag", "two lags", "three lags"][lags - 2 * underdamped]])
    *others, last = parts + ["a zero"] * zero + ["a dead time"] * dead_time
    return f"{', '.join(others)} and {last}" if others else last
