"""The bands and errors that the search finds. Each member's value is recomputed here, in NumPy."""

import math
from collections.abc import Callable

import numpy as np

from ....lti.model import Model
from ....lti.predictors import as_predictor, plant_of, shifted
from ....lti.system import LARGE, System, frequency_response, markov, spectral_radius, triangular_factor
from ....model.draws import Draws
from .explorer import Members, SetExplorer
from .extremes import Targets, largest, ranges
from .goals import Anchor, Measure

ON_THE_CIRCLE = 2e-5  # a pole this near to a frequency counts as making the gain there infinite
ENDLESS = 1e6  # times its own size. A parameter that gets this far is taken to be unbounded


def response_range(explorer: SetExplorer, lags: int, summed: bool) -> np.ndarray:
    """The lower and upper limits (2, lags, ny, nu) of the impulse response, or of the step response."""
    delay = min(explorer.problem.design.structure.delay, lags)

    def responses(members: Members) -> np.ndarray:
        taps = markov(plant_of(members.predictors), lags - delay)
        return taps.cumsum(axis=1) if summed else taps

    limits = np.zeros((2, lags, explorer.slices.design.dims.ny, explorer.slices.design.dims.nu))
    if lags > delay:
        measure = Measure.STEP if summed else Measure.IMPULSE
        limits[:, delay:] = _ranges(explorer, measure, responses, np.arange(lags - delay))
    return limits


def gain_range(explorer: SetExplorer, angles: np.ndarray) -> np.ndarray:
    """The limits (2, angles, ny, nu) of the gain at `angles` in radians per sample."""
    return _ranges(
        explorer, Measure.GAIN, lambda members: np.abs(_responses(members, angles, np.inf)), angles
    )


def dc_gain_range(explorer: SetExplorer) -> np.ndarray:
    """The limits (2, 1, ny, nu) of the signed gain. A pole that reaches 1 makes it unbounded on both sides."""
    at = np.zeros(1)
    return _ranges(explorer, Measure.DC_GAIN, lambda members: _responses(members, at, np.nan).real, at)


def parameter_ranges(explorer: SetExplorer, searchable: bool) -> dict[str, np.ndarray]:
    """The limits (2, ...) of each of the user's parameters. Without a search they are those of its prior."""
    design, found, first = explorer.problem.design, {}, 0
    priors = design.structure.priors(design.dims)
    count = sum(math.prod(prior.shape()) for prior in priors.values())
    limits = np.multiply.outer([-np.inf, np.inf], np.ones(count))
    if searchable:
        places = np.arange(count)
        targets = Targets(
            Measure.PARAMETER, lambda members: members.parameters, 0 * places, 0 * places, places
        )
        limits, middle = ranges(explorer, targets), explorer.anchor.parameters
        limits = np.where(
            np.abs(limits - middle) < ENDLESS * (1 + np.abs(middle)), limits, [[-np.inf], [np.inf]]
        )
    for name in explorer.slices.parameters.sites if searchable else priors:
        shape, support = priors[name].shape(), priors[name].support
        own = limits[:, first : (first := first + math.prod(shape))].reshape(2, *shape)
        ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        found[name] = np.clip(own, *map(np.asarray, ends))
    return found


def largest_distance(explorer: SetExplorer, model: Model, of: str) -> float:
    """The largest H2 distance of a member's "plant" or "predictor" from any model's.

    The members have no delay. So the model's inputs are brought forward, and what it does before then is added.
    """
    system, early = as_predictor(model.plant) if of == "plant" else model.predictor, 0.0
    for _ in range(explorer.problem.design.structure.delay):
        system, early = shifted(system, -1), early + (system.D[:, model.ny :] ** 2).sum()
    return math.sqrt(early + _h2_error(explorer, explorer.anchor._replace(predictor=system), of) ** 2)


def largest_error(explorer: SetExplorer, estimate: Draws, of: str) -> float:
    """The largest distance of a member's "parameters", "plant" or "predictor" from the estimate's."""
    anchor = explorer.anchor_at(estimate)
    return _parameter_error(explorer, anchor) if of == "parameters" else _h2_error(explorer, anchor, of)


def _parameter_error(explorer: SetExplorer, anchor: Anchor) -> float:
    def distances(members: Members) -> np.ndarray:
        apart = np.linalg.norm(members.parameters - anchor.parameters, axis=1)
        endless = members.escaped | (apart > ENDLESS * (1 + np.linalg.norm(anchor.parameters)))
        return np.where(endless, np.inf, apart)[:, None]

    return largest(explorer, Targets(Measure.PARAMETER_DISTANCE, distances), anchor)


def _h2_error(explorer: SetExplorer, anchor: Anchor, of: str) -> float:
    """It is infinite if a member's plant is unstable, however little of that pole shows."""
    part = plant_of if of == "plant" else System._make

    def radii(members: Members) -> np.ndarray:
        return spectral_radius(part(members.predictors).A)[:, None]

    def distances(members: Members) -> np.ndarray:
        return _h2_distances(part(members.predictors), part(anchor.predictor))[:, None]

    edge = 1 - ON_THE_CIRCLE
    if of == "plant" and largest(explorer, Targets(Measure.GROWTH, radii), anchor, edge) >= edge:
        return np.inf
    measure = Measure.PLANT_DISTANCE if of == "plant" else Measure.PREDICTOR_DISTANCE
    return largest(explorer, Targets(measure, distances), anchor)


def _ranges(
    explorer: SetExplorer, measure: Measure, table: Callable[[Members], np.ndarray], at: np.ndarray
) -> np.ndarray:
    """`table` gives (members, places, ny, nu)."""
    shape = (len(at), explorer.slices.design.dims.ny, explorer.slices.design.dims.nu)
    if not math.prod(shape):
        return np.zeros((2, *shape))
    place, output, source = np.indices(shape).reshape(3, -1)
    targets = Targets(
        measure, lambda members: table(members).reshape(-1, len(place)), output, source, at[place]
    )
    return np.reshape(ranges(explorer, targets), (2, *shape))


def _responses(members: Members, angles: np.ndarray, at_a_pole: float) -> np.ndarray:
    plants = plant_of(members.predictors)
    apart = np.abs(np.exp(1j * angles)[:, None] - np.linalg.eigvals(plants.A)[:, None]).min(axis=-1)
    return np.where(apart[..., None, None] > ON_THE_CIRCLE, frequency_responses(plants, angles), at_a_pole)


def frequency_responses(plants: System, angles: np.ndarray) -> np.ndarray:
    """(members, angles, ny, nu). The points lie a hair outside the circle, so that no pole is hit exactly."""
    A, B, C, D = (matrix[:, None] for matrix in plants)
    points = (1 + 1e-13) * np.exp(1j * angles)[:, None, None]
    if A.shape[-1] < LARGE:
        return C @ np.linalg.solve(points * np.eye(A.shape[-1]) - A, B) + D
    return np.array([frequency_response(System(*plant), angles) for plant in zip(*plants, strict=True)])


def _h2_distances(systems: System, other: System) -> np.ndarray:
    """By doubling a root of the Gramian, which keeps the digits of a small difference. Infinite if unstable."""
    (count, n), size = systems.A.shape[:2], systems.A.shape[1] + len(other.A)
    power = np.zeros((count, size, size))
    power[:, :n, :n], power[:, n:, n:] = systems.A, other.A
    stable = np.maximum(spectral_radius(systems.A), spectral_radius(other.A) >= 1) < 1 - ON_THE_CIRCLE
    power[~stable] = 0.0
    root = np.concatenate([systems.C, np.broadcast_to(-other.C, (count, *other.C.shape))], axis=-1)
    for _ in range(40):
        root, power = triangular_factor(np.concatenate([root, root @ power], axis=1)), power @ power
        if not np.abs(power).max(initial=0.0) > 1e-17:
            break
    later = root[..., :n] @ systems.B + root[..., n:] @ other.B
    squares = (later**2).sum(axis=(1, 2)) + ((systems.D - other.D) ** 2).sum(axis=(1, 2))
    return np.where(stable, np.sqrt(squares), np.inf)
