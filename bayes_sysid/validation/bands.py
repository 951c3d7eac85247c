"""Pointwise bands from the draws' predictions, each of which is a mean with Gaussian noise around it."""

from __future__ import annotations

import html
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

HUGE = 1e150  # stands for a run that has overflowed, so that no arithmetic gives NaN
PIECE = 1 << 16


@dataclass(frozen=True, eq=False, repr=False)
class Band:
    """Each output lies between `lower` and `upper`, (rows, ny), with probability `level` at each row.

    `coverage` is the share of the measured rows that do, for each output, leaving out the first `start`, from
    which the initial state was estimated. It is None when nothing was measured. Where unstable draws run
    freely, `mean` is the median of the draws.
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
        return pd.DataFrame(
            {
                f"{name} {part}": getattr(self, part)[:, i]
                for i, name in enumerate(self.outputs)
                for part in parts
            }
        )

    def _lines(self) -> list[str]:
        lines = [f"{100 * self.level:g}% band of the {self.kind}, {len(self.mean)} rows."]
        if self.coverage is not None:
            shares = ", ".join(
                f"{c:.1%} of {name!r}" for name, c in zip(self.outputs, self.coverage, strict=True)
            )
            lines.append(f"From row {self.start} on it holds {shares}.")
        return [*lines, *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in self._lines())


def summarize(
    means: np.ndarray, deviations: np.ndarray, level: float, *, robust: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre and the limits of an equal mixture of normals. The draws are axis 0 of both arrays."""
    shape, tail = means.shape[1:], (1 - level) / 2
    means, deviations = means.reshape(len(means), -1), deviations.reshape(len(means), -1)
    found = np.empty((3, means.shape[1]))
    step = max(PIECE // len(means), 1)
    for start in range(0, means.shape[1], step):
        m, s = means[:, start : start + step], deviations[:, start : start + step]
        lost = ~((np.abs(m) < HUGE) & (s < HUGE))
        m, s = np.where(lost, 0.0, m), np.where(lost, HUGE, np.maximum(s, 1 / HUGE))
        center = np.median(np.where(lost, HUGE, m), axis=0) if robust or lost.any() else m.mean(axis=0)
        found[:, start : start + step] = center, -_upper_limit(-m, s, tail), _upper_limit(m, s, tail)
    found = np.where(np.abs(found) > HUGE / 1e3, np.copysign(np.inf, found), found)
    center, lower, upper = found.reshape(3, *shape)
    return center, lower, upper


def _upper_limit(m: np.ndarray, s: np.ndarray, tail: float) -> np.ndarray:
    """The point with mass `tail` above it, by Newton's method in a bracket that wild draws cannot move."""
    # A share sqrt(tail) of the draws each put sqrt(tail) above `low`.
    # All but tail/2 put tail/2 at most above `high`.
    count, root = len(m), np.sqrt(tail)
    low = np.sort(m - s * special.ndtri(root), axis=0)[count - int(np.ceil(root * count))]
    high = np.sort(m - s * special.ndtri(tail / 2), axis=0)[count - 1 - int(tail / 2 * count)]
    with np.errstate(all="ignore"):
        x = m.mean(axis=0) - special.ndtri(tail) * np.sqrt(m.var(axis=0) + (s**2).mean(axis=0))
        active = np.arange(len(x))
        found = np.empty(len(x))
        origin, unit = low, s.min(axis=0)
        for iteration in range(150):
            # Newton can cycle, so later steps alternate with halving the bracket on a logarithmic scale.
            trusted = (low <= x) & (x <= high) & (iteration < 6 or iteration % 2 == 1)
            middle = origin + unit * np.sinh(np.arcsinh((np.array([low, high]) - origin) / unit).mean(axis=0))
            x = np.where(trusted, x, middle)
            found[active] = x
            z = (m - x) / s
            excess = special.ndtr(z).mean(axis=0) - tail
            if not (going := np.abs(excess) > 1e-4 * tail).any():
                break
            low, high = np.where(excess > 0, x, low), np.where(excess > 0, high, x)
            x = x + excess * np.sqrt(2 * np.pi) / (np.exp(-(z**2) / 2) / s).mean(axis=0)
            active, x, low, high, origin, unit, m, s = (
                a[..., going] for a in (active, x, low, high, origin, unit, m, s)
            )
    return found
