"""What a structure may offer beyond its prior and its predictor. It says so by subclassing, and needs none of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.record import Data
from ..data.scaling import Signals
from .given import Picks
from .protocols import Dims, Params

LAG_SUMS, RECURSION, SCAN = "lag sums", "recursion", "scan"  # the loss from `sums`, `columns` or the table


class Summed(ABC):
    """Its errors are linear in its coefficients, so that a quadratic loss can integrate those out."""

    evaluator = LAG_SUMS  # the fastest that it offers

    @abstractmethod
    def sums(self, dims: Dims, records: Sequence[Signals], rows: int, disturbed: bool) -> Any:
        """Whose `gram(template, whitener)` has the products of the errors' columns."""

    def columns(self, dims: Dims, records: Sequence[Signals], rows: int) -> Any:
        """Whose `root(template, whitener)` has those columns, if it knows a better way than through its `table`."""
        return None


class Tilted(ABC):
    """Its prior counts against slow poles (docs/priors.md)."""

    @abstractmethod
    def pole_costs(self) -> dict[str, float]:
        """For each parameter that sets poles, the nats that the prior charges for a sample of `pole_memory`."""

    @abstractmethod
    def pole_memory(self, name: str, coordinates: Any) -> Any: ...

    @property
    def tilted_poles(self) -> str | None:
        """Whose poles those are, "predictor" or "plant", if a record may raise their cost."""
        return None


class Guessing(ABC):
    """It knows where a search should start."""

    searches_a_grid = False  # whether its `starts` come from a search of all plausible values

    @abstractmethod
    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        """In NumPy. A parameter that is left out starts mid-prior."""


class Guess(NamedTuple):
    """Some of the parameters, and each record's initial state (records, states) without a disturbance's."""

    params: Params
    initial: np.ndarray


class ManyModes(ABC):
    """Its parameters mean nothing alone, and many of its modes predict alike. So fits from many starts are pooled."""

    @abstractmethod
    def guesses(
        self, records: Sequence[Data], count: int, rng: np.random.Generator, smaller: Sequence[Guess] = ()
    ) -> list[Guess]:
        """Random ones. Some build on the `smaller` fits, which have one state fewer."""

    @property
    @abstractmethod
    def shrunk(self) -> tuple[str, str, np.ndarray]:
        """A standard normal site, the site of its scales, and for each entry of the first the number of its scale."""


class Windowed(ABC):
    """A prediction reads some past rows, and has no state."""

    @abstractmethod
    def output_history(self, dims: Dims) -> int:
        """How many of the rows of history give their outputs to the predictor's linear part."""


class Placed(ABC):
    """It takes a part of its form from the records, so that a certificate may not score those rows."""

    @property
    @abstractmethod
    def seen_share(self) -> float:
        """The share of the rows, from the first on, that `placed` looks at."""

    @abstractmethod
    def placed(self, records: Sequence[Signals], dims: Dims, noise: np.ndarray | None) -> Any:
        """The structure with what it takes from them, in NumPy. `noise` is each output's variance, if fixed."""


class Formed(ABC):
    """It takes a part of its form from all the rows, as a pick of the option "form" that certificates pay for."""

    @abstractmethod
    def first_form(self, records: Sequence[Data]) -> Picks: ...

    @abstractmethod
    def formed(self, form: Any, rows: int) -> Any:
        """The structure with that pick's value, for records of up to so many rows."""

    def better_form(self, model: Any, records: Sequence[Data]) -> Picks:
        """Empty unless the best model of a search shows that another is needed."""
        return {}

    def caution(self, model: Any, records: Sequence[Data]) -> str | None:
        """What the user should know about the form, given the MAP."""
        return None


class ForStepTests(ABC):
    """Unless they were zero, the inputs before a record are taken as its first. Its noise is coloured by default."""

    disturbance_zeros = 1  # a second would mostly cancel a pole, along a ridge that is slow to sample

    @abstractmethod
    def for_fit(self, dims: Dims, rows: int, start: str, offset: bool) -> Any:
        """The structure, once it knows the longest record's length, the start, and whether there is an offset."""

    @abstractmethod
    def initial_scales(self, params: Params, dims: Dims) -> Any:
        """Factors on `initial_std`, for the entries of one initial state."""

    @abstractmethod
    def states_at_rest(self, dims: Dims) -> int:
        """How many of those, from the first on, are still unknown if the plant was steady."""

    @abstractmethod
    def stretch_at_rest(self, dims: Dims, ratio: np.ndarray) -> float:
        """ln |det| of the map of `rescaled_coefficients`, on those entries alone."""


class Readable(ABC):
    """Its parameters and coefficients stand for physical ones, such as a gain or a dead time."""

    @abstractmethod
    def readings(self, dims: Dims) -> dict[str, np.ndarray]:
        """Their names, each with a mask of the entries that exist."""

    @abstractmethod
    def reading(self, name: str, template: Any, own: Any, dims: Dims, scale: Any) -> Any:
        """One of them, in the user's units. `scale` is that of the channels."""


class Labelled(ABC):
    """It chooses which of its parameters and quantities a reader is shown, and under which names."""

    @abstractmethod
    def labelled(self, draws: Params, record: Data) -> dict[str, np.ndarray]:
        """The draws of each entry, from those of the whole arrays."""


class Advising(ABC):
    """It can say what to try in its place. An empty text says that there is nothing."""

    @property
    @abstractmethod
    def larger(self) -> str:
        """The arguments to try if it misses a part of the response."""

    @property
    def simpler(self) -> str:
        """A sentence on what to change if its chains do not converge."""
        return ""
