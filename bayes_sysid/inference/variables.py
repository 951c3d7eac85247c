"""What `idata` holds of each draw: its sites, its matrices and its responses."""

from dataclasses import replace

import jax
import numpy as np

from ..core.derived import Derived
from ..core.design import Design
from ..core.draws import Draws
from ..core.problem import Problem
from ..core.protocols import Params
from ..lti.delays import realised
from ..lti.predictors import plant_of
from ..runtime.batches import map_rows

STEP_POINTS = 64
MAX_STEP_LAGS = {True: 2**20, False: 2**13}  # by whether a state allows long leaps
MAX_MATRIX_ENTRIES = 4 * 10**6
SETTLED = 0.005  # of the response's largest value


def draw_variables(problem: Problem, draws: Draws, lags: range) -> dict[str, np.ndarray]:
    design, derived, found = problem.design, problem.derived(draws), problem.quantities(draws)
    taken = {*draws.params, *design.structure.quantities}
    if design.count:
        found |= {"coefficients": draws.coefficients} | problem.sites(draws)
    found |= own_quantities(design, draws)
    more: dict[str, np.ndarray] = {}
    with np.errstate(all="ignore"):
        if lags:
            more |= {} if "impulse_response" in found else {"impulse_response": derived.impulse_response()}
            more |= {} if design.structure.integrates else {"dc_gain": dc_gains(problem, draws)}
            more["step_response"] = derived.step_response(lags)
        if design.has_poles:
            more |= _matrices(problem, derived)
            parts = np.array_split(np.arange(len(draws)), 1 + len(draws) // 500)
            more["poles"] = np.concatenate([problem.derived(draws.take(part)).poles() for part in parts])
    return found | {name: values for name, values in more.items() if name not in taken and values.size}


def step_lags(problem: Problem, draws: Draws) -> range:
    """Evenly spaced lags, up to one by which 19 in 20 of the stable draws have settled."""
    if not len(impulse := problem.impulse_lags):
        return range(0)
    design, first = problem.design, int(impulse[0])
    if not design.has_poles:
        return range(first, int(impulse[-1]) + 1)
    if design.structure.integrates:
        return range(first, int(impulse[-1]) + 1, 1 + int(impulse[-1]) // STEP_POINTS)
    some = draws.spread_out(100)
    some = some.take(~problem.unstable(some))
    lags = range(first, first + STEP_POINTS)
    if len(some):
        derived, final = problem.derived(some), dc_gains(problem, some)[:, None]
        while lags.stop < MAX_STEP_LAGS[design.states > 0]:
            steps = derived.step_response(lags)
            late = np.abs(steps - final)[:, -STEP_POINTS // 4 :] <= SETTLED * np.abs(steps).max(
                axis=1, keepdims=True
            )
            if late.all(axis=(1, 2, 3)).mean() >= 0.95:
                break
            lags = range(first, first + 2 * lags.step * STEP_POINTS, 2 * lags.step)
    return lags


def dc_gains(problem: Problem, draws: Draws) -> np.ndarray:
    try:
        return problem.derived(draws).dc_gain()
    except np.linalg.LinAlgError:  # an exact integrator, whose gain is infinite
        return np.array([model.dc_gain() for model in problem.models(draws)])


def _matrices(problem: Problem, derived: Derived) -> dict[str, np.ndarray]:
    """Those of `Posterior.models`, unless a long delay or many lags make them too large."""
    design, (sy, su) = problem.design, np.split(problem.scaling.scale, [problem.design.dims.ny])
    first = replace(derived.draws.take([0]), noise_cov=np.eye(len(sy))[None])  # a prior's draw may have none
    if design.readings:  # their sizes differ with the dead time
        return {}
    if len(derived.draws) * problem.models(first)[0].order ** 2 > MAX_MATRIX_ENTRIES:
        return {}
    predictor = realised(design.delayed_predictor(derived.template, derived.own))
    (A, B, C, D), K = plant_of(predictor), predictor.B[..., : len(sy)]
    return {"A": A, "B": B / su, "C": sy[:, None] * C, "D": sy[:, None] * D / su, "K": K / sy}


def own_quantities(design: Design, draws: Draws) -> dict[str, np.ndarray]:
    """Those that the user's structure derives from its parameters."""
    return map_rows(_own_quantities, design, draws.params, light=True) if design.structure.quantities else {}


def _own_quantities(design: Design, params: Params) -> dict[str, jax.Array]:
    return design.structure.prior_terms(params).quantities
