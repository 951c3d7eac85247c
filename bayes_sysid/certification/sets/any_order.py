"""The set of all linear predictors with a fading memory that the record allows (docs/theory/confidence-set.md).

The threshold compares the truth's likelihood with the draws'. It never uses that the truth has their structure.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.scaling import Scaling, Signals
from ...lti.model import Model
from ...lti.system import triangular_factor
from ...runtime.batches import take_rows
from ..budget.change_of_measure import Budget
from ..scored_rows import ScoredRows
from .fading_memory import FadingMemory, channel_delays, envelope, scaled_weights, tail_sum
from .level_set import drawn_whiteners, set_threshold
from .tap_region import TapRegion
from .tap_set import Tails, TapSet, output_roots, unit_deviations

MAX_TAPS = 1000
UNSEEN = 10.0  # times a signal's largest deviation in the records: the limit on it before they begin


def error_limit(*, surprise: float, budget: float, rows: int) -> float:
    """If the innovations are Gaussian, the true predictor's mean squared error is at most this.

    `surprise` is the draws' mean of -ln likelihood, for one output.
    """
    return math.exp(min(2 * (surprise + budget) / rows, 700.0)) / (2 * math.pi * math.e)


@dataclass(frozen=True, eq=False)
class AnyOrder:
    """On `rows`, each output of the true predictor has a mean squared error of at most its entry in `limits`.

    Those, like all else here, are for the signals in `scaling`. `first_input_lag` is 0 with feed-through, else 1.
    """

    rows: ScoredRows
    scaling: Scaling
    limits: np.ndarray
    memory: FadingMemory
    delays: np.ndarray
    first_input_lag: int

    def contains(self, model: Model) -> bool:
        ny, lags = model.ny, np.arange(model.order + 2000)
        weights = np.abs(scaled_weights(model, self.scaling.scale, len(lags)))
        allowed = envelope(self.memory, lags[:, None], self.delays)
        allowed[: self.first_input_lag] = 0.0
        losses = ((self.rows.errors_of(model) / self.scaling.scale[:ny]) ** 2).mean(axis=0)
        return bool((weights <= allowed[:, None] + 1e-12).all() and (losses <= self.limits).all())

    @cached_property
    def tap_set(self) -> TapSet:
        """The predictors are cut where their tails add a quarter of a nat, or at the rows' history if that is less."""
        ny, count, history = len(self.limits), len(self.rows), min(s for _, s in self.rows.parts())
        cuts = np.minimum(np.arange(1, MAX_TAPS + 1)[:, None] + self.delays, history)
        cuts = cuts[: max(np.sum(cuts.sum(axis=1) <= MAX_TAPS), 1)]
        lost = tail_sum(self.memory, cuts, self.delays) @ self._shifted_sizes
        enough = np.flatnonzero(lost * count < np.sqrt(self.limits.min()) / 4)
        chosen = enough[0] if len(enough) else len(cuts) - 1
        last, slack = cuts[chosen], lost[chosen] + self._unseen

        firsts = np.where(np.arange(len(last)) < ny, 1, self.first_input_lag)
        taps = np.array([(c, lag) for c in range(len(last)) for lag in range(firsts[c], last[c] + 1)])
        box = envelope(self.memory, taps[:, 1], self.delays[taps[:, 0]])
        limits = count * (np.sqrt(self.limits) + slack) ** 2
        roots = output_roots(self._root(taps), len(taps), True)
        regions = tuple(
            TapRegion(r, float(limit), count, box) for r, limit in zip(roots, limits, strict=True)
        )
        tails = Tails(
            tail_sum(self.memory, last, self.delays), np.sqrt(tail_sum(self.memory, last, self.delays, 2))
        )
        radius = max(math.sqrt(max(r.limit / max(r.least, 1e-300) - 1, 0.0) * count) for r in regions)
        return TapSet(taps, regions, self.scaling.scale, tails, radius)

    @cached_property
    def _signals(self) -> list[tuple[Signals, int]]:
        return [(Signals(record, self.scaling), start) for record, start in self.rows.parts()]

    @property
    def _shifted_sizes(self) -> np.ndarray:
        """For each channel, a limit on the root mean square of any shifted copy of what was recorded."""
        blocks = (signals.rows(*rows) for signals, _ in self._signals for rows in signals.stretches())
        return np.sqrt(np.sum([(z**2).sum(axis=0) for z in blocks], axis=0) / len(self.rows))

    @property
    def _unseen(self) -> float:
        """A limit on the root mean square of what the time before each record adds to the predictions."""
        blocks = (signals.rows(*rows) for signals, _ in self._signals for rows in signals.stretches())
        peaks, squares = UNSEEN * np.max([np.abs(z).max(axis=0) for z in blocks], axis=0), 0.0
        for signals, start in self._signals:
            early = np.arange(start, min(len(signals), start + 10**5))
            added = tail_sum(self.memory, early[:, None], self.delays) @ peaks
            squares += added @ added + (len(signals) - start - len(early)) * added[-1] ** 2
        return math.sqrt(squares / len(self.rows))

    def _root(self, taps: np.ndarray) -> np.ndarray:
        """The triangular factor of the columns (taps, 1, outputs)."""
        (channels, lags), ny = taps.T, len(self.limits)
        root, history = np.zeros((len(taps) + 1 + ny,) * 2), lags.max()
        for signals, start in self._signals:
            for first in range(start, len(signals), size := max(4096, 2**22 // len(taps))):
                z = signals.rows(first - history, first + size)
                past = z[np.arange(history, len(z))[:, None] - lags, channels]
                block = np.column_stack([past, np.ones(len(past)), z[history:, :ny]])
                root = triangular_factor(np.vstack([root, block]))
        return root


def any_order(budget: Budget, noise_std: float | None, failure: float, memory: FadingMemory) -> AnyOrder:
    """Each output has its own likelihood and its own share of `failure`.

    Each record's first rows are history. Their number follows from the records' sizes alone, so the event does not
    depend on the `memory`.
    """
    sample, problem, design = budget.sample, budget.sample.problem, budget.sample.problem.design
    longest_lag = MAX_TAPS // design.dims.nz + int(np.max(design.structure.delay))
    history = max(min(max(map(len, problem.records)) // 5, longest_lag), 1)
    starts = ScoredRows.of(problem, budget.first).starts
    rows = ScoredRows(problem.records, tuple(max(start, history) for start in starts))
    rows.require_enough()
    scaling, count, nats = unit_deviations(problem.records), len(rows), budget.nats(failure / design.dims.ny)
    sy = scaling.scale[: design.dims.ny]

    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.sum(
            [((block / sy) ** 2).sum(axis=1) for block in rows.errors(problem, budget.draws)], axis=0
        )
        if noise_std is None:
            variances = (
                (np.linalg.inv(drawn_whiteners(budget)) * (problem.output_scale / sy)[:, None]) ** 2
            ).sum(axis=2)
            surprises = (squares / variances + count * np.log(2 * math.pi * variances)).mean(axis=0) / 2
            limits = [error_limit(surprise=surprise, budget=nats, rows=count) for surprise in surprises]
        else:
            pairs = zip(squares.mean(axis=0) / count, noise_std / sy, strict=True)
            limits = [
                set_threshold(mean_loss=loss, budget=nats, noise_std=s, rows=count) for loss, s in pairs
            ]
    reads = design.reads(take_rows(problem.templates(sample.point("map")), 0))
    known = np.where(np.array(limits) > 0, limits, np.inf)  # a failure of the numerics claims nothing
    return AnyOrder(rows, scaling, known, memory, channel_delays(sample), int(not reads.present_inputs.any()))
