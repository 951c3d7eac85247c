"""A floor under the noise of outputs that nearly duplicate each other.

The likelihood weighs each combination of the outputs by the inverse of its noise. If one has next to none, a model
with too few states spends them all on that combination, and predicts every output worse.
"""

from collections.abc import Iterable

import numpy as np

from ..core.floor import takes_a_floor
from ..core.problem import Problem
from ..solvers.choice import rough_errors

FLOOR = 0.3  # of each output's own error
QUIET = 0.1  # of the outputs' errors. A combination of them with less noise than this may need the floor
WORTH = 0.05  # the least share by which the floor must lower the outputs' squared errors, beyond chance
EXACT = 1e-6  # of an output's scale. Smaller errors are as good as none


def may_need_floor(problem: Problem) -> bool:
    """From a rough model, before any search."""
    design = problem.design
    if not takes_a_floor(design) or design.disturbance:
        return False
    if not problem.observation.loss.quadratic or problem.has_gaps:
        return False
    return quietest_combination(problem)[0] < QUIET


def quietest_combination(problem: Problem) -> tuple[float, np.ndarray]:
    """Its deviation and its weights, if each output's rough errors have the deviation 1."""
    ny = problem.design.dims.ny
    errors = rough_errors(problem.samples(), ny)
    if len(errors) <= ny:
        return 1.0, np.ones(ny)
    sized = errors / np.maximum(np.linalg.norm(errors, axis=0), 1e-300)
    _, sizes, axes = np.linalg.svd(sized, full_matrices=False)
    return float(sizes[-1]), axes[-1]


def error_sizes(problem: Problem, errors: Iterable[np.ndarray]) -> np.ndarray:
    """Each output's root mean square, from stretches (rows, ny) with NaN in the gaps."""
    return np.sqrt(sum(np.nansum(block**2, axis=0) for block in errors) / np.maximum(problem.counts, 1))


def floor_helps(problem: Problem, without: np.ndarray, with_floor: np.ndarray) -> bool:
    """From the two fits' `error_sizes`.

    A structure that holds the true predictor is best for every output under any weights. The floor can then gain
    only by fitting noise, which is worth about one row for each parameter.
    """
    chance = 2 * (problem.design.count + problem.coordinates.size) / problem.counts.sum()
    return bool(2 * np.log((without + EXACT) / (with_floor + EXACT)).mean() > WORTH + chance)
