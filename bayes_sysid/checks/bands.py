"""Pointwise bands from the draws' predictions, each of which is a mean with Gaussian or Student noise around it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ..lti.guarded_mean import guarded_mean
from ..markup import rendered

HUGE = 1e150  # stands for a run that has overflowed, so that no arithmetic gives NaN
PIECE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """Each output lies between `lower` and `upper`, (rows, ny), with probability `level` at each row.

    `coverage` is the share of the measured rows that do, for each output, leaving out the first `start`, from
    which the initial state was estimated. It is None when nothing was measured. Where unstable draws run
    freely, `mean` is the median of the draws.

    The limits are quantiles of a mixture over 200 draws, or down to 10 on a very long record. Unstable draws stay in
    it, so a limit may be infinite, but is never NaN. The noise is Gaussian, except in the one-step band of
    `loss="student"`. A kernel model's simulation takes the noise's share from the MAP's errors on the fitted record. A
    forecast, or a simulation of planned inputs, may have a million rows.
    """

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    kind: str
    outputs: tuple[str, ...]
    coverage: np.ndarray | None
    start: int
    unstable_share: float
    notes: tuple[str, ...]

    def to_frame(self) -> Any:
        """A pandas table with the mean and both limits of each output."""
        import pandas as pd

        parts = ("mean", "lower", "upper")
        columns = {f"{n} {p}": getattr(self, p)[:, i] for i, n in enumerate(self.outputs) for p in parts}
        return pd.DataFrame(columns)

    def _lines(self) -> list[str]:
        lines = [f"{100 * self.level:g}% band of the {self.kind}, {len(self.mean)} rows."]
        if self.coverage is not None:
            pairs = zip(self.outputs, self.coverage, strict=True)
            shares = (
                ", ".join(f"{c:.1%} of {n!r}" for n, c in pairs if not np.isnan(c)) or "no measured value"
            )
            lines.append(f"From row {self.start} on it holds {shares}.")
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        return rendered("paragraphs.html", paragraphs=self._lines())


def summarize(
    means: np.ndarray, deviations: np.ndarray, level: float, *, centre: str, df: Any = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre and the limits of an equal mixture of normals. The draws are axis 0 of both arrays.

    The `centre` is their "mean", their "median" or their "guarded" mean. Where a draw has overflowed it is the median.
    Given each draw's degrees of freedom `df`, they are Student's densities, and `deviations` are their scales.
    """
    shape, tail = means.shape[1:], (1 - level) / 2
    means, deviations = means.reshape(len(means), -1), deviations.reshape(len(means), -1)
    found = np.empty((3, means.shape[1]))
    step = max(PIECE // len(means), 1)
    for start in range(0, means.shape[1], step):
        m, s = means[:, start : start + step], deviations[:, start : start + step]
        lost = ~((np.abs(m) < HUGE) & (s < HUGE))
        m, s = np.where(lost, 0.0, m), np.where(lost, HUGE, np.maximum(s, 1 / HUGE))
        if centre == "median" or lost.any():
            center = np.median(np.where(lost, HUGE, m), axis=0)
        else:
            center = guarded_mean(m, np.full(len(m), 1 / len(m))) if centre == "guarded" else m.mean(axis=0)
        found[:, start : start + step] = center, -_upper_limit(-m, s, tail, df), _upper_limit(m, s, tail, df)
    found = np.where(np.abs(found) > HUGE / 1e3, np.copysign(np.inf, found), found)
    center, lower, upper = found.reshape(3, *shape)
    return center, lower, upper


def _upper_limit(m: np.ndarray, s: np.ndarray, tail: float, df: Any) -> np.ndarray:
    """The point with mass `tail` above it, found in a bracket that wild draws cannot move."""
    from scipy.optimize.elementwise import find_root

    # All but tail/2 of the draws put tail/2 at most above `high`. A share sqrt(tail) put sqrt(tail) above `low`.
    cdf, quantile = special.ndtr, special.ndtri
    if df is not None:
        cdf, quantile = partial(special.stdtr, df[:, None]), partial(special.stdtrit, df[:, None])
    count, root, unit = len(m), np.sqrt(tail), s.min(axis=0)
    low = np.sort(m - s * quantile(root), axis=0)[count - int(np.ceil(root * count))]
    high = np.sort(m - s * quantile(tail / 2), axis=0)[count - 1 - int(tail / 2 * count)]

    def excess(t: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """On these scales it is nearly straight, and a bracket of any width closes fast."""
        above = cdf((m[:, rows] - low[rows] - unit[rows] * np.sinh(t)) / s[:, rows]).mean(axis=0)
        return special.ndtri(np.clip(above, 1e-300, 1 - 1e-16)) - special.ndtri(tail)

    with np.errstate(all="ignore"):
        bracket = -1e-3, np.arcsinh((high - low) / unit) + 1e-3
        found = find_root(excess, bracket, args=(np.arange(len(low)),), tolerances={"fatol": 3e-5})
        return np.where(np.isnan(found.x), high, low + unit * np.sinh(found.x))
