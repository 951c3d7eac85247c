"""A process model's transfer functions in continuous time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.channels import Order
from ..errors import require_count, require_extra


@dataclass(frozen=True, eq=False, repr=False)
class ContinuousModel:
    """The path from input j to output i is numerators[i, j](s) / denominators[i, j](s) x exp(-dead_times[i, j] s).

    The polynomials are (ny, nu, coefficients), with the highest power first and padded with zeros. Time is in the
    record's unit. Neither python-control nor SciPy has dead times, so the exports leave them to you.
    """

    numerators: np.ndarray
    denominators: np.ndarray
    dead_times: np.ndarray
    output_names: tuple[str, ...]
    input_names: tuple[str, ...]

    def to_control(self) -> Any:
        """A continuous `control.TransferFunction` of all paths, without the `dead_times`."""
        control = require_extra("control", "control", "`to_control`")
        return control.tf(self.numerators.tolist(), self.denominators.tolist())

    def to_scipy(self, output: int = 0, input: int = 0) -> Any:
        """One path as a continuous `scipy.signal.TransferFunction`, without its dead time."""
        from scipy import signal

        ny, nu = self.dead_times.shape
        path = require_count("output", output, 0, ny - 1), require_count("input", input, 0, nu - 1)
        return signal.TransferFunction(
            *(_trimmed(table[path]) for table in (self.numerators, self.denominators))
        )

    def _in_order(self, order: Order) -> "ContinuousModel":
        tables = (
            table[order.outputs][:, order.inputs]
            for table in (self.numerators, self.denominators, self.dead_times)
        )
        names = (
            tuple(np.array(own)[side].tolist())
            for own, side in zip((self.output_names, self.input_names), order, strict=True)
        )
        return ContinuousModel(*tables, *names)  # type: ignore[arg-type]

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
