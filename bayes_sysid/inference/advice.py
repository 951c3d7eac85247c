"""What to try next with the model in hand. The command turns each name=value into its flag."""

from typing import Any

from ..core.given import KIND
from ..core.offers import Advising, ForStepTests
from ..runtime.batches import take_rows
from ..solvers.choice import is_sparse
from .posterior import Posterior, sample_of

IDENTIFY = "let bs.identify(data) choose"
NONLINEAR = "bs.identify(data, nonlinear=True)"


def for_nonlinearity(posterior: Posterior, otherwise: str) -> str:
    """`otherwise` is what else can be done, as a command in lower case and without its full stop."""
    if KIND.name in sample_of(posterior).problem.picks:
        return f"No nonlinear model that the search tried does clearly better, so {otherwise}."
    return f"Try {NONLINEAR}, or {otherwise}."


def for_misfit(posterior: Posterior, onset: int = 0) -> str:
    """For a model that misses a part of the response, which seems to begin after `onset` rows."""
    structure = sample_of(posterior).problem.design.structure
    if not structure.is_linear:
        return "Try a larger model, or one with a longer memory."
    if KIND.name in sample_of(posterior).problem.picks:
        return "No model that the search tried does clearly better, so look for a cause that the log lacks."
    if posterior.choice:
        return f"No linear model that the search tried does clearly better, so try {NONLINEAR}."
    if isinstance(delay := _argument(posterior, "delay"), int) and onset > delay + 3:
        return (
            f"The response seems to begin only after about {onset} rows, so try delay={onset}, or {IDENTIFY}."
        )
    if isinstance(structure, Advising) and structure.larger:
        return f"Try {structure.larger}, or {IDENTIFY}."
    return f"Check its equations for a missing state or delay. To see what they lack, {IDENTIFY}."


def _argument(posterior: Posterior, name: str) -> Any:
    """Its value, or None if the structure has no such argument."""
    structure = posterior.structure
    return getattr(structure, name) if name in getattr(structure, "__dataclass_fields__", ()) else None


def for_colour(posterior: Posterior, drifts: bool = False) -> str:
    """For errors that are not white."""
    sample = sample_of(posterior)
    problem, structure = sample.problem, sample.problem.design.structure
    if structure.needs_clean_rows:
        return "Try a larger model, or one with a longer memory."
    if posterior.choice:
        return "Read the bands with that in mind."
    template = take_rows(problem.templates(sample.point("map")), 0)
    models_noise = problem.design.reads(template).past_outputs
    if drifts and not problem.design.disturbance_kind:
        return 'Try disturbance="drift".'
    if not models_noise or problem.design.disturbance_kind in ("slow", "drift"):
        return 'Try disturbance="coloured".'
    options = []
    if isinstance(structure, Advising) and structure.larger and not problem.design.disturbance:
        options.append(structure.larger)
    if not problem.calibrates and problem.observation.loss.quadratic:
        options.append('inverse_temperature="calibrated", which widens the bands')
    return f"Try {', or '.join(options)}." if options else "Read the bands with that in mind."


def for_feedthrough(posterior: Posterior) -> str:
    """For errors that follow the present input."""
    if posterior.choice:
        return "No model with feed-through did clearly better, so it is probably small"
    if _argument(posterior, "feedthrough") is False:
        return "Try feedthrough=True"
    if isinstance(posterior.structure, ForStepTests):
        return f"A process model has none, so {IDENTIFY}"
    return (
        "Try a smaller `delay`" if _argument(posterior, "delay") else "Check how the model reads that input"
    )


def for_convergence(posterior: Posterior) -> str:
    """What, beyond more draws, may help chains that have not converged."""
    problem = sample_of(posterior).problem
    if posterior.diagnostics.timed_out or posterior.choice:
        return ""
    if problem.has_gaps and is_sparse(problem) and problem.design.fed_back.any():
        return 'With so many gaps, try bs.StateSpace(order, noise="output") and disturbance="coloured".'
    structure = problem.design.structure
    if isinstance(structure, Advising) and structure.simpler:
        return structure.simpler
    if structure.physical:
        return "Parameters that the record cannot tell apart do this. Fix one of them, or narrow its prior."
    return ""
