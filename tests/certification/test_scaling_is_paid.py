"""A fit is scaled by the whole record. A certified predictor must be the same whatever that scaling was."""

from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
from helpers import draws_at
from plants import TWO_BY_TWO, record_of, with_holes

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budget
from bayes_sysid.certification.budget.transfer import transfer
from bayes_sysid.certification.scored_rows import ScoredRows
from bayes_sysid.core.draws import Draws
from bayes_sysid.data.scaling import Scaling
from bayes_sysid.inference.arguments import build_problem


def test_across_gaps_with_a_missing_history_and_noise_near_its_floor():
    record = with_holes(record_of(TWO_BY_TWO, 60), 0.2)
    y = record.y.copy()
    y[1] = np.nan
    problem = build_problem(bs.ARX(2, 1), bs.Data(y, record.u, gaps="keep"), disturbance="coloured")
    problem = replace(
        problem, given=replace(problem.given, observation=replace(problem.observation, floor=0.1))
    )
    lead = problem.taught(scaling=Scaling(problem.scaling.center + 1, problem.scaling.scale * [9, 0.2, 3, 1]))
    rng, rows = np.random.default_rng(0), ScoredRows.of(problem, 0)
    x, coefficients = (
        0.3 * rng.normal(size=(2, n)) for n in (problem.coordinates.size, problem.design.count)
    )
    with jax.enable_x64(True):
        draws = draws_at(problem, x, coefficients)
        moved = transfer(problem, lead, draws)
        budget = Budget(SimpleNamespace(problem=problem), SimpleNamespace(lead_in=lead), None, moved, 0.0, {})
        expected = next(rows.errors(lead, Draws(moved.params, moved.coefficients, draws.noise_cov)))
        np.testing.assert_allclose(next(rows.errors(problem, draws, budget.covariances)), expected, atol=1e-6)
        assert np.abs(next(rows.errors(problem, draws)) - expected).max() > 1e-3
