"""One plant with the mean response of several, and no more states than that response needs."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from .delays import Delayed
from .model import Model
from .system import System, triangular_factor

LEAK = 1e-6  # in each row, which makes an integrator stable
NEGLIGIBLE = 5e-4  # of the response. A state that adds less is left out
DOUBLINGS = 26


def mean_plant(models: Sequence[Model], weights: Sequence[float], scale: np.ndarray, rows: int) -> Delayed:
    """For signals that are divided by `scale`. No pole may lie outside the circle. `rows` is the record's length."""
    ny, nu = models[0].ny, models[0].nu
    each = [np.unique(np.concatenate([model.delayed.rows[:, j] for model in models])) for j in range(nu)]
    delays = np.transpose([np.pad(own, (0, max(map(len, each)) - len(own)), "edge") for own in each])
    parts = []
    for model, weight in zip(models, weights, strict=True):
        A, B, C, D = model.delayed_plant.system
        copies = np.transpose([np.searchsorted(own, model.delayed.rows[:, j]) for j, own in enumerate(each)])
        spread = np.eye(delays.size)[(copies * nu + np.arange(nu)).ravel()] * np.tile(scale[ny:], len(delays))
        share = weight / scale[:ny, None]
        parts.append(System(A * (1 - LEAK * (not model.stable)), B @ spread, share * C, share * D @ spread))
    As, Bs, Cs, Ds = zip(*parts, strict=True)
    steps = np.tensordot(weights, [model.step(rows) for model in models], 1) * scale[ny:] / scale[:ny, None]
    whole = System(linalg.block_diag(*As), np.vstack(Bs), np.hstack(Cs), np.sum(Ds, axis=0))
    return Delayed(_truncated(whole, NEGLIGIBLE * np.abs(steps).max()), delays)


def _truncated(system: System, least: float) -> System:
    """Balanced truncation, which keeps the system stable."""
    A, B, C, D = system
    reach, sight = _root_of_gramian(A, B), _root_of_gramian(A.T, C.T)
    left, sizes, right = np.linalg.svd(sight.T @ reach, full_matrices=False)
    kept = max(int(np.sum(sizes > least)), 1)
    root = np.sqrt(sizes[:kept]) + 1e-300
    into, back = (sight @ left[:, :kept] / root).T, reach @ right[:kept].T / root
    return System(into @ A @ back, into @ B, C @ back, D)


def _root_of_gramian(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    for _ in range(DOUBLINGS):
        A, B = A @ A, triangular_factor(np.hstack([B, A @ B]).T).T
    return B
