"""Checks, scores and certificate, gathered once for the terminal, the summary and the page."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import __version__
from ..certification.certificate import Certificate, plain
from ..certification.certify import certify
from ..checks.held_out import HeldOut, held_out
from ..checks.linear import as_linear
from ..checks.runs import start_up_of
from ..checks.scores import Comparison, compare
from ..checks.verdict.assess import assess
from ..checks.verdict.result import Verdict
from ..checks.whiteness import ResidualChecks, check_residuals
from ..core.disturbance import KINDS
from ..core.protocols import name_of
from ..core.words import in_words
from ..data.record import Data, matched
from ..errors import DataError, NotApplicableError
from ..inference.cautions import cautions_of
from ..inference.faults import what_the_fit_did
from ..inference.posterior import Posterior, main_model, sample_of
from ..inference.selection import Selection
from ..inference.summary import intervals, named_draws
from ..lti.model import Model
from .plant import Reading, readings

MAX_LISTED_ORDER = 60  # the summary leaves out larger matrices, such as those of a long FIR model


@dataclass(frozen=True, eq=False)
class Findings:
    """A part that could not be had is None, and `missing` has the reason under its name."""

    posterior: Posterior
    linear: Model | None  # the main model, if it is linear
    plant: dict[str, list[Reading]]
    verdict: Verdict
    held_out: HeldOut | None
    comparison: Comparison | None
    residuals: ResidualChecks | None
    certificate: Certificate | None
    missing: dict[str, str]
    selection: Selection | None
    seed: int
    several_records: bool

    def to_dict(self) -> dict[str, Any]:
        parts = ("verdict", "selection", "comparison", "residuals", "certificate")
        values = {name: None if (part := getattr(self, name)) is None else part.to_dict() for name in parts}
        if self.held_out and self.comparison:
            values["comparison"] = {**self.comparison.to_dict(), "record": self.held_out.index_of_record}
        cautions = {**cautions_of(self.posterior)._asdict(), "missing": self.missing}
        plant = {title: [reading._asdict() for reading in group] for title, group in self.plant.items()}
        return plain({**described(self.posterior), "plant": plant, **values, **cautions})


def gather(
    posterior: Posterior,
    records: Sequence[Data],
    *,
    confidence: float,
    seed: int,
    estimate: str = "posterior",
    horizon: int = 1,
    certificate: Certificate | None = None,
    selection: Selection | None = None,
) -> Findings:
    """Scores come from the rows of `records` that were not fitted, and all else from the fitted ones."""
    records = [matched(record, posterior.records[0]._channels) for record in records]
    unseen, missing = held_out(posterior.records, records), {}

    def attempt(name: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (DataError, NotApplicableError) as error:
            missing[name] = str(error)
            return None

    def scores() -> Comparison:
        if unseen is None:
            raise DataError("No rows were held out, so the prediction of new data was not measured.")
        start = max(unseen.start, start_up_of(posterior, unseen.record) + horizon - 1)
        return compare(posterior, unseen.record, start=start, horizon=horizon, seed=seed)

    comparison = attempt("comparison", scores)
    residuals = attempt("residuals", lambda: check_residuals(posterior))
    if certificate is None:
        certificate = attempt(
            "certificate",
            lambda: certify(posterior, "sequential", estimate, confidence, horizon=horizon, seed=seed),
        )
    return Findings(
        posterior=posterior,
        linear=as_linear(main_model(posterior)),
        plant=readings(posterior),
        verdict=assess(posterior, records or None),
        held_out=unseen,
        comparison=comparison,
        residuals=residuals,
        certificate=certificate,
        missing=missing,
        selection=selection,
        seed=seed,
        several_records=len(records) > 1,
    )


def labelled(names: Sequence[str], units: Sequence[str]) -> list[str]:
    return [f"{name} ({unit})" if unit else name for name, unit in zip(names, units, strict=True)]


def describe(posterior: Posterior) -> str:
    """The structure, the channels and the rows, and then what was missing or set aside."""
    first, count = posterior.records[0], len(posterior.records)
    inputs = ", ".join(labelled(first.input_names, first.input_units)) or "No input"
    outputs = ", ".join(labelled(first.output_names, first.output_units))
    rows = f"{sum(map(len, posterior.records))} rows" + (f" of {count} records" if count > 1 else "")
    line = f"{inputs} -> {outputs}, fitted to {rows} at dt = {first.dt:g} {first.time_unit}".rstrip()
    if not sample_of(posterior).problem.observation.loss.quadratic:
        line += f", {posterior.loss} loss"
    if isinstance(posterior.inverse_temperature, float):
        line += f", inverse temperature {posterior.inverse_temperature:g}"
    problem, name = sample_of(posterior).problem, in_words(posterior.structure)
    lines = [name[0].upper() + name[1:], line]
    if kind := problem.design.disturbance_kind:
        lines[0] += f", and {KINDS[kind]}"
    if len(posterior.pool) > 1:
        lines[0] += f". It leads a pool of {len(posterior.pool)} models"
    if missing := _missing_values(posterior):
        values = sum(record.y.size for record in posterior.records)
        lines.append(f"{missing} of the {values} output values are missing, and are marginalised.")
    if (widening := problem.learned.widening) > 1.1:
        lines.append(
            f"The bands were made about {widening**0.5:.1f} times as wide, to match how far the estimate moves "
            "between stretches."
        )
    if problem.given.robust and not problem.learned.repairs:
        lines.append("Sensor faults that were set aside: none.")
    return "\n".join([*lines, *what_the_fit_did(problem)])


def _missing_values(posterior: Posterior) -> int:
    return sum(int(np.isnan(record.y).sum()) for record in posterior.records)


def described(posterior: Posterior) -> dict[str, Any]:
    """What was fitted, the diagnostics, the MAP and the MEP, as plain values."""
    first, diagnostics = posterior.records[0], posterior.diagnostics
    chains, draws = sample_of(posterior).shape
    values = {
        "version": __version__,
        "structure": name_of(posterior.structure),
        "inputs": first.input_names,
        "outputs": first.output_names,
        "input_units": first.input_units,
        "output_units": first.output_units,
        "dt": first.dt,
        "time_unit": first.time_unit,
        "fitted_rows": [len(record) for record in posterior.records],
        "missing_values": _missing_values(posterior),
        "outliers": posterior.outliers,
        "faults": [fault._asdict() for fault in posterior.faults],
        "pool": [member._asdict() for member in posterior.pool],
        "disturbance": sample_of(posterior).problem.design.disturbance_kind,
        "parameters": intervals(named_draws(sample_of(posterior)), 0.9),
        "loss": posterior.loss,
        "inverse_temperature": posterior.inverse_temperature,
        "widening": posterior.widening,
        "choice": posterior.choice and posterior.choice.to_dict(),
        "chains": chains,
        "draws": draws,
        "diagnostics": {
            "converged": diagnostics.converged,
            **dataclasses.asdict(diagnostics),
            "problems": diagnostics.problems,
        },
        "map": _matrices(as_linear(posterior.map())),
        "mep": _matrices(as_linear(posterior.mep())),
    }
    return plain(values)


def _matrices(model: Model | None) -> dict[str, Any] | None:
    if model is None or model.order > MAX_LISTED_ORDER:
        return None
    return {field.name: getattr(model, field.name) for field in dataclasses.fields(model) if field.init}
