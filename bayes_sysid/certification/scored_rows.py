"""The rows that a certificate scores, and the errors that models and model-free baselines make on them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.record import CHUNK_ROWS, Data
from ..errors import NotApplicableError
from ..model.draws import Draws
from ..model.problem import Problem
from ..validation.runs import run, start_up_rows


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Each record's rows from its entry in `starts` on. Each is predicted from the outputs `horizon` rows before."""

    records: tuple[Data, ...]
    starts: tuple[int, ...]
    horizon: int = 1

    @classmethod
    def after(cls, records: tuple[Data, ...], history: int, lead_in: int, horizon: int = 1) -> ScoredRows:
        """Without each record's `history`, the next `lead_in` rows in all, and those that follow too closely."""
        starts = []
        for record in records:
            starts.append(history + lead_in + horizon - 1)
            lead_in = max(lead_in - max(len(record) - history, 0), 0)
        return cls(records, tuple(starts), horizon)

    @classmethod
    def of(cls, problem: Problem, lead_in: int, horizon: int = 1) -> ScoredRows:
        return cls.after(problem.records, problem.design.skip, lead_in, horizon)

    def __len__(self) -> int:
        return sum(len(record) - start for record, start in self.parts())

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
        return np.concatenate(
            [
                (
                    r.y
                    - run(model, r, self.horizon, start_up_rows(model, r) if start_up is None else start_up)
                )[s:]
                for r, s in self.parts()
            ]
        )

    def errors(self, problem: Problem, draws: Draws) -> Iterator[np.ndarray]:
        """(draws, rows, ny) in the user's units, a stretch at a time. Each draw has its own initial states."""
        if self.horizon > 1 and not problem.design.structure.linear:
            yield from self._nonlinear_errors(problem, draws)
            return
        effects = _noise_effects(problem, draws, self.horizon - 1)
        for blocks, start in zip(problem.record_residuals(draws), self.starts, strict=True):
            left = start - problem.design.skip
            for errors in _accumulated(blocks, effects):
                if left < errors.shape[1]:
                    yield errors[:, left:] * problem.output_scale
                left = max(left - errors.shape[1], 0)

    def baselines(self, loss: Callable[[np.ndarray], np.ndarray]) -> dict[str, float]:
        """The mean `loss` of predicting these rows' own mean, and of repeating the last sample that is known.

        `loss` takes errors (rows, ny) in the data's units. A bound is compared with these, and none enters it.
        """
        mean, k = self._mean(), self.horizon
        with np.errstate(over="ignore"):
            constant = sum(loss(y - mean).sum() for y in self._outputs())
            repeated = sum(loss(y[k:] - y[:-k]).sum() for y in self._outputs(before=k))
        steps = sum(len(y[k:]) for y in self._outputs(before=k))
        return {"mean": float(constant / len(self)), "persistence": float(repeated / max(steps, 1))}

    def variances(self) -> np.ndarray:
        mean = self._mean()
        return np.sum([((y - mean) ** 2 / len(self)).sum(axis=0) for y in self._outputs()], axis=0)

    def _mean(self) -> np.ndarray:
        return np.sum([y.sum(axis=0) / len(self) for y in self._outputs()], axis=0)

    def _outputs(self, before: int = 0) -> Iterator[np.ndarray]:
        for record, start in self.parts():
            for first in range(start, len(record), CHUNK_ROWS):
                yield record.y[max(first - before, 0) : first + CHUNK_ROWS]

    def _nonlinear_errors(self, problem: Problem, draws: Draws) -> Iterator[np.ndarray]:
        models, initial = problem.models(draws), problem.design.split(draws.coefficients).initial
        ahead = problem.design.structure.predict_ahead
        for index, (record, start) in enumerate(zip(self.records, self.starts, strict=True)):
            if start < len(record):
                runs = [
                    ahead(m, x, record, self.horizon) for m, x in zip(models, initial[:, index], strict=True)
                ]
                yield (record.y - np.array(runs))[:, start:]


def _noise_effects(problem: Problem, draws: Draws, lags: int) -> list[np.ndarray]:
    """What a scaled innovation adds to the outputs 1 to `lags` rows later, each (draws, ny, ny)."""
    design = problem.design
    effects: list[np.ndarray] = []
    if lags:
        own = design.split(draws.coefficients).own
        A, B, C, _ = design.linear.predictor(problem.templates(draws), own, design.dims)
        state = K = B[..., : design.dims.ny]
        while K.any() and len(effects) < lags:
            effects.append(C @ state)
            state = A @ state + K @ effects[-1]
    return effects


def _accumulated(blocks: Iterator[np.ndarray], effects: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The error further ahead is the one-step error plus the effects of those since the last known output."""
    if not effects:
        yield from blocks
        return
    recent = np.zeros((len(effects[0]), len(effects), effects[0].shape[-1]))
    for errors in blocks:
        both, total = np.concatenate([recent, errors], axis=1), errors.copy()
        for lag, effect in enumerate(effects, start=1):
            total += both[:, len(effects) - lag : -lag] @ effect.mT
        recent = both[:, -len(effects) :]
        yield total
