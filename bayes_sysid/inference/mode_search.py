"""The search for a problem's modes, from guesses and from random starts."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..core.draws import Draws
from ..core.observations import NOISE_COUPLING, NOISE_SCALE
from ..core.offers import LAG_SUMS, RECURSION, Guessing, ManyModes
from ..core.problem import Problem
from ..core.protocols import Params
from ..errors import DataError
from ..runtime.batches import take_rows
from ..sampling.density import Objective, objective
from ..sampling.gauss_newton import descend_by_curvature
from ..sampling.modes import Mode, descend_from, find_modes, modes_among
from ..solvers.choice import build_solver
from ..solvers.scan import Solver
from .straightening import mode_near

ROUNDING_LIMIT = 0.01  # nats
INITIAL = "initial states"  # the entry of a hint that has them


class Exploration(NamedTuple):
    problem: Problem
    evaluator: str
    solver: Solver
    modes: list[Mode]

    def at(self, x: np.ndarray) -> Draws:
        """The model there, without its noise covariance."""
        point = self.solver.points(x[None])
        return Draws(point.params, point.drawn, np.zeros(1))

    @property
    def best(self) -> Draws:
        return self.at(self.modes[0].x)

    @property
    def model(self) -> Any:
        """The same in the user's units."""
        return self.problem.models(self.solver.draws(self.solver.points(self.modes[0].x[None])))[0]

    @property
    def best_mode_twice(self) -> Draws:
        """The MAP and the MEP of pooled modes. Their mean is no model of the same structure, and the pool has it."""
        x = min(self.modes, key=lambda mode: mode.potential).x
        return self.solver.draws(self.solver.points(np.array([x, x])))

    def hints(self, most: int) -> list[Params]:
        """The parameters of so many modes. Where the modes are pooled, those of all, with their initial states."""
        design, points = self.problem.design, (take_rows(self.at(mode.x), 0) for mode in self.modes)
        if not isinstance(design.structure, ManyModes):
            return [point.params for point in islice(points, most)]
        return [own.params | {INITIAL: design.split(own.coefficients).initial} for own in points]

    def errors(self) -> Iterator[np.ndarray]:
        """Its scaled errors (rows, ny), a stretch at a time."""
        return (block[0] for block in self.problem.residuals(self.best))


def search_complete(
    problem: Problem, rng: np.random.Generator, solver: Solver | None = None, briefly: bool = False
) -> Exploration:
    """For a problem that needs no filter across gaps."""
    evaluator = problem.design.evaluator
    solver = solver or build_solver(problem, evaluator)
    modes = search(problem, solver, rng, [], briefly)
    # Lag sums lose digits by cancellation when there is very little noise. Then go by the rows instead.
    exact = evaluator != LAG_SUMS or modes and _rounding_error(problem, solver, modes[0].x) < ROUNDING_LIMIT
    if not exact:
        evaluator, solver = RECURSION, build_solver(problem, RECURSION)
        modes = search(problem, solver, rng, modes, briefly)
    return Exploration(problem, evaluator, solver, require_modes(modes))


def search(
    problem: Problem, solver: Solver, rng: np.random.Generator, earlier: list[Mode], briefly: bool = False
) -> list[Mode]:
    """From the best `earlier` modes, the structure's own guesses, and random parameters: `briefly`, just one."""
    design, coordinates, f = problem.design, problem.coordinates, objective(solver)
    if not solver.size:
        return [Mode(np.zeros(0), f(np.zeros(0))[0], np.zeros((0, 0)))]
    unrestrained = solver.changed(restrained=False) if solver.has_edge else solver
    suffice = problem.learned.hints_suffice
    guesses = [{}] if suffice else [{}, *design.starts(problem.samples())]
    # Across many gaps a coloured disturbance becomes a slow one, which has other sites.
    hints = [{name: hint[name] for name in hint.keys() & coordinates.sites} for hint in problem.learned.hints]
    hinted = [np.pad(coordinates.pack(hint), (0, solver.size - coordinates.size)) for hint in hints]
    starts = [np.pad(coordinates.pack(guess), (0, solver.size - coordinates.size)) for guess in guesses]
    starts = [x for x in starts if (np.abs(x) < 1e100).all()]
    has_grid = isinstance(design.structure, Guessing) and design.structure.searches_a_grid
    from_grid = starts[1:] if has_grid else []
    starts = [*(mode.x for mode in earlier[:2]), *hinted, *starts]

    def scatter() -> np.ndarray:
        return rng.standard_normal(solver.size) * (np.arange(solver.size) < coordinates.size)

    def descend(start: np.ndarray) -> tuple[float, np.ndarray]:
        x = with_matching_noise(problem, objective(unrestrained), start)
        if any(start is guess for guess in from_grid):
            # While the noise model is still wrong, a long step downhill could leave the valley that the grid found.
            x = downhill(problem, unrestrained, x, tuple(guesses[-1]))[1]
        elif design.structure.is_curved and any(start is hint for hint in hinted):
            # A hint lacks the initial states, so those are found first.
            x = downhill(problem, unrestrained, x, tuple(design.default_priors()))[1]
        value, x = downhill(problem, unrestrained, x)
        if not solver.has_edge:
            return value, x
        if design.prior.knowledge and not np.isfinite(f(x)[0]):  # pull each quantity into its prior's support
            x = downhill(problem, solver.changed(restrained=False, pull=1e4), x)[1]
        return downhill(problem, solver, _made_stable(solver, x) if problem.stable else x)

    if suffice and (modes := modes_among([descend(starts[0])], partial(mode_near, solver))):
        return modes
    multimodal = design.states > 0 and not briefly
    return find_modes(descend, starts, scatter, multimodal, partial(mode_near, solver), len(from_grid))


def downhill(
    problem: Problem, solver: Solver, x: np.ndarray, held: tuple[str, ...] = ()
) -> tuple[float, np.ndarray]:
    """The potential and the point at the end of a descent, in which the `held` sites stay as they are."""
    f, mask = objective(solver), problem.coordinates.mask(held)
    if not problem.design.structure.is_curved:
        return descend_from(_holding(f, mask), x, problem.rows)
    free = np.setdiff1d(np.arange(solver.size), np.flatnonzero(mask))
    return descend_by_curvature(f, solver.curvature, x, problem.rows, free)


def _holding(f: Objective, held: np.ndarray) -> Objective:
    """f with no slope along the coordinates under the mask, so that a descent leaves them as they are."""

    def partly(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = f(x)
        gradient[np.flatnonzero(held)] = 0.0
        return value, gradient

    return partly


def require_modes(modes: list[Mode]) -> list[Mode]:
    if not modes or not np.isfinite(modes[0].potential):
        raise DataError(
            "The loss is not finite at any starting point. Check the record for extreme values, the "
            "`inverse_temperature`, and that a grey box's priors give predictors that do not diverge, "
            "and stable plants if that is required. With `priors`, check that the model can meet them."
        )
    return modes


def with_matching_noise(problem: Problem, f: Objective, x: np.ndarray) -> np.ndarray:
    """Set the noise to the residuals' size, which the gradient reveals: dU / d ln(s) = N - squares / s^2."""
    site, x = problem.coordinates.sites.get(NOISE_SCALE), x.copy()
    if site is not None:
        if problem.design.dims.ny > 1:
            x[problem.coordinates.sites[NOISE_COUPLING].place] = 0.0
        for _ in range(3):
            ratio = 1 - f(x)[1][site.place] / site.scale / np.maximum(problem.counts, 1)
            x[site.place] += np.log(np.maximum(ratio, 1e-3)) / 2 / site.scale
        if not site.gaussian:  # the user's own prior may end short of that size
            x[site.place] = np.clip(x[site.place], -6.0, 4.0)
    return x


def _made_stable(solver: Solver, x: np.ndarray) -> np.ndarray:
    """x with the coefficients of past outputs shrunk until the plant is stable."""
    shrink = np.r_[0.0, np.geomspace(1e-4, 1, 25)][:, None] * solver.design.fed_back
    trials, coefficients = np.tile(x, (len(shrink), 1)), solver.points(x[None]).drawn * (1 - shrink)
    standardized = solver.points(trials, coefficients=coefficients).standardized
    trials[:, solver.design.prior.coordinates.size :] = standardized
    return trials[np.argmin(np.nan_to_num(solver.potentials(trials), nan=np.inf))]


def _rounding_error(problem: Problem, solver: Any, x: np.ndarray) -> float:
    """The larger of an estimate, and the difference found by computing the same squares from the rows."""
    point = solver.points(x[None])
    whitener = np.asarray(solver.whitener_at(take_rows(point.params, 0)))
    errors = problem.residuals(Draws(point.params, point.mean, np.zeros(1)))
    squares = sum(((np.nan_to_num(block[0]) @ whitener.T) ** 2).sum() for block in errors)
    return float(np.max([point.rounding[0], abs(squares - point.squares[0]) / 2]))
