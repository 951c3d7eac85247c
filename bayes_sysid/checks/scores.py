"""How well the estimates predict a record."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..core.coordinates import log_normal
from ..core.draws import Draws
from ..core.problem import Problem
from ..data.missing import held
from ..data.record import Data, matched
from ..errors import DataError, SysIdWarning, require_count
from ..inference.posterior import Posterior, sample_of
from ..lti.across_gaps import Filtered
from ..lti.model import Model
from ..markup import rendered
from ..runtime.threads import float64
from .runs import (
    MAX_HORIZON,
    checked_model,
    require_model,
    run_each,
    short_start_note,
    without_its_faults,
)

AVERAGED_DRAWS = 100
LABELS = {"map": "MAP", "mep": "MEP", "draw": "single draw", "posterior": "posterior average"}


def fit_percent(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """100 (1 - |y - predicted| / |y - mean y|) for each output: 100 is perfect, and 0 is the mean's score.

    Only measured values count.
    """
    missing = np.isnan(y)
    deviations = np.where(missing, 0.0, y - np.nanmean(y, axis=0))
    errors = np.where(missing, 0.0, y - predicted)
    size = np.abs(deviations).max(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = np.linalg.norm(errors / size, axis=0) / np.linalg.norm(deviations / size, axis=0)
    return np.where(np.isnan(ratio), -np.inf, 100 * (1 - ratio))


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits in percent on `rows` rows from row `start`, for each estimate and output.

    The keys are "map", "mep", "draw" and "posterior", which is the average of the draws' predictions, and the
    names of any other models. `persistence` is the one-step fit of repeating the last sample. `mean_squared_error`
    is each output's, one step ahead and in the data's units. Those that start with `k_step` are the same three
    `horizon` rows ahead. `log_score` is the mean over the rows of ln of the density that was predicted one step
    ahead, so higher is better. For "posterior" that is the mixture of the draws', and without a `noise_cov` None.
    """

    one_step: dict[str, np.ndarray]
    simulation: dict[str, np.ndarray]
    persistence: np.ndarray
    outputs: tuple[str, ...]
    start: int
    rows: int
    notes: tuple[str, ...]
    mean_squared_error: dict[str, np.ndarray]
    log_score: dict[str, float | None]
    horizon: int
    k_step: dict[str, np.ndarray]
    k_step_squared_error: dict[str, np.ndarray]
    k_step_persistence: np.ndarray

    def to_frame(self) -> Any:
        """A pandas table of the scores, averaged over the outputs and, if there are several, for each."""
        import pandas as pd

        fits, squares = {"one-step": self.one_step}, {"one-step": self.mean_squared_error}
        if self.horizon > 1:
            fits[f"{self.horizon}-step"] = self.k_step
            squares[f"{self.horizon}-step"] = self.k_step_squared_error
        columns: dict[str, Any] = {}
        for title, values in (fits | {"simulation": self.simulation}).items():
            columns[f"{title} fit %"] = (table := np.array(list(values.values()))).mean(axis=1)
            if len(self.outputs) > 1:
                columns |= {f"{title} fit % [{name}]": table[:, i] for i, name in enumerate(self.outputs)}
        for title, values in squares.items():
            for name, column in zip(self.outputs, np.transpose(list(values.values())), strict=True):
                columns[f"{title} MSE" if len(self.outputs) == 1 else f"{title} MSE [{name}]"] = column
        columns["log score"] = np.array(list(self.log_score.values()), float)
        return pd.DataFrame(columns, index=[LABELS.get(key, key) for key in self.one_step])

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        return {**vars(self)}

    def _footer(self) -> list[str]:
        further = f", and {self.k_step_persistence.mean():.2f} at {self.horizon}" if self.horizon > 1 else ""
        return [
            f"Rows {self.start} to {self.start + self.rows - 1}. 100 is perfect and 0 is as good as the mean. "
            f"Repeating the last sample fits {self.persistence.mean():.2f} one step ahead{further}.",
            *self.notes,
        ]

    def _text_frame(self) -> Any:
        def text(column: Any) -> Any:
            is_fit = column.name.split()[1] == "fit"
            return column.map(
                _percent if is_fit else lambda value: "" if math.isnan(value) else f"{value:.4g}"
            )

        return self.to_frame().apply(text)

    def __repr__(self) -> str:
        table = self._text_frame().T if len(self.outputs) > 1 or self.horizon > 1 else self._text_frame()
        return "\n".join([table.to_string(), *self._footer()])

    def _repr_html_(self) -> str:
        return rendered(
            "paragraphs.html", table=self._text_frame().to_html(border=0), paragraphs=self._footer()
        )


class _Scored(NamedTuple):
    """A model, and the function that gives ln of its noise's density at errors (rows, ny), if it has one."""

    model: Any
    log_density: Callable[[np.ndarray], np.ndarray] | None


@float64
def compare(
    posterior: Posterior | Model,
    data: Data,
    *,
    start: int | None = None,
    horizon: int = 1,
    models: Mapping[str, Model] | None = None,
    seed: int = 0,
) -> Comparison:
    """Score the MAP, the MEP, one draw and the posterior average on a record, one step ahead and in simulation.

    Parameters
    ----------
    posterior
        The result of a fit, or one `Model`.
    data
        The record. Every model runs over the whole of it.
    start
        The first row that is scored. By default only the first few are left out, from which the initial state is
        estimated.
    horizon
        Above 1, it adds the scores that many rows ahead.
    models
        A dict of further models to score, by name, such as another tool's.
    seed
        It picks the draw.

    Returns
    -------
    Comparison
        The fits in percent, the mean squared errors and the log scores.
    """
    horizon, seed = require_count("horizon", horizon, 1, MAX_HORIZON), require_count("seed", seed)
    groups = _groups(posterior, seed)
    best = next(iter(groups.values()))[0].model
    data = matched(data, best.channels)
    data, fault_notes = without_its_faults(posterior, data)
    if models is not None and not (isinstance(models, Mapping) and groups.keys().isdisjoint(models)):
        raise ValueError('`models` must be a dict with names of its own, such as {"subspace": model}.')
    for name, model in (models or {}).items():
        groups[str(name)] = [_alone(checked_model("models", model, data))]

    leaders = sample_of(posterior).forms() if isinstance(posterior, Posterior) else [best]
    leaders += [groups[str(name)][0].model for name in models or ()]
    start_up = max(model.start_up(data) for model in leaders)
    first = start_up + horizon - 1 if start is None else require_count("start", start)
    start_up = max(start_up, min(first - horizon + 1, best.initial_rows))
    y = data.y[first:]
    if len(y) < 2:
        raise DataError(f"Scoring starts at row {first}, but the record has {len(data)} rows. Give more.")
    seen = ~np.isnan(y)
    _require_something_to_fit(y, data.output_names, first)

    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # instability is reported once, in the notes
        runs = {name: _averages(group, data, first, horizon, start_up) for name, group in groups.items()}
        fits = {
            k: {name: fit_percent(y, own[k]) for name, (own, _) in runs.items()} for k in (1, horizon, None)
        }
        squares = {
            k: {name: _mean_square(y - own[k], seen) for name, (own, _) in runs.items()} for k in (1, horizon)
        }
    repeated = {
        k: fit_percent(y, held(data.y)[np.maximum(np.arange(first, len(data)) - k, 0)]) for k in (1, horizon)
    }

    notes = short_start_note(best, start_up) + fault_notes
    if not seen.all():
        notes.append(f"{(~seen).sum()} of the {seen.size} output values are missing, and are not scored.")
    if isinstance(posterior, Posterior) and (share := posterior.diagnostics.unstable_share):
        which = "is too" if not best.stable else "is not"
        notes.append(f"{share:.1%} of the draws are unstable, and diverge in simulation. The MAP {which}.")
    if first - horizon + 1 < start_up:
        notes.append("Some scored rows were also used to estimate the initial state, which flatters the fit.")
    return Comparison(
        one_step=fits[1],
        simulation=fits[None],
        persistence=repeated[1],
        outputs=data.output_names,
        start=first,
        rows=len(y),
        notes=tuple(notes),
        mean_squared_error=squares[1],
        log_score={name: score for name, (_, score) in runs.items()},
        horizon=horizon,
        k_step=fits[horizon],
        k_step_squared_error=squares[horizon],
        k_step_persistence=repeated[horizon],
    )


def _require_something_to_fit(y: np.ndarray, names: tuple[str, ...], first: int) -> None:
    for name, column in zip(names, y.T, strict=True):
        measured = column[~np.isnan(column)]
        if len(measured) < 2:
            raise DataError(f"Output {name!r} was not measured twice from row {first} on, so it has no fit.")
        if measured.min() == measured.max():
            raise DataError(f"Output {name!r} is constant from row {first} on, so it has no fit.")


def _groups(posterior: Any, seed: int) -> dict[str, list[_Scored]]:
    if not isinstance(posterior, Posterior):
        require_model("posterior", posterior, "the result of `bs.fit`, or ")
        return {"model": [_alone(posterior)]}
    sample, problem = sample_of(posterior), sample_of(posterior).problem
    drawn = {name: sample.point(name, seed) for name in ("map", "mep", "draw")}
    drawn["posterior"] = sample.draws.spread_out(AVERAGED_DRAWS)
    groups = {
        name: [
            _Scored(model, partial(_log_densities, problem, draws.take(i)))
            for i, model in enumerate(problem.models(draws))
        ]
        for name, draws in drawn.items()
    }
    if sample.is_blended:  # its noise is Gaussian
        groups["mep"] = [_alone(sample.model("mep"))]
    if sample.is_pooled:
        groups["draw"] = [_alone(sample.model("draw", seed))]
        groups["posterior"] = list(map(_alone, sample.models(AVERAGED_DRAWS)))
    return groups


def _alone(model: Any) -> _Scored:
    return _Scored(model, None if model.noise_cov is None else partial(_log_gaussian, model.noise_cov))


def _averages(
    group: list[_Scored], data: Data, first: int, horizon: int, start_up: int
) -> tuple[dict[int | None, np.ndarray], float | None]:
    """The group's mean prediction from row `first` on, by horizon, and the log score of its mixture."""
    y = data.y[first:]
    means: dict[int | None, np.ndarray] = dict.fromkeys((1, horizon, None), np.zeros(y.shape))
    logs = np.full(len(y), -np.inf)
    each = {k: run_each([model for model, _ in group], data, k, start_up) for k in means}
    for _, log_density in group:
        runs = {k: next(each[k]) for k in means}
        predicted, across = {k: run.mean[first:] for k, run in runs.items()}, runs[1].gaps
        means = {k: means[k] + predicted[k] / len(group) for k in means}
        if log_density:
            found = _log_across_gaps(across)[first:] if across else log_density(y - predicted[1])
            logs = np.logaddexp(logs, np.nan_to_num(found, nan=-np.inf, neginf=-np.inf))
    scored = logs[~np.isnan(y).all(axis=1)]
    return means, float(scored.mean() - math.log(len(group))) if group[0].log_density else None


def _mean_square(errors: np.ndarray, seen: np.ndarray) -> np.ndarray:
    return np.nan_to_num((errors**2).mean(axis=0, where=seen), nan=np.inf, posinf=np.inf)


def _log_across_gaps(across: Filtered) -> np.ndarray:
    """The noise is taken as Gaussian, since only that has a closed form after a gap."""
    terms = across.white[..., 0] ** 2 + across.log_variance + across.seen * math.log(2 * math.pi)
    return -terms.sum(axis=1) / 2


def _log_densities(problem: Problem, draw: Draws, errors: np.ndarray) -> np.ndarray:
    """Of each row's errors. At a given temperature the noise is taken as Gaussian, with the fitted covariance."""
    scale, observation = problem.output_scale, problem.observation
    if problem.infer_noise:
        return observation.log_weights(draw.params, errors / scale, scale, len(errors)) - np.log(scale).sum()
    return _log_gaussian(scale[:, None] * draw.noise_cov * scale, errors)


def _log_gaussian(covariance: np.ndarray, errors: np.ndarray) -> np.ndarray:
    sizes = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    variances, axes = np.linalg.eigh(covariance / sizes / sizes[:, None])
    deviations = np.sqrt(np.maximum(variances, 1e-30))
    return log_normal(errors / sizes @ axes / deviations) - np.log(deviations * sizes).sum()


def _percent(value: float) -> str:
    return f"{value:.2f}" if value > -1e4 else "diverges"
