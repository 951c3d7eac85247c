"""What format 5 holds, under fixed names (docs/theory/file-format.md). The records are in ArviZ's groups."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.draws import Draws
from ..core.given import Given, Learned, Pick
from ..core.given_priors import shaped_priors
from ..core.own_loss import OwnLoss
from ..core.prior import Prior
from ..core.problem import Problem
from ..data.record import Data
from ..data.repairs import Repair
from ..data.scaling import Scaling
from ..inference.arguments import observation_of, prepared
from ..inference.designs import Layout, design_of
from ..inference.pool import Member, Pool
from ..inference.sample import Sample
from ..lti.stack import Stack
from ..lti.system import System
from ..readers.request import ONLY_LISTED
from ..sampling.diagnostics import Diagnostics
from ..sampling.mixture import Mixture
from ..search.choice import Choice
from ..search.nonlinear.blend import Blend, Fits
from .objects import built, description

LABELS = ("output_names", "input_names", "output_units", "input_units", "time_unit")
DIAGNOSTICS = (
    "r_hat",
    "ess",
    "divergences",
    "transitions",
    "worst",
    "modes",
    "unstable_share",
    "evaluator",
    "timed_out",
    "source",
    "pareto_k",
)
PROPOSAL = ("log_weights", "means", "factors", "inverses", "log_dets", "df")
PRIOR = ("pole_costs", "initial_std", "offset_std", "feedback_floor", "stationary_start")
OPTIONS = ("offset", "start", "steady", "robust", "disturbance", "stable", "calibrated", "tilt_weight")
LEARNED = ("tilt_weight", "guide", "noise_floor", "disturbance_limit", "misfit", "widening")


def content_of(sample: Sample) -> dict[str, Any]:
    """What holds the user's code is None. `needs` says what `load` must then be given again."""
    problem, design, observation = sample.problem, sample.problem.design, sample.problem.observation
    plain, prior = design.structure, design.prior
    structure = description(plain.source)
    given = {name: description(density) for name, density in prior.given.items()}
    elsewhere = {*given, *({} if structure else plain.priors(design.dims))}
    needs = {
        "structure": None if structure else repr(plain),
        "loss": f"`{getattr(observation.loss.source, '__name__', 'function')}`"
        if isinstance(observation.loss, OwnLoss)
        else None,
        "priors": ", ".join(repr(name) for name, node in given.items() if not node),
    }
    return {
        "needs": {name: what for name, what in needs.items() if what},
        "structure": structure,
        "options": _named(problem.given, OPTIONS),
        "repairs": problem.learned.repairs and [repair._asdict() for repair in problem.learned.repairs],
        "picks": {name: pick._asdict() for name, pick in problem.picks.items()},
        "learned": _named(problem.learned, LEARNED),
        "observation": {"inverse_temperature": observation.inverse_temperature, **observation.loss.options},
        "prior": {
            "sites": {name: None if name in elsewhere else description(p) for name, p in prior.sites.items()},
            "given": given,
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
        "imported": sample.imported,
        "choice": sample.choice and sample.choice.to_dict(),
        "pool": sample.pool and _pool(sample.pool),
        "proposal": _named(sample.proposal, PROPOSAL),
    }


def sample_from(content: dict[str, Any], problem: Problem) -> Sample:
    saved = content["draws"], content["estimates"]
    chains, estimates = (Draws(d["sites"], d["coefficients"], d["noise_cov"]) for d in saved)
    diagnostics, proposal = Diagnostics(**content["diagnostics"]), Mixture(**content["proposal"])
    rest = proposal, content["prices"], content.get("imported", False)
    choice = Choice.from_dict(content["choice"]) if content.get("choice") else None
    pool = content["pool"] and _pool_from(content["pool"])
    return Sample(
        problem, chains, estimates, content["statistics"], diagnostics, *rest, choice=choice, pool=pool
    )


def problem_from(content: dict[str, Any], y: np.ndarray, u: np.ndarray, again: dict[str, Any]) -> Problem:
    """`again` has what the file `needs`. A structure among that brings the priors of its own sites."""
    ends = np.cumsum([record["rows"] for record in content["records"]])
    rows = zip(np.split(y, ends[:-1]), np.split(u, ends[:-1]), content["records"], strict=True)
    records = tuple(_record(y, u, own) for y, u, own in rows)
    structure, dims = prepared(built(content["structure"]) or again["structure"], records[0])
    observation = observation_of(dims.ny, **_loss_options(content, again), given=structure.innovations)
    given = Given(structure, dims, observation, **content["options"])
    picks = {name: Pick(**pick) for name, pick in content["picks"].items()}
    design = design_of(given.settled(picks), Layout.of(records))

    saved = content["prior"]
    priors = {name: built(node) for name, node in saved["given"].items()}
    if missing := {name: again["priors"][name] for name, density in priors.items() if density is None}:
        priors |= shaped_priors(missing, design, observation)
    its_own, numbers = design.prior.sites, {name: saved[name] for name in PRIOR}
    if not content["structure"]:
        numbers["initial_std"] = structure.initial_std
    sites = {name: built(node) or priors.get(name) or its_own[name] for name, node in saved["sites"].items()}
    design = replace(design, prior=Prior(sites, given=priors, **numbers))
    repairs = content["repairs"] and tuple(Repair(**repair) for repair in content["repairs"])
    learned = Learned(Scaling(**content["scaling"]), repairs=repairs, **content["learned"])
    return Problem(replace(given, priors=priors), picks, design, records, learned)


def _loss_options(content: dict[str, Any], again: dict[str, Any]) -> dict[str, Any]:
    options = dict(content["observation"])
    if "loss" in content["needs"]:
        options["loss"] = again["loss"]
    if options["inverse_temperature"] is None:  # the threshold is then the noise's scale, and no option
        options.pop("huber_threshold", None)
    return options


def _record(y: np.ndarray, u: np.ndarray, saved: dict[str, Any]) -> Data:
    """One of several records may have no measured output at all, which `Data` alone would refuse."""
    labels = {name: saved[name] for name in LABELS}
    return Data(np.nan_to_num(y), u, saved["dt"], missing=ONLY_LISTED, **labels)._with_outputs(y.copy())


def _pool(pool: Pool) -> dict[str, Any]:
    return {
        "members": [member._asdict() for member in pool.members],
        "stacks": list(map(_part, pool.stacks)),
        "mean": _part(pool.mean),
        "errors": pool.errors,
    }


def _pool_from(saved: dict[str, Any]) -> Pool:
    members, stacks = (Member(**own) for own in saved["members"]), map(_part_from, saved["stacks"])
    return Pool(tuple(members), tuple(stacks), _part_from(saved["mean"]), saved["errors"])


def _part(part: Stack | Fits | Blend | None) -> dict[str, Any] | None:
    if isinstance(part, Blend):
        return part._asdict() | {"centres": list(map(_part, part.centres))}
    if isinstance(part, Fits):
        return part._asdict() | {"structure": description(part.structure)}
    return part._asdict() if part else None


def _part_from(saved: dict[str, Any] | None) -> Any:
    if not saved:
        return None
    if "centres" in saved:
        centres, noise = tuple(map(_part_from, saved["centres"])), saved["noise"] and System(*saved["noise"])
        return Blend(centres, saved["weights"], noise, saved["noise_cov"])
    if "structure" in saved:
        return Fits(built(saved["structure"]), saved["sites"], saved["offsets"])
    return Stack(**saved)


def _draws(draws: Draws) -> dict[str, Any]:
    return {"sites": draws.params, "coefficients": draws.coefficients, "noise_cov": draws.noise_cov}


def _named(value: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names}
