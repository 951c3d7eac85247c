"""The search and the draws for a structure with many modes that predict alike, as a network has (docs/nonlinear.md).

Least squares on the errors in simulation finds the modes, from many starts. The solver then carries each to the
mode of the posterior itself, and the draws come in equal shares from Gaussians about those.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..core.given import Learned
from ..core.losses import Quadratic
from ..core.observations import NOISE_SCALE, Noise
from ..core.offers import Guess
from ..core.problem import Problem
from ..core.structure import Coefficients
from ..data.scaling import Scaling
from ..errors import DataError
from ..least_squares.rows import MOST_ROWS, liveliest_places
from ..runtime.threads import in_threads
from ..runtime.waiting import limited, time_is_up
from ..sampling.curved_gaussian import draws_near, narrowed_mode
from ..sampling.density import objective
from ..sampling.diagnostics import Diagnostics
from ..sampling.gauss_newton import descend_by_curvature
from ..sampling.mixture import Mixture
from ..sampling.modes import Mode
from ..search.nonlinear.blend import Blend, Fits
from ..search.nonlinear.descent import Descent
from ..search.nonlinear.starts import best_fits, held_out, missed_by
from ..solvers.choice import build_solver
from ..solvers.scan import Solver
from .calls import fit_call
from .designs import Layout, design_of
from .mode_search import INITIAL, Exploration, require_modes, with_matching_noise
from .pool import DRAWS, Member, Pool
from .sample import Sample

WORK = 2 * 10**8  # the turns of a descent, times the size of the table of slopes
TURNS = 10, 40  # their fewest and their most
NEARLY_WHITE = 1.5  # a widening that is not worth making
COMPARED = 40  # draws from each start


def searched_places(problem: Problem) -> list[tuple[int, slice]]:
    """Each record's number and its rows. All of them, unless there are very many."""
    records = problem.cleaned
    if sum(map(len, records)) > MOST_ROWS:
        return liveliest_places(records, Scaling.of([record for record in records if len(record)]))
    return [(index, slice(0, len(record))) for index, record in enumerate(records) if len(record)]


def plain_part(problem: Problem, places: Sequence[tuple[int, slice]]) -> Problem:
    """On those rows, with white Gaussian noise and the structure's own prior."""
    plain = {"observation": Noise(Quadratic()), "disturbance": "white", "robust": False, "offset": False}
    given = replace(problem.given.settled(problem.picks).without_advice(), **plain)  # type: ignore[arg-type]
    records = tuple(problem.cleaned[index][rows] for index, rows in places)
    return Problem(given, {}, design_of(given, Layout.of(records)), records, Learned(problem.scaling))


def with_starts(problem: Problem, rng: np.random.Generator) -> Problem:
    """With the best fits from many starts as its hints, unless it has those already."""
    if problem.learned.hints_suffice:
        return problem
    places = searched_places(problem)
    descent = Descent.of(plain_part(problem, places))
    if not (fits := best_fits(descent, rng)):
        raise DataError(
            "The model's errors are not finite at any start. Check the record for extreme values."
        )
    errors = missed_by([held_out(descent, fits)], [1.0])
    return hinted(problem, places, list(map(descent.guess, fits)), fits[0].widening, errors)


def hinted(
    problem: Problem,
    places: Sequence[tuple[int, slice]],
    fits: Sequence[Guess],
    widening: float,
    errors: np.ndarray,
) -> Problem:
    """With `fits` to those places, and the size of their held-out `errors`. A given disturbance bars a widening."""
    hints = []
    for params, initial in fits:
        states = np.zeros((len(problem.records), initial.shape[1]))
        for (index, rows), own in zip(places, initial, strict=True):
            states[index] = own * (rows.start == 0)
        hints.append({**params, INITIAL: states})
    may_widen = problem.given.calibrated or problem.given.disturbance is None
    widening = widening if may_widen and widening > NEARLY_WHITE else 1.0
    return problem.taught(hints=tuple(hints), hints_suffice=True, widening=widening, held_out_errors=errors)


def search_from_hints(problem: Problem, rng: np.random.Generator) -> Exploration:
    """Each hint leads to a mode of its own. The prior's scales stay as the evidence has set them."""
    if problem.design.disturbance:
        problem = problem.taught(widening=1.0)
    design, coordinates = problem.design, problem.coordinates
    solver = build_solver(problem, design.evaluator)
    f, turns = objective(solver), int(np.clip(WORK / (problem.outputs.size * solver.size), *TURNS))
    held = tuple(set(design.structure.hyperparameters) - design.prior.given.keys())

    def descended(x: np.ndarray, held: tuple[str, ...], turns: int) -> np.ndarray:
        free = np.setdiff1d(np.arange(solver.size), np.flatnonzero(coordinates.mask(held)))
        x = with_matching_noise(problem, f, x)
        return descend_by_curvature(f, solver.curvature, x, problem.rows, free, turns, 1e-4)[1]

    def mode_from(job: tuple[dict[str, np.ndarray], np.random.Generator]) -> Mode | None:
        x = descended(_point_of(problem, solver, job[0]), tuple(design.default_priors()), TURNS[0] // 2)
        x = descended(x, held, turns)
        if not np.isfinite(curvature := solver.curvature(x)).all():
            return None
        masks = (np.pad(coordinates.mask(names), (0, design.count)) for names in (held, (NOISE_SCALE,)))
        return narrowed_mode(solver.potentials, x, curvature, job[1], *masks)

    hints = problem.learned.hints
    modes = filter(None, in_threads(mode_from, zip(hints, rng.spawn(len(hints)), strict=True)))
    finite = [mode for mode in modes if np.isfinite(mode.potential)]
    return Exploration(problem, design.evaluator, solver, require_modes(finite))


def _point_of(problem: Problem, solver: Solver, hint: dict[str, np.ndarray]) -> np.ndarray:
    """A value that the user's own prior rules out starts in the middle of that prior."""
    design, sites = problem.design, problem.design.prior.sites
    allowed = {name: own for name, own in hint.items() if name in sites and np.all(sites[name].support(own))}
    x, initial = problem.coordinates.pack(allowed), np.pad(hint[INITIAL], ((0, 0), (design.noise_states, 0)))
    coefficients = design.join(Coefficients(np.zeros(0), np.zeros(design.dims.ny), initial))
    return np.r_[x, solver.points(x[None], coefficients=coefficients[None]).standardized[0]]


def sample_of_starts(found: Exploration, chains: int, count: int, rng: np.random.Generator) -> Sample:
    """The draws of each mode follow each other."""
    problem, evaluator, solver, modes = found
    counts = list(map(len, np.array_split(np.arange(chains * count), len(modes))))
    timed_out = time_is_up()
    with limited(None):
        each = [
            draws_near(solver.potentials, mode, size, rng) for mode, size in zip(modes, counts, strict=True)
        ]
    points = solver.points(np.vstack(each))
    flat = solver.draws(points)
    diagnostics = Diagnostics(
        r_hat=_disagreement(found, each),
        ess=float(len(flat)),
        divergences=None,
        transitions=0,
        worst="the predictions",
        modes=len(modes),
        unstable_share=0.0,
        evaluator=evaluator,
        timed_out=timed_out,
        source="starts",
    )
    proposal = Mixture.of(np.ones(len(modes)), [mode.x for mode in modes], [mode.factor for mode in modes])
    statistics = {"lp": -points.potential.reshape(chains, count)}
    return Sample(
        problem,
        flat.in_chains(chains),
        found.best_mode_twice,
        statistics,
        diagnostics,
        proposal,
        {},
        built_solver=solver,
    )


def _disagreement(found: Exploration, each: list[np.ndarray]) -> float:
    """A prediction's spread under all starts over that under one, at the worst output. NaN for one start."""
    if len(each) == 1:
        return np.nan
    first = found.problem.head(min(found.problem.rows, MOST_ROWS))
    draws = [found.solver.draws(found.solver.points(x[:COMPARED])) for x in each]
    errors = [np.ma.masked_invalid(np.concatenate(list(first.residuals(own)), axis=1)) for own in draws]
    means = np.ma.array([own.mean(axis=0) for own in errors])
    within = np.ma.array([own.var(axis=0) for own in errors]).mean(axis=(0, 1)) + (means**2).mean(axis=(0, 1))
    return float(np.sqrt(1 + means.var(axis=0, ddof=1).mean(axis=0) / (within + 1e-300)).max())


def with_mean_of_modes(sample: Sample, found: Exploration) -> Sample:
    """As a pool of one member, which has the mean of its modes and the size of their held-out errors.

    If a disturbance would have spoilt the plant, the draws get that of the mean's errors.
    """
    problem, solver = found.problem, found.solver
    centres = solver.draws(solver.points(np.array([mode.x for mode in found.modes])))
    mean = Blend.of(problem, [Fits.of(problem, centres)], [1.0], sample.estimates.noise_cov[0])
    member = Member(problem.design.structure.words, 1.0, fit_call(problem))
    draws = Fits.of(problem, sample.draws.spread_out(DRAWS)) if problem.learned.misfit else None
    return replace(sample, pool=Pool((member,), (draws,), mean, problem.learned.held_out_errors))
