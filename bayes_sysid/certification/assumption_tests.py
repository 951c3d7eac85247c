"""Tests of what the user vouches for against the record (docs/guarantees.md).

Each returns the objections that it finds, in words. A test can refute an assumption, and never prove it.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, special

from ..checks.whiteness import check_residuals, one_step_errors
from ..core.problem import Problem
from ..data.feedback import detect_feedback
from ..data.missing import require_complete
from ..data.record import Data
from ..errors import DataError, NotApplicableError
from ..inference.cautions import harmful_feedback, poor_excitation
from ..inference.posterior import Posterior, sample_of
from ..lti.generator import Generator
from ..lti.system import respond

FALSE_ALARM = 1e-3  # of each test here
MAX_ROWS = 2**16  # that a test reads
GAPS = "Whether an output is missing does not depend on the outputs' values."


def spectrum_reaches(signal: np.ndarray) -> float:
    """A lower confidence bound on the peak of the spectrum of `signal` (rows, channels), in any direction.

    If a Gaussian spectrum is at most M, so is the covariance of any r orthonormal combinations of the rows. Each
    channel's energy in r cosines is then at most M times a chi-squared variable, and their largest singular
    value at most that of a standard normal matrix, times the root of M.
    """
    bands, peak = list(_bands(signal)), 0.0
    chance = FALSE_ALARM / max(len(bands), 1) / (signal.shape[1] + 1)
    for band in bands:
        edge = math.sqrt(len(band)) + math.sqrt(band.shape[1]) + math.sqrt(-2 * math.log(chance))
        energy = (band**2).sum(axis=0).max() / special.chdtri(len(band), chance)
        peak = max(peak, energy, (np.linalg.norm(band, 2) / edge) ** 2)
    return float(peak)


def spectrum_falls_to(signal: np.ndarray) -> float:
    """An upper confidence bound on the least value of that spectrum, from each channel alone."""
    bands = list(_bands(signal))
    chance = FALSE_ALARM / max(len(bands), 1) / signal.shape[1]
    floors = [(band**2).sum(axis=0).min() / special.chdtri(len(band), 1 - chance) for band in bands]
    return float(min(floors, default=math.inf))


def _bands(signal: np.ndarray) -> Iterator[np.ndarray]:
    """The cosine coefficients but the mean's: in one band, in 4, 16 and 64, and in octaves down to the slowest."""
    coefficients = fft.dct(signal[:MAX_ROWS], axis=0, norm="ortho")[1:]
    for count in (1, 4, 16, 64):
        if 4 * count <= len(coefficients):
            yield from np.array_split(coefficients, count)
    yield from (coefficients[: 2**k] for k in range(1, len(coefficients).bit_length() - 2))


def against_declared_spectrum(errors: np.ndarray, peak: float, memory: float) -> list[str]:
    """`errors` (draws, rows, ny) and both constants are in the data's units."""
    errors, rows, found = errors - errors.mean(axis=1, keepdims=True), errors.shape[1], []
    covariance = (errors.mT @ errors).mean(axis=0) / rows
    if (seen := max(np.linalg.eigvalsh(covariance)[-1], spectrum_reaches(errors.mean(axis=0)))) > peak:
        found.append(
            f"The declared error_peak={peak:g} looks too small: the measured errors' spectrum reaches {seen:.4g}. "
            "It must be at least their variance, in the data's units squared."
        )
    # By Cauchy-Schwarz, the errors' covariance r at lag k obeys k r^2 <= variance x memory.
    lags, variance = np.arange(1, min(rows // 4, 200) + 1), max(np.trace(covariance), 1e-300)
    products = np.array([(errors[:, k:] * errors[:, :-k]).sum() for k in lags])
    shares = products / (len(errors) * rows * variance)
    slack = 4.5 * math.sqrt((1 + 2 * shares @ shares) / rows)
    if (seen := variance * (lags * np.maximum(np.abs(shares) - slack, 0) ** 2).max(initial=0)) > memory:
        found.append(
            f"The declared error_memory={memory:g} looks too small: the errors' correlations need at least {seen:.4g}."
        )
    return found


def against_disturbance(
    records: Sequence[Data], errors: np.ndarray, inputs: np.ndarray, peak: float
) -> list[str]:
    """`errors` (rows, ny) are weighted, and `peak` is the most that the declared disturbance lets them reach.

    What the last `inputs` (rows, nu) explain is the model's misfit, which the bound covers, and is taken out.
    """
    found, lags = [], min(len(errors) // 5, 200) // max(inputs.shape[1], 1)
    past = [np.pad(inputs - inputs.mean(axis=0), ((k, 0), (0, 0)))[: len(inputs)] for k in range(lags)]
    regressors = np.hstack([np.ones((len(errors), 1)), *past, np.eye(len(errors), min(lags, 20))])
    seen = spectrum_reaches(errors - regressors @ np.linalg.lstsq(regressors, errors, rcond=1e-8)[0])
    if seen > peak:
        found.append(
            f"The residuals do not fit the declared `disturbance`: their spectrum reaches {seen / peak:.3g} times "
            "what it allows. Declare a larger or slower disturbance, or use the sequential certificate."
        )
    if detect_feedback(records).found.any():
        found.append(
            "The record looks like feedback, and a designed input means open loop. Use the sequential certificate."
        )
    return found


def against_generator(records: Sequence[Data], generator: Generator) -> list[str]:
    """The generator's own whitening filter must leave no more than unit white noise."""
    record = max(records, key=len)[:MAX_ROWS]
    signals, whitener = np.hstack([record.y, record.u]), generator.whitener
    white = respond(whitener, signals - signals.mean(axis=0), np.zeros(generator.order))[0]
    if (seen := spectrum_reaches(white[len(white) // 5 :])) <= 1:  # the first rows hold the filter's start-up
        return []
    return [
        f"The record does not fit the given generator: at some frequencies it has {seen:.3g} times the power "
        "that the generator allows. Check its units and the order of its channels."
    ]


def against_gaussian(errors: np.ndarray) -> list[str]:
    """Only heavy tails count, since light ones do no harm."""
    from scipy import stats

    if len(errors) < 20 or not (errors := errors[:MAX_ROWS, np.ptp(errors, axis=0) > 0]).size:
        return []
    errors = errors / np.abs(errors).max(axis=0)
    excess, chance = stats.kurtosis(errors), stats.kurtosistest(errors, alternative="greater").pvalue
    if not ((chance * len(chance) < FALSE_ALARM) & (excess > 0.3)).any():
        return []
    return [
        f"The residuals have heavier tails than Gaussian noise (excess kurtosis {excess.max():.2g}). Look for "
        "spikes, or rely on the sequential certificate."
    ]


def against_confidence_set(posterior: Posterior, noise_std: float | None) -> list[str]:
    found, problem = [], sample_of(posterior).problem
    if message := poor_excitation(problem):
        found.append(f"{message} The set is wide or unbounded in the directions that were not excited.")
    if message := harmful_feedback(posterior):
        found.append(f"{message} The set need not hold the plant.")
    try:
        checks = check_residuals(posterior)
    except DataError as error:
        found.append(f"Whether the structure holds the true system could not be checked. {error}")
        errors = np.zeros((0, posterior.records[0].ny))
    else:
        errors = np.concatenate(one_step_errors(posterior.map(), posterior.records))
        errors = errors[~np.isnan(errors).any(axis=1)]
        if not (checks.white and checks.uncorrelated):
            fault = "coloured" if not checks.white else "correlated with the input"
            found.append(
                f"The residuals are {fault}, so the assumption that the structure holds the true system looks "
                "false. Try a higher order or a noise model, or rely on the sequential certificate."
            )
    measured = math.sqrt(np.linalg.eigvalsh(posterior.map().noise_cov)[-1])  # type: ignore[arg-type]
    return found + against_noise(errors, measured, noise_std)


def against_noise(errors: np.ndarray, deviation: float, noise_std: float | None) -> list[str]:
    """Against Gaussian noise, or a declared level. `deviation` is that of the `errors` in their widest direction."""
    if noise_std is None:
        return against_gaussian(errors)
    largest, too_small = (
        np.abs(errors).max(initial=0.0),
        f"so the declared noise_std={noise_std:g} looks too small.",
    )
    if deviation > noise_std * (1 + 3 / math.sqrt(max(len(errors), 1))):
        return [f"The residuals' deviation is {deviation:.4g}, {too_small}"]
    if largest > noise_std * math.sqrt(2 * math.log(2 * max(errors.size, 1) / FALSE_ALARM)):
        return [f"One residual is {largest:.4g}, {too_small}"]
    return []


def require_every_row(problem: Problem, what: str, gaps_allowed: bool = False) -> None:
    """For the certificates that rest on a law of the noise, which a spike breaks, and on unbroken rows."""
    if problem.learned.repairs:
        raise NotApplicableError(
            f"{what} does not hold on a record with spikes or other sensor faults, and no certificate may drop a row "
            "for its value. Use the sequential certificate, in which a faulty value counts up to the clip."
        )
    if not gaps_allowed:
        require_complete(problem.records, what, "Use the sequential certificate, or cut")
