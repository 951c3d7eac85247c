"""Plausible values for the gaps of a record, from a first model of it."""

import numpy as np

from ..core.problem import Problem
from ..data.missing import held
from ..data.record import Data
from ..lti.across_gaps import left_out
from ..lti.model import Model

WILD = 30.0  # deviations of an output. A model that puts a missing value so far out is no guide
STATE_ROWS = 2048


def with_guide(problem: Problem, model: Model, rng: np.random.Generator) -> Problem:
    """With one draw of the missing outputs under `model`.

    The fewer were measured, the nearer it stays to their mean. Its made-up noise would drown what they say.
    """
    guide, root = [], np.linalg.cholesky(model.noise_model.cov) * problem.counts.mean() / problem.rows
    measured = np.vstack([record.y for record in problem.cleaned])
    middle, reach = np.nanmean(measured, axis=0), WILD * np.nanstd(measured, axis=0)
    for record in problem.cleaned:
        missing, noise = np.isnan(record.y), rng.standard_normal(record.y.shape) @ root.T
        drawn = expected_outputs(model, record, noise)[0] if missing.any() else record.y
        if not (np.abs(drawn - middle) <= reach)[missing].all():
            return problem.taught(guide=None)
        guide.append(drawn[missing])
    return problem.taught(guide=tuple(guide))


def expected_outputs(
    model: Model, record: Data, noise: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each output given all other measured ones.

    With a draw of the innovations as `noise`, the means in the gaps are a draw of what is missing there.
    """
    full = record._with_outputs(held(record.y))
    errors = full.y - model.predict(full, 1, model.start_from(record[:STATE_ROWS]))
    apart, variance = left_out(model.noise_model, errors - noise, ~np.isnan(record.y))
    return full.y - apart, variance
