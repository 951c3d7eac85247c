"""A long ARX model of one output, which is good enough to say where a reading should have been."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal, sparse
from scipy.sparse.linalg import splu

from .readings import LAGS, LONGEST_SPIKE, NEIGHBOURS, PLAIN, resolution, usual_move, usual_size

ROWS_FOR_EACH = 5  # of the coefficients
ABRUPT = 3.0  # times an input's mean move
MISSED = 0.2  # of an output's moves, which a rough model may well get wrong
WILD = 3.0  # deviations, beyond which an error counts for less in the fit


@dataclass(frozen=True, eq=False)
class Drive:
    """The inputs as an output's model reads them. Before the record they are taken as steady."""

    u: np.ndarray
    delays: np.ndarray
    lags: int

    @classmethod
    def of(cls, u: np.ndarray, y: np.ndarray) -> Drive:
        """`y` has no gaps. An input's delay is the lag at which the output's moves are most like its own."""
        lags = int(np.clip(len(y) // (ROWS_FOR_EACH * (1 + 2 * u.shape[1])) - 1, 0, LAGS))
        u = (u - u[0]) / np.where(np.ptp(u, axis=0) > 0, u.std(axis=0), 1.0)
        y = ndimage.median_filter(y, 5, mode="nearest")
        return cls(u, np.array([_delay(own, y) for own in u.T], int), lags)

    @cached_property
    def taps(self) -> list[tuple[int, int]]:
        """The input and the lag of each column."""
        near = np.arange(self.lags + 1)
        each = [np.union1d(near, near + max(delay - self.lags // 3, 0)) for delay in self.delays]
        return [(j, int(lag)) for j, lags in enumerate(each) for lag in lags[: 2 * self.lags + 1]]

    @cached_property
    def columns(self) -> np.ndarray:
        return self._lagged(self.u)

    @cached_property
    def steps(self) -> np.ndarray:
        """The inputs' abrupt moves, and zeros for all others."""
        moves = np.diff(self.u, axis=0, prepend=self.u[:1])
        return moves * (np.abs(moves) > ABRUPT * np.abs(moves).mean(axis=0))

    @cached_property
    def answers(self) -> np.ndarray:
        """The rows near which one of those arrives."""
        arrivals = [_late(own != 0, delay) for own, delay in zip(self.steps.T, self.delays, strict=True)]
        return ndimage.maximum_filter1d(np.any([np.zeros(len(self.u), bool), *arrivals], axis=0), 5)

    @cached_property
    def baseline(self) -> int:
        """The rows before the first such move, if they are so few that nothing else shows where the output began."""
        early = np.flatnonzero(self.steps[:LAGS].any(axis=1))
        return int(early[0]) if len(early) else 0

    @property
    def smoothed(self) -> np.ndarray:
        """The inputs through lags of all lengths, at once and after their delays."""
        late = [_late(own, delay) for own, delay in zip(self.u.T, self.delays, strict=True)]
        signals, poles = np.column_stack([self.u, *late]), 1 - np.geomspace(1, 4 / len(self.u), 6)
        return np.hstack([signal.lfilter([1 - pole], [1, -pole], signals, axis=0) for pole in poles])

    def pushes(self, weights: np.ndarray) -> np.ndarray:
        """About how far those moves push the output at each row."""
        return ndimage.maximum_filter1d(np.abs(self._lagged(self.steps) @ weights), 5)

    def _lagged(self, signals: np.ndarray) -> np.ndarray:
        return np.reshape([_late(signals[:, j], lag) for j, lag in self.taps], (-1, len(signals))).T


@dataclass(frozen=True, eq=False)
class RoughModel:
    """`errors` are `pattern` applied to y, less what the inputs explain. `filled` is y at its best in the gaps."""

    drive: Drive
    pattern: np.ndarray
    input_weights: np.ndarray
    seen: np.ndarray
    filled: np.ndarray
    errors: np.ndarray
    gap_solver: Any  # of the missing values' precision, at unit variance

    @classmethod
    def of(cls, y: np.ndarray, drive: Drive) -> RoughModel:
        seen, rows, lags = ~np.isnan(y), np.arange(len(y)), drive.lags
        filled, solver = np.interp(rows, rows[seen], y[seen]), None
        middle = np.median(filled[: min(drive.baseline or LONGEST_SPIKE, LONGEST_SPIKE)])
        earlier = np.full(lags, middle if abs(filled[0] - middle) > PLAIN * usual_move(filled) else filled[0])
        unbroken = sliding_window_view(np.r_[np.ones(lags, bool), seen], lags + 1).all(axis=1)
        enough = unbroken.sum() >= ROWS_FOR_EACH * (lags + len(drive.taps))
        for _ in range(1 if enough else 3):
            past = sliding_window_view(np.r_[earlier, filled], lags + 1)[:, -2::-1][:, :lags]
            table, used = (
                np.column_stack([past, drive.columns, np.ones(len(y))]),
                unbroken if enough else seen,
            )
            weights = _robust_fit(table[used], filled[used])
            pattern, errors = np.r_[1.0, -weights[:lags]], filled - table @ weights
            if not seen.all():
                effects = _effects(pattern, len(y))[:, ~seen]
                solver = splu((effects.T @ effects + 1e-9 * sparse.eye_array(effects.shape[1])).tocsc())
                moves = -solver.solve(effects.T @ errors)
                filled[~seen] += moves
                errors = errors + effects @ moves
        return cls(drive, pattern, weights[lags:-1], seen, filled, errors, solver)

    @cached_property
    def size(self) -> float:
        """The usual size of an error. Those beside a gap have given a part of theirs to it."""
        own = self.errors[self.seen]
        spread = np.sqrt(np.sum(self.errors**2) / (np.sum(own**2) + 1e-300))
        return max(usual_size(own) * spread, resolution(self.filled[self.seen]) / 3)

    @cached_property
    def sizes(self) -> np.ndarray:
        """At each row. It is larger where the model errs more, where the output moves fast, and at the start."""
        lately = ndimage.percentile_filter(np.abs(self.errors), 70, 2 * NEIGHBOURS + 1, mode="mirror")
        moves = np.abs(np.diff(self.filled, prepend=self.filled[0]))
        sizes = np.maximum(
            0.8 * lately, MISSED * ndimage.percentile_filter(moves, 70, LAGS + 1, mode="mirror")
        )
        sizes[:LAGS] = np.maximum(sizes[:LAGS], 2 * usual_size(moves))
        return np.maximum(sizes, self.size)

    def deviations(self, rows: np.ndarray) -> np.ndarray:
        """Of the filled values in these rows."""
        places = np.cumsum(~self.seen)[rows] - 1
        units = np.arange(np.sum(~self.seen))[:, None] == places
        return self.sizes[rows] * np.sqrt(self.gap_solver.solve(1.0 * units)[places, np.arange(len(rows))])

    def matched(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a fault of this shape that begins at each row: its best size, and that over its deviation."""
        effect = np.convolve(self.pattern, shape)
        effect = effect[: len(self.pattern)] if len(shape) > LAGS else effect  # a lasting one has no end
        along = np.correlate(np.pad(self.errors, (0, len(effect) - 1)), effect)
        energy = np.cumsum(effect**2)[np.minimum(np.arange(len(along))[::-1], len(effect) - 1)]
        return along / energy, np.abs(along) / np.sqrt(energy) / self.sizes


def _robust_fit(table: np.ndarray, target: np.ndarray) -> np.ndarray:
    shares = np.ones(len(target))
    for _ in range(4):
        gram = (table.T * shares) @ table
        weights = np.linalg.solve(gram + np.diag(1e-11 * np.diag(gram) + 1e-14), table.T @ (shares * target))
        errors = np.abs(target - table @ weights)
        shares = 1 / np.maximum(errors / (WILD * usual_size(errors) + 1e-5 * target.std() + 1e-300), 1.0) ** 2
    return weights


def _effects(pattern: np.ndarray, rows: int) -> Any:
    """What each value adds to each error."""
    return sparse.diags_array(list(pattern), offsets=-np.arange(len(pattern)), shape=(rows, rows)).tocsc()


def _delay(u: np.ndarray, y: np.ndarray) -> int:
    """One leap of the output must not decide it. After a lone step it is when the output first departs."""
    moves, answers = np.diff(u), np.diff(y)
    if np.count_nonzero(moves) == 1:
        step = int(np.flatnonzero(moves)[0])
        return int(np.argmax(np.abs(y[step + 1 :] - y[step]) > 0.1 * np.ptp(y)))
    second = np.partition(np.abs(answers), -2)[-2]
    likeness = signal.correlate(np.clip(answers, -second, second), moves)[len(moves) - 1 :]
    in_view = np.cumsum(moves**2)[::-1] + 1e-300  # at each lag, of the moves whose answer the record holds
    return int((likeness**2 / in_view)[: len(y) // 2].argmax())


def _late(values: np.ndarray, rows: int) -> np.ndarray:
    return np.pad(values, (rows, 0))[: len(values)]
