"""How well the estimates predict a record."""

import html
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.record import Data, matched
from ..errors import DataError, SysIdWarning, require_count
from ..inference.posterior import Posterior, sample_of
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
    `persistence` is the one-step fit of repeating the last sample.
    """

    one_step: dict[str, np.ndarray]
    simulation: dict[str, np.ndarray]
    persistence: np.ndarray
    outputs: tuple[str, ...]
    start: int
    rows: int
    notes: tuple[str, ...]

    def to_frame(self) -> Any:
        """A pandas table of the fits, averaged over the outputs and, if there are several, for each."""
        import pandas as pd

        labels = {"map": "MAP", "mep": "MEP", "draw": "single draw", "posterior": "posterior average"}
        columns = {}
        for title, fits in (("one-step fit %", self.one_step), ("simulation fit %", self.simulation)):
            table = np.array([fits[key] for key in labels])
            columns[title] = table.mean(axis=1)
            if len(self.outputs) > 1:
                columns |= {f"{title} [{name}]": table[:, i] for i, name in enumerate(self.outputs)}
        return pd.DataFrame(columns, index=list(labels.values()))

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self)}

    def _footer(self) -> list[str]:
        return [
            f"Rows {self.start} to {self.start + self.rows - 1}. 100 is perfect and 0 is as good as the mean. "
            f"Repeating the last sample fits {self.persistence.mean():.2f} one step ahead.",
            *self.notes,
        ]

    def __repr__(self) -> str:
        frame = self.to_frame()
        table = frame.T if len(self.outputs) > 1 else frame
        return "\n".join([table.to_string(float_format=_percent), *self._footer()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer())
        return self.to_frame().to_html(float_format=_percent, border=0) + notes


def compare(posterior: Posterior, data: Data, *, start: int | None = None, seed: int = 0) -> Comparison:
    """Score the MAP, the MEP, the draw picked by `seed` and the posterior average on `data`.

    Every model runs over the whole of `data`, and the rows from `start` on are scored. By default those are all
    but the first few, from which the initial state is estimated.
    """
    sample_of(posterior)
    named = {"map": posterior.map(), "mep": posterior.mep(), "draw": posterior.draw(seed)}
    data = matched(data, posterior.records[0]._channels)
    start_up = start_up_rows(named["map"], data)
    first = start_up if start is None else require_count("start", start)
    start_up = max(start_up, min(first, named["map"].initial_rows))
    y = data.y[first:]
    if len(y) < 2:
        raise DataError(f"Scoring starts at row {first}, but the record has {len(data)} rows. Give more.")
    for name in np.array(data.output_names)[np.ptp(y, axis=0) == 0]:
        raise DataError(f"Output {str(name)!r} is constant from row {first} on, so it has no fit.")

    groups = {name: [model] for name, model in named.items()}
    groups["posterior"] = posterior.models(AVERAGED_DRAWS)
    one_step: dict[str, np.ndarray] = {}
    simulation: dict[str, np.ndarray] = {}
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # instability is reported once, in the notes
        for name, models in groups.items():
            for fits, horizon in ((one_step, 1), (simulation, None)):
                total = sum((run(model, data, horizon, start_up)[first:] for model in models), 0 * y)
                fits[name] = fit_percent(y, total / len(models))

    notes = short_start_note(named["map"], start_up)
    if share := posterior.diagnostics.unstable_share:
        which = "is too" if not named["map"].stable else "is not"
        notes.append(f"{share:.1%} of the draws are unstable, and diverge in simulation. The MAP {which}.")
    if first < start_up:
        notes.append("Some scored rows were also used to estimate the initial state, which flatters the fit.")
    previous = np.vstack([data.y[:1], data.y[:-1]])[first:]
    persistence = fit_percent(y, previous)
    return Comparison(one_step, simulation, persistence, data.output_names, first, len(y), tuple(notes))


def _percent(value: float) -> str:
    return f"{value:.2f}" if value > -1e4 else "diverges"
