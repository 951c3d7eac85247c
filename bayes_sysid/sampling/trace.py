"""What chains are asked to do in each iteration, and what they did."""

from typing import Any, NamedTuple

import numpy as np


class Plan(NamedTuple):
    """For each iteration: whether it takes a NUTS step, and how hard it steers the step size to `acceptance`.

    Each jump has a choice of `tries` landings.
    """

    moves: np.ndarray
    gains: np.ndarray
    acceptance: float
    tries: int = 1


class Trace(NamedTuple):
    """An iteration without a step of NUTS has no `steps`, and NaN as its `acceptance`, `depth` and `step_size`."""

    x: Any
    potential: Any
    acceptance: Any
    diverging: Any
    steps: Any
    depth: Any
    step_size: Any
    jumped: Any

    def thinned(self, thin: int) -> "Trace":
        """Of arrays (chains, iterations, ...).

        A kept draw reports the steps and divergences since the one before, and the last step of NUTS among them.
        """

        def by_draw(values: np.ndarray) -> np.ndarray:
            return values.reshape(len(values), -1, thin)

        last_step = thin - 1 - np.argmax(by_draw(self.steps)[..., ::-1] > 0, axis=-1, keepdims=True)

        def at_last_step(values: np.ndarray) -> np.ndarray:
            return np.take_along_axis(by_draw(values), last_step, axis=-1)[..., 0]

        return Trace(*[values[:, thin - 1 :: thin] for values in self])._replace(
            acceptance=at_last_step(self.acceptance),
            diverging=by_draw(self.diverging).sum(axis=-1),
            steps=by_draw(self.steps).sum(axis=-1),
            depth=at_last_step(self.depth),
            step_size=at_last_step(self.step_size),
        )
