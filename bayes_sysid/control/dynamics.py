"""Posterior draws of what an engineer reads off a linear model: gains, times, modes, poles and zeros."""

from dataclasses import dataclass

import numpy as np

from ..checks.linear import require_linear_draws
from ..inference.linearised import Linearised
from ..inference.posterior import Posterior
from .margins import bandwidth
from .steady import settling_time, steady_behaviour

CANCELLING = 0.1  # a pole and a zero cancel if together they change no frequency's gain by more than this
SHOWN = 6  # time constants, and modes, in print
NOT_CONVERGED = (
    "The chains have not converged or were not checked, so these draws may not represent the posterior."
)


@dataclass(frozen=True, eq=False, repr=False)
class Dynamics:
    """The result of `dynamics`, with one row for each draw.

    `dc_gain` and `bandwidth` are (draws, ny, nu). The bandwidth is the first frequency, in radians per unit
    of time, at which the gain is 3 dB below `dc_gain`: infinite if there is none up to Nyquist.
    `poles` and `zeros` are sorted by falling magnitude, and a draw with fewer zeros is padded with NaN.
    `cancellations` counts each draw's poles that a zero nearly cancels.

    `settling_time`, `slope` and `relative_gain` are (draws, ny, nu) too. A path that `integrates` (ny, nu) answers
    a unit step by a ramp of that `slope` per unit of time. `time_constants` are those of the real poles, slowest
    first. `natural_frequencies` and `damping` are those of the oscillating pairs, lowest first. All three are
    padded with NaN.
    """

    dc_gain: np.ndarray
    bandwidth: np.ndarray
    poles: np.ndarray
    zeros: np.ndarray
    stable: np.ndarray
    cancellations: np.ndarray
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    notes: tuple[str, ...]
    settling_time: np.ndarray
    slope: np.ndarray
    integrates: np.ndarray
    time_constants: np.ndarray
    natural_frequencies: np.ndarray
    damping: np.ndarray
    relative_gain: np.ndarray

    @property
    def positive_relative_gain(self) -> np.ndarray:
        """The probability (ny, nu) that each relative gain is positive. A pairing for control needs that."""
        return np.where(
            np.isnan(self.relative_gain).all(axis=0), np.nan, np.mean(self.relative_gain > 0, axis=0)
        )

    def __repr__(self) -> str:
        lines = [f"Median and 90% interval over {len(self.poles)} draws:"]
        for i, j in np.ndindex(self.dc_gain.shape[1:]):
            path = f"  {self.inputs[j]!r} to {self.outputs[i]!r}: "
            if self.integrates[i, j]:
                lines.append(
                    f"{path}integrates, with the slope {spread(self.slope[:, i, j])} per unit of time"
                )
            elif not self.dc_gain[:, i, j].any():
                lines.append(f"{path}no lasting effect")
            else:
                lines.append(
                    f"{path}DC gain {spread(self.dc_gain[:, i, j])}, "
                    f"settling time {spread(self.settling_time[:, i, j])}, "
                    f"bandwidth {spread(self.bandwidth[:, i, j])} rad per unit of time"
                )
            if len(self.outputs) > 1 and not np.isnan(chance := self.positive_relative_gain[i, j]):
                lines.append(
                    f"    relative gain {spread(self.relative_gain[:, i, j])}, positive in {chance:.1%} of the draws"
                )
        for times in self.time_constants.T[:SHOWN]:
            lines += _if_usual(f"time constant {spread(times)}", times)
        for frequencies, damping in zip(self.natural_frequencies.T[:SHOWN], self.damping.T, strict=False):
            lines += _if_usual(
                f"mode at {spread(frequencies)} rad per unit of time, damping {spread(damping)}", damping
            )
        return "\n".join([*lines, f"  largest pole radius {spread(np.abs(self.poles[:, 0]))}", *self.notes])


def dynamics(posterior: Posterior | Linearised, *, draws: int = 500) -> Dynamics:
    """The gains, settling times, time constants, modes, poles and zeros of a posterior's draws.

    Parameters
    ----------
    posterior
        That of a linear structure, or a nonlinear one that is `linearised` at an operating point.
    draws
        The most draws to use.

    Returns
    -------
    Dynamics
        Arrays with one row for each draw. Times are in the record's unit.

    Notes
    -----
    A pole counts as an integrator if its time constant is a third of the record's length in the median, and longer than
    the record in 5% of the draws. The relative gains then use that output's slopes. A response has settled when it last
    leaves 2% of its final value, or of a tenth of its peak if that is more, and the time includes the dead time.
    """
    models = require_linear_draws(posterior, draws, "`dynamics`", inputs=False)
    poles, zeros = [m.poles() for m in models], [m.zeros() for m in models]
    stable = np.array([np.abs(p).max() < 1 for p in poles])
    cancellations = np.array(list(map(_cancellations, poles, zeros)))
    outside = np.mean([(np.abs(z) > 1).any() for z in zeros])

    notes = [] if posterior.diagnostics.converged else [NOT_CONVERGED]
    steady = steady_behaviour(models, max(map(len, posterior.records)))
    if steady.integrates.any() and not models[0].continuous:
        notes.append(
            "The record cannot tell the slowest pole from an integrator, so it gives a slope and no DC gain. If the "
            "plant does integrate, fit bs.ProcessModel(integrator=True)."
        )
    elif share := np.mean([model.diverges for model in models]):
        notes.append(f"{share:.1%} of the draws are unstable, and never settle at their DC gain.")
    if (share := np.mean(cancellations > 0)) >= 0.25 and not models[0].continuous:
        notes.append(
            f"In {share:.0%} of the draws a zero nearly cancels a pole. Such a pair says little about the "
            "plant: it models the noise, or the order is higher than the record supports. Try a lower order."
        )
    # A process model's sampled zeros follow its dead time's fraction.
    if 0.05 < outside < 0.95 and not models[0].continuous:
        notes.append(
            f"{outside:.0%} of the draws have a zero outside the unit circle, so the record does not settle "
            "whether the plant is minimum phase."
        )
    record = posterior.records[0]
    return Dynamics(
        steady.gain,
        np.array([bandwidth(model) for model in models]),
        padded_table(poles),
        padded_table(zeros),
        stable,
        cancellations,
        record.output_names,
        record.input_names,
        tuple(notes),
        np.array([settling_time(model) for model in models]),
        steady.slope,
        steady.integrates,
        *modes_of(padded_table(poles), record.dt, steady.integrators),
        steady.relative_gain,
    )


def spread(values: np.ndarray) -> str:
    """The median and the central 90% interval, which may be infinite."""
    values = values if np.isnan(values).all() else values[~np.isnan(values)]
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], method="nearest")
    return f"{middle:.4g} ({low:.4g} to {high:.4g})"


def _if_usual(text: str, values: np.ndarray) -> list[str]:
    """A line for what at least half of the draws have. Close real poles in one draw are a pair in another."""
    share = np.mean(~np.isnan(values))
    return [] if share < 0.5 else [f"  {text}" + ("" if share > 0.995 else f", in {share:.0%} of the draws")]


def modes_of(poles: np.ndarray, dt: float, integrators: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The time constants, natural frequencies and damping, apart from the `integrators` nearest to 1."""
    others = np.take_along_axis(poles, np.argsort(np.abs(1 - poles), axis=1)[:, integrators:], axis=1)
    rates = np.log(np.where(np.abs(others) > 1e-8, others, np.nan)) / dt  # a pole at the origin is a delay
    real = np.where((np.abs(others.imag) < 1e-12) & (rates.real < 0) & (others.real > 0), -rates.real, np.nan)
    pairs = np.where(others.imag >= 1e-12, rates, np.nan)
    pairs = np.take_along_axis(pairs, np.argsort(np.abs(pairs), axis=1), axis=1)
    found = 1 / np.sort(real, axis=1), np.abs(pairs), -pairs.real / np.abs(pairs)
    times, frequencies, damping = (table[:, ~np.isnan(table).all(axis=0)] for table in found)
    return times, frequencies, damping


def _cancellations(poles: np.ndarray, zeros: np.ndarray) -> int:
    """On the unit circle (z - zero) / (z - pole) is within |pole - zero| / |1 - |pole|| of 1."""
    count = 0
    for pole in poles[np.abs(poles) > 1e-8]:  # a pole at the origin is a delay
        distances = np.abs(zeros - pole)
        if distances.min(initial=np.inf) <= CANCELLING * abs(1 - abs(pole)):
            count, zeros = count + 1, np.delete(zeros, distances.argmin())
    return count


def padded_table(rows: list[np.ndarray]) -> np.ndarray:
    """Each row by falling magnitude, and padded with NaN."""
    table = np.full((len(rows), max(map(len, rows))), np.nan, dtype=complex)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row[np.lexsort((-row.imag, -np.abs(row).round(12)))]
    return table
