"""The inequality that defines a confidence set (docs/theory/confidence-set.md)."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.problem import Problem
from ...data.scaling import Signals
from ...errors import NotApplicableError
from ...families.filters.structure import Filter
from ...lti.model import Model
from ...lti.system import System, observability, respond
from ..assumption_tests import require_every_row
from ..budget.change_of_measure import Budget


def set_threshold(*, mean_loss: float, budget: float, noise_std: float, rows: int) -> float:
    """If E[exp(v'e) | past] <= exp(noise_std^2 |v|^2 / 2), the true predictor's mean loss is at most this."""
    return mean_loss + 2 * noise_std**2 * budget / rows


def excess_risk_bound(
    *, mean_loss: float, least_loss: float, budget: float, noise_std: float, rows: int
) -> float:
    """Under the same condition, the draws' mean squared distance from the true predictions is at most this."""
    return 2 * (mean_loss - least_loss) + 8 * noise_std**2 * budget / rows


@dataclass(frozen=True, eq=False)
class LevelSet:
    """All predictors whose `statistic` on the scored rows is at most `threshold`. Both are in nats.

    The statistic is N (mean loss) / (2 noise_std^2) if the noise is declared, and otherwise the negative
    Gaussian log-likelihood at the best covariance. Covariances are those of the errors in the fit's scaling.
    """

    problem: Problem
    first: int
    noise_std: float | None
    threshold: float

    @property
    def rows(self) -> int:
        return int(self.scored.sum()) if self.problem.has_gaps else self.problem.rows - self.first

    @cached_property
    def scored(self) -> np.ndarray:
        """Which rows after the lead-in have all their outputs, and all that their predictions read."""
        design, found = self.problem.design, []
        reach = design.output_history
        for record in self.problem.records:
            gaps = np.r_[np.zeros(reach + 1, int), np.isnan(record.y).any(axis=1).cumsum()]
            found.append((gaps[reach + 1 :] == gaps[: len(record)])[design.skip :])
        return np.concatenate(found)[self.first :]

    @property
    def scored_signals(self) -> list[Signals]:
        """Each record with its share of the lead-in turned into history."""
        scored, first = [], self.first
        for signals in self.problem.design.signals(self.problem.records, self.problem.scaling):
            scored.append(replace(signals, skip=signals.skip + min(first, len(signals))))
            first = max(first - len(signals), 0)
        return scored

    def statistic(self, covariance: np.ndarray) -> np.ndarray:
        if self.noise_std is not None:
            relative = (self.problem.output_scale / self.noise_std) ** 2
            return self.rows / 2 * (np.diagonal(covariance, axis1=-2, axis2=-1) @ relative)
        ny = covariance.shape[-1]
        return self.rows / 2 * (np.linalg.slogdet(covariance)[1] + ny * math.log(2 * math.pi * math.e))

    def weight(self, covariance: np.ndarray) -> np.ndarray:
        """W such that, near this covariance, the statistic changes like half the sum of e'We."""
        if self.noise_std is not None:
            return np.diag((self.problem.output_scale / self.noise_std) ** 2)
        return np.linalg.inv(covariance + 1e-30 * np.eye(len(covariance)))

    def contains(self, model: Model) -> bool:
        with np.errstate(all="ignore"):
            parts = self._errors_and_transients(model)
        if not all(np.isfinite(array).all() for part in parts for array in part):
            return False
        errors = np.concatenate([part[0] for part in parts])
        for _ in range(1 if self.noise_std or model.ny == 1 else 20):  # generalised least squares, in turns
            root = np.linalg.cholesky(self.weight(errors.T @ errors / self.rows)).T
            errors = np.concatenate([_without_transient(*part, root) for part in parts])
        return bool(self.statistic(errors.T @ errors / self.rows) <= self.threshold)

    def _errors_and_transients(self, model: Model) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each record, the scaled errors on its scored rows, and how its initial state can move them."""
        design, scale, first = self.problem.design, self.problem.output_scale, self.first
        A, B, C, D = model.predictor
        free, parts = System(A, B, C / scale[:, None], D / scale[:, None]), []
        scored = self.scored
        for record, signals in zip(self.problem.completed, self.problem.signals, strict=True):
            if first < len(signals):
                w = np.hstack([record.y - model.y_offset, record.u - model.u_offset])
                start = design.skip + first
                errors = (w[:, : model.ny] / scale - respond(free, w, np.zeros(len(A)))[0])[start:]
                transients = _transients(free, start, len(errors))
                kept, scored = np.split(scored, [len(errors)])
                errors, transients = errors * kept[:, None], transients * kept[: len(transients), None, None]
                parts.append((errors, transients[..., :0] if design.from_zero else transients))
            first = max(first - len(signals), 0)
        return parts


def level_set(budget: Budget, noise_std: float | None, nats: float) -> tuple[LevelSet, float]:
    """The set for the budget K = `nats`, and the draws' mean loss in the user's units."""
    problem, scale = budget.sample.problem, budget.sample.problem.output_scale
    region, blocks = LevelSet(problem, budget.first, noise_std, math.inf), budget.errors(budget.draws)
    if problem.has_gaps:
        blocks = iter([np.concatenate(list(blocks), axis=1)[:, region.scored]])
    if (rows := region.rows) <= problem.design.count and problem.has_gaps:
        raise NotApplicableError(
            f"Only {rows} scored rows are clear of the gaps, which is too few for a set."
        )
    scatter = sum((block / scale).mT @ (block / scale) for block in blocks)
    mean_loss = float(np.diagonal(scatter, axis1=-2, axis2=-1).mean(axis=0) @ scale**2 / rows)
    if noise_std is not None:
        level = set_threshold(mean_loss=mean_loss, budget=nats, noise_std=noise_std, rows=rows)
        threshold = level / noise_std**2 * rows / 2
    else:
        whitener = drawn_whiteners(budget)
        per_row = len(scale) * math.log(2 * math.pi) / 2 - np.linalg.slogdet(whitener)[1]
        squares = np.einsum("sij,sjk,sik->s", whitener, scatter, whitener)
        threshold = float(np.mean(squares / 2 + rows * per_row)) + nats
    return replace(region, threshold=threshold if math.isfinite(threshold) else math.inf), mean_loss


def drawn_whiteners(budget: Budget) -> np.ndarray:
    """For errors in the fit's scaling. A draw's covariance is what its parameters mean in the lead-in's."""
    lead, scale = budget.reference.lead_in, budget.sample.problem.output_scale
    return lead.observation.whitener(budget.moved.params) * (scale / lead.output_scale)


def require_set_applies(problem: Problem, noise_std: float | None) -> None:
    if not problem.design.structure.is_linear:
        raise NotApplicableError('Confidence sets are for linear models. Use bs.certify(post, "sequential").')
    structure = problem.design.structure
    ignores_outputs = isinstance(structure, Filter) and problem.has_gaps and not len(problem.fed_states)
    by_rows = problem.design.reads_a_window or ignores_outputs
    require_every_row(problem, "This structure's confidence set", gaps_allowed=by_rows)
    if structure.bounded and problem.design.disturbance:
        raise NotApplicableError(
            "A confidence set takes a bounded prior or a `disturbance`, not both. Drop one."
        )
    if noise_std is None and not problem.infer_noise:
        raise NotApplicableError(
            "This posterior has a given temperature, so it holds no draws of the noise. Declare `noise_std=`, or "
            "fit with inverse_temperature=None."
        )


def _transients(predictor: System, start: int, count: int) -> np.ndarray:
    """Free responses (rows, ny, directions) from row `start` on, until and unless they have died out."""
    A, _, C, _ = predictor
    early = observability(A, C, len(A) + 1).reshape(-1, len(A))
    lengths = np.maximum(np.linalg.norm(early, axis=0), 1e-300)
    _, sizes, axes = np.linalg.svd(early / lengths, full_matrices=False)
    keep = sizes > 1e-12 * sizes[0]
    states = axes[keep].T / sizes[keep] / lengths[:, None]
    state = np.linalg.matrix_power(A, start) @ states  # each has a response of size 1 at the record's start
    rows: list[np.ndarray] = []
    while len(rows) < count and (len(rows) % 64 or not np.abs(early @ state).max(initial=0) < 1e-14):
        rows.append(C @ state)
        state = A @ state
    return np.array(rows).reshape(len(rows), len(C), states.shape[1])


def _without_transient(errors: np.ndarray, transients: np.ndarray, root: np.ndarray) -> np.ndarray:
    if not transients.size:
        return errors
    left, sizes, _ = np.linalg.svd(transients.reshape(-1, transients.shape[-1]), full_matrices=False)
    span = left[:, sizes > 1e-13].reshape(*transients.shape[:2], -1)
    count, out = len(span), errors.copy()
    if span.size:
        whitened = (root @ span).reshape(-1, span.shape[-1])
        weights = np.linalg.lstsq(whitened, (errors[:count] @ root.T).ravel())[0]
        out[:count] -= span @ weights
    return out
