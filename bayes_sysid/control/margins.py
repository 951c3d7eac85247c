"""What is read off a frequency response: the bandwidth, and the margins of a feedback loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from ..errors import NotApplicableError
from ..lti.model import Model
from ..lti.system import System, frequency_response

LOWEST_ANGLE = 1e-7
DROP = 10 ** (-3 / 20)


def bandwidth(model: Model) -> np.ndarray:
    """The first frequency (ny, nu) at which each gain is 3 dB below the DC gain, or infinity."""
    found = np.full((model.ny, model.nu), np.inf)
    if not found.size:
        return found
    angles, level = resonant_angles(model.A), DROP * np.abs(model.dc_gain())
    below = np.abs(frequency_response(model.plant, angles)) < level
    found[below[0]] = 0.0
    for i, j in np.argwhere(below.any(axis=0) & ~below[0]):
        path = System(model.A, model.B[:, [j]], model.C[[i]], model.D[[i]][:, [j]])
        k = below[:, i, j].argmax()
        found[i, j] = _crossing(path, level[i, j], *angles[k - 1 : k + 1]) / model.dt
    return found


def _crossing(path: System, level: float, low: float, high: float) -> float:
    return optimize.brentq(lambda w: abs(frequency_response(path, np.array([w])).item()) - level, low, high)


def closed(loop: System, channels: np.ndarray) -> System:
    """`loop` with the marked outputs subtracted from their own inputs."""
    A, B, C, D = loop
    mask = np.diag(channels.astype(float))
    try:
        gain = np.linalg.inv(np.eye(len(D)) + mask @ D)
    except np.linalg.LinAlgError:
        raise NotApplicableError(
            "The feed-through of the plant and of the controller form an algebraic loop with no solution. "
            "Give the controller one sample of delay."
        ) from None
    feedback = gain @ mask @ C
    return System(A - B @ feedback, B @ gain, C - D @ feedback, D @ gain)


def loop_dynamics(plant: System, controller: System) -> Any:
    """The state matrix under u = -controller(y). The plant may be in JAX, or in NumPy with batch axes."""
    (A, B, C, D), xp, n, m = plant, plant.B.__array_namespace__(), plant.A.shape[-1], len(controller.A)
    own, other = np.eye(n, n + m), np.eye(m, n + m, n)
    u = xp.linalg.solve(np.eye(D.shape[-1]) + controller.D @ D, controller.C @ other - controller.D @ C @ own)
    return xp.concat([A @ own + B @ u, controller.A @ other - controller.B @ (C @ own + D @ u)], axis=-2)


def margins(loop: System, channel: int) -> tuple[float, float]:
    """The least change of gain (dB) and of phase (degrees), either way, that puts a pole on the unit circle.

    The change is made in one `channel` of a stable loop, with the other channels closed.
    """
    A, B, C, D = closed(loop, np.arange(len(loop.D)) != channel)
    single = System(A, B[:, [channel]], C[[channel]], D[[channel]][:, [channel]])

    def response(w: np.ndarray) -> np.ndarray:
        return frequency_response(single, w)[:, 0, 0]

    angles = resonant_angles(A, closed(single, np.ones(1)).A)
    values = response(angles)
    real = response(_roots(lambda w: response(w).imag, angles[:-1], values.imag[:-1]))
    real = np.concatenate([real, values[[0, -1]]])  # it is real at both ends, unless it has a pole there
    critical = -real.real[(real.real < 0) & (np.abs(real.imag) <= 1e-2 * np.abs(real)) & (np.abs(real) < 1e8)]
    unit = response(_roots(lambda w: np.abs(response(w)) - 1, angles, np.abs(values) - 1))
    gain = np.abs(20 * np.log10(critical)).min(initial=np.inf)
    return float(gain), float(np.abs(np.angle(-unit, deg=True)).min(initial=np.inf))


def resonant_angles(*matrices: np.ndarray) -> np.ndarray:
    """A grid up to pi that is fine enough for delays, and finer around each lightly damped pole."""
    poles = np.concatenate([np.linalg.eigvals(A) for A in matrices])
    poles = poles[(poles.imag > 0) & (np.abs(poles) > 0.9)]
    width = np.maximum(np.abs(1 - np.abs(poles)), 1e-9)
    near = np.angle(poles)[:, None] + width[:, None] * np.array([-4, -2, -1, -0.3, 0.3, 1, 2, 4])
    even = np.linspace(0, np.pi, 64 + 8 * len(matrices[0]))
    angles = np.unique(np.r_[np.geomspace(LOWEST_ANGLE, 1, 100), even, near.ravel(), np.pi - 1e-6])
    return angles[(angles >= LOWEST_ANGLE) & (angles <= np.pi)]


def _roots(f: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A root in each interval of `grid` over which `f`, which has the `values` there, changes sign."""
    changes = np.flatnonzero(values[:-1] * values[1:] < 0)
    find = partial(optimize.brentq, lambda w: f(np.array([w]))[0], xtol=1e-16, rtol=1e-9, disp=False)
    return np.array([*grid[values == 0], *(find(*grid[k : k + 2]) for k in changes)])
