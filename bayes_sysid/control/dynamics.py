"""Posterior draws of what an engineer reads off a linear model: gain, poles, zeros and bandwidth."""

import html
from dataclasses import dataclass

import numpy as np

from ..errors import NotApplicableError, require_count
from ..inference.posterior import Posterior, is_linear
from ..lti.model import Model
from .margins import bandwidth

CANCELLING = 0.1  # a pole and a zero cancel if together they change no frequency's gain by more than this
NOT_CONVERGED = "The chains have not converged, so these draws may not represent the posterior."


@dataclass(frozen=True, eq=False, repr=False)
class Dynamics:
    """One row for each draw.

    `dc_gain` and `bandwidth` are (draws, ny, nu). The bandwidth is the first frequency, in radians per unit
    of time, at which the gain is 3 dB below `dc_gain`: infinite if there is none up to Nyquist.
    `poles` and `zeros` are sorted by falling magnitude, and a draw with fewer zeros is padded with NaN.
    `cancellations` counts each draw's poles that a zero nearly cancels.
    """

    dc_gain: np.ndarray
    bandwidth: np.ndarray
    poles: np.ndarray
    zeros: np.ndarray
    stable: np.ndarray
    cancellations: np.ndarray
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    notes: tuple[str, ...]

    def _lines(self) -> list[str]:
        lines = [f"Median and 90% interval over {len(self.poles)} draws:"]
        for i, j in np.ndindex(self.dc_gain.shape[1:]):
            lines.append(
                f"  {self.inputs[j]!r} to {self.outputs[i]!r}: DC gain {spread(self.dc_gain[:, i, j])}, "
                f"bandwidth {spread(self.bandwidth[:, i, j])} rad per unit of time"
            )
        return [*lines, f"  largest pole radius {spread(np.abs(self.poles[:, 0]))}", *self.notes]

    def __repr__(self) -> str:
        return "\n".join(self._lines())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def dynamics(posterior: Posterior, *, draws: int = 500) -> Dynamics:
    """The DC gain, bandwidth, poles and zeros of up to `draws` draws."""
    models = linear_models(posterior, draws, "`dynamics`", inputs=False)
    poles, zeros = [m.poles() for m in models], [m.zeros() for m in models]
    stable = np.array([np.abs(p).max() < 1 for p in poles])
    cancellations = np.array(list(map(_cancellations, poles, zeros)))
    outside = np.mean([(np.abs(z) > 1).any() for z in zeros])

    notes = [] if posterior.diagnostics.converged else [NOT_CONVERGED]
    if not stable.all():
        notes.append(f"{1 - stable.mean():.1%} of the draws are unstable, and never settle at their DC gain.")
    if (share := np.mean(cancellations > 0)) >= 0.25:
        notes.append(
            f"In {share:.0%} of the draws a zero nearly cancels a pole. Such a pair says little about the "
            "plant: it models the noise, or the order is higher than the record supports. Try a lower order."
        )
    if 0.05 < outside < 0.95:
        notes.append(
            f"{outside:.0%} of the draws have a zero outside the unit circle, so the record does not settle "
            "whether the plant is minimum phase."
        )
    record = posterior.records[0]
    gains, widths = np.array([m.dc_gain() for m in models]), np.array([bandwidth(m) for m in models])
    names = record.output_names, record.input_names
    return Dynamics(gains, widths, _table(poles), _table(zeros), stable, cancellations, *names, tuple(notes))


def linear_models(posterior: Posterior, draws: int, purpose: str, *, inputs: bool = True) -> list[Model]:
    """The draws, for a `purpose` that needs a linear model and, if so marked, one with inputs."""
    if not is_linear(posterior):
        raise NotApplicableError(
            f"{purpose} needs a linear model, and {type(posterior.structure).__name__} is not one. Judge "
            "it by `predict` and `simulate`, or fit a linear structure such as StateSpace."
        )
    if inputs and not posterior.records[0].nu:
        raise NotApplicableError(f"{purpose} needs a model with inputs. Fit a record that has `u`.")
    return posterior.models(require_count("draws", draws, 1))


def spread(values: np.ndarray) -> str:
    """The median and the central 90% interval, which may be infinite."""
    low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], method="nearest")
    return f"{middle:.4g} ({low:.4g} to {high:.4g})"


def _cancellations(poles: np.ndarray, zeros: np.ndarray) -> int:
    """On the unit circle (z - zero) / (z - pole) is within |pole - zero| / |1 - |pole|| of 1."""
    count = 0
    for pole in poles[np.abs(poles) > 1e-8]:  # a pole at the origin is a delay
        distances = np.abs(zeros - pole)
        if distances.min(initial=np.inf) <= CANCELLING * abs(1 - abs(pole)):
            count, zeros = count + 1, np.delete(zeros, distances.argmin())
    return count


def _table(rows: list[np.ndarray]) -> np.ndarray:
    table = np.full((len(rows), max(map(len, rows))), np.nan, dtype=complex)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row[np.lexsort((-row.imag, -np.abs(row).round(12)))]
    return table
