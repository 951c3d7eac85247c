"""Whether the one-step errors still hold something that a model could have predicted."""

import html
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from ..core.fitted import Fitted
from ..data.feedback import detect_feedback
from ..data.record import Data, as_records, matched
from ..errors import DataError, NotApplicableError, SysIdWarning, require_count
from ..inference import advice
from ..inference.posterior import Posterior, sample_of
from ..lti.model import Model
from ..lti.noise import noise_scale
from ..lti.settling import settled_after
from .runs import without_its_faults

FALSE_ALARM = 0.01  # of each verdict, over all channels together, and of each lag's band
DEFAULT_LAGS = 25
MAX_LAGS = 1000
MIN_ROWS = 20
FEWEST_PAIRS = 10  # of measured values, for a lag to be tested
ROUNDING = 1e-11  # errors below this share of the output are not noise, and are not tested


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
        return not _rejected(self.whiteness_p).any()

    @property
    def uncorrelated(self) -> bool:
        """Whether the errors show no correlation with present and past inputs."""
        return not (_rejected(2 * self.input_p).any() or self.missing_feedthrough)

    @property
    def missing_feedthrough(self) -> bool:
        """Whether the present input explains a part of the errors that past inputs do not."""
        return bool(_rejected(2 * self.feedthrough_p).any())

    @property
    def findings(self) -> tuple[str, ...]:
        """The verdicts in words, with advice."""
        for_colour, for_misfit, for_feedthrough = self._advice
        if self.white:
            lines = [f"The errors pass as white noise ({_p(self.whiteness_p)})."]
        else:
            failed = _rejected(self.whiteness_p)
            names = ", ".join(repr(self.outputs[i]) for i in np.flatnonzero(failed))
            lines = [
                f"The errors of {names} are NOT white ({_p(self.whiteness_p)}, largest autocorrelation "
                f"{np.abs(self.autocorrelation[1:, failed]).max():.2f}), so the posterior's bands may be too "
                f"narrow. {for_colour}"
            ]
        if (failed := _rejected(2 * self.input_p)).any():
            lines.append(
                f"The errors are CORRELATED with the input for {self._pairs(failed)} ({_p(self.input_p)}, "
                f"largest correlation {np.abs(self.cross_correlation[:, failed]).max():.2f}), so the model "
                f"misses a part of the plant's response. {for_misfit}"
            )
        if (failed := _rejected(2 * self.feedthrough_p)).any():
            lines.append(
                f"The errors follow the input at lag 0 for {self._pairs(failed)} ({_p(self.feedthrough_p)}), "
                f"which points to missing or wrong feed-through. {for_feedthrough}, unless a controller computed "
                "the input from the same sample of the output."
            )
        if self.inputs and self.uncorrelated:
            lines.append(f"The errors show no correlation with the inputs ({_p(self.input_p)}).")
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
        return "".join(f"<p>{html.escape(line)}</p>" for line in self.findings)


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
    """
    model, given = model_or_posterior, data is not None
    if isinstance(model, Posterior):
        data, model = sample_of(model).problem.cleaned if data is None else data, model.map()
    elif not isinstance(model, Fitted):
        raise ValueError(f"Expected a posterior or a model, not {type(model).__name__}.")
    if data is None:
        raise ValueError("A model does not keep its record. Give the `data` on which to check it.")
    records = tuple(matched(record, model._channels) for record in as_records(data))
    if given:
        records = tuple(without_its_faults(model_or_posterior, record)[0] for record in records)
    errors, _, seen = signals = _errors_and_inputs(model, records)
    longest, share = max(e.shape[1] for e in errors), np.hstack(seen).mean()
    usual = min(int(DEFAULT_LAGS / max(share, 0.1)), longest // 5)  # sparse values need longer lags to meet
    first = usual if lags is None else require_count("lags", lags, 1, MAX_LAGS)
    if first > longest // 2:
        raise DataError(f"`lags` is {first}, but only {longest} rows are tested. Use at most {longest // 2}.")
    found = _tested(records, *signals, lags=first)
    if lags is None and (far := _past_settling(model, min(longest // 5, MAX_LAGS))) > usual:
        found = _together(found, _tested(records, *signals, lags=far))
    if not isinstance(post := model_or_posterior, Posterior) or found.white and found.uncorrelated:
        return found
    return replace(
        found, _advice=(advice.for_colour(post), advice.for_misfit(post), advice.for_feedthrough(post))
    )


def _past_settling(model: Any, most: int) -> int:
    if not (isinstance(model, Model) and model.nu and most > 1):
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


def _tested(records: tuple[Data, ...], *signals: list[np.ndarray], lags: int) -> ResidualChecks:
    errors, inputs, seen = signals
    rows, share, ny, nu = (
        sum(e.shape[1] for e in errors),
        np.hstack(seen).mean(),
        records[0].ny,
        records[0].nu,
    )
    pairs = np.array([sum(max(e.shape[1] - k, 0) for e in errors) for k in range(lags + 1)])
    own = _products(errors, errors, lags) / rows
    auto = np.diagonal(own, axis1=1, axis2=2)
    of_inputs = np.diagonal(_products(inputs, inputs, lags), axis1=1, axis2=2) / rows
    by_output = [[e[i] for e in errors] for i in range(ny)]
    tests = np.array([_input_tests(e, auto[:, i], inputs, of_inputs) for i, e in enumerate(by_output)])
    fed_back = np.zeros(nu, dtype=bool)
    if _rejected(2 * tests[:, 0]).any() or _rejected(2 * tests[:, 1]).any():
        fed_back = detect_feedback(records).at_once
    # Bartlett's variance of a correlation between two independent coloured series.
    whiteness, shown, compared = _whiteness_p(own, pairs), auto.copy(), rows
    if share < 1:
        whiteness, shown, compared = _across_gaps(own * rows, _products(seen, seen, lags))
    colour = auto[1:] * _rejected(whiteness)
    variance = np.maximum(1 + 2 * colour.T @ of_inputs[1:], 1 / lags) / rows
    z = special.ndtri(1 - FALSE_ALARM / 2)
    return ResidualChecks(
        shown,
        float(z / np.sqrt(compared)),
        _products(errors, inputs, lags) / rows,
        z * np.sqrt(variance),
        whiteness,
        np.where(fed_back, tests[:, 2], tests[:, 0]),
        np.where(fed_back, 1.0, tests[:, 1]),
        records[0].output_names,
        records[0].input_names,
        rows,
        tuple(np.array(records[0].input_names)[fed_back].tolist()),
    )


def one_step_errors(model: Any, records: Sequence[Data]) -> list[np.ndarray]:
    """For each record that is long enough, the errors (rows, ny) after its first few rows.

    With gaps they are NaN there. The others are then made independent, and sized as the model's innovations.
    """
    first = model.fewest_rows
    with warnings.catch_warnings(), np.errstate(over="ignore", invalid="ignore"):
        warnings.simplefilter("ignore", SysIdWarning)  # the caller has checked the records' labels
        return [_errors(model, record)[first:] for record in records if len(record) > first + 1]


def _errors(model: Any, record: Data) -> np.ndarray:
    mean, gaps = model.run(record, horizon=1, start_up=len(record))
    if not gaps:
        return record.y - mean
    return np.where(gaps.seen, gaps.white[..., 0] * noise_scale(model.noise_cov, record.ny), np.nan)


def _errors_and_inputs(model: Any, records: tuple[Data, ...]) -> tuple[list[np.ndarray], ...]:
    """Standardised, with time as the last axis. The third result is 1 where an output was measured, and else 0."""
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
    return (
        _standardised(errors, [record.y for record in kept]),
        _standardised([record.u[first:] for record in kept], [record.u for record in kept]),
        [known.T * 1.0 for known in seen],
    )


def _standardised(parts: list[np.ndarray], references: list[np.ndarray]) -> list[np.ndarray]:
    """Mean 0 and variance 1 over all parts. A channel that is rounding error beside its reference is 0, as is a gap."""
    x = np.concatenate(
        [part.T for part in parts], axis=1, out=np.empty((parts[0].shape[1], sum(map(len, parts))))
    )
    x = np.nan_to_num(x - np.nanmean(x, axis=1, keepdims=True), copy=False)
    size = np.abs(x).max(axis=1)
    moves = size > ROUNDING * np.max(
        [[np.fmax.reduce(np.abs(c), initial=0.0) for c in r.T] for r in references], axis=0
    )
    x /= np.where(moves, size, np.inf)[:, None]
    x /= np.where(moves, x.std(axis=1), 1.0)[:, None]
    return np.split(x, np.cumsum([len(part) for part in parts])[:-1], axis=1)


def _products(left: list[np.ndarray], right: list[np.ndarray], lags: int) -> np.ndarray:
    """The sums of left[i, t] right[j, t - k], as (k, i, j)."""
    sums = np.zeros((lags + 1, len(left[0]), len(right[0])))
    for a, b in zip(left, right, strict=True):
        for k in range(min(lags + 1, a.shape[1])):
            sums[k] += a[:, k:] @ b[:, : b.shape[1] - k].T
    return sums


def _whiteness_p(own: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The Ljung-Box test of each output's errors against the past errors of all outputs."""
    explained, rank = _explained(own[0], own[1:])
    statistic = pairs[0] * (pairs[0] + 2) * (explained / pairs[1:, None]).sum(axis=0)
    lags = len(own) - 1
    stretch = 1 + max(2 * lags - 5, 0) / pairs[0]  # on a short record its variance exceeds chi-squared's
    return special.chdtrc(max(rank, 1) * lags / stretch, statistic / stretch)


def _across_gaps(products: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The same test where each lag has its own number of `pairs` (k, i, j) of measured values.

    Also returns the autocorrelations over those pairs, and the usual number of them.
    """
    sizes = np.sqrt(np.diagonal(products[0]) / np.diagonal(pairs[0])) + 1e-300
    used = pairs >= FEWEST_PAIRS
    correlations = np.where(used, products / np.maximum(pairs, 1), 0.0) / sizes[:, None] / sizes
    statistic, freedom = (correlations**2 * pairs)[1:].sum(axis=(0, 2)), used[1:].sum(axis=(0, 2))
    stretch = 1 + 2 * freedom / np.diagonal(pairs[0])
    own = np.diagonal(pairs[1:], axis1=1, axis2=2)
    usual = np.median(own[own >= FEWEST_PAIRS]) if (own >= FEWEST_PAIRS).any() else 1.0
    p = special.chdtrc(np.maximum(freedom, 1) / stretch, statistic / stretch)
    return p, np.diagonal(correlations, axis1=1, axis2=2).copy(), float(usual)


def _input_tests(
    errors: list[np.ndarray], auto: np.ndarray, inputs: list[np.ndarray], of_inputs: np.ndarray
) -> np.ndarray:
    """For each input, the p-values of all its lags together, of lag 0 given the others, and of its past alone.

    The errors are whitened and then regressed on the lagged input, so neither's colour raises false alarms.
    """
    p = np.ones((3, len(inputs[0])))
    if not p.size or not auto[0]:
        return p
    rows, lags = sum(map(len, errors)), len(auto) - 1
    whitener = _whitener(auto, rows)
    white = [np.convolve(e, whitener)[None, : len(e)] for e in errors]
    for part in white:
        part[:, : len(whitener) - 1] = 0  # the filter's start-up
    energy = sum(float(np.sum(w**2)) for w in white)
    rows = sum(max(len(e) - len(whitener) + 1, 0) for e in errors)
    cross = _products(white, inputs, lags)[:, 0] / np.sqrt(energy * sum(map(len, errors)))
    for j in np.flatnonzero(of_inputs[0]):
        gram = linalg.toeplitz(of_inputs[:, j])
        (whole, rank), (past, older) = _explained(gram, cross[:, j]), _explained(gram[1:, 1:], cross[1:, j])
        shares = np.clip([whole, (whole - past) / max(1 - past, 1e-15), past], 0, 1)
        p[:, j] = special.betaincc([rank / 2, 0.5, older / 2], max(rows - rank - 1, 1) / 2, shares)  # F tests
    return p


def _explained(gram: np.ndarray, products: np.ndarray) -> tuple[np.ndarray, int]:
    """products' gram^-1 products over the last axis, and the rank of `gram`."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values[-1]
    return ((products @ vectors[:, kept]) ** 2 / values[kept]).sum(axis=-1), int(kept.sum())


def _whitener(auto: np.ndarray, rows: int) -> np.ndarray:
    """The autoregression with the best BIC, as a filter, by the Levinson-Durbin recursion."""
    a, variance = np.ones(1), 1.0
    best, lowest = a, 0.0
    for order in range(1, min(len(auto), DEFAULT_LAGS + 1)):
        reflection = -(a @ auto[order:0:-1]) / variance
        a = np.append(a, 0) + reflection * np.append(0, a[::-1])
        variance *= 1 - reflection**2
        if (score := rows * np.log(variance) + order * np.log(rows)) < lowest:
            best, lowest = a, score
    return best


def _rejected(p: np.ndarray) -> np.ndarray:
    return p * p.size < FALSE_ALARM


def _p(p: np.ndarray) -> str:
    """The smallest p-value, corrected for the number of channels."""
    value = min(p.min() * p.size, 1.0)
    return f"p = {value:.2g}" if value > 1e-6 else "p < 1e-06"
