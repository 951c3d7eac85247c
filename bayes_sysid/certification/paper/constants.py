"""What the paper's bounds need to know of the data and of the predictors (Definitions 2.5 and 2.6).

Each constant may be replaced by a larger one. None may be learned from the rows that a bound speaks about.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import optimize

from ...errors import require_choice, require_count, require_flag, require_number, set_fields
from ...lti.arrays import as_array
from ...lti.generator import Generator
from ...lti.norms import l1_norm, mixing_coefficient

MAX_CELLS = 10**5


def require_bound(name: str, value: Any, least: float = 0.0) -> float:
    """Return `value` as a float of at least `least`. Infinity, which bounds anything, is allowed."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= least:
        raise ValueError(f"`{name}` must be a number of at least {least:g}, but is {value!r}.")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class DataBounds:
    """Upper bounds on the system that made the record, which the mixing certificate takes in place of a generator.

    The innovations e reach (y, u) through the weights a(0) = I and a(k) = C A^(k-1) K. Give one of `noise_bound` and
    `psi2`.

    Parameters
    ----------
    l1, mixing
        Bounds on the sum of `||a(k)||`, and on that of `k ||a(k)||`.
    channels
        The number of outputs and inputs together.
    noise_bound
        The largest magnitude of any component of e, in the data's units.
    psi2
        The sub-Gaussian norm of e, and not its square: the least t with `E exp(||e||^2 / t^2) <= 2`.
    outputs
        The number of outputs. It matters only to the loss "l1".
    estimated
        Whether the numbers came from a record, so that they guarantee nothing.
    """

    l1: float
    mixing: float
    channels: int
    noise_bound: float | None = None
    psi2: float | None = None
    outputs: int | None = None
    estimated: bool = False

    def __post_init__(self) -> None:
        if (self.noise_bound is None) == (self.psi2 is None):
            raise ValueError("Give exactly one of `noise_bound` (bounded) and `psi2` (sub-Gaussian).")
        noise = "noise_bound" if self.bounded else "psi2"
        set_fields(
            self,
            **{noise: require_number(noise, getattr(self, noise))},
            l1=require_bound("l1", self.l1, 1.0),
            mixing=require_bound("mixing", self.mixing),
            channels=require_count("channels", self.channels, 1),
            estimated=require_flag("estimated", self.estimated),
        )
        if self.outputs is not None and require_count("outputs", self.outputs, 1) > self.channels:
            raise ValueError(f"`outputs` is {self.outputs}, but `channels` counts outputs and inputs.")

    @classmethod
    def from_generator(cls, generator: Generator) -> DataBounds:
        """The bounds that a `Generator` meets."""
        if not isinstance(generator, Generator):
            raise ValueError(f"`generator` must be a bs.Generator, but is a {type(generator).__name__}.")
        return cls(
            l1=l1_norm(generator.system),
            mixing=mixing_coefficient(generator.system),
            channels=len(generator.C),
            noise_bound=generator.noise_bound,
            psi2=gaussian_psi2(generator.noise_cov) if generator.noise == "gaussian" else None,
            outputs=generator.ny,
            estimated=generator.estimated,
        )

    @property
    def bounded(self) -> bool:
        """Whether the noise is bounded, and not only sub-Gaussian."""
        return self.noise_bound is not None

    @property
    def noise_size(self) -> float:
        """The paper's b, the largest ||e||, for bounded noise. Otherwise psi."""
        return self.psi2 or (self.noise_bound or math.inf) * math.sqrt(self.channels)

    @property
    def noise_rms(self) -> float:
        """An upper bound on the root of E ||e||^2."""
        return self.noise_size * (1.0 if self.bounded else math.sqrt(math.log(2)))


@dataclass(frozen=True, kw_only=True)
class PredictorBounds:
    """Upper bounds on a family of predictors, for `mixing_gap`.

    The family's envelope is, at each lag k, the largest norm of a member's weight. It must cover the prior's whole
    support: a maximum over draws is too small.

    Parameters
    ----------
    l1, mixing
        Bounds on the sum of the envelope, and on the sum of k times it.
    lipschitz
        The paper's L_alpha: the most that the l1 norm of the difference of two predictors can be, for each unit of
        distance between their parameters.
    """

    l1: float
    mixing: float
    lipschitz: float = math.inf

    def __post_init__(self) -> None:
        set_fields(self, **{name: require_bound(name, value) for name, value in vars(self).items()})

    @classmethod
    def from_fir(cls, radii: Any) -> PredictorBounds:
        """All taps within plus or minus `radii`, of shape (lags,) or (lags, outputs, regressors), lag 0 first."""
        box = as_array("radii", radii)
        if box.ndim not in (1, 3) or not box.size or (box < 0).any():
            raise ValueError("`radii` must be at least 0, with shape (lags,) or (lags, outputs, regressors).")
        envelope = box if box.ndim == 1 else np.linalg.norm(box, 2, axis=(1, 2))
        with np.errstate(over="ignore"):
            l1, mixing = envelope.sum(), np.arange(len(box)) @ envelope
        return cls(l1=l1, mixing=mixing, lipschitz=math.sqrt(np.count_nonzero(envelope)))

    @classmethod
    def from_state_space(
        cls, *, decay: float, b_norm: float, c_norm: float, d_norm: float = 0.0, overshoot: float = 1.0
    ) -> PredictorBounds:
        """All predictors with ||A^k|| <= overshoot * decay^k and these bounds on the norms of B, C and D.

        `lipschitz` is for parameters that are the matrices' entries.
        """
        if not (decay := require_bound("decay", decay)) < 1:
            raise ValueError(f"`decay` must be below 1, but is {decay}.")
        b, c = require_bound("b_norm", b_norm), require_bound("c_norm", c_norm)
        memory = require_bound("overshoot", overshoot, 1.0) / (1 - decay)
        later = product(b, c, memory)
        lipschitz = math.hypot(1, product(b, memory)) * math.hypot(1, product(c, memory))
        l1 = require_bound("d_norm", d_norm) + later
        return cls(l1=l1, mixing=later / (1 - decay), lipschitz=lipschitz)


@dataclass(frozen=True, eq=False)
class Partition:
    """Cells that cover the prior: the mass of each, and upper bounds on l1 norm and mixing coefficient in it.

    A sum over cells bounds a mean over the prior from above, which an average over draws does not.
    """

    mass: np.ndarray
    l1: np.ndarray
    mixing: np.ndarray

    def __post_init__(self) -> None:
        shape = (np.size(self.mass),)
        set_fields(self, **{name: as_array(name, value, shape) for name, value in vars(self).items()})
        if self.mass.sum() < 1 - 1e-12 or min(values.min() for values in vars(self).values()) < 0:
            raise ValueError("The cells must cover the prior: `mass` sums to 1 or more, none negative.")

    @classmethod
    def of_box(
        cls,
        lower: Any,
        upper: Any,
        bounds: Callable[[np.ndarray, np.ndarray], PredictorBounds],
        *,
        pieces: int,
        cdf: Callable[[np.ndarray], np.ndarray] | None = None,
    ) -> Partition:
        """Cut each side of a box into `pieces`. `bounds(low, high)` must hold throughout that cell.

        The prior is uniform, or has independent coordinates whose distribution functions, before truncation
        to the box, are `cdf` (from a point to the vector of their values).
        """
        low = as_array("lower", lower).ravel()
        high = as_array("upper", upper, low.shape)
        if not (low < high).all():
            raise ValueError("`lower` must be below `upper` in every coordinate.")
        require_count("pieces ** dimensions", require_count("pieces", pieces, 1) ** len(low), most=MAX_CELLS)
        edges, axes = np.linspace(low, high, pieces + 1), np.arange(len(low))
        shares = np.diff(edges if cdf is None else [cdf(edge) for edge in edges], axis=0)
        index = np.array(list(itertools.product(range(pieces), repeat=len(low))))
        cells = [bounds(edges[i, axes], edges[i + 1, axes]) for i in index]
        mass = (shares / shares.sum(axis=0))[index, axes].prod(axis=1)
        mass = np.maximum(mass, 1e-300)  # a far tail that rounded to zero would hide its cell
        return cls(mass, np.array([cell.l1 for cell in cells]), np.array([cell.mixing for cell in cells]))


def product(*factors: float) -> float:
    """The product of upper bounds on finite numbers, so that zero times infinity is zero."""
    if not all(factors):
        return 0.0
    log_value = sum(map(math.log, factors))
    return math.exp(log_value) if log_value < 709 else math.inf


def error_gain(data: DataBounds, predictors: PredictorBounds) -> float:
    """Ge, a bound on the l1 norm of the system from e to the prediction error."""
    return (1 + predictors.l1) * data.l1


def error_mixing(data: DataBounds, predictors: PredictorBounds) -> float:
    """Ge1, a bound on the mixing coefficient of the system from e to the prediction error."""
    return product(predictors.mixing, data.l1) + product(1 + predictors.l1, data.mixing)


def loss_slope(loss: str, data: DataBounds) -> float | None:
    """The loss's Lipschitz constant, or None for the quadratic loss. Huber's loss is scaled to slope 1."""
    slopes = {"quadratic": None, "norm": 1.0, "l1": math.sqrt(data.outputs or data.channels), "huber": 1.0}
    require_choice("loss", loss, slopes)
    return slopes[loss]


def gaussian_psi2(cov: np.ndarray) -> float:
    """The sub-Gaussian norm of N(0, cov): the psi at which det(I - 2 cov / psi^2) = 1/4."""
    variances = np.linalg.eigvalsh(cov)
    shares = np.maximum(variances / variances[-1], 0.0)
    x = optimize.brentq(lambda x: np.log1p(-x * shares).sum() + math.log(4), 0.0, 0.8, xtol=1e-15)
    return math.sqrt(2 / x) * math.sqrt(variances[-1]) * (1 + 1e-12)
