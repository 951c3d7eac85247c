"""The quantities of a posterior that have a name and a meaning in the user's units."""

import textwrap

import numpy as np

from ..core.offers import Labelled
from ..core.problem import Problem
from ..core.words import by_entry, by_path
from .pool import DRAWS
from .sample import Sample
from .variables import dc_gains, own_quantities

MOST_POLES, POLE_DRAWS = 6, 500  # that are summarised, the slowest first
MOST_LINES = 30  # of a printed summary


def summarised_draws(sample: Sample) -> dict[str, np.ndarray]:
    """The physical parameters, or the poles if there are none, and then the DC gains and the noise."""
    return (named_draws(sample) or _poles(sample)) | _gains_and_noise(sample)


def named_draws(sample: Sample) -> dict[str, np.ndarray]:
    """The draws of each entry of the physical parameters: a process model's, a grey box's or the user's own."""
    design = sample.problem.design
    structure = design.structure
    if design.readings:
        return _readings(sample)
    if not structure.physical or structure.bounded:
        return {}
    draws = sample.draws
    found = {name: draws.params[name] for name in structure.priors(design.dims)} | own_quantities(
        design, draws
    )
    if isinstance(structure, Labelled):
        return structure.labelled(found, sample.problem.records[0])
    return by_entry(found)


def _readings(sample: Sample) -> dict[str, np.ndarray]:
    """Path by path, and without what a path lacks."""
    design, derived = sample.problem.design, sample.problem.derived(sample.draws)
    named = by_path(
        {name: derived(name) for name in design.readings}, design.readings, sample.problem.records[0]
    )
    if sample.is_pooled:  # an integrator's gain is a slope, which the other members may lack
        first, gains = sample.problem.records[0], pooled_gains(sample)
        for i, j in np.argwhere(np.isfinite(gains[0]) & gains.any(axis=0)):
            named[f"gain[{first.output_names[i]}, {first.input_names[j]}]"] = gains[:, i, j]
    return named


def pooled_gains(sample: Sample) -> np.ndarray:
    """The DC gains (draws, ny, nu) of the whole pool."""
    if not sample.is_pooled:
        return dc_gains(sample.problem, sample.draws)
    return np.array([model.dc_gain() for model in sample.models(DRAWS)])


def intervals(draws: dict[str, np.ndarray], level: float) -> dict[str, dict[str, float]]:
    """The median and the limits of the central interval of each."""
    shares = {"median": 0.5, "lower": (1 - level) / 2, "upper": (1 + level) / 2}
    return {
        name: {key: float(np.quantile(v, share, method="nearest")) for key, share in shares.items()}
        for name, v in draws.items()
    }


def interval_lines(draws: dict[str, np.ndarray]) -> list[str]:
    named = intervals(draws, 0.9)
    return [
        f"  {name}: {v['median']:.4g} ({v['lower']:.4g} to {v['upper']:.4g})" for name, v in named.items()
    ]


def parameter_lines(sample: Sample) -> str:
    lines = interval_lines(summarised_draws(sample))
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"  and {len(lines) - MOST_LINES} more, which `summary()` lists"]
    whose = ", of the whole pool for the gains and otherwise of its leader" if sample.is_pooled else ""
    if whose and not sample.problem.design.structure.is_linear:
        whose = ", of the pool's leader"
    return "\n".join([f"Median and 90% interval{whose}:", *lines])


def member_lines(sample: Sample) -> list[str]:
    """None unless several members share the pool."""
    members = sample.pool.members if sample.pool and sample.is_pooled else ()
    return [f"{member.weight:4.0%}  {member.name}" for member in members]


def choice_lines(sample: Sample) -> list[str]:
    """Why the leader leads, and then the pool, or else the runners-up."""
    if not (members := member_lines(sample)):
        return [str(sample.choice)] if sample.choice else []
    reasons = [textwrap.fill(line, 100) for line in sample.choice._lines] if sample.choice else []
    listed = [textwrap.fill(line, 100, initial_indent="  ", subsequent_indent=" " * 10) for line in members]
    return [*reasons, "The pool, by weight:", *listed]


def tempering(problem: Problem) -> str:
    """A sentence on how the posterior departs from ordinary Bayes. It is empty if it does not."""
    if (temperature := problem.observation.inverse_temperature) is not None:
        loss = f"mean {problem.observation.loss.name} loss"
        return f"A Gibbs posterior at the inverse temperature {temperature:g}: prior x exp(-{temperature:g} x {loss})."
    if problem.learned.widening > 1.1:
        return f"Calibration made the bands about {problem.learned.widening**0.5:.1f} times as wide."
    return ""


def _poles(sample: Sample) -> dict[str, np.ndarray]:
    """As `idata` names them. A pole that is real in every draw gets no imaginary part."""
    if not sample.problem.design.has_poles:
        return {}
    poles, found = sample.problem.derived(sample.draws.spread_out(POLE_DRAWS)).poles(), {}
    for index in range(min(poles.shape[1], MOST_POLES)):
        real, imaginary = poles[:, index].T
        found[f"poles[{index}, real]"] = real
        if imaginary.any():
            found[f"poles[{index}, imaginary]"] = imaginary
    return found


def _gains_and_noise(sample: Sample) -> dict[str, np.ndarray]:
    problem, first, found = sample.problem, sample.problem.records[0], {}
    if len(problem.impulse_lags) and not problem.design.readings:
        gains = pooled_gains(sample)
        for i, j in np.ndindex(gains.shape[1:]):
            found[f"dc_gain[{first.output_names[i]}, {first.input_names[j]}]"] = gains[:, i, j]
    noise = problem.derived(sample.draws).noise_std()
    return found | {
        f"noise_std[{name}]": values for name, values in zip(first.output_names, noise.T, strict=True)
    }
