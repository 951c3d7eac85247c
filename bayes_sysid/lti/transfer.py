"""Transfer functions whose coefficients may be tiny, as those of a slow plant in SI units are.

SciPy takes a leading coefficient below 1e-14 for zero, and so loses a zero of such a plant. python-control converts
through SciPy. Nothing here drops a coefficient that is not exactly zero.
"""

from typing import Any

import numpy as np
from scipy import linalg, signal

from .system import System


def canonical_form(numerators: Any, denominator: Any) -> System:
    """The controllable canonical form. `numerators` is one polynomial, or has a row for each output."""
    numerators, denominator = np.atleast_2d(numerators), np.trim_zeros(np.atleast_1d(denominator), "f")
    order = len(denominator) - 1
    padded = np.pad(numerators, ((0, 0), (order + 1, 0))) / denominator[0]
    excess, above = np.hsplit(padded, [numerators.shape[1]])
    if excess.any():
        raise ValueError(
            "The system has more zeros than poles, so it has no state-space form. Add a lag to it."
        )
    below = denominator[None, 1:] / denominator[0]
    A = np.eye(order, k=-1)
    A[:1] = -below
    D = above[:, :1]
    return System(A, np.eye(order, 1), above[:, 1:] - D * below, D)


def balanced(system: System) -> tuple[System, np.ndarray]:
    """The same system with its states divided by the scales that are returned beside it.

    The entries of a canonical form can span hundreds of decades, and its matrix exponential is then wrong.
    """
    # SciPy casts the scales to integers for a permutation that is not used.
    with np.errstate(invalid="ignore"):
        A, (scales, _) = linalg.matrix_balance(system.A, permute=False, separate=True)
    return System(A, system.B / scales[:, None], system.C * scales, system.D), scales


def sampled(system: System, dt: float) -> System:
    """A continuous system with its inputs held between samples, in the same states."""
    even, scales = balanced(system)
    A, B, *_ = signal.cont2discrete(tuple(even), dt)
    return System(scales[:, None] * A / scales, scales[:, None] * B, system.C, system.D)


_Continuous: Any = type(signal.lti([1.0], [1.0]))  # SciPy does not export this class


class TransferFunction(_Continuous):
    """SciPy's continuous transfer function, with every coefficient kept on the way to its other forms."""

    @classmethod
    def of(cls, numerator: np.ndarray, denominator: np.ndarray) -> "TransferFunction":
        system = cls([1.0], [1.0])
        system.num, system.den = numerator / denominator[0], denominator / denominator[0]
        return system

    def to_ss(self) -> signal.StateSpace:
        return signal.StateSpace(*balanced(canonical_form(self.num, self.den))[0])

    def to_zpk(self) -> signal.ZerosPolesGain:
        return signal.ZerosPolesGain(np.roots(self.num), np.roots(self.den), self.num[0])
