"""What the package asks of a structure.

A structure has a few *parameters* with any prior (poles, kernel hyperparameters), and *coefficients* whose prior
is Gaussian given those. All of it refers to the scaled signals z = (y, u). `offers.py` has what is optional.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist

from ..data.channels import Channels
from ..data.record import Data
from ..data.scaling import Scaling, Signals
from ..errors import DataError, require_count
from ..lti.system import System
from .coefficient_prior import CoefficientPrior
from .observations import GivenCovariance
from .protocols import Dims, Params, RowTable, as_call

MAX_DELAY = 1000

Delay = int | tuple[int, ...]


def checked_delay(delay: Any) -> Delay:
    """One number of samples for all inputs, or one for each."""
    if isinstance(delay, list | tuple | range) or np.ndim(delay) == 1:
        return tuple(require_count("delay", rows, 0, MAX_DELAY) for rows in delay) or require_count(
            "delay", delay
        )
    return require_count("delay", delay, 0, MAX_DELAY)


def require_delays(structure: BaseStructure, dims: Dims) -> None:
    if np.size(structure.delay) != dims.nu and np.ndim(structure.delay):
        raise DataError(
            f"`delay` has {np.size(structure.delay)} entries, but the record has {dims.nu} inputs. Give one for "
            "each input, or one number for all."
        )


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


class Blueprint(ABC):
    """What a user names, if the structure itself can be made only once the channels are known."""

    @abstractmethod
    def structure_for(self, dims: Dims) -> BaseStructure:
        """Its `source` is this blueprint."""


class BaseStructure(ABC):
    """Subclasses are frozen dataclasses. Methods run under `jit` unless they say NumPy."""

    delay: Delay
    prior: Any = None  # the user's choice, where a structure has that argument
    hyperparameters: tuple[str, ...] = ()  # parameters that shape the coefficients' prior and nothing else
    site_axes: Mapping[
        str, list[str]
    ] = {}  # the names of its parameters' and readings' dimensions, for ArviZ
    pole_chart: PoleChart | None = None
    needs_clean_rows = False  # whether it can take neither gaps nor a disturbance
    is_linear = False  # whether it is a `LinearStructure`
    is_curved = False  # whether no linearisation in its coefficients can guide a search or a sampler
    may_stop_at_a_limit = False  # whether it can explain an output that does, which then counts as no fault
    uses_dt = False
    correlated = False  # whether `coefficient_prior` has a precision
    initial_std = 30.0  # the prior deviation of each entry of an initial state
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

    @property
    def innovations(self) -> GivenCovariance | None:
        """The innovations' covariance as a function of the parameters, if they decide it."""
        return None

    @abstractmethod
    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        """`scale` is that of the channels, for priors that the user gave in the data's units."""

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

    # Words

    @property
    def words(self) -> str:
        """For readers who do not know its arguments, such as "a state-space model of order 2"."""
        return as_call(self)

    # Before a fit, in NumPy

    def check(self, dims: Dims) -> None:  # noqa: B027
        """Raise if the structure makes no sense for these channels."""

    def snapshot(self, dims: Dims) -> BaseStructure:
        """The structure as it is now, for a fit to keep. Only one that calls the user's code can change."""
        return self

    @property
    def source(self) -> Any:
        """The structure that the user gave, of which this may be a snapshot."""
        return self
