"""Fresh draws around one model, whose density is known exactly (docs/theory/sequential.md).

The lemma lets rho depend on the whole record. So its centre and its shape cost nothing but their KL, as long as
they are settled before the draws that are certified.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.coordinates import log_normal
from ...core.draws import Draws
from ...core.problem import Problem
from ...inference.matching import nearest_offset, slopes_at
from ...inference.sample import Sample
from ..scored_rows import ScoredRows
from .change_of_measure import Budgets
from .draws import CertifiedDraws

MAX_ENTRIES = 10**7  # of the table of slopes
MAX_ROWS = 20_000  # from which the slopes are taken
PROBE, MAX_PROBES = 1.5, 64  # deviations across which the reference is probed, and on how many axes
HELD = 100.0  # how much more than a Bayesian posterior the centre minds a change in the predictions


class Width(NamedTuple):
    """`weight` is that of the scored rows in rho's precision, where 1 is Bayes's. `shrink` scales all deviations."""

    weight: float
    shrink: float


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """Models at `origin + factor @ offset`, in the solver's coordinates followed by any standardised coefficients.

    The posterior is about standard normal in the offset, and follows the coefficients' curved ridge. The models'
    errors are compared on `rows`, a part of the scored ones that begins a record, in units of `size`.
    """

    sample: Sample
    part: Problem
    rows: ScoredRows
    size: np.ndarray
    origin: np.ndarray
    factor: np.ndarray

    @classmethod
    def about(cls, sample: Sample, point: Draws, lead_in: float, size: np.ndarray) -> Neighbourhood:
        solver, problem, mixture = sample.solver, sample.problem, sample.proposal
        x = solver.coordinates(point)
        # A prior's edge is infinitely far off.
        if problem.design.structure.bounded or not np.isfinite(x).all():
            reach = np.linalg.norm(mixture.factors[0], axis=1)
            x = np.clip(np.nan_to_num(x), mixture.means[0] - reach, mixture.means[0] + reach)
        noise = solver.points(x, coefficients=point.coefficients).standardized[0] if solver.integrates else []
        origin = np.concatenate([x[0], noise])
        factor = np.eye(len(origin))
        factor[: solver.size, : solver.size] = mixture.factors[np.argmax(mixture.component_scores(x[0]))]
        enough = max(min(MAX_ENTRIES // (len(origin) * len(size)), MAX_ROWS), 3 * len(origin))
        part = problem.head(min(problem.rows, enough))
        return cls(sample, part, ScoredRows.of(part, int(lead_in * part.rows)), size, origin, factor)

    def at(self, offsets: np.ndarray) -> tuple[Draws, np.ndarray]:
        """The models, and ln |det d offset / d theta| at each."""
        solver, z = self.sample.solver, self.origin + offsets @ self.factor.T
        point = solver.points(z[:, : solver.size], noise=z[:, solver.size :] if solver.integrates else None)
        stretch = point.log_det - point.log_jacobian - np.linalg.slogdet(self.factor)[1]
        return Draws(point.params, point.drawn, np.zeros(len(z))), stretch

    def errors(self, offsets: np.ndarray) -> np.ndarray:
        """(models, rows x ny)."""
        blocks = list(self.rows.errors(self.part, self.at(offsets)[0]))
        return (np.concatenate(blocks, axis=1) / self.size).reshape(len(offsets), -1)

    def towards(self, errors: np.ndarray) -> Neighbourhood:
        """Centred on the model whose errors are nearest to these (rows, ny)."""
        target = np.nan_to_num(errors / self.size, posinf=0.0, neginf=0.0).ravel()
        offset = nearest_offset(self.errors, target, len(self.origin))
        return replace(self, origin=self.origin + self.factor @ offset)

    def shape(self, budgets: Budgets) -> Shape:
        """The reference's slope and curvature are measured along some of the axes, by differences."""
        slopes = slopes_at(self.errors, 0 * self.origin)
        scored = self.sample.problem.rows - budgets.reference.lead_in.rows
        gains, axes = np.linalg.eigh(slopes @ slopes.T * scored / len(self.rows))
        gains, probed = (
            np.maximum(gains, 0.0),
            np.unique(np.linspace(0, len(gains) - 1, MAX_PROBES).astype(int)),
        )
        steps = PROBE * axes.T[probed]
        draws, stretch = self.at(np.vstack([0 * steps[0], steps, -steps]))
        costs = stretch - budgets.log_reference(draws)[1]
        ahead, behind = np.nan_to_num(costs[1:] - costs[0], nan=1e6, posinf=1e6, neginf=0.0).reshape(2, -1)
        pull, least = np.zeros(len(gains)), 0.1 * np.clip(gains[-1], 1e-12, 1.0)
        curvature = np.interp(
            np.arange(len(gains)), probed, np.clip((ahead + behind) / PROBE**2, least, 25.0)
        )
        pull[probed] = (behind - ahead) / (2 * PROBE)
        shift = np.clip(pull / (curvature + HELD * gains), -2 * PROBE, 2 * PROBE)
        return Shape(self, axes, gains, curvature, shift)


class Shape(NamedTuple):
    """Along `axes`, the scored rows give the precisions `gains`, and the reference has the precisions `curvature`.

    `shift` moves the centre towards the reference, along the axes that hardly change a prediction.
    """

    near: Neighbourhood
    axes: np.ndarray
    gains: np.ndarray
    curvature: np.ndarray
    shift: np.ndarray

    def draws(self, width: Width, pairs: int, rng: np.random.Generator) -> CertifiedDraws:
        """Mirrored pairs, whose mean prediction is that of the centre to first order."""
        deviations = width.shrink / np.sqrt(self.curvature + width.weight * self.gains)
        standard = rng.standard_normal((pairs, len(deviations)))
        standard = np.vstack([standard, -standard])
        shift = self.shift if width.shrink == 1 else 0 * self.shift
        draws, stretch = self.near.at((shift + standard * deviations) @ self.axes.T)
        log_rho = log_normal(standard) - np.log(deviations).sum() + stretch
        checked = (
            "The draws are fresh ones from a known density around the model, so no convergence is needed."
        )
        return CertifiedDraws(draws, log_rho, "draws around it", {}, (checked,), (), True)
