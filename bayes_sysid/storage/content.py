"""What format 3 holds, under fixed names (docs/storage.md). The records' rows are in ArviZ's groups."""

from typing import Any

import numpy as np

from ..data.record import Data
from ..data.scaling import Scaling
from ..inference.arguments import observation_of, prepared
from ..inference.sample import Sample
from ..model.design import Design
from ..model.draws import Draws
from ..model.prior import Prior
from ..model.problem import Problem
from ..sampling.diagnostics import Diagnostics
from ..sampling.mixture import Mixture
from .objects import built, description

LABELS = ("output_names", "input_names", "output_units", "input_units", "time_unit")
DIAGNOSTICS = ("r_hat", "ess", "divergences", "transitions", "worst", "modes", "unstable_share", "evaluator")
PROPOSAL = ("log_weights", "means", "factors", "inverses", "log_dets", "df")
PRIOR = ("pole_costs", "initial_std", "offset_std", "feedback_floor")


def content_of(sample: Sample) -> dict[str, Any]:
    """What holds the user's code is None. `needs` says what `load` must then be given again."""
    problem, design, observation = sample.problem, sample.problem.design, sample.problem.observation
    structure, sites = description(design.structure), design.prior.sites
    its_own = {} if structure else design.structure.priors(design.dims)
    return {
        "needs": {} if structure else {"structure": repr(design.structure.source)},
        "structure": structure,
        "options": {"offset": design.offset, "at_rest": design.at_rest, "stable": problem.stable},
        "observation": {"inverse_temperature": observation.inverse_temperature, **observation.loss.options},
        "prior": {
            "sites": {name: None if name in its_own else description(sites[name]) for name in sites},
            "tilt_weight": problem.tilt_weight,
            **_named(design.prior, PRIOR),
        },
        "records": [
            {
                "rows": len(record),
                "dt": record.dt if record._clock and record._clock.stated else None,
                **_named(record, LABELS),
            }
            for record in problem.records
        ],
        "scaling": _named(problem.scaling, ("center", "scale")),
        "draws": _draws(sample.chains),
        "estimates": _draws(sample.estimates),
        "statistics": sample.statistics,
        "diagnostics": _named(sample.diagnostics, DIAGNOSTICS),
        "prices": sample.prices,
        "proposal": _named(sample.proposal, PROPOSAL),
    }


def sample_from(content: dict[str, Any], problem: Problem) -> Sample:
    saved = content["draws"], content["estimates"]
    chains, estimates = (Draws(d["sites"], d["coefficients"], d["noise_cov"]) for d in saved)
    diagnostics, proposal = Diagnostics(**content["diagnostics"]), Mixture(**content["proposal"])
    return Sample(problem, chains, estimates, content["statistics"], diagnostics, proposal, content["prices"])


def problem_from(content: dict[str, Any], y: np.ndarray, u: np.ndarray, given: Any) -> Problem:
    """`given` stands in for a structure that could not be stored, and brings the priors of its own sites."""
    ends = np.cumsum([record["rows"] for record in content["records"]])
    options = content["options"]
    saved = content["prior"]
    rows = zip(np.split(y, ends[:-1]), np.split(u, ends[:-1]), content["records"], strict=True)
    records = tuple(Data(y, u, own["dt"], **{name: own[name] for name in LABELS}) for y, u, own in rows)
    structure, dims = prepared(built(content["structure"]) or given, records[0])
    its_own, numbers = structure.priors(dims), {name: saved[name] for name in PRIOR}
    if not content["structure"]:
        numbers["initial_std"] = structure.initial_std
    sites = {name: built(node) if node else its_own[name] for name, node in saved["sites"].items()}
    prior = Prior(sites, **numbers)
    design = Design(structure, dims, len(records), options["offset"], options["at_rest"], prior)
    observation, scaling = observation_of(**content["observation"]), Scaling(**content["scaling"])
    return Problem(design, records, scaling, observation, options["stable"], saved["tilt_weight"])


def _draws(draws: Draws) -> dict[str, Any]:
    return {"sites": draws.params, "coefficients": draws.coefficients, "noise_cov": draws.noise_cov}


def _named(value: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}
