"""The bands and errors that the search finds. Each member's value is recomputed here, in NumPy."""

import math
from collections.abc import Callable

import numpy as np

from ....core.draws import Draws
from ....lti.delays import Delayed, delayed_markov, delayed_response
from ....lti.model import Model
from ....lti.predictors import as_predictor, delayed_plant, shifted
from ....lti.system import LARGE, System, frequency_response, spectral_radius, triangular_factor
from .explorer import Members, SetExplorer
from .extremes import Targets, largest, ranges
from .goals import Anchor, Measure

ON_THE_CIRCLE = 2e-5  # a pole this near to a frequency counts as making the gain there infinite
ENDLESS = 1e6  # times its own size. A parameter that gets this far is taken to be unbounded


def shared_delay(explorer: SetExplorer) -> int:
    """The one that all inputs have, and that the members lack."""
    return int(np.min(explorer.problem.design.structure.delay))


def response_range(explorer: SetExplorer, lags: int, summed: bool) -> np.ndarray:
    """The lower and upper limits (2, lags, ny, nu) of the impulse response, or of the step response."""
    delay = min(shared_delay(explorer), lags)

    def responses(members: Members) -> np.ndarray:
        taps = delayed_markov(delayed_plant(members.predictors), lags - delay)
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
    priors, readings = design.default_priors(), design.readings
    shapes = {name: present.shape for name, present in readings.items()} or {
        name: priors[name].shape() for name in (explorer.slices.parameters.sites if searchable else priors)
    }
    count = sum(map(math.prod, shapes.values()))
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
    for name, shape in shapes.items():
        support = priors[name].support if name in priors else None
        own = limits[:, first : (first := first + math.prod(shape))].reshape(2, *shape)
        ends = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        found[name] = np.clip(own, *map(np.asarray, ends))
        if (
            name in readings
        ):  # a dead time's search ends where its prior does, and that is no limit of the set's
            found[name][1] = np.where(
                own[1] < 0.99 * np.asarray(ends[1]), own[1], 1.0 if name == "damping" else np.inf
            )
            found[name] = np.maximum(found[name], -np.inf if name in ("gain", "zero") else 0.0)
            found[name] = np.where(readings[name], found[name], 0.0)
    return found


def largest_distance(explorer: SetExplorer, model: Model, of: str) -> float:
    """The largest H2 distance of a member's "plant" or "predictor" from any model's.

    The members lack the shared delay. So the model's inputs are brought forward, and what it does before then is added.
    """
    system, early = as_predictor(model.plant) if of == "plant" else model.predictor, 0.0
    for _ in range(shared_delay(explorer)):
        system, early = shifted(system, -1), early + (system.D[:, model.ny :] ** 2).sum()
    anchor = explorer.anchor._replace(predictor=Delayed.none(system, model.nu))
    return math.sqrt(early + _h2_error(explorer, anchor, of) ** 2)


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
    part = delayed_plant if of == "plant" else Delayed._make

    def radii(members: Members) -> np.ndarray:
        return spectral_radius(part(members.predictors).system.A)[:, None]

    def distances(members: Members) -> np.ndarray:
        (early, later), (other_early, other) = _beyond_the_delays(
            part(members.predictors), part(anchor.predictor)
        )
        apart = np.sqrt(((early - other_early) ** 2).sum(axis=(1, 2, 3)))
        return np.hypot(apart, _h2_distances(later, other))[:, None]

    edge = 1 - ON_THE_CIRCLE
    if explorer.problem.design.structure.integrates:
        return np.inf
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
    plants = delayed_plant(members.predictors)
    apart = np.abs(np.exp(1j * angles)[:, None] - np.linalg.eigvals(plants.system.A)[:, None]).min(axis=-1)
    return np.where(apart[..., None, None] > ON_THE_CIRCLE, frequency_responses(plants, angles), at_a_pole)


def frequency_responses(plants: Delayed, angles: np.ndarray) -> np.ndarray:
    """(members, angles, ny, nu). The points lie a hair outside the circle, so that no pole is hit exactly."""
    A, B, C, D = (matrix[:, None] for matrix in plants.system)
    points = (1 + 1e-13) * np.exp(1j * angles)[:, None, None]
    if A.shape[-1] < LARGE:
        own = C @ np.linalg.solve(points * np.eye(A.shape[-1]) - A, B) + D
    else:
        own = np.array(
            [frequency_response(System(*plant), angles) for plant in zip(*plants.system, strict=True)]
        )
    return delayed_response(plants, angles, own)


def _beyond_the_delays(*systems: Delayed) -> list[tuple[np.ndarray, System]]:
    """For each, its taps up to the longest delay of any, and the system without delays that has its later ones."""
    longest, found = max(int(delayed.rows.max(initial=0)) for delayed in systems), []
    for delayed in systems:
        (A, B, C, D), lags = delayed.system, delayed.lags[..., None, :]
        state, taps = 0 * B, []
        for lag in range(longest + 1):
            taps.append((C @ state + D * (lags == lag)) @ delayed.gather)
            state = A @ state + B * (lags == lag)
        found.append((np.stack(taps, axis=-3), System(A, state @ delayed.gather, C, 0 * taps[0])))
    return found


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
