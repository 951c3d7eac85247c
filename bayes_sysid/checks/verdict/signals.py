"""What a record might hold that a model lacks, as groups of signals for the regression of its errors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import signal

from ...data.missing import held
from ...data.record import Data
from ...lti.model import Model
from .response import Response

STRETCHES = 4
TREND_PIECES = 4
COARSE_KNOTS, SINGLE_LAGS = 14, 30
JUMP = 0.1  # of the whole response, at a single lag
END = 0.25  # of a channel's range, in which it may saturate
MOST_SIGNALS = 400  # for the misfit, over all paths


class Signals:
    """A weight of 1 on a signal of the inputs is about as large as the whole response."""

    def __init__(self, model: Model, response: Response, records: Sequence[Data], at_once: bool) -> None:
        """`at_once` says whether an input may act on its own row."""
        self.records, self.response, rows = records, response, max(map(len, records))
        self.steps, self.lags = model.step(rows), min(len(response.steps), rows)
        count = min(MOST_SIGNALS, sum(map(len, records)) * model.ny // 8) // (model.ny * model.nu)
        onset = 0
        if model.delayed.longest > rows / 10:
            onset = min(int(model.delayed.rows.min(initial=rows)), self.lags - 1)
        coarse = onset + np.geomspace(1, self.lags - onset, int(np.clip(count // 2, 3, COARSE_KNOTS)))
        self.knots = np.unique(np.r_[0, onset // 2, onset, coarse.round()])
        self.single_lags = np.arange(0 if at_once else 1, min(SINGLE_LAGS, max(count // 2, 2), self.lags))
        ends = np.cumsum([len(record) for record in records])
        self.places = np.split(np.arange(ends[-1]) / ends[-1], ends[:-1])  # of each row, from 0 to 1

    @cached_property
    def ramps(self) -> np.ndarray:
        """(count, rows): step responses that rise to 1 between two knots, and smaller ones that jump at one lag."""
        lags = np.arange(len(self.steps))
        smooth = np.clip((lags - self.knots[:-1, None]) / np.diff(self.knots)[:, None], 0, 1)
        return np.vstack(
            [smooth * np.sqrt(self._shares)[:, None], JUMP * (lags >= self.single_lags[:, None])]
        )

    @property
    def _shares(self) -> np.ndarray:
        """A slow plant can miss little within its first few lags."""
        return np.minimum(np.diff(self.knots) / (self.response.lags / 20), 1.0)

    @cached_property
    def changes(self) -> np.ndarray:
        """(2, rows, ny, nu): how the step response changes with its gain, and with its speed."""
        lags = np.arange(len(self.steps))[:, None, None]
        age = np.minimum(lags, self.response.lags) * (lags < 2 * self.response.lags)
        return np.array([self.steps, age * np.gradient(self.steps, axis=0)])

    def misfit(self) -> list[np.ndarray]:
        shapes = self.ramps[:, :, None, None] * self.response.units
        return [_driven(shapes, record.u) for record in self.records]

    def correction(self, weights: np.ndarray) -> np.ndarray:
        """(lags, ny, nu): what these weights of the misfit add to the step response."""
        table = weights.reshape(-1, *self.response.units.shape) * self.response.units
        return np.tensordot(self.ramps[:, : self.lags].T, table, 1)

    def gains(self) -> list[np.ndarray]:
        return [_driven(self.changes[:1], record.u) for record in self.records]

    def stretches(self) -> list[np.ndarray]:
        """The `changes`, for the moves that the inputs made in each stretch."""
        found = []
        for record, place in zip(self.records, self.places, strict=True):
            moves, stretch = np.diff(record.u, axis=0, prepend=record.u[:1]), (place * STRETCHES).astype(int)
            inputs = [(moves * (stretch == k)[:, None]).cumsum(axis=0) for k in range(STRETCHES)]
            found.append(np.concatenate([_driven(self.changes, u) for u in inputs]))
        return found

    def by_stretch(self, weights: np.ndarray) -> np.ndarray:
        """(stretches, lags, ny, nu): how far these weights put each one's step response from their mean."""
        table = weights.reshape(STRETCHES, 2, *self.response.units.shape)
        return np.einsum("skij,ktij->stij", table - table.mean(axis=0), self.changes[:, : self.lags])

    def levels(self) -> list[np.ndarray]:
        """A weight of 1 changes a gain by all of itself for each deviation of its input, or of its output."""
        runs = [gains.sum(axis=0) for gains in self.gains()]
        bent = zip(_squares([record.u for record in self.records]), _squares(runs), strict=True)
        apart = np.eye(self.steps.shape[1])[:, None]
        return [np.concatenate([_driven(self.changes[:1], u), apart * y]) for u, y in bent]

    def by_level(self, weights: np.ndarray) -> np.ndarray:
        """(lags, ny, nu): how much these weights change the step response for one deviation of the level."""
        of_inputs, of_outputs = np.split(weights, [self.response.units.size])
        direct = of_inputs.reshape(self.response.units.shape)
        # An output's level follows its inputs', upwards or downwards as the gain says.
        direction = np.sign(self.steps[min(self.response.lags, len(self.steps)) - 1])
        return self.steps[: self.lags] * (direct + direction * of_outputs[:, None])

    def backlash(self) -> list[np.ndarray]:
        """A weight of 1 makes an input act as though it trailed its last move by one deviation."""
        found = []
        for record in self.records:
            moves = np.diff(record.u, axis=0, prepend=record.u[:1])
            has_moved = np.abs(moves).cumsum(axis=0) > 0
            direction = held(np.where(moves != 0, np.sign(moves), np.nan)) * has_moved
            found.append(_driven(self.changes[:1], -direction * self.response.input_scale))
        return found

    def ends(self) -> list[np.ndarray]:
        """A weight of 1 takes away all gain at the lower or the upper end of an input's or an output's range."""
        runs, apart = [gains.sum(axis=0) for gains in self.gains()], np.eye(self.steps.shape[1])[:, None]
        beyond = zip(_beyond([record.u for record in self.records]), _beyond(runs), strict=True)
        found = []
        for of_inputs, of_outputs in beyond:
            parts = []
            for u, y in zip(of_inputs, of_outputs, strict=True):  # the lower end, then the upper
                parts += [_driven(self.changes[:1], u), apart * y]
            found.append(np.concatenate(parts))
        return found

    def trends(self) -> list[np.ndarray]:
        """Ramps over successive pieces of the records, each as high as its output's deviation."""
        sizes, pieces = np.diag(self.response.output_scale), np.arange(TREND_PIECES)[:, None]
        ramps = [np.clip(TREND_PIECES * place - pieces, 0, 1) for place in self.places]
        return [np.einsum("pt,ij->pitj", own, sizes).reshape(-1, own.shape[1], len(sizes)) for own in ramps]

    def trend_size(self, weights: np.ndarray) -> np.ndarray:
        """(ny,): the range of each output's trend under these weights, in its deviations."""
        levels = weights.reshape(TREND_PIECES, -1).cumsum(axis=0)
        return np.ptp(np.vstack([0 * levels[:1], levels]), axis=0)


def _driven(steps: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Each path of each of the `steps` (count, lags, ny, nu) alone, driven by `u`: (count x ny x nu, rows, ny)."""
    moves, ny = np.diff(u, axis=0, prepend=u[:1]), steps.shape[2]
    runs = signal.fftconvolve(steps[:, : len(u)], moves[None, :, None], axes=1)[:, : len(u)]
    return np.einsum("ktij,io->kijto", runs, np.eye(ny)).reshape(-1, len(u), ny)


def _beyond(parts: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """What takes each channel back from the lowest part of its range, and from the highest."""
    whole = np.concatenate(parts)
    margin = END * np.ptp(whole, axis=0)
    low, high = whole.min(axis=0) + margin, whole.max(axis=0) - margin
    return [(np.maximum(low - part, 0.0), np.minimum(high - part, 0.0)) for part in parts]


def _squares(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Of each channel about its mean, scaled to have the slope 1 at one deviation from there."""
    whole = np.concatenate(parts)
    return [(part - whole.mean(axis=0)) ** 2 / (2 * whole.std(axis=0) + 1e-300) for part in parts]
