"""What a confidence set assumes, and what the record says against that."""

import numpy as np

from ...checks.whiteness import check_residuals, one_step_errors
from ...errors import DataError
from ...inference.cautions import harmful_feedback
from ...inference.posterior import Posterior
from ...inference.sample import Sample
from ..assumption_tests import FALSE_ALARM, against_noise
from .any_order import UNSEEN, AnyOrder
from .fading_memory import FadingMemory, channel_delays, envelope
from .tap_set import TapSet


def assumptions(noise_std: float | None, memory: FadingMemory | None, free: AnyOrder | None) -> list[str]:
    noise = (
        "Gaussian, with one unknown covariance"
        if noise_std is None
        else f"sub-Gaussian at level {noise_std:g}"
    )
    plant = "The structure holds the true system"
    if free:
        direct = (
            "" if not free.first_input_lag or not free.rows.records[0].nu else ", with no direct feed-through"
        )
        plant = f"The true system is linear and time-invariant, of any order{direct}"
    found = [f"{plant}, and given the past its innovations are {noise}."]
    if memory:
        before = (
            f" Before the record, no signal strayed over {UNSEEN:g} times as far as in it." if free else ""
        )
        found.append(
            f"For signals of unit deviation, the true predictor's weights k rows back are at most {memory.size:g} x "
            f"{memory.rate:g}^k, with an input's k counted from the structure's delay.{before}"
        )
    return [
        *found,
        "The inputs are logged without noise, exactly as the plant received them.",
        "Nothing that the model reads depends on the same row's noise. So if it reads u[t], no controller acts "
        "within the sample. Other feedback is allowed.",
    ]


def against_memory(sample: Sample, memory: FadingMemory, tap_set: TapSet, weights: np.ndarray) -> list[str]:
    """`weights` (draws, lags, ny, nz) are the posterior's. One counts if it is surely, and visibly, over the limit."""
    limits = envelope(memory, np.arange(weights.shape[1])[:, None], channel_delays(sample))[:, None]
    visible = (
        np.sqrt([max(region.limit, 0.0) for region in tap_set.regions])[:, None] / tap_set.regions[0].rows
    )
    with np.errstate(over="ignore", invalid="ignore"):
        over = np.abs(weights.mean(axis=0)) - 4 * weights.std(axis=0) - limits > 4 * visible
    if not (tap_set.empty or tap_set.strains_the_box or over.any()):
        return []
    return [
        f"The record speaks against the declared memory: the predictor needs weights above {memory.size:g} x "
        f"{memory.rate:g}^k. Declare a larger size or a slower rate."
    ]


def against_any_order(posterior: Posterior, noise_std: float | None, free: AnyOrder) -> list[str]:
    """Coloured residuals only widen this set, so they are no objection."""
    found = []
    if not free.first_input_lag and (message := harmful_feedback(posterior)):
        found.append(f"{message} The set need not hold the plant.")
    try:
        if free.first_input_lag and (check_residuals(posterior).feedthrough_p < FALSE_ALARM).any():
            found.append(
                "The input seems to act within the sample, which this set rules out. Fit feedthrough=True."
            )
    except DataError as error:
        found.append(f"Whether the input acts within the sample could not be checked. {error}")
    tap_set = free.tap_set
    scaled = np.array([region.least / max(region.rows - len(region.root), 1) for region in tap_set.regions])
    variances = scaled * tap_set.deviations[: tap_set.ny] ** 2
    errors = np.concatenate(one_step_errors(posterior.map(), posterior.records))
    if noise_std is not None:
        # The fitted structure may be too simple, so its errors are shrunk to the long model's.
        errors = errors * np.sqrt(variances / np.maximum((errors**2).mean(axis=0), 1e-300))
    return found + against_noise(errors, float(np.sqrt(variances.max())), noise_std)
