"""A Gaussian about a mode whose weak directions curve away from any straight line, as a network's do."""

from collections.abc import Callable

import numpy as np

from .modes import Mode

PILOT = 12  # draws, of which all but two must be typical
DAMPINGS = np.r_[0.0, 4.0 ** np.arange(20)]
HALVINGS = 6
STIFF = 1e4

Potentials = Callable[[np.ndarray], np.ndarray]


def narrowed_mode(
    potentials: Potentials,
    x: np.ndarray,
    precision: np.ndarray,
    rng: np.random.Generator,
    held: np.ndarray,
    spared: np.ndarray,
) -> Mode:
    """Its weak directions are narrowed until its draws rise at most twice as far as a Gaussian's should.

    The directions that the rows determine keep their widths, and those are the ones that move a prediction. The
    coordinates in the mask `held` hardly move, and those that are `spared` are never narrowed.
    """
    values, axes = np.linalg.eigh(precision + np.diag(STIFF * held))
    precision = axes * np.maximum(values, 1.0) @ axes.T
    least, standard = float(potentials(x[None])[0]), rng.standard_normal((PILOT, len(x)))

    def factor(index: int) -> np.ndarray:
        values, axes = np.linalg.eigh(precision + np.diag(DAMPINGS[index] * ~spared))
        return axes / np.sqrt(np.maximum(values, 1.0))

    low, high = 0, len(DAMPINGS) - 1
    while low < high:
        middle = (low + high) // 2
        typical = np.sum(potentials(x + standard @ factor(middle).T) - least < len(x)) >= PILOT - 2
        low, high = (low, middle) if typical else (middle + 1, high)
    return Mode(x, least, factor(low))


def draws_near(potentials: Potentials, mode: Mode, count: int, rng: np.random.Generator) -> np.ndarray:
    """One that fits far worse than the others is moved inwards."""
    offsets, far = rng.standard_normal((count, len(mode.x))) @ mode.factor.T, np.ones(count, bool)
    for _ in range(HALVINGS):
        if far.any():
            far[far] = ~(potentials(mode.x + offsets[far]) - mode.potential < 2 * len(mode.x))
            offsets[far] /= 2
    return mode.x + offsets * ~far[:, None]
