"""A dead time as a ratio of polynomials, of the lowest order that is accurate where the plant responds.

The phase must be right over the path's bandwidth, and at least up to where the dead time alone lags by half a turn. The
highest order serves a dead time of up to 31 time constants.
"""

import math

import numpy as np

MAX_ORDER = 20  # the roots of a longer polynomial are lost to rounding
PHASE_ERROR = 0.01  # radians. The approximant's gain is exactly 1


def approximant(dead_time: float, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The numerator and the denominator of Padé's approximant to exp(-dead_time s), the highest power first."""
    powers = np.arange(order, -1, -1)
    weights = [math.comb(order, k) / math.perm(2 * order, k) for k in powers.tolist()]
    return weights * (-dead_time) ** powers, weights * dead_time**powers


def accurate_up_to(dead_time: float, order: int) -> float:
    """The frequency at which the approximant's phase is first off by `PHASE_ERROR`."""
    angles = np.arange(0, 3 * order + 1, 0.01)  # frequency x dead time
    above, below = (np.polyval(polynomial, 1j * angles) for polynomial in approximant(1.0, order))
    wrong = np.abs(above / below - np.exp(-1j * angles)) > PHASE_ERROR
    return float(angles[wrong.argmax() - 1] / dead_time)


def order_for(numerator: np.ndarray, denominator: np.ndarray, dead_time: float) -> int:
    """The lowest that covers the path's bandwidth, and also the half turn of phase that limits a controller."""
    needed = max(bandwidth(numerator, denominator), math.pi / dead_time)
    enough = (order for order in range(1, MAX_ORDER) if accurate_up_to(dead_time, order) >= needed)
    return next(enough, MAX_ORDER)


def bandwidth(numerator: np.ndarray, denominator: np.ndarray) -> float:
    """The frequency beyond which the gain stays 3 dB below the steady one. An integrator is left out.

    A gain that never falls so far is followed to ten times the fastest pole, where it has levelled off.
    """
    lags = np.trim_zeros(denominator, "b")
    corners = np.abs(np.roots(lags))
    if not len(corners):
        return 0.0
    frequencies = np.geomspace(corners.min() / 10, corners.max() * 10, 2000)
    gains = np.abs(np.polyval(numerator, 1j * frequencies) / np.polyval(lags, 1j * frequencies))
    passed = gains >= abs(numerator[-1] / lags[-1]) / math.sqrt(2)
    return float(frequencies[passed].max(initial=0.0))
