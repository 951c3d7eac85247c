"""Whether the one-step errors still hold something that a model could have predicted."""

import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, special

from ..core.fitted import Fitted
from ..data.feedback import detect_feedback
from ..data.record import Data, as_records, matched
from ..errors import DataError, NotApplicableError, SysIdWarning, require_count
from ..inference import advice
from ..inference.posterior import Posterior, sample_of
from ..lti.colour import (
    DEFAULT_LAGS,
    FALSE_ALARM,
    explained,
    lagged_products,
    rejected,
    standardised,
    usual_lags,
    whiteness,
)
from ..lti.model import Model
from ..lti.noise import noise_scale
from ..lti.settling import settled_after
from ..markup import rendered
from .linear import as_linear
from .runs import without_its_faults

MAX_LAGS = 1000
MIN_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class ResidualChecks:
    """Tests of the one-step errors e. Each verdict wrongly rejects a true model about 1% of the time.

    `autocorrelation[k, i]` is that of e_i at lag k, and `cross_correlation[k, i, j]` that of e_i[t] with
    u_j[t - k]. The bands are half-widths that hold 99% of a true model's correlations. The p-values are
    (ny,) for whiteness and (ny, nu) for the inputs. An input that seems to be `fed_back` within the sample
    follows the errors at lag 0 even under a true model, so only its past is tested.
    """

    autocorrelation: np.ndarray
    autocorrelation_band: float
    cross_correlation: np.ndarray
    cross_correlation_band: np.ndarray
    whiteness_p: np.ndarray
    input_p: np.ndarray
    feedthrough_p: np.ndarray
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    rows: int
    fed_back: tuple[str, ...] = ()
    _advice: tuple[str, str, str] = (  # for colour, for a missed response and for feed-through
        "Raise the order, or add a noise model.",
        "Raise the order, or check the delay.",
        "If the structure has none, try feedthrough=True",
    )

    @property
    def lags(self) -> int:
        """The largest lag that was tested, in rows."""
        return len(self.autocorrelation) - 1

    @property
    def white(self) -> bool:
        """Whether the errors show no correlation with their own past."""
        return not rejected(self.whiteness_p).any()

    @property
    def uncorrelated(self) -> bool:
        """Whether the errors show no correlation with present and past inputs."""
        return not (rejected(2 * self.input_p).any() or self.missing_feedthrough)

    @property
    def missing_feedthrough(self) -> bool:
        """Whether the present input explains a part of the errors that past inputs do not."""
        return bool(rejected(2 * self.feedthrough_p).any())

    @property
    def findings(self) -> tuple[str, ...]:
        """The verdicts in words, with advice."""
        for_colour, for_misfit, for_feedthrough = self._advice
        if self.white:
            lines = [f"The errors pass as white noise ({_p_in_words(self.whiteness_p)})."]
        else:
            failed = rejected(self.whiteness_p)
            names = ", ".join(repr(self.outputs[i]) for i in np.flatnonzero(failed))
            lines = [
                f"The errors of {names} are NOT white ({_p_in_words(self.whiteness_p)}, largest autocorrelation "
                f"{np.abs(self.autocorrelation[1:, failed]).max():.2f}), so the posterior's bands may be too "
                f"narrow. {for_colour}"
            ]
        if (failed := rejected(2 * self.input_p)).any():
            lines.append(
                f"The errors are CORRELATED with the input for {self._pairs(failed)} ({_p_in_words(self.input_p)}, "
                f"largest correlation {np.abs(self.cross_correlation[:, failed]).max():.2f}), so the model "
                f"misses a part of the plant's response. {for_misfit}"
            )
        if (failed := rejected(2 * self.feedthrough_p)).any():
            lines.append(
                f"The errors follow the input at lag 0 for {self._pairs(failed)} ({_p_in_words(self.feedthrough_p)}), "
                f"which points to missing or wrong feed-through. {for_feedthrough}, unless a controller computed "
                "the input from the same sample of the output."
            )
        if self.inputs and self.uncorrelated:
            lines.append(f"The errors show no correlation with the inputs ({_p_in_words(self.input_p)}).")
        if self.fed_back:
            lines.append(
                f"A controller seems to compute {', '.join(map(repr, self.fed_back))} from the same sample of the "
                "output, so lag 0 was not tested, and feed-through cannot be told from feedback."
            )
        return tuple(lines)

    def _pairs(self, failed: np.ndarray) -> str:
        return ", ".join(f"{self.inputs[j]!r} to {self.outputs[i]!r}" for i, j in np.argwhere(failed))

    def to_dict(self) -> dict[str, Any]:
        """Plain values that JSON can hold."""
        names = (*vars(self), "lags", "white", "uncorrelated", "missing_feedthrough", "findings")
        return {name: np.asarray(getattr(self, name)).tolist() for name in names if name != "_advice"}

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(f, 100, initial_indent="  - ", subsequent_indent="    ") for f in self.findings
        ]
        return "\n".join([f"One-step errors on {self.rows} rows, up to lag {self.lags}:", *lines])

    def _repr_html_(self) -> str:
        return rendered("paragraphs.html", paragraphs=self.findings)


class _Signals(NamedTuple):
    """Standardised, as (channels, rows) for each record. `seen` is 1 where an output was measured, and else 0."""

    errors: list[np.ndarray]
    inputs: list[np.ndarray]
    seen: list[np.ndarray]


def check_residuals(
    model_or_posterior: Any, data: Data | Sequence[Data] | None = None, *, lags: int | None = None
) -> ResidualChecks:
    """Test the one-step errors for whiteness, and for correlation with the inputs.

    Each record's initial state is fitted to all of its rows, its first few are left out, and no lag crosses into the
    next record.

    Parameters
    ----------
    model_or_posterior
        A model, or a posterior, which stands for its MAP.
    data
        A record or a list of records. For a posterior it defaults to those that were fitted.
    lags
        The largest lag, in rows. By default it is past the model's settling time, if the records are long enough.

    Returns
    -------
    ResidualChecks
        The correlations, the p-values and the findings in words.

    Notes
    -----
    Whiteness is tested by Ljung and Box's statistic, and the inputs by F tests of the whitened errors. The tests weigh
    all lags together, so one can fail while every correlation is inside its band. If there are more than 25 lags, the
    first 25 are also tested alone. No allowance is made for fitted parameters. So the tests are lenient on the fitted
    record, and on other rows they also detect the estimate's own error.
    """
    model, given = model_or_posterior, data is not None
    if isinstance(model, Posterior):
        data, model = sample_of(model).problem.cleaned if data is None else data, model.map()
    elif not isinstance(model, Fitted):
        raise ValueError(f"Expected a posterior or a model, not {type(model).__name__}.")
    if data is None:
        raise ValueError("A model does not keep its record. Give the `data` on which to check it.")
    records = tuple(matched(record, model.channels) for record in as_records(data))
    if given:
        records = tuple(without_its_faults(model_or_posterior, record)[0] for record in records)
    signals = _signals(model, records)
    longest, usual = max(part.shape[1] for part in signals.errors), usual_lags(signals.seen)
    first = usual if lags is None else require_count("lags", lags, 1, MAX_LAGS)
    if first > longest // 2:
        raise DataError(f"`lags` is {first}, but only {longest} rows are tested. Use at most {longest // 2}.")
    found = _tested(records, signals, first)
    if lags is None and (far := _past_settling(as_linear(model), min(longest // 5, MAX_LAGS))) > usual:
        found = _together(found, _tested(records, signals, far))
    post = model_or_posterior
    if isinstance(post, Posterior) and not (found.white and found.uncorrelated):
        remedies = advice.for_colour(post), advice.for_misfit(post), advice.for_feedthrough(post)
        return replace(found, _advice=remedies)
    return found


def _past_settling(model: Model | None, most: int) -> int:
    if not (model and model.nu and most > 1):
        return 0
    with np.errstate(all="ignore"):
        return min(int(1.25 * settled_after(model.step(most))), most)


def _together(near: ResidualChecks, far: ResidualChecks) -> ResidualChecks:
    """Many lags would drown a fault in the first few, so both tests count, each with half of the false alarms."""
    names = ("whiteness_p", "input_p", "feedthrough_p")
    both: dict[str, Any] = {
        n: np.minimum(2 * np.minimum(getattr(near, n), getattr(far, n)), 1.0) for n in names
    }
    return replace(far, **both, fed_back=near.fed_back or far.fed_back)


def _tested(records: tuple[Data, ...], signals: _Signals, lags: int) -> ResidualChecks:
    (errors, inputs, seen), first = signals, records[0]
    rows, products = sum(part.shape[1] for part in errors), lagged_products(errors, errors, lags)
    white, auto = whiteness(products, seen), np.diagonal(products, axis1=1, axis2=2) / rows
    of_inputs = np.diagonal(lagged_products(inputs, inputs, lags), axis1=1, axis2=2) / rows
    tests = [
        _input_tests([part[i] for part in errors], auto[:, i], inputs, of_inputs) for i in range(first.ny)
    ]
    input_p, feedthrough_p, past_p = (np.array(table) for table in zip(*tests, strict=True))
    fed_back = np.zeros(first.nu, dtype=bool)
    if rejected(2 * input_p).any() or rejected(2 * feedthrough_p).any():
        fed_back = detect_feedback(records).at_once
    # Bartlett's variance of a correlation between two independent coloured series.
    colour = auto[1:] * rejected(white.p)
    variance = np.maximum(1 + 2 * colour.T @ of_inputs[1:], 1 / lags) / rows
    z = special.ndtri(1 - FALSE_ALARM / 2)
    return ResidualChecks(
        autocorrelation=white.autocorrelation,
        autocorrelation_band=float(z / np.sqrt(white.pairs)),
        cross_correlation=lagged_products(errors, inputs, lags) / rows,
        cross_correlation_band=z * np.sqrt(variance),
        whiteness_p=white.p,
        input_p=np.where(fed_back, past_p, input_p),
        feedthrough_p=np.where(fed_back, 1.0, feedthrough_p),
        outputs=first.output_names,
        inputs=first.input_names,
        rows=rows,
        fed_back=tuple(np.array(first.input_names)[fed_back].tolist()),
    )


def one_step_errors(model: Fitted, records: Sequence[Data]) -> list[np.ndarray]:
    """For each record that is long enough, the errors (rows, ny) after its first few rows.

    With gaps they are NaN there. The others are then made independent, and sized as the model's innovations.
    """
    first = model.fewest_rows
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # the caller has checked the records' labels
        return [_errors(model, record)[first:] for record in records if len(record) > first + 1]


def _errors(model: Fitted, record: Data) -> np.ndarray:
    mean, gaps = model.run(record, horizon=1, start_up=len(record))
    if not gaps:
        return record.y - mean
    return np.where(gaps.seen, gaps.white[..., 0] * noise_scale(model.noise_cov, record.ny), np.nan)


def _signals(model: Fitted, records: tuple[Data, ...]) -> _Signals:
    first = model.fewest_rows
    if (longest := max(map(len, records))) < first + MIN_ROWS:
        raise DataError(
            f"The residual tests need {first + MIN_ROWS} rows in one record, and there are {longest}. "
            "Give a longer record."
        )
    kept = [record for record in records if len(record) > first + 1]
    errors, seen = one_step_errors(model, kept), [~np.isnan(record.y[first:]) for record in kept]
    if (fewest := np.concatenate(seen).sum(axis=0).min()) < MIN_ROWS - 1:
        raise DataError(
            f"The residual tests need {MIN_ROWS} values of each output, and one has {fewest}. Give more."
        )
    if not all(np.isfinite(e[known]).all() for e, known in zip(errors, seen, strict=True)):
        raise NotApplicableError("The predictions diverge and cannot be tested. Check the model's K.")
    return _Signals(
        standardised(errors, [record.y for record in kept]),
        standardised([record.u[first:] for record in kept], [record.u for record in kept]),
        [known.T * 1.0 for known in seen],
    )


def _input_tests(
    errors: list[np.ndarray], auto: np.ndarray, inputs: list[np.ndarray], of_inputs: np.ndarray
) -> np.ndarray:
    """For each input, the p-values of all its lags together, of lag 0 given the others, and of its past alone.

    The errors are whitened and then regressed on the lagged input, so neither's colour raises false alarms.
    """
    p = np.ones((3, len(inputs[0])))
    if not p.size or not auto[0]:
        return p
    whitener = _yule_walker(auto, sum(map(len, errors)))
    white = [np.convolve(e, whitener)[None, : len(e)] for e in errors]
    for part in white:
        part[:, : len(whitener) - 1] = 0  # the filter's start-up
    energy = sum(float(np.sum(w**2)) for w in white)
    rows = sum(max(len(e) - len(whitener) + 1, 0) for e in errors)
    cross = lagged_products(white, inputs, len(auto) - 1)[:, 0] / np.sqrt(energy * sum(map(len, errors)))
    for j in np.flatnonzero(of_inputs[0]):
        gram = linalg.toeplitz(of_inputs[:, j])
        (whole, rank), (past, older) = explained(gram, cross[:, j]), explained(gram[1:, 1:], cross[1:, j])
        shares = np.clip([whole, (whole - past) / max(1 - past, 1e-15), past], 0, 1)
        p[:, j] = special.betaincc([rank / 2, 0.5, older / 2], max(rows - rank - 1, 1) / 2, shares)  # F tests
    return p


def _yule_walker(auto: np.ndarray, rows: int) -> np.ndarray:
    """The autoregression with the best BIC, as a filter, by the Levinson-Durbin recursion.

    One by least squares would remove a sinusoid altogether, and so hide a missed response to it.
    """
    a, variance = np.ones(1), 1.0
    best, lowest = a, 0.0
    for order in range(1, min(len(auto), DEFAULT_LAGS + 1)):
        reflection = -(a @ auto[order:0:-1]) / variance
        a = np.append(a, 0) + reflection * np.append(0, a[::-1])
        variance *= 1 - reflection**2
        if (score := rows * np.log(variance) + order * np.log(rows)) < lowest:
            best, lowest = a, score
    return best


def _p_in_words(p: np.ndarray) -> str:
    """The smallest p-value, corrected for the number of channels."""
    value = min(p.min() * p.size, 1.0)
    return f"p = {value:.2g}" if value > 1e-6 else "p < 1e-06"
