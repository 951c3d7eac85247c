"""What a first model of a messy record says of its spikes, and of the values in its gaps."""

import numpy as np

from ..data.scaling import Scaling
from ..lti.model import Model
from ..lti.spikes import all_spikes, expected_outputs, far_outside, plain_spikes
from ..model.problem import Problem

MOST_INPUT_SPIKES = 0.02  # of the rows. More are the input's own nature, as with rain
WILD = 30.0  # deviations of an output. A model that puts a missing value so far out is no guide


def with_output_spikes(problem: Problem, model: Model, thorough: bool) -> Problem:
    """Unless `thorough`, only the plain ones are set aside, which a model that they spoilt can still show."""
    ny, masks = problem.design.dims.ny, []
    for record, cleaned, mask in zip(problem.records, problem.cleaned, problem.spike_masks, strict=True):
        logged = cleaned._with_outputs(record.y)
        found = mask[:, :ny] | plain_spikes(model, cleaned) if len(record) else mask[:, :ny]
        masks.append(
            np.hstack([all_spikes(model, logged, found) if thorough and len(record) else found, mask[:, ny:]])
        )
    return _with_spikes(problem, masks)


def with_input_spikes(problem: Problem) -> Problem:
    """With the inputs' far-out values set aside, whether or not the plant really received them."""
    ny, masks = problem.design.dims.ny, problem.spike_masks
    if problem.design.dims.nu:
        inputs = np.vstack([record.u for record in problem.records])
        far = np.column_stack([far_outside(column) for column in inputs.T])
        parts = np.split(
            far & (far.mean(axis=0) <= MOST_INPUT_SPIKES), np.cumsum([len(mask) for mask in masks])
        )
        masks = [np.hstack([mask[:, :ny], part]) for mask, part in zip(masks, parts[:-1], strict=True)]
    return _with_spikes(problem, masks)


def with_guide(problem: Problem, model: Model, rng: np.random.Generator) -> Problem:
    """With one draw of the missing outputs under `model`.

    The fewer were measured, the nearer it stays to their mean. Its made-up noise would drown what they say.
    """
    guide, root = [], np.linalg.cholesky(model._feedback[1].cov) * problem.counts.mean() / problem.rows
    measured = np.vstack([record.y for record in problem.cleaned])
    middle, reach = np.nanmean(measured, axis=0), WILD * np.nanstd(measured, axis=0)
    for record in problem.cleaned:
        missing, noise = np.isnan(record.y), rng.standard_normal(record.y.shape) @ root.T
        drawn = expected_outputs(model, record, noise)[0] if missing.any() else record.y
        if not (np.abs(drawn - middle) <= reach)[missing].all():
            return problem.taught(guide=None)
        guide.append(drawn[missing])
    return problem.taught(guide=tuple(guide))


def _with_spikes(problem: Problem, masks: list[np.ndarray]) -> Problem:
    """The same problem if they are those that it has. Otherwise it is scaled anew, without them."""
    if all(map(np.array_equal, masks, problem.spike_masks)):
        return problem
    problem = problem.taught(
        spikes=tuple(map(np.argwhere, masks)) if any(map(np.any, masks)) else (), guide=None
    )
    if problem.design.structure.physical:
        return problem
    center, scale = vars(Scaling.of([r for r in problem.cleaned if len(r)], problem.design.centered)).values()
    return problem.taught(scaling=Scaling(center, np.where(scale > 0, scale, problem.scaling.scale)))
