"""The sequential certificate on the rows that were fitted: of the posterior's draws, or of any one model."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...core.problem import Problem
from ...runtime.threads import own_stream
from ..budget.change_of_measure import Budget, Budgets
from ..budget.choices import draw_count, paid_rescaling
from ..budget.draws import ESTIMATE_NAMES
from ..budget.nearby import Neighbourhood, Shape, Width
from ..certificate import Certificate
from ..scored_rows import ScoredRows
from .certificate import Grounds, sequential_certificate
from .losses import Allowance, ClippedLoss, tally

WIDTHS = (
    Width(0.04, 1.0),
    Width(0.15, 1.0),
    Width(0.5, 1.0),
    Width(1.0, 0.8),
    Width(1.0, 0.3),
    Width(4.0, 0.1),
)
MARGINS = {1.0: 0.9, 0.35: 0.05, 3.0: 0.05}  # times a guess from the sizes alone, and the weight of each
PILOT_PAIRS = 12


def certify_fitted(
    budgets: Budgets,
    estimate: Any,
    confidence: float,
    horizon: int = 1,
    loss: ClippedLoss | None = None,
    owed: Mapping[str, float] = {},  # noqa: B006
) -> Certificate:
    """`estimate` is a name or a model. A caller that compares certificates gives them one `loss`, and pays `owed`."""
    sample, problem = budgets.sample, budgets.sample.problem
    rows = ScoredRows.of(problem, budgets.reference.lead_in.rows, horizon)
    rows.require_enough()
    name = estimate if isinstance(estimate, str) else "model"
    loss = loss or clipped_loss(budgets, rows, estimate if name == "model" else "map")
    fixed = sum(owed.values()) + loss.price - math.log(1 - confidence)

    def allowance(budget: Budget, price: float = 0.0) -> Allowance:
        nats = fixed + sum(budget.prices.values()) + price
        return Allowance(budget.kl, nats, len(rows) / horizon, budget.typical_nats)

    details: dict[str, Any] = {}
    if name == "posterior" or name == "draw" and sample.follows_posterior:  # the lemma covers these itself
        budget, prices = budgets.average if name == "posterior" else budgets.single, dict(owed)
        found = tally(rows.errors(problem, budget.draws, budget.covariances), loss, allowance(budget))
    else:
        rng, shape = own_stream(budgets.seed, "nearby draws"), _shape_around(budgets, estimate)
        width, margin, price = _pilot(budgets, shape, estimate, loss, horizon, allowance, rng)
        budget = budgets.of(shape.draws(width, draw_count(problem.rows, len(loss.size)) // 2, rng))
        own, prices = _errors(budgets, estimate, rows, problem), {**owed, "the draws' higher clip": price}
        errors = rows.errors(problem, budget.draws, budget.covariances)
        found = tally(errors, loss, allowance(budget, price), own, margin)
        assert found.closeness
        details = {"margin": margin * math.sqrt(loss.unit), "draws_bound": sum(found.terms) * loss.unit}
        details |= {key: value * loss.unit for key, value in found.closeness._asdict().items()}
        details["width"] = width
    details |= {"lead_in_rows": budget.first, "draws": len(budget.draws)}
    subject = ESTIMATE_NAMES.get(name, budget.drawn.name)
    grounds = Grounds(
        name, subject, budget.kl, budget.prices | prices, budget.checked, budget.assumed, details
    )
    return sequential_certificate(found, loss, rows, grounds, confidence)


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def clipped_loss(budgets: Budgets, rows: ScoredRows, estimate: Any) -> ClippedLoss:
    """Its size is the lead-in's error, times paid powers of the root of 2 that bring it near the estimate's."""
    reference, problem = budgets.reference, budgets.sample.problem
    guess = reference.error_size
    if rows.horizon > 1:
        lead, every = reference.lead_in, (reference.lead_in.design.skip,) * len(problem.records)
        parts = [ScoredRows(lead.records, every, k, rows.robust) for k in (1, rows.horizon)]
        near, far = (
            part.size(np.concatenate(list(part.errors(lead, reference.best)), axis=1)[0]) for part in parts
        )
        guess = guess * np.where(np.isfinite(far / near) & (far > 0), far / near, 1.0)
    elif isinstance(estimate, str) and not problem.has_gaps:
        return ClippedLoss(*budgets.error_size(math.sqrt(2)))
    return ClippedLoss(
        *paid_rescaling(guess, rows.size(_errors(budgets, estimate, rows, problem)), math.sqrt(2))
    )


def _errors(budgets: Budgets, estimate: Any, rows: ScoredRows, problem: Problem) -> np.ndarray:
    """(rows, ny), where `rows` are those of `problem`."""
    if not isinstance(estimate, str):
        return rows.errors_of(estimate)
    point = budgets.sample.point(estimate, budgets.seed)
    return np.concatenate([block[0] for block in rows.errors(problem, point, point.noise_cov)])


@np.errstate(all="ignore")
def _shape_around(budgets: Budgets, estimate: Any) -> Shape:
    """A given model need not have the fitted structure, so the centre is the nearest one that has."""
    sample, given = budgets.sample, not isinstance(estimate, str)
    point = sample.point("map" if given else estimate, budgets.seed)
    size = np.sqrt(np.abs(np.diag(sample.estimates.noise_cov[0]))) * sample.problem.output_scale
    near = Neighbourhood.about(sample, point, budgets.lead_in, size + 1e-300)
    if given:
        near = near.towards(near.rows.errors_of(estimate))
    return near.shape(budgets)


@np.errstate(all="ignore")
def _pilot(
    budgets: Budgets,
    shape: Shape,
    estimate: Any,
    loss: ClippedLoss,
    horizon: int,
    allowance: Callable[[Budget, float], Allowance],
    rng: np.random.Generator,
) -> tuple[Width, float, float]:
    """The width, the margin and its price that give the lowest bound on draws that are then thrown away."""
    part, problem = shape.near.part, budgets.sample.problem
    rows = ScoredRows.of(part, int(budgets.lead_in * part.rows), horizon)
    own, trials, seed = _errors(budgets, estimate, rows, part), [], rng.integers(2**63)
    unknowns = problem.design.sizes[0] + problem.coordinates.size
    guess = 1.9 * (unknowns / problem.rows) ** 0.3  # a few times the draws' spread
    for width in WIDTHS:
        budget = budgets.of(shape.draws(width, PILOT_PAIRS, np.random.default_rng(seed)))
        errors = list(rows.errors(part, budget.draws))
        for factor, weight in MARGINS.items():
            margin, price = min(factor * guess, math.sqrt(loss.clip)), -math.log(weight)
            bound = tally(errors, loss, allowance(budget, price), own, margin).bound
            trials.append((bound if bound >= 0 else math.inf, width, margin, price))
    return min(trials)[1:]
