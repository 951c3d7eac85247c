"""`export`: a model in a file that MATLAB, or any tool that reads JSON, can use (docs/exports.md)."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..atomic import FilePath, as_path, write_files
from ..checks.linear import require_linear_draws, source_of
from ..checks.verdict.response import lags_to_show
from ..errors import NotApplicableError, require_choice, require_count
from ..inference.linearised import Linearised
from ..inference.posterior import Posterior, main_estimate
from ..lti import export as matlab
from ..lti.model import Model
from ..lti.paths import path_of
from ..lti.settling import settled_after

MOST_DRAWS, MOST_ROWS, MOST_NUMBERS = 1000, 10**4, 2 * 10**7
BAND_DRAWS = 200


def export(
    posterior: Posterior | Linearised,
    path: FilePath,
    *,
    estimate: str | None = None,
    draws: int = 0,
    step_response: bool | int = False,
) -> None:
    """Write a model for another tool, with its names, units, operating point and dead times.

    Parameters
    ----------
    posterior
        That of a linear structure, or a nonlinear one that is `linearised` at an operating point.
    path
        A file whose name ends in ".mat" or ".json". Both hold the same entries. An existing one is replaced.
    estimate
        "map" or "mep". By default it is the one that the verdict judges: the MEP of a pool, and otherwise the MAP.
    draws
        How many draws of the plant to add, for a robust design.
    step_response
        Whether to add a table of the step response with its 90% band, as model predictive control uses. A number sets
        its rows, which otherwise run until it has settled.

    Notes
    -----
    The file has these entries. In a MATLAB file, one with parts is a struct and a list is a cell array.

    - `input_names`, `output_names`, `input_units`, `output_units`, `time_unit`, `Ts`, `estimate` and `made_by`.
    - `u_offset` and `y_offset`. Every system maps u - `u_offset` to y - `y_offset`.
    - `plant`, with `A`, `B`, `C` and `D` in discrete time and its dead times as states.
    - `paths`, output by output. Each has its names, its own matrices and its `delay_samples`. If the model has a
      continuous form, it also has `numerator` and `denominator` in s, highest power first, and the `dead_time`.
    - `disturbance`, with `A`, `K`, `C` and `noise_cov` of what is added to the outputs: `x+ = Ax + Ke`, `v = Cx + e`.
    - `draws`, each with its `paths` and its operating point.
    - `step_response`, with the `time`, the `step` (rows, ny, nu) and its band's `lower` and `upper` limit.
    """
    target = require_known_suffix(as_path(path))
    content = _contents(posterior, estimate, draws, step_response)
    if target.suffix.lower() == ".mat":
        matlab.to_mat(_for_matlab(content), target)
    else:
        write_files(
            {target: json.dumps(content, default=np.ndarray.tolist, allow_nan=False).encode() + b"\n"}
        )


def require_known_suffix(path: Path) -> Path:
    if path.suffix.lower() not in (".mat", ".json"):
        raise ValueError(f"The file's name must end in .mat or .json, but is {path.name!r}.")
    return path


def _contents(
    posterior: Posterior | Linearised, estimate: str | None, draws: int, step_response: Any
) -> dict[str, Any]:
    require_choice("estimate", estimate, (None, "map", "mep"))
    draws = require_count("draws", draws, 0, MOST_DRAWS)
    models = require_linear_draws(posterior, max(draws, 1), "An export")[:draws]
    estimate = estimate or main_estimate(source_of(posterior))
    model, record = getattr(posterior, estimate)(), posterior.records[0]
    if (count := model.order**2 + sum(own.delayed.order**2 for own in models)) > MOST_NUMBERS:
        raise ValueError(
            f"The export would hold {count:,} numbers, and the limit is {MOST_NUMBERS:,}. Ask for fewer `draws`, "
            "or fit a smaller model."
        )
    labels = ("input_names", "output_names", "input_units", "output_units")
    found = {
        "made_by": f"bayes_sysid {__version__}",
        "estimate": estimate,
        **{name: list(getattr(record, name)) for name in labels},
        "time_unit": record.time_unit,
        "Ts": record.dt,
        "plant": model.plant._asdict(),
        **_by_path(model),
        "disturbance": _disturbance(model),
    }
    if models:
        found["draws"] = list(map(_by_path, models))
    if step_response is not False:
        found["step_response"] = _step_table(posterior, model, step_response)
    return found


def _by_path(model: Model) -> dict[str, Any]:
    try:
        form = model.to_continuous()
    except NotApplicableError:
        form = None
    paths = []
    for i, j in np.ndindex(model.ny, model.nu):
        system, delay = path_of(model.delayed_plant, i, j)
        paths.append({"output": model.output_names[i], "input": model.input_names[j], **system._asdict()})
        paths[-1]["delay_samples"] = float(delay)
        if form:
            numerator, denominator = form.polynomials(i, j)
            paths[-1] |= {
                "numerator": numerator,
                "denominator": denominator,
                "dead_time": form.dead_times[i, j],
            }
    return {"u_offset": model.u_offset, "y_offset": model.y_offset, "paths": paths}


def _disturbance(model: Model) -> dict[str, np.ndarray]:
    """White noise gets a state that does nothing, since JSON cannot hold the shape of an empty matrix."""
    A, K, C, cov = model.noise_model
    if not len(A):
        A, K, C = np.zeros((1, 1)), np.zeros((1, model.ny)), np.zeros((model.ny, 1))
    return {"A": A, "K": K, "C": C, "noise_cov": cov}


def _step_table(posterior: Posterior | Linearised, model: Model, rows: Any) -> dict[str, np.ndarray]:
    if rows is True:
        rows = settled_after(model.step(lags_to_show(model, max(map(len, posterior.records)))), 0.005)
    rows = require_count("step_response", rows, 2, MOST_ROWS)
    lower, upper = np.quantile(
        [draw.step(rows) for draw in posterior.models(BAND_DRAWS)], [0.05, 0.95], axis=0
    )
    if not np.isfinite(upper - lower + model.step(rows)).all():
        raise NotApplicableError("The step response grows without bound. Give `step_response` fewer rows.")
    return {"time": np.arange(rows) * model.dt, "step": model.step(rows), "lower": lower, "upper": upper}


def _for_matlab(value: Any) -> Any:
    """A dict becomes a struct, and a list a cell array. A vector becomes a column, but a polynomial a row."""
    if isinstance(value, dict):
        is_polynomial = ("numerator", "denominator").__contains__
        return {name: own[None] if is_polynomial(name) else _for_matlab(own) for name, own in value.items()}
    return np.array(list(map(_for_matlab, value)), dtype=object) if isinstance(value, list) else value
