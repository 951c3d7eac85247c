"""What to try next with the model in hand. The command turns each name=value into its flag."""

from typing import Any

from ..runtime.programs import take_rows
from ..solvers.choice import is_sparse
from ..structures.fir import ARX, FIR
from ..structures.polynomial import ARMAX, BoxJenkins
from ..structures.process.model import ProcessModel
from ..structures.state_space import StateSpace
from .posterior import Posterior, sample_of

IDENTIFY = "let bs.identify(data) choose"


def for_misfit(posterior: Posterior, onset: int = 0) -> str:
    """For a model that misses a part of the response, which seems to begin after `onset` rows."""
    structure, plain = posterior.structure, sample_of(posterior).problem.design.structure
    if not plain.linear:
        return "Try a larger model, or one with a longer memory."
    delay = getattr(structure, "delay", None)
    if posterior.choice:
        return "No model that the search tried does clearly better, so the plant may not be linear."
    if isinstance(delay, int) and not isinstance(structure, ProcessModel) and onset > delay + 3:
        return (
            f"The response seems to begin only after about {onset} rows, so try delay={onset}, or {IDENTIFY}."
        )
    if larger := _larger(structure):
        return f"Try {larger}, or {IDENTIFY}."
    return f"Check its equations for a missing state or delay. To see what they lack, {IDENTIFY}."


def _larger(structure: Any) -> str:
    if isinstance(structure, StateSpace):
        return f"order={structure.order + 1}"
    if isinstance(structure, FIR):
        return f"length={2 * structure.length}"
    if isinstance(structure, BoxJenkins):
        return f"nb={structure.nb + 1} and nf={structure.nf + 1}"
    if isinstance(structure, ARX | ARMAX):
        return f"na={structure.na + 2} and nb={structure.nb + 2}"
    if not isinstance(structure, ProcessModel):
        return ""
    if structure.dead_time is False:
        return "dead_time=True"
    if structure.lags in (0, 1, 2):
        return f"lags={structure.lags + 1}"
    return "zero=True" if structure.zero is False else "a state-space model"


def for_colour(posterior: Posterior, drifts: bool = False) -> str:
    """For errors that are not white."""
    sample = sample_of(posterior)
    problem, structure = sample.problem, sample.problem.design.structure
    if not structure.linear:
        return "Try a larger model, or one with a longer memory."
    if posterior.choice:
        return "Read the bands with that in mind."
    template = take_rows(problem.templates(sample.point("map")), 0)
    models_noise = structure.reads(template, problem.design.dims)[1]
    if drifts and not structure.disturbance:
        return 'Try disturbance="drift".'
    if not models_noise or structure.disturbance in ("slow", "drift"):
        return 'Try disturbance="coloured".'
    options = [] if structure.disturbance else list(filter(None, [_larger(posterior.structure)]))
    if not problem.calibrates and problem.observation.loss.quadratic:
        options.append('inverse_temperature="calibrated", which widens the bands')
    return f"Try {', or '.join(options)}." if options else "Read the bands with that in mind."


def for_feedthrough(posterior: Posterior) -> str:
    """For errors that follow the present input."""
    structure = posterior.structure
    if posterior.choice:
        return "No model with feed-through did clearly better, so it is probably small"
    if getattr(structure, "feedthrough", None) is False:
        return "Try feedthrough=True"
    if isinstance(structure, ProcessModel):
        return f"A process model has none, so {IDENTIFY}"
    return (
        "Try a smaller `delay`" if getattr(structure, "delay", 0) else "Check how the model reads that input"
    )


def for_convergence(posterior: Posterior) -> str:
    """What, beyond more draws, may help chains that have not converged."""
    structure, problem = posterior.structure, sample_of(posterior).problem
    if posterior.diagnostics.timed_out or posterior.choice:
        return ""
    if problem.has_gaps and is_sparse(problem) and problem.design.fed_back.any():
        return 'With so many gaps, try bs.StateSpace(order, noise="output") and disturbance="coloured".'
    if isinstance(structure, StateSpace) and structure.order > 1:
        return f"Spare poles make several modes, so try order={structure.order - 1} or the right `delay`."
    if isinstance(structure, ARMAX | BoxJenkins):
        return "Spare poles make several modes, so try lower orders or the right `delay`."
    if isinstance(structure, ProcessModel):
        return "The record may not determine so many lags, so try a simpler form."
    if problem.design.structure.physical:
        return "Parameters that the record cannot tell apart do this. Fix one of them, or narrow its prior."
    return ""
