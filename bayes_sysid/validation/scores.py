"""How well the estimates predict a record."""

import html
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.record import Data, matched
from ..errors import DataError, SysIdWarning, require_count
from ..inference.posterior import Posterior, sample_of
from ..model.coordinates import log_normal
from ..model.draws import Draws
from ..model.problem import Problem
from ..runtime.threads import float64
from .runs import run, short_start_note, start_up_rows

AVERAGED_DRAWS = 100


def fit_percent(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """100 (1 - |y - predicted| / |y - mean y|) for each output: 100 is perfect, and 0 is the mean's score."""
    deviations = y - y.mean(axis=0)
    size = np.abs(deviations).max(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = np.linalg.norm((y - predicted) / size, axis=0) / np.linalg.norm(deviations / size, axis=0)
    return np.where(np.isnan(ratio), -np.inf, 100 * (1 - ratio))


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits in percent on `rows` rows from row `start`, for each estimate and output.

    The keys are "map", "mep", "draw" and "posterior", which is the average of the draws' predictions.
    `persistence` is the one-step fit of repeating the last sample. `mean_squared_error` is each output's, one
    step ahead and in the data's units. `log_score` is the mean over the rows of ln of the density that was
    predicted for the row, so higher is better. For "posterior" that density is the mixture of the draws'.
    """

    one_step: dict[str, np.ndarray]
    simulation: dict[str, np.ndarray]
    persistence: np.ndarray
    outputs: tuple[str, ...]
    start: int
    rows: int
    notes: tuple[str, ...]
    mean_squared_error: dict[str, np.ndarray]
    log_score: dict[str, float]

    def to_frame(self) -> Any:
        """A pandas table of the scores, averaged over the outputs and, if there are several, for each."""
        import pandas as pd

        labels = {"map": "MAP", "mep": "MEP", "draw": "single draw", "posterior": "posterior average"}
        columns = {}
        for title, fits in (("one-step fit %", self.one_step), ("simulation fit %", self.simulation)):
            table = np.array([fits[key] for key in labels])
            columns[title] = table.mean(axis=1)
            if len(self.outputs) > 1:
                columns |= {f"{title} [{name}]": table[:, i] for i, name in enumerate(self.outputs)}
        for i, name in enumerate(self.outputs):
            title = "one-step MSE" if len(self.outputs) == 1 else f"one-step MSE [{name}]"
            columns[title] = [self.mean_squared_error[key][i] for key in labels]
        columns["log score"] = [self.log_score[key] for key in labels]
        return pd.DataFrame(columns, index=list(labels.values()))

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self)}

    def _footer(self) -> list[str]:
        return [
            f"Rows {self.start} to {self.start + self.rows - 1}. 100 is perfect and 0 is as good as the mean. "
            f"Repeating the last sample fits {self.persistence.mean():.2f} one step ahead.",
            *self.notes,
        ]

    def _text_frame(self) -> Any:
        frame = self.to_frame()
        return frame.apply(
            lambda column: column.map(_percent if "%" in column.name[:17] else "{:.4g}".format)
        )

    def __repr__(self) -> str:
        table = self._text_frame().T if len(self.outputs) > 1 else self._text_frame()
        return "\n".join([table.to_string(), *self._footer()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer())
        return self._text_frame().to_html(border=0) + notes


@float64
def compare(posterior: Posterior, data: Data, *, start: int | None = None, seed: int = 0) -> Comparison:
    """Score the MAP, the MEP, the draw picked by `seed` and the posterior average on `data`.

    Every model runs over the whole of `data`, and the rows from `start` on are scored. By default those are all
    but the first few, from which the initial state is estimated.
    """
    sample = sample_of(posterior)
    groups = {name: sample.point(name, seed) for name in ("map", "mep", "draw")}
    groups["posterior"], best = sample.draws.spread_out(AVERAGED_DRAWS), posterior.map()
    data = matched(data, posterior.records[0]._channels)
    start_up = start_up_rows(best, data)
    first = start_up if start is None else require_count("start", start)
    start_up = max(start_up, min(first, best.initial_rows))
    y = data.y[first:]
    if len(y) < 2:
        raise DataError(f"Scoring starts at row {first}, but the record has {len(data)} rows. Give more.")
    for name in np.array(data.output_names)[np.ptp(y, axis=0) == 0]:
        raise DataError(f"Output {str(name)!r} is constant from row {first} on, so it has no fit.")

    one_step, simulation, squared, log_score = {}, {}, {}, {}
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # instability is reported once, in the notes
        for name, draws in groups.items():
            ahead, free, log_density = 0 * y, 0 * y, np.full(len(y), -np.inf)
            for i, model in enumerate(sample.problem.models(draws)):
                predicted = run(model, data, 1, start_up)[first:]
                ahead, free = ahead + predicted, free + run(model, data, None, start_up)[first:]
                log_density = np.logaddexp(
                    log_density, _log_densities(sample.problem, draws.take(i), y - predicted)
                )
            one_step[name], simulation[name] = (
                fit_percent(y, ahead / len(draws)),
                fit_percent(y, free / len(draws)),
            )
            squared[name] = np.nan_to_num(
                ((y - ahead / len(draws)) ** 2).mean(axis=0), nan=np.inf, posinf=np.inf
            )
            log_score[name] = float(log_density.mean() - math.log(len(draws)))

    notes = short_start_note(best, start_up)
    if share := posterior.diagnostics.unstable_share:
        which = "is too" if not best.stable else "is not"
        notes.append(f"{share:.1%} of the draws are unstable, and diverge in simulation. The MAP {which}.")
    if first < start_up:
        notes.append("Some scored rows were also used to estimate the initial state, which flatters the fit.")
    previous = np.vstack([data.y[:1], data.y[:-1]])[first:]
    persistence = fit_percent(y, previous)
    rows = data.output_names, first, len(y)
    return Comparison(one_step, simulation, persistence, *rows, tuple(notes), squared, log_score)


def _log_densities(problem: Problem, draw: Draws, errors: np.ndarray) -> np.ndarray:
    """Of each row's errors. At a given temperature the noise is taken as Gaussian, with the fitted covariance."""
    scale = problem.output_scale
    if problem.infer_noise:
        logs = problem.observation.log_weights(draw.params, errors / scale, scale, len(errors))
    else:
        variances, axes = np.linalg.eigh(draw.noise_cov)
        deviations = np.sqrt(np.maximum(variances, 1e-30))
        logs = log_normal(errors / scale @ axes / deviations) - np.log(deviations).sum()
    return np.where(np.isnan(logs), -np.inf, logs) - np.log(scale).sum()


def _percent(value: float) -> str:
    return f"{value:.2f}" if value > -1e4 else "diverges"
