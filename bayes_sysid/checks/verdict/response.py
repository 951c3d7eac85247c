"""A posterior's step response, against which the size of each fault is measured."""

from dataclasses import dataclass

import numpy as np

from ...core.fitted import Fitted
from ...errors import NotApplicableError
from ...inference.posterior import Posterior
from ...lti.model import Model
from ...lti.settling import settled_after

DRAWS = 100
LONGEST_LAG = 2000
MOST_PATHS = 36  # for which step responses are worked out


def lags_to_show(model: Model, rows: int) -> int:
    """A quarter of the rows after the dead time, or more if a stable response takes longer to settle."""
    lags = max(rows // 4, 2) + model.delayed.longest
    if model.stable:
        lags = max(lags, settled_after(model.step(min(rows, LONGEST_LAG))))
    return min(lags, rows, LONGEST_LAG + model.delayed.longest)


@dataclass(frozen=True, eq=False)
class Response:
    """The `steps` (lags, ny, nu) of a `linear` model, and the half-widths of their 90% band.

    They settle after so many `lags`. A nonlinear model's are those for small moves about a usual level of the inputs.
    """

    linear: Model
    steps: np.ndarray
    half_widths: np.ndarray
    lags: int
    output_scale: np.ndarray
    input_scale: np.ndarray

    @classmethod
    def of(cls, posterior: Posterior, model: Model) -> "Response":
        lags = lags_to_show(model, max(map(len, posterior.records)))
        draws = [_steps(draw, model, lags) for draw in posterior.models(DRAWS)]
        low, high = np.quantile(np.nan_to_num(draws, nan=np.inf).clip(-1e150, 1e150), [0.05, 0.95], axis=0)
        output_scale = np.nanstd(np.concatenate([record.y for record in posterior.records]), axis=0)
        input_scale = np.nanstd(np.concatenate([record.u for record in posterior.records]), axis=0)
        steps = model.step(lags)
        return cls(model, steps, (high - low) / 2, settled_after(steps), output_scale, input_scale)

    @property
    def units(self) -> np.ndarray:
        """(ny, nu): the size of the largest path, in the units of each."""
        usual = self.output_scale[:, None] / self.input_scale
        return usual * max(np.abs(self.steps[: self.lags] / usual).max(), 0.01)

    @property
    def band(self) -> float:
        return self.share(self.half_widths[: self.lags])

    def share(self, change: np.ndarray) -> float:
        """The size of `change` (lags, ny, nu) over that of the response, until it settles or any longer."""
        lags = min(len(change), len(self.steps))
        own, whole = (((x[:lags] / self.units) ** 2).sum(axis=(1, 2)).cumsum() for x in (change, self.steps))
        return float(np.sqrt(own / (whole + 1e-300))[min(self.lags, lags) - 1 :].max())

    def beyond_band(self, change: np.ndarray) -> float:
        """The `share` of what the band does not hold."""
        lags = min(len(change), len(self.steps))
        return self.share(np.maximum(np.abs(change[:lags]) - self.half_widths[:lags], 0))

    def largest_path(self, change: np.ndarray) -> tuple[int, int]:
        i, j = np.unravel_index(np.linalg.norm(change / self.units, axis=0).argmax(), self.units.shape)
        return int(i), int(j)


def _steps(draw: Fitted, like: Model, lags: int) -> np.ndarray:
    """At the operating point of `like`. They are infinite if the draw does not settle there."""
    try:
        return draw.linearised(like.u_offset).step(lags)
    except NotApplicableError:
        return np.full((lags, like.ny, like.nu), np.inf)
