"""What a model's errors say of its step response and of the bands around it."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from ...core.fitted import Fitted
from ...data.record import Data
from ...inference import advice
from ...inference.posterior import Posterior, sample_of
from .changes import CHANGED, EXPLANATIONS, HUGE, changes_found, most_of_all, percent
from .regression import Regression
from .response import Response
from .result import Check
from .signals import Signals

# Sizes, as shares of the step response.
SMALL, NOTABLE, LARGE = 0.015, 0.03, 0.10
LIKELY = 2.0  # nats of evidence, which is enough for a large misfit
NARROW = 3.0  # the factor by which a variance must fall short. Its estimate varies by about 0.5
SHORT_MEMORY = 20  # rows. Errors that stay alike for much longer are a drift
TREND = 0.05  # of an output's deviation
MOST_ENTRIES, MOST_RECORDS, FEWEST_ROWS = 2 * 10**7, 6, 30


def testable(model: Fitted, records: Sequence[Data]) -> list[Data]:
    """The longest records. Of very long ones, evenly spread pieces."""
    kept = sorted(range(len(records)), key=lambda k: -len(records[k]))[:MOST_RECORDS]
    parts = [records[k] for k in sorted(kept) if len(records[k]) >= model.fewest_rows + FEWEST_ROWS]
    ny, paths = records[0].ny, records[0].ny * records[0].nu
    signals = min(55 * paths, 400 + 12 * paths)
    size = max(min(MOST_ENTRIES // (signals * ny), 40_000) // max(len(parts), 4), 5 * model.fewest_rows)
    count = max(4 // max(len(parts), 1), 1)
    pieces = []
    for part in parts:
        if len(part) > count * size:
            starts = np.linspace(0, len(part) - size, count).astype(int).tolist()
            pieces += [part[start : start + size] for start in starts]
        else:
            pieces.append(part)
    return pieces


def of_fitted_rows(
    posterior: Posterior, model: Fitted, response: Response, records: Sequence[Data], at_once: bool
) -> tuple[list[Check], tuple[float, float]]:
    """With the range of the plant's gains over the model's."""
    signals = Signals(response.linear, response, records, at_once)
    names = ("misfit", "gains", "trends", *EXPLANATIONS)
    regression = Regression(
        model, response.linear, records, {name: getattr(signals, name)() for name in names}
    )
    left = regression.whiten_after("misfit")
    changes, gain_range = changes_found(posterior, regression, signals)
    misfit, noise = _misfit(posterior, regression, signals), _noise(posterior, regression, signals, left)
    return [misfit, *noise, *changes], gain_range


def of_new_rows(model: Fitted, response: Response, records: Sequence[Data], at_once: bool) -> list[Check]:
    """These rows also show the estimate's own error, which the band should hold."""
    signals = Signals(response.linear, response, records, at_once)
    regression = Regression(
        model, response.linear, records, {"misfit": signals.misfit(), "trends": signals.trends()}
    )
    regression.whiten_after("misfit")
    found = regression.explained("misfit", "trends")
    change = signals.correction(found.weights)
    if (
        not found.clear
        or (size := response.share(change)) < CHANGED
        or response.beyond_band(change) < NOTABLE
    ):
        return []
    text = (
        f"On the held-out rows the step response differs by about {percent(size)}, which is more than the bands "
        "allow. The plant changes, or is not linear. Fit rows from the conditions in which the model will be used."
    )
    return [Check("change", "bad" if size > HUGE else "care", text)]


def _misfit(posterior: Posterior, regression: Regression, signals: Signals) -> Check:
    found, response = regression.explained("misfit", "trends"), signals.response
    change = signals.correction(found.weights)
    size, beyond = response.share(change), response.beyond_band(change)
    if not (found.clear or found.evidence > LIKELY and size > CHANGED):
        return Check("misfit", "good", f"The errors show no missed response, up to lag {signals.lags}.")
    if size < NOTABLE or beyond < SMALL and size < LARGE:
        why = "is too little to matter" if size < NOTABLE else "the bands allow for"
        return Check(
            "misfit", "good", f"The model misses about {percent(size)} of the step response, which {why}."
        )
    i, j = response.largest_path(change)
    path = np.abs(signals.steps[: len(change), i, j] + change[:, i, j])
    onset = int(np.argmax(path > 0.1 * path.max())) - 1 if response.units.size == 1 else 0
    text = (
        f"The errors follow the input: the model misses about {percent(size)} of the step response"
        f"{most_of_all(posterior, i, j)}. {advice.for_misfit(posterior, onset)}"
    )
    return Check("misfit", "bad" if size > LARGE and beyond > NOTABLE else "care", text)


def _noise(posterior: Posterior, regression: Regression, signals: Signals, left: np.ndarray) -> list[Check]:
    """A trend, and errors so alike that the gain varies more than the posterior thinks."""
    trend, names = regression.explained("trends", "misfit"), posterior.records[0].output_names
    gains = regression.plain["gains"]
    whole, early = (_variance_factor(gains, left, lags) for lags in (len(left) // 4, SHORT_MEMORY))
    factor, drifts = whole / _widening(posterior), trend.clear or whole > 2 * max(early, NARROW / 2)
    if factor > NARROW:
        wide = signals.response.band * np.sqrt(factor)
        cause = "The errors drift" if drifts else "The errors are not white"
        if whole < NARROW:
            cause, remedy = "The temperature is too low", 'Try inverse_temperature="calibrated".'
        else:
            remedy = advice.for_colour(posterior, drifts)
        text = (
            f"{cause}, so the bands are about {np.sqrt(factor):.1f} times too narrow. They should be about "
            f"{percent(wide)} of the step response. {remedy}"
        )
        level = "good" if wide < SMALL else "care"
        if wide > LARGE and factor > NARROW**2:
            level = "bad"
        return [Check("drift" if drifts else "colour", level, text)]
    if not trend.clear:
        return []
    sizes = signals.trend_size(trend.weights)
    i = int(sizes.argmax())
    text = (
        f"The output {names[i]!r} drifts by about {sizes[i] * signals.response.output_scale[i]:.2g} over the record, "
        f"which the model does not expect and which can bias its gain. {advice.for_colour(posterior, True)}"
    )
    return [Check("drift", "care" if sizes[i] > TREND else "good", text)]


def _variance_factor(columns: np.ndarray, errors: np.ndarray, lags: int) -> float:
    """By which the colour of the `errors` (rows, ny) multiplies the variance of a column's weight, as their mean."""
    taper = 1 - np.abs(np.arange(1 - len(errors), len(errors))) / max(lags, 1)

    def correlation(x: np.ndarray) -> np.ndarray:
        x = x - x.mean(axis=0)
        return signal.fftconvolve(x, x[::-1], axes=0)

    own = correlation(errors)
    own = own / (own.max(axis=0) + 1e-300) * np.maximum(taper, 0)[:, None]
    tables = [table for table in map(correlation, columns) if table.any()]
    return float(np.mean([(own * table).sum() / table.max(axis=0).sum() for table in tables] or [1.0]))


def _widening(posterior: Posterior) -> float:
    """The variance that the posterior takes the errors to have, over their own."""
    problem, temperature = sample_of(posterior).problem, posterior.inverse_temperature
    if isinstance(temperature, float) and problem.observation.loss.quadratic:
        return float(
            problem.loss_rows / (2 * temperature) / np.mean(np.diag(np.asarray(posterior.map().noise_cov)))
        )
    return problem.learned.widening
