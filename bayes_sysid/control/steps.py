"""The step responses of a posterior's draws, for as long as they take to settle or to become a ramp."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import NotApplicableError
from ..lti.model import Model
from .steady import steady_behaviour

TIME_CONSTANTS = 10  # after which a response has settled
GROWTH = 100.0  # of a draw's free run over the rows in question, beyond which it is left out
MOST_PATHS = 36


class Steps(NamedTuple):
    """`table` is (draws, lags, ny, nu). Beyond it a path stays level, or keeps its slope if it `integrates`."""

    models: list[Model]
    table: np.ndarray
    integrates: np.ndarray

    @classmethod
    def of(cls, models: Sequence[Model], fitted_rows: int, rows: int) -> "Steps":
        """Up to so many `rows`, for draws that were fitted to a record of `fitted_rows`."""
        if models[0].ny * models[0].nu > MOST_PATHS:
            raise NotApplicableError(f"This is limited to {MOST_PATHS} paths. Fit fewer outputs at a time.")
        radii = [np.sort(np.abs(model.delayed_plant.poles()))[::-1] for model in models]
        kept = [k for k, own in enumerate(radii) if own[0] < GROWTH ** (1 / rows)]
        if len(kept) < max(len(models) / 2, 2):
            raise NotApplicableError(
                "This needs at least two draws of a plant that is stable or integrates. If the plant is stable, fit it "
                "with stable=True."
            )
        models = [models[k] for k in kept]
        steady = steady_behaviour(models, fitted_rows)
        radius = np.quantile([radii[k][steady.integrators :].max(initial=0.1) for k in kept], 0.9)
        lags = max(model.order for model in models) + TIME_CONSTANTS / max(-np.log(radius), 1e-12)
        lags = rows if steady.integrates.any() and not models[0].continuous else int(min(lags + 2, rows))
        return cls(models, np.array([model.step(max(lags, 2)) for model in models]), steady.integrates)

    @property
    def lags(self) -> int:
        return self.table.shape[1]

    def over(self, lags: int) -> np.ndarray:
        return np.array([extended(own, lags, self.integrates) for own in self.table])

    def mean(self, lags: int) -> np.ndarray:
        return extended(self.table.mean(axis=0), lags, self.integrates)


def extended(step: np.ndarray, lags: int, integrates: np.ndarray | bool) -> np.ndarray:
    """Cut or continued to so many `lags`, which are axis 0."""
    later = np.multiply.outer(np.arange(1, lags - len(step) + 1), (step[-1] - step[-2]) * integrates)
    return np.concatenate([step[:lags], step[-1] + later])
