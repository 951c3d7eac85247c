"""State-space models in innovation or output-error form, whose predictor is stable for every draw."""

import contextlib
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import numpyro.distributions as dist

from ...core.coefficient_prior import CoefficientPrior
from ...core.even_poles import EvenPoles
from ...core.offers import Advising, Guessing, Tilted
from ...core.pole_prior import NOISE_POLES, PLANT_POLES, PolePrior, pair_memory
from ...core.protocols import Dims, Params
from ...core.structure import Delay, PoleChart, checked_delay
from ...core.words import with_timing
from ...errors import DataError, require_choice, require_count, require_number, set_fields
from ...lti.orthonormal import coordinates, pair
from ...lti.predictors import filled
from ...lti.system import System
from ..bounded import BoundedPrior, require_bounded
from ..filters.structure import Filter
from .echelon import SITE, Echelon
from .subspace import subspace_guesses, within

MAX_ORDER = 30
POLE_BOX = 3.0  # the pole coordinates' range under a bounded prior

MAX_POLES = {"innovation": 0.999, "output": 0.9999}


@dataclass(frozen=True)
class StateSpace(Filter, Tilted, Guessing, Advising):
    """The state-space model `x+ = Ax + Bu + Ke`, `y = Cx + Du + e`, where e is white noise.

    Parameters
    ----------
    order
        The number of states.
    noise
        "innovation" estimates K, which fits for prediction and leaves the plant free to be unstable. "output" sets K =
        0, which fits for simulation and keeps the plant stable.
    feedthrough
        Whether D is estimated, so that an input acts within its own sample. Otherwise D = 0.
    delay
        Samples of dead time that are added to every input, or a list with one for each.
    max_pole
        The radius within which the predictor's poles stay: by default 0.999, or 0.9999 for output error.
    prior
        A `UniformPrior` or a `TruncatedGaussianPrior` in the data's units, in place of the default prior.

    Notes
    -----
    The prior is on the predictor, whose state matrix is F = A - KC. With g = `max_pole`, the matrix [C; F/g] has
    orthonormal columns, and is lower trapezoidal with a positive diagonal. It is a product of reflections, of which the
    j-th is set by the unit vector along (1, sinh a), where a is row j of the `pole_coordinates`. So any coordinates
    give `||F^k|| <= g^k`, and each generic predictor has exactly one set of them. A fitted model's matrices are in this
    basis.

    With one output the coordinate of lag k, in row `order` - k, is N(0, s^2 / k). With several, [C; F/g] is uniform,
    since a Gaussian would vanish wherever the first outputs see the same state. Either prior is multiplied by exp(-w c
    sum of `||F^k||^2`), where w is the tilt's weight. The innovation form has s = 1.5 and c = 0.1, and so has the C(q)
    of a polynomial model. The output-error form, F(q) and D(q) have s = 3 and c = 0.02.

    In scaled units the coefficients of the inputs are N(0, t^2), and those of past outputs N(0, (t' + 0.1)^2). Both
    `coefficient_scale` t and t' are log-normal(-1, 1.5^2), and the 0.1 prevents a funnel when the only noise is in the
    measurement. The noise e is such that L e / (`noise_scale` + 1e-8) is standard normal, where L is unit lower
    triangular and its entries, `noise_coupling`, are N(0, 2^2).
    """

    order: int
    noise: str = "innovation"
    feedthrough: bool = False
    delay: Delay = 0
    _: KW_ONLY
    max_pole: float | None = None
    prior: BoundedPrior | None = None

    hyperparameters = ("coefficient_scale",)
    site_axes = {
        "pole_coordinates": ["state", "output"],
        "coefficient_scale": ["coefficient_group"],
        "bounded_coefficients": ["coefficient"],
    }
    pole_chart = PoleChart(SITE, Echelon.about)

    def __post_init__(self) -> None:
        require_choice("noise", self.noise, ("innovation", "output"))
        require_choice("feedthrough", self.feedthrough, (False, True))
        require_bounded(self.prior)
        default = MAX_POLES[self.noise]
        set_fields(
            self,
            order=require_count("order", self.order, 1, MAX_ORDER),
            delay=checked_delay(self.delay),
            max_pole=require_number("max_pole", default if self.max_pole is None else self.max_pole, 0, 1),
        )

    def check(self, dims: Dims) -> None:
        if self.noise == "output" and not dims.nu:
            raise DataError('An output-error model needs an input. Use noise="innovation" for a time series.')

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        zeros = np.zeros((self.order, dims.ny))
        if self.prior:
            return {
                "pole_coordinates": dist.Uniform(zeros - POLE_BOX, zeros + POLE_BOX),
                "bounded_coefficients": self.prior.over(int(self._entries(dims).sum())),
            }
        gaussian = dist.Normal(zeros, self._poles.deviations(self.order)[::-1, None])
        return {
            "pole_coordinates": gaussian if dims.ny == 1 else EvenPoles(self.order, dims.ny),
            "coefficient_scale": dist.LogNormal(np.zeros(len(self._groups(dims)[0])) - 1.0, 1.5),
        }

    @property
    def _poles(self) -> PolePrior:
        return NOISE_POLES if self.noise == "innovation" else PLANT_POLES

    @property
    def tilted_poles(self) -> str | None:
        return None if self.prior else "predictor" if self.noise == "innovation" else "plant"

    def pole_costs(self) -> dict[str, float]:
        return {} if self.prior else {"pole_coordinates": self._poles.cost}

    def pole_memory(self, name: str, coordinates: Any) -> Any:
        return pair_memory(coordinates, self.max_pole)

    def _entries(self, dims: Dims) -> np.ndarray:
        mask = np.zeros((self.order + dims.ny, dims.nz), dtype=bool)
        mask[: self.order, : dims.ny] = self.noise == "innovation"
        mask[: None if self.feedthrough else self.order, dims.ny :] = True
        return mask

    def _groups(self, dims: Dims) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of the outputs share one prior scale, and those of the inputs another."""
        return np.unique(np.nonzero(self._entries(dims))[1] >= dims.ny, return_inverse=True)

    def free(self, dims: Dims) -> np.ndarray:
        return self._entries(dims) & (self.prior is None)

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        return CoefficientPrior(params["coefficient_scale"][self._groups(dims)[1]])

    def template(self, params: Params, dims: Dims) -> System:
        A, C = pair(params["pole_coordinates"])
        xp = A.__array_namespace__()
        gains = xp.zeros((self.order + dims.ny, dims.nz))
        if self.prior:
            gains = filled(params["bounded_coefficients"], self._entries(dims), gains)
        return System(self.max_pole * A, gains[: self.order], C, gains[self.order :])

    def bounded_sites(self, predictor: System, dims: Dims) -> tuple[Params, np.ndarray]:
        """The inverse of `template` under a bounded prior, and the matrix that takes a state to its basis. NumPy."""
        poles, basis = coordinates(predictor.A / self.max_pole, predictor.C)
        gains = np.vstack([basis @ predictor.B, predictor.D])
        return {"pole_coordinates": poles, "bounded_coefficients": gains[self._entries(dims)]}, basis

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        starts, limit = [], float(self.max_pole or 1.0)
        for guess in subspace_guesses(signals, dims.ny, self.order):
            A = guess.predictor if self.noise == "innovation" else guess.plant
            with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):  # not observable
                found = coordinates(within(A, 0.998 * limit) / limit, guess.C)[0]
                box = 0.99 * POLE_BOX if self.prior else 8.0
                starts.append({"pole_coordinates": np.clip(found, -box, box)})
        return starts

    def rescaled(self, params: Params, dims: Dims, ratio: np.ndarray) -> tuple[Params, Any]:
        if dims.ny == 1:
            return params, 0.0

        def moved(a: np.ndarray) -> np.ndarray:
            A, C = pair(a)
            return coordinates(A, ratio[: dims.ny, None] * C)[0]

        a = params["pole_coordinates"]
        size = self.order * dims.ny
        steps = 1e-5 * np.eye(size).reshape(size, 1, self.order, dims.ny)
        jacobian = (moved(a + steps) - moved(a - steps)).reshape(size, -1, size).swapaxes(0, 1) / 2e-5
        return {**params, "pole_coordinates": moved(a)}, np.linalg.slogdet(jacobian)[1]

    def basis_change(self, template: System, dims: Dims, ratio: np.ndarray) -> np.ndarray:
        if dims.ny == 1:
            return np.broadcast_to(ratio[0] * np.eye(self.order), template.A.shape)
        return coordinates(template.A / self.max_pole, ratio[: dims.ny, None] * template.C)[1]

    @property
    def words(self) -> str:
        kind = "an output-error" if self.noise == "output" else "a state-space"
        return with_timing(f"{kind} model of order {self.order}", self)

    @property
    def larger(self) -> str:
        return f"order={self.order + 1}"

    @property
    def simpler(self) -> str:
        if self.order == 1:
            return ""
        return f"Spare poles make several modes, so try order={self.order - 1} or the right `delay`."
