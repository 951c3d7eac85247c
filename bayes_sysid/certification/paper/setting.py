"""Whether a fit is in the setting of the mixing bounds, and the constants of that setting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.draws import Draws
from ...core.losses import Loss
from ...core.problem import Problem
from ...core.structure import BaseStructure
from ...data.channels import require_same_order
from ...data.record import Data
from ...data.scaling import Scaling, Signals
from ...errors import NotApplicableError, require_choice
from ...families.state_space.structure import StateSpace
from ...families.taps.structure import ARX, FIR
from ...inference.arguments import build_problem
from ...lti.generator import Generator
from ...lti.wiring import static
from .. import assumption_tests
from ..assumption_tests import require_every_row
from ..scored_rows import ScoredRows
from .constants import DataBounds, product
from .envelope import Family
from .gaussian import GaussianFamily
from .single import empirical_slope, risk_slope
from .theorem import FORMS, Theorem


@dataclass(frozen=True, eq=False)
class Setting:
    """`read_rms` and `output_rms` are the record's root mean square norms, and `zero_loss` its mean loss of
    predicting zero. `warnings` are the record's objections to the constants, and `declared` any further
    assumptions of the user's.
    """

    problem: Problem
    family: Family
    generator: Generator | None
    data: DataBounds
    form: str
    read_rms: float
    output_rms: float
    zero_loss: float
    baselines: dict[str, float]
    warnings: tuple[str, ...]
    declared: tuple[str, ...] = ()

    @property
    def loss(self) -> Loss:
        return self.problem.observation.loss

    @property
    def signals(self) -> list[Signals]:
        """In the data's units, whatever scaling the fit worked in."""
        design = self.problem.design
        return design.signals(self.problem.records, Scaling.identity(design.dims.nz))

    @property
    def risk_slope(self) -> float:
        """Lambda."""
        return risk_slope(self.loss.name, self.data, self.family.bounds)

    @property
    def sample_slope(self) -> float:
        """Lambda-hat."""
        sizes = {"regressor_rms": self.read_rms, "output_rms": self.output_rms}
        return empirical_slope(self.loss.name, self.data, self.family.bounds, **sizes)

    @property
    def output_power(self) -> float:
        """An upper bound on E ||y||^2, which no record went into."""
        if self.generator is None:
            return product(self.data.l1, self.data.noise_rms, self.data.l1, self.data.noise_rms)
        dims = self.problem.design.dims
        return self.generator.true_error(static(np.zeros((dims.ny, dims.nz))))

    @property
    def excitation(self) -> float | None:
        """The generator's m_w, if there is a generator."""
        if self.generator is None:
            return None
        return self.generator.excitation("joint" if self.family.reads_outputs else "input")

    def theorem(self, failure: float, *, sign: int = 1) -> Theorem:
        """The case that fails with probability `failure`. The corollary is left without refinements."""
        refined = self.form != "corollary"
        return Theorem(
            n=self.problem.rows,
            delta=min(failure, 1 - 1e-16) / (1 if self.form == "sharp" else 2),
            loss=self.loss.name,
            data=self.data,
            predictors=self.family.bounds,
            sign=sign,
            form=self.form,
            sharp_psi=refined,
            rescale=refined,
            cells=self.family.cells if refined else None,
        )

    def mean_loss(self, draws: Draws) -> float:
        """R-hat, averaged over the draws."""
        scale = self.problem.output_scale
        total = sum(self.loss(errors * scale).sum() for errors in self.problem.residuals(draws))
        return float(total) / len(draws) / self.problem.rows

    @property
    def checked(self) -> tuple[str, ...]:
        found = (
            self.family.checked,
            "There is one record, the prior is in its units, and the predictors have no offset and start from rest.",
        )
        return (*found, "No row is larger than the noise bound allows.") if self.data.bounded else found

    @property
    def assumed(self) -> tuple[str, ...]:
        data = self.data
        if data.bounded:
            noise = f"at most {data.noise_bound:.4g} in each channel"
        else:
            noise = f"of sub-Gaussian norm at most {data.psi2:.4g}"
        return (
            "Outputs and inputs together come from a stable linear generator in steady state, with zero mean "
            f"and independent innovations that are {noise}. "
            f"Its l1 norm is at most {data.l1:.4g}, and its mixing coefficient at most {data.mixing:.4g}.",
            "The structure (or the list of candidates), its prior, the loss and the units were chosen without "
            "looking at the record.",
            "The generator's constants were estimated from a record, and their error is not covered."
            if data.estimated
            else "The generator's constants were known without looking at the record.",
            *self.declared,
        )


def setting_of(
    problem: Problem, generator: Generator | None, data_bounds: DataBounds | None, form: str | None
) -> Setting:
    family, data = _family(problem), _data_bounds(problem, generator, data_bounds)
    require_choice("form", form, (None, *FORMS))
    if form == "sharp" and not data.bounded:
        raise NotApplicableError('form="sharp" needs bounded noise. Leave out `form`.')

    ny, squares, largest, zero_loss = problem.design.dims.ny, np.zeros(problem.design.dims.nz), 0.0, 0.0
    record, rows, loss = problem.records[0], problem.rows, problem.observation.loss
    for start, stop in problem.signals[0].stretches():
        z = np.hstack([record.y[start:stop], record.u[start:stop]]).astype(float)
        squares += (z**2).sum(axis=0) / rows
        largest = max(largest, math.sqrt((z**2).sum(axis=1).max()))
        zero_loss += float(loss(z[:, :ny]).sum()) / rows
    if data.bounded and largest > (limit := data.l1 * data.noise_size) * (1 + 1e-9):
        raise NotApplicableError(
            f"The record has a row of norm {largest:.4g}, but these constants allow at most {limit:.4g}. "
            "Check their units, and that the signals are deviations from a known level."
        )
    read, outputs = np.sqrt([squares[0 if family.reads_outputs else ny :].sum(), squares[:ny].sum()])
    baselines = ScoredRows.of(problem, 0).baselines(loss)
    objections = () if data.estimated else tuple(_objections(problem, generator, data))
    form = form or ("sharp" if data.bounded else "theorem")
    return Setting(problem, family, generator, data, form, read, outputs, zero_loss, baselines, objections)


def _objections(problem: Problem, generator: Generator | None, data: DataBounds) -> list[str]:
    """The constants allow a spectrum of at most (l1 x the noise's size)^2, and no mean."""
    record = problem.records[0][: assumption_tests.MAX_ROWS]
    signals = np.hstack([record.y, record.u])
    limit = product(data.l1, data.noise_rms, data.l1, data.noise_rms)
    found = [] if generator is None else assumption_tests.against_generator([record], generator)
    if generator is None and (seen := assumption_tests.spectrum_reaches(signals)) > limit:
        found.append(
            f"The record's spectrum reaches {seen:.4g}, but `data_bounds` allows at most {limit:.4g}. Check its units."
        )
    if (level := np.abs(signals.mean(axis=0)).max()) > 4.5 * math.sqrt(limit / len(signals)):
        found.append(
            f"A channel has the mean {level:.4g}, but the theorem needs signals of mean zero. Subtract a level "
            "that you know without looking at the record."
        )
    return found


def theory_temperature(
    structure: BaseStructure,
    data: Data | Sequence[Data],
    confidence: float = 0.95,
    *,
    loss: str = "quadratic",
    generator: Generator | None = None,
    data_bounds: DataBounds | None = None,
) -> float:
    """The paper's lambda_N (Corollary 3.2), to pass to `fit` as `inverse_temperature`.

    Parameters
    ----------
    structure
        One with a bounded prior or a `GaussianPrior`.
    data
        The record. Only its numbers of rows and of channels are used.
    confidence, generator, data_bounds
        As in `certify` with the method "mixing".
    loss
        As in `mixing_gap`.

    Returns
    -------
    float
        It is sqrt(rows) for bounded noise.
    """
    problem = build_problem(structure, data, loss=loss, offset=False, initial_state="zero")
    case: dict[str, Any] = {"predictors": _family(problem).bounds}
    case["data"] = _data_bounds(problem, generator, data_bounds)
    theorem = Theorem.at_confidence(confidence, n=problem.rows, loss=loss, form="corollary", **case)
    value = theorem.theory_temperature()
    if not 0 < value < math.inf:
        raise NotApplicableError(
            "These constants put lambda_N outside the range of a float. Use a narrower prior, or units in "
            "which the signals are nearer to 1."
        )
    return value


def _family(problem: Problem) -> Family:
    design, structure = problem.design, problem.design.structure
    require_every_row(problem, "The mixing certificate")
    if design.disturbance:
        reason = "does not cover an added `disturbance`"
    elif not isinstance(structure, FIR | ARX | StateSpace):
        reason = f"is available for FIR, ARX and StateSpace, not for {type(structure).__name__}"
    elif structure.prior is None:
        reason = "needs a bounded prior, or on FIR or ARX taps a bs.GaussianPrior, but this fit has neither"
    elif design.prior.given or not problem.observation.loss.convex:
        reason = "is for the structure's own prior and the paper's losses, but this fit has others"
    elif design.offset:
        reason = "is for predictors without an offset, but this fit has one"
    elif not design.from_zero:
        reason = "is for predictors that start from rest, but this fit estimates their start"
    elif design.records != 1:
        reason = f"is for one unbroken record, but this fit has {design.records}"
    elif structure.bounded:
        return Family(design)
    else:
        return GaussianFamily(design, problem.scaling.scale)
    data = "data" if design.records == 1 else "data[0]"
    if structure.prior is not None and not structure.bounded:
        call = f'structure, {data}, offset=False, initial_state="zero"'
    else:
        call = f"{_qualifying(structure)}, {data}"
    raise NotApplicableError(
        f"The mixing certificate {reason}. Use bs.fit({call}), with a prior chosen "
        'without looking at the record, or use method="sequential".'
    )


def _qualifying(structure: BaseStructure) -> str:
    """The source text of the nearest structure that qualifies."""
    if isinstance(structure, FIR):
        options = [str(structure.length)]
    elif isinstance(structure, ARX):
        options = [str(structure.na), str(structure.nb)]
    elif isinstance(structure, StateSpace):
        options = [str(structure.order) + (', noise="output"' if structure.noise == "output" else "")]
        options.append(f"max_pole={structure.max_pole if structure.bounded else 0.9}")
    else:
        return "bs.StateSpace(2, max_pole=0.9, prior=bs.UniformPrior(1.0))"
    options += [
        f"{name}={value}" for name in ("feedthrough", "delay") if (value := getattr(structure, name, 0))
    ]
    prior = repr(structure.prior) if structure.bounded else "UniformPrior(1.0)"
    return f"bs.{type(structure).__name__}({', '.join(options)}, prior=bs.{prior})"


def _data_bounds(problem: Problem, generator: Generator | None, given: DataBounds | None) -> DataBounds:
    if generator is None and given is None:
        raise NotApplicableError(
            "The mixing certificate needs constants of the system behind the record. Pass `generator=` or "
            "`data_bounds=`. With generator=bs.Generator.from_data(data) the result is an estimate."
        )
    if generator is not None and given is not None:
        raise ValueError("Give one of `generator` and `data_bounds`, not both.")
    data, dims = given if generator is None else DataBounds.from_generator(generator), problem.design.dims
    if not isinstance(data, DataBounds):
        raise ValueError(f"`data_bounds` must be a `DataBounds`, but is a {type(data).__name__}.")
    if data.channels != dims.nz or data.outputs not in (None, dims.ny):
        raise ValueError(
            f"The record has {dims.ny} outputs among {dims.nz} channels, but the constants are for "
            f"{data.outputs or 'some'} among {data.channels}. Give those of the outputs and inputs together."
        )
    if generator is not None:
        fitted = problem.records[0]._channels
        require_same_order(generator.channels, fitted, "the generator", "the fitted record")
    return replace(data, outputs=dims.ny)
