"""A plant's transfer functions in continuous time, with their dead times."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.channels import Order
from ..errors import SysIdWarning, require_count
from . import export, pade

Path = tuple[int, ...]  # an output and an input


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousModel:
    """The path from input j to output i is numerators[i, j](s) / denominators[i, j](s) x exp(-dead_times[i, j] s).

    The polynomials are (ny, nu, coefficients), with the highest power first and padded with zeros. Time is in the
    record's unit. Neither python-control nor SciPy has dead times, so the exports replace each by a Padé approximant.
    """

    numerators: np.ndarray
    denominators: np.ndarray
    dead_times: np.ndarray
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]

    def polynomials(self, output: int = 0, input: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """One path's numerator and denominator, without the padding."""
        path = self._path(output, input)
        return _trimmed(self.numerators[path]), _trimmed(self.denominators[path])

    def to_control(self, *, pade_order: int | None = None) -> Any:
        """A continuous `control.StateSpace` of all paths.

        Each dead time becomes a Padé approximant of `pade_order`, and 0 leaves them out. By default each gets the
        lowest order that is accurate over its path's bandwidth, and a warning says so.
        """
        ny, nu = self.dead_times.shape
        orders = self._pade_orders(list(np.ndindex(ny, nu)), pade_order)
        paths = [[self._rational((i, j), orders[i, j]) for j in range(nu)] for i in range(ny)]
        return export.paths_to_control(paths)

    def to_scipy(self, output: int = 0, input: int = 0, *, pade_order: int | None = None) -> Any:
        """One path as a continuous `scipy.signal.TransferFunction`. `pade_order` is as in `to_control`."""
        from .transfer import TransferFunction  # scipy.signal is slow to import

        path = self._path(output, input)
        orders = self._pade_orders([path], pade_order)
        return TransferFunction.of(*self._rational(path, orders[path]))

    def _path(self, output: int, input: int) -> Path:
        ny, nu = self.dead_times.shape
        return require_count("output", output, 0, ny - 1), require_count("input", input, 0, nu - 1)

    def _pade_orders(self, paths: list[Path], given: int | None) -> dict[Path, int]:
        delayed = [path for path in paths if self.dead_times[path] and self.numerators[path].any()]
        orders = dict.fromkeys(paths, 0)
        if given is not None:
            return orders | dict.fromkeys(delayed, require_count("pade_order", given, 0, pade.MAX_ORDER))
        for path in delayed:
            orders[path] = pade.order_for(
                self.numerators[path], self.denominators[path], self.dead_times[path]
            )
        if delayed:
            notes = " ".join(self._pade_note(path, orders[path]) for path in delayed)
            advice = "Give `pade_order` to choose the order yourself, or 0 to leave the dead time out."
            warnings.warn(f"{notes} {advice}", SysIdWarning, stacklevel=3)
        return orders

    def _pade_note(self, path: Path, order: int) -> str:
        dead_time, reach = self.dead_times[path], pade.accurate_up_to(self.dead_times[path], order)
        note = (
            f"The dead time of {dead_time:.4g} from {self.input_names[path[1]]} to {self.output_names[path[0]]} is "
            f"exported as a Padé approximant of order {order}, which is accurate up to {reach:.3g} radians per unit "
            "of time."
        )
        if reach < (bandwidth := pade.bandwidth(self.numerators[path], self.denominators[path])):
            note += f" No order reaches the bandwidth of {bandwidth:.3g}, so prefer the sampled model's exact export."
        return note

    def _rational(self, path: Path, order: int) -> tuple[np.ndarray, np.ndarray]:
        above, below = pade.approximant(float(self.dead_times[path]), order)
        numerator = np.convolve(self.numerators[path], above)
        denominator = np.convolve(self.denominators[path], below)
        return _trimmed(numerator), _trimmed(denominator)

    def in_order(self, order: Order) -> "ContinuousModel":
        paths = np.ix_(order.outputs, order.inputs)
        return ContinuousModel(
            self.numerators[paths],
            self.denominators[paths],
            self.dead_times[paths],
            tuple(self.output_names[i] for i in order.outputs),
            tuple(self.input_names[j] for j in order.inputs),
        )

    def __repr__(self) -> str:
        lines = []
        for (i, j), dead_time in np.ndenumerate(self.dead_times):
            text = f"({_polynomial(self.numerators[i, j])}) / ({_polynomial(self.denominators[i, j])})"
            text += f" x exp(-{dead_time:.4g} s)" if dead_time else ""
            lines.append(
                f"{self.input_names[j]} to {self.output_names[i]}: {text if self.numerators[i, j].any() else 0}"
            )
        return "\n".join(lines)


def _trimmed(coefficients: np.ndarray) -> np.ndarray:
    return np.trim_zeros(coefficients, "f") if coefficients.any() else np.zeros(1)


def _polynomial(coefficients: np.ndarray) -> str:
    powers = [*(f" s^{k}" for k in range(len(coefficients) - 1, 1, -1)), " s", ""]
    terms = [f"{value:.4g}{power}" for value, power in zip(coefficients, powers, strict=True) if value]
    return " + ".join(terms).replace("+ -", "- ")
