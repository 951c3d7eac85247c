"""What an engineer reads off a model: gains, time constants and dead times, each with its 90% interval."""

import itertools
from typing import NamedTuple

import numpy as np

from ..checks.linear import linear_draws
from ..checks.verdict.assess import SOME_UNSTABLE
from ..checks.verdict.response import LONGEST_LAG, MOST_PATHS
from ..control.dynamics import modes_of, padded_table
from ..control.steady import Steady, steady_behaviour
from ..data.record import Data
from ..data.units import one_time, ratio_unit, time_unit
from ..errors import NotApplicableError
from ..inference.posterior import Posterior, sample_of
from ..inference.summary import named_draws, pooled_gains
from ..lti.model import Model
from ..lti.settling import rise_and_dead_time

DRAWS = 200
LEVELS = (0.1, 0.3, 0.5, 0.7, 0.9)  # shares of an input's range, at which a nonlinear model's gain is listed
LEVEL_DRAWS = 100
MOST_STATES = 24  # of a model whose poles are listed
SHOWN = 3  # time constants, and modes


class Reading(NamedTuple):
    name: str
    median: float
    lower: float
    upper: float
    unit: str

    @classmethod
    def of(cls, name: str, draws: np.ndarray, unit: str = "") -> "Reading":
        low, middle, high = np.nanquantile(draws, [0.05, 0.5, 0.95], method="nearest").tolist()
        return cls(name, middle, low, high, unit)

    @property
    def value(self) -> str:
        return f"{self._text(self.median)} {self.unit}".rstrip()

    @property
    def interval(self) -> str:
        return f"{self._text(self.lower)} to {self._text(self.upper)}"

    def _text(self, number: float) -> str:
        """With as many digits as it takes to tell the limits apart."""
        ratio = abs(self.median) / (self.upper - self.lower) if self.upper > self.lower else 1.0
        digits = int(np.clip(np.log10(np.nan_to_num(ratio) + 1) + 2, 3, 7))
        return f"{float(f'{number:.{digits}g}'):.7g}"


def readings(posterior: Posterior) -> dict[str, list[Reading]]:
    """For each path, and then for the model as a whole."""
    sample, first = sample_of(posterior), posterior.records[0]
    found: dict[str, list[Reading]] = {}
    if not sample.problem.design.readings:
        found["Parameters"] = [Reading.of(name, draws) for name, draws in named_draws(sample).items()]
    if models := linear_draws(posterior, DRAWS):
        steady = steady_of(posterior, models)
        if models[0].continuous:
            found |= _of_process(posterior, steady)
        else:
            found |= _of_steps(posterior, models, steady)
            found["Poles"] = _of_poles(first, models, steady.integrators)
    elif first.ny * first.nu <= MOST_PATHS:
        found |= _of_levels(posterior)
    return {title: group for title, group in found.items() if group}


def _of_levels(posterior: Posterior) -> dict[str, list[Reading]]:
    """The gain for small moves at some levels of each input, while the others stay in the middle of their ranges."""
    first, (low, high) = posterior.records[0], sample_of(posterior).problem.visited
    draws, found = posterior.models(LEVEL_DRAWS), dict[str, list[Reading]]()
    for j, share in itertools.product(np.flatnonzero(high > low).tolist(), LEVELS):
        u, step = (low + high) / 2, 10 ** np.floor(np.log10((high[j] - low[j]) / 10))
        u[j] = np.round((low[j] + share * (high[j] - low[j])) / step) * step
        try:
            steady = steady_of(posterior, [draw.linearised(u) for draw in draws])
        except NotApplicableError:  # some draw does not settle there
            continue
        for i in range(first.ny):
            integrates = steady.integrates[i, j]
            gain = _gain(first, i, j, (steady.slope if integrates else steady.gain)[:, i, j], integrates)
            name = f"{gain.name} at {u[j]:.10g} {first.input_units[j]}".rstrip()
            found.setdefault(f"{path_name(first, i, j)}, for small moves", []).append(
                gain._replace(name=name)
            )
    return found


def steady_of(posterior: Posterior, models: list[Model]) -> Steady:
    """A large model is not searched for integrators, which takes its poles."""
    if models[0].delayed.order <= MOST_STATES or models[0].continuous:
        return steady_behaviour(models, max(map(len, posterior.records)))
    gains = pooled_gains(sample_of(posterior)) if models[0].nu else np.zeros((1, models[0].ny, 0))
    return Steady(gains, 0 * gains, np.zeros(gains.shape[1:], bool), 0)


def path_name(record: Data, i: int, j: int) -> str:
    return f"{record.input_names[j]} to {record.output_names[i]}"


def _of_process(posterior: Posterior, steady: Steady) -> dict[str, list[Reading]]:
    sample, first = sample_of(posterior), posterior.records[0]
    design, derived, time = sample.problem.design, sample.problem.derived(sample.draws), time_unit(first)
    units = {"natural_frequency": _rate(first), "damping": ""}
    found: dict[str, list[Reading]] = {path_name(first, *path): [] for path in np.ndindex(first.ny, first.nu)}
    for name, present in design.readings.items():
        values = derived(name)
        for i, j, *lag in np.argwhere(present).tolist():
            draws, title = values[(slice(None), i, j, *lag)], name.replace("_", " ")
            reading = Reading.of(
                "zero's time constant" if name == "zero" else title, draws, units.get(name, time)
            )
            if name == "gain":
                reading = _gain(first, i, j, draws, steady.integrates[i, j])
            found[path_name(first, i, j)].append(reading)
    if sample.is_pooled:
        for i, j in np.argwhere(~steady.integrates & steady.gain.any(axis=0)):
            times = [
                reading for reading in found[path_name(first, i, j)] if reading.name not in ("gain", "slope")
            ]
            found[path_name(first, i, j)] = [_gain(first, i, j, steady.gain[:, i, j], False), *times]
    return found


def _of_steps(posterior: Posterior, models: list[Model], steady: Steady) -> dict[str, list[Reading]]:
    """An unstable plant has no gain to speak of."""
    first, lags = posterior.records[0], min(max(map(len, posterior.records)), LONGEST_LAG)
    settles = (posterior.diagnostics.unstable_share or 0) <= SOME_UNSTABLE
    timed = settles and 0 < first.ny * first.nu <= MOST_PATHS
    with np.errstate(all="ignore"):
        sizes = np.nan_to_num(np.abs([model.step(lags) for model in models])) if timed else None
    found = {}
    for i, j in np.ndindex(first.ny, first.nu):
        if steady.integrates[i, j]:
            found[path_name(first, i, j)] = [_gain(first, i, j, steady.slope[:, i, j], True)]
        elif settles and steady.gain[:, i, j].any():
            times = [] if sizes is None else _times(first, sizes[..., i, j])
            found[path_name(first, i, j)] = [_gain(first, i, j, steady.gain[:, i, j], False), *times]
    return found


def _times(first: Data, sizes: np.ndarray) -> list[Reading]:
    """Of step responses (draws, lags)."""
    risen, dead_time = rise_and_dead_time(sizes)
    named = {"time to 63%": risen, "apparent dead time": dead_time}
    return [Reading.of(name, rows * first.dt, time_unit(first)) for name, rows in named.items()]


def _of_poles(first: Data, models: list[Model], integrators: int) -> list[Reading]:
    """Those that at least half of the draws have."""
    if models[0].delayed.order > MOST_STATES:
        return []
    poles = padded_table([model.delayed_plant.poles() for model in models])
    times, frequencies, damping = (table.T[:SHOWN] for table in modes_of(poles, first.dt, integrators))
    rows = [("time constant", draws, time_unit(first)) for draws in times]
    for own, ratio in zip(frequencies, damping, strict=True):
        rows += [("natural frequency", own, _rate(first)), ("damping", ratio, "")]
    return [Reading.of(*row) for row in rows if np.isnan(row[1]).mean() <= 0.5]


def _gain(first: Data, i: int, j: int, draws: np.ndarray, integrates: bool) -> Reading:
    unit = ratio_unit(first.output_units[i], first.input_units[j])
    if integrates:
        return Reading.of("slope", draws, f"{unit} per {one_time(first)}".strip())
    return Reading.of("gain", draws, unit)


def _rate(record: Data) -> str:
    return f"rad per {one_time(record)}"
