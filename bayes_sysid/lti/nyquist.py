"""Whether a loop is stable, from its frequency response. A long dead time then costs no states."""

import numpy as np

LOWEST_ANGLE = 1e-7


def loop_angles(poles: np.ndarray, order: int) -> np.ndarray:
    """A grid up to pi that is fine enough for so many states and delays, and finer around each lightly damped pole."""
    poles = poles[(poles.imag > 0) & (np.abs(poles) > 0.9)]
    width = np.maximum(np.abs(1 - np.abs(poles)), 1e-9)
    near = np.angle(poles)[:, None] + width[:, None] * np.array([-4, -2, -1, -0.3, 0.3, 1, 2, 4])
    even = np.linspace(0, np.pi, 64 + 8 * order)
    angles = np.unique(np.r_[np.geomspace(LOWEST_ANGLE, 1, 100), even, near.ravel(), np.pi - 1e-6])
    return angles[(angles >= LOWEST_ANGLE) & (angles <= np.pi)]


def pole_turns(poles: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """The phase factor (..., angles) of the polynomial in 1 / z that has these `poles` (..., n)."""
    phase = np.zeros((*poles.shape[:-1], len(angles)))
    for pole in np.moveaxis(poles[..., (poles != 0).any(axis=tuple(range(poles.ndim - 1)))], -1, 0):
        phase += np.angle(1 - pole[..., None] * np.exp(-1j * angles))
    return np.exp(1j * phase)


def encircles_nothing(characteristic: np.ndarray) -> np.ndarray:
    """Nyquist's test, on det(I + loop) times the `pole_turns` of the open loop, at `loop_angles` along the last axis.

    That is the phase of the closed loop's characteristic polynomial in 1 / z. Its roots all lie inside the unit
    circle if and only if it is real at both ends of the grid, and turns no more one way than the other.
    """
    start = np.angle(characteristic[..., 0] ** 2) / 2  # from the real axis, on either side
    turned = np.angle(characteristic[..., 1:] * characteristic[..., :-1].conj()).sum(axis=-1)
    return (np.abs(start) < 0.7) & (np.abs(start + turned) < 0.7)
