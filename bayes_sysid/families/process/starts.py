"""First guesses of each path's dead time and lag, from a grid. A descent alone cannot find a dead time."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from .paths import Paths

WHITENERS = (0.0, 0.9, 1.0)  # poles of the noise that the grid is searched under, each for one guess
PASSES = 3  # over an output's paths, each of which is fitted to what the others leave
DAMPINGS = (0.1, 0.5)
SHARES = ([1.0], [0.75, 0.25], [0.6, 0.25, 0.15])  # of the lags' sum


def grid_guesses(paths: Paths, signals: Sequence[np.ndarray], longest: int) -> list[np.ndarray]:
    """Each is (paths, 3): a dead time below `longest`, the lags' sum or a pair's 1 / frequency, and a damping."""
    z, (ny, _) = max(signals, key=len), paths.shape
    guesses: list[np.ndarray] = []
    for pole in WHITENERS:
        white = z - z[0] - pole * (np.vstack([z[:1], z[:-1]]) - z[0])
        found, parts = np.zeros((len(paths), 3)), np.zeros((len(paths), len(z)))
        candidates = [_candidates(paths, p, white[:, ny + j]) for p, j in enumerate(paths.source)]
        for p in np.tile(np.arange(len(paths)), PASSES):
            others = (paths.output == paths.output[p]) & (np.arange(len(paths)) != p)
            (shapes, responses), target = candidates[p], white[:, paths.output[p]] - parts[others].sum(axis=0)
            delays = min(longest, len(z) - 2) if paths.dead_time[p] else 1
            best, delay, parts[p] = _best_match(responses, target, max(delays, 1))
            found[p] = delay + 0.5, *shapes[best]
        guesses += [] if any((found == guess).all() for guess in guesses) else [found]
    return guesses


def _candidates(paths: Paths, p: int, u: np.ndarray) -> tuple[list[tuple[float, float]], np.ndarray]:
    """Times and dampings, and the path's response to `u` under each."""
    u = u.cumsum() if paths.integrator[p] else u
    if not paths.lags[p]:
        return [(1.0, 0.5)], u[None]
    pair, size = paths.underdamped[p], fft.next_fast_len(2 * len(u), real=True)
    times = np.geomspace(0.4, len(u), 60 if pair else 16)
    shapes, steps = [(time, damping) for time in times for damping in (DAMPINGS if pair else [0.5])], []
    for time, damping in shapes:
        rates = np.roots([1, 2 * damping, 1]) if pair else -1 / np.array(SHARES[paths.lags[p] - 1])
        weights = [np.prod(others / (others - rate)) for rate in rates for others in [rates[rates != rate]]]
        steps.append(1 - (np.exp(np.outer(np.arange(len(u)) / time, rates)) @ weights).real)
    return shapes, fft.irfft(fft.rfft(steps, size) * fft.rfft(np.diff(u, prepend=0), size), size)[:, : len(u)]


def _best_match(responses: np.ndarray, target: np.ndarray, delays: int) -> tuple[int, int, np.ndarray]:
    """The response and the delay that, with a constant, explain most of `target`, and what they explain."""
    rows, size = len(target), fft.next_fast_len(len(target) + delays, real=True)
    spectra = fft.rfft(target - target.mean(), size) * fft.rfft(responses, size).conj()
    products = fft.irfft(spectra, size)[:, :delays]
    sums, squares = (values.cumsum(axis=1)[:, ::-1][:, :delays] for values in (responses, responses**2))
    spread = np.maximum(squares - sums**2 / rows, 1e-9 * squares[:, :1] + 1e-300)
    best, delay = np.unravel_index(np.argmax(products**2 / spread), spread.shape)
    late = np.pad(responses[best], (int(delay), 0))[:rows]
    return int(best), int(delay), products[best, delay] / spread[best, delay] * late
