"""The transfer functions in continuous time that a sampled plant is the exact form of, under held inputs.

A negative pole becomes a pair that swings once in two rows, which often means that the order is too high. A line of
taps has no such form.
"""

import numpy as np
from scipy import linalg, optimize

from ..data.channels import Channels
from ..errors import NotApplicableError
from .continuous import ContinuousModel
from .delays import Delayed
from .paths import Path, path_of
from .system import steps_at
from .transfer import balanced, canonical_form

EXACT = 1e-6  # of the step response's size so far, to which it must be matched at the samples
AT_THE_ORIGIN = 1e-9
MOST_POLES = 30


def unsampled(plant: Delayed, channels: Channels) -> ContinuousModel:
    shape, found = (len(channels.outputs), len(channels.inputs)), {}
    if not shape[1]:
        raise NotApplicableError("The model has no inputs, so there is no plant to put in continuous time.")
    for i, j in np.ndindex(shape):
        if (form := _of_path(path_of(plant, i, j))) is None:
            raise NotApplicableError(
                f"The path from {channels.inputs[j]!r} to {channels.outputs[i]!r} has no form in continuous time with "
                "one dead time. That is so for a line of taps, for a mean of models with different delays, and past "
                f"{MOST_POLES} poles. Use the sampled model, or the MAP of a process model or of a state-space model."
            )
        found[i, j] = form
    size = max(len(below) for _, below, _ in found.values())
    polynomials, dead_times = np.zeros((2, *shape, size)), np.zeros(shape)
    for (i, j), (above, below, dead_time) in found.items():
        polynomials[:, i, j, size - len(below) :], dead_times[i, j] = (above, below), dead_time
    numerators, denominators = polynomials * channels.dt ** np.arange(size)[::-1]
    return ContinuousModel(
        numerators, denominators, dead_times * channels.dt, channels.outputs, channels.inputs
    )


def _of_path(path: Path) -> tuple[np.ndarray, np.ndarray, float] | None:
    """The numerator, the denominator and the dead time, with time in rows.

    Each pole p gives the pole ln p, and a negative one a pair at the highest frequency. The numerator is then matched
    to the step response. A pole at the origin stands for a part of a row in the dead time.
    """
    system, poles = path.system, np.linalg.eigvals(path.system.A).astype(complex)
    rates = np.log(poles[np.abs(poles) > AT_THE_ORIGIN])
    rates = np.r_[rates, rates[np.abs(rates.imag) == np.pi].conj()]
    if len(rates) > MOST_POLES:
        return None
    below = np.atleast_1d(np.poly(rates).real)
    longest = min(
        8 / max(np.abs(rates.real).min(initial=8.0), 1e-5), 8 / max(rates.real.max(initial=0.0), 1e-9)
    )
    lags = np.union1d(np.arange(2 * len(poles) + 10), np.geomspace(1, max(longest, 1), 40).astype(int))
    first = int(not system.D.any())
    steps = np.array([steps_at(system, range(lag, lag + 1)).item() for lag in lags + first])

    A, B, scales = np.zeros((0, 0)), np.zeros((0, 1)), np.ones(0)
    if len(rates):
        (A, B, _, _), scales = balanced(canonical_form([1.0], below))
    held = np.pad(np.hstack([A, B]), ((0, 1), (0, 0)))
    counts = 1 / (np.maximum.accumulate(np.abs(steps)) + 1e-9 * np.abs(steps).max() + 1e-300)
    later = linalg.expm(lags[:, None, None] * held)

    def matched(lead: float, with_jump: bool = True) -> tuple[np.ndarray, float]:
        """The weights of the states and of a jump, if the response began `lead` rows before its first sample."""
        table = later @ linalg.expm(lead * held)[:, -1] * np.r_[np.ones(len(A)), with_jump]
        table, target = table * counts[:, None], steps * counts
        sizes = np.linalg.norm(table, axis=0) + 1e-300
        weights = np.linalg.lstsq(table / sizes, target, rcond=1e-12)[0] / sizes
        return weights, float(np.abs(table @ weights - target).max())

    lead = float(first)
    if first and matched(lead, False)[1] > EXACT:
        can_start_at_zero = matched(0.0)[0][-1] * matched(1.0)[0][-1] < 0
        lead = optimize.brentq(lambda own: matched(own)[0][-1], 0, 1) if can_start_at_zero else 0.0
    weights, error = matched(lead, with_jump=not lead)
    if not error <= EXACT:
        return None
    above = np.r_[0.0, weights[:-1] / scales] + weights[-1] * below
    unit = below[np.flatnonzero(below)[-1]]
    return above / unit, below / unit, path.delay + first - lead
