"""The rows that a certificate scores, and the errors that models and model-free baselines make on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..cleaning.readings import usual_size
from ..core.draws import Draws
from ..core.problem import Problem
from ..data.missing import held, rows_holding
from ..data.record import CHUNK_ROWS, Data
from ..errors import NotApplicableError


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Each record's rows from its entry in `starts` on. Each is predicted from the outputs `horizon` rows before.

    A row with no measured output is passed over, and one that lacks some has the error 0 in those. No row is left out
    for its value. If they are `robust`, linear filters skip what looks like a spike, whose own row still counts.
    """

    records: tuple[Data, ...]
    starts: tuple[int, ...]
    horizon: int = 1
    robust: bool = False

    @classmethod
    def after(
        cls, records: tuple[Data, ...], history: int, lead_in: int, horizon: int = 1, robust: bool = False
    ) -> ScoredRows:
        """Without each record's `history`, the next `lead_in` rows in all, and those that follow too closely."""
        starts = []
        for record in records:
            # Until an output has been measured, its placeholder is that first value.
            unmeasured = rows_holding(record.y, 1) if history and np.isnan(record.y[:history]).any() else 0
            starts.append(max(history + lead_in, unmeasured) + horizon - 1)
            lead_in = max(lead_in - max(len(record) - history, 0), 0)
        return cls(records, tuple(starts), horizon, robust)

    @classmethod
    def of(cls, problem: Problem, lead_in: int, horizon: int = 1) -> ScoredRows:
        return cls.after(
            problem.records, problem.design.skip, lead_in, horizon, problem.robust and problem.infer_noise
        )

    def __len__(self) -> int:
        return int(self._counts[0])

    @property
    def counts(self) -> np.ndarray:
        """How many of each output's values are scored."""
        return self._counts[1:]

    @cached_property
    def _counts(self) -> np.ndarray:
        seen = (~np.isnan(y) for y in self._outputs())
        return sum(
            (np.r_[s.any(axis=1).sum(), s.sum(axis=0)] for s in seen), np.zeros(1 + self.records[0].ny, int)
        )

    def size(self, errors: np.ndarray) -> np.ndarray:
        """Each output's root mean square error, from what `errors_of` gives. Spikes do not inflate a robust one."""
        if self.robust:
            return np.array([usual_size(column[column != 0]) for column in errors.T])
        return np.sqrt((errors**2).sum(axis=0) / np.maximum(self.counts, 1))

    def parts(self) -> list[tuple[Data, int]]:
        """The records that have a scored row, with their starts."""
        return [(r, start) for r, start in zip(self.records, self.starts, strict=True) if start < len(r)]

    def require_enough(self) -> None:
        if len(self) < 2 * self.horizon:
            raise NotApplicableError(
                f"Only {len(self)} rows are left to score, which is too few for predictions {self.horizon} "
                "rows ahead. Give a longer record, or lower `horizon`."
            )

    @np.errstate(over="ignore", invalid="ignore")
    def errors_of(self, model: Any, start_up: int | None = None) -> np.ndarray:
        """(rows, ny). In each record the model estimates its state from the first `start_up` rows."""
        found = []
        for record, start in self.parts():
            first = model.start_up(record) if start_up is None else start_up
            predicted = model.run(record, horizon=self.horizon, start_up=first, robust=self.robust).mean
            found.append(_measured((record.y - predicted)[start:], record.y[start:]))
        return np.concatenate(found)

    def errors(self, problem: Problem, draws: Draws, covariances: Any = None) -> Iterator[np.ndarray]:
        """(draws, rows, ny) in the user's units, a stretch at a time. Each draw has its own initial states.

        Its Kalman filter takes its noise from its parameters, unless `covariances` are given.
        """
        if self.horizon > 1 and not problem.design.structure.is_linear:
            yield from self._nonlinear_errors(problem, draws, covariances)
            return
        problem = problem.as_logged()
        every = problem.record_residuals(draws, self.horizon, robust=self.robust, covariances=covariances)
        for blocks, record, start in zip(every, self.records, self.starts, strict=True):
            row = problem.design.skip
            for errors in blocks:
                first, row = max(start, row), row + errors.shape[1]
                if first < row and not np.isnan(record.y[first:row]).all():
                    yield _measured(errors[:, first - row :] * problem.output_scale, record.y[first:row])

    def baselines(self, loss: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        """The mean `loss` of predicting these rows' own mean, and of repeating the last sample that is known.

        `loss` takes errors (rows, ny) in the data's units. A bound is compared with these, and none enters it.
        """
        k, repeated, steps = self.horizon, 0.0, 0
        with np.errstate(over="ignore"):
            for record, start in self.parts():
                last = held(record.y)
                for first in range(max(start, k), len(record), CHUNK_ROWS):
                    y = record.y[first : first + CHUNK_ROWS]
                    losses = loss(_measured(y - last[first - k : first - k + len(y)], y))
                    repeated, steps = repeated + losses.sum(), steps + len(losses)
        return {"mean": self._loss_of(self._mean(), loss), "persistence": float(repeated / max(steps, 1))}

    def loss_of_a_constant(self, loss: Callable[[np.ndarray], np.ndarray]) -> float:
        """The mean `loss` of predicting these rows' mean or their median, whichever is less.

        Spikes pull the mean away from the other rows, and under a clip any model would then seem to beat it.
        """
        stride = 1 + len(self) // CHUNK_ROWS
        some = np.ma.masked_invalid(np.concatenate([y[::stride] for y in self._outputs()]))
        median = np.ma.median(some, axis=0).filled(0.0)
        return min(self._loss_of(level, loss) for level in (self._mean(), median))

    @np.errstate(over="ignore")
    def _loss_of(self, level: np.ndarray, loss: Callable[[np.ndarray], np.ndarray]) -> float:
        return float(sum(loss(_measured(y - level, y)).sum() for y in self._outputs()) / len(self))

    def _mean(self) -> np.ndarray:
        return np.sum([np.nansum(y, axis=0) / np.maximum(self.counts, 1) for y in self._outputs()], axis=0)

    def _outputs(self) -> Iterator[np.ndarray]:
        for record, start in self.parts():
            for first in range(start, len(record), CHUNK_ROWS):
                yield record.y[first : first + CHUNK_ROWS]

    def _nonlinear_errors(self, problem: Problem, draws: Draws, covariances: Any) -> Iterator[np.ndarray]:
        # A filter needs the noise, and a draw's own covariance may be that of its errors on the scored rows.
        if self.robust or problem.as_logged().has_gaps:
            ny = problem.design.dims.ny
            if covariances is None:
                covariances = problem.observation.spread(
                    draws.params, problem.output_scale, problem.loss_rows
                )
            draws = replace(draws, noise_cov=np.broadcast_to(covariances, (len(draws), ny, ny)))
        models, initial = problem.models(draws), problem.design.split(draws.coefficients).initial
        ahead = problem.design.structure.predict_ahead
        for index, (record, start) in enumerate(zip(self.records, self.starts, strict=True)):
            if start < len(record):
                runs = [
                    ahead(m, x, record, self.horizon, self.robust)
                    for m, x in zip(models, initial[:, index], strict=True)
                ]
                yield _measured((record.y - np.array(runs))[:, start:], record.y[start:])


def _measured(errors: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`errors` (..., rows, ny) on the rows in which `y` has a value, and 0 in their gaps."""
    seen = ~np.isnan(y)
    return errors if seen.all() else np.where(seen, errors, 0.0)[..., seen.any(axis=1), :]
