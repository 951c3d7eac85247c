"""Test signals that need no model. Each is (rows, inputs) and lies between -1 and 1. Times are in rows."""

import numpy as np
from scipy import fft, signal

HOLDS_TO_SETTLE = 5  # of a binary sequence's shortest holds, in the settling time
BAND = 0.3, 8.0  # of a multisine, in cycles for each settling time
TONES = 24  # for each input


def binary_sequence(rows: int, inputs: int, settling: float, rng: np.random.Generator) -> np.ndarray:
    """One of maximum length. Each input gets it from another place, so that they move apart."""
    hold = int(np.clip(round(settling / HOLDS_TO_SETTLE), 1, max(rows // 7, 1)))
    bits = max(int(np.ceil(np.log2(max(rows / hold, 2 * HOLDS_TO_SETTLE * inputs)))), 3)
    sequence = signal.max_len_seq(bits)[0]
    starts = rng.integers(len(sequence)) + np.arange(inputs) * len(sequence) // inputs
    return 2.0 * sequence[(np.arange(rows)[:, None] // hold + starts) % len(sequence)] - 1


def multisine(rows: int, inputs: int, settling: float, rng: np.random.Generator) -> np.ndarray:
    """Whole periods of tones that no two inputs share, with the phases that give the least peak in some trials."""
    lowest = max(BAND[0] * rows / settling, 1)
    wanted = np.geomspace(lowest, max(BAND[1] * rows / settling, 4 * inputs * lowest), TONES * inputs)
    cycles = np.unique(np.minimum(wanted, (rows - 1) // 2).astype(int))
    if len(cycles) < inputs:
        raise ValueError("The test is too short to give each input a tone of its own. Raise `rows`.")

    def trial(own: np.ndarray) -> np.ndarray:
        spectrum = np.zeros(rows // 2 + 1, complex)
        spectrum[own] = np.exp(2j * np.pi * rng.random(len(own)))
        return fft.irfft(spectrum, rows)

    each = (
        min((trial(cycles[j::inputs]) for _ in range(50)), key=lambda u: np.abs(u).max())
        for j in range(inputs)
    )
    return np.column_stack([u / np.abs(u).max() for u in each])


def random_switches(
    rows: int, inputs: int, hold: float, regularity: float, rng: np.random.Generator
) -> np.ndarray:
    """Holds of that mean length. A `regularity` of 1 makes them exponential, and a large one nearly equal."""
    lengths = rng.gamma(regularity, hold / regularity, (inputs, int(2 * rows / hold) + 10))
    ends = lengths.cumsum(axis=1) - rng.random((inputs, 1)) * lengths[:, :1]
    return np.column_stack([(-1.0) ** np.searchsorted(own, np.arange(rows)) for own in ends])


def within_rate(u: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """A signal near `u` that starts at 0, and moves by at most `rate` (inputs,) in each row.

    It is the mean of the highest such signal below `u` and the lowest above it.
    """
    ramp = np.minimum(rate, 2.0) * np.arange(len(u))[:, None]

    def below(v: np.ndarray) -> np.ndarray:
        forwards = np.minimum.accumulate(v - ramp) + ramp
        return np.minimum.accumulate((forwards + ramp)[::-1])[::-1] - ramp

    if (rate < 2).any():
        u = np.where(rate < 2, (below(u) - below(-u)) / 2, u)
    return np.clip(u, -np.minimum(ramp, 1), np.minimum(ramp, 1))
