"""`monitor`: from a new record to what has moved, and to what that does to a loop (docs/monitoring.md)."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...checks.linear import require_linear_draws, source_of, steady_point
from ...cleaning.faults import find_faults
from ...data.record import Data, matched
from ...data.repairs import repaired
from ...errors import DataError, NotApplicableError, require_number
from ...inference.faults import fault_places
from ...inference.linearised import Linearised
from ...inference.posterior import Posterior, main_model, sample_of
from ...lti.model import Model
from ...lti.nyquist import encircles_nothing, pole_turns
from ...lti.system import System, frequency_response
from ..controllers import as_controller
from ..margins import sensitivities
from ..pid import USUAL_LIMIT
from ..pid_search import angles_for, stacked_poles
from ..steps import Steps, extended
from .output import Noise, Output, Story, response_to
from .paths import CAUSES, Path
from .result import FAR, Change, Move
from .search import all_sizes, explained

DRAWS = 100
FEWEST_VALUES, MOST_ROWS = 40, 10**5
Z = 1.645  # deviations to either side, in a 90% interval
MATTERS = 0.15  # the least size of a path's move that is named
TOLD = 0.3  # a path that did not move is called the same if its interval lies within this
OFFSET = 2.5  # deviations of the level's doubt and of the whole disturbance, beyond which it has moved
NOISIER = 1.5  # the least factor by which the noise is said to move


class Found(NamedTuple):
    """For the output numbered `i`. `sizes` and their `cov` are the estimate if all may have moved."""

    i: int
    output: Output
    story: Story
    sizes: np.ndarray
    cov: np.ndarray

    @property
    def moved(self) -> np.ndarray:
        return np.abs(self.story.sizes) >= MATTERS


def monitor(
    posterior: Posterior | Linearised,
    data: Data,
    controller: Any = None,
    *,
    max_sensitivity: float | None = None,
) -> Change:
    """Which of gain, time constant, dead time, offset and noise have moved since a fit, by how much and from when.

    Parameters
    ----------
    posterior
        That of a linear structure, or a nonlinear one that is `linearised` near the new record's level. The plant must
        be stable or integrate.
    data
        A new record of up to 100,000 rows, which may be of the closed loop.
    controller
        As in `closed_loop`. The result then says whether the loop is still within its limit.
    max_sensitivity
        That limit. By default it is the one that the controller was tuned to, or else 2.

    Returns
    -------
    Change
        `changed` lists what has moved, `moves` has the sizes, and `level` is "good", "care" or "bad".
    """
    models = require_linear_draws(posterior, DRAWS, "Monitoring")
    data = matched(data, posterior.records[0]._channels)
    if len(data) > MOST_ROWS:
        raise DataError(
            f"The new record has {len(data):,} rows, and the limit is {MOST_ROWS:,}. Give a stretch of it."
        )
    system, limit = _loop_to_check(controller, max_sensitivity, models[0])
    data, notes = _without_lost_values(source_of(posterior), data)
    fitted = max(sample_of(source_of(posterior)).problem.cleaned, key=len)[-MOST_ROWS:]
    steps = Steps.of(models, len(fitted), 2 * len(data))

    reach, moves, findings = np.ptp(np.vstack([fitted.u, data.u]), axis=0), [], []
    for i, old in enumerate(main_model(source_of(posterior)).plant_errors(fitted).T):
        old = old[np.isfinite(old)]
        if (output := _output(steps, data, i, Noise.steady(old), reach)) is None:
            notes.append(
                f"No input clearly moves {data.output_names[i]!r} in this model, so it is not checked."
            )
            continue
        own, story = explained(output)
        findings.append(found := Found(i, own, story, *all_sizes(own, story)))
        moves += [
            *_of_paths(found, fitted),
            _of_offset(found, fitted, steps, data.u[0], output.noise),
            _of_noise(found, fitted, output.noise, len(old)),
        ]
    if not findings:
        raise NotApplicableError("The model shows no clear response to any input, so there is none to check.")
    peaks = None if system is None else _peaks(steps.models, findings, system)
    is_far = any(
        _is_far(path, sizes)
        for f in findings
        for path, sizes in zip(f.output.paths, f.story.sizes, strict=True)
    )
    return Change(tuple(moves), peaks, limit, tuple(notes), is_far, posterior.records[0][:1])


def _loop_to_check(controller: Any, limit: Any, model: Model) -> tuple[System | None, float | None]:
    if controller is None:
        if limit is not None:
            raise ValueError("`max_sensitivity` is a limit on a loop. Give its `controller` too.")
        return None, None
    limit = getattr(controller, "max_sensitivity", USUAL_LIMIT) if limit is None else limit
    return as_controller(controller, model), require_number("max_sensitivity", limit, 1)


def _without_lost_values(posterior: Posterior, data: Data) -> tuple[Data, list[str]]:
    """A jump stays, since it is an offset."""
    if sample_of(posterior).problem.given.robust is False:
        return data, []
    repairs = [
        own.as_missing() for own in find_faults([data]) if own.channel < data.ny and own.kind != "jump"
    ]
    notes = [f"Sensor faults were set aside: {fault_places(repairs, [data])}."] if repairs else []
    return repaired(data, repairs), notes


def _output(steps: Steps, data: Data, i: int, noise: Noise, reach: np.ndarray) -> Output | None:
    """The rows within the longest dead time are left out. Earlier inputs may have moved by their `reach`."""
    table, count = steps.table[:, :, i], len(data)
    is_clear = np.linalg.norm(table.mean(axis=0), axis=0) > 2 * np.linalg.norm(table.std(axis=0), axis=0)
    if not (paths := [Path.of(steps, i, j) for j in np.flatnonzero(is_clear).tolist()]):
        return None
    first = int(max(path.dead_time for path in paths)) + 1
    rows = first + np.flatnonzero(~np.isnan(data.y[first:, i]))
    if len(rows) < FEWEST_VALUES:
        raise DataError(
            f"After the dead time, the new record has {len(rows)} values of {data.output_names[i]!r}, and at least "
            f"{FEWEST_VALUES} are needed. Give a longer one."
        )
    moves = np.diff(data.u, axis=0, prepend=data.u[:1])
    runs = np.array(
        [response_to(moves.T, extended(own, count, steps.integrates[i]).T).sum(axis=0) for own in table]
    )
    mean, runs = runs[:, rows].mean(axis=0), runs[:, rows]
    earlier = np.vstack([reach[path.source] * _earlier_moves(path, count) for path in paths])[:, rows]
    return Output(
        paths, moves, rows, data.y[rows, i] - mean, earlier, (runs - mean) / np.sqrt(len(runs) - 1), noise
    )


def _earlier_moves(path: Path, rows: int) -> np.ndarray:
    """What unit moves at various times before the record still do to the output, even if the path is now slower."""
    ages, shapes = np.unique(np.geomspace(1, path.dead_time + 3 * path.lag + 3, 8).astype(int)), []
    for slower in (-0.4, 0.0, 0.4):
        step = path.moved_step(np.array([0.0, slower, 0.0]), True, rows + ages[-1])
        shapes += [step[age : age + rows] - step[age + rows - 1] for age in ages]
    return np.array(shapes)


def _of_paths(found: Found, data: Data) -> Iterator[Move]:
    story, reach = found.story, Z * np.sqrt(np.diag(found.cov)).reshape(-1, 3)
    for (p, cause), size in np.ndenumerate(np.where(found.moved, story.sizes, found.sizes)):
        path, sizes = found.output.paths[p], size + np.array([0.0, -1.0, 1.0]) * reach[p, cause]
        state, row = "same" if np.abs(sizes).max() < TOLD else "unknown", 0
        if found.moved[p, cause]:
            state, row = "moved", story.row
        if row and row not in story.shifts:  # it shows only at the input's next move
            row += int(np.argmax(found.output.moves[row:, path.source] != 0))
        size, lower, upper = (1 + sizes, np.exp(sizes), sizes * path.delay_unit * data.dt)[cause].tolist()
        names = data.output_names[found.i], data.input_names[path.source]
        yield Move(CAUSES[cause], *names, state, size, lower, upper, row)


def _of_offset(found: Found, data: Data, steps: Steps, first: np.ndarray, before: Noise) -> Move:
    """At the end of a record that began at the inputs `first`.

    An integrator has no level to return to, and another gain moves the level too.
    """
    (i, output, story, *_), name = found, data.output_names[found.i]
    if steps.integrates[i].any() or found.moved[:, 0].any():
        return Move("offset", name, None, "unknown", 0.0, -np.inf, np.inf, 0)
    last = output.rows >= (max(story.shifts, default=0) + output.rows[-1]) / 2
    levels = np.array([steady_point(model, first)[0][i] for model in steps.models])
    size = float(np.median((output.errors - output.added(story))[last]) - levels.mean())
    doubt = levels + output.spread[:, last].mean(axis=1) * np.sqrt(len(levels) - 1)
    deviation = float(np.hypot(doubt.std(), max(before.deviation, output.noise.deviation)))
    state = "moved" if abs(size) > OFFSET * deviation else "same"
    return Move(
        "offset", name, None, state, size, size - Z * deviation, size + Z * deviation, _first_row(found, size)
    )


def _first_row(found: Found, offset: float) -> int:
    """That of the first shift before which the level had not yet come half of the way."""
    output, story = found.output, found.story
    errors = output.errors - output.added(story)
    now = np.median(errors[output.rows >= (max(story.shifts, default=0) + output.rows[-1]) / 2])
    for row in reversed(story.shifts):
        before = errors[output.rows < row]
        if len(before) and abs(np.median(before[-FEWEST_VALUES:]) - now) > abs(offset) / 2:
            return row
    return 0


def _of_noise(found: Found, data: Data, before: Noise, count: int) -> Move:
    """Errors that are smooth or heavy-tailed vary more than Gaussian ones, so the interval is twice as wide."""
    noise, rows = found.output.noise, found.output.rows
    ratio = float(noise.latest / before.latest)
    reach = float(np.exp(2 * Z * np.sqrt(1 / (len(rows) - noise.since) / 2 + 1 / count / 2)))
    state = "moved" if max(ratio, 1 / ratio) > max(NOISIER, reach**2) else "same"
    row = int(rows[noise.since]) if noise.since and state == "moved" else 0
    return Move("noise", data.output_names[found.i], None, state, ratio, ratio / reach, ratio * reach, row)


def _is_far(path: Path, sizes: np.ndarray) -> bool:
    """An added dead time counts against the old one and the lag together."""
    is_late = sizes[2] * path.delay_unit > (FAR - 1) * (path.dead_time + path.lag / 2)
    return bool(not 1 / FAR < 1 + sizes[0] < FAR or abs(sizes[1]) > np.log(FAR) or is_late)


def _peaks(models: Sequence[Model], findings: Sequence[Found], controller: System) -> np.ndarray:
    """Each draw gets its own draw of the moves."""
    poles = stacked_poles([model.delayed_plant.poles().astype(complex) for model in models])
    added = [
        sizes[2] * path.delay_unit
        for f in findings
        for path, sizes in zip(f.output.paths, f.story.sizes, strict=True)
    ]
    angles = angles_for(poles, max(model.order for model in models) + int(2 * max(0, *added)))
    responses, rng = (
        np.array([model.frequency_response(angles / model.dt) for model in models]),
        np.random.default_rng(0),
    )
    for i, output, story, _, cov in findings:
        draws = rng.multivariate_normal(story.sizes.ravel(), cov, len(models)).reshape(len(models), -1, 3)
        for k, p in np.argwhere((draws := draws * (story.sizes != 0)).any(axis=-1)):
            path = output.paths[p]
            own = partial(_path_response, models[k], i, path.source)
            responses[k, :, i, path.source] = path.moved_response(own, draws[k, p], story.stretches, angles)
    gains, difference = sensitivities(responses @ frequency_response(controller, angles))
    turns = pole_turns(poles, angles) * pole_turns(np.linalg.eigvals(controller.A), angles)
    return np.where(encircles_nothing(difference * turns), gains.max(axis=1), np.inf)


def _path_response(model: Model, i: int, j: int, angles: np.ndarray) -> np.ndarray:
    return model.frequency_response(angles / model.dt)[:, i, j]
