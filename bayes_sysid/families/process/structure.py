"""The process model as a structure: its arguments, and what the package asks of it."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ...core.coefficient_prior import CoefficientPrior
from ...core.linear import LinearStructure
from ...core.offers import Advising, ForStepTests, Guessing, Readable, Summed
from ...core.protocols import Dims, Params
from ...core.structure import Coefficients, Reads, Units
from ...core.tables import padded_length, require_room
from ...data.scaling import Signals
from ...errors import DataError, require_choice, require_count, set_fields
from ...lti.continuous import ContinuousModel
from ...lti.delays import Delayed
from ...lti.system import System
from .paths import KNOTS, MAX_LAGS, Paths, path_in_words
from .prior import params_near, time_priors, times_of
from .readings import existing, reading, transfer_functions
from .rows import ProcessRows, drawn_errors, process_rows
from .sampled import INTEGRATION, Sampled, as_predictor, sampled, state_matrix, steps_at
from .starts import grid_guesses
from .sums import ProcessSums

FLAGS = ("dead_time", "zero", "integrator", "underdamped")


@dataclass(frozen=True)
class ProcessModel(LinearStructure, Summed, Guessing, ForStepTests, Readable, Advising):
    """A gain, a few lags and a dead time on each path from an input to an output, in continuous time.

    Each path is::

        gain (1 + zero s) exp(-dead_time s) / ((1 + T1 s) ... (1 + Tn s))

    Times are in the record's unit, and the inputs are taken as held between samples. Unless `fit` is told otherwise, a
    coloured disturbance is added. Each argument is one value for all paths, or a table (ny, nu).

    Parameters
    ----------
    lags
        The number n of time constants, from 1 to 3, or 0 beside an integrator. None marks a path as absent.
    dead_time
        Whether there is one. It need not be a whole number of samples.
    zero
        Whether there is one. A negative zero is an inverse response.
    integrator
        Whether to divide by s as well. The gain is then a slope per unit of time.
    underdamped
        Whether two of the lags are an oscillating pair.

    Notes
    -----
    The default priors use none of the record's values. With N for the longest record's rows, rounded up, they are:

    - `dead_time` is uniform from 0 to N dt / 2. With a periodic input it is known only up to the period.
    - `lag_sum`, the sum of a path's real time constants, is log-normal(ln(sqrt(N) dt), 2^2). Each time constant is the
      one before it, divided by 1 plus one of the `lag_gaps`, which are log-normal(ln 3, 1.5^2).
    - `natural_frequency` is log-normal(ln(4 / (sqrt(N) dt)), 2^2), and `damping` is uniform from 0 to 1.
    - The scaled gain is N(0, 4 (1 + T / dt)) for a path's total lag T, and so is a zero's term, gain x zero / T.
    - `start_scale`, the deviation of the scaled initial state from a steady one, is log-normal(ln 0.03, 2.5^2).

    A prior of yours on one of those names replaces the default. One on `gain`, `time_constant` or `zero` multiplies it.
    So does one on a parameter that only some paths have, whose own site is then called `dead_time_list`, and so on. In
    `idata` a parameter that a path lacks is 0, and the slowest time constant comes first.

    An integrator is in balance at the first row's inputs only if the start is "rest". Otherwise the inputs that balance
    it are estimated, and are the model's `u_offset`.
    """

    lags: Any = 2
    dead_time: Any = True
    zero: Any = False
    integrator: Any = False
    underdamped: Any = False
    _rows: int = field(default=1024, init=False, repr=False)
    _start: str = field(default="estimate", init=False, repr=False)
    _offset: bool = field(default=True, init=False, repr=False)

    delay = 0
    uses_dt = True
    searches_a_grid = True
    hyperparameters = ("start_scale",)
    site_axes = {
        **dict.fromkeys(("gain", "dead_time", "zero", "natural_frequency", "damping"), ["output", "input"]),
        "time_constant": ["output", "input", "lag_number"],
        "start_scale": ["output"],
    }

    def __post_init__(self) -> None:
        tables = {name: _checked(name, getattr(self, name)) for name in ("lags", *FLAGS)}
        set_fields(self, **tables)
        if len(shapes := {np.shape(table) for table in tables.values()} - {()}) > 1:
            raise ValueError(
                f"The tables have the shapes {sorted(shapes)}. Give each one row for each output."
            )
        paths = self.paths(Dims(*next(iter(shapes), (1, 1))))
        if not len(paths):
            raise ValueError("Every path is absent. Give `lags` a number for at least one.")
        if (paths.real_lags < 0).any():
            raise ValueError("An `underdamped` pair takes two of the `lags`. Give at least lags=2.")
        if not paths.orders.all():
            raise ValueError(
                "A path with lags=0 needs an `integrator`. For a plain gain and delay, use bs.FIR."
            )
        set_fields(self, integrates=bool(paths.integrator.any()))

    def paths(self, dims: Dims) -> Paths:
        forms = tuple(getattr(self, name) for name in ("lags", *FLAGS))
        return _paths(forms, (dims.ny, dims.nu), self._offset and self._start != "rest")

    def check(self, dims: Dims) -> None:
        if not dims.nu:
            raise DataError("A process model needs an input. For a time series use bs.StateSpace.")
        for name in ("lags", *FLAGS):
            if (shape := np.shape(getattr(self, name))) not in ((), (dims.ny, dims.nu)):
                raise DataError(
                    f"`{name}` is a table of shape {shape}, but the record has {dims.ny} outputs and {dims.nu} "
                    "inputs. Give a row for each output and a column for each input."
                )

    def for_fit(self, dims: Dims, rows: int, start: str, offset: bool) -> ProcessModel:
        fitted = copy.copy(self)
        set_fields(fitted, _rows=padded_length(rows), _start=start, _offset=offset)
        paths = fitted.paths(dims)
        pattern = paths.table(paths.integrator * np.random.default_rng(0).random(len(paths)))
        if paths.ramps and np.linalg.matrix_rank(pattern) < len(paths.levels):
            raise DataError(
                "There are more integrating outputs than inputs that could balance them. Fit them one at a time, or "
                'use initial_state="rest" if they were all steady at the first row.'
            )
        return fitted

    @property
    def source(self) -> ProcessModel:
        return replace(self)

    # The prior

    def priors(self, dims: Dims) -> dict[str, dist.Distribution]:
        paths = self.paths(dims)
        priors = time_priors(paths, self._rows, dims.dt)
        if self._start == "estimate" and len(paths.starting[0]):
            priors["start_scale"] = dist.LogNormal(np.full(dims.ny, math.log(0.03)), 2.5)
        return priors

    def coefficient_prior(self, params: Params, dims: Dims, scale: Any) -> CoefficientPrior:
        """A slow path needs a large gain to move its output as far as a fast one does."""
        paths = self.paths(dims)
        gains = 2 * jnp.sqrt(1 + times_of(params, paths, dims.dt).span + INTEGRATION * paths.integrator)
        ramps = np.full(len(paths.levels) * paths.ramps, 30.0)
        return CoefficientPrior(jnp.concatenate([gains, gains[paths.zero], ramps]))

    def initial_scales(self, params: Params, dims: Dims) -> Any:
        """The record decides how far from steady it starts, so one that is steady loses next to nothing."""
        if "start_scale" not in params:
            return 1.0
        paths = self.paths(dims)
        scales = params["start_scale"][paths.output[paths.starting[0]]] / self.initial_std
        return jnp.concatenate([np.ones(len(paths.levels)), scales])

    def starts(self, signals: Sequence[np.ndarray], dims: Dims) -> list[Params]:
        paths = self.paths(dims)
        return [params_near(guess, paths, dims.dt) for guess in grid_guesses(paths, signals, self._rows // 2)]

    # The predictor

    def template(self, params: Params, dims: Dims) -> Sampled:
        return sampled(times_of(params, self.paths(dims), dims.dt), self.paths(dims))

    def size(self, dims: Dims) -> int:
        return len(self.paths(dims).coefficient_outputs)

    def states(self, dims: Dims) -> int:
        return len(self.paths(dims).state_outputs)

    def states_at_rest(self, dims: Dims) -> int:
        return len(self.paths(dims).levels)

    @property
    def memory(self) -> int:
        return 0

    @property
    def rows_run(self) -> int:
        return self._rows

    def vector_size(self, dims: Dims, records: int) -> int:
        return self.size(dims) + dims.ny + records * self.states(dims) + 1

    def fixed_vector(self, template: Sampled, dims: Dims, records: int) -> jax.Array:
        return jnp.zeros(self.vector_size(dims, records)).at[-1].set(1.0)

    def positions(self, dims: Dims, records: int) -> Coefficients:
        places = np.arange(self.vector_size(dims, records) - 1)
        return Coefficients(*np.split(places, [self.size(dims), self.size(dims) + dims.ny]))

    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> ProcessRows:
        paths = self.paths(dims)
        require_room(
            rows, self.vector_size(dims, len(records)) + len(paths) * paths.width * (paths.width + KNOTS + 1)
        )
        return process_rows(paths, self._start == "rest", records, rows)

    def sums(self, dims: Dims, records: Sequence[Signals], rows: int, disturbed: bool) -> ProcessSums:
        return ProcessSums(self.table(dims, records, rows))

    def run(
        self, template: Sampled, parts: Coefficients, dims: Dims, record: Signals
    ) -> Iterator[np.ndarray]:
        return drawn_errors(self.paths(dims), self._start == "rest", template, parts, record)

    def reads(self, template: Any, dims: Dims) -> Reads:
        paths = self.paths(dims)
        at_once = paths.zero & (paths.orders == 1) & ~paths.dead_time
        return Reads(np.isin(np.arange(dims.nu), paths.source[at_once]), False, True)

    def predictor(self, template: Sampled, own: Any, dims: Dims) -> System:
        """It reads the copies of the inputs that `delayed_predictor` describes."""
        return self.delayed_predictor(template, own, dims).system

    def delayed_predictor(self, template: Sampled, own: Any, dims: Dims) -> Delayed:
        return as_predictor(template, self.paths(dims), own)

    def channels(self, dims: Dims) -> np.ndarray:
        """A ramp multiplies no channel, and is put down to the last input."""
        paths = self.paths(dims)
        sources = np.r_[paths.source, paths.source[paths.zero]]
        return dims.ny + np.pad(sources, (0, self.size(dims) - len(sources)), constant_values=dims.nu - 1)

    def plant_dynamics(self, template: Sampled, own: Any, dims: Dims) -> Any:
        return state_matrix(template, self.paths(dims))

    def excitation_needed(self, dims: Dims) -> int:
        """A step is enough, so this only catches inputs that move together, or a single sinusoid."""
        return 3

    def rescaled_coefficients(
        self, old: Any, new: Any, parts: Coefficients, dims: Dims, ratio: np.ndarray, shift: np.ndarray
    ) -> tuple[Coefficients, Any, Any]:
        paths, ny = self.paths(dims), dims.ny
        factors, inputs = ratio[paths.coefficient_outputs], len(paths) + paths.zero.sum()
        factors[:inputs] /= ratio[self.channels(dims)[:inputs]]
        own, states = parts.own * factors, ratio[paths.state_outputs]
        # What the inputs' shift adds is a constant through a lag, and a ramp through an integrator.
        added = own[:, : len(paths)] * shift[ny + paths.source]
        constant, ramp = (
            paths.table(added * kind).sum(axis=-1) for kind in (~paths.integrator, paths.integrator)
        )
        own[:, inputs:] -= ramp[:, paths.coefficient_outputs[inputs:]]
        offset = ratio[:ny] * parts.offset + shift[:ny] - constant
        return Coefficients(own, offset, parts.initial * states), np.log(factors).sum(), np.log(states).sum()

    def stretch_at_rest(self, dims: Dims, ratio: np.ndarray) -> float:
        return np.log(ratio[self.paths(dims).levels]).sum()

    # What it says of the plant

    def impulse_lags(self, dims: Dims) -> np.ndarray:
        """They thin out, since the response may begin anywhere in half of the record."""
        return np.unique(np.geomspace(1, self._rows // 2, 40).round().astype(int)) - 1

    def impulse_response(self, template: Sampled, own: Any, dims: Dims) -> Any:
        paths, lags = self.paths(dims), self.impulse_lags(dims)
        steps = steps_at(template, paths, own, np.r_[lags, lags - 1])
        return paths.table(steps[..., : len(lags), :] - steps[..., len(lags) :, :])

    def step_response(self, template: Sampled, own: np.ndarray, dims: Dims, lags: range) -> np.ndarray:
        return self.paths(dims).table(steps_at(template, self.paths(dims), own, np.array(lags)))

    def steady_gains(self, template: Sampled, own: Any, dims: Dims) -> Any:
        gains, xp = self.paths(dims).table(self.paths(dims).split(own)[0]), own.__array_namespace__()
        return xp.concat([xp.zeros((*gains.shape[:-1], dims.ny)), gains], axis=-1)

    def readings(self, dims: Dims) -> dict[str, np.ndarray]:
        return existing(self.paths(dims))

    def reading(self, name: str, template: Sampled, own: Any, dims: Dims, scale: Any) -> Any:
        return reading(name, self.paths(dims), template.times, own, dims.dt, scale)

    def operating_point(self, template: Sampled, parts: Coefficients, units: Units) -> np.ndarray:
        """Its inputs are those at which every integrator is in balance."""
        paths = self.paths(units.dims)
        gain, _, ramps = paths.split(parts.own)
        inputs = np.linalg.lstsq(paths.table(gain * paths.integrator), -ramps)[0]
        if self._start == "rest":
            inputs = units.first[units.dims.ny :]
        return np.r_[parts.offset + paths.table(gain * ~paths.integrator) @ inputs, inputs]

    def in_continuous_time(self, template: Sampled, own: np.ndarray, units: Units) -> ContinuousModel:
        return transfer_functions(self.paths(units.dims), template.times, own, units)

    @property
    def words(self) -> str:
        form = self.lags, self.zero, self.integrator, self.underdamped, self.dead_time
        if any(isinstance(entry, tuple) for entry in form):
            return "a process model with a form of its own for each path"
        return f"a process model with {path_in_words(*form)}"

    @property
    def larger(self) -> str:
        if self.dead_time is False:
            return "dead_time=True"
        if self.lags in (0, 1, 2):
            return f"lags={self.lags + 1}"
        return "zero=True" if self.zero is False else "a state-space model"

    @property
    def simpler(self) -> str:
        return "The record may not determine so many lags, so try a simpler form."


def _checked(name: str, value: Any) -> Any:
    """One value, or a table as tuples. A flat list is one row."""

    def entry(item: Any) -> Any:
        if name == "lags":
            return None if item is None else require_count(name, item, 0, MAX_LAGS)
        require_choice(name, item, (False, True))
        return bool(item)

    if not isinstance(value, list | tuple | np.ndarray):
        return entry(value)
    table = np.atleast_2d(np.array(value, object))
    if table.ndim != 2 or not table.size:
        raise ValueError(
            f"`{name}` must be one value, or a table with a row for each output, but is {value!r}."
        )
    return tuple(tuple(map(entry, row)) for row in table.tolist())


@lru_cache(maxsize=1024)
def _paths(forms: tuple[Any, ...], shape: tuple[int, int], ramps: bool) -> Paths:
    """Equal arguments give the same object, so that they share compiled code."""
    lags, *flags = (np.broadcast_to(np.array(table, object), shape) for table in forms)
    present = np.not_equal(lags, None)  # type: ignore[call-overload]
    dead_time, zero, integrator, underdamped = (table[present].astype(bool) for table in flags)
    output, source = np.nonzero(present)
    return Paths(
        shape, output, source, lags[present].astype(int), dead_time, zero, integrator, underdamped, ramps
    )
