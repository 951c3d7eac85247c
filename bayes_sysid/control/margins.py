"""What is read off a frequency response: the bandwidth, and the margins and sensitivity of a feedback loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..errors import NotApplicableError
from ..lti.model import Model
from ..lti.nyquist import loop_angles
from ..lti.system import System

DROP = 10 ** (-3 / 20)
ZOOM = np.linspace(0, 1, 9)  # the points at which a bracket is searched again

Response = Callable[[np.ndarray], np.ndarray]  # of angles in radians per sample


class Margins(NamedTuple):
    gain_db: float
    phase_deg: float
    delay_rows: float


def bandwidth(model: Model) -> np.ndarray:
    """The first frequency (ny, nu) at which each gain is 3 dB below the DC gain, or infinity."""
    found = np.full((model.ny, model.nu), np.inf)
    if not found.size:
        return found
    angles, level = resonant_angles(model.delayed.system.A), DROP * np.abs(model.dc_gain())

    def excess(w: np.ndarray) -> np.ndarray:
        return np.abs(model.frequency_response(w / model.dt)) - level

    values = excess(angles)
    found[values[0] < 0] = 0.0
    for i, j in np.argwhere((values < 0).any(axis=0) & (values[0] >= 0)):
        end = (values[:, i, j] < 0).argmax()
        near = slice(end - 1, end + 1)
        found[i, j] = _roots(lambda w: excess(w)[:, i, j], angles[near], values[near, i, j])[0] / model.dt  # noqa: B023
    return found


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


def margins(loop: Response, angles: np.ndarray, channel: int) -> Margins:
    """The least change of gain or phase, either way, and the least added delay, that put a pole on the unit circle.

    The change is made in one `channel` of a stable `loop`, with the other channels closed.
    """

    def response(w: np.ndarray) -> np.ndarray:
        whole = loop(w)
        others = np.arange(whole.shape[-1]) != channel
        around = np.linalg.solve(
            np.eye(others.sum()) + whole[:, others][..., others], whole[:, others, channel, None]
        )
        return whole[:, channel, channel] - (whole[:, channel, others] * around[..., 0]).sum(axis=1)

    values = response(angles)
    real = response(_roots(lambda w: response(w).imag, angles[:-1], values.imag[:-1]))
    real = np.concatenate([real, values[[0, -1]]])  # it is real at both ends, unless it has a pole there
    critical = -real.real[(real.real < 0) & (np.abs(real.imag) <= 1e-2 * np.abs(real)) & (np.abs(real) < 1e8)]
    crossings = _roots(lambda w: np.abs(response(w)) - 1, angles, np.abs(values) - 1)
    spare = np.angle(-response(crossings))
    return Margins(
        np.abs(20 * np.log10(critical)).min(initial=np.inf),
        np.abs(np.degrees(spare)).min(initial=np.inf),
        (spare % (2 * np.pi) / crossings).min(initial=np.inf),
    )


def sensitivities(loops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The largest gain of (I + loop)^-1, and det(I + loop), for responses (..., n, n)."""
    n = loops.shape[-1]
    difference = np.eye(n) + loops
    if n > 2:
        return 1 / np.linalg.svd(difference, compute_uv=False)[..., -1], np.linalg.det(difference)
    if n == 1:
        return 1 / np.abs(difference[..., 0, 0]), difference[..., 0, 0]
    # A tuner asks for millions of these, and for 2 x 2 matrices the closed form is far faster than LAPACK.
    det = difference[..., 0, 0] * difference[..., 1, 1] - difference[..., 0, 1] * difference[..., 1, 0]
    half, size = (difference.real**2 + difference.imag**2).sum(axis=(-2, -1)) / 2, np.abs(det)
    return np.sqrt(half + np.sqrt(np.maximum(half**2 - size**2, 0.0))) / size, det


def peak_sensitivity(loop: Response, angles: np.ndarray) -> float:
    """Of a stable loop. The grid is refined around its highest point."""
    for _ in range(3):
        gains = sensitivities(loop(angles))[0]
        around = angles[np.clip(gains.argmax() + np.arange(-1, 2), 0, len(angles) - 1)]
        angles = np.interp(ZOOM, [0.0, 0.5, 1.0], around)
    return float(gains.max())


def resonant_angles(*matrices: np.ndarray) -> np.ndarray:
    """The `loop_angles` for the poles of all these state matrices."""
    return loop_angles(np.concatenate([np.linalg.eigvals(A) for A in matrices]), len(matrices[0]))


def _roots(f: Response, grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A root in each interval of `grid` over which `f`, which has the `values` there, changes sign."""
    changes = np.flatnonzero(values[:-1] * values[1:] < 0)[:, None] + np.arange(2)
    ends, heights, rows = grid[changes], values[changes], np.arange(len(changes))[:, None]
    for _ in range(3 if len(changes) else 0):
        points = ends[:, :1] + np.diff(ends) * ZOOM
        found = np.hstack([heights[:, :1], f(points[:, 1:-1].ravel()).reshape(len(ends), -1), heights[:, 1:]])
        place = (found[:, :-1] * found[:, 1:] <= 0).argmax(axis=1)[:, None] + [0, 1]
        ends, heights = points[rows, place], found[rows, place]
    return np.r_[grid[values == 0], ends[:, 0] - heights[:, 0] * np.diff(ends)[:, 0] / np.diff(heights)[:, 0]]
