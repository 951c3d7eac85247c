"""`monitor`: from a new record to what has moved, and to what that does to a loop (docs/monitoring.md)."""

from typing import Any

import numpy as np

from ...checks.linear import require_linear_draws, source_of
from ...cleaning.faults import find_faults
from ...data.record import Data, matched
from ...data.repairs import repaired
from ...errors import DataError, NotApplicableError, require_number
from ...inference.faults import fault_places
from ...inference.linearised import Linearised
from ...inference.posterior import Posterior, main_model, sample_of
from ...lti.model import Model
from ...lti.system import System
from ..controllers import as_controller
from ..pid import USUAL_LIMIT
from ..steps import Steps, extended
from .loop import peak_sensitivities
from .moves import Found, of_noise, of_offset, of_paths
from .output import Noise, Output, response_to
from .paths import Path
from .result import Change
from .search import all_sizes, explained

DRAWS = 100
FEWEST_VALUES, MOST_ROWS = 40, 10**5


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

    Notes
    -----
    The causes are moves of a path's step response, so they apply to any linear model of up to 36 paths. A time constant
    slows either the slowest lag or the whole response. The offset is the level at the record's end less the expected
    one, and is not judged for an integrator or beside a change of the gain. A change that fits no move shows as more
    noise. An output's paths can change only once in a record, and all at the same row.

    The level is good if only the offset has moved, or the noise has fallen. It is bad if a path has moved about
    twofold, if the loop is a quarter beyond its limit, or if it is unstable for over 5% of the draws. What the record
    cannot tell is taken as unchanged in the loop's check.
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
        output = _output(steps, data, i, Noise.steady(old), reach)
        checked = {path.source for path in output.paths} if output else set()
        for j in sorted(set(np.flatnonzero(steps.table[:, :, i].any(axis=(0, 1)))) - checked):
            path = f"{fitted.input_names[j]!r} to {fitted.output_names[i]!r}"
            notes.append(f"The model shows no clear response from {path}, so that path is not checked.")
        if output is None:
            continue
        own, story = explained(output)
        findings.append(found := Found(i, own, story, *all_sizes(own, story)))
        moves += [
            *of_paths(found, fitted),
            of_offset(found, fitted, steps, data.u[0], output.noise),
            of_noise(found, fitted, output.noise, len(old)),
        ]
    if not findings:
        raise NotApplicableError("The model shows no clear response to any input, so there is none to check.")
    peaks = None if system is None else peak_sensitivities(steps.models, findings, system)
    is_far = any(found.is_far for found in findings)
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
