"""`design_experiment`, and the plan that it returns (docs/next-test.md)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal

from ...checks.linear import require_linear_draws, source_of
from ...data.channels import channel_names
from ...data.record import MAX_CHANNELS, Data
from ...data.units import amount, time_unit
from ...errors import require_choice, require_count, require_number
from ...inference.linearised import Linearised
from ...inference.posterior import Posterior
from ...lti.arrays import as_array, positive_array
from ...lti.settling import rise_and_dead_time, settled_after
from ..steps import Steps
from .learning import Doubt, Learning, best_input
from .signals import binary_sequence, multisine, within_rate

FEWEST_ROWS, MOST_ROWS = 20, 10**6
DRAWS, NOISES = 200, 20  # the forecast is a mean over so many draws of the noise
HOLDS_TO_RISE = 8
WIDTH = 3.29  # of a 90% band, in deviations
PERIOD, SETTLINGS = 1500, 8  # a longer test repeats so many rows, or settling times if that is more
KINDS = {"binary": binary_sequence, "multisine": multisine}


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The result of `design_experiment`. Apply the inputs `u` (rows, nu), one row every `dt`, to a steady plant.

    The other arrays are None without a posterior. `response` (rows, ny) is how far the outputs should move. `step` is
    the mean step response (lags, ny, nu), and `width` is that of its 90% band now. `expected_width` is the band's
    once the old records and the new one are fitted together. It is None for a linearised posterior.
    """

    u: np.ndarray
    dt: float
    input_names: tuple[str, ...]
    response: np.ndarray | None = None
    step: np.ndarray | None = None
    width: np.ndarray | None = None
    expected_width: np.ndarray | None = None
    _record: Data | None = None
    _output_limit: Any = None

    def to_frame(self) -> Any:
        """A pandas table of the inputs, whose index is the time."""
        import pandas as pd

        index = pd.Index(np.arange(len(self.u)) * self.dt, name="time")
        return pd.DataFrame(self.u, index, list(self.input_names))

    def __repr__(self) -> str:
        record = self._record
        units = record.input_units if record else [""] * len(self.input_names)
        length = amount(len(self.u) * self.dt, time_unit(record) if record else "", 6)
        lines = [f"A test of {len(self.u)} rows{f', which takes {length}' * (self.dt != 1)}."]
        for name, unit, own in zip(self.input_names, units, self.u.T, strict=True):
            turns = np.count_nonzero(np.diff(np.sign(own[own != own[0]] - own[0])))
            span = f"stays between {own.min():.4g} and {amount(own.max(), unit)}"
            times = "once" if turns == 1 else f"{turns} times"
            lines.append(f"  {name!r} starts at {own[0]:.4g}, {span}, and reverses {times}.")
        return "\n".join(lines + (self._forecast(record) if record else []))

    def _forecast(self, record: Data) -> list[str]:
        assert self.response is not None
        lines, moves = [], np.abs(self.response).max(axis=0)
        for i, name in enumerate(record.output_names):
            limited = ", which is its `output_limit`" if moves[i] > 0.99 * self._output_limit[i] else ""
            lines.append(
                f"  {name!r} should move by up to {amount(moves[i], record.output_units[i], 3)}{limited}."
            )
        if self.expected_width is None:
            return [
                *lines,
                "The plant is not linear, so that holds only for small moves, and no band is forecast.",
            ]
        lines.append("The half-width of the step response's 90% band, as a share of the response:")
        size, now, then = np.linalg.norm(np.array([self.step, self.width, self.expected_width]), axis=1)
        for i, j in np.argwhere(size > 0):
            before, after = (f"{float(f'{50 * own[i, j] / size[i, j]:.2g}'):g}%" for own in (now, then))
            path = f"{record.input_names[j]!r} to {record.output_names[i]!r}"
            lines.append(f"  {path}: {before} now, and about {after} afterwards")
        return [*lines, "That is an estimate, for a fit of the old and the new record together."]


def design_experiment(
    posterior: Posterior | Linearised | None = None,
    rows: int = 600,
    amplitude: Any = None,
    *,
    rate_limit: Any = None,
    output_limit: Any = None,
    centre: Any = None,
    settling_time: float | None = None,
    kind: str | None = None,
    inputs: int | Sequence[str] | None = None,
    dt: float | None = None,
    seed: int = 0,
) -> Plan:
    """The inputs for the next test, which narrow the bands of the step responses most.

    Parameters
    ----------
    posterior
        What is known so far. Without one, give `settling_time`, and the result is a standard test signal.
    rows
        The test's length.
    amplitude
        How far each input may move from its `centre`, either way: one number, or one for each input. By default the
        test stays within the range that the input covered in the fitted records.
    rate_limit
        How fast each input may move, in its unit for each unit of time.
    output_limit
        How far each output may be expected to move. By default only an output that integrates has a limit, which is
        half of its range in the fitted records.
    centre
        The inputs' levels, at which the test starts. By default they are the model's operating point, or 0 without a
        posterior. Without an `amplitude`, they are the middle of that range if the plant can rest there.
    settling_time, kind, inputs, dt
        Only without a posterior: roughly how long a step response takes, "binary" (the default) or "multisine", the
        number of inputs or their names, and the time between two rows.
    seed
        Of the search's starts, or of the standard signal.

    Returns
    -------
    Plan
        Its `u` is (rows, nu), in the inputs' own units.

    Notes
    -----
    The plant must be stable or integrate, and have up to 36 paths. No level is held for less than an eighth of the
    quickest path's rise, and a long test repeats a shorter design. The forecast of the band is only as good as the
    first record's knowledge of the slow noise.
    """
    rows = require_count("rows", rows, FEWEST_ROWS, MOST_ROWS)
    rng = np.random.default_rng(require_count("seed", seed))
    standard = {"settling_time": settling_time, "kind": kind, "inputs": inputs, "dt": dt}
    if posterior is None:
        if output_limit is not None:
            raise ValueError(
                "`output_limit` needs a posterior, which says how far the outputs move. Leave it out."
            )
        return _standard(rows, amplitude, rate_limit, centre, rng, **standard)
    for name in (name for name, value in standard.items() if value is not None):
        raise ValueError(f"`{name}` is for a test without a posterior. Leave it out.")
    return _designed(posterior, rows, amplitude, rate_limit, output_limit, centre, rng)


def _standard(
    rows: int,
    amplitude: Any,
    rate_limit: Any,
    centre: Any,
    rng: np.random.Generator,
    *,
    settling_time: Any,
    kind: Any,
    inputs: Any,
    dt: Any,
) -> Plan:
    if settling_time is None or amplitude is None:
        raise ValueError("Without a posterior, give `amplitude` and a rough `settling_time`.")
    require_choice("kind", kind, (None, *KINDS))
    dt, is_named = 1.0 if dt is None else require_number("dt", dt), isinstance(inputs, list | tuple)
    count = require_count(
        "inputs", len(inputs) if is_named else 1 if inputs is None else inputs, 1, MAX_CHANNELS
    )
    names = channel_names("input", inputs if is_named else None, count)
    amplitude, settling = (
        positive_array("amplitude", amplitude, count),
        require_number("settling_time", settling_time),
    )
    if not 1 <= settling / dt <= rows:
        raise ValueError(
            f"The `settling_time` is {settling / dt:.3g} rows, and the test has {rows}. It must be at least one "
            "row, and should be a tenth of the test or less. Check `dt`, or raise `rows`."
        )
    u, rate = KINDS[kind or "binary"](rows, count, settling / dt, rng), _rates(rate_limit, amplitude, dt)
    return Plan(_centre(centre, np.zeros(count)) + amplitude * within_rate(u, rate), dt, names)


def _designed(
    posterior: Posterior | Linearised,
    rows: int,
    amplitude: Any,
    rate_limit: Any,
    output_limit: Any,
    centre: Any,
    rng: np.random.Generator,
) -> Plan:
    models, records = require_linear_draws(posterior, DRAWS, "A designed test"), posterior.records
    first, longest, best = records[0], max(map(len, records)), posterior.map()
    steps = Steps.of(models, longest, max(longest, min(rows, PERIOD)))
    has_point = isinstance(posterior, Linearised) or bool(steps.integrates.any())
    centre, amplitude = _levels(records, best.u_offset, has_point, centre, amplitude)
    rate, limit = _rates(rate_limit, amplitude, first.dt), _output_limits(records, steps, output_limit)

    mean = steps.mean(max(rows, longest))
    lags = settled_after(mean[: min(longest, steps.lags)])
    period = min(rows, max(PERIOD, SETTLINGS * lags))
    impulses = np.diff(mean * amplitude, axis=0, prepend=0.0)

    def response(u: np.ndarray) -> np.ndarray:
        return signal.fftconvolve(impulses[: len(u)], u[:, None], axes=0)[: len(u)].sum(axis=-1)

    def allowed(u: np.ndarray) -> np.ndarray:
        u = within_rate(u, rate)
        return u / max((np.abs(response(u)) / limit).max(), 1.0) if np.isfinite(limit).any() else u

    draws = steps.over(max(period, lags))
    doubt, times = Doubt.of(draws * amplitude, lags), rows / period / source_of(posterior).widening
    u = best_input(
        Learning(doubt, best.noise_model, period, times), lags, _hold(mean[:lags], rows), allowed, rng
    )
    if rows > period:  # every other period is turned over, which brings an integrator back
        u = allowed(np.resize(np.vstack([u, -u]), (rows, first.nu)))
    width = np.ptp(np.quantile(draws[:, :lags], [0.05, 0.95], axis=0), axis=0)
    noises = [model.noise_model for model in steps.models[:: 1 + len(steps.models) // NOISES]]
    deviations = [Learning(doubt, noise, period, times).deviations(u[:period], lags) for noise in noises]
    expected = np.minimum(width, WIDTH * np.mean(deviations, axis=0) / amplitude)
    forecast = response(u), mean[:lags], width, None if isinstance(posterior, Linearised) else expected
    return Plan(centre + amplitude * u, first.dt, first.input_names, *forecast, first[:1], limit)


def _hold(step: np.ndarray, rows: int) -> int:
    """The shortest that is of use to the quickest path. Shorter ones would only wear the valve."""
    paths = np.abs(step).reshape(len(step), -1).T
    risen, dead_time = rise_and_dead_time(paths[paths.any(axis=1)])
    return int(np.clip((risen - dead_time).min(initial=rows) / HOLDS_TO_RISE, 1, rows / FEWEST_ROWS))


def _levels(
    records: Sequence[Data], point: np.ndarray, has_point: bool, centre: Any, amplitude: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the amplitude. Without an amplitude, the test stays within the range of the fitted inputs."""
    if amplitude is not None:
        return _centre(centre, point), positive_array("amplitude", amplitude, len(point))
    low, high = np.quantile(np.vstack([record.u for record in records]), [0, 1], axis=0)
    centre = _centre(centre, point if has_point else (low + high) / 2)
    if not ((low < centre) & (centre < high)).all():
        raise ValueError(
            "The test's centre is not within the range of the fitted inputs, so give `amplitude`."
        )
    return centre, np.minimum(centre - low, high - centre)


def _output_limits(records: Sequence[Data], steps: Steps, given: Any) -> np.ndarray:
    if given is not None:
        return positive_array("output_limit", given, records[0].ny)
    y = np.vstack([record.y for record in records])
    return np.where(steps.integrates.any(axis=1), (np.nanmax(y, axis=0) - np.nanmin(y, axis=0)) / 2, np.inf)


def _rates(given: Any, amplitude: np.ndarray, dt: float) -> np.ndarray:
    """In amplitudes for each row."""
    if given is None:
        return np.full(len(amplitude), np.inf)
    return positive_array("rate_limit", given, len(amplitude)) * dt / amplitude


def _centre(given: Any, default: np.ndarray) -> np.ndarray:
    return default if given is None else as_array("centre", given, default.shape)
