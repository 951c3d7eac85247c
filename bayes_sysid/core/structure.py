"""What the package asks of a structure.

A structure has a few *parameters* with any prior (poles, kernel hyperparameters), and *coefficients* whose prior
is Gaussian given those. All of it refers to the scaled signals z = (y, u).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

from ..data.channels import Channels
from ..data.record import Data
from ..data.scaling import Scaling, Signals
from ..errors import require_count
from ..lti.continuous import ContinuousModel
from ..lti.delays import Delayed
from ..lti.model import Model
from ..lti.predictors import cascade, delayed, model_in_units, resting_outputs
from ..lti.system import System
from .coefficient_prior import CoefficientPrior
from .observations import GivenCovariance
from .protocols import Dims, Params, RowTable, as_call

MAX_DELAY = 1000
IMPULSE_LAGS = 30
LAG_SUMS, RECURSION, SCAN = "lag sums", "recursion", "scan"  # the loss from `sums`, `columns` or the `table`

Delay = int | tuple[int, ...]


def checked_delay(delay: Any) -> Delay:
    """One number of samples for all inputs, or one for each."""
    if isinstance(delay, list | tuple | range) or np.ndim(delay) == 1:
        return tuple(require_count("delay", rows, 0, MAX_DELAY) for rows in delay) or require_count(
            "delay", delay
        )
    return require_count("delay", delay, 0, MAX_DELAY)


class Coefficients(NamedTuple):
    """The structure's own, the constant added to each prediction (ny), and the initial states (records, n)."""

    own: Any
    offset: Any
    initial: Any


class Reads(NamedTuple):
    present_inputs: np.ndarray
    past_outputs: bool
    any_past: bool


class PriorTerms(NamedTuple):
    """What a prior that is a NumPyro program says at some parameters."""

    log_densities: dict[str, Any]  # of each site, given those before it
    log_factor: Any
    quantities: dict[str, Any]


class PoleChart(NamedTuple):
    """Other coordinates for the `site` that sets the poles of all outputs, in which their posterior is straighter.

    `about(values, whitener)` gives them near some values (docs/theory/sampling.md).
    """

    site: str
    about: Callable[[np.ndarray, np.ndarray], Any]


class Units(NamedTuple):
    """What takes a predictor of the scaled signals back to the user's. `first` is the first record's first row of z."""

    dims: Dims
    scaling: Scaling
    channels: Channels
    first: Any = None


class BaseStructure(ABC):
    """Subclasses are frozen dataclasses. Methods run under `jit` unless they say NumPy."""

    delay: Delay
    prior: Any = None  # the user's choice, where a structure has that argument
    hyperparameters: tuple[str, ...] = ()  # parameters that shape the coefficients' prior and nothing else
    evaluator = SCAN  # the fastest that it offers
    pole_chart: PoleChart | None = None
    reads_a_window = False  # whether a prediction reads some past rows, and has no state
    needs_clean_rows = False  # whether it can take neither gaps nor a disturbance
    uses_dt = False
    correlated = False  # whether `coefficient_prior` has a precision
    initial_std = 30.0  # the prior deviation of each entry of an initial state
    usual_disturbance: str | None = None  # what `disturbance=None` stands for
    disturbance_zeros = 2  # how many a coloured disturbance has, beside its two poles
    searches_a_grid = False  # whether its `starts` come from a search of all plausible values
    holds_inputs = False  # whether, unless they were zero, the inputs before a record are taken as its first
    integrates = False  # whether it has an integrator by design, and no other pole that fails to decay

    # The prior

    @abstractmethod
    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        """The prior of each parameter."""

    def prior_terms(self, params: Params) -> PriorTerms:
        """If one site's prior depends on another, `priors` gives only a typical one, and this the real density."""
        return PriorTerms({}, 0.0, {})

    def prior_given(self, name: str, earlier: Params) -> dist.Distribution | None:
        """That real prior of one site, if it can differ from what `priors` gives."""
        return None

    @property
    def quantities(self) -> dict[str, tuple[int, ...]]:
        """The shape of each quantity in `prior_terms`."""
        return {}

    def pole_costs(self) -> dict[str, float]:
        """For each parameter that sets poles, the nats that the prior charges for a sample of `pole_memory`."""
        return {}

    def pole_memory(self, name: str, coordinates: Any) -> Any:
        raise NotImplementedError

    @property
    def tilted_poles(self) -> str | None:
        """Whose poles those are, "predictor" or "plant", if a record may raise their cost."""
        return None

    @property
    def innovations(self) -> GivenCovariance | None:
        """The innovations' covariance as a function of the parameters, if they decide it."""
        return None

    @abstractmethod
    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        """`scale` is that of the channels, for priors that the user gave in the data's units."""

    def initial_scales(self, params: Params, dims: Dims) -> Any:
        """Factors on `initial_std`, for the entries of one initial state."""
        return 1.0

    def floored(self, dims: Dims) -> Any:
        """The coefficients whose prior deviation has a floor."""
        return False

    @property
    def bounded(self) -> bool:
        return self.prior is not None and self.prior.bounded

    @property
    def physical(self) -> bool:
        """Whether the priors refer to the user's units, so that the record is neither centred nor scaled."""
        return self.bounded

    # The predictor

    @abstractmethod
    def size(self, dims: Dims) -> int:
        """The number of coefficients."""

    def states(self, dims: Dims) -> int:
        """The length of the initial state that is estimated for each record."""
        return 0

    def states_at_rest(self, dims: Dims) -> int:
        """How many of those, from the first on, are still unknown if the plant was steady."""
        return 0

    @property
    @abstractmethod
    def memory(self) -> int:
        """How many of a record's first rows serve only as history."""

    @property
    def shift(self) -> Any:
        """How many rows late the inputs in z are: one number, or one for each."""
        return 0

    @property
    def rows_run(self) -> int:
        """About how many rows even its fastest solver has to run over."""
        return 0

    def readings(self, dims: Dims) -> dict[str, np.ndarray]:
        """The physical parameters of a built-in structure, each with a mask of the entries that exist."""
        return {}

    @abstractmethod
    def template(self, params: Params, dims: Dims) -> Any:
        """What the parameters alone say about the predictor."""

    @abstractmethod
    def fixed_vector(self, template: Any, dims: Dims, records: int) -> jax.Array:
        """The vector that `RowTable.errors` takes, when all coefficients are zero."""

    def vector_size(self, dims: Dims, records: int) -> int:
        """Its length."""
        raise NotImplementedError

    @abstractmethod
    def positions(self, dims: Dims, records: int) -> Coefficients:
        """Where in that vector each coefficient is added."""

    @abstractmethod
    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> RowTable:
        """Padded to `rows` rows."""

    def sums(self, dims: Dims, records: Sequence[Signals], rows: int, disturbed: bool) -> Any:
        """Whose `gram(template, whitener)` has the products of the errors' columns. Only `LAG_SUMS` needs them."""
        raise NotImplementedError

    def columns(self, dims: Dims, records: Sequence[Signals], rows: int) -> Any:
        """Whose `root(template, whitener)` has those columns, if it knows a better way than through its `table`."""
        return None

    @abstractmethod
    def run(self, template: Any, parts: Coefficients, dims: Dims, record: Signals) -> Iterator[np.ndarray]:
        """Many draws' errors (draws, rows, ny), in NumPy and a stretch at a time. `parts` has this record's state."""

    @abstractmethod
    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> Any:
        """One draw in the user's units, in NumPy. `noise` is a disturbance's predictor of its errors."""

    def predictor(self, template: Any, own: Any, dims: Dims) -> System:
        """The linear part through which it reads z, whose inputs are `shift` rows late. Gaps are filtered in it."""
        xp, shapes = own.__array_namespace__(), ((1, 1), (1, dims.nz), (dims.ny, 1), (dims.ny, dims.nz))
        return System(*(xp.zeros((*own.shape[:-1], *shape)) for shape in shapes))

    def output_history(self, dims: Dims) -> int:
        """How many of the rows of history give their outputs to the first prediction."""
        return 0

    def models_noise(self, dims: Dims) -> bool:
        """Whether a state of its own describes coloured noise, so that only drift can be added."""
        return False

    def predict_ahead(
        self, model: Any, initial: np.ndarray, record: Data, horizon: int, robust: bool
    ) -> np.ndarray:
        """A nonlinear draw's prediction from its own `initial` state, in the user's units."""
        return model.predict(record, horizon)

    @abstractmethod
    def reads(self, template: Any, dims: Dims) -> Reads:
        """What one predictor depends on, in NumPy."""

    @property
    def linear(self) -> LinearStructure | None:
        """The structure itself, if its predictors are linear systems."""
        return None

    # Words

    @property
    def words(self) -> str:
        """For readers who do not know its arguments, such as "a state-space model of order 2"."""
        return as_call(self)

    @property
    def larger(self) -> str:
        """The arguments to try if it misses a part of the response, if there are any."""
        return ""

    @property
    def simpler(self) -> str:
        """A sentence on what to change if its chains do not converge."""
        if self.physical:
            return (
                "Parameters that the record cannot tell apart do this. Fix one of them, or narrow its prior."
            )
        return ""

    # Before a fit, in NumPy

    def check(self, dims: Dims) -> None:  # noqa: B027
        """Raise if the structure makes no sense for these channels."""

    def snapshot(self, dims: Dims) -> BaseStructure:
        """The structure as it is now, for a fit to keep. Only one that calls the user's code can change."""
        return self

    def for_fit(self, dims: Dims, rows: int, start: str, offset: bool) -> BaseStructure:
        """A snapshot that knows the longest record's length, the `initial_state` and whether there is an offset."""
        return self

    @property
    def source(self) -> Any:
        """The structure that the user gave, of which this may be a snapshot."""
        return self

    @property
    def seen_share(self) -> float:
        """The share of the rows, from the first on, that `placed` looks at."""
        return 0.0

    def placed(self, records: Sequence[Signals], dims: Dims, noise: np.ndarray | None) -> BaseStructure:
        """The structure with whatever it takes from the records. `noise` is each output's variance, if fixed."""
        return self

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        """Informed guesses from which to search. A parameter that is left out starts mid-prior."""
        return []


class LinearStructure(BaseStructure):
    """A structure whose predictors are linear systems. Its methods take NumPy or JAX, with any batch axes."""

    @property
    def linear(self) -> LinearStructure:
        return self

    def delayed_predictor(self, template: Any, own: Any, dims: Dims) -> Delayed:
        """The same from the signals as they were logged."""
        return delayed(self.predictor(template, own, dims), self.shift)

    def reading(self, name: str, template: Any, own: Any, dims: Dims, scale: Any) -> Any:
        """One of `readings`, in the user's units. `scale` is that of the channels."""
        raise NotImplementedError

    @abstractmethod
    def channels(self, dims: Dims) -> np.ndarray:
        """The channel of z that each coefficient multiplies."""

    @abstractmethod
    def plant_dynamics(self, template: Any, own: Any, dims: Dims) -> Any:
        """A state matrix with the plant's poles."""

    @abstractmethod
    def impulse_lags(self, dims: Dims) -> np.ndarray:
        """The lags at which the impulse response is reported, starting with the first that can differ from zero."""

    @abstractmethod
    def impulse_response(self, template: Any, own: Any, dims: Dims) -> Any:
        """The scaled plant's response (..., lags, ny, nu) at those lags."""

    @abstractmethod
    def step_response(self, template: Any, own: np.ndarray, dims: Dims, lags: range) -> np.ndarray:
        """The same for a unit step, at evenly spaced lags from the first of those on. NumPy only."""

    def steady_gains(self, template: Any, own: Any, dims: Dims) -> Any:
        """The predictor's gain (..., ny, nz) at frequency zero."""
        A, B, C, D = self.predictor(template, own, dims)
        xp = B.__array_namespace__()
        return C @ xp.linalg.solve(np.broadcast_to(np.eye(A.shape[-1]), A.shape) - A, B) + D

    def has_poles(self, dims: Dims) -> bool:
        return True

    @abstractmethod
    def excitation_needed(self, dims: Dims) -> int:
        """The order of persistent excitation that each input needs."""

    @abstractmethod
    def rescaled_coefficients(
        self, old: Any, new: Any, parts: Coefficients, dims: Dims, ratio: np.ndarray, shift: np.ndarray
    ) -> tuple[Coefficients, Any, Any]:
        """The same predictors for the signals `ratio * z + shift`, whose templates are `new` in place of `old`.

        Also returns ln |det| of the map on the own coefficients, and of that on one initial state.
        """

    def stretch_at_rest(self, dims: Dims, ratio: np.ndarray) -> float:
        """ln |det| of that map on the `states_at_rest` alone."""
        return 0.0

    def rescaled(self, params: Params, dims: Dims, ratio: np.ndarray) -> tuple[Params, Any]:
        """The parameters of the same predictors for the signals `ratio * z`, and ln |det| of that map."""
        return params, 0.0

    def undelayed(self) -> LinearStructure:
        """Without the delay that all inputs share."""
        least = int(np.min(self.delay))
        return self.with_delay(checked_delay(np.subtract(self.delay, least))) if least else self

    def with_delay(self, delay: Delay) -> LinearStructure:
        return replace(self, delay=delay)  # type: ignore[type-var]

    def bounded_sites(self, template: Any, dims: Dims) -> tuple[Params, np.ndarray]:
        """Under a bounded prior, the sites that give this predictor with a state, and the change of its basis."""
        raise NotImplementedError

    def unrestricted(self) -> LinearStructure:
        """The same predictors without a bounded prior, so that all linear coefficients are free."""
        return replace(self, prior=None) if self.bounded else self  # type: ignore[type-var]

    def model(
        self, template: Any, parts: Coefficients, noise_cov: Any, units: Units, noise: System | None = None
    ) -> Model:
        system, rows = self.delayed_predictor(template, parts.own, units.dims)
        return model_in_units(
            Delayed(cascade(system, noise), rows),
            self.operating_point(template, parts, units),
            noise_cov,
            units.scaling,
            units.channels,
            disturbance_states=len(noise.A) if noise else 0,
            continuous=self.in_continuous_time(template, parts.own, units),
        )

    def operating_point(self, template: Any, parts: Coefficients, units: Units) -> np.ndarray:
        """Values of z at which one draw rests."""
        predictor = self.delayed_predictor(template, parts.own, units.dims).system
        return np.pad(resting_outputs(predictor, parts.offset), (0, units.dims.nu))

    def in_continuous_time(self, template: Any, own: np.ndarray, units: Units) -> ContinuousModel | None:
        return None
