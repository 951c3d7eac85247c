"""From a user's arguments to a `Problem`, checked once and in NumPy before anything compiles."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.design import Design
from ..core.given import DISTURBANCE, EARLY_STEP, SPIKES, START, Given, Learned, Picks
from ..core.given_priors import require_usable, shaped_priors
from ..core.losses import LOSSES, Huber, Loss, Student
from ..core.observations import Gibbs, GivenCovariance, Noise, Observation, StudentNoise
from ..core.offers import ForStepTests, Placed
from ..core.own_loss import OwnLoss
from ..core.prior import COEFFICIENT_SITES
from ..core.problem import Problem
from ..core.protocols import Dims
from ..core.structure import BaseStructure, Blueprint, require_delays
from ..data.excitation import lone_step_row, opens_with_a_lone_step
from ..data.missing import has_gaps, require_complete
from ..data.record import Data, as_records
from ..data.scaling import Scaling, Signals
from ..errors import DataError, require_choice, require_number
from ..families.own.adapter import adapted
from ..runtime.threads import float64
from .designs import Layout, design_of, form_picks, repicked, takes_a_disturbance
from .tilt import weight_for_inputs

MAX_COEFFICIENTS = 3000
FEWEST_VALUES = 5  # of an output with gaps
EARLY = 0.1  # of a record's rows
MAX_RECORDS = 200
MAX_ROWS = 10**9
STEPPED_BEFORE = (
    "If it was stepped just as the log began, give its earlier level: put a row in front of the record, with that "
    "level and the outputs' first values. Otherwise leave it out, or use a stretch in which it moves."
)


@float64
def build_problem(
    structure: Any,
    data: Data | Sequence[Data],
    *,
    loss: str | Callable[[Any], Any] = "quadratic",
    inverse_temperature: float | str | None = None,
    huber_threshold: float | None = None,
    offset: bool | None = None,
    initial_state: str | None = None,
    stable: bool = False,
    priors: Mapping[str, Any] | None = None,
    tilt_weight: float | None = None,
    robust: bool | None = None,
    disturbance: str | None = None,
) -> Problem:
    """The options that are left to the record start as the plainest, and `explore` may pick them anew."""
    records = as_records(data)
    structure, dims = prepared(structure, records[0])
    require_choice("robust", robust, (None, False, True))
    require_choice("disturbance", disturbance, (None, "white", "coloured", "slow", "drift"))
    require_choice("offset", offset, (None, False, True))
    require_choice("initial_state", initial_state, (None, "estimate", "zero", "rest"))
    require_choice("stable", stable, (False, True))
    start = initial_state or ("zero" if structure.bounded else "estimate")
    if structure.needs_clean_rows:
        require_complete(records, structure.words.capitalize(), "Fit another model, or cut")
        if robust or disturbance not in (None, "white"):
            raise ValueError(f"`robust` and `disturbance` are not for {structure.words}. Leave them out.")
    if start == "rest" and not structure.is_linear:
        raise ValueError('initial_state="rest" is for linear models. Leave it out, or use "zero".')
    if start == "zero" and np.min(structure.shift) < 0:
        raise ValueError(
            f'{structure} cannot start from zero. Leave out initial_state="zero", or use "rest".'
        )
    if stable and (structure.bounded or not structure.is_linear):
        raise ValueError("`stable=True` is for linear models with the default prior. Leave it out.")
    if tilt_weight is not None:
        tilt_weight = require_number("tilt_weight", tilt_weight, -math.ulp(0.0), 1e6)
    temperature, calibrated = _temperature(inverse_temperature, structure, loss)

    defined_exactly = temperature is not None or structure.prior is not None
    if defined_exactly or structure.needs_clean_rows:
        robust, disturbance = bool(robust), disturbance or "white"
    elif disturbance is None:
        disturbance = _usual_disturbance(structure, dims, priors)
    is_scaled = structure.is_linear and not (defined_exactly or structure.physical)
    may_be_steady = isinstance(structure, ForStepTests) or is_scaled
    given = Given(
        structure,
        dims,
        observation_of(dims.ny, loss, temperature, huber_threshold, structure.innovations),
        offset=not structure.physical if offset is None else offset,
        start=start,
        steady=None if may_be_steady and dims.nu and initial_state is None else False,
        robust=robust,
        disturbance=disturbance,
        stable=stable,
        calibrated=calibrated,
        tilt_weight=tilt_weight,
    )
    return _posed(given, _first_picks(given, records), records, priors)


def _usual_disturbance(structure: BaseStructure, dims: Dims, priors: Any) -> str | None:
    """None leaves it to the record."""
    if isinstance(structure, ForStepTests):
        return "coloured"
    # A disturbance brings coefficients of its own, for which such a prior has no entries.
    sizes_are_fixed = isinstance(priors, Mapping) and bool(priors.keys() & set(COEFFICIENT_SITES))
    return None if takes_a_disturbance(structure, dims) and not sizes_are_fixed else "white"


def _first_picks(given: Given, records: tuple[Data, ...]) -> Picks:
    picks = dict(form_picks(given, records))
    if given.steady is None:
        picks |= _start_pick(given.structure, records)
    if given.robust is None:
        picks |= SPIKES.pick(False)
    if given.disturbance is None:
        picks |= DISTURBANCE.pick("white")
    return picks


def _start_pick(structure: BaseStructure, records: tuple[Data, ...]) -> Picks:
    """After a lone step a free start can pass for the whole response, and a history can swallow the baseline.

    A longer baseline shows whether the plant was steady. A process model is meant for step tests, and assumes it.
    """
    if isinstance(structure, ForStepTests):
        return START.pick(all(map(opens_with_a_lone_step, records)))

    def steps_early(record: Data) -> bool:
        row = lone_step_row(record)
        return row is not None and row <= max(EARLY * len(record), 2 * structure.memory)

    return EARLY_STEP.pick(all(map(steps_early, records)))


def _posed(given: Given, picks: Picks, records: tuple[Data, ...], priors: Any) -> Problem:
    design = design_of(given.settled(picks), Layout.of(records))
    _require_size(design, records)
    scaling = Scaling.of(records, design.centered)
    _require_informative(design, records, scaling)
    if design.structure.physical:
        scaling = Scaling.identity(given.dims.nz)
    elif given.stable and not design.fed_back.any():  # such a plant always is
        given = replace(given, stable=False)
    problem = Problem(given, picks, design, records, Learned(scaling))
    if isinstance(design.structure, Placed):
        problem = _placed(problem, design.structure)
    if priors is not None:
        shaped = shaped_priors(priors, problem.design, given.observation)
        require_usable(shaped, problem.design)
        problem = repicked(replace(problem, given=replace(problem.given, priors=shaped)), {})
    if given.tilt_weight is not None:
        return problem.taught(tilt_weight=given.tilt_weight)
    if problem.tilt_follows_record == "predictor":
        return problem.taught(tilt_weight=weight_for_inputs(records))
    return problem


def _temperature(given: Any, structure: BaseStructure, loss: Any) -> tuple[float | None, bool]:
    """The inverse temperature, if it is a number, and whether it is to be calibrated."""
    if not isinstance(given, str):
        return given, False
    if given != "calibrated":
        raise ValueError(f'`inverse_temperature` must be a number, "calibrated" or None, but is {given!r}.')
    if structure.needs_clean_rows or loss != "quadratic":
        raise ValueError(
            'inverse_temperature="calibrated" needs the quadratic loss, and is not for a kernel regression. Against '
            "spikes use robust=True, or compare temperatures with bs.temperature_sweep."
        )
    return None, True


def prepared(structure: Any, record: Data) -> tuple[BaseStructure, Dims]:
    """The structure as a fit keeps it, once it is known to suit the record's channels."""
    require_structure(structure)
    if isinstance(structure, Blueprint):
        dims = Dims(record.ny, record.nu, record.dt)
        return structure.structure_for(dims), dims
    if not isinstance(structure, BaseStructure):
        dims = Dims(record.ny, record.nu, record.dt)
        return adapted(structure, dims, record), dims
    dims = Dims(record.ny, record.nu, record.dt if structure.uses_dt else 1.0)
    require_delays(structure, dims)
    structure.check(dims)
    return structure.snapshot(dims), dims


def require_structure(structure: Any) -> None:
    own = all(callable(getattr(structure, name, None)) for name in ("prior", "predictor"))
    if isinstance(structure, type) or not (own or isinstance(structure, BaseStructure | Blueprint)):
        raise ValueError(
            "`structure` must be a structure such as bs.StateSpace(4), or an object of your own with the methods "
            f"`prior` and `predictor`, not {structure!r}."
        )


def observation_of(
    ny: int,
    loss: Any,
    inverse_temperature: float | None,
    huber_threshold: float | None = None,
    given: GivenCovariance | None = None,
) -> Observation:
    if callable(loss):
        chosen: Loss = OwnLoss.of(loss, ny)
    else:
        require_choice("loss", loss, LOSSES)
        chosen = LOSSES[loss]
    if huber_threshold is not None:
        if chosen != Huber() or inverse_temperature is None:
            raise ValueError(
                '`huber_threshold` needs loss="huber" and an `inverse_temperature`. Without a temperature the '
                "threshold is the inferred noise scale."
            )
        chosen = Huber(require_number("huber_threshold", huber_threshold))
    if chosen == Student():
        if inverse_temperature is not None:
            raise ValueError(
                'loss="student" infers the noise, so leave out `inverse_temperature`. At a given temperature, '
                "write the loss as a function."
            )
        return StudentNoise(chosen, given=given)
    if inverse_temperature is not None:
        return Gibbs(chosen, require_number("inverse_temperature", inverse_temperature))
    if isinstance(chosen, OwnLoss):
        chosen.require_density(ny)
    return Noise(chosen, given=given)


def _placed(problem: Problem, structure: Placed) -> Problem:
    """With what the structure takes from its first rows, such as a kernel's features. They set the scaling too."""
    design, seen = problem.design, problem
    if structure.seen_share < 1:
        if (rows := int(structure.seen_share * problem.rows)) < 4:
            raise DataError(f"A lead-in of {rows} rows is too short. Give more, or raise `lead_in`.")
        records = tuple(record for record in problem.first_rows(rows) if len(record))
        seen = replace(problem, records=records, learned=Learned(Scaling.of(records, design.centered)))
        try:
            _require_informative(design, records, seen.scaling)
        except DataError as error:
            raise DataError(f"The lead-in cannot shape the prior, so raise `lead_in`. {error}") from None
    noise = None
    if not problem.infer_noise and problem.observation.loss.quadratic:
        noise = problem.rows / (2 * problem.observation.inverse_temperature * seen.output_scale**2)
    given = replace(problem.given, structure=structure.placed(seen.signals, design.dims, noise))
    placed = repicked(replace(problem, given=given, learned=seen.learned), {})
    _require_size(placed.design, problem.records)
    return placed


def _require_size(design: Design, records: tuple[Data, ...]) -> None:
    structure, rows = design.structure, sum(map(len, records))
    for count, limit, what in (
        (len(records), MAX_RECORDS, "records"),
        (rows, MAX_ROWS, "rows"),
        (design.count, MAX_COEFFICIENTS, "coefficients, initial states included"),
    ):
        if count > limit:
            raise DataError(f"This fit has {count:,} {what}, and the limit is {limit:,}. Use fewer.")
    for index, record in enumerate(records):
        if len(record) <= design.skip:
            raise DataError(
                f"Record {index} is too short: {structure} needs {design.skip} rows of history before its first "
                f"prediction, and the record ends at row {len(record) - 1}. Use a longer record or fewer lags."
            )
    # A kernel prior copes with more taps than rows, but poles and initial states have to be seen.
    states = structure.states(design.dims)
    unknown = design.count + states if states else 0
    needed = max(10, unknown // design.dims.ny + 1) + design.skip * len(records)
    if rows < needed:
        raise DataError(
            f"The data are too short: {structure} needs at least {needed} rows, and there are {rows}. "
            "Use a longer record or a smaller model."
        )
    if has_gaps(records):
        counts = np.sum([(~np.isnan(record.y[design.skip :])).sum(axis=0) for record in records], axis=0)
        if counts.min() < FEWEST_VALUES or counts.sum() <= unknown:
            name = records[0].output_names[counts.argmin()]
            raise DataError(
                f"Output {name!r} has only {counts.min()} measured values to fit, which is too few for {structure}. "
                "Use a longer record or a smaller model, or leave that output out."
            )


def _require_informative(design: Design, records: tuple[Data, ...], scaling: Scaling) -> None:
    first, ny = records[0], design.dims.ny
    names = [f"output {i} ({name!r})" for i, name in enumerate(first.output_names)]
    names += [f"input {i} ({name!r})" for i, name in enumerate(first.input_names)]
    for channel, (name, center, scale) in enumerate(zip(names, scaling.center, scaling.scale, strict=True)):
        may_rest = channel >= ny and design.structure.physical  # such as a heater that stays off
        if scale <= 1e-14 * abs(center) and not may_rest:
            advice = STEPPED_BEFORE if channel >= ny else "Leave it out, or use a stretch in which it moves."
            raise DataError(
                f"Channel {name} is constant ({center:g}) from row 0 to row {len(records[-1]) - 1}, so it says "
                f"nothing about the dynamics. {advice}"
            )
        low, high = (1e-6, 1e12) if design.structure.physical else (1e-152, 1e152)
        if not (low < scale < high or may_rest and scale < high):
            raise DataError(f"Channel {name} has a size of {scale:.3g}. Use units that bring it near 1.")

    safe = Scaling(scaling.center, np.where(scaling.scale > 0, scaling.scale, 1.0))
    blocks = (s.rows(*rows) for s in map(Signals, records, [safe] * len(records)) for rows in s.stretches())
    products = np.sum([z.T @ z for z in map(np.nan_to_num, blocks)], axis=0) / sum(map(len, records))
    copies = np.argwhere(np.triu(np.abs(products), 1) > 1 - 1e-13)
    for one, other in copies:
        if other < ny or (one >= ny and not design.structure.physical):
            raise DataError(
                f"Channel {names[other]} is a copy of {names[one]} on every row, up to units, so their effects "
                "cannot be told apart. Leave one of them out."
            )
