"""Whether a record's inputs were computed from its outputs, judged by linear regressions (docs/checking.md).

A controller that acts *later* shows directly: the outputs' noise helps to predict the next inputs. One that acts
*at once*, on the same sample, correlates u[t] with y[t] just as a plant with feed-through does, and either story
can fit the record exactly. They differ in length, so they are compared by BIC.

A near tie counts as feedback if a P or PI law explains nine tenths of the input's unpredictable part. So a plant that
is a plain gain looks like a P controller.
"""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .missing import has_gaps, held
from .record import Data
from .scaling import Scaling, Signals

ORDERS = (0, 1, 2, 3, 4, 6, 9, 13, 20)
MAX_COLUMNS = 240
WORK = 3e8  # rows x columns^2. Of a longer record, evenly spread stretches are used
FALSE_ALARM = 1e-3
LEAST_SHARE = 0.005  # of an input's unpredictable part. A long record finds smaller effects in any real plant
MARGIN = 1.5  # nats
QUIET = (
    0.9  # a loop has little excitation if a control law explains this share of the input's unpredictable part
)
STEP = 6.0  # median moves
STEPWISE = 1 / 3  # of the rows. An input that moves in fewer does not answer each row's output
SMOOTH = (
    0.01  # of an input's moves. One that its own past predicts to within so much carries no output's noise
)
RIDGE = 1e-11


class Feedback(NamedTuple):
    """For each input: how it seems to follow the outputs, and the `share` of its moves that they explain."""

    at_once: np.ndarray
    later: np.ndarray
    share: np.ndarray

    @property
    def found(self) -> np.ndarray:
        return self.at_once | self.later


def detect_feedback(records: Sequence[Data]) -> Feedback:
    """A record that is too short for the test, or has too many channels, shows none. So does one that is mostly gaps.

    Shorter gaps are held, which hides some feedback but makes none up, since a held value comes from the past.
    """
    ny, nu = records[0].ny, records[0].nu
    result = Feedback(np.zeros(nu, bool), np.zeros(nu, bool), np.zeros(nu))
    if has_gaps(records):
        if np.isnan(np.concatenate([record.y for record in records])).mean() > 0.5:
            return result
        records = [record._with_outputs(held(record.y)) for record in records]
    lags = min(ORDERS[-1], MAX_COLUMNS // (ny + nu), sum(map(len, records)) // (8 * (ny + nu)))
    lags = min(lags, max(map(len, records)) // 4)
    if not nu or lags < 2:
        return result
    joint = _Lagged(_windows(_stretches(records, lags), lags), ny, lags)
    noise = joint.with_noise_for_outputs()
    for j in range(nu):
        now, own = [ny + j], joint.inputs(lags)
        result.share[j] = 1 - math.exp(
            joint.log_det(now, own + joint.outputs(lags) + list(range(ny))) - joint.log_det(now, own)
        )
        moves = joint.table[:, ny + j] - joint.table[:, joint.nz + ny + j]
        if math.exp(joint.log_det(now, own) / 2) < SMOOTH * np.median(np.abs(moves)):
            continue
        stepwise, views = np.mean(np.abs(moves - np.median(moves)) > 1e-9) < STEPWISE, [(joint, noise)]
        if not stepwise:  # steps of a setpoint drown the answer to the noise, so look between them as well
            views.append((joint.between_steps(now), noise.between_steps(now)))
        for rows, noise_rows in views:
            choices = [noise_rows.outputs(order) for order in noise.orders[1:]]
            result.later[j] |= noise_rows.helps(now, own, choices)
            result.at_once[j] |= not stepwise and _acts_at_once(rows, ny + j, result.later[j])
    return result


def _acts_at_once(table: _Lagged, channel: int, acts_later: bool) -> bool:
    y, now = list(range(table.ny)), [channel]
    others = [other for other in range(table.ny, table.nz) if other != channel]
    given = table.inputs(table.lags) + table.outputs(table.lags) + others
    if not table.helps(now, given, [y]):
        return False
    if acts_later:
        return True
    moves = table.differenced(channel)  # an integrator is free of charge, since most controllers have one
    controller = min(part.bic(now, others + y) for part in (table, moves))
    source = min(part.bic(now, others) for part in (table, moves))
    advantage = source + table.bic(y, others + now) - controller - table.bic(y, others)

    # With hardly any excitation the two stories are mirror images. A P or PI law gets the benefit of the doubt.
    quiet = table.log_det(now, given) + math.log(1 - QUIET)
    if table.log_det(now, others + y) < quiet:
        return advantage > -MARGIN
    if moves.log_det(now, others + y + table.outputs(1)) < quiet:
        return advantage > -4 * MARGIN
    return advantage > MARGIN


class _Lagged:
    """Regressions, with a constant, among the columns z(t - k). Column k nz + c is channel c at lag k."""

    def __init__(self, stretches: list[np.ndarray], ny: int, lags: int) -> None:
        self.stretches, self.ny, self.nz, self.lags = stretches, ny, stretches[0].shape[1] // (lags + 1), lags
        self.orders = [order for order in ORDERS if order < lags] + [lags]
        self.table = np.vstack(stretches)
        self.rows = len(self.table)
        self.table -= self.table.mean(axis=0)
        self.gram = self.table.T @ self.table / self.rows + RIDGE * np.eye(self.table.shape[1])

    def inputs(self, order: int) -> list[int]:
        return [k * self.nz + c for k in range(1, order + 1) for c in range(self.ny, self.nz)]

    def outputs(self, order: int) -> list[int]:
        return [k * self.nz + c for k in range(1, order + 1) for c in range(self.ny)]

    def log_det(self, targets: list[int], given: list[int]) -> float:
        """Of the covariance of what `given` leaves unexplained."""
        root = np.linalg.cholesky(self.gram[np.ix_(given + targets, given + targets)])
        return 2 * float(np.log(np.diag(root)[len(given) :]).sum())

    def helps(self, target: list[int], given: list[int], choices: list[list[int]]) -> bool:
        """Whether any of the `choices` of further columns passes an F test."""
        before, tests = self.log_det(target, given), len(choices) * (self.nz - self.ny)
        for added in choices:
            share = -math.expm1(min(self.log_det(target, given + added) - before, 0.0))
            freedom = max(self.rows - len(given) - len(added) - 1, 1)
            chance = special.betaincc(len(added) / 2, freedom / 2, share) * tests
            if share > LEAST_SHARE and chance < FALSE_ALARM:
                return True
        return False

    def cost(self, targets: list[int], given: list[int]) -> float:
        """The BIC of one regression, in nats."""
        penalty = len(targets) * len(given) * math.log(self.rows)
        return (self.rows * self.log_det(targets, given) + penalty) / 2

    def bic(self, targets: list[int], present: list[int]) -> float:
        """At the best numbers of past inputs and outputs beside the `present` columns."""
        pairs = itertools.product(self.orders, repeat=2)
        return min(self.cost(targets, present + self.inputs(p) + self.outputs(q)) for p, q in pairs)

    def differenced(self, channel: int) -> _Lagged:
        """With z(t) - z(t - 1) in place of this channel's z(t)."""
        change, moves = np.eye(len(self.gram)), copy.copy(self)
        change[channel, self.nz + channel] = -1
        moves.gram = change @ self.gram @ change.T
        return moves

    def with_noise_for_outputs(self) -> _Lagged:
        """The outputs also recall old inputs, which would predict a periodic input. Their noise does not."""
        y, rest = list(range(self.ny)), list(range(self.ny, len(self.gram)))
        signals = np.hstack([self._unexplained(y, rest), self.table[:, self.ny : self.nz]])
        parts = np.split(signals, np.cumsum([len(stretch) for stretch in self.stretches[:-1]], dtype=int))
        return _Lagged(_windows(parts, self.lags), self.ny, self.lags)

    def between_steps(self, target: list[int]) -> _Lagged:
        """Without the rows at which an input moves far more than usual."""
        moves = np.abs(self._unexplained(target, self.inputs(self.lags))[:, 0])
        return _Lagged([self.table[moves <= STEP * np.median(moves)]], self.ny, self.lags)

    def _unexplained(self, targets: list[int], given: list[int]) -> np.ndarray:
        weights = np.linalg.solve(self.gram[np.ix_(given, given)], self.gram[np.ix_(given, targets)])
        return self.table[:, targets] - self.table[:, given] @ weights


def _windows(parts: list[np.ndarray], lags: int) -> list[np.ndarray]:
    return [np.hstack([z[lags - k : len(z) - k] for k in range(lags + 1)]) for z in parts if len(z) > lags]


def _stretches(records: Sequence[Data], lags: int) -> list[np.ndarray]:
    """The standardised (y, u), in stretches of consecutive rows."""
    most = max(int(WORK / ((lags + 1) * (records[0].ny + records[0].nu)) ** 2), 5000)
    pieces = [record[start : start + 2000] for record in records for start in range(0, len(record), 2000)]
    pieces = [piece for piece in pieces if len(piece) > 2 * lags]
    pieces = pieces[:: math.ceil(sum(map(len, pieces)) / most)]
    own = Scaling.of(pieces)
    scaling = Scaling(own.center, np.where(own.scale > 0, own.scale, 1.0))
    return [Signals(piece, scaling).rows(0, len(piece)) for piece in pieces]
