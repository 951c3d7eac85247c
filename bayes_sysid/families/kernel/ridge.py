"""Regularised least squares in a kernel's Hilbert space, without a posterior (docs/theory/ridge.md)."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.design import Design
from ...core.protocols import Dims
from ...core.structure import Units
from ...data.missing import require_complete
from ...data.record import Data, as_records
from ...data.scaling import Scaling
from ...errors import DataError, NotApplicableError, SysIdWarning, require_number
from ...lti.system import triangular_factor
from ..taps.regression import Regression
from .model import KernelModel
from .spectrum import Spectrum
from .structure import MAX_RANK, KernelRegression

LOW_RANK = 500  # the default past MAX_RANK rows


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit:
    """The result of `kernel_ridge`.

    Its `model` minimises the mean squared error on the `rows`, plus `ridge` times the square of its `norm` in the
    kernel's space. `leave_one_out` is the mean squared error of predicting each row from the others, which is NaN if
    `ridge` is 0.
    """

    model: KernelModel
    ridge: float
    norm: float
    leave_one_out: float
    rows: int
    _design: Design
    _records: tuple[Data, ...]
    _scaling: Scaling
    _tuned: bool  # whether the ridge or the length scale was chosen on the record

    def inverse_temperature(self, scale: float) -> float:
        """1 / (2 ridge scale^2), at which this is the Gibbs posterior's mean under that prior `scale`."""
        self._require_ridge("A Gibbs temperature")
        return 1 / (2 * self.ridge * require_number("scale", scale) ** 2)

    def stability(self, *, output_bound: float, kernel_bound: float | None = None) -> float:
        """The most that replacing one pair can change the exact estimator's squared error, at any pair.

        It is `C^2 kappa^2 / (N ridge)` with `C = 2Y (1 + kappa / sqrt(ridge))`. Y is the `output_bound` and kappa the
        `kernel_bound`, as in `ridge_variance_certificate`.
        """
        Y, kappa = self._bounds("The stability constant", output_bound, kernel_bound)
        return (2 * Y * (1 + kappa / math.sqrt(self.ridge)) * kappa) ** 2 / (self.rows * self.ridge)

    def _bounds(self, what: str, output_bound: float, kernel_bound: float | None) -> tuple[float, float]:
        """Y and kappa, after every check of the conditions that the record allows."""
        self._require_ridge(what)
        structure, linear = self._design.structure, self.model.kernel.name == "linear"
        if structure.memory:
            raise NotApplicableError(
                f"{what} is for separate pairs, and the rows of {structure} overlap. Use `ridge_certificate`."
            )
        if self._tuned:
            raise NotApplicableError(f"{what} needs a `ridge` and a `length_scale` given beforehand.")
        if linear == (kernel_bound is None):
            raise ValueError(
                "Give `kernel_bound`, a bound on |x / length_scale|, for the linear kernel only."
            )
        Y = require_number("output_bound", output_bound)
        kappa = require_number("kernel_bound", kernel_bound) if linear else 1.0
        for record in self._records:
            points = linear * record.u / self.model.length_scale
            for name, bound, values in (("output_bound", Y, record.y), ("kernel_bound", kappa, points)):
                if (largest := np.linalg.norm(values, axis=1).max()) > bound:
                    raise DataError(f"`{name}` is {bound:g}, but the record reaches {largest:g}. Raise it.")
        return Y, kappa

    def _require_ridge(self, what: str) -> None:
        if not self.ridge:
            raise NotApplicableError(f"{what} needs a positive `ridge`, and this fit is an interpolant.")

    def __repr__(self) -> str:
        figures = f"ridge={self.ridge:.4g}, norm={self.norm:.4g}, leave_one_out={self.leave_one_out:.4g}"
        return f"RidgeFit({self.model}, {figures})"


def kernel_ridge(
    structure: KernelRegression, data: Data | Sequence[Data], *, ridge: float | None = None
) -> RidgeFit:
    """Regularised least squares: minimise `mean |y - f(x)|^2 + ridge |f|^2` over a kernel's space.

    There is no offset, and no centring. Up to 2,000 rows every point may be a centre. Past that there are 500, unless
    the structure has a `rank`.

    Parameters
    ----------
    structure
        A `KernelRegression`. Its `scale` and `lead_in` are not used.
    data
        A record, or a list of records.
    ridge
        The weight of the norm. None minimises the leave-one-out error, and 0 gives the interpolant of least norm.

    Returns
    -------
    RidgeFit
        The function as `model`, with its norm and its leave-one-out error.
    """
    if not isinstance(structure, KernelRegression):
        raise ValueError(f"The first argument must be a bs.KernelRegression, not {structure!r}.")
    if ridge is not None and (ridge := require_number("ridge", ridge, -math.inf)) < 0:
        raise ValueError(f"`ridge` must be zero or more, but is {ridge!r}.")
    records = as_records(data)
    require_complete(records, "`kernel_ridge`")
    dims = Dims(records[0].ny, records[0].nu)
    structure.check(dims)
    if min(map(len, records)) <= structure.memory:
        raise DataError(f"{structure} needs more than {structure.memory} rows a record. Use fewer lags.")
    design, scaling = Design(structure, dims, len(records), False, False), _scaling(structure, records)
    signals = design.signals(records, scaling)
    rows, tuned = sum(map(len, signals)), ridge is None or structure.length_scale is None

    structure = replace(structure, scale=None, lead_in=None)
    if structure.kernel != "linear" and not (structure.rank or structure.centers):
        structure = replace(structure, rank=rows if rows <= MAX_RANK else LOW_RANK)
    structure = structure.placed(signals, dims, None, ridge and rows * ridge)
    width = len(structure.features.centers)
    design = replace(design, structure=(structure := replace(structure, _width=width)))

    spectrum = Spectrum.of(factor_of(tables(design, records, scaling)), width, rows)
    penalties = np.array([rows * ridge] if ridge else [np.nan])
    if ridge is None:
        penalties = (spectrum.singular[0] ** 2 or 1.0) * np.geomspace(1e-12, 1e2, 113)
    errors = sum(
        spectrum.leave_one_out(table[:, :width], table[:, width:], penalties).sum(axis=1)
        for table in tables(design, records, scaling)
    )
    if ridge is None:
        ridge = float(penalties[np.argmin(errors)]) / rows

    weights, sy = spectrum.weights(rows * ridge), scaling.scale[: dims.ny]
    residuals = ((t[:, width:] - t[:, :width] @ weights) / sy for t in tables(design, records, scaling))
    noise_cov = np.sum([e.T @ e for e in residuals], axis=0) / rows
    parts = design.split((weights / sy).T.ravel())
    model = structure.model(None, parts, noise_cov, Units(dims, scaling, records[0]._channels))
    if not ridge and (miss := math.sqrt(rows * np.trace(model.noise_cov) / (spectrum.total or 1))) > 1e-4:
        warnings.warn(
            f"The fit misses the outputs by {miss:.2g} of their size: it is the least-squares fit of least "
            "norm, not an interpolant. Points repeat, or the kernel is too smooth or its `rank` too low.",
            SysIdWarning,
            stacklevel=2,
        )
    norm, error = float(np.linalg.norm(weights)), float(np.min(errors)) / rows
    return RidgeFit(model, ridge, norm, error, rows, design, records, scaling, tuned)


def ridge_schedule(
    *, rows: float | None = None, precision: float | None = None, exponent: float | None = None
) -> float:
    """A `ridge` under which the estimator converges in the kernel's norm. Any constant multiple does too.

    Parameters
    ----------
    rows
        The growing number of independent pairs, for Theorem 1.1.
    precision
        For Theorem 1.2, in place of `rows`: the points are fixed, and their noise falls as 1 / `precision`.
    exponent
        It must lie in (0, 1/3) for the first, and in (0, 2) for the second. The defaults are 1/4 and 1.

    Returns
    -------
    float
        `rows` or `precision`, to the power of minus `exponent`.
    """
    if (rows is None) == (precision is None):
        raise ValueError("Give either `rows` (Theorem 1.1) or `precision` (Theorem 1.2).")
    theorem = ("precision", precision, 1.0, 2.0) if rows is None else ("rows", rows, 0.25, 1 / 3)
    name, size, default, limit = theorem
    power = require_number("exponent", default if exponent is None else exponent, 0, limit)
    return require_number(name, size) ** -power


def tables(design: Design, records: tuple[Data, ...], scaling: Scaling) -> Iterator[np.ndarray]:
    """Stretches of (regressors, a 1 if there is an offset, outputs in the data's units less their centre)."""
    structure, ny = design.structure, design.dims.ny
    assert isinstance(structure, Regression)
    for block in structure.row_blocks(design.dims, design.signals(records, scaling)):
        yield np.hstack([block[:, : -ny - (not design.offset)], block[:, -ny:] * scaling.scale[:ny]])


def factor_of(blocks: Iterator[np.ndarray]) -> np.ndarray:
    """A matrix with few rows and the same Gram matrix as the stacked blocks."""
    factor = triangular_factor(next(blocks))
    for block in blocks:
        factor = triangular_factor(np.vstack([factor, block]))
    return factor


def _scaling(structure: KernelRegression, records: tuple[Data, ...]) -> Scaling:
    """It gives the search for length scales its units, and cancels everywhere else."""
    own = Scaling.of(records)
    if structure.length_scale is not None:
        return Scaling.identity(len(own.scale))
    return Scaling(0 * own.center, np.where(own.scale > 1e-14 * np.abs(own.center), own.scale, 1.0))
